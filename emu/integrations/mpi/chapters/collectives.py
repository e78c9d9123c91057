"""The collectives that only move values. Within one group they run the scenario's algorithms."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import Annotated

import numpy as np

from emu.integrations.mpi import process
from emu.integrations.mpi.buffers import (
    Data,
    DataOrInPlace,
    TypedBuffer,
    at_root,
    even_blocks,
    mixed_blocks,
    uneven_blocks,
)
from emu.integrations.mpi.by_messages import move
from emu.integrations.mpi.checks.types import typed
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.constants import ROOT, ErrorClass
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.request import Steps, at_once, background, collective, complete
from emu.integrations.mpi.signatures import (
    Argument,
)

BlockList = list[TypedBuffer]
Even = Annotated[BlockList, even_blocks(attrgetter("peers"))]
Uneven = Annotated[BlockList, uneven_blocks(attrgetter("peers"))]
Mixed = Annotated[BlockList, mixed_blocks(attrgetter("peers"), Argument.COUNT)]
RootsEven = Annotated[BlockList, at_root(even_blocks(attrgetter("peers")))]
RootsUneven = Annotated[BlockList, at_root(uneven_blocks(attrgetter("peers")))]
_BYTE = np.dtype(np.uint8)


def _unit(comm: MpiComm, name: str, blocks: Iterable[TypedBuffer]) -> np.dtype:
    """What travels. MPI moves plain bytes, but a table's `wire` must know floats when it sees them."""
    elements = {block.datatype.element for block in blocks} if comm.group.has_wire(name) else ()
    element = next(iter(elements)) if len(elements) == 1 else None
    if element is None or element.char not in "efdFD":
        return _BYTE
    return np.dtype(element.char.lower())


