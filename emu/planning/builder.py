"""Records, proves and prices a chosen algorithm: whole, folded, or with fewer rounds."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from emu.common.host import available_memory, hand_back_large_arrays
from emu.errors import CapacityError
from emu.machine.build import under
from emu.machine.model import Machine
from emu.numerics.precision import Precision
from emu.numerics.scaling import STATISTICS
from emu.planning.folding import NearSymmetryError, NoSymmetryError, folded
from emu.planning.judging import give_up_early
from emu.planning.plan import Plan, arithmetic
from emu.planning.rounds import Rounds, may_fall_out_of_step, steady
from emu.scenario.call_spec import CallSpec
from emu.schedule.collectives import Goal
from emu.schedule.layout import Layout
from emu.schedule.narrowing import narrowed
from emu.schedule.recording import MAX_OPERATIONS, MAX_PROVED_OPERATIONS, longest_loop, record
from emu.schedule.rolled import NotRolledError
from emu.schedule.schedule import NEGLIGIBLE, Schedule
from emu.schedule.symmetry import Symmetry
from emu.search.context import Choice
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs
from emu.timing.lumps import lumped
from emu.timing.pricing import price
from emu.timing.timeline import Timeline, play

if TYPE_CHECKING:  # most predictions prove nothing
    from emu.checker.proof import Proof

# Peak memory for each operation, from recording to timing, and with the checker's tables.
_BYTES_TIMED, _BYTES_PROVED = 300, 500
_BYTES_LOCATED = 600  # where the pricing follows data through a node's memories and caches
_QUICK = 3_000_000  # operations: up to here, an exact time is worth more than a shorter wait
_WORTH_CUTTING = 100_000  # operations: fewer are timed sooner than three shorter trials are planned


@dataclass(frozen=True)
class Builder:
    spec: CallSpec
    conditions: Conditions
    layout: Layout
    choice: Choice
    shown: bool = False
    trial: bool = False
    skipped: int = 0  # rounds
    rolls: bool = False
    beat: float = inf  # seconds, for a candidate that may be given up before it is priced

    @property
    def machine(self) -> Machine:
        """With the delays of the call's library."""
        return under(self.conditions.machine, self.spec.asks_for)

    @property
    def _needs_proof(self) -> bool:
        """In a block format, the size of a message depends on how values are cut."""
        return self.spec.precision.blockwise or not self.choice.trusted

    def whole(self, limit: int, proved: bool = False, sites: bool = True) -> Plan:
        """With the operations of every rank."""
        spec, proved = self.spec, proved or self._needs_proof
        statistics = STATISTICS if spec.precision.needs_statistics and spec.goal.count else 0
        schedule = self._record(
            spec.goal, limit, proved, sites or proved or self.shown, statistics=statistics
        )
        proof = None
        if proved:
            from emu.checker.proof import prove

            proof = prove(schedule, arithmetic(spec.precision, self.choice, self.layout).wire_across)
        return Plan(spec, self.choice, self._price(schedule, proof), proof)

    def briefest(self, limit: int, least: int) -> Plan:
        """As `shortest`, with long loops rolled, and with only so many of their rounds as show their pace."""
        if not self.conditions.steady or self._needs_proof or self.spec.precision.needs_statistics:
            return self.shortest(limit, least)
        loop = longest_loop(self.choice.write, self.layout, self.spec.goal)
        if not loop.rounds:
            return self.shortest(limit, least)
        with suppress(CapacityError):
            return self.shortest(min(limit, _WORTH_CUTTING), least)
        plans: dict[Costs, Plan] = {}
        rolled = self._rolled(limit)

        def planned(kept: int) -> Plan:
            if rolled:
                return replace(rolled, costs=_without(rolled.costs, loop.rounds - kept))
            return replace(self, skipped=loop.rounds - kept).shortest(limit, 0)

        def trial(kept: int) -> Timeline:
            plan = planned(kept)
            plans[plan.costs] = plan
            return play(plan.costs, self.conditions.fork())

        rounds = Rounds(loop.rounds, self.choice.settled)
        if loop.travels:
            costs = planned(2).costs
            if costs.schedule.symmetry or may_fall_out_of_step(costs):
                rounds = rounds._replace(period=len(costs.schedule.recorded))
        if found := steady(rounds, trial):
            return replace(plans[found.costs], extended=found)
        plans.clear()
        if rolled and not self.trial:
            return replace(rolled, extended=play(rolled.costs, self.conditions.fork()))
        return rolled or self.shortest(limit, least)

    def _rolled(self, limit: int) -> Plan | None:
        """With one lap of each loop, if all cost the same. With caches, that depends on the laps before."""
        if self.machine.inside.caches:
            return None
        with suppress(NotRolledError, CapacityError):
            plan = replace(self, rolls=True).shortest(limit, 0)
            # Shared memory comes to lie with its first writer, who may be another in each lap.
            placed = not self.machine.inside.uniform and any(each.owner < 0 for each in plan.schedule.buffers)
            if plan.schedule.rolled and not placed and not (plan.folded and plan.folded.approximate):
                return replace(plan, costs=lumped(plan.costs))
        return None

    def shortest(self, limit: int, least: int) -> Plan:
        """Folded, if it has over `least` operations. Blocks are evened out only if that saves much."""
        reason = self.obstacle()
        attempts = [(0.0, min(limit, _QUICK)), (NEGLIGIBLE, limit), (inf, 0)]
        with suppress(CapacityError):
            if not reason:
                return self.whole(min(least, limit), sites=False)
        for most_padding, most_operations in [] if reason else attempts:
            try:
                return self.fold(limit, most_padding)
            except NoSymmetryError as error:
                reason = str(error)
                if not isinstance(error, NearSymmetryError):
                    break
            with suppress(CapacityError):
                return replace(self.whole(most_operations, sites=False), unfolded_since=reason)
        try:
            return replace(self.whole(limit, sites=not self.conditions.steady), unfolded_since=reason)
        except CapacityError as error:
            raise CapacityError(f"{error} Every rank must be timed, since {reason}.") from None

    def roughly(self, limit: int) -> Plan | None:
        """Folded by any near symmetry, if there is one."""
        with suppress(NoSymmetryError):
            return None if self.obstacle() else self.fold(limit, inf)
        return None

    def obstacle(self) -> str:
        if not self.conditions.steady:
            return "faults, jitter or changing rates tell the nodes apart"
        if self._needs_proof or self.spec.precision.needs_statistics:
            return "a user's algorithm, a block format, `scale` and `center` need the whole schedule"
        if not self.choice.symmetry or self.layout is not self.conditions.machine.layout:
            return "the algorithm gives the nodes different parts"
        return ""

    def fold(self, limit: int, most_padding: float) -> Plan:
        def stand_ins(goal: Goal, symmetry: Symmetry) -> Costs:
            schedule = self._record(goal, limit, False, self.shown, symmetry=symmetry)
            return self._price(
                replace(schedule, fill=self.spec.goal.count / goal.count)
                if goal != self.spec.goal
                else schedule,
                None,
            )

        assert self.choice.symmetry
        found = folded(
            self.spec.goal, self.choice.symmetry, self.machine, stand_ins, most_padding, self.trial
        )
        return Plan(self.spec, self.choice, found.costs, folded=found)

    def _record(self, goal: Goal, limit: int, proved: bool, sites: bool, **options: Any) -> Schedule:
        @cache
        def afforded() -> int:
            each = _BYTES_PROVED if proved else _BYTES_TIMED
            return available_memory() // (each if self.machine.inside.uniform else _BYTES_LOCATED)

        limit = min(limit, MAX_PROVED_OPERATIONS if proved else MAX_OPERATIONS)
        options |= {"limit": limit, "afforded": afforded, "skipped": self.skipped, "rolls": self.rolls}
        return record(self.choice.write, self.layout, goal, sites=sites, **options)

    def _price(self, schedule: Schedule, proof: Proof | None) -> Costs:
        precision = self.spec.precision
        if len(schedule) > _QUICK:
            hand_back_large_arrays()
        payload = _payload(schedule, precision, proof)
        give_up_early(schedule, self.machine, precision, payload, self.beat)
        costs = price(schedule, self.machine, precision, payload)
        if schedule.rolled and schedule.rolled.longer_at.any():
            longer = replace(schedule, count=schedule.count + (schedule.rolled.longer_at > 0))
            payload = _payload(longer, precision, proof)
            return replace(costs, longer=price(longer, self.machine, precision, payload, costs.delays.tariff))
        return costs


