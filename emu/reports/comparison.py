"""Holds a result against an earlier one, run by run."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, TypedDict

from emu.common.units import show_time
from emu.errors import ScenarioError
from emu.reports.cells import ABSENT, Column, aligned, show
from emu.reports.settings import SweptSettings, in_base_units
from emu.results import Record, Runs

_FINE = ("ok", "expected_failure")
_SHAPE = ("nodes", "ranks", "size_bytes", "dtype", "op", "root", "clock")
_ROUNDING = 1e-9  # a figure exactly at its limit passes


@dataclass(frozen=True)
class Limits:
    slowdown: float  # as shares of the old figure
    error_growth: float
    accuracy_drop: float  # as a share of all test samples


class RowChange(TypedDict):
    name: str
    old_time_s: float | None
    new_time_s: float | None
    change: float | None
    status: str
    reasons: list[str]


class Comparison(TypedDict):
    regressions: int
    runs: list[RowChange]
    warnings: list[str]


def compare(old: Runs, new: Runs, limits: Limits) -> Comparison:
    """A row for each run of either result. A figure that the new one has lost counts as a regression."""
    before, after = _by_identity(old), _by_identity(new)
    if not before.keys() & after.keys():
        raise ScenarioError(
            "the two results have no run in common. Runs are matched by collective, label and swept keys."
        )
    rows, notes = [], list[str]()
    for key, (name, _) in (before | after | before).items():
        was, now = (side[key][1] if key in side else None for side in (before, after))
        found = _regressions(was, now, limits) if was and now else (["missing"] if was else [])
        old_time, new_time = was.time_s if was else None, now.time_s if now else None
        change = new_time / old_time - 1 if old_time and new_time else None
        status = "regressed" if found else "ok" if was else "new"
        rows.append(
            RowChange(
                name=name,
                old_time_s=old_time,
                new_time_s=new_time,
                change=change,
                status=status,
                reasons=found,
            )
        )
        notes += [
            f"{field} was {show(was.get(field))} and is {show(now.get(field))}: this is not like for like"
            for field in _SHAPE
            if was and now and was.get(field) != now.get(field)
        ]
    regressions = sum(row["status"] == "regressed" for row in rows)
    return {"regressions": regressions, "runs": rows, "warnings": list(dict.fromkeys(notes))}


def _by_identity(runs: Runs) -> dict[tuple[str, int], tuple[str, Record]]:
    found, seen, settings = {}, Counter[str](), SweptSettings.of(runs)
    for name, label, run in zip(settings.names(), settings.label.cells, runs, strict=True):
        point = {key: in_base_units(key, value) for key, value in run.point.items()}  # 4M is 4 MiB
        # Scenarios hold absolute paths, and CI checks out into another folder each time.
        identity = re.sub(r'"/[^"]*/', '"', json.dumps([run.get("collective"), label, point], sort_keys=True))
        seen[identity] += 1
        found[identity, seen[identity]] = name, run
    return found


def _regressions(was: Record, now: Record, limits: Limits) -> list[str]:
    if now.status not in _FINE and now.status != was.status:
        return [f"status {show(was.status)}, now {show(now.status)}"]
    lost = [
        field
        for field in ("time_s", "relative_error", "accuracy", "correct")
        if was.get(field) is not None and now.get(field) is None
    ]
    found = [f"no longer has {', '.join(lost)}"] if lost else []

    def pair(field: str) -> tuple[float, float]:
        return (0, 0) if None in (was.get(field), now.get(field)) else (was.get(field), now.get(field))

    old, new = pair("time_s")
    if was.get("host_bound") or now.get("host_bound"):
        found.append("the host fell behind (host_bound), so its time cannot be compared")
    elif new > old * (1 + limits.slowdown + _ROUNDING):
        found.append(f"slower by more than {limits.slowdown * 100:g}%")
    old, new = pair("relative_error")
    if new > old * (1 + limits.error_growth + _ROUNDING):
        found.append(f"relative error {old:.2g}, now {new:.2g}")
    old, new = pair("accuracy")
    if new < old - limits.accuracy_drop - _ROUNDING:
        found.append(f"accuracy {old:.1%}, now {new:.1%}")
    return found


def as_text(comparison: Comparison) -> str:
    rows: list[Any] = comparison["runs"]

    def cells(field: str, shown: Any) -> list[str]:
        return [ABSENT if row[field] is None else shown(row[field]) for row in rows]

    verdicts = [
        f"REGRESSED: {'; '.join(row['reasons'])}" if row["reasons"] else row["status"] for row in rows
    ]
    table = [
        Column("run", cells("name", str)),
        Column("old time", cells("old_time_s", show_time), True),
        Column("new time", cells("new_time_s", show_time), True),
        Column("change", cells("change", "{:+.1%}".format), True),
        Column("verdict", verdicts),
    ]
    compared = sum(row["status"] != "new" for row in rows)
    return f"{aligned(table)}\n\n{comparison['regressions']} of {compared} runs regressed."
