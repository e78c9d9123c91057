"""Takes in what ranks report of their calls: enters it in the ledger, and sees that each call is granted."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from emu.gpu.ledger import GpuLedger
from emu.gpu.prices import gpu_of
from emu.ledger import failures
from emu.ledger.accounts import Hold, Withdrawal
from emu.ledger.calls import Calls, Entry, Series
from emu.ledger.ledger import Ledger
from emu.ledger.records import (
    RECEIVE,
    SEND,
    Communicator,
    Compute,
    Finding,
    Form,
    Parting,
    Pattern,
    Queued,
    Remark,
    Switch,
)
from emu.ledger.watcher import Watcher
from emu.runtime.parent.dispatch import Dispatch
from emu.runtime.parent.wall import Pacer
from emu.runtime.protocol import (
    Abandon,
    Answer,
    Ask,
    Cancel,
    Declare,
    Done,
    Explain,
    Flow,
    Found,
    Free,
    Listen,
    Post,
    Wait,
    Warn,
)
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs

_unpacked = lru_cache(maxsize=1024)(pickle.loads)  # from our own ranks


class Intake:
    """On the wall clock the ledger runs too, on a copy of the conditions: it predicts, and it answers."""

    def __init__(
        self,
        calls: Calls,
        dispatch: Dispatch,
        conditions: Conditions,
        wall: bool,
        keep: bool,
        race_window: float,
        watcher: Watcher,
    ) -> None:
        self._calls, self._dispatch, self._conditions = calls, dispatch, conditions
        self._processes = dispatch.processes
        kind = GpuLedger if gpu_of(conditions.machine, 0) else Ledger
        self.ledger = kind(
            calls,
            conditions.fork() if wall else conditions,
            self.answer,
            self._start,
            keep,
            race_window,
            watcher,
        )
        self.pacer: Pacer | None = None
        # If plans and faults depend on when a call is made, it is granted when the ledger comes to it.
        self._in_time = not wall and bool(conditions.faults or conditions.machine.settings.variation_period)
        dispatch.ahead = conditions.steady or not (wall or self._in_time)
        self._series: dict[tuple[int, int], Series] = {}  # by rank and key
        self._receives: dict[int, tuple[Form, Pattern]] = {}  # by key, with the pattern that it had last
        self._entries: dict[tuple[int, int], Entry] = {}  # not yet waited for, by rank and ticket
        self.owed: set[tuple[int, int] | Entry] = set()  # what ranks wait for that only time can settle
        self.times_owed: set[tuple[int, int] | Entry] = set()  # and where they only ask what time it is
        self.freed: set[tuple[Communicator, int]] = set()
        self.handlers: dict[type, Callable[[int, Any], None]] = {
            Declare: self._declare,
            Post: self._post,
            Listen: self._listen,
            Wait: self._wait,
            Ask: self._ask,
            Parting: self._part,
            Cancel: self._cancel,
            Abandon: self._abandon,
            Free: lambda rank, said: self.freed.add((said.group, rank)),
            Compute: self.ledger.note,
            Switch: self.ledger.note,
            Queued: self._queued,
            Remark: self._remark,
            Explain: self._explain,
            Warn: lambda rank, said: calls.warnings.setdefault(said.text),
            Done: dispatch.done,
        }

    @property
    def owes(self) -> bool:
        return bool(self.owed or self.times_owed)

    def answer(self, rank: int, ticket: int, value: Finding | bool) -> None:
        self.owed.discard((rank, ticket))
        self.times_owed.discard((rank, ticket))
        self._processes.send(
            rank, Answer(ticket, value) if isinstance(value, bool) else Found(ticket, value[:])
        )

    def locate(self, rank: int, flow: Flow) -> tuple[Costs, int]:
        plan, rank = self._dispatch.plan_of(flow.call), self._processes.hosts.get(rank, rank)
        return plan.costs, int(plan.schedule.first_op[plan.spec.members.index(rank)]) + flow.step

    def _declare(self, rank: int, said: Declare) -> None:
        form, node_of = said.form, self._processes.layout.node_of
        if form.name == RECEIVE:
            self._receives[said.key] = form, Pattern(form.group, None if form.source < 0 else form.source, 0)
            return
        self._series[rank, said.key] = self._calls.series(rank, form)
        if form.name == SEND and node_of[rank] != node_of[form.target]:
            self._processes.connect([(rank, form.target)])

    def _post(self, rank: int, post: Post) -> None:
        ticket, key, use, tag, site, compute, waits, _, terms = post
        series = self._series[rank, key]
        entry = self._calls.enter(
            Entry(rank, series.form, site, None, None, False, key, use, terms and _unpacked(terms)),
            tag,
            series,
        )
        if self.pacer or not entry.admitted or (use >= 0 and entry.form.held):
            if not self._admit(entry, post):
                self._entries[rank, ticket] = entry
                return
        elif use >= 0:
            self._dispatch.grant(entry)
        if not waits:
            self._entries[rank, ticket] = entry
        elif use >= 0:
            self._dispatch.waited(entry)
        self.ledger.note_call(compute, entry, waits)

    def _admit(self, entry: Entry, post: Post) -> bool:
        """Plan a call and grant it, unless that must wait for the ledger. False if a fault has struck."""
        rank, form, pacer = entry.rank, entry.form, self.pacer
        self._dispatch.reserve(entry)
        if pacer:
            time = pacer.emulated(post.due)
            entered = time if form.name == SEND else pacer.enter(rank, time)
            if rank in pacer.struck:
                return False
            if self._conditions.faults and form.name != SEND:
                self._processes.send(rank, Answer(post.ticket, pacer.pacing(rank, entered)))
            with self._processes.clock.paused():  # planning takes no emulated time
                ready = self._calls.admit(entry, self._conditions, time)
        else:
            ready = () if self._in_time else self._calls.admit(entry, self._conditions, self._conditions.now)
        if entry.use >= 0 and form.held:
            self.owed.add(entry)
        elif entry.use >= 0:
            for each in ready:
                self._grant(each, post.due if len(ready) > 1 else 0.0)
        return True

    def _start(self, entry: Entry, time: float) -> None:
        if entry.use >= 0 and (self._in_time or entry.form.held):
            self.owed.discard(entry)
            since = time - self.ledger.start + self._conditions.now
            self._grant(entry, self.pacer.host(since) if self.pacer else 0.0)

    def _grant(self, entry: Entry, not_before: float) -> None:
        call = entry.call
        if call and call.plan:
            jitter = self._conditions.jitter(call.plan.costs, call.number) if self.pacer else None
            self._dispatch.grant(entry, jitter, not_before)

    def _listen(self, rank: int, said: Listen) -> None:
        ticket, key, tag, is_open, site, compute, waits, terms = said
        form, pattern = self._receives[key]
        if pattern.tag != tag:
            form, pattern = self._receives[key] = form, Pattern(pattern.group, pattern.source, tag)
        entry = Entry(rank, form, site, None, pattern, is_open, 0, 0, terms and _unpacked(terms))
        if not waits:
            self._entries[rank, ticket] = entry
        self.ledger.note_call(compute, entry, waits)

    def _wait(self, rank: int, said: Wait) -> None:
        entry = self._entries.pop((rank, said.ticket))
        self._dispatch.waited(entry)
        if said.compute:
            self.ledger.note(rank, Compute(said.compute))
        self.ledger.note(rank, Hold((entry,)))

    def _abandon(self, rank: int, said: Abandon) -> None:
        entry = self._entries.pop((rank, said.ticket))
        entry.abandoned = True
        self._dispatch.abandoned(entry)

    def _ask(self, rank: int, ask: Ask) -> None:
        (self.owed if ask.calls or ask.pattern else self.times_owed).add((rank, ask.ticket))
        entries = [self._entries[rank, ticket] for ticket in ask.calls]
        hold = Hold(entries, ask.site, ask.ticket, ask.pattern, ask.timeout, ask.is_poll, ask.work)
        self.ledger.note(rank, hold)

    def _part(self, rank: int, said: Parting) -> None:
        (self.owed if self.pacer else self.times_owed).add((rank, said.ticket))
        self.ledger.note(rank, said)

    def _queued(self, rank: int, said: Queued) -> None:
        if said.ticket is not None:
            self.owed.add((rank, said.ticket))  # a library may read the clock while others wait for its lock
        self.ledger.note(rank, said)

    def _remark(self, rank: int, said: Remark) -> None:
        if said.ends_job:
            self.owed.add((rank, -1))
        self.ledger.note(rank, said)

    def _explain(self, rank: int, said: Explain) -> None:
        waits = failures.who_waits(self.ledger, self._entries[rank, said.call])
        self._processes.send(rank, Answer(said.ticket, waits))

    def _cancel(self, rank: int, said: Cancel) -> None:
        self.owed.add((rank, said.ticket))
        self.ledger.note(rank, Withdrawal(said.ticket, self._entries[rank, said.receive]))
