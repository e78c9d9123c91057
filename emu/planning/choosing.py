"""Lets an algorithm choose for one call, by timing its candidates, and makes the plan of its choice."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from math import inf

import numpy as np

from emu.machine.build import under
from emu.numerics.formats import is_float
from emu.planning.builder import Builder
from emu.planning.folding import NoSymmetryError
from emu.planning.judging import HopelessError, calls_to_judge, least_time, median_time, survivable
from emu.planning.plan import Plan
from emu.scenario.call_spec import CallSpec
from emu.schedule.narrowing import check_level
from emu.schedule.recording import MAX_OPERATIONS, Writer
from emu.schedule.schedule import NEGLIGIBLE
from emu.search.context import Choice, Context, Effort
from emu.timing.compiled import note_work
from emu.timing.conditions import Conditions

_EFFORT_A_TRIAL = 1000  # the fixed cost of timing a schedule, in operations
# Smaller schedules are timed rank by rank, which is quick enough and gives the very bits of a real run.
_FOLDED_ROW, _FOLDED_TRIAL = 50_000, 2000
_FOLDED_SHOWN = 300_000
_MANY_RANKS, _ROUGHNESS = 256, 1.02


def make_plan(
    spec: CallSpec,
    conditions: Conditions,
    *,
    proved: bool,
    folds: bool = False,
    shown: bool = False,
    extends: bool = False,
) -> Plan:
    """For a call that all its ranks come to at `conditions.now`. With `folds`, it can only be timed.

    If its timeline is to be `shown`, it keeps its source lines, and all its ranks unless they are too many.
    A caller that `extends` reads `Plan.extended`, so a plan that folds may also lack rounds.
    """
    check_level(conditions.machine.layout, spec.precision.wire_across)
    context = context_for(spec, conditions)
    choice = spec.algorithm.choose(context)
    builder = Builder(spec, conditions, context.layout, choice, shown)
    least = _FOLDED_SHOWN if shown else _FOLDED_ROW
    if folds and extends and not shown:
        plan = builder.briefest(MAX_OPERATIONS, least)
    else:
        plan = builder.shortest(MAX_OPERATIONS, least) if folds else builder.whole(MAX_OPERATIONS, proved)
    return replace(_with_cautions(plan), searched=context.effort.operations)


def folded_plan(spec: CallSpec, conditions: Conditions, marks: np.ndarray) -> Plan | None:
    """However small it is; or None, if it does not fold exactly. Only nodes with equal `marks` are alike."""
    check_level(conditions.machine.layout, spec.precision.wire_across)
    context = context_for(spec, conditions)
    choice = spec.algorithm.choose(context)
    if choice.symmetry and marks.any():
        choice = replace(choice, symmetry=choice.symmetry.keeping(marks))
    builder = Builder(spec, conditions, context.layout, choice)
    with suppress(NoSymmetryError):
        return None if builder.obstacle() else _with_cautions(builder.fold(MAX_OPERATIONS, NEGLIGIBLE))
    return None


def _with_cautions(plan: Plan) -> Plan:
    return replace(plan, choice=replace(plan.choice, warnings=[*plan.choice.warnings, *_cautions(plan)]))


def _cautions(plan: Plan) -> list[str]:
    precision, layout, cautions = plan.precision, plan.costs.machine.layout, []
    if plan.proof and is_float(precision.dtype) and not plan.proof.same_order_everywhere:
        name = plan.spec.algorithm.name
        cautions.append(f"{name} combines in different orders on different ranks: their bits can differ")
    unused = precision.wire.name != precision.dtype and precision.wire_across == "node"
    if unused and layout.nodes == 1 and layout.parts.names:
        cautions.append(
            f"wire {precision.wire.name} has no effect inside one node. To use it there, "
            f'set wire_across = "{layout.parts.names[-1]}".'
        )
    return cautions


def context_for(spec: CallSpec, conditions: Conditions) -> Context:
    """What an algorithm is told of this call, with the means to time its candidates."""
    machine, precision, count = conditions.machine, spec.precision, spec.goal.count
    whole = len(spec.members) == machine.layout.ranks
    layout, effort = machine.layout if whole else machine.layout.subset(spec.members), Effort()

    # Seconds and effort. A tuner's choice comes again, as an entrant of the search around it.
    known: dict[Writer, tuple[float, int]] = {}

    def time(choice: Choice, limit: int, beat: float) -> float:
        seconds, spent = known.get(choice.write, (inf, 0))
        if seconds == inf or spent > limit:
            before, seconds = effort.operations, trial(choice, limit, beat)
            known[choice.write] = seconds, effort.operations - before
        return seconds

    def trial(choice: Choice, limit: int, beat: float) -> float:
        note_work(effort.expected)
        survived, effort.expected = survivable(conditions), 0
        builder = Builder(spec, survived, layout, choice, trial=True)
        # On a large cluster, a fold that is only nearly right is enough to show that a candidate loses.
        plan, too_slow = None, _ROUGHNESS * beat
        if beat < inf and layout.ranks >= _MANY_RANKS:
            try:
                plan = replace(builder, beat=too_slow).roughly(limit)
            except HopelessError as hopeless:
                effort.operations += _EFFORT_A_TRIAL + hopeless.operations
                return inf
        if plan and plan.folded and plan.folded.doubts:
            effort.operations += _EFFORT_A_TRIAL + len(plan.schedule)
            if least_time(plan.costs) > too_slow or median_time(plan.costs, survived, 1) > too_slow:
                return inf
            plan = None
        plan = plan or builder.briefest(limit, _FOLDED_TRIAL)
        costs = plan.costs
        effort.operations += _EFFORT_A_TRIAL + costs.schedule.size
        if plan.extended:
            effort.operations += costs.schedule.size  # the shorter trials
            return plan.extended.seconds
        if least_time(costs) > beat:
            return inf
        calls = calls_to_judge(survived, spec.repeats)
        effort.operations += (calls - 1) * costs.schedule.size
        return median_time(costs, survived, calls)

    wire_bytes = float(precision.wire_bytes(count)) / count if count else 1.0
    if layout.nodes == 1 and precision.wire_across == "node":
        wire_bytes = precision.work_bytes
    # A cut link looks merely very slow to a planner: it may be the only way to a node.
    network = under(machine, spec.asks_for).network(
        np.maximum(conditions.upcoming(), machine.capacity * 1e-6)
    )
    sizes, values = (precision.item_bytes, wire_bytes), (precision.dtype, precision.op)
    return Context(layout, spec.goal, *sizes, network, conditions.seed, time, effort, *values)
