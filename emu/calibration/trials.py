"""Times the measured calls on trial clusters, with the ordinary timer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, Protocol

import numpy as np

from emu.calibration.readers.measurements import OverRanks
from emu.calibration.selection import Call, Timing
from emu.errors import DeadlockError
from emu.machine.build import build
from emu.machine.model import Machine
from emu.numerics.precision import Precision
from emu.planning.plan import context_for, make_plan
from emu.scenario.call_spec import BYTES, CallSpec
from emu.scenario.cluster import ClusterSettings
from emu.schedule.collectives import COLLECTIVES, Goal
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs
from emu.timing.events import ENDED
from emu.timing.timeline import Timeline, play

# These write the same schedule at any rates, so it is recorded once. The rest are planned on each trial.
UNTUNED = (
    *(
        "ring",
        "recursive_doubling",
        "recursive_halving",
        "rabenseifner",
        "binomial_tree",
        "double_binary_tree",
    ),
    *("direct", "bruck", "pairwise", "scatter_all_gather", "mpich"),
)
# For each call on each layout. Past this, further sizes are left out, so that a huge run still takes seconds.
MAX_OPERATIONS = 4_000_000
_ROUGH_OPERATIONS = 200_000
_FEWEST_ROWS = 4


class Trial(Protocol):
    """A cluster with a value for every figure that a fit moves."""

    def cluster(self) -> Mapping[str, Any]:
        """As it would be written."""

    def path(self, timeline: Timeline, seconds: float) -> np.ndarray:
        """What a call on it waited for, if the benchmark would have given it these seconds."""

    def times(self, paths: np.ndarray) -> np.ndarray:
        """How long such paths, from any trial, take on this one."""


class Trials:
    """Measured rows, and the critical paths seen for each so far."""

    def __init__(
        self,
        rows: list[Timing],
        first: Trial,
        progress: Callable[[str], None],
        untuned: Collection[str] = UNTUNED,
        rough: bool = False,
    ) -> None:
        """If `rough` and the schedules are long, few rows are kept, and the paths stand in for the timer."""
        self._progress, self._untuned = progress, untuned
        self._recorded: dict[Timing, Costs] = {}
        self._scalable: dict[Hashable, tuple[int, Costs]] = {}
        self._paths: dict[Timing, list[np.ndarray]] = {}
        for machine, on_layout in _by_layout(rows, first):
            series: dict[Call, list[Timing]] = defaultdict(list)
            for row in on_layout:
                series[row.call].append(row)
            for sweep in series.values():
                operations = 0
                for done, row in enumerate(_coarse_to_fine(sweep)):
                    if done >= _FEWEST_ROWS and operations > (_ROUGH_OPERATIONS if rough else MAX_OPERATIONS):
                        break
                    costs = self._costs(row, machine)
                    operations += len(costs.schedule)
                    self._time(row, costs, first)
        self.rows = sorted(self._paths)
        self.rough = rough and len(self.rows) < len(rows)
        self.measured = np.array([row.seconds for row in self.rows])

    def time(self, model: Trial) -> np.ndarray:
        """What the timer gives for each row, on the cluster as it would be written."""
        if self.rough:
            paths, firsts = self.paths()
            return np.maximum.reduceat(model.times(paths), firsts)
        return np.array(
            [
                self._time(row, self._costs(row, machine), model)
                for machine, rows in _by_layout(self.rows, model)
                for row in rows
            ]
        )

    def paths(self) -> tuple[np.ndarray, np.ndarray]:
        """Every path, row after row, and where each row's begin. A row takes as long as its longest."""
        each = [self._paths[row] for row in self.rows]
        return np.concatenate(each), np.cumsum([0, *map(len, each[:-1])])

    def _costs(self, row: Timing, machine: Machine) -> Costs:
        self._progress(f"{row.call} on {row.nodes} × {row.ranks_per_node} ranks")
        if row in self._recorded:
            return self._recorded[row].on(machine)
        spec, conditions = _spec(row, machine.layout.ranks), Conditions(machine, (), 0)
        if not (spec.algorithm.built_in and spec.algorithm.name in self._untuned):
            return make_plan(spec, conditions, proved=False, folds=True).costs
        shape = _shape_of_schedule(row, spec, conditions)
        if shape in self._scalable:
            size, costs = self._scalable[shape]
            scaled = replace(costs.schedule, fill=costs.schedule.fill * row.size / size)
            vars(scaled)["match"] = costs.schedule.match  # which is slow to work out, and the same
            costs = replace(costs, schedule=scaled, payload=costs.payload * (row.size / size)).on(machine)
        else:
            costs = make_plan(spec, conditions, proved=False, folds=True).costs
            self._scalable[shape] = row.size, costs
        self._recorded[row] = costs
        return costs

    def _time(self, row: Timing, costs: Costs, model: Trial) -> float:
        timeline = play(costs, Conditions(costs.machine, (), 0))
        if not timeline.finished:
            raise DeadlockError(f"{row.call} never finishes on {row.nodes} nodes")
        # An old path that is longer than the truth belongs to another sharing of links, or another tuning.
        seconds, old = seconds_over_ranks(timeline, row.over_ranks), self._paths.get(row)
        kept = np.array(old)[model.times(np.array(old)) < 0.998 * seconds] if old else ()
        # The mean rank is taken to wait for a share of what the last one does. Each round renews the share.
        self._paths[row] = [*kept, model.path(timeline, seconds)]
        return seconds


def seconds_over_ranks(timeline: Timeline, over_ranks: OverRanks) -> float:
    """A call's time as the benchmark took it: the slowest rank's, or the mean of all ranks' own."""
    if over_ranks == "slowest":
        return timeline.seconds
    schedule = timeline.costs.schedule
    ends = np.maximum.reduceat(timeline.when[:, ENDED], schedule.first_op[schedule.recorded])
    return float(ends.mean() - timeline.start)


def _spec(row: Timing, ranks: int) -> CallSpec:
    call = row.call
    if call.peer:
        return CallSpec.message(0, call.peer, max(row.size, 1))
    collective = COLLECTIVES[call.collective]
    if collective.name == "barrier":
        return CallSpec(Goal(collective, ranks, 1), BYTES, call.found(), range(ranks))
    precision = Precision.of(call.dtype, call.op)
    goal = Goal(collective, ranks, row.size // precision.item_bytes)
    return CallSpec(goal, precision, call.found(), range(ranks))


def _shape_of_schedule(row: Timing, spec: CallSpec, conditions: Conditions) -> Hashable:
    """Equal for rows whose schedules differ only in the length of their equal blocks."""
    algorithm, goal = spec.algorithm, spec.goal
    in_blocks = (goal.collective.has_blocks and algorithm.name in UNTUNED) or algorithm.name == "ring"
    if not in_blocks or goal.count % goal.ranks:
        return row
    return row[:2], row.call, repr(algorithm.choose(context_for(spec, conditions)).parameters)


def _by_layout(rows: list[Timing], model: Trial) -> Iterator[tuple[Machine, list[Timing]]]:
    keys = model.cluster()
    for (nodes, ranks_per_node), group in groupby(rows, lambda row: row[:2]):
        settings = ClusterSettings.read({**keys, "nodes": nodes, "ranks_per_node": ranks_per_node}, "cluster")
        yield build(settings), list(group)


def _coarse_to_fine(rows: list[Timing]) -> list[Timing]:
    """The ends, then the middle, then the quarters: any first few cover the whole range."""
    last = len(rows) - 1
    return [rows[at] for at in sorted(range(len(rows)), key=lambda at: (0 < at < last, -(at & -at)))]
