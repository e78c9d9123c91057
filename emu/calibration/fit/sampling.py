"""Chooses the sizes of each sweep that the timer sees, where it would take too long to time them all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from math import log
from typing import Protocol

from emu.calibration.fit.timings import Timing
from emu.search.context import Choice

# Efforts are counted in operations, and not in seconds, so that every host gives the same answer.
MAX_OPERATIONS = 4_000_000  # for one sweep. Past this, further sizes are left out.
EFFORT_A_ROW = 2000
_FEWEST_ROWS = 4
_UNLIKE = log(1.6)  # neighbours that disagree by more about a size between them are not left to speak for it

Run = tuple[Timing, ...]  # neighbouring sizes, for which the algorithm makes one choice


class RowTimer(Protocol):
    def choice(self, row: Timing) -> Choice: ...

    def time_row(self, row: Timing) -> int:
        """Returns the operations of its schedule."""

    def doubt(self, run: Run) -> float:
        """How far its two ends, which are timed, disagree about its middle, in the log of the time."""


def sweeps_of(rows: list[Timing]) -> list[list[Timing]]:
    """Those of each call on each shape, in their order."""
    sweeps = defaultdict(list)
    for row in rows:
        sweeps[row.shape, row.call].append(row)
    return list(sweeps.values())


def runs_of(sweep: list[Timing], choice: Callable[[Timing], Choice]) -> list[Run]:
    return [tuple(run) for _, run in groupby(sweep, lambda row: _method(choice(row)))]


def time_some(rows: list[Timing], timer: RowTimer, effort: int) -> dict[Timing, tuple[Timing, Timing]]:
    """Times both ends of every run, and then halves the runs while the effort lasts, the most doubtful first.

    Returns each row that is left, with the timed rows below and above it.
    """
    spent: dict[Timing, int] = {}
    runs = [run for sweep in sweeps_of(rows) for run in _time_ends(sweep, timer, spent)]
    doubts = {run: timer.doubt(run) for run in runs if len(run) > 2}
    while doubts:
        total = sum(spent.values())
        urgent = [run for run, doubt in doubts.items() if doubt > _UNLIKE and total < MAX_OPERATIONS]
        affordable = [run for run in doubts if total + spent[run[-1]] <= effort]
        if not (urgent or affordable):
            break
        run = max(urgent or affordable, key=lambda run: doubts[run] * len(run) / spent[run[-1]])
        middle = len(run) // 2
        spent[run[middle]] = EFFORT_A_ROW + timer.time_row(run[middle])
        del doubts[run]
        doubts |= {half: timer.doubt(half) for half in (run[: middle + 1], run[middle:]) if len(half) > 2}
    return {row: (run[0], run[-1]) for run in doubts for row in run[1:-1]}


def _time_ends(sweep: list[Timing], timer: RowTimer, spent: dict[Timing, int]) -> list[Run]:
    runs, operations = runs_of(sweep, timer.choice), 0
    for done, row in enumerate(_coarse_to_fine(sorted({run[end] for run in runs for end in (0, -1)}))):
        if done < _FEWEST_ROWS or operations <= MAX_OPERATIONS:
            spent[row] = EFFORT_A_ROW + timer.time_row(row)
            operations += spent[row]
    return [run for run in runs if run[0] in spent and run[-1] in spent]


def _method(choice: Choice) -> list[object]:
    """A choice without its numbers, such as chunks and channels, which change by degrees."""
    return [value for value in choice.parameters.values() if isinstance(value, str | bool)]


def _coarse_to_fine(rows: list[Timing]) -> list[Timing]:
    """The ends, then the middle, then the quarters: any first few cover the whole range."""
    last = len(rows) - 1
    return [rows[at] for at in sorted(range(len(rows)), key=lambda at: (0 < at < last, -(at & -at)))]
