"""A rank's side of a job's time: what its own code costs, its pace, and its questions to the parent."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from emu.errors import EmuError
from emu.ledger.records import Compute, Finding, Pattern, Switch
from emu.runtime.protocol import UNPACED, Answer, Ask, Fail, JobOrder, Join, Pacing, Stamp
from emu.runtime.rank.pacing import after, catch_up
from emu.runtime.rank.progress import Lane, Progress

# A poll that finds nothing costs this much. In a loop that does nothing else it costs a share of the
# loop's time so far, or waiting for a second would take a million questions.
_POLL, _POLL_SHARE, _LONGEST_POLL = 1e-6, 1 / 32, 1e-3
_REAL_WORK = 50e-6  # more CPU time than this between two polls is more than a loop's own


class Untimed(threading.local):
    """A block whose CPU time is not the user's compute. `used` adds up a thread's other time."""

    def __init__(self) -> None:
        self.used, self._depth, self._mark = 0.0, 0, time.thread_time()

    def __enter__(self) -> None:
        if not self._depth:
            self.used += time.thread_time() - self._mark
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._mark = time.thread_time()

    def settle(self, left: float, entered: float) -> None:
        """Users' code ran only between these two readings of the thread's clock."""
        if not self._depth:
            self.used += max(entered - max(left, self._mark), 0.0)
            self._mark = time.thread_time()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        self.__enter__()
        depth, self._depth, self._mark = self._depth, 0, time.thread_time()
        try:
            yield
        finally:
            self.__enter__()
            self._depth = depth
            self.__exit__()


class Timekeeper:
    """Users' threads call its methods inside `with`."""

    def __init__(self, loop: Progress, order: JobOrder) -> None:
        self.loop, self.order = loop, order
        self.joined = False
        self.failure: EmuError | None = None
        self.untimed = Untimed()
        self._tickets = count()
        self._answers: dict[int, Any] = {}
        self._thread = 0  # whose events the parent last heard of
        self._pacing: Pacing | None = None
        self._origin, self._stamp = 0.0, UNPACED
        self._polled = 0.0  # emulated time in polls, since the rank last did anything else
        loop.handlers |= {Answer: self._answers.__setitem__, Fail: self._fail}
        loop.paced = False

    def __enter__(self) -> None:
        """Charge the CPU time that the thread has used since its last call."""
        if not self.order.cpu_cost:
            self.loop.__enter__()
            return
        self.untimed.__enter__()
        self.loop.__enter__()
        used, self.untimed.used = self.untimed.used, 0.0
        if used and self.joined:
            self._polled = self._polled if used < _REAL_WORK else 0.0
            if not self._pacing:
                self._report(Compute(used * self.order.cpu_cost))
                return
            with suppress(EmuError):  # the call itself will raise it, if it needs the others
                self._spend(used * self.order.cpu_cost)

    def __exit__(self, *_: object) -> None:
        self.loop.__exit__()
        if self.order.cpu_cost:
            self.untimed.__exit__()

    def join(self, early: bool = False) -> None:
        """Wait for all ranks. Emulated time counts from here. `early` returns before the common start."""
        if not self.joined:
            pacing = self.question(Join(next(self._tickets)))
            self.joined, self._origin = True, pacing.due
            if pacing.dilation:
                self.loop.paced, self._pacing, self._stamp = True, pacing, Stamp(pacing.due, 0.0)
                if not early:
                    self._keep_pace()

    def tell(self, event: Any) -> None:
        if self.failure:
            self._check()
        self._report(event)

    def _report(self, event: Any) -> None:
        if (thread := threading.get_ident()) != self._thread:
            self._thread = thread
            self.loop.reports.append(Switch(thread))
        self.loop.reports.append(event)

    def question(self, event: Any) -> Any:
        self.tell(event)
        self.loop.hurry()
        self._block(lambda: event.ticket in self._answers)
        return self._answers.pop(event.ticket)

    def ask(self, calls: Sequence[int], pattern: Pattern | None, timeout: float | None, site: str) -> Finding:
        """Wait in emulated time for the first of some calls, or for a message. A timeout of 0 is a poll."""
        is_poll = timeout == 0 and bool(calls or pattern)
        if is_poll:
            timeout = min(max(self._polled * _POLL_SHARE, _POLL), _LONGEST_POLL)
        finding = self.question(Ask(next(self._tickets), calls, pattern, timeout, is_poll, site))
        self._polled += finding.waited if is_poll else 0.0
        if self._pacing and finding.waited:
            self._stamp = Stamp(self._stamp.due + finding.waited * self._pacing.dilation, self._stamp.lost)
            self._keep_pace()
        return finding

    def compute(self, seconds: float) -> None:
        self._polled = 0.0
        self._spend(seconds)
        self._hold()

    def now(self) -> float:
        if self._pacing:
            self._check()
            return (self.loop.clock.now() - self._origin) / self._pacing.dilation
        return self.ask((), None, 0.0, "").now

    def _spend(self, seconds: float) -> None:
        self.tell(Compute(seconds))
        if self._pacing:
            self._stamp = after(self._pacing, self._stamp, seconds)
            self._keep_pace()

    def _keep_pace(self) -> None:
        assert self._pacing
        due, now = self._stamp.due, self.loop.clock.now
        if due > now():
            self.loop.spawn(_alarm(due))
            self._block(lambda: now() >= due)
        self._stamp = catch_up(self._pacing, self._stamp, now())

    def _hold(self) -> None:
        """While a fault may come, users' code goes on only when the ledger has come as far."""
        if self.order.has_faults and not self._pacing:
            self.now()

    def _block(self, done: Callable[[], Any]) -> None:
        self.loop.run_until(lambda: self.failure or done())
        if self.failure and not done():
            self._check()

    def _fail(self, error: EmuError) -> None:
        self.failure = error

    def _check(self) -> None:
        if self.failure:
            raise type(self.failure)(str(self.failure), self.failure.rank)


def _alarm(due: float) -> Lane:
    yield due
