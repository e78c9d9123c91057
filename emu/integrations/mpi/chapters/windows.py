"""Making and freeing windows, and what a program may ask of one."""

from __future__ import annotations

import mmap
import os
from itertools import accumulate
from typing import Any

import numpy as np

from emu.integrations.mpi import process
from emu.integrations.mpi.abi import either
from emu.integrations.mpi.chapters.attributes import built_in, delete_attributes, offer_caching
from emu.integrations.mpi.chapters.error_handling import notify
from emu.integrations.mpi.chapters.groups import MpiGroup
from emu.integrations.mpi.chapters.infos import MpiInfo
from emu.integrations.mpi.checks import accesses as checks
from emu.integrations.mpi.communicator import ErrorHandler, MpiComm
from emu.integrations.mpi.constants import PROC_NULL, ErrorClass
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.handles import Known
from emu.integrations.mpi.request import result_of
from emu.integrations.mpi.shared_memory import share
from emu.integrations.mpi.signatures import Address, Count, Handles, Long, function
from emu.integrations.mpi.windows import fences, origin, polling, target
from emu.integrations.mpi.windows.window import Flavor, Opened, Piece, Window

_UNIFIED = either(2, 0)
_HINTS = {"no_locks": "false", "accumulate_ordering": "rar,raw,war,waw", "accumulate_ops": "same_op_no_op"}

offer_caching("Win", "window", Window)
built_in(Window, Known(0x66000001, "", 7), lambda window: window.own.address, is_address=True)
built_in(Window, Known(0x66000003, "", 8), lambda window: window.own.size)
built_in(Window, Known(0x66000005, "", 9), lambda window: window.own.unit)
built_in(Window, Known(0x66000007, "", 10), lambda window: int(window.flavor))
built_in(Window, Known(0x66000009, "", 11), lambda window: _UNIFIED)


def _private_copy(comm: MpiComm, size: int, unit: int) -> MpiComm:
    comm.require_one_group()
    require(size >= 0, ErrorClass.SIZE, f"the size is {size}")
    require(unit > 0, ErrorClass.DISP, f"the unit of displacements is {unit}")
    return MpiComm(comm.next_context(), comm.members)


def _gathered(comm: MpiComm, *numbers: int) -> list[list[int]]:
    return result_of(comm, comm.group.all_gather(np.array(numbers, np.int64), wait=False)).tolist()


def _made(comm: MpiComm, flavor: Flavor, own: Piece, info: MpiInfo | None, memory: Any = None) -> Window:
    table, descriptor = share(comm, fences.table_size(comm.size))
    window = Window(comm, flavor, [own] * comm.size, table, memory, _HINTS | (info.hints if info else {}))
    target.WINDOWS[window.key] = window  # before any other rank can have left this call
    target.listen()
    window.pieces = [Piece(*row) for row in _gathered(comm, *own)]
    os.close(descriptor)
    return window


@function
def win_create(address: Address, size: Long, unit: Count, info: MpiInfo | None, comm: MpiComm) -> Window:
    own = _private_copy(comm, size, unit)
    require(address or not size, ErrorClass.ARG, "the window's memory is missing")
    checks.check_memory(address, size)
    return _made(own, Flavor.CREATE, Piece(address, size, unit), info)


@function
def win_allocate(size: Long, unit: Count, info: MpiInfo | None, comm: MpiComm) -> tuple[Address, Window]:
    own = _private_copy(comm, size, unit)
    memory = np.frombuffer(mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE), np.uint8)
    return memory.ctypes.data, _made(
        own, Flavor.ALLOCATE, Piece(memory.ctypes.data, size, unit), info, memory
    )


@function
def win_allocate_shared(
    size: Long, unit: Count, info: MpiInfo | None, comm: MpiComm
) -> tuple[Address, Window]:
    own = _private_copy(comm, size, unit)
    nodes, sizes = zip(*_gathered(own, process.world.node, size), strict=True)
    require(
        len(set(nodes)) == 1,
        ErrorClass.RMA_SHARED,
        f"the ranks are on {len(set(nodes))} nodes, which share no memory. Use MPI_Comm_split_type first",
    )
    header = polling.header_size(own.size)
    memory, descriptor = share(own, header + sum(sizes))
    start = memory.ctypes.data + header
    piece = Piece(start + sum(sizes[: own.rank]), size, unit)
    window = _made(own, Flavor.SHARED, piece, info, memory)
    os.close(descriptor)
    window.mapped = list(accumulate(sizes[:-1], initial=start))
    polling.watch(window)
    return piece.address, window


@function
def win_shared_query(window: Window, rank: int) -> tuple[Long, Count, Address]:
    require(window.flavor is Flavor.SHARED, ErrorClass.RMA_FLAVOR, "it takes only a shared window")
    if rank == PROC_NULL:
        rank = next((n for n, piece in enumerate(window.pieces) if piece.size), 0)
    piece = window.pieces[window.comm.peer(rank)]
    return piece.size, piece.unit, window.mapped[rank]


@function
def win_create_dynamic(info: MpiInfo | None, comm: MpiComm) -> Window:
    return _made(_private_copy(comm, 0, 1), Flavor.DYNAMIC, Piece(0, 0, 1), info)


@function
def win_attach(window: Window, address: Address, size: Long) -> None:
    require(window.flavor is Flavor.DYNAMIC, ErrorClass.RMA_FLAVOR, "it takes only a dynamic window")
    require(size >= 0, ErrorClass.SIZE, f"the size is {size}")
    window.attached[address] = max(size, window.attached.get(address, 0))


@function
def win_detach(window: Window, address: Address) -> None:
    require(window.attached.pop(address, None) is not None, ErrorClass.RMA_ATTACH, "it was never attached")


@function
def win_free(handle: Handles[Window]) -> None:
    window = Window.to_free(handle[0])
    if window.epoch and (window.epoch is not Opened.FENCE or window.fenced):
        raise MpiError(ErrorClass.RMA_SYNC, f"the epoch of {window.epoch.value} is still open")
    require(window.exposure is None, ErrorClass.RMA_SYNC, "the epoch of MPI_Win_post is still open")
    delete_attributes(window)
    close(window)
    checks.cleared(window.comm)
    del target.WINDOWS[window.key]
    target.listen()
    polling.forget(window)
    window.comm.leave()
    handle[0] = window.release()


def close(window: Window) -> None:
    """A rank must go on serving until no other can send it anything."""
    if window.epoch is not Opened.FENCE:
        origin.unlock(window, range(window.comm.size))
    fences.fence(window)


@function
def win_get_group(window: Window) -> MpiGroup:
    return MpiGroup(window.comm.members)


@function
def win_set_info(window: Window, info: MpiInfo | None) -> None:
    window.hints |= info.hints if info else {}


@function
def win_get_info(window: Window) -> MpiInfo:
    return MpiInfo(window.hints)


@function
def win_set_errhandler(window: Window, handler: ErrorHandler) -> None:
    window.error_handler = handler


@function
def win_get_errhandler(window: Window) -> ErrorHandler:
    return window.error_handler


@function
def win_call_errhandler(window: Window, code: int) -> None:
    notify(window, code)
