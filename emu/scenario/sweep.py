"""Expands cases, `[sweep]` and lists into single points."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from emu.errors import CapacityError, ScenarioError
from emu.scenario.document import RIVALS, Document, assign, is_parameter
from emu.scenario.sections import SECTIONS, section
from emu.schedule.collectives import COLLECTIVES
from emu.search.registry import takes

MAX_POINTS = 10_000


@dataclass(frozen=True)
class Variant:
    """One point's tables, with no sweep left in them."""

    tables: Document
    swept: dict[str, Any]
    label: str | None


def expand(document: Document, together: bool) -> list[Variant]:
    """A program uses all collectives' tables `together`. Otherwise each table has points of its own."""
    present = [name for name in COLLECTIVES if name in document]
    left_out = [set[str]()] if together else [{*present} - {name} for name in present]
    cases = [_Case(document, case, others) for others in left_out for case in document.get("cases") or [{}]]
    points = sum(prod(map(len, case.axes.values())) for case in cases)
    if points > MAX_POINTS:
        raise CapacityError(f"the sweep has {points:,} points, and the limit is {MAX_POINTS:,}. Split it up.")
    variants = [variant for case in cases for variant in case.variants()]
    for key in {key for case in cases for key in (*case.axes, *case.own)}:
        if not any(key in variant.swept for variant in variants):
            raise ScenarioError(
                f"{key}: none of the scenario's algorithms has this parameter. "
                "For a library's, set algorithm to its name."
            )
    return variants


class _Case:
    """A case wins over `[sweep]`, and that over the tables. A parameter is set after its owner."""

    def __init__(self, document: Document, case: Mapping[str, Any], left_out: set[str]) -> None:
        def kept(settings: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in settings.items() if key.partition(".")[0] not in left_out}

        self.label = None if case.get("label") is None else str(case["label"])
        self.own = {key: value for key, value in kept(case).items() if key != "label"}
        self.tables = kept({name: document[name] for name in (*SECTIONS, "faults") if name in document})
        sweep = kept(document.get("sweep", {}))
        for settings in (self.own, sweep):
            for key in (key for key in RIVALS if key in settings and RIVALS[key] in settings):
                raise ScenarioError(f"{key} and {RIVALS[key]} both give the length: keep one")
        taken = {*self.own, *(RIVALS[key] for key in self.own if key in RIVALS)}
        self.axes = {key: values for key, values in sweep.items() if key not in taken}
        for key, value in self.own.items():
            if is_parameter(key):
                self.axes[key] = [value]
            else:
                assign(self.tables, key, value)
        for name in (name for name in SECTIONS if name in self.tables and section(name).lists_sweep):
            for field, values in self.tables[name].items():
                if field not in section(name).whole_keys and _sweeps(
                    values, field in section(name).list_keys
                ):
                    self._add_axis(f"{name}.{field}", values)
        for key, values in self.axes.items():
            if not isinstance(values, list) or not values:
                raise ScenarioError(f"{key}: a sweep needs a list with at least one value, not {values!r}")
        # Algorithms change fastest, so that rivals stand side by side in the table.
        self.order = sorted(self.axes, key=lambda key: (".algorithm" in key, key.count(".")))

    def _add_axis(self, key: str, values: list[Any]) -> None:
        for other in {key, RIVALS.get(key)} & self.axes.keys():
            raise ScenarioError(f"{key} is a list, and [sweep] has {other} too: keep one")
        self.axes[key] = values

    def variants(self) -> Iterator[Variant]:
        for positions in product(*(range(len(self.axes[key])) for key in self.order)):
            tables = dict(self.tables)
            swept = {key: value for key, value in self.own.items() if not is_parameter(key)}
            for key, position in zip(self.order, positions, strict=True):
                if _applies(tables, key):
                    swept[key] = self.axes[key][position]
                    assign(tables, key, swept[key])
                elif position:  # an algorithm without this parameter runs once
                    break
            else:
                yield Variant(tables, swept, self.label)


def _sweeps(values: Any, holds_list: bool) -> bool:
    return isinstance(values, list) and (not holds_list or any(isinstance(item, list) for item in values))


def _applies(tables: Document, key: str) -> bool:
    name, _, parameter = key.partition(".algorithm.")
    if parameter in ("", "name", "label"):
        return True
    return takes(
        tables[name].get("algorithm") or section(name).model_fields["algorithm"].default, name, parameter
    )
