"""Reads stored rows. A file may be damaged or newer, so every field is checked against its definition."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NotRequired

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from emu.common.textfiles import read_text
from emu.errors import ScenarioError
from emu.results.machine import MachineFacts
from emu.results.parts import Cause
from emu.results.record import Record
from emu.results.runs import FORMAT, Runs, kind_of
from emu.scenario.expect import describe
from emu.scenario.sweep import MAX_POINTS
from emu.version import VERSION

MAX_BYTES = 256 * 2**20
_MAX_DEPTH = 32
_adapter = cache(TypeAdapter)


class _StoredResults(TypedDict):
    emu_version: str
    command: str
    heading: NotRequired[str | None]
    interrupted: NotRequired[bool]
    findings: NotRequired[list[str]]
    causes: NotRequired[list[Cause]]
    scenario: dict[str, Any]
    machines: NotRequired[Annotated[list[MachineFacts], Field(max_length=100)]]
    runs: Annotated[list[dict[str, Any]], Field(max_length=MAX_POINTS)]


def read(path: Path) -> Runs:
    """What a command printed with --json. Nothing that its scenario names is opened."""
    text = read_text(path, MAX_BYTES)
    if not text.lstrip().startswith("{"):
        what = "not a result" if text.strip() else "empty"
        raise ScenarioError(f"{path} is {what}. Store one with: emu run SCENARIO --json > result.json")
    try:
        stored = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise ScenarioError(f"{path} is damaged: it is not whole, strict JSON ({error})") from None
    if type(stored.get("format")) is not int or stored["format"] < 1:
        raise ScenarioError(f'{path} is damaged, or is not a result of smp-emu: it has no "format" number')
    if stored["format"] > FORMAT:
        raise ScenarioError(
            f"{path} is from a newer smp-emu: it has format {stored['format']}, and this release "
            f"({VERSION}) reads up to format {FORMAT}. Upgrade smp-emu."
        )
    if _too_deep(stored):
        raise ScenarioError(f"{path} is damaged: its tables nest more than {_MAX_DEPTH} deep")
    try:
        _check(_StoredResults, stored, "")
        for number, row in enumerate(stored["runs"]):
            _check_row(row, f"runs[{number}]")
    except ValueError as error:
        raise ScenarioError(f"{path} is damaged at {error}") from None
    return Runs.from_dict(stored)


def read_row(row: Any) -> Record:
    """One row, as `as_dict` gave it. Raises ValueError if it is damaged."""
    _check(dict[str, Any], row, "row")
    _check_row(row, "row")
    return kind_of(row).from_dict(row)


def _check_row(row: dict[str, Any], where: str) -> None:
    if missing := {"label", "point", "status"} - row.keys():  # their defaults would pass for a good run
        raise ValueError(f"{where}: it has no {min(missing)}")
    _check(kind_of(row), row, where)
    try:
        for outcome in row.get("expectations", ()):
            describe(outcome)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{where}.expectations: the values do not suit their key") from None


def _check(shape: Any, value: Any, where: str) -> None:
    """Later releases may add fields, so unknown ones pass."""
    try:
        _adapter(shape).validate_json(json.dumps(value), strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        where += "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
        raise ValueError(f"{where.lstrip('.')[:200]!a}"[1:-1] + f": {first['msg']}") from None


def _finite(text: str) -> float:
    if not abs(number := float(text)) < float("inf"):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _too_deep(stored: dict[str, Any]) -> bool:
    level: list[Any] = [stored]
    for _ in range(_MAX_DEPTH):
        inner = (table.values() if isinstance(table, dict) else table for table in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    return bool(level)
