"""The three kinds of epoch in which a rank may reach into a window: fences, post and start, and locks."""

from __future__ import annotations

from functools import partial

import numpy as np

from emu.integrations.mpi.abi import either
from emu.integrations.mpi.chapters.groups import MpiGroup
from emu.integrations.mpi.checks import accesses as checks
from emu.integrations.mpi.constants import PROC_NULL, ErrorClass
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.request import (
    MpiRequest,
    Steps,
    advance_background,
    first_finished,
    result_of,
    wait_until,
)
from emu.integrations.mpi.signatures import function
from emu.integrations.mpi.windows import fences, origin, polling
from emu.integrations.mpi.windows.requests import NO_BYTES
from emu.integrations.mpi.windows.window import Flavor, Opened, Window

_NO_CHECK, _NONE_PRECEDES, _NONE_FOLLOWS = either((1024, 8192, 16384), (1, 2, 16))
_ALONE, _SHARED = either((234, 235), (1, 2))


def _open(window: Window, epoch: Opened) -> None:
    """A fence that no access has followed need not be the start of an epoch."""
    if window.epoch is Opened.FENCE and not window.fenced:
        window.epoch = None
    if window.epoch and not (window.epoch is epoch is Opened.LOCK):
        raise MpiError(ErrorClass.RMA_SYNC, f"the epoch of {window.epoch.value} is still open")
    window.epoch = epoch


def _require_epoch(window: Window, *epochs: Opened) -> None:
    if window.epoch not in epochs:
        raise MpiError(ErrorClass.RMA_SYNC, f"it needs {' or '.join(each.value for each in epochs)} first")


def _ranks(window: Window, group: MpiGroup) -> list[int]:
    members = window.comm.members
    require(
        set(members).issuperset(group.members), ErrorClass.GROUP, "the group has ranks that the window lacks"
    )
    return [members.index(member) for member in group.members]


@function
def win_fence(promises: int, window: Window) -> None:
    if window.epoch is not Opened.FENCE:
        _open(window, Opened.FENCE)
    if promises & _NONE_PRECEDES and window.fenced:
        checks.broke_promise("MPI_MODE_NOPRECEDE")
    fences.fence(window)
    if promises & _NONE_FOLLOWS:
        window.epoch = None


@function
def win_post(group: MpiGroup, promises: int, window: Window) -> None:
    require(window.exposure is None, ErrorClass.RMA_SYNC, "the epoch of MPI_Win_post is still open")

    def completion(rank: int) -> Steps:
        (window.owed[rank],) = yield window.comm.group.receive(rank, origin.COMPLETED, wait=False)

    window.exposure = []
    checks.cleared(window.comm)
    for rank in _ranks(window, group):
        if not promises & _NO_CHECK:
            window.comm.group.send(NO_BYTES, rank, origin.POSTED, wait=False, synchronous=False).abandon()
        window.exposure.append(MpiRequest(window.comm, partial(completion, rank), receives=False).start())


@function
def win_start(group: MpiGroup, promises: int, window: Window) -> None:
    ranks = _ranks(window, group)
    _open(window, Opened.START)
    window.reachable = set(ranks)
    window.unposted = set() if promises & _NO_CHECK else set(ranks)


def await_post(window: Window, rank: int) -> None:
    """MPI_Win_start does not wait, so that a rank may call it before its own MPI_Win_post."""
    if rank in window.unposted:
        window.unposted.remove(rank)
        result_of(window.comm, window.comm.group.receive(rank, origin.POSTED, wait=False))


@function
def win_complete(window: Window) -> None:
    _require_epoch(window, Opened.START)
    for rank in sorted(window.reachable):
        await_post(window, rank)
        count = np.array([window.sent[rank]])
        window.comm.group.send(count, rank, origin.COMPLETED, wait=False, synchronous=False).abandon()
    origin.finish_locally(window, window.reachable)
    window.unconfirmed -= window.reachable
    window.epoch, window.reachable = None, set()


def _end_exposure(window: Window, wait: bool) -> bool:
    if window.exposure is None:
        raise MpiError(ErrorClass.RMA_SYNC, "it needs MPI_Win_post first")
    if not all(first_finished([request], wait) for request in window.exposure):
        return False
    wait_until(lambda: window.owed <= window.served)  # they were sent before the word of their number
    window.exposure = None
    return True


@function
def win_wait(window: Window) -> None:
    _end_exposure(window, wait=True)


@function
def win_test(window: Window) -> bool:
    return _end_exposure(window, wait=False)


@function
def win_lock(kind: int, rank: int, promises: int, window: Window) -> None:
    require(kind in (_ALONE, _SHARED), ErrorClass.LOCKTYPE, "a lock is MPI_LOCK_EXCLUSIVE or MPI_LOCK_SHARED")
    if rank != PROC_NULL:
        window.comm.peer(rank)
        require(rank not in window.reachable, ErrorClass.RMA_SYNC, f"it has a lock on rank {rank} already")
    _open(window, Opened.LOCK)
    window.reachable.add(rank)
    if kind == _ALONE:
        window.locked_alone.add(rank)
    if not (promises & _NO_CHECK or rank == PROC_NULL):
        origin.lock(window, [rank], kind == _ALONE)


@function
def win_unlock(rank: int, window: Window) -> None:
    _require_epoch(window, Opened.LOCK)
    origin.unlock(window, [_locked(window, rank)])
    window.reachable.discard(rank)
    window.locked_alone.discard(rank)
    if not window.reachable:
        window.epoch = None


@function
def win_lock_all(promises: int, window: Window) -> None:
    """Memory that the program can reach without a call is locked now, and the rest when it is first used."""
    _open(window, Opened.LOCK_ALL)
    if not promises & _NO_CHECK:
        window.locks_on_use, comm = True, window.comm
        origin.lock(window, range(comm.size) if window.flavor is Flavor.SHARED else [comm.rank], alone=False)


@function
def win_unlock_all(window: Window) -> None:
    _require_epoch(window, Opened.LOCK_ALL)
    origin.unlock(window, sorted({*window.locked, *window.under_way}))
    window.epoch, window.locks_on_use = None, False


def _locked(window: Window, rank: int) -> int:
    _require_epoch(window, Opened.LOCK, Opened.LOCK_ALL)
    if window.epoch is Opened.LOCK and rank != PROC_NULL:
        require(rank in window.reachable, ErrorClass.RMA_SYNC, f"it has no lock on rank {rank}")
    return rank


def _complete(window: Window, rank: int | None, remotely: bool) -> None:
    _require_epoch(window, Opened.LOCK, Opened.LOCK_ALL)
    targets = list(window.under_way) if rank is None else [_locked(window, rank)]
    if not any(window.under_way.get(to) or (remotely and to in window.unconfirmed) for to in targets):
        win_sync(window)  # programs also flush in loops that wait for other ranks
    (origin.flush if remotely else origin.finish_locally)(window, targets)


@function
def win_flush(rank: int, window: Window) -> None:
    _complete(window, rank, remotely=True)


@function
def win_flush_all(window: Window) -> None:
    _complete(window, None, remotely=True)


@function
def win_flush_local(rank: int, window: Window) -> None:
    _complete(window, rank, remotely=False)


@function
def win_flush_local_all(window: Window) -> None:
    _complete(window, None, remotely=False)


@function
def win_sync(window: Window) -> None:
    if window.flavor is Flavor.SHARED and window.comm.size > 1:
        polling.poll(surely_waits=False)
    else:
        advance_background()
