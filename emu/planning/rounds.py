"""Times a long pipeline or ring only until it is steady, and lets the other rounds go at that pace.

Each trial is a whole call that lacks some rounds of its loops, so it fills and drains as the real one does.
Flows that share links often never fall into step. Such a schedule is not steady, and is timed whole.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import lcm
from typing import NamedTuple

import numpy as np

from emu.schedule.schedule import END, SEND, Loop
from emu.timing.costs import Costs
from emu.timing.events import ENDED
from emu.timing.locality import ages
from emu.timing.timeline import Timeline
from emu.timing.waits import walk

_STRIDE = 12  # rounds between trials: a pattern that repeats every 2, 3, 4 or 6 rounds fits into it
_FIRST_TRY, _LATER_TRIES = 3, 10  # all trials together may have one part in so many of the rounds
_AGREEMENT = 2e-5  # so strict that an unsteady schedule does not meet it by chance

Trial = Callable[[int], Timeline]  # times the call with so many rounds


class Rounds(NamedTuple):
    """What a schedule's loops offer."""

    count: int  # type: ignore[assignment]
    settled: int  # the fewest in which every part of the pipeline meets every other
    period: int = 1  # in a ring, the steps that take a block once past all the recorded ranks

    def trials(self) -> Iterator[range]:
        """The rounds of three trials, again and again with more, while that costs less than it saves."""
        stride, least, spent = lcm(_STRIDE, self.period), max(self.settled, _STRIDE), 0
        parts = _FIRST_TRY
        while True:
            first = least + (self.count - least) % stride
            spent += 3 * (first + stride)
            if spent * parts > self.count:
                return
            yield range(first, first + 3 * stride, stride)
            least, parts = 3 * least, _LATER_TRIES


def steady(rounds: Rounds, trial: Trial) -> Timeline | None:
    """The extended timeline, if three trials show that each further round adds the same."""
    for three in rounds.trials():
        timelines = [trial(kept) for kept in three]
        if not all(_like_loops(each, rounds.count, three[0]) and each.finished for each in timelines):
            return None
        found = replace(timelines[2], shorter=timelines[1], times=(rounds.count - three[2]) // three.step)
        if _in_line(timelines, found.times) and _nothing_overtakes(found) and _stays(timelines):
            return found
    return None


def may_fall_out_of_step(costs: Costs) -> bool:
    """In a ring whose messages meet on links, one longer block can upset all once it has gone round."""
    lengths = costs.schedule.count[costs.schedule.kind == SEND]
    if np.all(lengths == lengths[:1]):
        return False
    routes, capacity, links = costs.routes, costs.machine.capacity, costs.machine.network_links
    wanted = routes.load(routes.alone(capacity), len(capacity))
    return bool(np.any(wanted[:links] > (1 + _AGREEMENT) * capacity[:links]))


def _like_loops(timeline: Timeline, rounds: int, kept: int) -> bool:
    """Whether every loop was either cut as planned, or is too short to matter."""

    def fits(loop: Loop) -> bool:
        return abs(loop.rounds - rounds) <= 1 or loop.rounds <= min(kept, _STRIDE)

    schedule = timeline.costs.schedule
    paired = schedule.match[schedule.network_sends] >= 0
    return bool(paired.all()) and all(map(fits, schedule.loops))


def _in_line(timelines: list[Timeline], times: float) -> bool:
    """Whether the time, the work and the age of the data in the caches all grow by equal steps."""

    def figures(timeline: Timeline) -> list[float]:
        costs, schedule = timeline.costs, timeline.costs.schedule
        in_nodes = (schedule.in_all_laps(each).sum() for each in (costs.seconds, costs.memory))
        work = schedule.unrolled, *in_nodes, costs.of_messages(costs.link_bytes).sum()
        return [timeline.seconds, schedule.copies, *work, *ages(schedule)]

    first, second, third = np.array([figures(timeline) for timeline in timelines])
    bend, whole = third - 2 * second + first, third + times * (third - second)
    return bool(np.all(np.abs(bend) * times <= _AGREEMENT * whole))


def _nothing_overtakes(extended: Timeline) -> bool:
    """A slow link near a tree's root is hidden at first by the way to the deepest leaf."""

    def ends(timeline: Timeline) -> np.ndarray:
        costs, ended = timeline.costs, timeline.when[: len(timeline.costs.role), ENDED]
        flows = np.zeros(len(costs.routes))
        np.maximum.at(flows, costs.pair, ended[costs.schedule.network_sends])
        links = costs.link_load() / costs.machine.capacity
        return np.concatenate((ended[costs.schedule.kind == END], flows, costs.core_load(), links))

    assert extended.shorter
    before, after = ends(extended.shorter), ends(extended)
    if before.shape != after.shape:
        return False
    return bool((after + extended.times * (after - before)).max() <= (1 + _AGREEMENT) * extended.seconds)


def _stays(timelines: list[Timeline]) -> bool:
    """A critical path that moves on round a ring may come to a slow hop that no trial has reached."""
    if not any(loop.travels for loop in timelines[0].costs.schedule.loops):
        return True
    return (
        len({len(np.unique(each.costs.rank[each.costs.laps.ops(walk(each).worked)])) for each in timelines})
        == 1
    )
