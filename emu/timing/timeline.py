"""Times one call that all ranks come to together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import TypeVar
from weakref import WeakSet

import numpy as np

from emu.common.units import show_time
from emu.errors import CapacityError
from emu.machine.model import Machine
from emu.schedule.schedule import BEGIN, END, SEND
from emu.timing.conditions import Conditions, Planted
from emu.timing.costs import Costs
from emu.timing.events import ENDED, MOVED
from emu.timing.timer import Timer

Amount = TypeVar("Amount", float, np.ndarray)

MAX_CHANGES = 200_000
_checked: WeakSet[Costs] = WeakSet()


@dataclass(frozen=True, eq=False)
class Timeline:
    """What the timer saw of one call."""

    costs: Costs
    start: float
    entries: list[float]  # when each rank entered
    when: np.ndarray  # the moments that `events` names, or -1: per operation, and then as `costs.laps` says
    latency: np.ndarray  # per message between nodes, jitter included
    held_by: np.ndarray  # per operation, as the timer gives it
    stopped_by: Planted | None = None  # the fault that kept it from finishing
    corrupted: tuple[int, ...] = ()  # sends in which a bit is flipped
    conditions: Conditions | None = None  # the faults and link rates that it met
    # Where loops lack rounds: the call with still fewer, and how often the difference is missing.
    shorter: Timeline | None = None
    times: float = 0

    @property
    def finished(self) -> bool:
        return bool(np.all(self.when[self.costs.timed(END), ENDED] >= 0))

    @cached_property
    def last(self) -> int:
        """The first of the operations that end last."""
        ended = self.when[: len(self.costs.role), ENDED]
        return int(np.argmax(ended == ended.max()))  # its own argmax would copy the column

    @property
    def seconds(self) -> float:
        """Of the whole call."""
        timed = float(self.when[self.last, ENDED] - self.start)
        return timed + self.times * (timed - self.shorter.seconds) if self.shorter else timed

    def total(self, measure: Callable[[Costs], Amount]) -> Amount:
        """Something that adds up over the operations, for the whole call."""
        timed = measure(self.costs)
        return timed + self.times * (timed - measure(self.shorter.costs)) if self.shorter else timed


def time_at(costs: Costs, machine: Machine, capacity: np.ndarray) -> float:
    """The time of a call while the links stay at these rates. Infinite if it never ends."""
    timer = Timer(machine)
    for link in np.flatnonzero(capacity != machine.capacity).tolist():
        timer.set_capacity(link, float(capacity[link]))
    call = timer.add(costs)
    for rank in costs.schedule.recorded.tolist():
        timer.start(call, rank, 0.0)
    timer.run()
    ended = timer.times(call)[:, ENDED]
    return float(ended.max()) if ended.min() >= 0 else inf


def check_variation(costs: Costs) -> None:
    """Refuse at once a call in which the links' rates would change too often to follow."""
    machine = costs.machine
    if (period := machine.settings.variation_period) and costs not in _checked:
        seconds = time_at(costs, machine, machine.capacity)
        if MAX_CHANGES * period < seconds < inf:
            raise CapacityError(
                f"link rates would change over {MAX_CHANGES:,} times in a call of {show_time(seconds)}. "
                f"Lengthen cluster.variation_period to {show_time(10 * seconds / MAX_CHANGES)} or more."
            )
        _checked.add(costs)


def play(costs: Costs, conditions: Conditions) -> Timeline:
    """Time a call from `conditions.now`, and move that on to its end."""
    check_variation(costs)
    schedule, start = costs.schedule, conditions.now
    # A steady cluster is timed from zero, so that repeats round alike.
    timer = Timer(conditions.machine, 0.0 if conditions.steady else start, pools=not costs.on_rails)
    origin = timer.now
    call = timer.add(costs, conditions.jitter(costs, conditions.calls[0]))
    entries = [origin] * schedule.layout.ranks
    for rank in schedule.rank[costs.timed(BEGIN)].tolist():
        entries[rank] = conditions.enter(schedule.layout.cluster_ranks[rank], origin)
        timer.start(call, rank, entries[rank])
    ends = costs.timed(END)
    stopped_by = None
    for _ in range(MAX_CHANGES):
        conditions.fire(timer.now)
        conditions.apply(timer)
        blocked = conditions.blocked_for_good(timer.now)
        if stopped_by := next((planted for planted in blocked if planted.fatal), None):
            break
        change = conditions.next_change(timer.now)
        timer.run(change)
        if np.all(timer.times(call)[ends, ENDED] >= 0):
            break
        if change == inf or (blocked and timer.idle and not conditions.will_recover(timer.now)):
            stopped_by = blocked[0] if blocked else None
            break
    else:
        raise CapacityError(
            f"link rates change over {MAX_CHANGES:,} times in a call. Lengthen cluster.variation_period."
        )
    when = timer.times(call)
    corrupted = _corrupt(costs, when, conditions)
    seen = when, call.latency, timer.held_by(call)
    timeline = Timeline(costs, origin, entries, *seen, stopped_by, corrupted, conditions.fork())
    conditions.now = timer.now if stopped_by else start + timeline.seconds
    return timeline


def _corrupt(costs: Costs, when: np.ndarray, conditions: Conditions) -> tuple[int, ...]:
    """For each pending `corrupt` fault, its target's first message from the fault's start on."""
    chosen = []
    for planted in conditions.faults:
        if planted.fault.kind == "corrupt" and planted.fired is None:
            sends = corruptible(costs, planted.ranks)
            sent = np.maximum(when[sends, MOVED], when[sends, ENDED] * ~costs.schedule.crosses[sends])
            if len(late := np.flatnonzero(sent >= planted.start)):
                first = late[np.argmin(sent[late])]
                planted.fired = float(sent[first])
                chosen.append(int(sends[first]))
    return tuple(chosen)


def corruptible(costs: Costs, ranks: range) -> np.ndarray:
    """These ranks' messages between nodes; or, if they send none, those inside their node."""
    schedule = costs.schedule
    theirs = (costs.rank >= ranks.start) & (costs.rank < ranks.stop) & (schedule.kind == SEND)
    theirs &= ~schedule.on_statistics
    return np.flatnonzero(theirs & schedule.crosses if np.any(theirs & schedule.crosses) else theirs)
