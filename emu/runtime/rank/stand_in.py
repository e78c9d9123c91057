"""The thread that runs a rank's progress loop while users' code is busy elsewhere."""

from __future__ import annotations

import os
import time
from typing import NoReturn

from emu.runtime.rank.progress import Progress

_WORK_REPORTS_MS = (1, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512)  # the pauses between them
# It leaves the loop to users' threads for so long, times the ranks that share a core: each look costs two
# switches, which must stay rare beside the calls.
_NAP, _LONGEST_NAP = 0.005, 0.04


def stand_in(loop: Progress, ranks: int) -> NoReturn:
    duty, nap = loop.duty, min(_NAP * max(ranks / (os.cpu_count() or 1), 1), _LONGEST_NAP)
    while True:
        duty.on.wait()
        polls = loop.polls
        duty.at_once.wait(nap)
        with loop.lock:
            idle, needed = loop.polls == polls, duty.at_once.is_set()
            duty.at_once.clear()
            if loop.inside and idle:  # hundreds of ranks that wait for long must not all wake to look
                duty.off = True
                duty.on.clear()
            elif (idle or needed) and not loop.inside:
                _until_next_call(loop)


def _until_next_call(loop: Progress) -> None:
    """The reports thin out and end, so that an endless loop in users' code does not pass for progress."""
    visits = loop.visits
    for loop.patience in _WORK_REPORTS_MS:
        if loop.visits != visits:
            break
        loop.duty.report_work()
        loop.flush()
        due = time.monotonic() + loop.patience / 1000
        loop.run_until(lambda: loop.visits != visits or time.monotonic() >= due)  # noqa: B023
    loop.patience = -1
    loop.run_until(lambda: loop.visits != visits)
