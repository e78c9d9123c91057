"""Host time for all processes of a cluster, which its owner can stop while it does untimed work."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import CLOCK_MONOTONIC, clock_gettime


class Clock:
    def __init__(self, folder: str, create: bool = False) -> None:
        path = Path(folder, "clock")
        if create:
            path.write_bytes(bytes(8))
        with path.open("r+b") as file:
            # One aligned word, so that no reader sees half a change: the time lost to pauses while the
            # clock runs, and minus its reading while it stands.
            self._word = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")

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
