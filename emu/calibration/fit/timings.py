"""A measured row as the timer sees it: a call, a shape and a size."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emu.calibration.readers.measurements import OverRanks
from emu.numerics.precision import Precision
from emu.scenario.call_spec import BYTES, CallSpec
from emu.schedule.collectives import COLLECTIVES, Goal
from emu.search.registry import Algorithm
from emu.timing.events import ENDED
from emu.timing.timeline import Timeline

BULK = 2**16  # from about this size, a message's time is mostly its bytes


class Call(NamedTuple):
    """What a row timed."""

    collective: str
    algorithm: str = ""
    parameters: tuple[tuple[str, str], ...] = ()
    dtype: str = "float32"
    op: str = "sum"
    assumed: bool = False  # whether the row left its algorithm unsaid
    peer: int = 0  # for a message: the rank that rank 0 sends it to
    streamed: bool = False  # for a message: the next one follows as soon as it has left

    def __str__(self) -> str:
        if self.peer:
            return f"a {'stream' if self.streamed else 'message'} to rank {self.peer}"
        return f"{self.collective} by {self.found().label}"

    def written(self) -> str | dict[str, str]:
        """The algorithm, as a scenario names it."""
        return {"name": self.algorithm, **dict(self.parameters)} if self.parameters else self.algorithm

    def found(self) -> Algorithm:
        return Algorithm.of(self.written(), self.collective)


class Timing(NamedTuple):
    nodes: int
    ranks_per_node: int
    size: int
    seconds: float  # the median of its repeats
    source: str
    over_ranks: OverRanks
    call: Call

    @property
    def shape(self) -> tuple[int, int]:
        return self.nodes, self.ranks_per_node

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    def spec(self) -> CallSpec:
        call, ranks = self.call, self.ranks
        if call.peer:
            return CallSpec.message(0, call.peer, max(self.size, 1))
        collective = COLLECTIVES[call.collective]
        if collective.name == "barrier":
            return CallSpec(Goal(collective, ranks, 1), BYTES, call.found(), range(ranks))
        precision = Precision.of(call.dtype, call.op)
        goal = Goal(collective, ranks, self.size // precision.item_bytes)
        return CallSpec(goal, precision, call.found(), range(ranks))


def seconds_as_measured(timeline: Timeline, row: Timing) -> float:
    """A call's time as the benchmark took it: the slowest rank's, the mean of all ranks', or the sender's."""
    if row.over_ranks == "slowest" and not row.call.streamed:
        return timeline.seconds
    schedule = timeline.costs.schedule
    ends = np.maximum.reduceat(timeline.when[:, ENDED], schedule.first_op[schedule.recorded]) - timeline.start
    return float(ends[0] if row.call.streamed else ends.mean())
