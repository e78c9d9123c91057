"""Times the measured calls on trial machines, with the ordinary timer.

A long sweep of large schedules is timed at some of its sizes. The sizes between those take their critical
paths from their neighbours, so that every row is fitted and the fit still takes seconds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from math import log

import numpy as np

from emu.calibration.fit.paths import Path, path_of
from emu.calibration.fit.prices import Prices
from emu.calibration.fit.timings import Timing, seconds_as_measured
from emu.calibration.fit.trial import Trial
from emu.errors import DeadlockError
from emu.machine.model import Machine
from emu.planning.plan import Plan, context_for, make_plan
from emu.search.context import Choice
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs
from emu.timing.timeline import play

# Efforts are counted in operations, and not in seconds, so that every host makes the same fit.
THOROUGH, ROUGH = 800_000, 40_000  # for one round over all rows
_QUICK = 200_000
MAX_OPERATIONS = 4_000_000  # for one sweep. Past this, further sizes are left out.
_EFFORT_A_ROW = 2000
_FEWEST_ROWS = 4
_UNLIKE = log(1.6)  # neighbours that disagree by more about a size between them are not left to speak for it


@dataclass
class _Timed:
    """A row that the timer sees."""

    plan: Plan
    paths: list[Path]  # the critical ones so far, the latest last
    seconds: float = 0.0

    @property
    def effort(self) -> int:
        return _EFFORT_A_ROW + len(self.plan.schedule)


class Trials:
    """Measured rows, and the critical paths seen for each so far."""

    def __init__(
        self, rows: list[Timing], first: Trial, progress: Callable[[str], None], effort: int
    ) -> None:
        self._progress, self._trial = progress, first
        self._timed: dict[Timing, _Timed] = {}
        self._choices: dict[Timing, Choice] = {}
        sweeps: dict[object, list[Timing]] = defaultdict(list)
        for row in rows:
            sweeps[row.shape, row.call].append(row)
        runs = [run for sweep in sweeps.values() for run in self._time_ends(sweep)]
        self._between = self._time_middles(runs, effort)
        self.rows = sorted([*self._timed, *self._between])
        self.timed = np.array([row in self._timed for row in self.rows])
        self.measured = np.array([row.seconds for row in self.rows])
        self.prices = self._prices()
        self.is_quick = sum(timed.effort for timed in self._timed.values()) <= _QUICK

    def time(self, trial: Trial) -> np.ndarray:
        """What each row takes on this machine. It renews `prices`."""
        if trial is not self._trial:
            self._trial, self._choices = trial, {}
            for row in self._timed:
                self._time(row)
            self.prices = self._prices()
        seconds = self.prices.times(trial.values)
        seconds[self.timed] = [self._timed[row].seconds for row in self.rows if row in self._timed]
        return seconds

    def _time_ends(self, sweep: list[Timing]) -> list[list[Timing]]:
        """The runs of sizes for which the algorithm makes one choice, with both ends of each timed."""
        runs = [[sweep[0]]]
        for smaller, row in pairwise(sweep):
            if _method(self._choice(smaller)) != _method(self._choice(row)):
                runs.append([])
            runs[-1].append(row)
        operations = 0
        for done, row in enumerate(_coarse_to_fine(sorted({run[end] for run in runs for end in (0, -1)}))):
            if done < _FEWEST_ROWS or operations <= MAX_OPERATIONS:
                operations += self._time(row).effort
        return [run for run in runs if run[0] in self._timed and run[-1] in self._timed]

    def _time_middles(self, runs: list[list[Timing]], effort: int) -> dict[Timing, tuple[Timing, Timing]]:
        """Halve the runs while the effort lasts, the most doubtful first. Each row left gets two ends."""
        doubts = {tuple(run): self._doubt(run) for run in runs if len(run) > 2}
        spent = sum(timed.effort for timed in self._timed.values())
        while doubts:
            urgent = [run for run, doubt in doubts.items() if doubt > _UNLIKE and spent < MAX_OPERATIONS]
            affordable = [run for run in doubts if spent + self._timed[run[-1]].effort <= effort]
            if not (urgent or affordable):
                break
            run = max(
                urgent or affordable, key=lambda run: doubts[run] * len(run) / self._timed[run[-1]].effort
            )
            middle = len(run) // 2
            spent += self._time(run[middle]).effort
            del doubts[run]
            halves = run[: middle + 1], run[middle:]
            doubts |= {half: self._doubt(list(half)) for half in halves if len(half) > 2}
        return {row: (run[0], run[-1]) for run in doubts for row in run[1:-1]}

    def _doubt(self, run: list[Timing]) -> float:
        """How far the two ends disagree about the middle, in the log of its time."""
        middle = run[len(run) // 2]
        paths = [[self._resized(end, middle)] for end in (run[0], run[-1])]
        small, large = Prices(self._trial.figures, [middle] * 2, paths).times(self._trial.values)
        return abs(log(small / large))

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

    def _choice(self, row: Timing) -> Choice:
        if row not in self._choices:
            spec, machine = row.spec(), self._trial.machine(*row.shape)
            self._choices[row] = spec.algorithm.choose(context_for(spec, Conditions(machine, (), 0)))
        return self._choices[row]

    def _time(self, row: Timing) -> _Timed:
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
        return timed

    def _costs(self, row: Timing, machine: Machine) -> Costs:
        """A schedule is recorded again only if its algorithm may now write another."""
        choice, known = self._choice(row), self._timed.get(row)
        if known and choice.trusted and _settled(choice) == _settled(known.plan.choice):
            return known.plan.costs.on(machine)
        spec = row.spec()
        spec = replace(spec, algorithm=spec.algorithm.settled(choice))
        plan = make_plan(spec, Conditions(machine, (), 0), proved=False, folds=True)
        self._timed[row] = _Timed(plan, [])
        return plan.costs


def _settled(choice: Choice) -> str:
    return repr((choice.parameters, choice.plan))


def _method(choice: Choice) -> list[object]:
    """A choice without its numbers, such as chunks and channels, which change by degrees."""
    return [value for value in choice.parameters.values() if isinstance(value, str | bool)]


def _coarse_to_fine(rows: list[Timing]) -> list[Timing]:
    """The ends, then the middle, then the quarters: any first few cover the whole range."""
    last = len(rows) - 1
    return [rows[at] for at in sorted(range(len(rows)), key=lambda at: (0 < at < last, -(at & -at)))]
