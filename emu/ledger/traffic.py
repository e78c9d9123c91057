"""A job's calls in the timer: starts each rank's part when it may, and hears of its end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from emu.ledger.calls import Call, Entry, mismatch
from emu.ledger.matching import Inbox
from emu.ledger.records import SEND, Communicator
from emu.schedule import schedule as ops
from emu.timing.conditions import Conditions
from emu.timing.events import MOVED
from emu.timing.timeline import Timeline, check_variation
from emu.timing.timer import TimedCall, Timer


@dataclass(eq=False, slots=True)
class _Timing:
    timed: TimedCall | None = None
    entered: list[Entry] = field(default_factory=list)
    by_rank: dict[int, Entry] = field(default_factory=dict)
    ended: int = 0


@dataclass(eq=False)
class Traffic:
    timer: Timer
    conditions: Conditions
    keep: bool  # timelines
    on_start: Callable[[Entry, float], None]
    wake: Callable[[int], None]  # a call of this rank's has ended, or a message has reached it
    announce: Callable[[Call, float], None]  # asks for `arrive` at this time

    def __post_init__(self) -> None:
        self.inboxes: dict[tuple[Communicator, int], Inbox] = defaultdict(Inbox)  # by group and receiver
        self.timelines: list[Timeline] = []
        self._timings: dict[Call, _Timing] = defaultdict(_Timing)
        self.timed: dict[TimedCall, Call] = {}
        self.calls = self.network_messages = self.network_bytes = 0  # of the calls that have ended
        self._unannounced: set[Call] = set()  # messages whose time of arrival the timer has yet to give

    def enter(self, entry: Entry) -> None:
        if entry.pattern:
            if message := self.inboxes[entry.form.group, entry.rank].listen(entry):
                self._match(message, entry)
            return
        assert entry.call
        if not entry.form.held:
            self._start(entry.call, entry)
        if entry.form.name == SEND:
            self._send(entry.call)

    def timeline(self, call: Call) -> Timeline | None:
        """What the timer has seen of a call so far."""
        timing = self._timings.get(call)
        if not timing or not (timed := timing.timed):
            return None
        start = min(entry.came or 0.0 for entry in timing.entered)
        entries = [
            timing.by_rank[rank].entered or 0.0 if rank in timing.by_rank else inf for rank in call.members
        ]
        when, held_by = self.timer.times(timed).copy(), self.timer.held_by(timed).copy()
        return Timeline(timed.costs, start, entries, when, timed.latency, held_by)

    def _start(self, call: Call, entry: Entry) -> None:
        timing = self._timings[call]
        timing.entered.append(entry)
        timing.by_rank[entry.rank], starting = entry, [entry]
        if call.form.name == SEND and len(call.members) == 1:
            del self._timings[call]
            self._ended(entry)
            return
        if not timing.timed:
            if not call.is_known_from(timing.entered):
                return
            assert call.plan
            jitter = self.conditions.jitter(call.plan.costs, call.number)
            check_variation(call.plan.costs)
            timing.timed, starting = self.timer.add(call.plan.costs, jitter), timing.entered
            self.timed[timing.timed] = call
        for each in starting:
            self.timer.start(timing.timed, call.members.index(each.rank), self.timer.now)
            if not each.pattern:
                self.on_start(each, self.timer.now)

    def end(self, timed: TimedCall, member: int) -> None:
        """The timer has finished a member's part of a call."""
        call = self.timed[timed]
        timing = self._timings[call]
        if call in self._unannounced and call.members[member] == call.form.source:
            self._unannounced.remove(call)
            self.announce(
                call, float(self.timer.times(timed)[timed.costs.schedule.kind == ops.RECEIVE, MOVED].max())
            )
        self._ended(timing.by_rank[call.members[member]])
        timing.ended += 1
        if timing.ended == len(call.members):
            if self.keep and (timeline := self.timeline(call)):
                self.timelines.append(timeline)
            self.timer.drop(timed)
            messages, size = timed.costs.network_traffic
            self.calls += 1
            self.network_messages += messages
            self.network_bytes += int(size)
            del self.timed[timed], self._timings[call]

    def _ended(self, entry: Entry) -> None:
        entry.ended = self.timer.now
        self.wake(entry.rank)

    def _send(self, message: Call) -> None:
        if receive := self.inboxes[message.form.group, message.form.target].send(message):
            self._match(message, receive)
        elif message.form.held or not message.plan:  # word of it travels without its bytes
            self.announce(
                message, self.timer.now + (float(message.plan.costs.latency.sum()) if message.plan else 0.0)
            )
        else:
            self._unannounced.add(message)

    def arrive(self, message: Call) -> None:
        for match in self.inboxes[message.form.group, message.form.target].arrive(message):
            self._match(*match)
        self.wake(message.form.target)

    def _match(self, message: Call, receive: Entry) -> None:
        send, receive.call = message.entries[0], message
        message.entries.append(receive)
        if receive.form.dtype and not receive.form.carries_the_same(send.form):
            raise mismatch(message, send, receive)
        if send.form.held:
            self._start(message, send)
        self._start(message, receive)
