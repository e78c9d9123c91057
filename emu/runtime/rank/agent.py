"""A rank's side of a job's calls: reports them to the parent, and runs each as soon as it is granted."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from emu.errors import EmuError
from emu.ledger.records import SEND, Communicator, Finish, Form, Pattern
from emu.runtime.protocol import (
    UNPACED,
    Abandon,
    Cancel,
    Declare,
    Envelope,
    Grant,
    JobOrder,
    Listen,
    Post,
    Stamp,
    Wait,
)
from emu.runtime.rank.lanes import Lanes
from emu.runtime.rank.mailbox import Mailbox
from emu.runtime.rank.progress import Progress
from emu.runtime.rank.switch import HostLanes
from emu.runtime.rank.timekeeper import Timekeeper
from emu.runtime.steps import Part


@dataclass(eq=False, slots=True)
class Pending:
    """A call that this rank has entered."""

    ticket: int
    group: Communicator
    site: str
    form: Form | None = None  # a receive learns its message's
    tag: int = 0
    given: np.ndarray | None = None  # its input's bytes, until they are in place
    wanted: bool = True  # whether to copy its output out
    asks: bool = False  # only the ledger knows when it ends, or which message it gets
    pattern: Pattern | None = None  # of a receive
    like: Form | None = None
    stamp: Stamp = UNPACED  # of its entry, and then of its end
    done: bool = False
    output: np.ndarray | None = None
    part: Part | None = None


class Agent(Timekeeper):
    def __init__(self, loop: Progress, order: JobOrder) -> None:
        super().__init__(loop, order)
        self.unwaited: dict[int, Pending] = {}
        self._keys: dict[Form | Communicator, int] = {}
        self._uses: Counter[int] = Counter()
        self._grants: dict[tuple[int, int], Grant] = {}  # by key and use
        self._ungranted: dict[tuple[int, int], Pending] = {}
        self._granted_ahead: set[int] = set()  # keys
        self._to_self: dict[tuple[int, int], tuple[Form, np.ndarray]] = {}
        self._mailbox = Mailbox()
        self._open_receives: Counter[Communicator] = Counter()
        loop.handlers |= {Grant: self._grant, Envelope: self._mailbox.arrive}

    def post(
        self, form: Form, site: str, given: np.ndarray | None, tag: int = 0, lasts: bool = True
    ) -> Pending:
        """Enter a collective or a send. With `lasts`, `given` stays as it is until the call has ended."""
        key = self._key(form)
        use, pending = self._uses[key], Pending(next(self._tickets), form.group, site, form, tag, given)
        post = Post(pending.ticket, key, use, tag, site, self._stamp.due)
        self._uses[key], self._polled = use + 1, 0.0
        if self._pacing and self.order.has_faults and form.name != SEND:  # a fault may hold the rank up
            self._pacing = pacing = self.question(post)
            self._stamp = Stamp(max(self._stamp.due, pacing.due), self._stamp.lost)
            self._keep_pace()
        else:
            self.tell(post)
        self.unwaited[pending.ticket] = pending
        if form.name == SEND:
            self.loop.enclose(form.target, Envelope(self._key(form.group), form.source, tag, key, use))
        if given is not None and form.name == SEND and form.target == form.source:
            self._to_self[key, use], pending.done, pending.asks = (form, given.copy()), True, form.held
        elif not self._run(pending, key, use) and given is not None and not lasts:
            pending.given = given.copy()
        return pending

    def listen(self, pattern: Pattern, like: Form | None, site: str) -> Pending:
        """Post a receive. Behind one from any source, what it gets depends on time too."""
        pending = Pending(next(self._tickets), pattern.group, site, pattern=pattern, like=like)
        pending.asks = pattern.source is None or self._open_receives[pattern.group] > 0
        self.tell(Listen(pending.ticket, pattern, pending.asks, like, site))
        self.unwaited[pending.ticket], self._polled = pending, 0.0
        if pending.asks:
            self._open_receives[pattern.group] += 1
        else:
            self._mailbox[self._line(pattern)].listen(pending.ticket, pattern)
        return pending

    def wait(self, pending: Pending) -> None:
        found = self.ask([pending.ticket], None, None, pending.site).message if pending.asks else None
        self.tell(Wait(pending.ticket))
        self.unwaited.pop(pending.ticket, None)
        if pending.pattern:
            self._receive(pending, pending.pattern, found)
        self._block(lambda: pending.done)
        if self._pacing:
            self._stamp = self._stamp.later(pending.stamp)
        self._polled = 0.0
        self._hold()

    def cancel(self, pending: Pending) -> bool:
        if not pending.pattern or not self.question(Cancel(next(self._tickets), pending.ticket)):
            return False
        self.unwaited.pop(pending.ticket, None)
        self._unlisten(pending, pending.pattern, None)
        return True

    def abandon(self, pending: Pending) -> None:
        if self.unwaited.pop(pending.ticket, None):
            self.loop.reports.append(Abandon(pending.ticket))

    def finish(self, value: bytes | None, traceback: str | None, code: int, linger: bool) -> None:
        """Report the end. With `linger`, stay until no other rank needs this one's messages."""
        if self.joined and not code:
            with suppress(EmuError), self:  # the job has failed, and the parent knows
                for pending in list(self.unwaited.values()):
                    self.wait(pending)
        with self.loop:
            now, ticket = self.loop.clock.now(), next(self._tickets)
            late = self._stamp.lost + now - self._stamp.due
            self._report(Finish(ticket, value, traceback, code, now, late))
            self.loop.flush()
            self.loop.run_until(lambda: not linger or self.failure or ticket in self._answers)

    def _key(self, named: Form | Communicator) -> int:
        """The same number in every rank, and another in every job."""
        key = self._keys.get(named)
        if key is None:
            plain = (
                named._replace(packed_options=b"") if isinstance(named, Form) and named.repeatable else named
            )
            digest = blake2b(repr((self.order.number, plain)).encode(), digest_size=8).digest()
            key = self._keys[named] = int.from_bytes(digest)
            if isinstance(named, Form):
                self.loop.reports.append(Declare(key, named))
        return key

    def _line(self, pattern: Pattern) -> tuple[int, int]:
        return self._key(pattern.group), -1 if pattern.source is None else pattern.source

    def _receive(self, pending: Pending, pattern: Pattern, found: tuple[Form, int, int, int] | None) -> None:
        """Take the message that the ledger found, or else the next that fits."""
        line = self._line(pattern)
        if found:
            envelope = Envelope(line[0], found[0].source, *found[1:])
        else:
            matched = self._mailbox[line].matched
            self._block(lambda: pending.ticket in matched)
            envelope = matched[pending.ticket]
        pending.tag, place = envelope.tag, (envelope.key, envelope.use)
        if place in self._to_self:
            (pending.form, pending.output), pending.done = self._to_self.pop(place), True
        else:
            self._run(pending, *place)
            self._block(lambda: pending.done)
        self._unlisten(pending, pattern, envelope)
        assert pending.form
        if pending.like and not pending.like.carries_the_same(pending.form):
            self.loop.hurry()
            self._block(lambda: False)  # the ledger sees it too, and ends the job

    def _unlisten(self, pending: Pending, pattern: Pattern, envelope: Envelope | None) -> None:
        self._mailbox[envelope[:2] if envelope else self._line(pattern)].remove(pending.ticket, envelope)
        self._open_receives[pattern.group] -= pending.asks

    def _run(self, pending: Pending, key: int, use: int) -> bool:
        """Start the call now if it has been granted, or else when it is."""
        pending.stamp = self._stamp
        if grant := self._grants.pop((key, use), None):
            self._start(pending, grant, use)
        else:
            self._ungranted[key, use] = pending
            if key in self._granted_ahead:  # the parent only lags, and needs no word from other ranks
                self.loop.flush()
            else:
                self.loop.hurry()
        return bool(grant)

    def _grant(self, *fields: object) -> None:
        grant = Grant._make(fields)
        if len(grant.uses) > 1:
            self._granted_ahead.add(grant.key)
        for use in grant.uses:
            if pending := self._ungranted.pop((grant.key, use), None):
                self._start(pending, grant, use)
            else:
                self._grants[grant.key, use] = grant

    def _start(self, pending: Pending, grant: Grant, use: int) -> None:
        kind = HostLanes if self.loop.parts[grant.program].switches else Lanes
        lanes = kind(self.loop, grant, use, self.order.seed, self._pacing)
        part, region, given = lanes.part, lanes.region, pending.given
        pending.form, pending.part, pending.given = grant.form, part, None
        if given is not None and len(given):
            region[part.given] = given
            if grant.copy_at:
                region[grant.copy_at :][part.given] = given

        def finished(stamp: Stamp) -> None:
            if pending.pattern or (pending.wanted and grant.form.name != SEND):
                pending.output = region[part.kept].copy()
            pending.stamp, pending.done = stamp, True

        due, lost = pending.stamp
        lanes.start(Stamp(max(due, grant.not_before), lost), finished)
