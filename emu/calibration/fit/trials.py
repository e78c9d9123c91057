"""Times the measured calls on trial machines, with the ordinary timer.

A long sweep of large schedules is timed at some of its sizes. The sizes between those take their critical
paths from their neighbours, so that every row is fitted and the fit still takes seconds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import log

import numpy as np

from emu.calibration.fit.paths import Path, path_of
from emu.calibration.fit.prices import Prices
from emu.calibration.fit.sampling import EFFORT_A_ROW, Run, time_some
from emu.calibration.fit.timings import Timing, seconds_as_measured
from emu.calibration.fit.trial import Trial
from emu.errors import DeadlockError
from emu.machine.model import Machine
from emu.planning.choosing import context_for, make_plan
from emu.planning.plan import Plan
from emu.search.context import Choice
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs
from emu.timing.pricing import repriced
from emu.timing.timeline import play

THOROUGH, ROUGH, _QUICK = 800_000, 40_000, 200_000  # efforts of one round over all rows


@dataclass
class _Timed:
    """A row that the timer sees."""

    plan: Plan
    paths: list[Path]  # the critical ones so far, the latest last
    seconds: float = 0.0


class Trials:
    """Measured rows, and the critical paths seen for each so far."""

    def __init__(
        self, rows: list[Timing], first: Trial, progress: Callable[[str], None], effort: int
    ) -> None:
        self._progress, self._trial = progress, first
        self._timed: dict[Timing, _Timed] = {}
        self._choices: dict[Timing, Choice] = {}
        self._between = time_some(rows, self, effort)
        self.rows = sorted([*self._timed, *self._between])
        self.timed = np.array([row in self._timed for row in self.rows])
        self.measured = np.array([row.seconds for row in self.rows])
        self.prices = self._prices()
        self.is_quick = (
            sum(EFFORT_A_ROW + len(timed.plan.schedule) for timed in self._timed.values()) <= _QUICK
        )

    def time(self, trial: Trial) -> np.ndarray:
        """What each row takes on this machine. It renews `prices`."""
        if trial is not self._trial:
            self._trial, self._choices = trial, {}
            for row in self._timed:
                self.time_row(row)
            self.prices = self._prices()
        seconds = self.prices.times(trial.values)
        seconds[self.timed] = [self._timed[row].seconds for row in self.rows if row in self._timed]
        return seconds

    def doubt(self, run: Run) -> float:
        middle = run[len(run) // 2]
        paths = [[self._resized(end, middle)] for end in (run[0], run[-1])]
        small, large = Prices(self._trial.figures, [middle] * 2, paths).times(self._trial.values)
        # Schedules of different lengths differ in their chunks or channels, which change in steps.
        first, last = (len(self._timed[end].plan.schedule) for end in (run[0], run[-1]))
        return abs(log(small / large)) + abs(log(last / first)) / 3

    def _resized(self, timed: Timing, row: Timing) -> Path:
        return self._timed[timed].paths[-1].resized(max(row.size, 1) / max(timed.size, 1))

    def _prices(self) -> Prices:
        paths = []
        for row in self.rows:
            if row in self._timed:
                paths.append(self._timed[row].paths)
            else:
                below, above = self._between[row]
                share = log((row.size + 1) / (below.size + 1)) / log((above.size + 1) / (below.size + 1))
                paths.append([self._resized(below, row).mixed(self._resized(above, row), share)])
        return Prices(self._trial.figures, self.rows, paths)

    def choice(self, row: Timing) -> Choice:
        if row not in self._choices:
            spec, machine = row.spec(), self._trial.machine(*row.shape)
            self._choices[row] = spec.algorithm.choose(context_for(spec, Conditions(machine, (), 0)))
        return self._choices[row]

    def time_row(self, row: Timing) -> int:
        self._progress(f"{row.call} on {row.nodes} × {row.ranks_per_node} ranks")
        trial, machine = self._trial, self._trial.machine(*row.shape)
        timeline = play(self._costs(row, machine), Conditions(machine, (), 0))
        if not timeline.finished:
            raise DeadlockError(f"{row.call} never finishes on {row.nodes} nodes")
        timed = self._timed[row]
        timed.seconds = seconds_as_measured(timeline, row)
        paths = [*timed.paths, path_of(timeline, row, trial)]
        *old, new = Prices(trial.figures, [row] * len(paths), [[path] for path in paths]).times(trial.values)
        # An old path that is longer than the truth belongs to another sharing of links.
        timed.paths = [path for path, took in zip(paths, old, strict=False) if took < 0.998 * timed.seconds]
        # The mean rank is taken to wait for a share of what the last one does. Each round renews the share.
        timed.paths.append(paths[-1].scaled(timed.seconds / new))
        return len(timed.plan.schedule)

    def _costs(self, row: Timing, machine: Machine) -> Costs:
        """A schedule is recorded again only if its algorithm may now write another."""
        choice, known = self.choice(row), self._timed.get(row)
        if known and choice.trusted and _settled(choice) == _settled(known.plan.choice):
            return repriced(known.plan.costs, machine)
        spec = row.spec()
        spec = replace(spec, algorithm=spec.algorithm.settled(choice))
        plan = make_plan(spec, Conditions(machine, (), 0), proved=False, folds=True)
        self._timed[row] = _Timed(plan, [])
        return plan.costs


def _settled(choice: Choice) -> str:
    return repr((choice.parameters, choice.plan))
