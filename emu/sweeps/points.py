"""One point of a scenario, from its settings to its row."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from emu.errors import CapacityError, EmuError, ScenarioError
from emu.machine.build import build
from emu.machine.model import Machine
from emu.planning.choosing import make_plan
from emu.planning.likely import range_of_program
from emu.planning.predict import describe_plan, new_result, predict
from emu.results import Record, Result
from emu.scenario.call_spec import CallSpec
from emu.scenario.cluster import ClusterSettings
from emu.scenario.expect import is_wrong
from emu.scenario.model import Point
from emu.timing.conditions import Conditions

if TYPE_CHECKING:
    from emu.gpu.tapes import TraceOrder
    from emu.runtime.parent.session import Session
    from emu.runtime.protocol import Script
    from emu.training.scripts import Tracer
    from emu.training.setup import Setup

_MOST_JUDGED = 9  # iterations that a search times for each candidate


class Prepared(NamedTuple):
    """A point whose input has passed every check that needs no schedule."""

    point: Point
    machine: Machine
    spec: CallSpec
    training: Setup | None = None
    tracing: TraceOrder | None = None  # of a script that is predicted

    def conditions(self) -> Conditions:
        return Conditions(self.machine, self.point.faults, self.point.run.seed)


@dataclass(frozen=True)
class Task:
    """What to do at each point."""

    command: str
    keep_timelines: bool = False
    echo: str | None = None  # the stream that gets its ranks' standard output
    script: Script | None = None  # for exec and predict
    hooks: tuple[str, ...] = ()  # for exec: the modules that adapt libraries
    errors: bool = False  # for predict: estimate the rounding errors too
    budget: int | None = None  # for tune: the operations that its search may time

    @property
    def files(self) -> list[Path]:
        """A program's own file, and those of its arguments that name one."""
        words = (self.script.name, *self.script.arguments) if self.script else ()
        names = (word.rpartition("=")[2] for word in words)  # as in --config=model.toml
        return [Path(name) for name in {*words, *names} if os.path.isfile(name)]  # noqa: PTH113, it never raises


