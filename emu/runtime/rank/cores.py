"""Gives Python's libraries a rank's cores, and measures the work of their pools of threads."""

from __future__ import annotations

import os
import sys
from time import process_time

from emu.runtime.rank.meter import Meter


def give_to_libraries(cores: int) -> None:
    """Not to OpenBLAS: its threads spin while they wait for each other, which would count as work."""
    os.environ.update({f"{library}_NUM_THREADS": str(cores) for library in ("OMP", "MKL", "NUMBA")})
    if torch := sys.modules.get("torch"):  # it has read the environment already
        torch.set_num_threads(cores)


class PoolMeter(Meter):
    """Between two calls a thread takes as long as its own work, or as the whole process's on the cores."""

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._left_process = process_time()
        super().__init__(on=True)

    def enter(self, entered: float) -> None:
        before = self.threads.reading.used
        super().enter(entered)
        self._add_pools(before)

    def arrive(self, left: float, entered: float) -> None:
        before = self.threads.reading.used
        super().arrive(left, entered)
        self._add_pools(before)

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        self._note_leaving()
        super().__exit__()

    def depart(self) -> None:
        self._note_leaving()
        super().depart()

    def _is_at_edge(self) -> bool:
        """Of our code, in the main thread. Other threads pay only for their own work."""
        return self.threads.reading is self._main and self._main.depth == 1 and self._on

    def _add_pools(self, used_before: float) -> None:
        if self._is_at_edge():
            shared = (process_time() - self._left_process) / self._cores
            self._main.used = max(self._main.used, used_before + shared)

    def _note_leaving(self) -> None:
        if self._is_at_edge():
            self._left_process = process_time()
