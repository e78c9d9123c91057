"""Host time for all processes of a cluster, which its owner can stop while it does untimed work."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import CLOCK_MONOTONIC, clock_gettime


def shared_bytes(folder: str, name: str, size: int) -> mmap.mmap:
    """At first zero, for all processes."""
    with Path(folder, name).open("a+b") as file:
        file.truncate(size)
        return mmap.mmap(file.fileno(), size)


def shared_number(folder: str, name: str) -> memoryview[float]:
    """One float. It is aligned, so no reader sees half a change."""
    return memoryview(shared_bytes(folder, name, 8)).cast("d")


class Clock:
    def __init__(self, folder: str) -> None:
        # The time lost to pauses while the clock runs, and minus its reading while it stands.
        self._word = shared_number(folder, "clock")

    def now(self) -> float:
        word = self._word[0]
        return -word if word < 0 else clock_gettime(CLOCK_MONOTONIC) - word

    @contextmanager
    def paused(self) -> Iterator[None]:
        if self._word[0] < 0:
            yield
            return
        reading = self.now()
        self._word[0] = -reading
        try:
            yield
        finally:
            self._word[0] = clock_gettime(CLOCK_MONOTONIC) - reading
