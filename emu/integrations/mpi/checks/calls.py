"""The buffers of messages and collectives: which a call reads, which it writes, and whether they overlap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from emu.integrations.mpi import process
from emu.integrations.mpi.buffers import TypedBuffer
from emu.integrations.mpi.checks import variables
from emu.integrations.mpi.checks.types import check_both_ends
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.constants import PROC_NULL, ErrorClass
from emu.integrations.mpi.datatype import Datatype
from emu.integrations.mpi.errors import MpiError, require
from emu.mistakes.buffers import Buffer, Watch, Watches
from emu.mistakes.libraries import Allowed
from emu.mistakes.regions import Region, Regions
from emu.mistakes.rule import Mistake

Blocks = Sequence[TypedBuffer]
_EAGER = ("send", "rsend", "sendrecv")
_IN_PLACE = "Pass MPI_IN_PLACE as the send buffer (MPI.IN_PLACE in mpi4py), or give each a buffer of its own."

watches = Watches(lambda mistake: process.world.remark(mistake))


class Sides(NamedTuple):
    read: Blocks = ()
    written: Blocks = ()
    both: Blocks = ()


def _send(data: TypedBuffer, to: int, tag: int, comm: MpiComm) -> Sides:
    return Sides(() if to == PROC_NULL else (data,))


def _recv(data: TypedBuffer, source: int, tag: int, comm: MpiComm) -> Sides:
    return Sides((), () if source == PROC_NULL else (data,))


def _sendrecv(sent: TypedBuffer, to: int, _: int, received: TypedBuffer, source: int, *rest: Any) -> Sides:
    return Sides(() if to == PROC_NULL else (sent,), () if source == PROC_NULL else (received,))


def _bcast(data: TypedBuffer, root: int, comm: MpiComm) -> Sides:
    return Sides((data,)) if root == comm.rank else Sides((), (data,))


def _gather(sent: TypedBuffer | None, blocks: Blocks, *rest: Any) -> Sides:
    return Sides((sent,) if sent else (), blocks)


def _scatter(blocks: Blocks, received: TypedBuffer | None, root: int, comm: MpiComm) -> Sides:
    return Sides(blocks, (received,) if received else ())


def _alltoall(sent: Blocks, received: Blocks, comm: MpiComm) -> Sides:
    return Sides(sent, received) if sent else Sides(both=received)


def _reduction(call: Any, comm: MpiComm, receives: bool = True) -> Sides:
    if call.is_in_place:
        return Sides(both=(call.sent,))
    return Sides((call.sent,), (call.received,) if receives else ())


def _reduce(call: Any, root: int, comm: MpiComm) -> Sides:
    is_root = comm.is_root(root)
    require(is_root or not call.is_in_place, ErrorClass.BUFFER, "only the root may pass MPI_IN_PLACE")
    return _reduction(call, comm, is_root)


def _neighbors(sent: TypedBuffer | Blocks, received: Blocks, comm: MpiComm) -> Sides:
    def real(blocks: Blocks, ranks: Sequence[int]) -> Blocks:
        return [block for block, rank in zip(blocks, ranks, strict=False) if rank != PROC_NULL]

    targets, sources = comm.topology.targets(comm.rank), comm.topology.sources(comm.rank)
    return Sides(
        real([sent] * len(targets) if isinstance(sent, TypedBuffer) else sent, targets),
        real(received, sources),
    )


# By the name of a call's steps. Each takes their arguments.
_MESSAGES: dict[str, Callable[..., Sides]] = {
    **dict.fromkeys(("send", "ssend", "rsend", "bsend"), _send),
    "recv": _recv,
    "sendrecv": _sendrecv,
    "sendrecv_replace": lambda data, *rest: Sides(both=(data,)),
}
_WITH_BLOCKS: dict[str, Callable[..., Sides]] = {
    **dict.fromkeys(("gather", "gatherv", "allgather", "allgatherv"), _gather),
    **dict.fromkeys(("scatter", "scatterv"), _scatter),
    **dict.fromkeys(("alltoall", "alltoallv", "alltoallw"), _alltoall),
}
_COLLECTIVES: dict[str, Callable[..., Sides]] = _WITH_BLOCKS | {
    "barrier": lambda comm: Sides(),
    "bcast": _bcast,
    "reduce": _reduce,
    **dict.fromkeys(("allreduce", "reduce_scatter", "reduce_scatter_block", "scan"), _reduction),
    "exscan": lambda call, comm: _reduction(call, comm, comm.rank > 0),
    **{f"neighbor_all{end}": _neighbors for end in ("gather", "gatherv", "toall", "toallv", "toallw")},
}


def begin(steps: str, title: str, comm: MpiComm, arguments: Sequence[Any], blocks: bool) -> Watch | None:
    """Before a call starts. One that `blocks` is watched only while others are under way."""
    if steps in _MESSAGES:
        sides = _MESSAGES[steps](*arguments)
    else:  # between two groups, which arguments count depends on the side
        sides = Sides() if comm.remote else _COLLECTIVES[steps](*arguments)
    if variables.are_known():
        for data in (*_merged(sides.read), *_merged(sides.written), *_merged(sides.both)):
            variables.check(title, data)
    if sides.read and sides.written:
        _check_apart(steps, title, comm, sides)
    if blocks and not watches.open:
        return None
    return watch(title, sides, allowed_on(comm).eager_in_node if steps in _EAGER else 0, blocks)


def watch(title: str, sides: Sides, copied_up_to: int, blocks: bool = False) -> Watch:
    buffers = [
        Buffer(region_of(data), data.view, True, False, data.nbytes <= copied_up_to)
        for data in _merged(sides.read)
    ]
    for data in _merged(sides.written):
        buffers.append(Buffer(region_of(data), data.view, False, True))
    for data in _merged(sides.both):
        buffers.append(Buffer(region_of(data), data.view, True, True))
    return watches.begin(title, process.site(0), buffers, blocks)


def is_clear(data: TypedBuffer, is_written: bool) -> bool:
    """Whether a blocking call's buffer is apart from those of the calls under way."""
    return not (data.nbytes and any(watches.rivals(region_of(data), is_written)))


