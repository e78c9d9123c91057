"""Tries the usual defects on a few rows of the logs, and ranks those that explain them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import expm1, inf, log, log2
from typing import NamedTuple

import numpy as np

from emu.calibration.fit.sampling import sweeps_of
from emu.calibration.fit.timings import Timing, seconds_as_measured
from emu.diagnosis.defects import Change, Defect, usual_defects
from emu.diagnosis.expected import Expected
from emu.diagnosis.findings import ratio
from emu.diagnosis.subject import Subject
from emu.errors import CapacityError, ScenarioError
from emu.planning.choosing import context_for, make_plan
from emu.results.parts import Cause
from emu.timing.timeline import play

_EFFORT = 100_000  # for the rows on which each defect is tried, beyond the worst one
_A_ROW, _A_RANK = 3000, 100  # what building a machine, and recording each of its ranks, add to a row
_MOST_OPERATIONS = 2_000_000  # of one of them
_TRIES, _CLOSE = 3, 0.06  # at how bad a defect is
_EXPLAINS = 0.6  # the share of a shortfall that a cause may leave
_ALIKE = 0.03  # misfits that differ by less are within a benchmark's scatter
_UNROUND, _LESS_LIKELY = 0.01, 0.001  # what a defect's misfit is charged for those
_SUSPECT, _EXACT = 1.15, 0.05  # a row that is slow but inside its range, and a misfit that still explains it


class Explanation(NamedTuple):
    change: Change
    test: str
    misfit: float  # the typical error in the log of the time
    doubt: float  # that, and how unlikely the defect is
    is_alike: bool = False  # whether it is as good as the best, but for a benchmark's scatter

    def cause(self) -> Cause:
        text = f"{self.change.text} {self.test}"
        return {"text": text, "set": self.change.keys, "misfit": round(expm1(self.misfit), 4)}


def causes_of(
    subject: Subject, expected: Expected, short: list[list[Timing]], progress: Callable[[str], None]
) -> list[Explanation]:
    """Best first. Inside the ranges, only a defect without degrees that matches to the noise counts."""
    rows = list(expected.results)
    # What a defect does to a rate lasts to the end of a sweep. A bump before that is mostly the library's.
    ends = {sweep[-1] for sweep in sweeps_of(rows)}
    suspects = [row for run in [run for run in short if run[-1] in ends] or short for row in run]
    slow = [row for row in rows if ratio(row, expected.results) > _SUSPECT]
    if not (suspects := suspects or (slow if len(slow) > 1 else [])):
        return []
    worst = _cheapest_of_the_worst(suspects, expected)
    probes = _probes(worst, rows, expected)
    # A defect must remove most of the suspects' errors, and pays for any that it adds to the other rows.
    errors = [log(ratio(row, expected.results)) * (_EXPLAINS if row in suspects else 1) for row in probes]
    most = _misfit(errors) if short else min(_misfit(errors), _EXACT)
    largest = max(subject.rows, key=lambda row: row.shape)
    counts = sorted({row.nodes for row in subject.rows})
    defects = usual_defects(subject.setting(largest).machine, subject.tables.get("faults", []), counts)
    found = []
    for order, defect in enumerate(each for each in defects if short or each.most == 1):
        with suppress(ScenarioError, CapacityError):  # this machine cannot have it, or not on every shape
            trial = _Trial(subject, expected, progress)
            if defect.delays and trial.seconds(probes[1], defect.change(1)) > 2 * probes[1].seconds:
                continue
            change = defect.change(factor := trial.how_bad(defect, worst, probes[1]))
            if (misfit := trial.misfit(change, probes, most)) <= most:
                doubt = misfit + order * _LESS_LIKELY + (_UNROUND if log2(factor) % 1 else 0)
                found.append(Explanation(change, defect.test, misfit, doubt))
    best = {each.test: each for each in sorted(found, key=lambda each: -each.doubt)}.values()  # of each kind
    least = min((each.doubt for each in best), default=0)
    return [
        each._replace(is_alike=each.doubt <= least + _ALIKE)
        for each in sorted(best, key=lambda each: each.doubt)
    ]


def verdict(short: list[list[Timing]], found: list[Explanation]) -> list[str]:
    if not found:
        if not short:
            return ["The machine looks sound: no stretch of sizes is above its likely time."]
        return [
            "None of the usual defects explains this. The library may have chosen a poor algorithm, or the "
            "scenario may not be this machine's. emu calibrate fits a scenario to what was measured."
        ]
    lines = (
        []
        if short
        else ["No stretch of sizes is above its likely time, but one defect matches the logs closely."]
    )
    if (alike := sum(each.is_alike for each in found)) > 1:
        lines.append(
            f"The first {alike} causes explain it alike. Each names a run that tells it from the others."
        )
    return [*lines, "These changes to the machine would explain it, the best first:"]


class _Trial:
    """Times rows on a machine with one defect."""

    def __init__(self, subject: Subject, expected: Expected, progress: Callable[[str], None]) -> None:
        self._subject, self._expected, self._progress = subject, expected, progress
        self._known: dict[tuple[Timing, str], float] = {}

    def seconds(self, row: Timing, change: Change) -> float:
        if (key := (row, repr(change.keys))) not in self._known:
            self._progress(f"{row.call} with another {', '.join(change.keys)}")
            spec, conditions = (
                replace(row.spec(), repeats=1),
                self._subject.setting(row, change.keys).conditions(),
            )
            if row.call.streamed:
                timeline = play(make_plan(spec, conditions, proved=False).costs, conditions)
                self._known[key] = seconds_as_measured(timeline, row)
            else:
                context = context_for(spec, conditions)
                self._known[key] = context.time(spec.algorithm.choose(context), _MOST_OPERATIONS, inf)
        return self._known[key]

    def misfit(self, change: Change, rows: list[Timing], most: float) -> float:
        """It stops as soon as that is sure to be above `most`."""
        errors = [0.0] * len(rows)
        for at, row in enumerate(rows):
            if _misfit(errors) <= most:
                errors[at] = log(row.seconds / self.seconds(row, change))
        return _misfit(errors)

    def how_bad(self, defect: Defect, row: Timing, shortest: Timing) -> float:
        """The factor with which it comes closest to this row. Delays stay, and the rest grows with it."""
        sound = self._expected.results[row].time_s or 0.0
        delays = min(self._expected.results[shortest].time_s or 0.0, sound / 2)
        factor, tried = (row.seconds - delays) / (sound - delays), dict[float, float]()
        for _ in range(_TRIES):
            if (factor := _rounded(min(max(factor, 1), defect.most))) in tried:
                break
            seconds = self.seconds(row, defect.change(factor))
            tried[factor] = log(seconds / row.seconds)
            milder, worse = ([each for each in tried if sign * tried[each] < 0] for sign in (1, -1))
            if abs(tried[factor]) < _CLOSE:
                break
            if milder and worse:
                low, high = max(milder), min(worse)
                factor = low * (high / low) ** (tried[low] / (tried[low] - tried[high]))
            elif seconds < (1 + _CLOSE) * sound:  # something else is still slower
                factor *= max(defect.lever, 3)
            else:
                factor *= (row.seconds - delays) / (seconds - delays)
        return min(tried, key=lambda factor: abs(tried[factor]))


def _rounded(factor: float) -> float:
    """Links come up at half their rate or their width, or at a quarter."""
    return (
        2.0 ** round(log2(factor))
        if abs(log2(factor) - round(log2(factor))) < 0.15
        else float(f"{factor:.2g}")
    )


def _cheapest_of_the_worst(rows: list[Timing], expected: Expected) -> Timing:
    """Long messages show how bad a defect is, if they fall short at all."""
    slower = {row: log(ratio(row, expected.results)) for row in rows}
    bound = [row for row in rows if expected.results[row].limited_by in ("bandwidth", "memory")] or rows
    worst = [row for row in bound if slower[row] >= 0.7 * max(slower[row] for row in bound)] or bound
    return min(worst, key=lambda row: (expected.results[row].operations or 0, -row.size))


def _probes(worst: Timing, rows: list[Timing], expected: Expected) -> list[Timing]:
    """The worst row; a long and the shortest one of each sweep; and then others, while the effort lasts."""
    costs = {row: _A_ROW + _A_RANK * row.ranks + (expected.results[row].operations or 0) for row in rows}
    sweeps = sweeps_of(rows)
    shortest = next(sweep[0] for sweep in sweeps if worst in sweep)
    longest = [
        max((row for row in sweep if costs[row] <= _EFFORT / 3), key=lambda row: row.size, default=sweep[0])
        for sweep in sweeps
        if worst not in sweep
    ]
    others = [row for sweep in sweeps for row in sweep[:0:-2]]
    probes, left = [worst, shortest], _EFFORT
    for row in (
        *sorted(longest, key=costs.__getitem__),
        *sorted(others, key=lambda row: (costs[row], -row.size)),
    ):
        if row not in probes and costs[row] <= left:
            probes.append(row)
            left -= costs[row]
    return probes


def _misfit(errors: list[float]) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))
