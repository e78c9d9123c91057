"""Calls an algorithm once for each rank, and returns the schedule that it wrote."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from emu.errors import CapacityError, EmuError, ScenarioError
from emu.schedule import schedule as ops
from emu.schedule.collectives import Goal
from emu.schedule.group import Group
from emu.schedule.layout import Layout
from emu.schedule.members import Members
from emu.schedule.phases import double, fold
from emu.schedule.recorder import ALL_BUT_ONE, RankTooLongError, Recorder
from emu.schedule.rolled import NotRolledError
from emu.schedule.schedule import Loop, Schedule
from emu.schedule.symmetry import Symmetry
from emu.schedule.user_code import explain
from emu.schedule.views import View

# Called as (world, data), with those of the collective's `arguments` that it has parameters for.
Writer = Callable[..., None]

MAX_OPERATIONS, MAX_PROVED_OPERATIONS = 40_000_000, 20_000_000
_ALWAYS_AFFORDED = 100_000  # operations: a few megabytes, and asking the system is slow
_SAMPLED_FROM = 32  # ranks
_FEW_SAMPLES, _SAMPLING_MARGIN = 24, 1.2
_WORTH_SAMPLING = 5_000_000  # operations: so many take seconds and a gigabyte, so a larger sample comes first
_GOLDEN = 0.6180339887  # its multiples fall evenly, and in step with no size of node


def record(
    write: Writer,
    layout: Layout,
    goal: Goal,
    *,
    statistics: int = 0,
    limit: int = MAX_OPERATIONS,
    symmetry: Symmetry | None = None,
    sites: bool = True,
    skipped: int = 0,
    rolls: bool = False,
    afforded: Callable[[], int] = lambda: MAX_OPERATIONS,
) -> Schedule:
    """Record `write`, after an all-reduce of that many `statistics` if there are any.

    With a `symmetry`, only its stand-ins are recorded. Without `sites`, operations lack their source lines.
    Each loop of over `skipped` rounds is recorded without so many of them. If it `rolls`, long loops
    are not written out, and `NotRolledError` says that they must be. `afforded` gives the host's limit.
    """

    def most(operations: int) -> int:
        return limit if operations <= _ALWAYS_AFFORDED else min(limit, afforded())

    ranks: Sequence[int] = range(layout.ranks)
    if symmetry:
        ranks = [rank for node in sorted(symmetry.nodes[:, 0].tolist()) for rank in layout.ranks_of(node)]
    if len(ranks) >= _SAMPLED_FROM:  # refuse a hopeless schedule before it has filled the memory
        trial = partial(Recorder, layout, False, skipped=skipped, rolls=rolls)
        operations = _sampled(write, trial(3 * limit // len(ranks)), goal, statistics, ranks, _FEW_SAMPLES)
        if _WORTH_SAMPLING < operations <= _SAMPLING_MARGIN * most(operations):
            operations = _sampled(write, trial(), goal, statistics, ranks, len(ranks))
        if operations > _SAMPLING_MARGIN * most(operations):
            raise _too_large(f"over {operations:,}", most(operations))
    call = _Recording(write, Recorder(layout, sites, skipped=skipped, rolls=rolls), goal, statistics, ranks)
    for done, rank in enumerate(ranks, 1):
        call.write_rank(rank)
        if (operations := len(call.recorder)) > most(operations):
            raise _too_large(f"about {operations * len(ranks) // done:,}", most(operations))
    schedule = call.recorder.finish(goal, range(len(ranks), len(ranks) * (1 + bool(statistics))), symmetry)
    schedule = replace(schedule, writer=getattr(getattr(write, "func", write), "__name__", ""))
    if schedule.rolled:
        schedule.rolled.check_pairs(schedule.rank, schedule.match)
    return schedule


def usual_operations(write: Writer, layout: Layout, goal: Goal) -> int:
    """About how many `record` would give, and rather fewer, found from a few ranks."""
    return _sampled(write, Recorder(layout, False), goal, 0, range(layout.ranks), _FEW_SAMPLES)


def _sampled(
    write: Writer, recorder: Recorder, goal: Goal, statistics: int, ranks: Sequence[int], most_samples: int
) -> int:
    """The operations of all `ranks`, judged by at most one in 64."""
    spots = np.arange(1, min(max(len(ranks) // 64, 3), most_samples) + 1) * _GOLDEN % 1
    sample = [ranks[at] for at in sorted({int(spot * len(ranks)) for spot in spots})]
    counts = sorted(map(_Recording(write, recorder, goal, statistics, sample).at_least, sample))
    # A root or a leader has more. A small sample cannot tell how rare they are.
    usual = counts[: max(2 * len(sample) // 3, len(sample) - _FEW_SAMPLES // 3, 1)]
    return sum(usual) * len(ranks) // len(usual)


def longest_loop(write: Writer, layout: Layout, goal: Goal) -> Loop:
    """Of the first rank and the last, found without recording its rounds."""
    ranks = sorted({0, layout.ranks - 1})
    call = _Recording(write, Recorder(layout, False, skipped=ALL_BUT_ONE), goal, 0, ranks)
    for rank in ranks:
        call.write_rank(rank)
    return max(call.recorder.loops, default=Loop(0, travels=False))


def _too_large(operations: str, limit: int) -> CapacityError:
    cure = "Use fewer ranks, larger chunks, or an algorithm with fewer messages"
    if limit < MAX_OPERATIONS:
        cure += f"; `emu predict` times up to {MAX_OPERATIONS:,} where it needs no proof"
    return CapacityError(f"the schedule needs {operations} operations, and the limit is {limit:,}. {cure}.")


class _Recording:
    def __init__(
        self, write: Writer, recorder: Recorder, goal: Goal, statistics: int, ranks: Sequence[int]
    ) -> None:
        self.write, self.goal, self.statistics = write, goal, statistics
        self.arguments = inspect.signature(write).parameters.keys() & goal.collective.arguments
        if goal.counts is not None and not self.arguments - {"root"}:
            needed = goal.collective.arguments[-1]
            raise ScenarioError(f"the counts differ by rank, so the algorithm needs a parameter `{needed}`")
        self.recorder, self.members = recorder, Members(recorder.layout.node_of, range(recorder.layout.ranks))
        for name, count in (("data", goal.elements), ("statistics", statistics))[: 1 + bool(statistics)]:
            for rank in ranks:
                recorder.buffer(rank, name, recorder.node_of[rank], name, count)

    def _own(self, rank: int, name: str, count: int) -> View:
        return View(self.recorder.buffer(rank, name, self.recorder.node_of[rank], name, count), 0, count)

    def at_least(self, rank: int) -> int:
        """A rank's operations, counted until they are too many."""
        try:
            return self.write_rank(rank)
        except RankTooLongError as error:
            self.recorder.open_lanes.clear()
            return error.operations

    def write_rank(self, rank: int) -> int:
        """Record one rank, and return how many operations it has."""
        recorder, members, data = self.recorder, self.members, self._own(rank, "data", self.goal.elements)
        before = len(recorder)
        world = Group(recorder, members, rank, recorder.begin_rank())
        world._record(ops.BEGIN, rank, 0)
        if self.statistics:
            figures = self._own(rank, "statistics", self.statistics)
            world._record(ops.MEASURE, rank, 0, figures.count, figures.buffer)
            fold(world, figures, double)
        world._record(ops.LOAD, rank, 0, data.count, data.buffer)
        try:
            self.write(world, data, **{name: self.goal.argument(name, data) for name in self.arguments})
        except (EmuError, NotRolledError):
            raise
        except (Exception, SystemExit) as error:
            raise explain(error, f"while writing rank {rank}'s schedule") from error
        world.join(*(Group(recorder, members, rank, lane) for lane in sorted(recorder.open_lanes)))
        world._record(ops.END, rank, 0, data.count, data.buffer)
        return len(recorder) - before
