"""Who is in a group. All of its ranks share one record of that, so no rank builds a list of the others."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np


class Members:
    """Everything is worked out on first use: most groups are never asked about their nodes."""

    def __init__(self, node_of: np.ndarray, ranks: Sequence[int]) -> None:
        self.ranks, self._node_of = ranks, node_of
        self.parts: dict[Hashable, Members] = {}
        self._by_part: dict[str, dict[int, list[int]]] = {}
        self._positions = None if isinstance(ranks, range) else {rank: at for at, rank in enumerate(ranks)}
        if self._positions is not None and len(self._positions) != len(ranks):
            raise ValueError("a subgroup names a rank twice")

    def position(self, rank: int) -> int:
        try:
            return self.ranks.index(rank) if self._positions is None else self._positions[rank]
        except (KeyError, ValueError):
            raise ValueError(f"rank {rank} asked for a subgroup that it is not in") from None

    @cached_property
    def array(self) -> np.ndarray:
        ranks = self.ranks
        return np.arange(ranks.start, ranks.stop, ranks.step) if isinstance(ranks, range) else np.array(ranks)

    @cached_property
    def node_index(self) -> np.ndarray:
        """For each position: its node, numbered in the order in which the group meets the nodes."""
        _, first, node = np.unique(self._node_of[self.array], return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first))[node]

    @cached_property
    def node_sizes(self) -> tuple[int, ...]:
        return tuple(np.bincount(self.node_index).tolist())

    @cached_property
    def smallest_node(self) -> int:
        return min(self.node_sizes)

    @cached_property
    def _by_node(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions, node by node, and where each node's begin."""
        return np.argsort(self.node_index, kind="stable"), np.cumsum((0, *self.node_sizes))

    def on_node(self, node_index: int) -> np.ndarray:
        """The positions of that node's ranks."""
        positions, first = self._by_node
        node_index = range(len(first) - 1)[node_index]
        return positions[first[node_index] : first[node_index + 1]]

    def at(self, positions: np.ndarray) -> Sequence[int]:
        """The ranks at these positions: as a range if they are evenly spaced, which costs no memory."""
        ranks = self.array[positions]
        steps = np.diff(ranks)
        if len(steps) and steps[0] > 0 and np.all(steps == steps[0]):
            return range(ranks[0], ranks[-1] + 1, steps[0])
        return ranks.tolist()

    def by_part(self, level: str, part_of: Sequence[int]) -> dict[int, list[int]]:
        """The ranks in each part of a level."""
        if level not in self._by_part:
            found = self._by_part[level] = {}
            for rank in self.ranks:
                found.setdefault(part_of[rank], []).append(rank)
        return self._by_part[level]

    def across_nodes(self, local: int) -> np.ndarray:
        """The position of each node's rank of that number, where it has one."""
        positions, first = self._by_node
        return positions[(first[:-1] + local)[np.diff(first) > local]]