def _lengths(blocks: BlockList, unit: np.dtype) -> list[int]:
    return [block.nbytes // unit.itemsize for block in blocks]


def _joined(blocks: BlockList, unit: np.dtype) -> np.ndarray:
    return np.concatenate([block.read() for block in blocks]).view(unit)


def _write(blocks: BlockList, parts: Iterable[np.ndarray]) -> None:
    for block, part in zip(blocks, parts, strict=True):
        block.write(part)


def _own(given: TypedBuffer | None, blocks: BlockList, comm: MpiComm) -> TypedBuffer:
    """This rank's block, which with MPI_IN_PLACE is among the others."""
    require(given or (blocks and not comm.remote), ErrorClass.BUFFER, "MPI_IN_PLACE is not allowed here")
    return given or blocks[comm.rank]


def _between_groups(
    comm: MpiComm, sent: Iterable[tuple[int, TypedBuffer]], received: Iterable[tuple[int, TypedBuffer]]
) -> Steps:
    process.warn_of_messages("a collective on an intercommunicator", "direct messages")
    return move(comm, sent, received)


@collective
def barrier(comm: MpiComm) -> Steps:
    yield comm.group.barrier(wait=False)


@at_once
def _barrier(comm: MpiComm) -> None:
    if background:
        complete(comm, barrier(comm))
        return
    prepared = process.prepared.get(comm) or process.keep(
        comm, comm.group.prepare_collective("barrier", _BYTE, 0)
    )
    prepared.run(None, process.site(2))


@collective
def bcast(data: Data, root: int, comm: MpiComm) -> Steps:
    is_root = comm.is_root(root)
    if comm.remote:
        everyone = enumerate([data] * comm.peers)
        yield from (
            _between_groups(comm, everyone, []) if is_root else _between_groups(comm, [], [(root, data)])
        )
        return
    values = data.read() if is_root else np.empty(data.nbytes, np.uint8)
    result = yield typed(comm, data).broadcast(
        values.view(_unit(comm, "broadcast", [data])), root, wait=False
    )
    if not is_root:
        data.write(result)


@at_once
def _bcast(data: Data, root: int, comm: MpiComm) -> None:
    if background or comm.remote:
        complete(comm, bcast(data, root, comm))
        return
    if not (prepared := process.prepared.get(key := (comm, data.datatype, data.count, root))):
        unit, peer = _unit(comm, "broadcast", [data]), comm.peer(root, ErrorClass.ROOT)
        call = typed(comm, data).prepare_collective(
            "broadcast", unit, data.nbytes // unit.itemsize, root=peer
        )
        prepared = process.keep(key, call)
    if root == comm.rank:
        prepared.run(data.view(), process.site(2))
    else:
        data.write(prepared.run(None, process.site(2)))


def _gather(sent: TypedBuffer | None, blocks: BlockList, root: int, comm: MpiComm, even: bool) -> Steps:
    own = _own(sent, blocks, comm)
    if comm.remote:
        yield from _between_groups(comm, [] if root == ROOT else [(root, own)], enumerate(blocks))
        return
    unit = _unit(comm, "gather", [own])
    counts = None if even else _lengths([own if n == root else block for n, block in enumerate(blocks)], unit)
    parts = yield typed(comm, own).gather(own.read().view(unit), root, counts=counts, wait=False)
    if blocks:
        _write(blocks, parts)


@collective
def gather(sent: DataOrInPlace, blocks: RootsEven, root: int, comm: MpiComm) -> Steps:
    return _gather(sent, blocks, root, comm, even=True)


@collective
def gatherv(sent: DataOrInPlace, blocks: RootsUneven, root: int, comm: MpiComm) -> Steps:
    return _gather(sent, blocks, root, comm, even=False)


def _scatter(blocks: BlockList, received: TypedBuffer | None, root: int, comm: MpiComm, even: bool) -> Steps:
    own = _own(received, blocks, comm)
    if comm.remote:
        yield from _between_groups(comm, enumerate(blocks), [] if root == ROOT else [(root, own)])
        return
    unit = _unit(comm, "scatter", [own])
    values = _joined(blocks, unit) if blocks else np.empty(own.nbytes * (comm.size if even else 1), np.uint8)
    counts = None if even else _lengths(blocks, unit)
    part = yield typed(comm, own).scatter(values.view(unit), root, counts=counts, wait=False)
    if received:
        received.write(part)


@collective
def scatter(blocks: RootsEven, received: DataOrInPlace, root: int, comm: MpiComm) -> Steps:
    return _scatter(blocks, received, root, comm, even=True)


@collective
def scatterv(blocks: RootsUneven, received: DataOrInPlace, root: int, comm: MpiComm) -> Steps:
    return _scatter(blocks, received, root, comm, even=False)


def _allgather(sent: TypedBuffer | None, blocks: BlockList, comm: MpiComm, even: bool) -> Steps:
    require(blocks, ErrorClass.BUFFER, "only the send buffer may be MPI_IN_PLACE")
    own = _own(sent, blocks, comm)
    if comm.remote:
        yield from _between_groups(comm, enumerate([own] * comm.peers), enumerate(blocks))
        return
    if not even and own.nbytes != (expected := blocks[comm.rank].nbytes):
        error_class = ErrorClass.TRUNCATE if own.nbytes > expected else ErrorClass.COUNT
        raise MpiError(
            error_class, f"this rank sends {own.nbytes:,} bytes, and its own count says {expected:,}"
        )
    unit = _unit(comm, "all_gather", blocks)
    counts = None if even else _lengths(blocks, unit)
    _write(blocks, (yield typed(comm, own).all_gather(own.read().view(unit), counts=counts, wait=False)))


@collective
def allgather(sent: DataOrInPlace, blocks: Even, comm: MpiComm) -> Steps:
    return _allgather(sent, blocks, comm, even=True)


@collective
def allgatherv(sent: DataOrInPlace, blocks: Uneven, comm: MpiComm) -> Steps:
    return _allgather(sent, blocks, comm, even=False)


def _alltoall(sent: BlockList, received: BlockList, comm: MpiComm, even: bool) -> Steps:
    require(received, ErrorClass.BUFFER, "only the send buffer may be MPI_IN_PLACE")
    variant, sent = "" if sent else "in_place", sent or received
    if comm.remote:
        yield from _between_groups(comm, enumerate(sent), enumerate(received))
        return
    unit = _unit(comm, "all_to_all", sent)
    values = _joined(sent, unit)
    group = typed(comm, sent[0]) if even else comm.group  # otherwise each pair has a type of its own
    counts = None if even else _lengths(sent, unit)
    parts = yield group.all_to_all(values, counts=counts, wait=False, variant=variant)
    _write(received, np.split(parts, comm.size) if even else parts)


@collective
def alltoall(sent: Even, received: Even, comm: MpiComm) -> Steps:
    return _alltoall(sent, received, comm, even=True)


@collective
def alltoallv(sent: Uneven, received: Uneven, comm: MpiComm) -> Steps:
    return _alltoall(sent, received, comm, even=False)


@collective
def alltoallw(sent: Mixed, received: Mixed, comm: MpiComm) -> Steps:
    return _alltoall(sent, received, comm, even=False)
