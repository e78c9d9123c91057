"""A target's end: one receive that is always posted, and serves the requests to all this rank's windows."""

from __future__ import annotations

from functools import cache

import numpy as np

from emu.integrations.mpi import process
from emu.integrations.mpi.checks.calls import allowed_on
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.request import MpiRequest, Relay, Steps
from emu.integrations.mpi.windows.requests import NO_BYTES, NO_REPLY, Access, Action, decoded
from emu.integrations.mpi.windows.window import Flavor, Window
from emu.software.transports import TRANSPORTS

REQUESTS = 0  # their tag
WINDOWS: dict[bytes, Window] = {}  # by key, in the order of their making
_service: MpiRequest | None = None


@cache
def everyone() -> MpiComm:
    """It carries the requests."""
    return MpiComm("one-sided", range(process.world.size))


def listen(anew: bool = False) -> None:
    """While there is a window. `anew` is for a job that finds windows of an earlier one."""
    global _service
    if anew:
        _service = None
    if WINDOWS and not (_service and _service.waiting):
        _service = MpiRequest(everyone(), _serve, receives=True).start()
    elif _service and not WINDOWS:
        _service.cancel()
    process.serve_during_work(_serve_during if WINDOWS and _is_passive() else None)


def _is_passive() -> bool:
    """Whether the real library would leave the requests to the hardware. Over TCP it cannot."""
    world = process.world
    is_direct = world.nodes == 1 or not TRANSPORTS[world.transport].through_kernel
    return is_direct and allowed_on(everyone()).passive_targets


def _serve_during(seconds: float) -> float:
    """Each request is served at its time. On the host the work is over, which no correct program can tell."""
    while seconds and _service and (handle := _service.waiting):
        if (left := handle.compute_until_done(seconds)) is None:
            return 0.0
        _service.advance(handle)
        seconds = left
    return seconds


def _serve() -> Steps:
    while WINDOWS:
        handle = everyone().group.receive(None, REQUESTS, wait=False)
        if (message := (yield Relay(handle))) is None:
            return
        key, tag, access, data = decoded(message)
        if window := WINDOWS.get(key):  # an unlock, which nobody waits for, may come after its window's end
            origin = window.comm.members.index(handle.status.source)
            window.served[origin] += 1
            carry_out(window, origin, tag, access, data)


def carry_out(window: Window, origin: int, tag: int, access: Access, data: np.ndarray) -> None:
    if access.action in (Action.LOCK_SHARED, Action.LOCK_ALONE):
        window.queue.append((origin, access.action is Action.LOCK_ALONE, tag))
    elif access.action is Action.UNLOCK:
        del window.holders[origin]
        _reply(window, origin, tag, NO_BYTES)
    else:
        _check_attached(window, origin, access)
        _reply(window, origin, tag, _apply(access, data, fetches=tag != NO_REPLY))
    _grant_locks(window)


def _apply(access: Access, data: np.ndarray, fetches: bool) -> np.ndarray:
    action, place = access.action, access.place
    before = place.read().copy() if fetches else NO_BYTES
    if action is Action.SWAP:
        new, expected = np.split(data, 2)
        if np.array_equal(before, expected):
            place.write(new)
    elif action is Action.PUT or (action is Action.ACCUMULATE and access.op.name == "replace"):
        place.write(data)
    elif action is Action.ACCUMULATE and len(data):
        place.write(access.op.combine(access.basic, data, place.read()[: len(data)]))
    return before


def _reply(window: Window, origin: int, tag: int, data: np.ndarray) -> None:
    if tag != NO_REPLY:
        window.comm.group.send(data, origin, tag, wait=False, synchronous=False).abandon()


def _grant_locks(window: Window) -> None:
    """First come, first served."""
    while window.queue:
        origin, alone, tag = window.queue[0]
        if window.holders and (alone or any(window.holders.values())):
            return
        window.queue.popleft()
        window.holders[origin] = alone
        _reply(window, origin, tag, NO_BYTES)


def _check_attached(window: Window, origin: int, access: Access) -> None:
    """In every other window the origin knows the bounds, and has checked them."""
    if window.flavor is Flavor.DYNAMIC and access.place.nbytes:
        starts, lengths = access.place.runs()
        inside = np.zeros(len(starts), bool)
        for address, size in window.attached.items():
            inside |= (address <= starts) & (starts + lengths <= address + size)
        if not inside.all():
            process.abort(
                f"was reached by rank {window.comm.members[origin]} at address {starts[~inside][0]:#x}, "
                "which it has not attached to the window (MPI_ERR_RMA_RANGE), while it was"
            )
