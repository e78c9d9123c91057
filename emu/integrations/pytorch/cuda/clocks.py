"""The clocks of `time` read emulated time in a GPU script, so that its own stopwatch is the cluster's."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from emu.integrations.pytorch.cuda import device

# These time out, or show progress, on the host.
_ON_THE_HOST = sys.stdlib_module_names | {"emu", "zmq", "psutil", "torch", "tqdm", "filelock", "_pytest"}


def _read(name: str, real: float) -> float:
    """From its first emulated reading on, a clock goes on from what the host's showed."""
    gpu = device.get()
    gpu.poll()
    now = gpu.launches.time_of(None) or 0.0
    if isinstance(real, int):
        now = round(now * 1e9)
    return gpu.clock_origins.setdefault(name, real - now) + now


read: Callable[[str, float], float] = _read


def patch() -> None:
    for name in ("time", "perf_counter", "monotonic"):
        for own in (name, f"{name}_ns"):
            setattr(time, own, _Function(getattr(time, own), lambda plain: read(plain.__name__, plain())))
    time.sleep = _Function(time.sleep, _sleep)


class _Function:
    """Like a built-in function, it does not become a method in a class that holds it."""

    def __init__(self, plain: Callable[..., Any], emulated: Callable[..., Any]) -> None:
        wraps(plain)(self)
        self._plain, self._emulated = plain, emulated

    def __call__(self, *arguments: Any) -> Any:
        gpu = device.in_use()
        if gpu and gpu.port.joined() and threading.current_thread() is threading.main_thread():
            package = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            if package not in _ON_THE_HOST or package == "timeit":
                return self._emulated(self._plain, *arguments)
        return self._plain(*arguments)


def _sleep(plain: Callable[[float], None], seconds: float) -> None:
    """It sleeps on the host as well, since it may be waiting for a file or a thread."""
    launches = device.get().launches
    launches.host(max(seconds, 0.0))
    launches.flush()
    plain(seconds)
