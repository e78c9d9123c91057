"""A job in emulated time: plays what the ranks did through the timer, earliest first.

Ranks run ahead of it and only report. It moves on only while the earliest rank's next event is known,
so its figures and its answers do not depend on the host's scheduler.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any

import numpy as np

from emu.ledger.accounts import Account, Hold, Profile, Withdrawal
from emu.ledger.calls import Call, Calls, Entry, check_agreement
from emu.ledger.records import SEND, Compute, Finding, Finish, Parting, Queued, Remark, Switch
from emu.ledger.traffic import Traffic
from emu.ledger.watcher import Watcher
from emu.timing import slowdowns
from emu.timing.conditions import Conditions, Planted
from emu.timing.timer import Timer

_ALARM, _ARRIVAL, _RANK, _TIMEOUT = range(4)  # at one instant, in this order
_new = tuple.__new__  # makes a named tuple in half the time
_NOTHING: Any = (inf, -1, -1, 0, None)


@dataclass(eq=False)
class Ledger:
    calls: Calls
    conditions: Conditions
    answer: Callable[[int, int, Finding | bool], None]  # a rank, its ticket, and the answer
    on_start: Callable[[Entry, float], None] | None = None  # its bytes may move from then on
    keep: bool = False  # timelines and spans
    race_window: float = 0.0
    watcher: Watcher = field(default_factory=Watcher)

    def __post_init__(self) -> None:
        conditions = self.conditions
        self.start = 0.0 if conditions.steady else conditions.now  # from zero, repeats round alike
        self.timer = Timer(conditions.machine, self.start)
        self.accounts = [Account(rank, self.start) for rank in range(len(conditions.calls))]
        self.profile = Profile()
        self.traffic = Traffic(
            self.timer, conditions, self.watcher, self.keep, self.on_start, self._wake, self._announce
        )
        self.timelines = self.traffic.timelines
        self.unfinished, self._faults = len(self.accounts), conditions.faults
        self.stuck = False  # nothing that has been reported can ever go on
        self.struck: dict[int, Planted] = {}  # ranks that a fault has killed, or frozen for good
        self.killed = False
        self.failed: int | None = None  # the first rank whose own code failed
        self.spans: list[tuple[int, float, float]] = []  # rank, and when it began and ended computing
        self._agenda: list[Any] = [(self.start, _RANK, each.rank, 0, each) for each in self.accounts]
        self._order, self._change = count(), self.start
        self._sleepers: dict[int, float] = {}  # ranks that time may pass by, and how far
        self._parting: list[tuple[Account, Parting]] = []
        self._players: dict[type, Callable[[Account, Any], None]] = {
            Compute: self._compute,
            Entry: self._come,
            Hold: self._hold,
            Withdrawal: self._withdraw,
            Switch: lambda account, switch: setattr(account, "thread", switch.thread),
            Remark: lambda account, remark: self.watcher.heard(account.rank, remark.said),
            Parting: self._part,
            Finish: self._finish,
        }

    def note(
        self,
        rank: int,
        event: Compute | Entry | Hold | Withdrawal | Switch | Queued | Remark | Parting | Finish,
    ) -> None:
        account = self.accounts[rank]
        account.events.append(event)
        if self._sleepers and self._sleepers.pop(rank, 0.0) and self.timer.now > account.clock:
            account.compute += self.timer.now - account.clock
            self.calls.warnings[
                f"rank {rank} slept outside any call while others needed time to pass, so some of its sleep "
                "counts as compute, and the times may not repeat. Use comm.compute to pass emulated time."
            ] = None
        if not account.scheduled and len(account.events) == 1:
            self._resume(account)

    def note_call(self, compute: float, entry: Entry, waits: bool) -> None:
        """As `note` of the compute before a call, of its entry, and of a wait for it."""
        events, first = self.accounts[entry.rank].events, _new(Compute, (compute,)) if compute else entry
        if events:  # so the rank is awake, and knows what it does next
            events.append(first)
        else:
            self.note(entry.rank, first)
        if compute:
            events.append(entry)
        if waits:
            events.append(Hold((entry,)))

    @property
    def backlog(self) -> int:
        """Events that have been noted, and not yet played."""
        return sum(len(account.events) for account in self.accounts)

    def pass_by(self, rank: int, seconds: float) -> None:
        """A rank has slept for so long in its own code: others may get that far ahead, if they need to."""
        account = self.accounts[rank]
        self._sleepers[rank], account.scheduled = account.clock + seconds, False
        self._agenda[:] = sorted(item for item in self._agenda if item[-1] is not account)

    def run(self) -> None:
        """Go as far as the ranks' reports allow."""
        timer, agenda, struck, self.stuck = self.timer, self._agenda, self.struck, False
        limit = min(self._sleepers.values(), default=inf)
        while self.unfinished and not self.killed and self.failed is None:
            horizon, kind, rank, _, subject = agenda[0] if agenda else _NOTHING
            until = horizon if horizon < self._change else self._change
            if (kind == _TIMEOUT and subject.over) or (struck and rank in struck and kind in (_RANK, _ALARM)):
                heappop(agenda)
            elif horizon > limit and timer.idle:
                return
            elif ended := timer.advance(until if until < limit else limit):
                self.traffic.end(*ended)
            elif until > limit:
                return
            elif horizon == inf and timer.idle and not self._may_recover():
                self.stuck = True
                return
            elif self._change <= horizon:
                self._reach(self._change, 0.0 if self.traffic.timed else min(horizon, limit))
            elif kind == _RANK:
                if not subject.events:
                    return
                heappop(agenda)
                event, subject.scheduled = subject.events.popleft(), False
                self._players[type(event)](subject, event)
                self._resume(subject)
            elif kind == _ARRIVAL:
                self.traffic.arrive(heappop(agenda)[-1])
            elif kind == _ALARM:
                heappop(agenda)[-1]()
            else:
                self._release(self.accounts[rank], heappop(agenda)[-1], None)

    def at(self, time: float, rank: int, action: Callable[[], None]) -> None:
        """Do something for a rank when the time has come, unless a fault has ended it."""
        heappush(self._agenda, (time, _ALARM, rank, next(self._order), action))

    def _announce(self, message: Call, time: float) -> None:
        if self.race_window:
            time += (
                self.race_window * np.random.default_rng([self.conditions.seed, 4, message.number]).random()
            )
        heappush(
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
            for rank in planted.ranks:
                self.struck.setdefault(rank, planted)
            self.killed |= planted.fault.kind == "kill"

    def _resume(self, account: Account) -> None:
        """Put a rank on the agenda, unless its next event belongs to a thread that is held."""
        if account.scheduled or account.finished:
            return
        events, holds = account.events, account.holds
        if holds and (
            not events or (events[0].thread if type(events[0]) is Switch else account.thread) in holds
        ):
            return
        account.scheduled = True
        if self.timer.now > account.clock:
            account.clock = self.timer.now
        if events and type(events[0]) is Compute and not (holds or self._faults):
            self._compute(account, events.popleft())  # others cannot change it, so it needs no turn
        heappush(self._agenda, (account.clock, _RANK, account.rank, 0, account))

    # A rank's events

    def _compute(self, account: Account, compute: Compute) -> None:
        began = account.clock
        end = began + compute.seconds
        if self._faults:
            end = slowdowns.finish(self.conditions.slowdowns(account.rank), began, compute.seconds)
        if self.keep and began < end < inf:
            self.spans.append((account.rank, began, end))
        account.clock = end if end < inf else began + compute.seconds
        account.compute += account.clock - began

    def _come(self, account: Account, entry: Entry) -> None:
        events = account.events
        if entry.came is None:
            account.last, account.polled_at = entry, ""
            time = self._delay(entry, account.clock)
            if time > account.clock or entry.rank in self.struck:
                events.appendleft(entry)
                account.compute, account.clock = account.compute + time - account.clock, time
                return
        self.profile.call(account, entry.site, entry.form.name)
        if self.watcher.wants_all or entry.form.group.library in self.watcher.wants_libraries:
            self.watcher.entered(entry, account.thread)
        if not self._enter(entry, account.clock):
            return
        if events and type(events[0]) is Hold and events[0].ticket is None and not account.scheduled:
            hold = events.popleft()  # a blocking call: its wait needs no turn of its own either
            if hold.entries[0] is entry and entry.ended is None:
                account.holds[account.thread], hold.thread = hold, account.thread
            else:
                self._hold(account, hold)

    def _delay(self, entry: Entry, time: float) -> float:
        """A rank comes to a call. Return when faults let it enter."""
        entry.came, is_collective = time, not entry.pattern and entry.form.name != SEND
        allowed = self.conditions.enter(entry.rank, time) if is_collective else time
        if self._faults:  # one may start with this very call
            self._reach(time)
        return allowed

    def _enter(self, entry: Entry, time: float) -> bool:
        """False if the call's ranks disagree on it."""
        entry.entered = time
        if entry.call and entry.call.disputed:
            check_agreement(entry.call, entry)
            return False
        if not (entry.admitted or entry.pattern):
            self.calls.admit(entry, self.conditions, entry.came or 0.0)
        self.traffic.enter(entry)
        return True

    def _hold(self, account: Account, hold: Hold) -> None:
        account.holds[account.thread], hold.thread = hold, account.thread
        if hold.is_poll:
            account.polled_at = hold.site
        elif hold.work:
            end = slowdowns.finish(self.conditions.slowdowns(account.rank), account.clock, hold.work)
            hold.timeout = end - account.clock if end < inf else hold.work
        if not self._try(account, hold) and hold.timeout is not None:
            heappush(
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
        self._end_parting()

    def _part(self, account: Account, parting: Parting) -> None:
        self.profile.call(account, parting.site, "finalize")
        account.finished = True
        self._parting.append((account, parting))
        self._end_parting()

    def _end_parting(self) -> None:
        if len(self._parting) == self.unfinished:
            parted, self._parting = self._parting, []
            for account, parting in parted:
                waited = max(self.timer.now - account.clock, 0.0)
                self.profile.wait(account, parting.site, "finalize", waited, waited)
                account.clock, account.finished = account.clock + waited, False
                self.answer(
                    account.rank, parting.ticket, Finding(account.clock - self.start, waited, None, None)
                )
                self._resume(account)

    # Ranks that wait

    def _wake(self, rank: int) -> None:
        account = self.accounts[rank]
        for hold in (*account.holds.values(),):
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
        waited = spent = 0.0
        if now > account.clock:
            waited = spent = now - account.clock
            if call and (for_others := call.latest_entry() - account.clock) < spent:
                waited = for_others if for_others > 0 else 0.0
            account.clock = now
        if hold.work:
            self._worked(account, hold, first, spent)
            return
        if hold.entries:
            entry = hold.entries[first or 0]
            self.profile.wait(account, entry.site, entry.form.name, spent, waited)
        elif hold.pattern:
            self.profile.call(account, hold.site, "probe")
            self.profile.wait(account, hold.site, "probe", spent, waited)
        if call and (self.watcher.wants_all or call.last_entered is None or not call.plan):
            self.watcher.waited(account.rank, hold, entry if hold.entries else None, call)
        if hold.ticket is not None and account.rank not in self.struck:
            message = None
            if call and (form := call.form).name == SEND:
                message = (form.source, call.tag, call.sequence, form.dtype, form.shape or ())
            joined = call.latest_entry() - self.start if call else 0.0
            finding = Finding(account.clock - self.start, spent, first, message, joined)
            self.answer(account.rank, hold.ticket, finding)
        self._resume(account)

    def _worked(self, account: Account, hold: Hold, first: int | None, spent: float) -> None:
        assert hold.ticket is not None
        account.compute += spent
        if self.keep and spent:
            self.spans.append((account.rank, account.clock - spent, account.clock))
        left = 0.0 if first is None or not hold.timeout else hold.work * max(1 - spent / hold.timeout, 0.0)
        if account.rank not in self.struck:
            self.answer(
                account.rank,
                hold.ticket,
                Finding(account.clock - self.start, spent, first, None, work_left=left),
            )
        self._resume(account)