def _without(rolled: Costs, rounds: int) -> Costs:
    """With so many rounds fewer in each long loop."""
    schedule = rolled.schedule
    assert schedule.rolled
    return replace(rolled, schedule=replace(schedule, rolled=schedule.rolled.without(rounds), skipped=rounds))


def _payload(schedule: Schedule, precision: Precision, proof: Proof | None) -> np.ndarray:
    """The bytes of each message between nodes."""
    sends = schedule.network_sends
    counts = schedule.count[sends]
    payload = counts * np.where(schedule.on_statistics[sends], 8, precision.work_bytes)
    if not precision.recodes:
        return payload if schedule.fill == 1 else payload * schedule.fill
    coded = narrowed(schedule, precision.wire_across).message[sends]
    if not (precision.blockwise and proof):
        payload = np.where(coded, precision.wire_bytes(counts), payload)
        return payload if schedule.fill == 1 else payload * schedule.fill
    # A block format is encoded cut by cut, so that a value can be forwarded as the bytes it came in.
    sizes = np.cumsum([0, *precision.wire_bytes(np.diff(proof.cuts))]).tolist()
    before = dict(zip(proof.cuts, sizes, strict=True))
    for at in np.flatnonzero(coded).tolist():
        pieces = proof.trace.pieces[int(sends[at])]
        payload[at] = sum(before[index + length] - before[index] for _, length, _, index, _ in pieces)
    return payload
