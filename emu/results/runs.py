"""All the rows of one command."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from emu.results.job import Job
from emu.results.parts import Cause
from emu.results.record import Record
from emu.results.result import Result
from emu.results.stored import to_json
from emu.results.training import Training
from emu.version import VERSION

if TYPE_CHECKING:
    from emu.results.machine import MachineFacts

FORMAT = 1
ROW_KINDS: tuple[type[Record], ...] = (Result, Job, Training)


def kind_of(row: Mapping[str, Any]) -> type[Record]:
    """The JSON does not name a row's class, but its fields tell."""
    return max(ROW_KINDS, key=lambda kind: len(kind.stored_fields().keys() & row.keys()))


class Runs(list[Any]):
    """The runs of a scenario, in order, with the scenario itself. Users get its subclass `emu.Results`."""

    def __init__(
        self, runs: Iterable[Record] = (), scenario: Mapping[str, Any] | None = None, command: str = ""
    ):
        super().__init__(runs)
        self.scenario = dict(scenario or {})
        self.command = command
        self.interrupted = False
        self.heading = ""  # the cluster in words, if all runs share one
        self.emu_version = VERSION
        self.machines: list[MachineFacts] = []  # the first few that the runs used, if a report draws them
        self.findings: list[str] = []  # of a diagnosis: where the log falls short, in words
        self.causes: list[Cause] = []  # and what would explain that, best first

    @property
    def runs(self) -> list[Any]:
        return list(self)

    @property
    def exit_status(self) -> int:
        return 130 if self.interrupted else max((run.exit_status for run in self), default=0)

    def as_dict(self) -> dict[str, Any]:
        diagnosis = {"findings": self.findings, "causes": to_json(self.causes)}
        return {
            "format": FORMAT,
            "emu_version": self.emu_version,
            "command": self.command,
            "heading": self.heading,
            "interrupted": self.interrupted,
            **(diagnosis if self.command == "diagnose" else {}),
            "scenario": to_json(self.scenario),
            "machines": to_json(self.machines),
            "runs": [run.as_dict() for run in self],
        }

    def to_json(self) -> str:
        return json.dumps(self.as_dict(), indent=2, allow_nan=False)

    def as_stored(self) -> Self:
        """As it would be read back from its JSON, so that a report is the same now and from a stored file."""
        return self.from_dict(self.as_dict())

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """From what `as_dict` gave. `emu.reports.stored` checks a file first."""
        rows = (kind_of(row).from_dict(row) for row in stored["runs"])
        results = cls(rows, stored["scenario"], stored["command"])
        results.heading, results.interrupted = stored.get("heading") or "", stored.get("interrupted", False)
        results.emu_version, results.machines = stored["emu_version"], stored.get("machines", [])
        results.findings, results.causes = stored.get("findings", []), stored.get("causes", [])
        return results
