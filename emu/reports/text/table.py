"""What a command prints: a table, with what all rows share above it and what limits each row below it."""

from __future__ import annotations

from collections.abc import Iterator
from textwrap import fill

from emu.reports import columns, sentences, winners
from emu.reports.cells import Column, aligned, show
from emu.reports.messages import by_rows
from emu.results import Record, Runs

MAX_SENTENCES = 24  # more would push the table off the screen
_MAX_PROFILES, _PROFILE_LINES = 3, 5
_WIDTH = 115  # of a sentence's lines


def as_text(runs: Runs) -> str:
    table = columns.table(runs)
    if runs.command == "tune":
        below = _advice(runs)
    elif runs.command == "diagnose":
        below = [
            f"{fill(text, _WIDTH)}\n   {options}".rstrip() for text, options in sentences.diagnosis(runs)
        ]
    elif sum(map(bool, said := list(map(sentences.sentence, runs)))) <= MAX_SENTENCES:
        below = [_numbered(said), *_profiles(runs)]
    else:
        if any(run.get("limited_by") for run in runs):
            table.append(Column("limited by", [show(run.get("limited_by")) for run in runs]))
        below = ["Add --html FILE or --csv FILE for a sentence on what limits each run."]
    faults = "\n".join(by_rows(runs, sentences.fault_notes))
    return "\n\n".join(filter(None, ("\n".join(sentences.preamble(runs)), aligned(table), *below, faults)))


def _profiles(runs: Runs) -> Iterator[str]:
    for number, run in enumerate(runs if len(runs) <= _MAX_PROFILES else (), 1):
        if table := columns.profile(run, _PROFILE_LINES):
            row = f" in row {number}" if len(runs) > 1 else ""
            yield f"The lines that cost the average rank most{row}:\n\n{aligned(table)}"


def _advice(runs: Runs) -> list[str]:
    """The paragraphs under the table of `emu tune`."""
    paragraphs, tuned = [], list(map(_parameters, runs))
    if sum(map(bool, tuned)) > MAX_SENTENCES:
        paragraphs.append("Add --html FILE or --csv FILE for the parameters of each winner.")
    elif any(tuned):
        paragraphs += ["The winners' parameters:", _numbered(tuned)]
    if ranges := winners.ranges(runs):
        paragraphs += ["Which algorithm to use:", aligned(ranges)]
    if runs and all(contest and not contest.runner_up for contest in map(winners.Contest.of, runs)):
        paragraphs.append('Only one algorithm competed. To enter the others, add "auto" to `algorithm`.')
    return paragraphs


def _parameters(run: Record) -> str:
    """Empty if the table already has them all."""
    given = {key: value for key, value in (run.get("parameters") or {}).items() if value is not None}
    text, contest = f"{show(run.get('algorithm'))}({show(given)})", winners.Contest.of(run)
    return text if given and not run.error and not (contest and contest.winner == text) else ""


def _numbered(texts: list[str]) -> str:
    """One for each row of the table, but for those that are empty."""
    width = len(str(len(texts)))
    numbers = [f"{row:>{width}}  " if len(texts) > 1 else "" for row in range(1, len(texts) + 1)]
    return "\n".join(
        fill(text, _WIDTH, initial_indent=number, subsequent_indent=" " * len(number), break_on_hyphens=False)
        for number, text in zip(numbers, texts, strict=True)
        if text
    )
