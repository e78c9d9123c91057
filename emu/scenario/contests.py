"""For `emu tune`: points that differ only in their algorithm become one contest among those algorithms."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NotRequired, TypedDict

from emu.scenario.sweep import Variant
from emu.schedule.collectives import COLLECTIVES


class Rivals(TypedDict):
    """Kept among a point's tables, as `tune`. The values are as the user wrote them."""

    algorithm: list[Any]
    wire: list[Any]  # those that were listed. They compete only under a limit on the error
    library: NotRequired[str]  # if the contest is for its tuning file
    assumed: NotRequired[tuple[str, ...]]  # what that file may take for granted of every call


def merge_rivals(variants: list[Variant]) -> list[Variant]:
    merged: dict[str, Variant] = {}
    for variant in variants:
        name = next(name for name in COLLECTIVES if name in variant.tables)
        table, limited = variant.tables[name], "max_relative_error" in variant.tables.get("expect", {})
        competing = ("algorithm", "wire") if limited else ("algorithm",)
        tables = variant.tables | {name: {k: v for k, v in table.items() if k not in competing}}
        prefixes = tuple(f"{name}.{key}" for key in competing)
        swept = {key: value for key, value in variant.swept.items() if not key.startswith(prefixes)}
        key = repr(sorted(tables.items()))
        first = merged.setdefault(
            key, Variant(tables | {"tune": Rivals(algorithm=[], wire=[])}, swept, variant.label)
        )
        if first.label != variant.label:  # it named one rival, and not the contest
            merged[key] = replace(first, label=None)
        for field in competing:
            listed = first.tables["tune"][field]
            listed += [table[field]] if field in table and table[field] not in listed else []
    return list(merged.values())
