"""A scenario, checked, and its points."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from emu.errors import ScenarioError
from emu.scenario import document as documents
from emu.scenario.cluster import ClusterSettings
from emu.scenario.collectives import CallTables
from emu.scenario.contests import merge_rivals
from emu.scenario.document import Document
from emu.scenario.expect import ExpectSettings
from emu.scenario.faults import Fault
from emu.scenario.run import RunSettings
from emu.scenario.sections import SECTIONS, section
from emu.scenario.sweep import Variant, expand
from emu.schedule.collectives import COLLECTIVES

Source = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Point:
    """One combination of a sweep, with each table checked."""

    cluster: ClusterSettings
    tables: CallTables
    run: RunSettings
    expect: ExpectSettings
    faults: tuple[Fault, ...]
    others: dict[str, Any]  # the settings of `[train]` and `[calibration]`, where the scenario has them
    variant: Variant  # the same as plain tables, which another process can check anew

    @classmethod
    def of(cls, variant: Variant) -> Point:
        tables: Document = {"expect": {}} | variant.tables
        read: dict[str, Any] = {
            name: section(name).read(tables[name], name)
            for name in SECTIONS
            if name in tables and name not in COLLECTIVES
        }
        core = [read.pop(name) for name in ("cluster", "run", "expect")]
        cluster = core[0].seeded(core[1].seed)
        if known := read.get("calibration"):
            fitted = [known.algorithm, *chain(*known.algorithms.values())]
            with_nccl = any(str(name).startswith("nccl") for name in fitted)
            cluster = cluster.having(cluster.installed.inside_the_figures(with_nccl))
        return cls(
            cluster,
            CallTables(tables, cluster.installed),
            core[1],
            core[2],
            read_faults(tables.get("faults", ())),
            read,
            variant,
        )

    @property
    def collective(self) -> str:
        """The one that this point's row is about, where it is about a single call."""
        return next(iter(self.tables.written))

    @property
    def call(self) -> Any:
        """That collective's settings."""
        return self.tables[self.collective]

    @property
    def files(self) -> list[Path]:
        """Those that it names: links, node files, tensors, models and algorithms."""
        return sorted(set(_files_in(self.variant.tables)))

    @property
    def label(self) -> str:
        return self.variant.label or self.call.algorithm.label


def _files_in(value: Any) -> Iterator[Path]:
    """Reading a scenario makes all its paths absolute. An algorithm's is followed by `:function`."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _files_in(item)
    elif isinstance(value, str) and value.startswith("/"):
        names = (value, value.rpartition(":")[0])
        yield from (Path(name) for name in names if os.path.isfile(name))  # noqa: PTH113, it never raises


def read_faults(tables: Any) -> tuple[Fault, ...]:
    if not isinstance(tables, list | tuple) or not all(isinstance(table, Mapping) for table in tables):
        raise ScenarioError(
            'faults: must be a list of tables, as [{"kind": "kill", "rank": 3, "at": "5 ms"}]'
        )
    return tuple(Fault.read(table, f"faults[{number}]") for number, table in enumerate(tables))


@dataclass(frozen=True)
class Scenario:
    name: str  # for messages
    document: Document
    points: list[Point] = field(repr=False)
    path: Path | None = None  # of its own file, if it came from one

    @classmethod
    def load(
        cls, source: Source, overrides: Mapping[str, Any] | None = None, command: str = "run"
    ) -> Scenario:
        """From a file or from its tables. `overrides` maps dotted keys to values, as `--set` does."""
        if not isinstance(overrides or {}, Mapping):
            raise ScenarioError(f'overrides map keys to values, as {{"cluster.nodes": 8}}; not {overrides!r}')
        if isinstance(source, Mapping):
            name, path, tables = "scenario", None, source
        else:
            name, path, tables = str(source), Path(source).absolute(), documents.read_file(Path(source))
        folder = path.parent if path else Path.cwd()
        with blame(name):
            document = documents.normalise(tables, folder, overrides or ())
            for key, value in (overrides or {}).items():
                documents.override(document, key, value)
            program = command in ("exec", "train") or (command == "predict" and "train" in document)
            for table in COLLECTIVES.keys() & document if command == "tune" else ():
                document[table].setdefault("algorithm", "auto")
            points = [Point.of(variant) for variant in expand(document, program)]
            if command == "tune":
                points = [Point.of(variant) for variant in merge_rivals([point.variant for point in points])]
            return cls(name, document, points, path)

    @property
    def files(self) -> set[Path]:
        """Its own file and those that it names, which no output may replace."""
        named = {file for point in self.points for file in point.files}
        return {self.path, *named} if self.path else named

    def filled(self) -> Document:
        """The tables with every default written out: enough to run it again."""
        filled = dict(self.document)
        for name in filled.keys() & SECTIONS:
            # A default is left unsaid if some point, given its other keys, must not see it set.
            tables = (point.variant.tables.get(name) for point in self.points)
            shared = [section(name).filled(table).keys() for table in tables if table is not None]
            own = section(name).filled(filled[name])
            filled[name] = {k: v for k, v in own.items() if k in filled[name] or all(k in s for s in shared)}
        return filled

    def notes(self) -> list[str]:
        for name in (name for name in COLLECTIVES if name in self.document and name != "barrier"):
            calls = [point.call for point in self.points if point.collective == name]
            if len({call.dtype for call in calls}) > 1 and any(call.count is None for call in calls):
                return [
                    "dtype is swept at a fixed size, so narrower types hold more elements. "
                    f"To compare the same tensor, set {name}.count instead."
                ]
        return []


@contextmanager
def blame(name: str) -> Iterator[None]:
    """Put the file's name in front of any complaint about its contents."""
    try:
        yield
    except ScenarioError as error:
        raise type(error)(f"{name}: {error}") from None
