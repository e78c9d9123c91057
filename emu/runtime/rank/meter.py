"""Measures the CPU time of users' code, and none of ours."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from time import monotonic, thread_time

# Reading a thread's CPU clock is a system call, which takes longer than the code between two small calls.
# So a gap this short, in which no thread can have slept, is read from the wall clock.
_BRIEF = 5e-6
_TRIALS = 32


@dataclass(slots=True)
class Reading:
    """One thread's."""

    used: float = 0.0  # CPU seconds that have yet to be charged
    reported: float = 0.0  # of those and of the work under way, what has been reported ahead
    depth: int = 0  # of the untimed blocks that it is in
    left_cpu: float = 0.0  # when it last left them, by its CPU clock
    left: float = 0.0  # and by the wall clock; 0 if it left through a door


def _cpu_clock() -> int | None:
    """This thread's, as others can read it. macOS has none."""
    find = getattr(time, "pthread_getcpuclockid", None)
    return find(threading.get_ident()) if find else None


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
        self.main_left_door: Callable[[], float] = float  # the same for the main thread, which any may ask
        self._main, self._main_clock = self.threads.reading, _cpu_clock()
        self._own_way = 0.0
        if on:
            self._own_way = self._way_between_blocks()

    def _way_between_blocks(self) -> float:
        """The least that this host takes to leave one block and enter the next."""
        least, reading = inf, self.threads.reading
        for _ in range(_TRIALS):
            with self:
                pass
            reading.used = 0.0
            with self:
                least, reading.used = min(least, reading.used), 0.0
        return least

    def __enter__(self) -> None:
        self.enter(monotonic())

    def enter(self, entered: float) -> None:
        """The wall clock is read at the very edge of our code, and the CPU clock further in.

        So the first is nearer the truth, unless the thread has slept. Neither can show too little.
        """
        reading = self.threads.reading
        if not reading.depth and self._on:
            gap = entered - reading.left
            if gap > _BRIEF:
                gap = min(gap, thread_time() - max(reading.left_cpu, self.left_door()))
            if gap > self._own_way:
                reading.used += gap - self._own_way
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
        if left < reading.left_cpu:
            left = reading.left_cpu
        if entered > left and not reading.depth and self._on:
            reading.used += entered - left
        reading.depth += 1

    def depart(self) -> None:
        reading = self.threads.reading
        reading.depth -= 1
        reading.left = 0.0

    def take_work_under_way(self) -> float:
        """From another thread: what the main one has used and nobody has reported, though it still runs."""
        reading = self._main
        if reading.depth or not self._on or self._main_clock is None:
            return 0.0
        earlier, now = reading.used, time.clock_gettime(self._main_clock)
        more = max(earlier + now - max(reading.left_cpu, self.main_left_door()) - reading.reported, 0.0)
        reading.reported += more
        return more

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
