"""Measures the CPU time of users' code, and none of ours."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic, thread_time

# Reading a thread's CPU clock is a system call, which takes longer than the code between two small calls.
# So a gap this short, in which no thread can have slept, is read from the wall clock.
_BRIEF = 5e-6


@dataclass(slots=True)
class Reading:
    """One thread's."""

    used: float = 0.0  # CPU seconds that have yet to be charged
    depth: int = 0  # of the untimed blocks that it is in
    left_cpu: float = 0.0  # when it last left them, by its CPU clock
    left: float = 0.0  # and by the wall clock; 0 if it left through a door


class _Threads(threading.local):
    def __init__(self) -> None:
        self.reading = Reading(left_cpu=thread_time())


class Meter:
    """As a `with` block, its CPU time is not the user's compute. One that is not `on` reads no clock.

    A door, such as MPI's C library, reads the thread's CPU clock itself, closer to users' code than we could.
    """

    def __init__(self, on: bool) -> None:
        self._on, self.threads = on, _Threads()
        self.left_door: Callable[[], float] = float  # when the thread last came out of a door

    def __enter__(self) -> None:
        entered, reading = monotonic(), self.threads.reading
        if not reading.depth and self._on:
            if entered - reading.left < _BRIEF:
                reading.used += entered - reading.left
            else:
                reading.used += thread_time() - max(reading.left_cpu, self.left_door())
        reading.depth += 1

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        reading = self.threads.reading
        reading.depth -= 1
        if not reading.depth and self._on:
            reading.left_cpu = thread_time()
            reading.left = monotonic()

    def arrive(self, left: float, entered: float) -> None:
        """Enter through a door, which the thread last left, and has now entered, at these CPU times."""
        reading = self.threads.reading
        if not reading.depth and self._on:
            since = left if left > reading.left_cpu else reading.left_cpu
            if entered > since:
                reading.used += entered - since
        reading.depth += 1

    def depart(self) -> None:
        reading = self.threads.reading
        reading.depth -= 1
        reading.left = 0.0

    def charge(self, cpu_seconds: float) -> None:
        if self._on:
            self.threads.reading.used += cpu_seconds

    def stop(self) -> None:
        """Charge nothing more, nor what this thread has used since its last call."""
        self._on, self.threads.reading.used = False, 0.0

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """A block whose CPU time counts, even inside others."""
        self.__enter__()
        reading = self.threads.reading
        depth, reading.depth = reading.depth, 1
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()
            reading.depth = depth
            self.__exit__()
