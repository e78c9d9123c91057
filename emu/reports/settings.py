"""Finds the settings that tell a result's rows apart. They become columns, axes and the names of lines."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from emu.common import units
from emu.errors import ScenarioError
from emu.reports.cells import ABSENT, Column, printable, show
from emu.results import Result, Runs

_TEXT_KEYS = ("label", "name", "algorithm", "data", "links", "preset")
_PLAIN = "{:g}".format
# How each kind of quantity is read from a scenario, and written on an axis.
_QUANTITIES: tuple[tuple[Callable[[str], float], Callable[[float], str]], ...] = (
    (lambda text: float(f"{units.parse_time(text, zero=True):.15g}"), units.show_time),
    (units.parse_size, units.show_size),
    (units.parse_rate, units.show_rate),
    (units.parse_speed, units.show_speed),
)
# Fields that say what was run, and the keys that they stand for. A collective's own keys have no prefix.
_FIELDS = {
    "collective": (),
    "nodes": ("cluster.nodes",),
    "ranks": (),
    "size_bytes": ("size", "count"),
    "dtype": ("dtype",),
    "op": ("op",),
    "root": ("root",),
    "clock": ("run.clock",),
}


class Setting(NamedTuple):
    title: str
    cells: list[str]  # one for each row
    numbers: list[float | None] | None = None  # if it is a quantity: in bytes, seconds or bytes a second
    show: Callable[[float], str] = _PLAIN
    implied: bool = False  # by the others, as ranks are by nodes

    @property
    def column(self) -> Column:
        return Column(self.title, self.cells, self.numbers is not None)

    def phrase(self, row: int) -> str:
        return phrase(self.title, self.cells[row])


class SweptSettings(NamedTuple):
    """The rows' labels, and every setting that varies."""

    label: Setting
    varied: list[Setting]

    @classmethod
    def of(cls, runs: Runs) -> SweptSettings:
        labels, cases = [show(run.label) for run in runs], _case_labels(runs.scenario)
        title = "algorithm" if not cases and all(isinstance(run, Result) for run in runs) else "run"
        if runs.command == "tune":  # a row that is named after its winner has no name among its settings
            labels, title = [label * (label in cases) for label in labels], "case"
        varied = [*_from_fields(runs), *_from_keys(runs, labels, set(labels) <= cases)]
        for at, setting in enumerate(varied):
            rest = [other.cells for other in varied if other is not setting]
            if setting.title == "ranks" and _follows(setting.cells, labels, *rest):
                varied[at] = setting._replace(implied=True)
        return cls(Setting(title, labels), varied)

    @property
    def independent(self) -> list[Setting]:
        return [setting for setting in self.varied if not setting.implied]

    def named(self, title: str) -> Setting | None:
        return next((setting for setting in self.independent if setting.title == title), None)

    def labels(self, without: Collection[Setting]) -> list[str]:
        """A label such as `ring(chunks=2)` names a parameter, but must not along that parameter's axis."""
        labels = self.label.cells
        for setting in without:
            spelt = (rf"\b{re.escape(f'{setting.title}={cell}')}(, |(?=\)))" for cell in setting.cells)
            labels = [re.sub(own, "", text) for own, text in zip(spelt, labels, strict=True)]
        return [re.sub(r", \)$", ")", text).removesuffix("()") for text in labels] if without else labels

    def names(self, without: Collection[Setting] = ()) -> list[str]:
        """A short name for each row."""
        others = [setting for setting in self.independent if setting not in without]
        return [
            ", ".join(filter(None, (label, phrases(others, row)))) or "fastest algorithm"
            for row, label in enumerate(self.labels(without))
        ]


def phrase(title: str, cell: str) -> str:
    """A setting's value, in words that can stand alone."""
    if cell == ABSENT:
        return ""
    if title in ("nodes", "ranks"):
        return f"{cell} {title[:-1] if cell == '1' else title}"
    return cell if title in ("collective", "size", "dtype", "op") else f"{title} {cell}"


def phrases(settings: Iterable[Setting], row: int) -> str:
    return ", ".join(filter(None, (setting.phrase(row) for setting in settings)))


def grouped(rows: Iterable[int], settings: Collection[Setting]) -> list[list[int]]:
    """The rows that agree in these settings, in the order in which they first appear."""
    groups: dict[Hashable, list[int]] = {}
    for row in rows:
        groups.setdefault(tuple(setting.cells[row] for setting in settings), []).append(row)
    return list(groups.values())


def in_base_units(key: str, value: Any) -> Any:
    """A size as bytes, a time as seconds, a rate as bytes or operations a second. All else as it is."""
    return _quantity(key, value)[0]


def _quantity(key: str, value: Any) -> tuple[Any, Callable[[float], str]]:
    if isinstance(value, str) and key.rpartition(".")[2] not in _TEXT_KEYS:
        for parse, shown in _QUANTITIES:
            with suppress(ScenarioError):
                return parse(value), shown
    return value, _PLAIN


def _case_labels(scenario: Mapping[str, Any]) -> set[str]:
    cases = scenario.get("cases")
    tables = [case for case in cases if isinstance(case, Mapping)] if isinstance(cases, list) else []
    return {show(case["label"]) for case in tables if "label" in case}


def _from_fields(runs: Runs) -> Iterator[Setting]:
    for field in _FIELDS:
        # A barrier has no vector, and so no size.
        values = [None if field == "size_bytes" and not run.get("dtype") else run.get(field) for run in runs]
        distinct = {value for value in values if value is not None}
        if len(distinct) < 2 or (field == "ranks" and values == [run.nodes for run in runs]):
            continue
        if field == "size_bytes":
            exact = len(set(map(units.show_size, distinct))) < len(distinct)
            shown: Callable[[Any], str] = "{:,} B".format if exact else units.show_size
            yield Setting(
                "size", [ABSENT if v is None else shown(v) for v in values], values, units.show_size
            )
        else:
            yield Setting(field, list(map(show, values)), values if field in ("nodes", "ranks") else None)


def _from_keys(runs: Runs, labels: list[str], labelled_by_case: bool) -> Iterator[Setting]:
    collectives = [run.get("collective") for run in runs]
    points = [
        {key.removeprefix(f"{collective}."): value for key, value in run.point.items()}
        for run, collective in zip(runs, collectives, strict=True)
    ]
    covered = {key for keys in _FIELDS.values() for key in keys}
    keys = [key for key in dict.fromkeys(key for point in points for key in point) if key not in covered]
    short = [key.rpartition(".")[2] for key in keys]
    for key, title in zip(keys, short, strict=True):
        cells = [show(point.get(key)) for point in points]
        spelt = all(cell in label.split() for cell, label in zip(cells, labels, strict=True))
        in_label = labelled_by_case or spelt or title == "algorithm"
        if len(set(cells)) < 2 or (in_label and _follows(cells, labels, collectives)):
            continue
        read = list(map(partial(_quantity, key), (point.get(key) for point in points)))
        shows = {shown for value, shown in read if value is not None}
        numbers = [value for value, _ in read]
        numeric = len(shows) == 1 and all(v is None or type(v) in (int, float) for v in numbers)
        title = printable(title if short.count(title) == 1 else key)
        yield Setting(title, cells, numbers, shows.pop()) if numeric else Setting(title, cells)


def _follows(cells: list[str], *causes: list[Any]) -> bool:
    """Whether rows that agree in the causes agree in the cells."""
    return len(set(zip(cells, *causes, strict=True))) == len(set(zip(*causes, strict=True)))
