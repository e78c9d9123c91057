"""The form in which a rank gets its part of a schedule."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from emu.numerics.arithmetic import Arithmetic
from emu.numerics.precision import Precision
from emu.timing.events import WORK

# What a step does to memory. Its role (emu.timing.events) says whom it waits for or tells.
NOTHING, COPY, COMBINE, ADD_STATISTICS, MEASURE, LOAD, STORE = range(7)
LEND, SNAPSHOT, ENCODE, FORWARD = range(7, 11)  # how a message between nodes gets its payload
FROM_MESSAGE, FROM_CODED_MESSAGE = -1, -2  # as a source: a socket, with working values or the wire's format
FLIPPED = 1  # a flag on a message: a fault flips one of its bits


@dataclass(slots=True)  # quicker to read than a named tuple
class Step:
    role: int
    last: int  # of its lane
    peer: int
    partner: int  # the matching step, among the peer's
    action: int
    target: int  # byte offsets in the call's region of the node's memory
    source: int
    size: int
    message: int  # its number among the call's messages between nodes
    seconds: float
    memory: float
    link_bytes: float
    latency: float


@dataclass
class Part:
    """One rank's steps. Offsets and lengths in the three tables count elements of the step's view."""

    integers: np.ndarray  # a row for each step
    floats: np.ndarray
    # step -> (offset, length, value, index, operands swapped, value complete)
    pieces: dict[int, list[tuple[int, ...]]]
    # step -> (offset, length, value, index, where its encoding is kept or -1): rounded for the wire
    settles: dict[int, list[tuple[int, ...]]]
    # step -> (offset, length, bytes, where they are kept or -1): a message in a block format
    blocks: dict[int, list[tuple[int, ...]]]
    precision: Precision
    ranks: int
    rank: int
    # Bytes of the region: the rank's vector, the input and the output within it, and its statistics.
    tensor: slice
    given: slice
    kept: slice
    statistics: slice
    arrivals: list[int]  # in an uneven all-to-all, the bytes that come from each rank
    # Lanes that run at a switch have a process of their own: the first step of each, by that process.
    switches: dict[int, list[int]] = field(default_factory=dict)
    relayed: int = 0  # how many calls those processes have been told of
    # Error feedback: (tensor's key, how many calls it has had) -> remainders by step and piece.
    residuals: dict[tuple[str, int], dict[tuple[int, int], Any]] = field(default_factory=dict)
    _shared: tuple[object, Any] = (None, None)

    @cached_property
    def steps(self) -> list[Step]:
        rows = zip(self.integers.tolist(), self.floats.tolist(), strict=True)
        return [Step(*whole, *real) for whole, real in rows]

    @cached_property
    def lane_steps(self) -> dict[int, list[tuple[int, Step]]]:
        """By its first step: the steps of each lane that do anything, with their numbers."""
        lanes, first = dict[int, list[tuple[int, Step]]](), 0
        for at, step in enumerate(self.steps):
            lane = lanes.setdefault(first, [])
            if step.role != WORK or step.action or step.seconds or step.memory:
                lane.append((at, step))
            first = at + 1 if step.last else first
        return lanes

    @cached_property
    def lanes(self) -> list[int]:
        """The first step of each that the rank runs itself."""
        elsewhere = {first for firsts in self.switches.values() for first in firsts}
        return [first for first in self.lane_steps if first not in elsewhere]

    def arithmetic(self, seed: int, number: int) -> Arithmetic:
        """For a call with this number. Repeated calls share one, unless each has its own statistics."""
        if self._shared[0] != (seed, number) or self.precision.needs_statistics:
            self._shared = (seed, number), Arithmetic(self.precision, self.ranks, seed, number)
        return self._shared[1]
