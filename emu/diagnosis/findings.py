"""Where a log falls short of its machine, in words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise
from math import ceil

from emu.calibration.fit.sampling import sweeps_of
from emu.calibration.fit.timings import Timing
from emu.common.units import show_size, show_time
from emu.reports.cells import span
from emu.results import Result

Results = Mapping[Timing, Result]

_SEVERAL = 3  # neighbouring sizes. Fewer may be a stray run, or a change of algorithm that comes late.
_CLIFF = 1.5  # times what the larger size explains


def ratio(row: Timing, results: Results) -> float:
    """Of the measured time to the expected one."""
    return row.seconds / (results[row].time_s or row.seconds)


def short_runs(results: Results) -> list[list[Timing]]:
    """Each stretch of neighbouring sizes that are all above their ranges."""
    found = []
    for sweep in sweeps_of(list(results)):
        several = min(_SEVERAL, max(2, ceil(len(sweep) / 3)))
        for is_above, rows in groupby(sweep, lambda row: row.seconds > (results[row].range_s or [0, 0])[1]):
            run = list(rows)
            if is_above and len(run) >= (2 if run[-1] == sweep[-1] else several):
                found.append(run)
    return found


def findings(short: list[list[Timing]], results: Results) -> Iterator[str]:
    for run in short:
        ratios = sorted(ratio(row, results) for row in run)
        yield (
            f"{_name(run[0])} falls short from {show_size(run[0].size)} to {show_size(run[-1].size)}: "
            f"it takes {span(f'{ratios[0]:.1f}', f'{ratios[-1]:.1f}')} times as long as expected."
        )
    for sweep in sweeps_of(list(results)):
        for before, after in pairwise(sweep):
            is_steep = after.seconds / before.seconds > _CLIFF * after.size / max(before.size, 1)
            is_unexpected = ratio(after, results) > _CLIFF * max(ratio(before, results), 1)
            if is_steep and is_unexpected:
                yield (
                    f"{_name(after)} has a cliff between {show_size(before.size)} and "
                    f"{show_size(after.size)}, from {show_time(before.seconds)} to "
                    f"{show_time(after.seconds)}. A library often changes its method there: try forcing "
                    "the one that it had before."
                )


def _name(row: Timing) -> str:
    return f"{str(row.call)[0].upper()}{str(row.call)[1:]} on {row.nodes} × {row.ranks_per_node} ranks"
