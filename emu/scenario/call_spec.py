"""One call, with everything settled: what every plan is made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from emu.numerics.precision import Precision
from emu.schedule.collectives import COLLECTIVES, Collective, Goal
from emu.search.registry import Algorithm

BYTES = Precision.of("uint8", "max")  # for values that travel exactly as they are


@dataclass(frozen=True)
class CallSpec:
    goal: Goal
    precision: Precision
    algorithm: Algorithm
    members: Sequence[int]  # the cluster's ranks that take part, ascending: a range or a tuple
    repeats: int = 3  # where calls differ, as under jitter, a search goes by the median of so many

    @classmethod
    def message(cls, source: int, target: int, size: int) -> CallSpec:
        """`size` bytes from one rank to another: a broadcast in a group of two."""
        goal = Goal(COLLECTIVES["broadcast"], 2, size, int(source > target))
        return cls(goal, BYTES, Algorithm.of("binomial_tree", "broadcast"), tuple(sorted((source, target))))

    @property
    def collective(self) -> Collective:
        return self.goal.collective
