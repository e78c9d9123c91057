"""The threads of a compiled program, which Python does not know of."""

from __future__ import annotations

import ctypes
import threading

from emu.integrations.mpi import process
from emu.integrations.mpi.constants import THREAD_MULTIPLE
from emu.integrations.mpi.signatures import named

_stand_ins: list[threading.Event] = []


def follow_if_allowed(level: int) -> None:
    if process.is_compiled and level == THREAD_MULTIPLE:
        ctypes.c_int.in_dll(ctypes.pythonapi, "emu_follows_threads").value = 1


@named("emu_threads_changed")
def _changed(change: int) -> None:
    """A rank is not in a deadlock while another of its threads may yet call. So each gets one of Python's."""
    if change > 0:
        _stand_ins.append(threading.Event())
        threading.Thread(target=_stand_ins[-1].wait, daemon=True).start()
    elif _stand_ins:
        _stand_ins.pop().set()
