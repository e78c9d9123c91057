"""Takes in what ranks report of their calls: enters it in the ledger, and sees that each call is granted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from emu.gpu.ledger import GpuLedger
from emu.gpu.prices import gpu_of
from emu.ledger.accounts import Hold, Withdrawal
from emu.ledger.calls import Calls, Entry, receive
from emu.ledger.ledger import Ledger
from emu.ledger.records import SEND, Communicator, Compute, Finding, Form, Pattern, Queued, Switch
from emu.runtime.parent.dispatch import Dispatch
from emu.runtime.parent.wall import Pacer
from emu.runtime.protocol import (
    Abandon,
    Answer,
    Ask,
    Cancel,
    Declare,
    Done,
    Flow,
    Free,
    Listen,
    Post,
    Wait,
    Warn,
)
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs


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
    ) -> None:
        self._calls, self._dispatch, self._conditions = calls, dispatch, conditions
        self._processes = dispatch.processes
        kind = GpuLedger if gpu_of(conditions.machine, 0) else Ledger
        self.ledger = kind(
            calls, conditions.fork() if wall else conditions, self.answer, self._start, keep, race_window
        )
        self.pacer: Pacer | None = None
        # If plans and faults depend on when a call is made, it is granted when the ledger comes to it.
        self._in_time = not wall and bool(conditions.faults or conditions.machine.settings.variation_period)
        dispatch.ahead = conditions.steady or not (wall or self._in_time)
        self._forms: dict[tuple[int, int], Form] = {}  # by rank and key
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
            Cancel: self._cancel,
            Abandon: self._abandon,
            Free: lambda rank, said: self.freed.add((said.group, rank)),
            Compute: self.ledger.note,
            Switch: self.ledger.note,
            Queued: self._queued,
            Warn: lambda rank, said: calls.warnings.setdefault(said.text),
            Done: dispatch.done,
        }

    def answer(self, rank: int, ticket: int, value: Finding | bool) -> None:
        self.owed.discard((rank, ticket))
        self.times_owed.discard((rank, ticket))
        self._processes.send(rank, Answer(ticket, value))

    def locate(self, rank: int, flow: Flow) -> tuple[Costs, int]:
        plan, rank = self._dispatch.plan_of(flow.call), self._processes.hosts.get(rank, rank)
        return plan.costs, int(plan.schedule.first_op[plan.spec.members.index(rank)]) + flow.step

    def _declare(self, rank: int, said: Declare) -> None:
        form = self._forms[rank, said.key] = said.form
        node_of = self._processes.layout.node_of
        if form.name == SEND and node_of[rank] != node_of[form.target]:
            self._processes.connect([(rank, form.target)])

    def _post(self, rank: int, post: Post) -> None:
        ticket, key, use, tag, site, compute, waits, due = post
        form, pacer, time = self._forms[rank, key], self.pacer, self._conditions.now
        entry = self._calls.enter(Entry(rank, form, site, None, key, use), tag)
        self._dispatch.reserve(entry)
        if pacer:
            time = pacer.emulated(due)
            entered = time if form.name == SEND else pacer.enter(rank, time)
            if rank in pacer.struck:
                self._entries[rank, ticket] = entry
                return
            if self._conditions.faults and form.name != SEND:
                self._processes.send(rank, Answer(ticket, pacer.pacing(rank, entered)))
            with self._processes.clock.paused():  # planning takes no emulated time
                ready = self._calls.admit(entry, self._conditions, time)
        else:
            ready = [] if self._in_time else self._calls.admit(entry, self._conditions, time)
        if use >= 0 and form.held:
            self.owed.add(entry)
        elif use >= 0:
            for each in ready:
                self._grant(each, due if len(ready) > 1 else 0.0)
        self._note(entry, ticket, compute, waits)

    def _note(self, entry: Entry, ticket: int, compute: float, waits: bool) -> None:
        if compute:
            self.ledger.note(entry.rank, Compute(compute))
        self.ledger.note(entry.rank, entry)
        if waits:
            self._dispatch.waited(entry)
            self.ledger.note(entry.rank, Hold((entry,)))
        else:
            self._entries[entry.rank, ticket] = entry

    def _start(self, entry: Entry, time: float) -> None:
        self.owed.discard(entry)
        if (self._in_time or entry.form.held) and entry.use >= 0:
            since = time - self.ledger.start + self._conditions.now
            self._grant(entry, self.pacer.host(since) if self.pacer else 0.0)

    def _grant(self, entry: Entry, not_before: float) -> None:
        call = entry.call
        if call and call.plan:
            jitter = self._conditions.jitter(call.plan.costs, call.number) if self.pacer else None
            self._dispatch.grant(entry, jitter, not_before)

    def _listen(self, rank: int, said: Listen) -> None:
        ticket, key, tag, is_open, site, compute, waits = said
        form = self._forms[rank, key]
        pattern = Pattern(form.group, None if form.source < 0 else form.source, tag)
        self._note(receive(rank, pattern, site, form, is_open), ticket, compute, waits)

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
        self.ledger.note(rank, Hold(entries, ask.site, ask.ticket, ask.pattern, ask.timeout, ask.is_poll))

    def _queued(self, rank: int, said: Queued) -> None:
        if said.ticket is not None:
            self.times_owed.add((rank, said.ticket))
        self.ledger.note(rank, said)

    def _cancel(self, rank: int, said: Cancel) -> None:
        self.owed.add((rank, said.ticket))
        self.ledger.note(rank, Withdrawal(said.ticket, self._entries[rank, said.receive]))
