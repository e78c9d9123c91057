"""A job in emulated time: plays what the ranks did through the timer, earliest first.

Ranks run ahead of it and only report. It moves on only while the earliest rank's next event is known,
so its figures and its answers do not depend on the host's scheduler.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from math import inf
from typing import Any

import numpy as np

from emu.ledger.accounts import Account, Hold, Profile, Withdrawal
from emu.ledger.calls import Call, Calls, Entry, check_agreement
from emu.ledger.records import SEND, Compute, Finding, Finish, Queued, Switch
from emu.ledger.rendezvous import Rendezvous
from emu.ledger.traffic import Traffic
from emu.timing import slowdowns
from emu.timing.conditions import Conditions, Planted
from emu.timing.timer import Timer

_ALARM, _ARRIVAL, _RANK, _TIMEOUT = range(4)  # at one instant, in this order
_NOTHING: Any = (inf, -1, -1, 0, None)


@dataclass(eq=False)
class Ledger:
    calls: Calls
    conditions: Conditions
    answer: Callable[[int, int, Finding | bool], None]  # a rank, its ticket, and the answer
    on_start: Callable[[Entry, float], None] = lambda entry, time: None  # its bytes may move from then on
    keep: bool = False  # timelines and spans
    race_window: float = 0.0

    def __post_init__(self) -> None:
        conditions = self.conditions
        self.start = 0.0 if conditions.steady else conditions.now  # from zero, repeats round alike
        self.timer = Timer(conditions.machine, self.start)
        self.accounts = [Account(rank, self.start) for rank in range(len(conditions.calls))]
        self.traffic = Traffic(self.timer, conditions, self.keep, self.on_start, self._wake, self._announce)
        self.timelines = self.traffic.timelines
        self.profile, self.rendezvous = Profile(), Rendezvous(self.calls.warnings)
        self.unfinished, self.backlog = len(self.accounts), 0
        self.stuck = False  # nothing that has been reported can ever go on
        self.struck: dict[int, Planted] = {}  # ranks that a fault has killed, or frozen for good
        self.killed = False
        self.failed: int | None = None  # the first rank whose own code failed
        self.spans: list[tuple[int, float, float]] = []  # rank, and when it began and ended computing
        self._agenda: list[Any] = [(self.start, _RANK, each.rank, 0, each) for each in self.accounts]
        self._order, self._change = count(), self.start
        self._sleepers: dict[int, float] = {}  # ranks that time may pass by, and how far
        self._players: dict[type, Callable[[Account, Any], None]] = {
            Compute: self._compute,
            Entry: self._come,
            Hold: self._hold,
            Withdrawal: self._withdraw,
            Switch: lambda account, switch: setattr(account, "thread", switch.thread),
            Finish: self._finish,
        }

    def note(self, rank: int, event: Compute | Entry | Hold | Withdrawal | Switch | Queued | Finish) -> None:
        account = self.accounts[rank]
        account.events.append(event)
        self.backlog += 1
        if self._sleepers.pop(rank, 0.0) and self.timer.now > account.clock:
            account.compute += self.timer.now - account.clock
            self.calls.warnings[
                f"rank {rank} slept outside any call while others needed time to pass, so some of its sleep "
                "counts as compute, and the times may not repeat. Use comm.compute to pass emulated time."
            ] = None
        if not account.scheduled and len(account.events) == 1:
            self._resume(account)

    def pass_by(self, rank: int, seconds: float) -> None:
        """A rank has slept for so long in its own code: others may get that far ahead, if they need to."""
        account = self.accounts[rank]
        self._sleepers[rank], account.scheduled = account.clock + seconds, False
        self._agenda[:] = sorted(item for item in self._agenda if item[-1] is not account)

    def run(self) -> None:
        """Go as far as the ranks' reports allow."""
        timer, agenda, self.stuck = self.timer, self._agenda, False
        limit = min(self._sleepers.values(), default=inf)
        while self.unfinished and not self.killed and self.failed is None:
            horizon, kind, rank, _, subject = agenda[0] if agenda else _NOTHING
            if (kind == _TIMEOUT and subject.over) or (kind in (_RANK, _ALARM) and rank in self.struck):
                heapq.heappop(agenda)
            elif horizon > limit and timer.idle:
                return
            elif ended := timer.advance(min(horizon, self._change, limit)):
                self.traffic.end(*ended)
            elif min(horizon, self._change) > limit:
                return
            elif horizon == inf and timer.idle and not self._may_recover():
                self.stuck = True
                return
            elif self._change <= horizon:
                self._reach(self._change, 0.0 if self.traffic.timed else min(horizon, limit))
            elif kind == _ARRIVAL:
                self.traffic.arrive(heapq.heappop(agenda)[-1])
            elif kind == _ALARM:
                heapq.heappop(agenda)[-1]()
            elif kind == _TIMEOUT:
                self._release(self.accounts[rank], heapq.heappop(agenda)[-1], None)
            elif subject.events:
                heapq.heappop(agenda)
                event, subject.scheduled = subject.events.popleft(), False
                self.backlog -= 1
                self._players[type(event)](subject, event)
                self._resume(subject)
            else:
                return

    def at(self, time: float, rank: int, action: Callable[[], None]) -> None:
        """Do something for a rank when the time has come, unless a fault has ended it."""
        heapq.heappush(self._agenda, (time, _ALARM, rank, next(self._order), action))

    def _announce(self, message: Call, time: float) -> None:
        if self.race_window:
            time += (
                self.race_window * np.random.default_rng([self.conditions.seed, 4, message.number]).random()
            )
        heapq.heappush(
            self._agenda,
            (max(time, self.timer.now), _ARRIVAL, message.form.source, next(self._order), message),
        )

    def _may_recover(self) -> bool:
        just_before = min(self.timer.now, self._change * (1 - 1e-15))
        return self._change < inf and self.conditions.will_recover(just_before)

    def _reach(self, time: float, unused_until: float = 0.0) -> None:
        conditions = self.conditions
        conditions.fire(time)
        conditions.apply(self.timer)
        self._change = conditions.next_change(time, unused_until)
        for planted in (planted for planted in conditions.blocked_for_good(time) if planted.fatal):
            self.struck = dict.fromkeys(planted.ranks, planted) | self.struck
            self.killed |= planted.fault.kind == "kill"

    def _resume(self, account: Account) -> None:
        """Put a rank on the agenda, unless its next event belongs to a thread that is held."""
        if account.scheduled or account.finished:
            return
        if account.holds:
            event = account.events[0] if account.events else None
            if event is None or (event.thread if type(event) is Switch else account.thread) in account.holds:
                return
        account.clock, account.scheduled, events = max(account.clock, self.timer.now), True, account.events
        if events and type(events[0]) is Compute and not (account.holds or self.conditions.faults):
            self.backlog -= 1  # nothing that others do can change it, so it needs no turn of its own
            self._compute(account, events.popleft())
        heapq.heappush(self._agenda, (account.clock, _RANK, account.rank, 0, account))

    # A rank's events

    def _compute(self, account: Account, compute: Compute) -> None:
        end = slowdowns.finish(self.conditions.slowdowns(account.rank), account.clock, compute.seconds)
        if self.keep and account.clock < end < inf:
            self.spans.append((account.rank, account.clock, end))
        end = end if end < inf else account.clock + compute.seconds
        account.compute, account.clock = account.compute + (end - account.clock), end

    def _come(self, account: Account, entry: Entry) -> None:
        if entry.came is None:
            account.last, account.polled_at = entry, ""
            time = self._delay(entry, account.clock)
            if time > account.clock or entry.rank in self.struck:
                account.events.appendleft(entry)
                self.backlog += 1
                account.compute, account.clock = account.compute + time - account.clock, time
                return
        self.profile.call(account, entry.site, entry.form.name)
        self.rendezvous.note(entry, waits=False)
        if not self._enter(entry, account.clock):
            return
        following = account.events[0] if account.events and not account.scheduled else None
        if type(following) is Hold and following.ticket is None:
            self.backlog -= 1  # a blocking call: its wait needs no turn of its own either
            self._hold(account, account.events.popleft())

    def _delay(self, entry: Entry, time: float) -> float:
        """A rank comes to a call. Return when faults let it enter."""
        entry.came, is_collective = time, not entry.pattern and entry.form.name != SEND
        allowed = self.conditions.enter(entry.rank, time) if is_collective else time
        if self.conditions.faults:  # one may start with this very call
            self._reach(time)
        return allowed

    def _enter(self, entry: Entry, time: float) -> bool:
        """False if the call's ranks disagree on it."""
        entry.entered = time
        if entry.call and entry.call.disputed:
            check_agreement(entry.call, entry)
            return False
        if not (entry.pattern or entry.admitted):
            self.calls.admit(entry, self.conditions, entry.came or 0.0)
        self.traffic.enter(entry)
        return True

    def _hold(self, account: Account, hold: Hold) -> None:
        account.holds[account.thread], hold.thread = hold, account.thread
        if hold.is_poll:
            account.polled_at = hold.site
        if not self._try(account, hold) and hold.timeout is not None:
            heapq.heappush(
                self._agenda, (account.clock + hold.timeout, _TIMEOUT, account.rank, next(self._order), hold)
            )

    def _withdraw(self, account: Account, withdrawal: Withdrawal) -> None:
        inbox = self.traffic.inboxes[withdrawal.receive.form.group, account.rank]
        self.answer(account.rank, withdrawal.ticket, inbox.cancel(withdrawal.receive))

    def _finish(self, account: Account, finish: Finish) -> None:
        self.failed = account.rank if finish.code else None
        self.profile.call(account, "", "end", 0)
        account.finished = True
        account.holds.clear()
        self.unfinished -= 1

    # Ranks that wait

    def _wake(self, rank: int) -> None:
        account = self.accounts[rank]
        for hold in list(account.holds.values()):
            if not self._try(account, hold) and hold.is_poll:
                self._release(account, hold, None)

    def _try(self, account: Account, hold: Hold) -> bool:
        if hold.pattern and (
            message := self.traffic.inboxes[hold.pattern.group, account.rank].probe(hold.pattern)
        ):
            self._release(account, hold, 0, message)
        elif hold.ticket is None:  # a plain wait for one call
            if (entry := hold.entries[0]).ended is not None:
                self._release(account, hold, 0, entry.call)
        elif ends := [(entry.ended, at) for at, entry in enumerate(hold.entries) if entry.ended is not None]:
            self._release(account, hold, first := min(ends)[1], hold.entries[first].call)
        elif hold.timeout == 0:
            self._release(account, hold, None)
        return hold.over

    def _release(self, account: Account, hold: Hold, first: int | None, call: Call | None = None) -> None:
        hold.over, now = True, self.timer.now
        account.holds.pop(hold.thread, None)
        waited = spent = max(now - account.clock, 0.0)
        if call and spent:
            waited = min(max(max(entry.entered or 0.0 for entry in call.entries) - account.clock, 0.0), spent)
        if hold.entries:
            entry = hold.entries[first or 0]
            self.profile.wait(account, entry.site, entry.form.name, spent, waited)
            if hold.ticket is None:
                self.rendezvous.note(entry, waits=True)
        elif hold.pattern:
            self.profile.call(account, hold.site, "probe")
            self.profile.wait(account, hold.site, "probe", spent, waited)
        account.clock = max(account.clock, now)
        if hold.ticket is not None and account.rank not in self.struck:
            message = (call.form, call.tag, call.sequence) if call and call.form.name == SEND else None
            self.answer(account.rank, hold.ticket, Finding(account.clock - self.start, spent, first, message))
        self._resume(account)
