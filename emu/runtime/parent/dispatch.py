"""Grants each call of a job its program and its memory, and checks what its ranks report of it.

A small call that comes again is granted ahead, many times over, so that its ranks need not ask.
"""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass, field
from heapq import heappop, heappush
from operator import add

import numpy as np

from emu.errors import EmuError
from emu.ledger.calls import Call, Entry
from emu.ledger.records import SEND, Form
from emu.planning.plan import Plan
from emu.results import Job
from emu.runtime.parent.placement import Place, Placement
from emu.runtime.parent.processes import RankProcesses
from emu.runtime.parent.session import Session
from emu.runtime.protocol import Done

_MOST_AHEAD, _AHEAD_BYTES = 256, 2**16  # calls of one form, and their bytes for each rank
# All forms together may hold so many bytes ahead. Each is charged for the program that it keeps loaded.
_BUDGET, _PROGRAM_BYTES = 2**24, 2**14


@dataclass
class _Stock:
    """The places that the members of one form have been granted."""

    granted: int = 0
    unused: deque[Place] = field(default_factory=deque)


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
        self.running: dict[int, Place] = {}  # by the number that its messages carry
        self._places: dict[Call, Place] = {}  # until each entry has had its grant
        self._served: dict[Call, int] = defaultdict(int)
        self._stocks: dict[int, _Stock] = defaultdict(_Stock)
        self._spare_bytes = 0
        self._labels: dict[Place, str] = {}
        self._slots: dict[tuple[int, Form], _Slots] = defaultdict(_Slots)  # by rank
        self._with_feedback: set[Plan] = set()

    def reserve(self, entry: Entry) -> None:
        if self.reserved and entry.call:
            entry.call.plan, entry.call.number = self.reserved[0].placement.plan, self.reserved[1]

    def grant(self, entry: Entry, jitter: np.ndarray | None = None, not_before: float = 0.0) -> None:
        """Let a rank run a call that has been planned. A send's grant is its receiver's too."""
        call, form = entry.call, entry.form
        assert call and call.plan
        place = self._places.get(call) or self._place(entry, call, call.plan)
        self._places[call], self._served[call] = place, self._served[call] + 1
        if form.name == SEND or self._served[call] == len(call.members):
            del self._places[call], self._served[call]
        if place.granted:
            return
        if call.plan.precision.wire.error_feedback:
            self._slots[entry.rank, form].take(entry)
        schedule, uses = call.plan.schedule, range(entry.use, entry.use + 1)
        for rank in call.members if form.name == SEND else [entry.rank]:
            member = call.members.index(rank)
            first, stop = schedule.first_op[member : member + 2].tolist()
            grant = place.placement.grant(member, entry.key, form, uses)._replace(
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

    def done(self, report: Done) -> None:
        place = self.running[report.call]
        placement, place.done = place.placement, place.done + 1
        place.counted = [*map(add, place.counted, report[1:])]
        self.job.network_messages += report.messages_sent
        self.job.network_bytes += report.bytes_sent
        if place.done < len(placement.plan.spec.members):
            return
        if place.counted != 2 * placement.traffic:
            raise EmuError(
                f"the sockets sent {place.counted[:2]} and received {place.counted[2:]} (messages, bytes), "
                f"but the schedule has {placement.traffic}. This is a fault in smp-emu."
            )
        messages, size = placement.plan.costs.network_traffic  # sockets also lead to a node's own switch
        self.job.network_messages -= placement.traffic[0] - messages
        self.job.network_bytes -= placement.traffic[1] - int(size)
        if self.verify:
            self._verify(place)
        self.job.calls += 1
        self._retire(place)

    def end(self) -> bool:
        """Take back what was granted ahead. Return whether the ranks are fit for another job."""
        for stock in self._stocks.values():
            for place in stock.unused:
                self._retire(place)
        for plan in self._with_feedback:  # the remainders belong to this job's tensors
            self.session.unload(plan)
        return not self.running

    def _place(self, entry: Entry, call: Call, plan: Plan) -> Place:
        precision = plan.precision
        unlike = precision.wire.error_feedback or precision.rounding == "stochastic"
        if self.reserved:
            place = self.running[self.reserved[0].placement.first_call] = self.reserved[0]
        elif self.ahead and entry.form.repeatable and not unlike:
            place = self._from_stock(entry.key, entry.form, plan)
        else:
            (place,) = self._new_places(plan, 1)
            place.number = call.number
            if precision.wire.error_feedback:
                place.feedback = self._next_feedback(entry, place)
        if self.verify:
            self._labels[place] = f"{call}, {entry}"
        return place

    def _new_places(self, plan: Plan, calls: int) -> list[Place]:
        with self.processes.clock.paused():
            placement = Placement(self.processes, self.session.load(plan), calls, self.verify)
        places = [Place(placement, index) for index in range(calls)]
        self.running |= {placement.first_call + place.index: place for place in places}
        return places

    def _from_stock(self, key: int, form: Form, plan: Plan) -> Place:
        stock = self._stocks[key]
        if not stock.unused:
            self._restock(stock, key, form, plan, 1)
        place = stock.unused.popleft()
        size = sum(place.placement.loaded.program.sizes) + _PROGRAM_BYTES // _MOST_AHEAD
        self._spare_bytes -= size + _PROGRAM_BYTES * (not stock.unused)
        calls = min(stock.granted, _MOST_AHEAD, _AHEAD_BYTES * len(plan.spec.members) // size)
        if stock.granted > 1 and len(stock.unused) < calls and self._spare_bytes + calls * size < _BUDGET:
            self._restock(stock, key, form, plan, calls)
        return place

    def _restock(self, stock: _Stock, key: int, form: Form, plan: Plan, calls: int) -> None:
        places, uses = self._new_places(plan, calls), range(stock.granted, stock.granted + calls)
        placement = places[0].placement
        size = sum(placement.loaded.program.sizes) + _PROGRAM_BYTES // _MOST_AHEAD
        self._spare_bytes += calls * size + _PROGRAM_BYTES * (not stock.unused)
        stock.granted += calls
        stock.unused += places
        for place in places:
            place.granted = True
        for member, rank in enumerate(plan.spec.members):
            self.processes.send(rank, placement.grant(member, key, form, uses))

    def _next_feedback(self, entry: Entry, place: Place) -> tuple[str, int]:
        slot = f"{entry.form.key}{entry.form.shape}#{self._slots[entry.rank, entry.form].take(entry)}"
        generations = place.placement.loaded.generations
        generations[slot] += 1
        self._with_feedback.add(place.placement.plan)
        return slot, generations[slot] - 1

    def _verify(self, place: Place) -> None:
        with self.processes.clock.paused():
            expected = place.expected(self.seed)
            verdict = expected.judge(place.placement.vectors(place.index))
        place.placement.loaded.residuals[place.feedback[0]], label = (
            expected.residuals,
            self._labels.pop(place),
        )
        if not verdict.correct and self.job.correct:  # the first says most: later calls build on it
            self.job.correct = False
            self.job.warnings.append(f"{label}, is wrong: {' '.join(verdict.warnings)}")

    def _retire(self, place: Place) -> None:
        placement = place.placement
        del self.running[placement.first_call + place.index]
        placement.unfinished -= 1
        if not placement.unfinished:
            placement.free()
