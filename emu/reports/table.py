"""The table that a command prints. It is plain text, so no figure is ever cut or wrapped."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from emu.reports import columns
from emu.reports.columns import Column, printable
from emu.reports.messages import by_rows

MAX_SENTENCES = 24  # more would push the table off the screen


def as_text(stored: Mapping[str, Any]) -> str:
    runs, table = stored["runs"], columns.table(stored)
    sentences = list(map(columns.sentence, runs))
    brief = sum(map(bool, sentences)) > MAX_SENTENCES
    if brief and any(run.get("limited_by") for run in runs):
        table.append(Column("limited by", [columns.show(run.get("limited_by")) for run in runs]))
    notes = ["--html and --csv have a sentence for each run on what limits it."]
    if not brief:
        numbers = table[0].cells if len(runs) > 1 else [""] * len(runs)
        notes = [
            f"{number:>{len(numbers[-1])}}{'  ' * bool(number)}{text}"
            for number, text in zip(numbers, sentences, strict=True)
            if text
        ]
    notes += by_rows(runs, columns.fault_notes)
    above = "\n".join(filter(None, (printable(stored.get("heading") or ""), columns.common(stored))))
    return "\n\n".join(filter(None, (above, aligned(table), "\n".join(notes))))


def aligned(table: list[Column]) -> str:
    padded = []
    for title, cells, numeric in table:
        width = max(map(len, [title, *cells]))
        padded.append([text.rjust(width) if numeric else text.ljust(width) for text in (title, *cells)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))
