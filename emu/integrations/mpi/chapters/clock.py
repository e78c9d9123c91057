"""The rank's emulated time, for MPI_Wtime and an executable's own clocks, and sleep that it notices."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from math import inf
from struct import Struct
from types import ModuleType

from emu.errors import EmuError
from emu.integrations.mpi import process
from emu.integrations.mpi.buffers import MEMORY
from emu.integrations.mpi.signatures import (
    Address,
    Long,
    named,
)

_PATIENCE, _SHORTEST_STEP, _LONGEST_STEP, _OVERSHOOT = 1000, 1e-6, 1e-3, 0.002


@dataclass
class _Spin:
    """Readings in a row from one place in the program, between which no time passed."""

    place: object = None
    began: float = 0.0
    latest: float = 0.0
    readings: int = 0


_spin = _Spin()
_store = Struct("d").pack_into
_host_sleep = time.sleep


@named("emu_read_clock")
def _read_clock(answer: Address) -> None:
    try:
        now = process.world.now() if process.context.measured else _unmeasured_now()
    except EmuError:  # the job has failed, and a clock has no way to say so
        now = inf
    _store(MEMORY, answer, now)


def _unmeasured_now() -> float:
    global _spin
    now, place = process.world.now(), process.place()
    if (place, now) != (_spin.place, _spin.latest):
        _spin = _Spin(place, now)
    _spin.readings += 1
    if _spin.readings > _PATIENCE:  # else such a loop would never end
        if _spin.readings == _PATIENCE + 1:
            process.world.warn(
                'compute is "none", but time was passed for a loop that waits on MPI_Wtime or a clock'
            )
        process.world.compute(min(max(_SHORTEST_STEP, _OVERSHOOT * (now - _spin.began)), _LONGEST_STEP))
        now = process.world.now()
    _spin.latest = now
    return now


def count_sleep() -> None:
    """MPI programs sleep in place of work and between polls. Without this, neither would move the clock."""
    for module in list(sys.modules.values()):  # `time`, and those that took the function from it
        if type(module) is ModuleType and vars(module).get("sleep") is _host_sleep:
            vars(module)["sleep"] = _sleep


@wraps(_host_sleep)
def _sleep(seconds: float, /) -> None:
    """It takes host time too, since the program may be waiting for something outside the cluster."""
    if seconds > 0 and not sys._getframe(1).f_globals.get("__name__", "").startswith("emu."):
        seconds = _pass_time(seconds, process.take_turn)
    _host_sleep(seconds)


@named("emu_sleeps", gives_value=True)
def _sleeps(nanoseconds: Long) -> int:
    return round(_pass_time(nanoseconds * 1e-9) * 1e9)


def _pass_time(seconds: float, then: Callable[[], None] | None = None) -> float:
    """Return what is left of the host's time. Other threads sleep beside the main one, at no cost to it."""
    if os.getpid() != process.pid or threading.get_ident() != threading.main_thread().ident:
        return seconds
    due = time.monotonic() + seconds
    with suppress(EmuError), process.world.untimed():  # a failed job is for the next MPI call to report
        process.world.compute(seconds)
        if then:
            then()
        process.world.will_sleep(due - time.monotonic())
    return max(due - time.monotonic(), 0.0)
