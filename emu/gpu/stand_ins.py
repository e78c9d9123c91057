"""A job in which a few traced ranks stand for all, so that its cost does not grow with their number.

The timer times each kind of call once, beside the like calls of the groups that mirror its own. So those
share links, but calls of different kinds do not slow each other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from emu.errors import DeadlockError
from emu.gpu.ledger import GpuLedger
from emu.ledger.calls import Call, Entry, check_agreement
from emu.ledger.records import SEND, Form
from emu.machine.model import Machine
from emu.planning.plan import Plan
from emu.planning.planner import Planner
from emu.results import Job
from emu.timing import compiled
from emu.timing.costs import Costs
from emu.timing.timeline import play
from emu.timing.timer import Timer

_TIMED_TOGETHER = 100_000  # operations
_MANY_RANKS = 32


class CallCost(NamedTuple):
    seconds: float
    network_messages: float
    network_bytes: float


class StandInLedger(GpuLedger):
    """A call starts when all its traced ranks have entered it, and ends for all of them at once."""

    traced: Collection[int] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._planner = Planner()
        self._call_spans: list[tuple[int, str, float, float]] = []
        self._costs: dict[Hashable, CallCost] = {}
        self._known: dict[Form, CallCost] = {}
        self._present: dict[Call, list[Entry]] = defaultdict(list)

    def describe(self, job: Job) -> None:
        super().describe(job)
        job.call_spans = self._call_spans

    def _ranks_in(self, call: Call) -> int:
        members = call.members
        return len(self.traced) if isinstance(members, range) else len(set(members).intersection(self.traced))

    def _enter(self, entry: Entry, time: float) -> bool:
        entry.entered, inboxes = time, self.traffic.inboxes
        if entry.pattern:
            if message := inboxes[entry.form.group, entry.rank].listen(entry):
                self._carry(message, entry)
            return True
        call = entry.call
        assert call
        if entry.form.name == SEND:
            if receive := inboxes[entry.form.group, entry.form.target].send(call):
                self._carry(call, receive)
            return True
        if call.disputed:
            check_agreement(call, entry)
        self._present[call].append(entry)
        if len(self._present[call]) == self._ranks_in(call):
            self._start(call, self._present.pop(call))
        return True

    def _carry(self, message: Call, receive: Entry) -> None:
        receive.call = message
        message.entries.append(receive)
        self.watcher.met(*message.entries)
        self._start(message, message.entries)

    def _start(self, call: Call, entries: Sequence[Entry]) -> None:
        end = self.now + self.cost(call).seconds
        for entry in entries:
            self.at(end, entry.rank, partial(self._end, entry))
            if self.keep:
                self._call_spans.append((entry.rank, str(entry), self.now, end))

    def _end(self, entry: Entry) -> None:
        entry.ended = self.now
        self._wake(entry.rank)

    def cost(self, call: Call) -> CallCost:
        if (cost := self._known.get(call.form)) is None:
            kind = _kind(call.form, call.members, self.conditions.machine)
            if kind not in self._costs:
                self._costs[kind] = self._time(call.form, call.members)
            cost = self._known[call.form] = self._costs[kind]
        return cost

    def _time(self, form: Form, members: Sequence[int]) -> CallCost:
        if len(members) >= _MANY_RANKS:  # their flows share much, so few operations are long work
            compiled.note_work(compiled.WORTH_COMPILING)
        machine, plan = self.conditions.machine, self._plan(form, members, 0)
        timeline = plan.extended or play(plan.costs, self.conditions.fork())
        if not timeline.finished:
            raise DeadlockError(f"the schedule of {form.name} never finishes. `emu check` says why.")
        seconds = timeline.seconds
        if shifts := _mirrors(members, machine.layout.ranks):
            node_of = machine.layout.node_of
            near = [shift for shift in shifts if node_of[members[0] + shift] == node_of[members[0]]]
            if near and not plan.extended and len(near) * len(plan.schedule) <= _TIMED_TOGETHER:
                seconds = _together([plan, *(self._plan(form, members, shift) for shift in near)], machine)
            crowded, alone = timeline.total(partial(_busy_seconds, shifts)).max(axis=1)
            seconds = max(seconds, timeline.seconds + float(crowded - alone))
        traffic = timeline.total(lambda costs: costs.schedule.copies * np.array(costs.network_traffic))
        return CallCost(seconds, *traffic.tolist())

    def _plan(self, form: Form, members: Sequence[int], shift: int) -> Plan:
        if form.name == SEND:
            form = form._replace(source=form.source + shift, target=form.target + shift)
        elif shift:
            form = form._replace(group=form.group._replace(members=tuple(rank + shift for rank in members)))
        counts = (form.counts,) * len(members) if form.counts and form.name == "all_to_all" else form.counts
        spec = self.calls.spec(form, counts)
        plan = self._planner.plan(spec, self.conditions, proved=False, folds=True, extends=True)
        self.calls.warnings |= dict.fromkeys(plan.choice.warnings)
        return plan


def _kind(form: Form, members: Sequence[int], machine: Machine) -> Hashable:
    """Behind one switch, it does not matter at which node a group begins."""
    settings, layout = machine.settings, machine.layout
    alike = not (settings.fabric or settings.links or settings.nodes_per_rack) and len(set(layout.sizes)) == 1
    alike = alike and not any(getattr(level, "nodes_per_switch", None) for level in settings.levels or ())
    first = layout.first[layout.node_of[members[0]]] if alike else 0
    nameless = form._replace(group=form.group._replace(members=None, name=""), source=-1, target=-1, key="")
    return nameless, tuple(rank - first for rank in members), form.source < form.target


def _mirrors(members: Sequence[int], ranks: int) -> list[int]:
    """By how many ranks each group is shifted that has the same shape, and shares no rank with another."""
    group, taken, shifts = np.array(members), np.zeros(ranks, bool), []
    taken[group] = True
    for shift in (*range(1, ranks - members[-1]), *range(-1, -members[0] - 1, -1)):
        if not (taken[members[0] + shift] or taken[group + shift].any()):
            taken[group + shift] = True
            shifts.append(shift)
    return shifts


def _together(plans: Sequence[Plan], machine: Machine) -> float:
    timer, end = Timer(machine), 0.0
    for plan in plans:
        timed = timer.add(plan.costs)
        for member in range(len(plan.spec.members)):
            timer.start(timed, member, 0.0)
    while timer.advance():
        end = timer.now
    return end


def _busy_seconds(shifts: Sequence[int], costs: Costs) -> np.ndarray:
    """Of each link: when all the mirrors send the same between their nodes, and for the call alone."""
    machine, node_of = costs.machine, costs.machine.layout.node_of
    sizes = costs.by_pair(costs.link_bytes)
    source, target = (np.add.outer([0, *shifts], ranks).ravel() for ranks in costs.pairs.T)
    crowded, leaves = np.zeros(len(machine.capacity)), node_of[source] != node_of[target]
    if leaves.any():
        routes, _ = machine.route(machine.ends(source[leaves]), machine.ends(target[leaves]))
        crowded = routes.load(np.tile(sizes, 1 + len(shifts))[leaves], len(machine.capacity))
    return (np.array([crowded, costs.link_load()]) / machine.capacity)[:, : machine.links]
