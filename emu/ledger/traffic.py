"""A job's calls in the timer: starts each rank's part when it may, and hears of its end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from weakref import WeakKeyDictionary

import numpy as np

from emu.ledger.calls import Call, Entry, mismatch
from emu.ledger.matching import Inbox
from emu.ledger.records import SEND, Communicator
from emu.ledger.watcher import Watcher
from emu.schedule import schedule as ops
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs
from emu.timing.events import MOVED
from emu.timing.timeline import Timeline, check_variation
from emu.timing.timer import TimedCall, Timer


@dataclass(eq=False)
class Traffic:
    timer: Timer
    conditions: Conditions
    watcher: Watcher
    keep: bool  # timelines
    on_start: Callable[[Entry, float], None] | None
    wake: Callable[[int], None]  # a call of this rank's has ended, or a message has reached it
    announce: Callable[[Call, float], None]  # asks for `arrive` at this time

    def __post_init__(self) -> None:
        self.inboxes: dict[tuple[Communicator, int], Inbox] = defaultdict(Inbox)  # by group and receiver
        self.timelines: list[Timeline] = []
        self.timed: dict[TimedCall, Call] = {}
        self.calls = self.network_messages = self.network_bytes = 0  # of the calls that have ended
        self._unannounced: set[Call] = set()  # messages whose time of arrival the timer has yet to give
        self._receives = WeakKeyDictionary[Costs, int]()  # of a message: the last operation that receives
        self._steady = self.conditions.steady

    def enter(self, entry: Entry) -> None:
        form, call = entry.form, entry.call
        if call is None:
            if message := self.inboxes[form.group, entry.rank].listen(entry):
                self._match(message, entry)
            return
        if not form.held:
            self._start(call, entry)
        if form.name != SEND:
            if entry.terms and entry.terms != (first := next(iter(call.started.values()))).terms:
                self.watcher.met(first, entry)
            return
        if receive := self.inboxes[form.group, form.target].send(call):
            self._match(call, receive)
        elif form.held or not call.plan:  # word of it travels without its bytes
            self.announce(call, self.timer.now + (float(call.plan.costs.latency.sum()) if call.plan else 0.0))
        else:
            self._unannounced.add(call)

    def timeline(self, call: Call) -> Timeline | None:
        """What the timer has seen of a call so far."""
        if not (timed := call.timed):
            return None
        start = min(entry.came or 0.0 for entry in call.started.values())
        entries = [
            call.started[rank].entered or 0.0 if rank in call.started else inf for rank in call.members
        ]
        when, held_by = self.timer.times(timed).copy(), self.timer.held_by(timed).copy()
        return Timeline(timed.costs, start, entries, when, timed.latency, held_by)

    def _start(self, call: Call, entry: Entry) -> None:
        timer, timed = self.timer, call.timed
        if call.plan is None and call.form.name == SEND:  # to the rank itself
            entry.ended = timer.now
            self.wake(entry.rank)
            return
        call.started[entry.rank] = entry
        if (
            timed is None
            and call.form.counts is not None
            and not call.is_known_from([*call.started.values()])
        ):
            return
        starting = (entry,) if timed else call.started.values()
        if timed is None:
            assert call.plan
            costs, jitter = call.plan.costs, None
            if not self._steady:
                jitter = self.conditions.jitter(costs, call.number)
                check_variation(costs)
            timed = call.timed = timer.add(costs, jitter)
            self.timed[timed] = call
        for each in starting:
            timer.start(timed, call.members.index(each.rank), timer.now)
            if self.on_start and not each.pattern:
                self.on_start(each, timer.now)

    def end(self, timed: TimedCall, member: int) -> None:
        """The timer has finished a member's part of a call."""
        call = self.timed[timed]
        entry = call.started[call.members[member]]
        if call in self._unannounced and not entry.pattern:
            self._unannounced.remove(call)
            self.announce(call, self._arrival(timed))
        entry.ended = self.timer.now
        self.wake(entry.rank)
        call.ended += 1
        if call.ended * timed.costs.schedule.copies == len(call.members):
            if self.keep and (timeline := self.timeline(call)):
                self.timelines.append(timeline)
            self.timer.drop(timed)
            del self.timed[timed]
            call.timed = None
            if not self.watcher.wants_all:  # the collector's search for circles costs a third of the time
                call.latest_entry()
                call.entries.clear()
                call.started.clear()
            messages, size = timed.costs.network_traffic
            self.calls += 1
            self.network_messages += messages
            self.network_bytes += int(size)

    def _arrival(self, message: TimedCall) -> float:
        if (op := self._receives.get(message.costs)) is None:
            op = self._receives[message.costs] = int(
                np.flatnonzero(message.costs.schedule.kind == ops.RECEIVE)[-1]
            )
        return self.timer.times(message).item(op, MOVED)

    def arrive(self, message: Call) -> None:
        for match in self.inboxes[message.form.group, message.form.target].arrive(message):
            self._match(*match)
        self.wake(message.form.target)

    def _match(self, message: Call, receive: Entry) -> None:
        send, receive.call = message.entries[0], message
        message.entries.append(receive)
        if receive.form.dtype and not receive.form.carries_the_same(send.form):
            raise mismatch(message, send, receive)
        if send.terms != receive.terms:
            self.watcher.met(send, receive)
        if send.form.held:
            self._start(message, send)
        self._start(message, receive)
