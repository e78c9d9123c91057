"""Grants each call of a job its program and its memory, and checks what its ranks report of it.

A small call that comes again is granted ahead, many times over, so that its ranks need not ask.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from heapq import heappop, heappush

import numpy as np

from emu.errors import EmuError
from emu.ledger.calls import Call, Entry
from emu.ledger.records import SEND, Form
from emu.planning.plan import Plan
from emu.results import Job
from emu.runtime.parent.placement import Place, Placement, first_of_its_grant
from emu.runtime.parent.processes import RankProcesses
from emu.runtime.parent.session import Session
from emu.runtime.protocol import Done

_MOST_AHEAD, _AHEAD_BYTES = 256, 2**16  # calls of one form, and their bytes for each rank
# All forms together may hold so many bytes ahead. Each is charged for the program that it keeps loaded.
_BUDGET, _PROGRAM_BYTES = 2**24, 2**14


@dataclass(slots=True)
class _Stock:
    """The uses of one form that all its members have been granted."""

    granted: int = 0
    runs_low_at: int = 0


@dataclass
class _Slots:
    """Calls that overlap must not share the remainders of error feedback: each takes the first free slot."""

    held: dict[Entry, int] = field(default_factory=dict)  # until the rank has waited
    _free: list[int] = field(default_factory=list)

    def take(self, entry: Entry) -> int:
        if entry not in self.held:
            self.held[entry] = heappop(self._free) if self._free else len(self.held)
        return self.held[entry]

    def give_back(self, entry: Entry) -> None:
        if entry in self.held:
            heappush(self._free, self.held.pop(entry))


@dataclass(eq=False)
class Dispatch:
    session: Session
    processes: RankProcesses
    job: Job
    seed: int
    verify: bool = False
    ahead: bool = False  # whether a call's grant is the same whenever it is made
    reserved: tuple[Place, int] | None = None  # for a job of one call: its place, and its number

    def __post_init__(self) -> None:
        self._running: dict[int, Place] = {}  # by the number of its first call
        self._places: dict[Call, Place] = {}  # until each entry has had its grant
        self._served: dict[Call, int] = defaultdict(int)
        self._stocks: dict[int, _Stock] = {}  # by key
        self._spare_bytes: dict[Place, int] = {}
        self._budget = _BUDGET
        self._abandoned: dict[int, int] = {}  # the latest use of each key
        self._labels: dict[Place, str] = {}
        self._slots: dict[tuple[int, Form], _Slots] = defaultdict(_Slots)  # by rank
        self._with_feedback: set[Plan] = set()

    def reserve(self, entry: Entry) -> None:
        if self.reserved and entry.call:
            entry.call.plan, entry.call.number = self.reserved[0].placement.plan, self.reserved[1]

    def plan_of(self, call: int) -> Plan:
        return self._running[first_of_its_grant(call)].placement.plan

    def grant(self, entry: Entry, jitter: np.ndarray | None = None, not_before: float = 0.0) -> None:
        """Let a rank run a call that has been planned. A send's grant is its receiver's too."""
        if (stock := self._stocks.get(entry.key)) and entry.use < stock.runs_low_at:
            return
        call, form = entry.call, entry.form
        assert call and call.plan
        precision = call.plan.precision
        unlike = precision.wire.error_feedback or precision.rounding == "stochastic"
        if self.ahead and form.repeatable and not (unlike or self.verify or self.reserved):
            self._restock(self._stocks.setdefault(entry.key, _Stock()), entry, call.plan)
            return
        place = self._places.get(call) or self._place(entry, call, call.plan)
        self._places[call], self._served[call] = place, self._served[call] + 1
        if form.name == SEND or self._served[call] == len(call.members):
            del self._places[call], self._served[call]
        if precision.wire.error_feedback:
            self._slots[entry.rank, form].take(entry)
        schedule, uses = call.plan.schedule, range(entry.use, entry.use + 1)
        for rank in call.members if form.name == SEND else [entry.rank]:
            member = call.members.index(rank)
            first, stop = schedule.first_op[member : member + 2].tolist()
            grant = place.placement.grant(member, entry.key, uses)._replace(
                number=place.number,
                feedback=place.feedback,
                flipped=[op - first for op in entry.flipped if first <= op < stop],
                not_before=not_before,
            )
            if jitter is not None:
                own = slice(*np.searchsorted(schedule.network_sends, (first, stop)))
                steps = (schedule.network_sends[own] - first).tolist()
                grant = grant._replace(jitter=dict(zip(steps, jitter[own].tolist(), strict=True)))
            self.processes.send(rank, grant)

    def waited(self, entry: Entry) -> None:
        if self._slots and (slots := self._slots.get((entry.rank, entry.form))):
            slots.give_back(entry)

    def abandoned(self, entry: Entry) -> None:
        """Its rank may yet run it, even under a grant that it hears of only after its end."""
        self._abandoned[entry.key] = max(entry.use, self._abandoned.get(entry.key, -1))

    def done(self, rank: int, report: Done) -> None:
        place = self._running[report.call]
        place.reports[rank] = report
        place.through += report.finished == place.placement.calls
        if place.through == len(place.placement.plan.spec.members):
            self._close(place, report.finished)

    def end(self) -> bool:
        """Take back what was granted ahead. Return whether the ranks are fit for another job."""
        for place in list(self._running.values()):
            counts = {
                count for report in place.reports.values() for count in (report.started, report.finished)
            }
            if len(place.reports) < len(place.placement.plan.spec.members):
                counts.add(0)  # a rank that had not yet heard of the grant
            if len(counts) == 1 and place in self._spare_bytes:
                calls = counts.pop()
                if self._abandoned.get(place.key, -1) < place.first_use + calls:
                    self._close(place, calls)
        for plan in self._with_feedback:  # the remainders belong to this job's tensors
            self.session.unload(plan)
        return not self._running

    def _place(self, entry: Entry, call: Call, plan: Plan) -> Place:
        if self.reserved:
            place = self._running[self.reserved[0].placement.first_call] = self.reserved[0]
            return place
        place = self._new_place(plan, 1)
        place.number = call.number
        if plan.precision.wire.error_feedback:
            place.feedback = self._next_feedback(entry, place)
        if self.verify:
            self._labels[place] = f"{call}, {entry}"
        return place

    def _new_place(self, plan: Plan, calls: int) -> Place:
        with self.processes.clock.paused():
            placement = Placement(self.processes, self.session.load(plan), calls, self.verify)
        place = self._running[placement.first_call] = Place(placement)
        return place

    def _restock(self, stock: _Stock, entry: Entry, plan: Plan) -> None:
        """From a form's second use on, keep as many calls ahead as there have been, up to a limit."""
        if entry.use == stock.granted:
            self._grant_to_all(stock, entry.key, plan, 1)
        with self.processes.clock.paused():
            size = sum(self.session.load(plan).program.sizes) + _PROGRAM_BYTES // _MOST_AHEAD
        calls = min(stock.granted, _MOST_AHEAD, _AHEAD_BYTES * len(plan.spec.members) // size)
        needed = calls * size + _PROGRAM_BYTES
        if entry.use and calls and needed < self._budget:
            self._spare_bytes[self._grant_to_all(stock, entry.key, plan, calls)] = needed
            self._budget -= needed
            stock.runs_low_at = max(stock.granted - calls, entry.use + 1)
        else:
            stock.runs_low_at = stock.granted

    def _grant_to_all(self, stock: _Stock, key: int, plan: Plan, calls: int) -> Place:
        place, uses = self._new_place(plan, calls), range(stock.granted, stock.granted + calls)
        place.key, place.first_use, stock.granted = key, uses.start, uses.stop
        for member, rank in enumerate(plan.spec.members):
            self.processes.send(rank, place.placement.grant(member, key, uses))
        return place

    def _next_feedback(self, entry: Entry, place: Place) -> tuple[str, int]:
        slot = f"{entry.form.key}{entry.form.shape}#{self._slots[entry.rank, entry.form].take(entry)}"
        generations = place.placement.loaded.generations
        generations[slot] += 1
        self._with_feedback.add(place.placement.plan)
        return slot, generations[slot] - 1

    def _close(self, place: Place, calls: int) -> None:
        """All members have finished so many of its calls, and will start no more."""
        counted = [
            sum(column) for column in zip(*(report[3:] for report in place.reports.values()), strict=True)
        ]
        traffic = [calls * each for each in place.placement.traffic]
        if calls and counted != 2 * traffic:
            raise EmuError(
                f"the sockets sent {counted[:2]} and received {counted[2:]} (messages, bytes), "
                f"but the schedule has {traffic}. This is a fault in smp-emu."
            )
        if self.verify:
            self._verify(place)
        self._budget += self._spare_bytes.pop(place, 0)
        del self._running[place.placement.first_call]
        place.placement.free()

    def _verify(self, place: Place) -> None:
        with self.processes.clock.paused():
            expected = place.expected(self.seed)
            verdict = expected.judge(place.placement.vectors())
        place.placement.loaded.residuals[place.feedback[0]] = expected.residuals
        label = self._labels.pop(place)
        if not verdict.correct and self.job.correct:  # the first says most: later calls build on it
            self.job.correct = False
            self.job.warnings.append(f"{label}, is wrong: {' '.join(verdict.warnings)}")
