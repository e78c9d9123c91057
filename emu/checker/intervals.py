"""A buffer as runs of elements that are in the same state."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import Any


class Intervals:
    __slots__ = ("edges", "states")

    def __init__(self, count: int, state: Any) -> None:
        self.edges = [0, count]
        self.states = [state]

    def read(self, start: int, stop: int) -> list[tuple[int, int, Any]]:
        """The runs within a range that is not empty, as (start, stop, state)."""
        edges, states = self.edges, self.states
        at = bisect_right(edges, start)
        runs = []
        while edges[at] < stop:
            runs.append((start, edges[at], states[at - 1]))
            start = edges[at]
            at += 1
        runs.append((start, stop, states[at - 1]))
        return runs

    def write(self, start: int, stop: int, state: Any) -> None:
        edges, states = self.edges, self.states
        first, last = bisect_left(edges, start), bisect_right(edges, stop)
        new_edges, new_states = [], []
        if not first or states[first - 1] != state:
            new_edges.append(start)
            new_states.append(state)
        if last == len(edges):
            new_edges.append(stop)
        elif states[last - 1] != state:
            new_edges.append(stop)
            new_states.append(states[last - 1])
        edges[first:last] = new_edges
        states[first:last] = new_states