class Worker(ExitStack):
    """Works through points for one task. It keeps the ranks up while the points share a layout."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task, self.command = task, task.command
        self._machines: dict[str, Machine] = {}

    @cached_property
    def session(self) -> Session:
        from emu.runtime.parent.session import Session

        return self.enter_context(Session())

    @cached_property
    def _tracer(self) -> Tracer:
        from emu.training.scripts import Tracer

        return Tracer()

    def release(self) -> None:
        """Stop the ranks, if any are up."""
        if "session" in vars(self):
            self.session.stop()

    def may_share_host(self, prepared: Prepared) -> bool:
        """Whether its figures would be the same beside other work."""
        measured = is_measured(self.command, prepared.point)
        return not (measured or self.task.script or self.task.keep_timelines)

    def fit_side_by_side(self, points: Mapping[int, Prepared], workers: int) -> bool:
        if self.command != "run":
            return True
        from emu.runtime.parent.capacity import check_tensors

        try:
            for prepared in points.values():
                spec = prepared.spec  # with room for scratch buffers, which only a schedule can tell
                check_tensors(prepared.machine.layout, 3 * workers * spec.goal.elements, spec.precision)
        except CapacityError:
            return False
        return True

    def machine(self, settings: ClusterSettings) -> Machine:
        key = repr((settings, sorted(settings.model_fields_set), settings.installed))
        if key not in self._machines:
            self._machines[key] = build(settings)
        return self._machines[key]

    def prepare(self, point: Point) -> Prepared:
        machine = self.machine(point.cluster)
        spec = point.call.spec(range(machine.layout.ranks), point.run.seed)
        prepared = Prepared(point, machine, replace(spec, repeats=min(point.run.iterations, _MOST_JUDGED)))
        prepared.conditions()
        if self.command == "run":
            from emu.runtime.parent.capacity import check_tensors

            check_tensors(machine.layout, prepared.spec.goal.elements, prepared.spec.precision)
        if self.task.script:
            from emu.runtime.parent.launch import check_script

            check_script(self.task.script)
        if self.task.script and self.command == "predict":
            from emu.training.scripts import order_for

            if self.task.errors:
                raise ScenarioError("--errors is for one collective, and a predicted script has no values")
            return prepared._replace(tracing=order_for(self.task.script, point, prepared.conditions()))
        if self.command == "train" or (self.command == "predict" and "train" in point.others):
            from emu.training.setup import set_up

            if self.task.errors:
                raise ScenarioError("--errors is for one collective, and this scenario predicts a training")

            return prepared._replace(training=set_up(point, machine, training=self.command == "train"))
        return prepared

    def work(self, prepared: Prepared) -> Record:
        if prepared.training:
            record = self._train(prepared.training, prepared.conditions())
        elif order := prepared.tracing:
            keep, echo = self.task.keep_timelines, self.task.echo
            record = self._tracer.predict(order, prepared.point, prepared.conditions(), keep, echo)
        else:
            record = self._exec(prepared) if self.command == "exec" else self._call(prepared)
        conclude(record, prepared.point, ran=self.command not in ("predict", "check", "tune"))
        return record

    def _train(self, setup: Setup, conditions: Conditions) -> Record:
        from emu.training import run

        if self.command == "predict":
            return run.predict(setup, conditions, self.task.keep_timelines)
        return run.train(setup, self.session, self.task.keep_timelines)

    def _exec(self, prepared: Prepared) -> Record:
        from emu.runtime.parent.launch import Launch

        point, task = prepared.point, self.task
        assert task.script
        launch = Launch(
            self.session, prepared.conditions(), point.run, point.tables, task.keep_timelines, task.hooks
        )
        return launch.script(task.script, task.echo)

    def _call(self, prepared: Prepared) -> Result:
        point, spec, conditions = prepared.point, prepared.spec, prepared.conditions()
        clock = {"run": point.run.clock, "predict": "virtual", "tune": "virtual"}.get(self.command)
        result = new_result(prepared.machine, spec, point.run.seed, clock)
        try:
            if self.command == "run":
                from emu.runtime.parent.measure import Measurement

                source, keep = getattr(point.call, "source", "uniform"), self.task.keep_timelines
                Measurement(self.session, spec, source, conditions, point.run, keep=keep).fill(result)
            elif self.command == "tune":
                from emu.sweeps.tune import tuned_result

                result = tuned_result(point, spec, conditions, self.task.budget, self.task.keep_timelines)
            elif self.command == "predict":
                plan = predict(result, spec, conditions, point.run, self.task.keep_timelines)
                if self.task.errors and hasattr(point.call, "source"):  # a barrier has no values
                    from emu.planning.rounding import sample_errors

                    sample_errors(plan, point.call.source, point.run.seed).describe(result)
            else:
                describe_plan(result, make_plan(spec, conditions, proved=True), prepared.machine)
                result.correct = True
        except EmuError as error:
            result.error = error.as_dict()
            if error.kind in ("wrong_algorithm", "deadlock") and self.command != "predict":
                result.correct = False
        if self.command != "check":
            result.faults = conditions.report()
        if "calibration" in point.others and result.time_s is not None:
            from emu.calibration.trust import mark

            mark(result, point, prepared.machine)
        return result


def is_measured(command: str, point: Point) -> bool:
    """Whether its time is read from the wall clock."""
    return {"run": point.run.clock, "train": point.run.program_clock}.get(command) == "wall"


def conclude(record: Record, point: Point, *, ran: bool) -> None:
    """Give a row its place in the sweep, hold it against `[expect]`, and settle its status."""
    record.label, record.point = point.variant.label or record.label, point.variant.swept
    if record.library is None:
        software = point.cluster.installed.stack()
        record.library, record.transport = software.library, software.transport
    record.range_s = record.range_s or range_of_program(record, point.cluster.installed.has_gpus)
    record.expectations = point.expect.judge(vars(record), ran)
    outcome = {entry["key"]: entry["status"] for entry in record.expectations}
    wrong = is_wrong(vars(record))
    silent = [fault for fault in record.faults if fault["fired_at_s"] is None]
    for fault in silent if not record.error else ():
        record.warnings.append(f"the {fault['kind']} fault never fired: the run was over before it")
    if "unmet" in outcome.values() and (outcome.get("failure") == "met" or not (record.error or wrong)):
        record.status = "unmet"
    elif "met" in (outcome.get("failure"), outcome.get("failed_rank")) and "unmet" not in outcome.values():
        record.status = "expected_failure"
    elif record.error or wrong:
        record.status = "failed" if record.error else "wrong"
    elif silent:
        record.status = "unmet"
