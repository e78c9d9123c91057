"""A rank's side of a job's calls: reports them to the parent, and runs each as soon as it can.

A small message goes at once. Any other call runs a program in memory that the parent has granted.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from math import prod
from threading import get_ident
from typing import Any

from emu.errors import EmuError
from emu.ledger.records import RECEIVE, SEND, Communicator, Finish, Form
from emu.runtime.protocol import (
    Abandon,
    Cancel,
    Declare,
    Explain,
    Grant,
    JobOrder,
    Listen,
    Post,
    Stamp,
    Wait,
)
from emu.runtime.rank.lanes import Lanes
from emu.runtime.rank.mailbox import Line
from emu.runtime.rank.pending import Message, Pending, Series
from emu.runtime.rank.progress import Progress
from emu.runtime.rank.switch import HostLanes
from emu.runtime.rank.timekeeper import Timekeeper
from emu.transports.outbox import LARGEST

_new = tuple.__new__  # makes a named tuple in half the time


class Agent(Timekeeper):
    """With `waits`, a call is waited for at once, and the caller must go on to `complete` it."""

    def __init__(self, loop: Progress, order: JobOrder) -> None:
        super().__init__(loop, order)
        self.unwaited: dict[int, Pending] = {}
        self._series: dict[Form, Series] = {}
        self._grants: dict[tuple[int, int], Lanes] = {}  # by key and use
        self._ungranted: dict[tuple[int, int], Pending] = {}
        self._granted_ahead: set[int] = set()  # keys
        self._lines: dict[int, Line] = defaultdict(Line)
        self._line_keys: dict[tuple[Communicator, int], int] = {}
        self._open_receives: Counter[Communicator] = Counter()
        loop.handlers[Grant], loop.on_message = self._grant, self._arrive

    def series(self, form: Form) -> Series:
        if (series := self._series.get(form)) is None:
            key = self._key(form._replace(packed_options=b"") if form.repeatable else form)
            series = self._series[form] = Series(form, key)
            if form.source >= 0:
                series.line = self._line_key(form.group, form.source)
            small = self.order.direct and form.elements * form.itemsize <= LARGEST
            series.direct = form.name == SEND and (small or form.target == form.source)
            if series.direct and self.order.direct and not form.held:
                series.gone = Pending(-1, form, "", done=True)
            self.loop.reports.append(Declare(key, form))
        return series

    def post(
        self, series: Series, site: str, given: Any, tag: int = 0, waits: bool = False, terms: Any = None
    ) -> Pending:
        """Enter a collective or a send. Unless it `waits`, `given` may change as soon as this returns."""
        compute, form, loop, use = self._lead_up(), series.form, self.loop, -1
        self._polled = 0.0
        mailed = series.direct and loop.mail(
            form.target, (series.line, tag, form.dtype, form.shape, None), given
        )
        if mailed and waits and series.gone:
            loop.reports.append(_new(Post, (-1, series.key, use, tag, site, compute, True, 0.0, terms)))
            return series.gone
        pending = Pending(next(self._tickets), form, site, tag)
        if mailed:
            pending.done, pending.asks = True, form.held
        else:
            use, pending.given = series.uses, given
            series.uses += 1
        fields = (
            pending.ticket,
            series.key,
            use,
            tag,
            site,
            compute,
            waits and not pending.asks,
            self._stamp.due,
            terms,
        )
        if self._pacing and self.order.has_faults and form.name != SEND:  # a fault may hold the rank up
            self._pacing = pacing = self.question(Post(*fields))
            self._stamp = Stamp(max(self._stamp.due, pacing.due), self._stamp.lost)
            self._keep_pace()
        else:
            loop.reports.append(_new(Post, fields))
        if not waits:
            self.unwaited[pending.ticket] = pending
        if use >= 0:
            if form.name == SEND:
                pending.wanted = False
                loop.mail(form.target, (series.line, tag, form.dtype, form.shape, (series.key, use)), b"")
            if not self._run(pending, series.key, use) and given is not None and not waits:
                pending.given = bytes(given)
        return pending

    def listen(
        self, series: Series, tag: int | None, site: str, waits: bool = False, terms: Any = None
    ) -> Pending:
        """Post a receive. Behind one from any source, what it gets depends on time too."""
        compute, form, ticket = self._lead_up(), series.form, next(self._tickets)
        asks = form.source < 0 or (bool(self._open_receives) and form.group in self._open_receives)
        pending = Pending(ticket, form, site, tag, None, False, asks, series.line, form.source)
        self.loop.reports.append(
            _new(Listen, (ticket, series.key, tag, asks, site, compute, waits and not asks, terms))
        )
        self._polled = 0.0
        if not waits:
            self.unwaited[ticket] = pending
        if asks:
            self._open_receives[form.group] += 1
        else:
            self._lines[series.line].listen(pending)
        return pending

    def wait(self, pending: Pending) -> None:
        """For a call that was entered without `waits`."""
        if not pending.asks:
            self._report_wait(pending)
        self.complete(pending)

    def complete(self, pending: Pending) -> None:
        if pending.asks:
            self._ask_about(pending)
        else:
            self._clock = None
        if pending.form.name == RECEIVE:
            self._receive(pending)
        if not pending.done:
            self.loop.run_until(lambda: pending.done or self.failure)
            if not pending.done:
                self._check()
        if self._pacing:
            self._stamp = self._stamp.later(pending.stamp)
        elif self.order.has_faults:
            self._hold()

    def first(self, calls: Sequence[Pending], timeout: float | None, site: str) -> int | None:
        """Which of these ends first in emulated time; None at the timeout."""
        finding = self.ask([pending.ticket for pending in calls], None, timeout, site)
        if finding.first is not None:
            calls[finding.first].ending = finding
        return finding.first

    def cancel(self, pending: Pending) -> bool:
        if pending.form.name != RECEIVE or not self.question(Cancel(next(self._tickets), pending.ticket)):
            return False
        self.unwaited.pop(pending.ticket, None)
        if pending.asks:
            self._close(pending)
        else:
            later = [
                each for each in self.unwaited.values() if each.ticket > pending.ticket and not each.asks
            ]
            self._lines[pending.line].cancel(pending, [each for each in later if each.line == pending.line])
        return True

    def explain(self, pending: Pending) -> str:
        return self.question(Explain(next(self._tickets), pending.ticket))

    def abandon(self, pending: Pending) -> None:
        if self.unwaited.pop(pending.ticket, None):
            self.loop.reports.append(Abandon(pending.ticket))

    def finish(self, value: bytes | None, traceback: str | None, code: int, linger: bool) -> None:
        """Report the end. With `linger`, stay until no other rank needs this one's messages."""
        with self:
            if self.joined and not code:
                with suppress(EmuError):  # the job has failed, and the parent knows
                    self._catch_up()
                    for pending in list(self.unwaited.values()):
                        self.wait(pending)
            now, ticket = self.loop.clock.now(), next(self._tickets)
            late = self._stamp.lost + now - self._stamp.due
            for lanes in {*self._grants.values(), *self.loop.running.values()}:
                lanes.cut_short()
            self._grants.clear()  # they hold on to their segments
            if get_ident() != self._thread:
                self._switch()
            self.loop.reports.append(Finish(ticket, value, traceback, code, now, late))
            self.loop.flush()
            self.loop.run_until(lambda: not linger or self.failure or ticket in self._answers)

    def _key(self, named: object) -> int:
        """The same number in every rank, and another in every job."""
        return int.from_bytes(blake2b(repr((self.order.number, named)).encode(), digest_size=8).digest())

    def _line_key(self, group: Communicator, source: int) -> int:
        if (key := self._line_keys.get((group, source))) is None:
            key = self._line_keys[group, source] = self._key((group, source))
        return key

    def _report_wait(self, pending: Pending) -> None:
        compute, self._polled = self._lead_up(), 0.0
        self.loop.reports.append(_new(Wait, (pending.ticket, compute)))
        self.unwaited.pop(pending.ticket, None)

    # Messages

    def _arrive(self, envelope: Sequence[Any], payload: Any) -> None:
        key, tag, dtype, shape, grant = envelope
        line = self._lines[key]
        line.arrived += 1
        line.arrive(_new(Message, (tag, dtype, shape, grant, payload, line.arrived)))

    def _ask_about(self, pending: Pending) -> None:
        found = (pending.ending or self.ask([pending.ticket], None, None, pending.site)).message
        self._report_wait(pending)
        if found and pending.form.name == RECEIVE:
            pending.source, _, pending.sequence, _, _ = found
            self._lines[self._line_key(pending.form.group, pending.source)].listen(pending)
            self._close(pending)

    def _close(self, open_receive: Pending) -> None:
        self._open_receives[group := open_receive.form.group] -= 1
        if not self._open_receives[group]:
            del self._open_receives[group]

    def _receive(self, pending: Pending) -> None:
        if not pending.message:
            self.loop.run_until(lambda: pending.message or self.failure)
        message, like = pending.message, pending.form
        if not message or (
            like.dtype and (like.dtype, like.elements) != (message.dtype, prod(message.shape))
        ):
            self.loop.hurry()
            self._block(lambda: False)  # the job has failed; or the ledger sees the mismatch too, and ends it
        elif message.grant:
            self._run(pending, *message.grant)
        else:
            pending.output, pending.done = message.payload, True

    # Grants

    def _run(self, pending: Pending, key: int, use: int) -> bool:
        """Start the call now if it has been granted, or else when it is."""
        pending.stamp = self._stamp
        if lanes := self._grants.pop((key, use), None):
            lanes.start(pending, use, self._pacing)
            return True
        self._ungranted[key, use] = pending
        if key in self._granted_ahead:  # the parent only lags, and needs no word from other ranks
            self.loop.flush()
        else:
            self.loop.hurry()
        return False

    def _grant(self, *fields: object) -> None:
        grant = Grant._make(fields)
        kind = HostLanes if self.loop.parts[grant.program].switches else Lanes
        lanes = kind(self.loop, grant, self.order.seed)
        if len(grant.uses) > 1:
            self._granted_ahead.add(grant.key)
        for use in grant.uses:
            if pending := self._ungranted.pop((grant.key, use), None):
                lanes.start(pending, use, self._pacing)
            else:
                self._grants[grant.key, use] = lanes
