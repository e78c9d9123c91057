"""The thread that runs a rank's progress loop while users' code is busy elsewhere."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from emu.runtime.rank.progress import Progress

_WORK_REPORTS_MS = (1, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512)  # the pauses between them
# It leaves the loop to users' threads for so long, times the ranks that share a core: each look costs two
# switches, which must stay rare beside the calls.
_NAP, _LONGEST_NAP = 0.005, 0.04


class StandIn:
    def __init__(self, loop: Progress, ranks: int) -> None:
        self._loop, self._nap = loop, min(_NAP * max(ranks / (os.cpu_count() or 1), 1), _LONGEST_NAP)
        self.report_work: Callable[[], None] = lambda: None  # of users' code that is still running
        self.off_duty = True
        self._on_duty, self.needed = threading.Event(), threading.Event()

    def call_up(self) -> None:
        self.off_duty = False
        self._on_duty.set()

    def serve(self) -> NoReturn:
        loop = self._loop
        while True:
            self._on_duty.wait()
            polls = loop.polls
            self.needed.wait(self._nap)
            with loop.lock:
                idle, needed = loop.polls == polls, self.needed.is_set()
                self.needed.clear()
                if loop.inside and idle:  # hundreds of ranks that wait for long must not all wake to look
                    self.off_duty = True
                    self._on_duty.clear()
                elif (idle or needed) and not loop.inside:
                    self._until_next_call()

    def _until_next_call(self) -> None:
        """The reports thin out and end, so that an endless loop in users' code does not pass for progress."""
        loop, visits = self._loop, self._loop.visits
        for loop.patience in _WORK_REPORTS_MS:
            if loop.visits != visits:
                break
            self.report_work()
            loop.flush()
            due = time.monotonic() + loop.patience / 1000
            loop.run_until(lambda: loop.visits != visits or time.monotonic() >= due)  # noqa: B023
        loop.patience = -1
        loop.run_until(lambda: loop.visits != visits)