def finish_job(comm: MpiComm, is_finalized: bool) -> None:
    """At MPI_Finalize, or at the end of a job that did not call it."""
    try:
        for unwaited in list(watches.open):
            watches.end_unwaited(unwaited)
    finally:
        for unwaited in list(watches.open):
            watches.drop(unwaited)
    if process.is_compiled and not is_finalized:
        cure = "Call it on every rank before the program ends."
        process.world.remark(Mistake("ended without MPI_Finalize.", cure, allowed_on(comm).needs_finalize))


def allowed_on(comm: MpiComm) -> Allowed:
    allowed = comm.group.allowed
    assert allowed
    return allowed


def region_of(data: TypedBuffer) -> Region:
    datatype = data.datatype
    if datatype.dense:
        return Region(start := data.address + datatype.true_lower, start + data.count * datatype.size)
    return _scattered(data.address, data.count, datatype)


@lru_cache(maxsize=256)
def _scattered(address: int, count: int, datatype: Datatype) -> Region:
    return Region.of_runs(*TypedBuffer(address, count, datatype).runs())


def _merged(blocks: Blocks) -> Blocks:
    """Without the empty ones, and with those that follow each other as one."""
    merged: list[TypedBuffer] = []
    for block in blocks:
        if not (block.count and block.datatype.size) or (merged and block is merged[-1]):
            continue
        last = merged[-1] if merged and merged[-1].datatype is block.datatype else None
        if last and block.address == last.address + last.count * last.datatype.extent:
            merged[-1] = TypedBuffer(last.address, last.count + block.count, last.datatype)
        else:
            merged.append(block)
    return merged


def _check_apart(steps: str, title: str, comm: MpiComm, sides: Sides) -> None:
    given, taken = (side[comm.rank if steps in _WITH_BLOCKS and len(side) > 1 else 0] for side in sides[:2])
    if steps in _WITH_BLOCKS:
        check_both_ends(title, given, taken, must_fill=True)
    if not (common := _in_common(_merged(sides.read), _merged(sides.written))):
        return
    allowed, is_aliased = allowed_on(comm), given.address == taken.address
    if steps == "sendrecv":  # a message may be too short to reach what is sent
        is_harmful, cure = common.start == region_of(taken).start, "Use MPI_Sendrecv_replace, or two buffers."
    elif is_aliased and given.count > allowed.refuses_aliased.get(steps, given.count):
        raise MpiError(ErrorClass.BUFFER, f"buffers must not be aliased. {_IN_PLACE.removesuffix('.')}")
    else:
        is_harmful, cure = not is_aliased or "alltoall" in steps, _IN_PLACE
    text = f"has a send buffer and a receive buffer that overlap in its {title} at {process.site(0)}."
    process.world.remark(Mistake(text, cure, is_harmful))


def _in_common(read: Blocks, written: Blocks) -> Region | None:
    if len(read) == len(written) == 1:
        return region_of(read[0]).common(region_of(written[0]))
    regions = Regions[None]()
    for data in written:
        regions.add(region_of(data), None)
    return next((common for data in read for _, common in regions.overlapping(region_of(data))), None)
