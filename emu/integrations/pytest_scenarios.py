"""Scenario files as tests: each point is one, and passes where `emu run` would exit with 0."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from emu.errors import EmuError
from emu.integrations.assertions import problems
from emu.scenario.expect import describe
from emu.scenario.model import Point, Scenario
from emu.sweeps.points import Task, Worker


def _command(point: Point) -> str:
    return "run" if point.expect.min_accuracy is None else "train"


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            points = Scenario.load(self.path).points
            if all(
                _command(point) == "train" for point in points
            ):  # it uses all the collectives' tables at once
                points = Scenario.load(self.path, command="train").points
        except EmuError as error:
            raise self.CollectError(str(error)) from None
        seen = Counter[str]()
        for point in points:
            swept = point.variant.swept.items()
            shown = ", ".join(
                f"{key}={value}" for key, value in swept if key != f"{point.collective}.algorithm"
            )
            collective = (
                f"{point.collective} " if point.collective != "allreduce" and _command(point) == "run" else ""
            )
            seen[name := collective + point.label + (f"[{shown}]" if shown else "")] += 1
            name += f" #{seen[name]}" if seen[name] > 1 else ""
            yield ScenarioPoint.from_parent(self, name=name, point=point)


class ScenarioPoint(pytest.Item):
    def __init__(self, *, point: Point, **more: Any) -> None:
        super().__init__(**more)
        self._point = point

    def runtest(self) -> None:
        try:
            with Worker(Task(_command(self._point))) as worker:
                record = worker.work(worker.prepare(self._point))
        except EmuError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if record.exit_status:
            pytest.fail("\n".join([*problems(record), *record.warnings]), pytrace=False)
        unchecked = [describe(outcome) for outcome in record.expectations if outcome["status"] == "unchecked"]
        for text in (*record.warnings, *unchecked):
            warnings.warn_explicit(text, UserWarning, str(self.path), 1)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name}: {self.name}"
