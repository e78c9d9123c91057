"""One point of a scenario, from its settings to its row."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from emu.errors import EmuError
from emu.planning.predict import describe_plan, make_plan, new_result, predict
from emu.results import Record, Result
from emu.scenario.allreduce import Request
from emu.scenario.cluster import ClusterSettings
from emu.scenario.model import Point
from emu.timing.conditions import Conditions
from emu.topology.build import build
from emu.topology.model import Topology

if TYPE_CHECKING:
    from emu.runtime.session import Session


@dataclass(frozen=True)
class Prepared:
    """A point whose input has passed every check that needs no schedule."""

    point: Point
    topology: Topology
    request: Request

    def conditions(self) -> Conditions:
        return Conditions(self.topology, self.point.faults, self.point.run.seed)


class Worker(ExitStack):
    """Works through points for one command. It keeps the ranks up while the points share a layout."""

    def __init__(self, command: str, keep_timelines: bool = False) -> None:
        super().__init__()
        self.command, self.keep_timelines = command, keep_timelines
        self._topologies: dict[str, Topology] = {}
        self._session: Session | None = None

    def topology(self, settings: ClusterSettings) -> Topology:
        key = repr((settings, sorted(settings.model_fields_set)))
        if key not in self._topologies:
            self._topologies[key] = build(settings)
        return self._topologies[key]

    def prepare(self, point: Point) -> Prepared:
        topology = self.topology(point.cluster)
        prepared = Prepared(point, topology, point.allreduce.request(topology.layout.ranks))
        prepared.conditions()
        if self.command == "run":
            from emu.runtime.capacity import check_tensors

            check_tensors(topology.layout, prepared.request.count, prepared.request.precision)
        return prepared

    def work(self, prepared: Prepared) -> Result:
        point, request, conditions = prepared.point, prepared.request, prepared.conditions()
        clock = {"run": point.run.clock, "predict": "virtual"}.get(self.command)
        result = new_result(prepared.topology, request, point.run.seed, clock)
        try:
            if self.command == "run":
                self._run(result, prepared, conditions)
            elif self.command == "predict":
                predict(result, request, conditions, point.run.iterations, self.keep_timelines)
            else:
                describe_plan(result, make_plan(request, conditions, proved=True), prepared.topology)
                result.correct = True
        except EmuError as error:
            result.error = error.as_dict()
            if error.kind in ("wrong_algorithm", "deadlock") and self.command != "predict":
                result.correct = False
        if self.command != "check":
            result.faults = conditions.report()
        conclude(result, point, ran=self.command == "run")
        return result

    def _run(self, result: Result, prepared: Prepared, conditions: Conditions) -> None:
        from emu.runtime.allreduce import measure
        from emu.runtime.session import Session

        if self._session is None:
            self._session = self.enter_context(Session())
        measure(
            self._session, result, prepared.request, conditions, prepared.point.run, keep=self.keep_timelines
        )


def conclude(record: Record, point: Point, *, ran: bool) -> None:
    """Give a row its place in the sweep, hold it against `[expect]`, and settle its status."""
    record.label, record.point = point.variant.label or record.label, point.variant.swept
    record.expectations = point.expect.judge(vars(record), ran)
    outcome = {entry["key"]: entry["status"] for entry in record.expectations}
    wrong = getattr(record, "correct", None) is False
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
