"""Sets of addresses, and which of many overlap."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Generic, TypeVar

import numpy as np

Owner = TypeVar("Owner")


@dataclass(eq=False, slots=True)
class Region:
    start: int
    stop: int
    runs: np.ndarray | None = None  # if it has gaps: a row of ascending starts, and a row of their stops

    @classmethod
    def of_runs(cls, starts: np.ndarray, lengths: np.ndarray) -> Region:
        order = np.argsort(starts, kind="stable")
        runs = np.stack([starts[order], np.maximum.accumulate((starts + lengths)[order])])
        return cls(int(runs[0, 0]), int(runs[1, -1]), runs if len(starts) > 1 else None)

    def common(self, other: Region) -> Region | None:
        start, stop = max(self.start, other.start), min(self.stop, other.stop)
        if start >= stop:
            return None
        return Region(start, stop) if self.runs is other.runs is None else _common_runs(self, other)

    def is_same(self, other: Region) -> bool:
        return (self.start, self.stop) == (other.start, other.stop) and np.array_equal(
            self.as_runs(), other.as_runs()
        )

    def as_runs(self) -> np.ndarray:
        return np.array([[self.start], [self.stop]]) if self.runs is None else self.runs


@lru_cache(maxsize=256)
def _common_runs(one: Region, other: Region) -> Region | None:
    (starts, stops), (other_starts, other_stops) = one.as_runs(), other.as_runs()
    firsts = np.asarray(np.searchsorted(other_stops, starts, "right"))
    counts = np.maximum(np.searchsorted(other_starts, stops) - firsts, 0)
    if not counts.any():
        return None
    ours, theirs = np.repeat(np.arange(len(starts)), counts), ranges(firsts, counts)
    lower = np.maximum(starts[ours], other_starts[theirs])
    return Region.of_runs(lower, np.minimum(stops[ours], other_stops[theirs]) - lower)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All the numbers of these ranges, one range after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


class Regions(Generic[Owner]):
    """Sorted by their starts, so that a search looks only at those nearby."""

    def __init__(self) -> None:
        self._sorted: list[tuple[int, int, Region, Owner]] = []
        self._longest, self._serials = 0, count()

    def add(self, region: Region, owner: Owner) -> tuple[int, int]:
        """Return what `remove` takes."""
        insort(self._sorted, (region.start, serial := next(self._serials), region, owner))
        self._longest = max(self._longest, region.stop - region.start)
        return region.start, serial

    def remove(self, key: tuple[int, int]) -> None:
        del self._sorted[bisect_left(self._sorted, key)]
        if not self._sorted:
            self._longest = 0

    def overlapping(self, region: Region, most: int = 64) -> Iterator[tuple[Owner, Region]]:
        """Each with the addresses in common. It tries at most so many, the nearest and latest first."""
        stop = bisect_left(self._sorted, (region.stop,))
        for at in range(stop - 1, max(stop - 1 - most, -1), -1):
            start, _, other, owner = self._sorted[at]
            if start + self._longest <= region.start:
                return
            if common := region.common(other):
                yield owner, common
