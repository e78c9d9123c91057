"""The part of a result that needs no process: what was asked, and what the timer says."""

from __future__ import annotations

import numpy as np

from emu.common.units import show_time
from emu.errors import DeadlockError
from emu.machine.build import under
from emu.machine.model import Machine
from emu.planning.bounds import lower_bound
from emu.planning.likely import range_of_call
from emu.planning.plan import Plan
from emu.planning.planner import Planner
from emu.planning.stopped import failure
from emu.planning.what_if import in_words, next_purchases
from emu.results import Result
from emu.scenario.call_spec import CallSpec
from emu.scenario.run import RunSettings
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs
from emu.timing.critical_path import account
from emu.timing.timeline import Timeline, play

_CHEAP = 5000  # operations: timing so many a few more times keeps nobody waiting


def new_result(machine: Machine, spec: CallSpec, seed: int, clock: str | None) -> Result:
    precision, collective, software = spec.precision, spec.collective, under(machine, spec.asks_for).software
    result = Result(
        label=spec.algorithm.label,
        collective=collective.name,
        algorithm=spec.algorithm.name,
        nodes=machine.layout.nodes,
        ranks=machine.layout.ranks,
        library=software.library,
        transport=software.transport,
        size_bytes=0,
        count=0,
        seed=seed,
        clock=clock,
    )
    if collective.name != "barrier":
        result.size_bytes, result.count = spec.goal.count * precision.item_bytes, spec.goal.count
        result.dtype, result.wire, result.precision = (
            precision.dtype,
            precision.wire.name,
            precision.as_dict(),
        )
        result.root = spec.goal.root if collective.rooted else None
        if collective.reduces:
            result.op, result.accumulate = precision.op, precision.accumulate
    return result


def describe_plan(result: Result, plan: Plan, machine: Machine) -> None:
    result.parameters, result.plan = plan.choice.parameters, plan.choice.plan
    result.warnings += [warning for warning in plan.choice.warnings if warning not in result.warnings]
    amounts = plan.extended.total(_amounts) if plan.extended else _amounts(plan.costs)
    result.operations, result.network_messages, result.network_bytes = map(round, amounts.tolist())
    result.lower_bound_s = lower_bound(plan.spec, machine, plan.schedule.uses_switches)


def _amounts(costs: Costs) -> np.ndarray:
    """The operations, the messages and their bytes."""
    return costs.schedule.copies * np.array([costs.schedule.unrolled, *costs.network_traffic])


def _describe_rounds(result: Result, plan: Plan) -> None:
    rounds = max(plan.schedule.loops).rounds
    timed = f"{rounds - plan.schedule.skipped:,} of {rounds:,} rounds were timed"
    result.symmetry = f"{result.symmetry}; {timed}"


def _describe_folding(result: Result, plan: Plan) -> None:
    if not plan.folded:
        result.symmetry = "every rank was timed" + (
            f", since {plan.unfolded_since}" if plan.unfolded_since else ""
        )
        return
    copies, nodes, doubts = plan.schedule.copies, plan.schedule.layout.nodes, plan.folded.doubts
    result.symmetry = "; ".join([f"folded: {nodes // copies:,} of {nodes:,} nodes timed", *doubts])
    if plan.folded.approximate:
        result.warnings.append(
            "the time and the messages are approximate: the schedule is too large to time rank by rank, so "
            f"one node stood for {copies:,}, but {' and '.join(doubts)}."
        )


def describe_timelines(result: Result, timelines: list[Timeline], machine: Machine) -> Timeline:
    """Fill in the timer's figures, and return the timeline that stands for them."""
    ordered = sorted(timelines, key=lambda timeline: timeline.seconds)
    typical = ordered[(len(ordered) - 1) // 2]
    result.predicted_s = (typical.seconds + ordered[len(ordered) // 2].seconds) / 2
    slowest = ordered[-1]
    if slowest.seconds > 1.5 * result.predicted_s:
        result.warnings.append(
            f"iteration {timelines.index(slowest) + 1} takes {show_time(slowest.seconds)}, which time_s, "
            "as the median, does not show. times_s has each; run.iterations = 1 times only the first."
        )
    middle = [typical, ordered[len(ordered) // 2]]
    result.critical_path, result.limited_by, result.explanation = account(middle, result.predicted_s)
    result.range_s = range_of_call(result)
    load = typical.total(Costs.link_load)
    result.links = machine.busiest_links(load, typical.seconds)
    if load.any():
        link = int(np.argmax(load / machine.capacity))
        busy = float(load[link] / machine.capacity[link] / typical.seconds)
        result.busiest_link = {
            "name": machine.link_name(link),
            "bytes": round(typical.total(Costs.bytes_sent)[link]),
            "utilisation": busy,
        }
    result.warnings += machine.cautions(typical.total(_sent_by_node), typical.seconds)
    return typical


def _sent_by_node(costs: Costs) -> np.ndarray:
    layout = costs.machine.layout
    on_links = costs.by_pair(costs.payload) * (np.diff(costs.routes.first)[: len(costs.pairs)] > 0)
    return np.bincount(layout.node_of[costs.pairs[:, 0]], on_links, layout.nodes)


def advise(result: Result, plan: Plan, timeline: Timeline, most_operations: int = _CHEAP) -> None:
    """Add to a row's explanation what would make its call faster, if the schedule is quick to time again."""
    result.doubled = next_purchases(plan, timeline, most_operations) or None
    promises = in_words(result.doubled or {}, plan.costs.machine)
    near_bound = (result.lower_bound_s or 0) > 0.9 * (result.predicted_s or 0)  # then nothing gains much
    advice = plan.choice.advice() if plan.choice.advice and not near_bound else ""
    result.explanation = " ".join(filter(None, (result.explanation, promises, advice)))


def predict(
    result: Result,
    spec: CallSpec,
    conditions: Conditions,
    run: RunSettings,
    keep: bool,
    most_advised: int = _CHEAP,
) -> Plan:
    """Fill in `result` from the timer alone, and return the plan. With `keep`, it also keeps its timeline."""
    planner, plans, timelines = Planner(), dict[Costs, Plan](), []
    for _ in range(1 if conditions.steady else run.iterations):
        plan = planner.plan(
            spec, conditions, proved=False, folds=run.symmetry == "auto", shown=keep, extends=True
        )
        if plan.costs not in plans:
            plans[plan.costs] = plan
            describe_plan(result, plan, conditions.machine)
        timelines.append(timeline := plan.extended or play(plan.costs, conditions))
        if timeline.stopped_by:
            raise failure(timeline.stopped_by, conditions.machine, f"in {result.algorithm}", timeline)
        if not timeline.finished:
            from emu.checker.proof import prove

            prove(plan.schedule)  # it says why
            raise DeadlockError("the schedule never finishes")
    typical = describe_timelines(result, timelines, conditions.machine)
    describe_plan(result, plans[typical.costs], conditions.machine)
    _describe_folding(result, plans[typical.costs])
    if typical.costs.lumps:
        result.symmetry = f"{result.symmetry}; rails that are alike were timed once"
    if typical.shorter:
        _describe_rounds(result, plans[typical.costs])
    advise(result, plans[typical.costs], typical, most_advised)
    result.set_times(
        [timeline.seconds for timeline in timelines] * (run.iterations // len(timelines)),
        spec.goal.bus_factor,
    )
    result.timelines = [typical] if keep else []
    return plans[typical.costs]
