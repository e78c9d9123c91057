"""What the machine should take for each row of the logs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from emu.calibration.fit.sampling import Run, runs_of, sweeps_of
from emu.calibration.fit.timings import Timing, seconds_as_measured
from emu.calibration.trust import mark
from emu.diagnosis.subject import Subject
from emu.planning.choosing import context_for
from emu.planning.predict import new_result, predict
from emu.results import Result
from emu.search.context import Choice

_EFFORT = 400_000  # operations: if all rows together have fewer, each is timed
_LONG_PIPELINE = 160_000  # one with more has long been steady, so that its time grows in a straight line
_PLAIN_RANGE = 1.25  # where nothing else says how far a sound machine may be from its prediction


class Expected:
    """A prediction for each row. Where schedules are large, some are estimated from the nearest sizes."""

    def __init__(self, subject: Subject, progress: Callable[[str], None]) -> None:
        self._subject, self._progress, self._choices = subject, progress, dict[Timing, Choice]()
        self.results: dict[Timing, Result] = {}
        self.notes, timed = list(subject.notes), 0
        for sweep in sweeps_of(sorted(subject.rows, key=lambda row: (row.call, row.shape, row.size))):
            for run in runs_of(sweep, self._choice):
                known = self._time_some(run)
                self.results |= {row: known.get(row) or self._estimated(row, known) for row in run}
                timed += len(known)
        if timed < len(self.results):
            self.notes.append(
                f"To be quick, the timer saw {timed} of the {len(self.results)} rows. The others lie on "
                "straight lines through the nearest sizes that have the same algorithm."
            )

    def _time_some(self, run: Run) -> dict[Timing, Result]:
        known, last = {run[0]: self._timed(run[0])}, run[0]
        for row in run[1:]:
            growth, operations = row.size / max(last.size, 1), known[last].operations or 0
            if operations * len(self._subject.rows) > _EFFORT:
                if growth < (4 if row.size > 2**20 else 32) and row != run[-1]:
                    continue
                if operations * growth > _LONG_PIPELINE and _is_steady(list(known.values())):
                    break
            known[row], last = self._timed(row), row
        return known

    def _choice(self, row: Timing) -> Choice:
        if row not in self._choices:
            spec = row.spec()
            self._choices[row] = spec.algorithm.choose(
                context_for(spec, self._subject.setting(row).conditions())
            )
        return self._choices[row]

    def _timed(self, row: Timing) -> Result:
        self._progress(f"{row.call} on {row.nodes} × {row.ranks_per_node} ranks")
        setting, spec, result = self._subject.setting(row), row.spec(), self._new(row)
        spec = replace(spec, algorithm=spec.algorithm.settled(self._choice(row)))
        predict(result, spec, setting.conditions(), setting.point.run, row.call.streamed, most_advised=0)
        if "calibration" in setting.point.others and not row.call.peer:
            warnings = list(result.warnings)
            mark(result, setting.point, setting.machine)
            result.warnings = warnings  # the range says how far the row is from what was calibrated
        assert result.time_s is not None
        low, high = result.range_s or (result.time_s / _PLAIN_RANGE, result.time_s * _PLAIN_RANGE)
        share = seconds_as_measured(result.timelines.pop(), row) / result.time_s if row.call.streamed else 1
        return _with_times(result, row, share * np.array([result.time_s, low, high]))

    def _new(self, row: Timing) -> Result:
        setting = self._subject.setting(row)
        result = new_result(setting.machine, row.spec(), setting.point.run.seed, "virtual")
        result.measured_s, result.point = row.seconds, {"cluster.ranks_per_node": row.ranks_per_node}
        if row.call.peer:
            result.label = str(row.call)
        return result

    def _estimated(self, row: Timing, known: dict[Timing, Result]) -> Result:
        above = next((other for other in known if other.size > row.size), max(known))
        below = max(other for other in known if other.size < above.size)
        share = (row.size - below.size) / (above.size - below.size)
        small, large = (
            np.array([end.time_s, *(end.range_s or ()), end.operations])
            for end in (known[below], known[above])
        )
        *times, operations = small + share * (large - small)
        result = _with_times(self._new(row), row, np.array(times))
        result.parameters, result.operations = self._choice(row).parameters, max(round(operations), 0)
        result.limited_by, result.symmetry = known[above].limited_by, "estimated from the nearest sizes"
        return result


def _is_steady(results: list[Result]) -> bool:
    """Whether the bytes of the last two take most of their time."""
    return len(results) > 1 and (results[-1].time_s or 0) > 2 * (results[-2].time_s or 0)


def _with_times(result: Result, row: Timing, times: np.ndarray) -> Result:
    """`times` are the expected one, the least and the most."""
    result.predicted_s, *result.range_s = times.tolist()
    result.set_times([times.item(0)], row.spec().goal.bus_factor)
    return result
