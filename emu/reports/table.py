"""The table that a command prints. It is plain text, so no figure is ever cut or wrapped."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from emu.reports import columns
from emu.reports.columns import Column, printable

MAX_SENTENCES = 24  # more would push the table off the screen


def print_table(stored: Mapping[str, Any], heading: str) -> None:
    print(as_text(stored, heading), flush=True)


def as_text(stored: Mapping[str, Any], heading: str = "") -> str:
    runs, table = stored["runs"], columns.table(stored)
    explained = [run for run in runs if run.get("explanation")]
    brief = len(explained) > MAX_SENTENCES
    if brief and any(run.get("limited_by") for run in runs):
        table.append(Column("limited by", [columns.show(run.get("limited_by")) for run in runs]))
    notes = []
    for number, run in enumerate(runs, 1):
        texts = [] if brief or not run.get("explanation") else [printable(run["explanation"])]
        lead = f"{number:>{len(str(len(runs)))}}  " * (len(runs) > 1)
        notes += [lead + text for text in texts + columns.fault_notes(run)]
    if brief:
        notes.append("--html, --csv and --json have a sentence for each run on what limits it.")
    above = "\n".join(filter(None, (printable(heading), columns.common(stored))))
    return "\n\n".join(filter(None, (above, aligned(table), "\n".join(notes))))


def aligned(table: list[Column]) -> str:
    padded = []
    for title, cells, numeric in table:
        width = max(map(len, [title, *cells]))
        padded.append([text.rjust(width) if numeric else text.ljust(width) for text in (title, *cells)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))
