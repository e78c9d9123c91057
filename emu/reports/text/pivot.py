"""The table of `--table`: times laid out by what was swept, in Markdown or LaTeX."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

from emu.common.units import show_time
from emu.reports import columns, winners
from emu.reports.cells import ABSENT, Column
from emu.reports.sentences import preamble
from emu.reports.settings import Setting, SweptSettings, grouped, phrase
from emu.results import Record, Runs

MAX_COLUMNS = 8  # of times: more would not fit across a page
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[*`"},  # they would join the command before them
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "×": r"$\times$", "→": r"$\to$"},
}


class Pivot(NamedTuple):
    caption: str
    columns: list[Column]
    bold: frozenset[tuple[int, int]] = frozenset()  # as (row, column)


def pivot(runs: Runs) -> Pivot:
    """One setting runs across and the others run down. If none suits, it is the command's own table."""
    about, settings = "; ".join(preamble(runs)), SweptSettings.of(runs)
    if ranges := winners.ranges(runs):
        return Pivot(_caption("The fastest algorithm", about), ranges)
    axes = [each for each in (settings.label, *settings.independent) if len(set(each.cells)) > 1]
    timed = runs.command != "tune" and any(run.time_s is not None for run in runs)
    for across in axes if timed else ():  # algorithms are what people compare, so they are tried first
        down = sorted(
            (each for each in axes if each is not across), key=lambda each: each.title != "collective"
        )
        lines, width = _lines(runs, across, down), len(set(across.cells))
        mostly_full = 2 * len(runs) > len(lines) * width
        if down and mostly_full and width <= MAX_COLUMNS and across.title != "collective":
            return _times(runs, across, down, lines, about)
    table = [each for each in columns.table(runs) if each.title not in ("#", "busiest link")]
    return Pivot(_caption("Results", about), table or [Column("run", [])])


def _caption(what: str, about: str) -> str:
    return f"{what}: {about}." if about else f"{what}."


def _lines(runs: Runs, across: Setting, down: list[Setting]) -> list[dict[str, int]]:
    """For each line of the table, the row in each of its columns."""
    lines = []
    for rows in grouped(range(len(runs)), down):
        # Rows that no setting tells apart get lines of their own.
        for line in zip_longest(*grouped(rows, [across])):
            lines.append({across.cells[row]: row for row in line if row is not None})
    return lines


def _times(
    runs: Runs, across: Setting, down: list[Setting], lines: list[dict[str, int]], about: str
) -> Pivot:
    table = [each.column._replace(cells=[each.cells[min(line.values())] for line in lines]) for each in down]
    heads = list(dict.fromkeys(across.cells))
    for head in heads:
        title = head if across.title in ("algorithm", "run") else phrase(across.title, head)
        times = [_time(runs[line[head]]) if head in line else ABSENT for line in lines]
        table.append(Column(title or f"no {across.title}", times, True))
    if across.title != "algorithm":
        return Pivot(_caption("Time", about), table)
    bold = set()
    for at, line in enumerate(lines):
        sound = {head: runs[row].time_s for head, row in line.items() if _sound(runs[row])}
        fastest = [head for head in sound if sound[head] == min(sound.values()) and len(sound) > 1]
        bold |= {(at, len(down) + heads.index(head)) for head in fastest}
    return Pivot(_caption("Time, with the fastest of each row in bold", about), table, frozenset(bold))


def _sound(run: Record) -> bool:
    return run.status == "ok" and run.time_s is not None and not run.host_bound


def _time(run: Record) -> str:
    if run.time_s is None:
        return "failed" if run.error else ABSENT
    doubts = ([run.status] if run.status != "ok" else []) + (["host fell behind"] if run.host_bound else [])
    doubts += ["extrapolated"] if run.get("extrapolated") else []
    return show_time(run.time_s) + (f" ({', '.join(doubts)})" if doubts else "")


def _rows(table: Pivot, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The titles and then the cells, escaped and padded."""
    padded = []
    for at, (title, cells, numeric) in enumerate(table.columns):
        texts = [(bold if (row, at) in table.bold else "%s") % escape(cell) for row, cell in enumerate(cells)]
        width = max(4, *map(len, texts := [escape(title), *texts]))
        padded.append([text.rjust(width) if numeric else text.ljust(width) for text in texts])
    return list(map(list, zip(*padded, strict=True)))


def as_markdown(table: Pivot) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    titles, *rows = _rows(table, escape, "**%s**")
    rule = [
        "-" * (len(title) - 1) + "-:"[each.numeric] for title, each in zip(titles, table.columns, strict=True)
    ]
    lines = "".join(f"| {' | '.join(row)} |\n" for row in (titles, rule, *rows))
    return f"{escape(table.caption)}\n\n{lines}"


def as_latex(table: Pivot) -> str:
    """A bare tabular, to be `\\input` into a float that has the paper's own caption."""

    def escape(text: str) -> str:
        text = re.sub(r"-(?=-)", "-{}", "".join(_LATEX.get(character, character) for character in text))
        return re.sub(r"(?<=\d) us\b", r" $\\mu$s", text)

    titles, *rows = (f"  {' & '.join(row)} \\\\" for row in _rows(table, escape, "\\textbf{%s}"))
    alignment = "".join("lr"[each.numeric] for each in table.columns)
    body = ["  \\toprule", titles, "  \\midrule", *rows, "  \\bottomrule"]
    comments = [f"% {escape(table.caption)}", "% It needs the package booktabs."]
    return "\n".join([*comments, f"\\begin{{tabular}}{{{alignment}}}", *body, "\\end{tabular}\n"])
