"""Each rank's emulated time in a job, and what it went on."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from emu.ledger.calls import Entry
from emu.ledger.records import Pattern
from emu.results.parts import SiteTime


@dataclass(eq=False, slots=True)
class Hold:
    """A rank waits for the first of some calls, or for a message, or for a time."""

    entries: Sequence[Entry]
    site: str = ""
    ticket: int | None = None  # if the rank is to be told how it ends
    pattern: Pattern | None = None
    timeout: float | None = None
    is_poll: bool = False  # it also ends when anything else reaches the rank
    work: float = 0.0  # seconds that the rank computes meanwhile. The wait ends with them
    thread: int = 0
    over: bool = False


class Withdrawal(NamedTuple):
    """A rank tries to cancel a receive."""

    ticket: int
    receive: Entry


@dataclass(eq=False, slots=True)
class Account:
    rank: int
    clock: float
    compute: float = 0.0
    communication: float = 0.0
    waiting: float = 0.0  # for a rank that had not yet entered the call, or for a message not yet sent
    profiled: float = 0.0  # how much of its compute the profile has
    events: deque[Any] = field(default_factory=deque)  # reported, and not yet played
    thread: int = 0  # the one that they come from
    holds: dict[int, Hold] = field(default_factory=dict)  # by thread
    last: Entry | None = None
    polled_at: str = ""  # the line of its latest poll, if it has made no call since
    scheduled: bool = True
    finished: bool = False  # or it is parting


class Profile:
    """Time by the line that made or waited for a call, summed over ranks."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0.0, 0.0, 0.0])

    def call(self, account: Account, site: str, call: str, calls: int = 1) -> None:
        """Also gives this line the compute that led up to it."""
        sums = self._sums[site, call]
        sums[0] += calls
        sums[1] += account.compute - account.profiled
        account.profiled = account.compute

    def wait(self, account: Account, site: str, call: str, spent: float, waited: float) -> None:
        if account.compute != account.profiled:
            self.call(account, site, call, 0)
        sums = self._sums[site, call]
        sums[2] += spent - waited
        sums[3] += waited
        account.communication += spent - waited
        account.waiting += waited

    def rows(self, ranks: int) -> list[SiteTime]:
        """The costliest first. Times are means over all ranks, so they add up to the job's."""
        ordered = sorted(self._sums.items(), key=lambda item: (-sum(item[1][1:]), item[0]))
        return [
            SiteTime(
                site=site,
                call=call,
                calls=int(calls),
                compute_s=compute / ranks,
                communication_s=communication / ranks,
                waiting_s=waiting / ranks,
            )
            for (site, call), (calls, compute, communication, waiting) in ordered
            if calls or compute or communication or waiting
        ]
