"""One call, with everything settled: what every plan is made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from emu.numerics.precision import Precision
from emu.schedule.collectives import COLLECTIVES, Collective, Goal
from emu.search.registry import Algorithm
from emu.software.libraries import LIBRARIES

BYTES = Precision.of("uint8", "max")  # for values that travel exactly as they are


@dataclass(frozen=True)
class CallSpec:
    goal: Goal
    precision: Precision
    algorithm: Algorithm
    members: Sequence[int]  # the cluster's ranks that take part, ascending: a range or a tuple
    repeats: int = 3  # where calls differ, as under jitter, a search goes by the median of so many
    library: str | None = None  # the one that a program calls, if it is not the machine's

    @classmethod
    def message(cls, source: int, target: int, size: int) -> CallSpec:
        """`size` bytes from one rank to another: a broadcast in a group of two."""
        goal = Goal(COLLECTIVES["broadcast"], 2, size, int(source > target))
        return cls(goal, BYTES, Algorithm.of("binomial_tree", "broadcast"), tuple(sorted((source, target))))

    @property
    def asks_for(self) -> str | None:
        """The library that runs the call, unless the scenario names its own."""
        return (
            self.algorithm.name
            if self.algorithm.module and self.algorithm.name in LIBRARIES
            else self.library
        )

    @property
    def collective(self) -> Collective:
        return self.goal.collective
