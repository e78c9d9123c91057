"""Writes a result as any kind of report."""

from __future__ import annotations

from pathlib import Path

from emu.common.textfiles import write_bytes, write_text
from emu.errors import ScenarioError
from emu.results import Runs

FIGURES, TABLES = (".svg", ".pdf", ".png"), (".md", ".tex")
KINDS = (".json", ".csv", ".html", *FIGURES, *TABLES)


def check_kind(path: Path, kinds: tuple[str, ...]) -> str:
    """The kind of report that a file's name asks for."""
    if path.suffix.lower() not in kinds:
        raise ScenarioError(
            f"cannot write {path}: its name must end in {', '.join(kinds[:-1])} or {kinds[-1]}"
        )
    return path.suffix.lower()


def write_report(runs: Runs, path: Path, kind: str) -> list[str]:
    """Return what the report had to leave out."""
    notes = list[str]()
    if kind in FIGURES:
        from emu.reports.export.figure import as_figure

        contents, notes = as_figure(runs, kind)
        if contents:
            write_bytes(path, contents)
    elif kind in TABLES:
        from emu.reports.text import pivot

        write_text(path, (pivot.as_markdown if kind == ".md" else pivot.as_latex)(pivot.pivot(runs)))
    elif kind == ".html":
        from emu.reports.html.page import as_html

        write_text(path, as_html(runs))
    elif kind == ".csv":
        from emu.reports.export.spreadsheet import as_csv

        write_text(path, as_csv(runs))
    else:
        write_text(path, runs.to_json() + "\n")
    return notes
