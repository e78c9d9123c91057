"""One all-reduce on real processes, timed on either clock: from a request to its result."""

from __future__ import annotations

from statistics import median, median_low
from typing import Any

import numpy as np

from emu.numerics.arithmetic import warm_up
from emu.numerics.precision import Precision
from emu.planning.predict import describe_plan, describe_timelines, make_plan
from emu.results import Result
from emu.runtime.session import Seat, Session, plan_key
from emu.runtime.trial import Outcome, Trial
from emu.runtime.wall import TOLERANCE
from emu.scenario.allreduce import Request
from emu.scenario.run import RunSettings
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs
from emu.timing.timeline import Timeline, play, time_at
from emu.units import show_time

_HEADROOM = 5  # a paced call lasts this many times what the host needs for it
_SHORTEST = 0.12  # host seconds: a shorter call would be measured mostly by the scheduler's whims
_PACING_COST = 120e-6  # host seconds for each trip to the arbiter
_SLACK = 0.03  # the share of a call by which a rank may run late and still catch up
_ATTEMPTS, _STEP_UP = 4, 2.5
_FAR = 0.10  # from the prediction: always worth a warning


def measure(
    session: Session,
    result: Result,
    request: Request,
    conditions: Conditions,
    run: RunSettings,
    *,
    tensors: list[np.ndarray] | None = None,
    feedback_key: str | None = None,
    keep: bool = False,
) -> None:
    """Fill in `result`, and move `conditions` on.

    A scenario's iterations are consecutive calls. A call from Python, which has a `feedback_key`, is one
    call: its iterations replay the same moment, and error feedback carries over to the next.
    """
    topology, precision = conditions.topology, request.precision
    preload = [[__name__, "load_kernels", precision.as_dict(), request.count * topology.layout.ranks]]
    with session.ranks(
        topology.layout, preload if precision.dtype != "float32" or precision.recodes else None
    ) as crew:
        key = plan_key(conditions, request.algorithm, conditions.upcoming(), precision, request.count)
        loaded = session.load(key, lambda: make_plan(request, conditions, proved=True))
        describe_plan(result, loaded.plan, topology)
        seat = Seat(crew, loaded)
        trial = Trial(crew, seat, request, run, conditions.calls[0], feedback_key or "", tensors)
        timing = _Timing(trial, loaded.plan.costs, conditions, run, replays=feedback_key is not None)
        try:
            outcomes = (
                timing.on_wall_clock(result) if run.clock == "wall" else timing.on_virtual_clock(result)
            )
        finally:
            conditions.adopt(timing.latest)
        typical = describe_timelines(result, timing.timelines, topology)
        result.timelines = [typical] if keep else []
        _describe_outcomes(result, outcomes)
        if feedback_key is not None:
            trial.keep_remainders()
            shape = tensors[0].shape if tensors else -1
            result.outputs = [output.reshape(shape).copy() for output in trial.tensors()]
        seat.free()


def load_kernels(precision: dict[str, Any], count: int) -> None:
    warm_up(Precision.of(**precision), count)


