"""The errors, warnings and unmet expectations of a result, as lines for standard error."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from emu.reports.cells import printable
from emu.results import Record, Runs
from emu.scenario.expect import describe


def messages(runs: Runs) -> list[str]:
    found: dict[tuple[str, str], list[int]] = defaultdict(list)
    for number, run in enumerate(runs, 1):
        for message in dict.fromkeys(_messages(run)):
            found[message].append(number)
    return [
        printable(f"{kind}: {_where(runs, rows)}{text}", keep="\n\t") for (kind, text), rows in found.items()
    ]


def by_rows(runs: Runs, read: Callable[[Record], Iterable[str]]) -> list[str]:
    """Each text once, with the rows that it is about."""
    found = defaultdict(list)
    for number, run in enumerate(runs, 1):
        for text in dict.fromkeys(read(run)):
            found[text].append(number)
    return [printable(_where(runs, rows) + text) for text, rows in found.items()]


def _messages(run: Record) -> Iterable[tuple[str, str]]:
    if run.error:
        yield "expected failure" if run.status == "expected_failure" else "error", run.error["message"]
    for warning in run.warnings:
        yield "warning", warning
    for outcome in run.expectations:
        if outcome["status"] != "met":
            yield "error" if outcome["status"] == "unmet" else "note", describe(outcome)


def _where(runs: Runs, rows: list[int]) -> str:
    if len(rows) == len(runs):
        return ""
    if len(rows) == 1:
        return f"row {rows[0]} ({runs[rows[0] - 1].label}): "
    return f"rows {', '.join(map(str, rows[:6]))}{', ...' if len(rows) > 6 else ''}: "
