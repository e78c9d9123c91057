"""What a diagnosis is about: the rows of the logs, and the scenario on each of their shapes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from emu.calibration.fit.description import Description
from emu.calibration.fit.rows import Options, asked_algorithm, library_of, read_logs, rows_of
from emu.calibration.fit.suggestions import on_machine
from emu.calibration.fit.timings import Timing
from emu.errors import ScenarioError
from emu.machine.build import build
from emu.machine.model import Machine
from emu.scenario.collectives import CallTables
from emu.scenario.levels import totals
from emu.scenario.model import Point, Scenario, blame
from emu.search.registry import Algorithm
from emu.software.libraries import NONE
from emu.timing.conditions import Conditions

_OF_THE_MACHINE = ("cluster", "run", "faults", "calibration")


class Setting(NamedTuple):
    """The scenario as one row ran it."""

    point: Point
    machine: Machine

    def conditions(self) -> Conditions:
        return Conditions(self.machine, self.point.faults, self.point.run.seed)


@dataclass(frozen=True)
class Subject:
    name: str
    tables: dict[str, Any]  # those of the scenario that describe the machine
    rows: list[Timing]
    notes: list[str]
    warnings: list[str]
    _settings: dict[str, Setting] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, scenario: Scenario, paths: list[Path], options: Options) -> Subject:
        machines = [
            {name: point.variant.tables.get(name) for name in _OF_THE_MACHINE} for point in scenario.points
        ]
        tables = {name: table for name, table in machines[0].items() if table is not None}
        if any(_without_shape(each) != _without_shape(machines[0]) for each in machines):
            raise ScenarioError(
                f"{scenario.name} sweeps its machine, and logs are held against one. Pick it with --set."
            )
        cluster, reading = scenario.points[0].cluster, read_logs(paths, options)
        described = Description(scenario.name, cluster.given | {"library": cluster.installed.library}, {})
        asked = asked_algorithm(reading.rows, options.assume_algorithm)
        guess = on_machine(reading, described, asked)
        rows, notes = rows_of(reading, guess.description, guess.assumed, options)
        if not asked:
            is_open = cluster.installed.library == NONE and not library_of(reading)
            rows = [_as_the_scenario_has_it(row, scenario, is_open) for row in rows]
        subject = cls(scenario.name, tables, rows, reading.notes + notes, reading.warnings)
        for row in rows:
            subject._check_room(row)
        return subject

    def setting(self, row: Timing, changes: Mapping[str, Any] | None = None) -> Setting:
        """`changes` are as `--set` takes them."""
        if (key := repr((row.shape, row.call, changes))) not in self._settings:
            call = {"algorithm": row.call.written() or "binomial_tree"}
            shape = {"cluster.nodes": row.nodes, "cluster.ranks_per_node": row.ranks_per_node}
            with blame(f"{row.source} has {row.nodes} × {row.ranks_per_node} ranks, and in the"):
                tables = self.tables | {row.call.collective: call}
                (point,) = Scenario.load(tables, shape | dict(changes or {}), "diagnose").points
                self._settings[key] = Setting(point, build(point.cluster))
        return self._settings[key]

    def _check_room(self, row: Timing) -> None:
        """A level with `cores` refuses too many ranks by itself."""
        levels = self.setting(row).point.cluster.levels or []
        for level, count in zip(levels, totals(levels), strict=True):
            if level.name == "gpu" and row.ranks_per_node > count * (level.cores or 1):
                raise ScenarioError(
                    f"{row.source} has {row.ranks_per_node} ranks in a node, and a node of {self.name} "
                    f"has only {count} GPUs. Is this the machine that it ran on?"
                )


def _without_shape(tables: dict[str, Any]) -> dict[str, Any]:
    return tables | {"cluster": tables["cluster"] | {"nodes": None, "ranks_per_node": None}}


def _as_the_scenario_has_it(row: Timing, scenario: Scenario, is_open: bool) -> Timing:
    """A row that names no algorithm ran the scenario's, if that names one; or else its library's choice.

    If the library `is_open`, as on a plain cluster, it ran the default.
    """
    if not row.call.assumed:
        return row
    name = row.call.collective
    tables = [point.tables for point in scenario.points if name in point.tables.written]
    named: set[Algorithm] = {each[name].algorithm for each in tables if each.names_algorithm(name)}
    if len(named) != 1 and not is_open:
        return row
    algorithm = named.pop() if len(named) == 1 else CallTables({})[name].algorithm
    return row._replace(
        call=row.call._replace(algorithm=algorithm.spelling, parameters=tuple(algorithm.given.items()))
    )
