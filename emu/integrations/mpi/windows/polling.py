"""Time for ranks that wait for each other in a shared window, where no message says who waited for whom.

While a rank has such a window it leaves each call only in its turn, when all have come as far in emulated
time. So it never finds a flag that is set only after a later call. A rank that polls lets time pass, at least
to the end of the work that the others have begun by then, since that work may be what it sees next.
"""

from __future__ import annotations

import ctypes
import mmap
import re
import signal
import threading
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from emu.integrations.mpi import process
from emu.integrations.mpi.request import advance_background
from emu.integrations.mpi.signatures import named
from emu.integrations.mpi.windows.window import Window

_TICK, _POLLS_FOR_A_TICK = 0.004, 64
_NO_TAG = -1  # which no message on a window's communicator has
_SYSTEM = re.compile(r"/(libc[.-]|ld-|libpthread|libpython|mpi-\w{16}\.so|lib\w*malloc)|vdso")
_RECORD = np.dtype([("worked_until", np.float64), ("moves", np.int64)])  # one for each rank, before the data


@dataclass
class _Rank:
    left_at: float = 0.0  # the emulated time at which it left its latest call
    place: object = None  # of that call, if it was a poll
    is_polling: bool = False  # in this call
    loops: set[object] = field(default_factory=set)  # the places that it has polled from twice in a row
    sample: object = None  # of a script, at the latest tick


_rank = _Rank()
_records: dict[Window, np.ndarray] = {}


def header_size(ranks: int) -> int:
    return -(-ranks * _RECORD.itemsize // mmap.PAGESIZE) * mmap.PAGESIZE


def watch(window: Window) -> None:
    if window.comm.size > 1:
        _records[window] = window.memory[: window.comm.size * _RECORD.itemsize].view(_RECORD)
        _switch(True)


def forget(window: Window) -> None:
    if _records.pop(window, None) is not None and not _records:
        _switch(False)


def resume(on: bool) -> None:
    """At the start and at the end of a job, which windows may outlive."""
    if _records:
        for window, records in _records.items():
            records["worked_until"][window.comm.rank] = 0
        _switch(on)


def _switch(on: bool) -> None:
    process.surround_calls(*(_arrive, _depart) if on else (None, None))
    if process.is_compiled:
        _protect_system_code()
        ctypes.pythonapi.emu_watch_for_spins(on)
    elif threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGVTALRM, _sample_script)
        signal.setitimer(signal.ITIMER_VIRTUAL, *(_TICK, _TICK) if on else (0, 0))


def _protect_system_code() -> None:
    code = re.findall(r"^(\w+)-(\w+) r-x.* (\S+)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    bounds: list[Any] = [int(bound, 16) for *both, file in code if _SYSTEM.search(file) for bound in both][
        :32
    ]
    (ctypes.c_long * len(bounds)).in_dll(ctypes.pythonapi, "emu_not_to_interrupt")[:] = bounds


def _arrive(work: float) -> None:
    """Before the ledger hears of the work, and so before any other rank's turn."""
    for window, records in _records.items():
        records["worked_until"][window.comm.rank] = _rank.left_at + work * process.context.cpu_cost


def _depart() -> None:
    _rank.left_at = process.world.await_turn()
    if not _rank.is_polling:
        _rank.place = None
        _note_move()
    _rank.is_polling = False


def _note_move() -> None:
    for window, records in _records.items():
        records["moves"][window.comm.rank] += 1


def poll(surely_waits: bool = True) -> None:
    """MPI_Win_sync also stands alone, beside a barrier. It waits only where it has been seen in a loop."""
    if not _records:
        return
    place = process.place()
    if place != _rank.place:
        _note_move()
    elif not surely_waits:
        _rank.loops.add(place)
    _rank.place, _rank.is_polling = place, True
    if surely_waits or place in _rank.loops:
        _pass_time()


def _pass_time() -> None:
    comm = next(iter(_records)).comm
    comm.group.probe(comm.rank, _NO_TAG, wait=False)
    latest = max(float(records["worked_until"].max()) for records in _records.values())
    if (ahead := latest - process.world.now()) > 0:
        comm.group.probe(comm.rank, _NO_TAG, timeout=ahead)
    advance_background(at_no_cost=True)


@named("emu_yielded")
def _yielded() -> None:
    poll()


@named("emu_ticked")
def _ticked() -> None:
    """Long work is handed over in parts, so that the others get their turns."""


@named("emu_spun")
def _spun(is_new: bool) -> None:
    """The rank is in a loop that makes no call and changes nothing. Only another rank's move can end it."""
    process.world.warn(
        "a loop spins on a shared window without a call, so the last milliseconds of work before it are not "
        "charged. To have them, call MPI_Win_sync or sched_yield in the loop"
    )
    if is_new:
        _note_move()
    _rank.is_polling, moves = True, _moves()
    for _ in range(_POLLS_FOR_A_TICK):
        _pass_time()
        if _moves() != moves:
            return


def _moves() -> int:
    return sum(int(records["moves"].sum()) for records in _records.values())


def _sample_script(number: int, frame: FrameType | None) -> None:
    """As spins.c does with the registers."""
    if frame and _records and not frame.f_globals.get("__name__", "").startswith("emu."):
        before, _rank.sample = _rank.sample, (frame.f_code, *map(id, frame.f_locals.values()))
        ctypes.pythonapi.emu_tick(before == _rank.sample, None)
