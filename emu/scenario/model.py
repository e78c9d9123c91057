"""A scenario, checked, and its points."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from emu.errors import ScenarioError
from emu.scenario import document as documents
from emu.scenario.allreduce import AllreduceSettings
from emu.scenario.cluster import ClusterSettings
from emu.scenario.document import Document
from emu.scenario.expect import ExpectSettings
from emu.scenario.faults import Fault
from emu.scenario.run import RunSettings
from emu.scenario.sections import SECTIONS, section
from emu.scenario.sweep import Variant, expand

Source = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Point:
    """One combination of a sweep, with each table checked."""

    cluster: ClusterSettings
    allreduce: AllreduceSettings
    run: RunSettings
    expect: ExpectSettings
    faults: tuple[Fault, ...]
    others: dict[str, Any]  # the settings of `[train]` and `[calibration]`, where the scenario has them
    variant: Variant  # the same as plain tables, which another process can check anew

    @classmethod
    def of(cls, variant: Variant) -> Point:
        tables: Document = {"expect": {}} | variant.tables
        read: dict[str, Any] = {
            name: section(name).read(tables[name], name) for name in SECTIONS if name in tables
        }
        core = [read.pop(name) for name in ("cluster", "allreduce", "run", "expect")]
        return cls(core[0], core[1], core[2], core[3], read_faults(tables.get("faults", ())), read, variant)

    @property
    def label(self) -> str:
        return self.variant.label or self.allreduce.algorithm.label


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

    @classmethod
    def load(cls, source: Source, overrides: Mapping[str, Any] | None = None) -> Scenario:
        """From a file or from its tables. `overrides` maps dotted keys to values, as `--set` does."""
        if not isinstance(overrides or {}, Mapping):
            raise ScenarioError(f'overrides map keys to values, as {{"cluster.nodes": 8}}; not {overrides!r}')
        if isinstance(source, Mapping):
            name, folder, tables = "scenario", Path.cwd(), source
        else:
            name, folder, tables = (
                str(source),
                Path(source).absolute().parent,
                documents.read_file(Path(source)),
            )
        with blame(name):
            document = documents.normalise(tables, folder)
            for key, value in (overrides or {}).items():
                documents.override(document, key, value)
            return cls(name, document, [Point.of(variant) for variant in expand(document)])

    def filled(self) -> Document:
        """The tables with every default written out: enough to run it again."""
        filled = dict(self.document)
        for name in SECTIONS.keys() & filled.keys():
            # A default is left unsaid if some point, given its other keys, must not see it set.
            shared = [section(name).filled(point.variant.tables[name]).keys() for point in self.points]
            own = section(name).filled(filled[name])
            filled[name] = {k: v for k, v in own.items() if k in filled[name] or all(k in s for s in shared)}
        return filled

    def notes(self) -> list[str]:
        types = {point.allreduce.dtype for point in self.points}
        if len(types) > 1 and any(point.allreduce.count is None for point in self.points):
            return [
                "dtype is swept at a fixed size, so narrower types hold more elements. "
                "To compare the same tensor, set allreduce.count instead."
            ]
        return []


@contextmanager
def blame(name: str) -> Iterator[None]:
    """Put the file's name in front of any complaint about its contents."""
    try:
        yield
    except ScenarioError as error:
        raise type(error)(f"{name}: {error}") from None