class _Timing:
    def __init__(
        self, trial: Trial, costs: Costs, conditions: Conditions, run: RunSettings, replays: bool
    ) -> None:
        self._trial, self._costs, self._before, self._run, self._replays = (
            trial,
            costs,
            conditions,
            run,
            replays,
        )
        self.latest = conditions.fork()
        self.timelines: list[Timeline] = []
        self._paced: list[Outcome] = []  # even a run whose time is discarded must be right

    def _predict(self, iteration: int) -> tuple[Timeline, Conditions]:
        """The timer's account of this iteration, and the conditions in which it begins."""
        if self._replays or not iteration:
            self.latest = self._before.fork()
        begins = self.latest.fork()
        if self.timelines and self._before.steady:
            self.latest.now += self.timelines[0].seconds
            self.latest.calls = [calls + 1 for calls in begins.calls]
            timeline = self.timelines[0]
        else:
            timeline = play(self._costs, self.latest)
        self.timelines[iteration:] = [timeline]
        return timeline, begins

    def on_virtual_clock(self, result: Result) -> list[Outcome]:
        outcomes = [
            self._trial.unpaced(self._predict(iteration)[0]) for iteration in range(self._run.iterations)
        ]
        result.set_times([timeline.seconds for timeline in self.timelines])
        result.host_s = median(outcome.host_s for outcome in outcomes)
        return outcomes

    def on_wall_clock(self, result: Result) -> list[Outcome]:
        warm = [self._trial.unpaced()]
        automatic = self._run.dilation == "auto"
        if automatic:  # the first run also opens the connections, which says nothing of the next
            warm.append(self._trial.unpaced())
        result.host_s = warm[-1].host_s
        topology = self._before.topology
        unhindered = time_at(self._costs, topology, topology.capacity)
        if not unhindered:  # nothing to do takes no time, at any dilation
            outcomes, result.host_bound = self.on_virtual_clock(result), False
            result.dilation = 1.0 if self._run.dilation == "auto" else self._run.dilation
            return outcomes
        trips = len(self._costs.payload) + int(np.count_nonzero(self._costs.memory))
        lasting = max(_SHORTEST, _HEADROOM * (result.host_s + trips * _PACING_COST))
        for attempt in range(1, _ATTEMPTS + 1):
            paced = self._attempt(lasting, unhindered, give_up=automatic and attempt < _ATTEMPTS)
            if len(paced) == self._run.iterations:
                break
            # At dilation 1 the call may last longer than was asked for.
            lasting = _STEP_UP * max(lasting, unhindered)
        outcomes = [outcome for outcome, _ in paced]
        result.dilation = dilation = median_low(dilation for _, dilation in paced)
        result.set_times([outcome.host_s / dilation for outcome, dilation in paced])
        late = median(outcome.late_s / outcome.host_s for outcome in outcomes)
        result.host_bound = late > TOLERANCE
        if result.host_bound:
            result.warnings.append(host_bound_warning(late, dilation, automatic))
        predicted = median(timeline.seconds for timeline in self.timelines)
        if result.time_s and abs(result.time_s / predicted - 1) > _FAR and not result.host_bound:
            result.warnings.append(
                f"the measured time is {result.time_s / predicted - 1:+.0%} from the predicted "
                f"{show_time(predicted)}. Trust neither to better than that; a larger dilation may help."
            )
        return warm + self._paced

    def _attempt(self, lasting: float, unhindered: float, give_up: bool) -> list[tuple[Outcome, float]]:
        """Each iteration and its dilation. With `give_up`, fewer, once their median is sure to be spoilt."""
        paced, spoilt = list[tuple[Outcome, float]](), 0
        for iteration in range(self._run.iterations):
            timeline, conditions = self._predict(iteration)
            expected = max(unhindered, timeline.seconds)  # a fault may stretch one iteration a thousandfold
            dilation = _rounded(lasting / expected) if self._run.dilation == "auto" else self._run.dilation
            timed, self.latest = self.latest, conditions
            outcome = self._trial.paced(timeline, conditions, dilation, _SLACK * expected * dilation)
            conditions.note_corruptions(timed)
            self._paced.append(outcome)
            spoilt += outcome.late_s / outcome.host_s > _SLACK
            if give_up and 2 * spoilt >= self._run.iterations:
                break
            paced.append((outcome, dilation))
        return paced


def host_bound_warning(late: float, dilation: float, automatic: bool) -> str:
    cure = "a larger run.dilation" if automatic else 'run.dilation = "auto"'
    return (
        f"host_bound: at dilation {dilation:g} this host fell behind, and {late:.0%} of the measured time is "
        f'its lateness, not the cluster\'s. Use {cure}, or run.clock = "virtual".'
    )


def _rounded(dilation: float) -> float:
    return max(1.0, float(f"{dilation:.3g}"))


def _describe_outcomes(result: Result, outcomes: list[Outcome]) -> None:
    """Every run of the ranks was verified, and the worst one speaks for them."""
    outcome = next((outcome for outcome in outcomes if not outcome.verdict.correct), outcomes[-1])
    verdict = outcome.verdict
    result.network_messages, result.network_bytes = outcome.messages, outcome.payload
    for name in ("correct", "ranks_identical", "max_abs_error", "relative_error", "error_bound", "bias"):
        setattr(result, name, getattr(verdict, name))
    result.overflowed, result.flushed = verdict.overflowed, verdict.flushed
    result.warnings += verdict.warnings
