"""One collective on real processes. Each iteration is a job whose ranks make that one call."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median, median_low
from typing import NamedTuple

import numpy as np

from emu.errors import RankFailedError
from emu.ledger.calls import Calls
from emu.ledger.records import Communicator, Form
from emu.machine.model import Machine
from emu.numerics.verify import Expected, Verdict
from emu.planning.plan import Plan
from emu.planning.predict import advise, describe_plan, describe_timelines
from emu.results import Result
from emu.runtime.parent.dilation import HEADROOM, dilation_for, judge_pace, until_on_time
from emu.runtime.parent.dispatch import Dispatch
from emu.runtime.parent.driver import Driver, new_job, plain_order
from emu.runtime.parent.placement import Place, Placement
from emu.runtime.parent.session import Session
from emu.runtime.protocol import OneCall
from emu.scenario.call_spec import CallSpec
from emu.scenario.collectives import CallTables
from emu.scenario.run import RunSettings
from emu.timing.conditions import Conditions
from emu.timing.timeline import Timeline, play

_SHORTEST = 0.12  # host seconds: a shorter call would be measured mostly by the scheduler's whims
_PACING_COST = 120e-6  # host seconds for each trip to the arbiter
_SLACK = 0.03  # the share of a call by which a rank may run late and still catch up


class Iteration(NamedTuple):
    plan: Plan
    timeline: Timeline
    time_s: float
    host_s: float
    dilation: float | None
    late: float


@dataclass(eq=False)
class Measurement:
    """Every iteration starts from the same inputs and the same remainders of error feedback.

    A scenario's iterations are consecutive calls. A call from Python, which has a `feedback_key`, is one
    call: its iterations replay the same moment, and error feedback carries over to the next.
    """

    session: Session
    spec: CallSpec
    inputs: str | Path | list[np.ndarray]  # a generator's name, a file, or each rank's tensor
    conditions: Conditions
    run: RunSettings
    feedback_key: str | None = None
    keep: bool = False  # the result's timeline

    def __post_init__(self) -> None:
        self._before = self.conditions.fork()
        self._verdicts: list[Verdict] = []  # of every run: even one whose time is discarded must be right
        self._expected: tuple[Plan, Expected] | None = None
        self._timelines: dict[Plan, Timeline] = {}  # the latest
        self._steady_s: dict[Plan, float | None] = {}  # on the virtual clock, where every run takes as long
        self._outputs: list[np.ndarray] = []  # views of the latest, in shared memory
        if isinstance(self.inputs, Path):
            from emu.numerics.tensor_files import read_tensors

            self.inputs = read_tensors(self.inputs, self.spec.goal.ranks, self.spec.precision.dtype)

    def fill(self, result: Result) -> None:
        """Fill in `result`, and move the conditions on."""
        spec, machine, precision = self.spec, self.conditions.machine, self.spec.precision
        plain = precision.dtype == "float32" and not precision.recodes
        preload = [["emu.numerics.arithmetic", "warm_up", precision, spec.goal.elements * spec.goal.ranks]]
        self.session.planner.reread_users_algorithms()
        with self.session.ranks(machine.layout, None if plain else preload):
            plan = self._plan(self._before)
            describe_plan(result, plan, machine)
            if self.run.clock == "wall":
                self._on_wall_clock(result, plan)
            else:
                iterations = self._iterate(None)
                result.host_s = median(each.host_s for each in iterations)
                self._describe(result, iterations)
        verdict = next((verdict for verdict in self._verdicts if not verdict.correct), self._verdicts[-1])
        for name in ("correct", "ranks_identical", "max_abs_error", "relative_error", "error_bound", "bias"):
            setattr(result, name, getattr(verdict, name))
        result.overflowed, result.flushed = verdict.overflowed, verdict.flushed
        result.warnings += verdict.warnings
        if self.feedback_key is not None:
            result.outputs = [output.copy() for output in self._outputs]
            if precision.wire.error_feedback and self._expected:
                loaded = self.session.load(self._expected[0])
                loaded.generations[self.feedback_key] += 1
                loaded.residuals[self.feedback_key] = self._expected[1].residuals

    def unpaced(self, plan: Plan | None = None) -> Iteration:
        """One run at full speed, on the cluster as it is without faults."""
        calm = Conditions(self.conditions.machine, (), self.conditions.seed)
        return self._once(plan or self._plan(calm), calm, None)

    def _on_wall_clock(self, result: Result, plan: Plan) -> None:
        automatic = self.run.dilation == "auto"
        for _ in range(1 + automatic):  # the first run also opens the connections, which the next need not
            probe = self.unpaced(plan)
        result.host_s, unhindered = probe.host_s, probe.time_s
        trips = len(plan.costs.payload) + int(np.count_nonzero(plan.costs.memory))
        needed = max(_SHORTEST / HEADROOM, unhindered / HEADROOM, result.host_s + trips * _PACING_COST)

        def attempt(factor: float) -> Result:
            # Nothing to do takes no time, at any dilation.
            iterations = self._iterate((factor * needed, unhindered) if unhindered else None)
            row = replace(result, warnings=list(result.warnings))
            row.dilation = median_low(each.dilation or self._dilation(0, 0) for each in iterations)
            self._describe(row, iterations)
            judge_pace(row, median(each.late for each in iterations), automatic)
            return row

        vars(result).update(vars(until_on_time(attempt) if automatic else attempt(1.0)))

    def _dilation(self, host_s: float, emulated_s: float) -> float:
        return dilation_for(host_s, emulated_s) if self.run.dilation == "auto" else self.run.dilation

    def _iterate(self, pace: tuple[float, float] | None) -> list[Iteration]:
        """On the wall clock, `pace` has the host time that a call needs, and its time without faults."""
        iterations = []
        for number in range(self.run.iterations):
            if self.feedback_key is not None or not number:
                self.conditions.adopt(self._before.fork())
            plan, paced = self._plan(self.conditions), None
            if pace:  # a fault may stretch one iteration a thousandfold
                lasts = max(
                    pace[1], 0 if self.conditions.steady else play(plan.costs, self.conditions.fork()).seconds
                )
                dilation = self._dilation(pace[0], lasts)
                paced = (dilation, _SLACK * lasts * dilation)
            iterations.append(self._once(plan, self.conditions, paced))
        return iterations

    def _plan(self, conditions: Conditions) -> Plan:
        return self.session.planner.plan(self.spec, conditions, proved=True)

    def _once(self, plan: Plan, conditions: Conditions, paced: tuple[float, float] | None) -> Iteration:
        """`paced` has the dilation and the slack."""
        session, goal, precision, key = (
            self.session,
            self.spec.goal,
            self.spec.precision,
            self.feedback_key or "",
        )
        processes, loaded = session.launch(conditions.machine.layout), session.load(plan)
        placement = Placement(processes, loaded, 1, copies=False)
        place = Place(placement, self._before.calls[0], (key, loaded.generations[key]))
        vectors, form, orders = placement.vectors(), Form(self.spec.collective.name, Communicator()), []
        common = plain_order(processes, conditions, b"")
        for rank, vector in enumerate(vectors):
            given, recipe = goal.given(rank), None
            if isinstance(self.inputs, str):
                recipe = (self.inputs, precision.dtype, self.run.seed, rank, goal.ranks, precision.op)
            elif given:
                vector[given.start : given.stop] = self.inputs[rank].reshape(-1)  # type: ignore[index]
            orders.append(common._replace(work=OneCall(form, *placement.input_of(rank), recipe)))

        def replay() -> None:
            if not self._expected or self._expected[0] is not plan:
                self._expected = plan, place.expected(self.run.seed)

        job = new_job(conditions, self.run)
        calls = Calls(session.planner, CallTables({}), conditions, proved=True)
        dispatch = Dispatch(session, processes, job, self.run.seed, reserved=(place, conditions.calls[0]))
        job.dilation, slack = paced or (None, 0.0)
        where = f"in {self.spec.algorithm.name}"
        driver = Driver(job, calls, dispatch, conditions, self.run, True, slack, where, replay)
        if repeats := conditions.steady and not paced:
            driver.known_s = self._steady_s.get(plan)
        try:
            driver.drive(orders)
        except RankFailedError as error:
            raise type(error)(f"{error} All processes have been stopped.", error.rank) from None
        if repeats:
            self._steady_s[plan] = job.time_s
        assert self._expected
        self._verdicts.append(self._expected[1].judge(vectors))
        kept = map(goal.kept, range(goal.ranks))
        self._outputs = [vector[part.start : part.stop] for vector, part in zip(vectors, kept, strict=True)]
        if not (conditions.steady and plan in self._timelines):  # else each iteration's is the same
            # On the wall clock a fault may come after the call, and yet within the timer's account of it.
            timeline = job.timelines[0] if job.timelines else play(plan.costs, self._before.fork())
            self._timelines[plan] = replace(timeline, conditions=driver.ledger.conditions.fork())
        return Iteration(
            plan, self._timelines[plan], job.time_s or 0.0, job.host_s or 0.0, job.dilation, driver.late
        )

    def _describe(self, result: Result, iterations: list[Iteration]) -> None:
        machine = self.conditions.machine
        result.set_times([each.time_s for each in iterations], self.spec.goal.bus_factor)
        typical = describe_timelines(result, [each.timeline for each in iterations], machine)
        plan = next(each.plan for each in iterations if each.plan.costs is typical.costs)
        describe_plan(result, plan, machine)
        advise(result, plan, typical)
        result.timelines = [typical] if self.keep else []


def dilation_of_calls(session: Session, machine: Machine, count: int) -> float:
    """At which this host keeps up with all-reduces of so many elements."""
    spec = CallTables({"allreduce": {"count": count}})["allreduce"].spec(range(machine.layout.ranks))
    probe = Measurement(session, spec, "uniform", Conditions(machine, (), 0), RunSettings.read({}, "run"))
    runs = [probe.unpaced() for _ in range(3)]
    return dilation_for(median(each.host_s for each in runs), runs[0].time_s)
