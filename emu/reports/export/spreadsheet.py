"""A result as flat records, for pandas, and as CSV: a row for each run, under the names of the JSON."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator, Mapping
from typing import Any

from emu.reports.sentences import sentence
from emu.reports.settings import in_base_units
from emu.results import Record, Runs


def as_records(runs: Runs) -> list[dict[str, Any]]:
    """All have the same keys. Nested tables are spread over dotted keys, and quantities are numbers."""
    rows = [dict(_cells(run)) for run in runs]
    swept = (key for run in runs for key in run.point)
    keys = list(dict.fromkeys(["label", *swept, *(key for row in rows for key in row)]))
    # A table that is null in one run has its columns from another.
    owners = {key.partition(".")[0] for key in keys if "." in key}
    keys = [key for key in keys if key not in owners or any(row.get(key) is not None for row in rows)]
    return [{key: row.get(key) for key in keys} for row in rows]


def as_csv(runs: Runs) -> str:
    records, text = as_records(runs), io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow(map(_cell, records[0] if records else ["label"]))
    writer.writerows(map(_cell, record.values()) for record in records)
    return text.getvalue()


def _cells(run: Record) -> Iterator[tuple[str, Any]]:
    for key, value in run.point.items():
        yield key, in_base_units(key, value)
    for name, field in run.stored_fields().items():
        if name == "warnings":
            yield name, " | ".join(run.warnings)
        elif name != "point" and not field.metadata["long"]:
            yield from _flat(name, run.get(name), name in ("parameters", "settings"))
    yield "explanation", sentence(run)


def _flat(key: str, value: Any, has_units: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _flat(f"{key}.{inner}", item, has_units)
    else:
        yield key, in_base_units(key, value) if has_units else value


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | Mapping):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, str) and (value[:1] in ("\t", "\r") or value.lstrip()[:1] in ("=", "+", "-", "@")):
        return f"'{value}"  # else a spreadsheet would run it as a formula
    return value
