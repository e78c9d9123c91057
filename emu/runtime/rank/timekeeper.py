"""A rank's side of a job's time: what its own code costs, its pace, and its questions to the parent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from threading import get_ident, main_thread
from time import monotonic
from typing import Any

from emu.errors import EmuError
from emu.ledger.records import Compute, Finding, Parting, Pattern, Remark, Switch
from emu.runtime.protocol import UNPACED, Answer, Ask, Fail, Found, JobOrder, Join, Pacing, Stamp
from emu.runtime.rank.cores import PoolMeter
from emu.runtime.rank.meter import Meter
from emu.runtime.rank.pacing import after, catch_up
from emu.runtime.rank.progress import Lane, Progress

# A poll that finds nothing costs this much. In a loop that does nothing else it costs a share of the
# loop's time so far, or waiting for a second would take a million questions.
_POLL, _POLL_SHARE, _LONGEST_POLL = 1e-6, 1 / 32, 1e-3
_REAL_WORK = 50e-6  # more CPU time than this between two polls is more than a loop's own
_WORTH_REPORTING, _FADING = 500e-6, 0.9  # work that others should not have to wait for
_UNREPORTED = 1e-3  # CPU seconds that a rank which only reads its clock may keep to itself


class Timekeeper:
    """Users' threads call its methods inside `with`."""

    def __init__(self, loop: Progress, order: JobOrder) -> None:
        self.loop, self.order = loop, order
        self.joined = False
        self.failure: EmuError | None = None
        has_pools = order.cpu_cost and order.cores > 1
        self.untimed = PoolMeter(order.cores) if has_pools else Meter(on=bool(order.cpu_cost))
        self._threads, self._cpu_cost = self.untimed.threads, order.cpu_cost
        self._tickets = count()
        self._answers: dict[int, Any] = {}
        self._thread = 0  # whose events the parent last heard of
        self._pacing: Pacing | None = None
        self._origin, self._stamp = 0.0, UNPACED
        self._polled = 0.0  # emulated time in polls, since the rank last did anything else
        # Until it waits, a rank's time moves only by its own compute, unless a fault or a thread has a say.
        self._clock: float | None = None
        self._keeps_clock, self._latest = not order.has_faults, 0.0
        loop.handlers |= {Answer: self._answers.__setitem__, Found: self._found, Fail: self._fail}
        self.has_turn = False  # no other rank may get ahead of it before its next call
        self.serve_during: Callable[[float], float] | None = None  # see Member.serve_during_work
        self._long_work = 0.0  # the longest stretch between two calls lately
        loop.paced, loop.duty.report_work = False, self._report_work

    def __enter__(self) -> None:
        self.untimed.enter(monotonic())
        self.loop.__enter__()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            self.loop.__exit__()
        finally:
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
        self._catch_up()
        self._clock = None
        self.loop.reports.append(event)

    def remark(self, remark: Remark) -> None:
        self._catch_up()
        self.loop.reports.append(remark)
        if remark.ends_job:
            self.loop.hurry()
            self._block(lambda: False)

    def question(self, event: Any) -> Any:
        self.tell(event)
        self.loop.hurry()
        self._block(lambda: event.ticket in self._answers)
        return self._answers.pop(event.ticket)

    def ask(self, calls: Sequence[int], pattern: Pattern | None, timeout: float | None, site: str) -> Finding:
        """Wait in emulated time for the first of some calls, or for a message. A timeout of 0 is a poll."""
        self._catch_up()
        is_poll = timeout == 0 and bool(calls or pattern)
        if is_poll:
            timeout = min(max(self._polled * _POLL_SHARE, _POLL), _LONGEST_POLL)
        finding = self.question(Ask(next(self._tickets), calls, pattern, timeout, is_poll, site))
        self._polled += finding.waited if is_poll else 0.0
        return self._go_on_from(finding)

    def take_work(self) -> float:
        """The compute since the last report, for the caller to pass. A moment's is left where it is."""
        reading = self._threads.reading
        if reading.used * self._cpu_cost < _POLL or not self.joined:
            return 0.0
        used, reading.used, reading.reported = max(reading.used - reading.reported, 0.0), 0.0, 0.0
        return used * self._cpu_cost

    def compute_until(self, call: int, seconds: float) -> Finding:
        """Pass work, but stop early if that call ends."""
        self._polled = 0.0 if seconds >= _REAL_WORK else self._polled
        return self._go_on_from(
            self.question(Ask(next(self._tickets), [call], None, None, False, "", seconds))
        )

    def part(self, site: str) -> None:
        self._go_on_from(self.question(Parting(next(self._tickets), site)))

    def _go_on_from(self, finding: Finding) -> Finding:
        if not self._pacing:
            self._clock = finding.now if self._keeps_clock else None
        elif finding.waited:
            self._stamp = Stamp(self._stamp.due + finding.waited * self._pacing.dilation, self._stamp.lost)
            self._keep_pace()
        return finding

    def compute(self, seconds: float) -> None:
        self._catch_up()
        self._polled = 0.0
        if self._clock is not None:
            self._clock += seconds
        self._spend(seconds)
        self._hold()

    def now(self) -> float:
        """It takes the loop only if it must, so call it inside `untimed` alone."""
        used, clock = self._threads.reading.used, self._clock
        if clock is None or used > _UNREPORTED or get_ident() != self._thread or self.failure:
            with self.loop:
                now = self._reported_time()
        else:
            now = clock + used * self._cpu_cost
        if now > self._latest:  # the ledger adds the same times in another order
            self._latest = now
        return self._latest

    def _reported_time(self) -> float:
        self._catch_up()
        if self._pacing:
            return (self.loop.clock.now() - self._origin) / self._pacing.dilation
        if self._clock is not None:
            return self._clock
        now = self.ask((), None, 0.0, "").now
        self._long_work *= _FADING
        if self._long_work > _WORTH_REPORTING:
            self.loop.duty.at_once.set()
        return now

    def _report_work(self) -> None:
        """The ledger answers no rank that is later than this one. Otherwise ranks would compute in turn."""
        may_report = (
            self.joined and self._keeps_clock and not (self._pacing or self.has_turn or self.serve_during)
        )
        if (
            may_report
            and self._thread == main_thread().ident
            and (more := self.untimed.take_work_under_way())
        ):
            self.loop.reports.append(Compute(more * self._cpu_cost))

    def _lead_up(self) -> float:
        """Call before each report. Return the compute since the last, which the report must then carry."""
        if self.failure:
            self._check()
        if get_ident() != self._thread:
            self._switch()
        reading, self.has_turn = self._threads.reading, False
        used, reading.used = reading.used, 0.0
        if not (used and self.joined):
            return 0.0
        if used >= _REAL_WORK:
            self._polled, self._long_work = 0.0, max(used, self._long_work)
        if self._pacing:
            self._spend(used * self._cpu_cost)
            return 0.0
        if self._clock is not None:
            self._clock += used * self._cpu_cost
        if reading.reported:
            used, reading.reported = max(used - reading.reported, 0.0), 0.0
        return used * self._cpu_cost

    def _catch_up(self) -> None:
        if seconds := self._lead_up():
            self.loop.reports.append(Compute(seconds))

    def _switch(self) -> None:
        if self._thread:
            self._keeps_clock, self._clock = False, None
        self._thread = get_ident()
        self.loop.reports.append(Switch(self._thread))

    def _spend(self, seconds: float) -> None:
        self.loop.reports.append(Compute(seconds))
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
            self.ask((), None, 0.0, "")

    def _block(self, done: Callable[[], Any]) -> None:
        self.loop.run_until(lambda: done() or self.failure)
        if self.failure and not done():
            self._check()

    def _found(self, ticket: int, fields: tuple[Any, ...]) -> None:
        self._answers[ticket] = Finding._make(fields)

    def _fail(self, error: EmuError) -> None:
        self.failure = error

    def _check(self) -> None:
        if self.failure:
            raise type(self.failure)(str(self.failure), self.failure.rank)


def _alarm(due: float) -> Lane:
    yield due
