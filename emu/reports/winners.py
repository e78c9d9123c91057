"""What `emu tune` found: each point's contest, the ranges that one algorithm wins, and the map of winners."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from emu.reports.cells import ABSENT, Column, show, span
from emu.reports.settings import Setting, SweptSettings, grouped, phrases
from emu.results import Record, Runs

_ROUNDING = 1e-9


class Contest(NamedTuple):
    winner: str
    runner_up: str | None
    lead: float | None  # how much longer the runner-up takes, as a share of the winner's time
    tie: bool

    @classmethod
    def of(cls, run: Record) -> Contest | None:
        if not (rivals := run.get("rivals")):
            return None
        # The runner-up is another algorithm, and not the winner with other parameters.
        winner = rivals[0].get("algorithm", "")
        rivals = [rivals[0], *(rival for rival in rivals[1:] if rival.get("algorithm") != winner)]
        if len(rivals) == 1:
            return cls(show(rivals[0]["label"]), None, None, False)
        first, second = rivals[0]["time_s"], rivals[1]["time_s"]
        tie = bool(run.get("tie")) or second <= first * (1 + _ROUNDING)
        lead = max(second / first - 1, 0.0) if first else None
        return cls(show(rivals[0]["label"]), show(rivals[1]["label"]), lead, tie)

    @property
    def advice(self) -> str:
        """The same for a tie whichever of the two is ahead."""
        return f"tie: {' or '.join(sorted((self.winner, self.runner_up or '')))}" if self.tie else self.winner


def show_lead(lead: float) -> str:
    return f"{lead:.1%}" if lead < 0.0995 else f"{lead:.0%}"


def _axes(settings: SweptSettings) -> list[Setting]:
    """All that tells contests apart. Sizes come last, because ranges and maps run along the last."""
    found = ([settings.label] if len(set(settings.label.cells)) > 1 else []) + settings.independent
    return sorted(
        found, key=lambda each: (each.numbers is not None, each.title == "size", each.title == "nodes")
    )


def _in_order(rows: list[int], setting: Setting) -> list[int]:
    return sorted(rows, key=lambda row: (setting.numbers and setting.numbers[row]) or 0)


def ranges(runs: Runs) -> list[Column]:
    """Neighbouring points with the same winner, as one row. Empty if no quantity was swept."""
    axes, contests = _axes(SweptSettings.of(runs)), list(map(Contest.of, runs))
    if not axes or axes[-1].numbers is None or not any(contests):
        return []
    *others, along = axes
    advice = [contest.advice if contest else "none: the search failed" for contest in contests]
    stretches = [
        list(rows)
        for group in grouped(range(len(runs)), others)
        for _, rows in groupby(_in_order(group, along), advice.__getitem__)
    ]

    def leads(rows: list[int]) -> str:
        known = [contest.lead for row in rows if (contest := contests[row]) and contest.lead is not None]
        return span(show_lead(min(known)), show_lead(max(known))) if known else ABSENT

    margins = list(map(leads, stretches))
    return [
        *(each.column._replace(cells=[each.cells[rows[0]] for rows in stretches]) for each in others),
        Column(along.title, [span(along.cells[rows[0]], along.cells[rows[-1]]) for rows in stretches]),
        Column("winner", [advice[rows[0]] for rows in stretches]),
        *([Column("runner-up is slower by", margins, True)] if set(margins) != {ABSENT} else []),
    ]


class Square(NamedTuple):
    algorithm: str  # without its parameters: it decides the colour
    contest: Contest


class WinnerMap(NamedTuple):
    title: str
    across: Column
    down: Column
    squares: list[list[Square | None]]  # by rows


def maps(runs: Runs) -> list[WinnerMap]:
    """The winners over the last two quantities that were swept, with a map for each value of the rest."""
    axes, contests = _axes(SweptSettings.of(runs)), list(map(Contest.of, runs))
    if not axes or not any(contests):
        return []
    across, blank = axes.pop(), Setting("", [""] * len(runs))
    down = axes.pop() if axes and axes[-1].title != "collective" else blank
    found = []
    for rows in grouped(range(len(runs)), axes):
        xs, ys = (
            list(dict.fromkeys(each.cells[row] for row in _in_order(rows, each))) for each in (across, down)
        )
        squares = {
            (across.cells[row], down.cells[row]): Square(show(runs[row].get("algorithm")), contest)
            for row in rows
            if (contest := contests[row])
        }
        grid = [[squares.get((x, y)) for x in xs] for y in ys]
        found.append(
            WinnerMap(phrases(axes, rows[0]), Column(across.title, xs), Column(down.title, ys), grid)
        )
    return found


def algorithms_in(found: list[WinnerMap]) -> list[str]:
    squares = (square for each in found for row in each.squares for square in row)
    return list(dict.fromkeys(square.algorithm for square in squares if square))
