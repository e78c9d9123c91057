"""Reading and writing files. The 34 functions differ in where they start, who takes part, and when they end.

The bytes move at once, and take no emulated time. Only the ranks' waits for each other do.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import NoneType
from typing import Any

import numpy as np

from emu.integrations.mpi import file as modes
from emu.integrations.mpi import process
from emu.integrations.mpi.buffers import Data, TypedBuffer
from emu.integrations.mpi.chapters.collectives import barrier
from emu.integrations.mpi.chapters.files import require_same_size_outside
from emu.integrations.mpi.chapters.packing import record_of
from emu.integrations.mpi.checks.calls import Sides, watch
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.file import MpiFile, failing_as_mpi
from emu.integrations.mpi.request import MpiRequest, Steps, complete
from emu.integrations.mpi.signatures import FUNCTIONS, Ignored, Long, MpiFunction, c_name
from emu.integrations.mpi.status import MpiStatus, StatusValue

Transfer = Callable[[MpiFile, int, TypedBuffer], MpiStatus]
Way = Callable[..., Steps]  # takes a transfer, the file, any offset, and the buffer


def _converted(file: MpiFile, data: np.ndarray, buffer: TypedBuffer) -> np.ndarray:
    """Into external32 or out of it, which is the same swap of bytes."""
    if file.view.representation != "external32" or not len(data):
        return data
    require_same_size_outside(buffer.datatype)
    whole = data[: len(data) - len(data) % buffer.datatype.size]
    inside, outside = (record_of(buffer.datatype, outside) for outside in (False, True))
    return whole.view(inside).astype(outside).view(np.uint8)


def _read(file: MpiFile, offset: int, buffer: TypedBuffer) -> MpiStatus:
    require(not file.mode & modes.WRITE_ONLY, ErrorClass.ACCESS, "the file was opened for writing")
    is_direct = buffer.datatype.dense and file.view.representation != "external32"
    room = buffer.read() if is_direct else np.empty(buffer.nbytes, np.uint8)
    with failing_as_mpi(file.path), file.alone() if file.is_atomic else nullcontext():
        nbytes = file.read(offset, room)
    if not is_direct:
        buffer.write(_converted(file, room[:nbytes], buffer))
    return MpiStatus(nbytes=nbytes)


def _write(file: MpiFile, offset: int, buffer: TypedBuffer) -> MpiStatus:
    require(not file.mode & modes.READ_ONLY, ErrorClass.READ_ONLY, "the file was opened for reading")
    with failing_as_mpi(file.path), file.alone() if file.is_atomic else nullcontext():
        file.write(offset, _converted(file, buffer.read(), buffer))
    return MpiStatus(nbytes=buffer.nbytes)


def _items(file: MpiFile, buffer: TypedBuffer) -> int:
    items, rest = divmod(buffer.nbytes, file.view.item.size)
    require(not rest, ErrorClass.IO, f"{buffer.nbytes:,} bytes are not a whole number of the view's etype")
    return items


def _at(transfer: Transfer, file: MpiFile, offset: int, buffer: TypedBuffer) -> Steps:
    require(offset >= 0, ErrorClass.ARG, f"the offset is {offset}")
    _items(file, buffer)
    yield from ()
    return transfer(file, offset, buffer)


def _onwards(transfer: Transfer, file: MpiFile, buffer: TypedBuffer) -> Steps:
    status = yield from _at(transfer, file, file.position, buffer)
    file.position += _items(file, buffer)
    return status


def _shared(transfer: Transfer, file: MpiFile, buffer: TypedBuffer) -> Steps:
    items = _items(file, buffer)
    process.world.await_turn()
    with file.alone():
        offset = int(file.shared_position[0])
        file.shared_position[0] = offset + items
    return _at(transfer, file, offset, buffer)


def _ordered(transfer: Transfer, file: MpiFile, buffer: TypedBuffer) -> Steps:
    """The rank that made the last move of the shared position has seen where it is."""
    comm, own = file.comm, np.array([_items(file, buffer), file.shared_position[0]])
    counts, positions = (yield comm.group.all_gather(own, wait=False)).T
    file.shared_position[0] = positions.max() + counts.sum()
    status = transfer(file, int(positions.max() + counts[: comm.rank].sum()), buffer)
    yield from barrier(comm)
    return status


def _together(way: Way, waits_first: bool) -> Way:
    """So that a collective read finds what was written before, it waits first. A write waits afterwards."""

    def steps(transfer: Transfer, file: MpiFile, *arguments: Any) -> Steps:
        if waits_first:
            yield from barrier(file.comm)
        try:
            status = yield from way(transfer, file, *arguments)
        except MpiError:
            if not waits_first:  # the other ranks must not wait for ever
                yield from barrier(file.comm)
            raise
        if not waits_first:
            yield from barrier(file.comm)
        return status

    return steps


def _blocking(way: Way, file: MpiFile, *arguments: Any) -> MpiStatus:
    return complete(file.comm, way(file, *arguments))


def _immediate(name: str, way: Way, file: MpiFile, *arguments: Any) -> MpiRequest:
    request = MpiRequest(file.comm, partial(way, file, *arguments), receives=False).start()
    sides = Sides(written=arguments[-1:]) if "read" in name else Sides(arguments[-1:])
    request.watch = watch(name, sides, 0)  # its bytes have moved already, where a real library's may not have
    return request


def _begin(way: Way, file: MpiFile, *arguments: Any) -> None:
    require(not file.begun, ErrorClass.IO, "another split collective has not been ended")
    file.begun = _blocking(way, file, *arguments)


def _end(file: MpiFile, buffer: Ignored) -> StatusValue | None:
    require(file.begun, ErrorClass.IO, "no split collective has been begun")
    status, file.begun = file.begun, None
    return status


def _offer(name: str, form: Callable[..., Any], way: Way, result: Any) -> None:
    offset = {"offset": Long} if "_at" in name else {}
    parameters = {"file": MpiFile, **offset, "buffer": Data}
    title = c_name(f"file_{name}")
    run = partial(form, title, way) if form is _immediate else partial(form, way)
    FUNCTIONS[title] = partial(MpiFunction, run, parameters, result)


for _verb, _transfer in (("read", _read), ("write", _write)):
    for _suffix, _way in (("", _onwards), ("_at", _at), ("_shared", _shared)):
        _offer(f"{_verb}{_suffix}", _blocking, partial(_way, _transfer), StatusValue)
        _offer(f"i{_verb}{_suffix}", _immediate, partial(_way, _transfer), MpiRequest)
    for _suffix, _way in (("_all", _onwards), ("_at_all", _at)):
        _offer(
            f"i{_verb}{_suffix}",
            _immediate,
            partial(_together(_way, waits_first=False), _transfer),
            MpiRequest,
        )
    for _suffix, _way in (
        ("_all", _together(_onwards, waits_first=_transfer is _read)),
        ("_at_all", _together(_at, waits_first=_transfer is _read)),
        ("_ordered", _ordered),
    ):
        _offer(f"{_verb}{_suffix}", _blocking, partial(_way, _transfer), StatusValue)
        _offer(f"{_verb}{_suffix}_begin", _begin, partial(_way, _transfer), NoneType)
        FUNCTIONS[c_name(f"file_{_verb}{_suffix}_end")] = partial(MpiFunction.of, _end)
