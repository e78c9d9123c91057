"""Which ranks sit on which node, and where in it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np

from emu.schedule.parts import Parts, Places

_NO_LEVELS = Parts()


@dataclass(frozen=True)
class Layout:
    """The ranks that take part in a call, numbered node by node from 0.

    A subgroup has a layout of its own: `cluster_ranks` and `cluster_nodes` lead back to the cluster.
    """

    sizes: tuple[int, ...]
    cluster_nodes: Sequence[int]
    cluster_ranks: Sequence[int]
    parts: Parts = _NO_LEVELS
    cluster: Layout | None = field(default=None, compare=False, repr=False)  # of a subgroup: all ranks'

    @classmethod
    def of(cls, ranks_per_node: Sequence[int], parts: Parts = _NO_LEVELS) -> Layout:
        return cls(tuple(ranks_per_node), range(len(ranks_per_node)), range(sum(ranks_per_node)), parts)

    def subset(self, ranks: Sequence[int]) -> Layout:
        """The layout of some of these ranks, given in ascending order."""
        sizes = Counter(int(self.node_of[rank]) for rank in ranks)
        return Layout(
            tuple(sizes.values()),
            tuple(self.cluster_nodes[node] for node in sizes),
            tuple(self.cluster_ranks[rank] for rank in ranks),
            self.parts,
            self.cluster or self,
        )

    @property
    def nodes(self) -> int:
        return len(self.sizes)

    @property
    def ranks(self) -> int:
        return len(self.cluster_ranks)

    @cached_property
    def first(self) -> tuple[int, ...]:
        """Each node's first rank, and then the number of ranks."""
        return (0, *accumulate(self.sizes))

    @cached_property
    def node_of(self) -> np.ndarray:
        return np.repeat(np.arange(self.nodes, dtype=np.int32), self.sizes)

    @cached_property
    def places(self) -> Places:
        if self.cluster:
            return Places(*(column[list(self.cluster_ranks)] for column in self.cluster.places))
        sizes = np.array(self.sizes)
        places, size_of = np.empty((2, self.ranks), np.int32), sizes[self.node_of]
        for size, nodes in zip(*np.unique(sizes, return_counts=True), strict=True):
            places[:, size_of == size] = np.tile(self.parts.places(size), nodes)
        return Places(*places)

    @cached_property
    def domain_of(self) -> np.ndarray:
        """Each rank's domain: the nodes whose outermost parts share a switch, as in an NVLink rack."""
        return (np.asarray(self.cluster_nodes) // self.parts.nodes_per_switch)[self.node_of]

    def part_of(self, level: str) -> np.ndarray:
        """Each rank's part of that level, or its "nic", "node" or "domain", numbered through all nodes."""
        parts = self.parts
        if level == "node":
            return self.node_of
        if level == "nic":
            return self.node_of * parts.nics + self.places.nic
        if level == "domain" and level not in parts.names:
            return self.domain_of
        if level not in parts.names:
            known = ", ".join(f'"{name}"' for name in ("node", *parts.names, "nic"))
            raise ValueError(f'this cluster has no level "{level}". It has {known}')
        at = parts.names.index(level)
        return self.node_of.astype(np.int64) * parts.total(at) + parts.around(self.places.part, at)

    def ranks_of(self, node: int) -> range:
        return range(self.first[node], self.first[node + 1])
