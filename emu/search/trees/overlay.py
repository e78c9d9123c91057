"""The network as planners see it: vertices, and the links that a message between two of them crosses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from emu.errors import CapacityError
from emu.schedule.layout import Layout
from emu.search.context import Network

MAX_VERTICES = 256


class Tree(NamedTuple):
    """Each vertex's parent while reducing, and while broadcasting. The root is its own parent."""

    root: int
    up: tuple[int, ...]
    down: tuple[int, ...]

    def heights(self, length: np.ndarray) -> tuple[float, float]:
        """The longest way to the root, and from it."""
        return _height(self.up, length), _height(self.down, length.T)


def _height(parents: Sequence[int], length: np.ndarray) -> float:
    above = np.array(parents)
    own = np.arange(len(above))
    far = np.where(above == own, 0.0, length[own, above])
    for _ in range(len(above).bit_length()):  # each round doubles the reach
        far, above = far + far[above], above[above]
    return float(far.max())


@dataclass(frozen=True, eq=False)
class Overlay:
    """A vertex is a site or a node. Links are renumbered, and one more, of no limit, pads the routes."""

    members: list[list[int]]  # each vertex's nodes, in the call's layout; the first speaks for the rest
    names: list[str]
    hops: np.ndarray  # [from, to, hop]
    shares: np.ndarray  # of the message, on each hop: below 1 where it is spread over several paths
    latency: np.ndarray  # [from, to]
    usable: np.ndarray  # [from, to]: the pairs that may be edges of a tree
    capacity: np.ndarray
    local: np.ndarray  # how often each link is crossed inside the vertices, whatever the tree
    symmetric: bool = False  # trees that run both ways are enough, and each link includes its reverse

    @classmethod
    def of_nodes(cls, network: Network, layout: Layout) -> Overlay:
        return cls._of(network, layout, [[node] for node in range(layout.nodes)])

    @classmethod
    def of_sites(cls, network: Network, layout: Layout) -> Overlay:
        """If every site takes part, only linked sites are neighbours: other routes use the same links."""
        if (graph := network.graph) is None:
            return cls.of_nodes(network, layout)
        members: dict[int, list[int]] = {}
        for node, site in enumerate(graph.site_of[list(layout.cluster_nodes)].tolist()):
            members.setdefault(site, []).append(node)
        overlay = cls._of(network, layout, list(members.values()))
        usable = (
            (graph.link >= 0) | (graph.link.T >= 0) if len(members) == len(graph.names) else overlay.usable
        )
        return replace(overlay, names=[graph.names[site] for site in members], usable=usable)

    @classmethod
    def _of(cls, network: Network, layout: Layout, members: list[list[int]]) -> Overlay:
        size, nodes = len(members), np.array(layout.cluster_nodes)
        if size > MAX_VERTICES:
            raise CapacityError(
                f"planning is limited to {MAX_VERTICES} sites or nodes, and there are {size:,}. "
                "Use fewer, or an algorithm that needs no plan."
            )
        first = nodes[[group[0] for group in members]]
        apart = ~np.eye(size, dtype=bool)
        source, target = np.nonzero(apart)
        chain = np.array([pair for group in members for pair in pairwise(group)], int)
        ahead, behind = nodes[chain.reshape(-1, 2)].T
        ends = np.concatenate((first[source], ahead, behind)), np.concatenate((first[target], behind, ahead))
        (routes, delay), weights = network.routes(*ends), network.shares(*ends)
        used = np.unique(routes[routes >= 0])
        routes = np.where(routes >= 0, np.searchsorted(used, routes), len(used))
        hops, latency = np.full((size, size, routes.shape[1]), len(used)), np.zeros((size, size))
        hops[apart], latency[apart] = routes[: len(source)], delay[: len(source)]
        shares = np.ones(hops.shape)
        shares[apart] = np.where(weights, weights, 1)[: len(source)]
        local = np.bincount(routes[len(source) :].ravel(), weights[len(source) :].ravel(), len(used) + 1)[:-1]
        # On a torus, a message to any node but a neighbour only uses the links that join neighbours.
        whole_torus = network.torus and size == prod(network.torus)
        usable = (hops < len(used)).sum(axis=2) == 1 if whole_torus else apart
        names = [network.node_names[node] for node in first]
        return cls(members, names, hops, shares, latency, usable, network.capacity[used], local)

    def for_trees(self) -> Overlay:
        """The same with only usable routes and, if both directions are alike, half as many links."""
        links = len(self.capacity)
        hops = np.where(self.usable[..., None], self.hops, links)
        hops = hops[..., : max(1, (hops < links).sum(axis=2).max())]
        shares = self.shares[..., : hops.shape[2]]
        # Two links mirror each other if the same pairs cross them in opposite directions.
        mark = np.random.default_rng(0).integers(2**36, size=hops.shape[:2]).astype(float)
        forth, back = (
            np.bincount(hops.ravel(), np.rint(side[..., None] * shares).ravel(), links + 1)[:-1].tolist()
            for side in (mark, mark.T)
        )
        rest = self.capacity.tolist(), self.local.tolist()
        if sorted(zip(forth, *rest, strict=True)) != sorted(zip(back, *rest, strict=True)):
            return replace(self, hops=hops, shares=shares)
        alike = np.column_stack((np.minimum(forth, back), np.maximum(forth, back), *rest))
        kind = np.unique(alike, axis=0, return_inverse=True)[1].ravel()
        capacity, local = np.bincount(kind, self.capacity), np.bincount(kind, self.local)
        hops = np.append(kind, len(capacity))[hops]
        return replace(self, hops=hops, shares=shares, capacity=capacity, local=local, symmetric=True)

    @property
    def size(self) -> int:
        return len(self.members)

    def crossings(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """How often messages between these pairs cross each link."""
        hops, shares = self.hops[source, target].ravel(), self.shares[source, target].ravel()
        return np.bincount(hops, shares, len(self.capacity) + 1)[:-1]

    def usage(self, tree: Tree) -> np.ndarray:
        """The bytes on each link, for each byte that the tree all-reduces."""
        own = tuple(range(self.size))
        return self.local + self.crossings(np.array(own + tree.down), np.array(tree.up + own))

    def pairs(self, trees: Sequence[Tree]) -> np.ndarray:
        """[from, to]: whether any of these trees sends that way."""
        used, own = np.zeros(self.latency.shape, bool), np.arange(self.size)
        for tree in trees:
            used[own, tree.up] = used[tree.down, own] = True
        used[own, own] = False
        return used

    def fairly_shared(self, pairs: np.ndarray) -> Overlay:
        """Each of these pairs on a link of its own, with the max-min rate that it gets while all send."""
        source, target = np.nonzero(pairs)
        rates, rising, spare = np.zeros(len(source)), np.ones(len(source), bool), self.capacity.astype(float)
        while rising.any():
            load = self.crossings(source[rising], target[rising])
            step = np.min(spare[load > 0] / load[load > 0])
            rates[rising] += step
            spare -= step * load
            full = np.append(spare <= 1e-9 * self.capacity, False)
            rising &= ~full[self.hops[source, target]].any(axis=1)
        hops = np.full((*pairs.shape, 1), len(rates))
        hops[source, target, 0] = np.arange(len(rates))
        shares, local = np.ones(hops.shape), np.zeros(len(rates))
        return Overlay(self.members, self.names, hops, shares, self.latency, pairs, rates, local).for_trees()

    def sharers(self, trees: Sequence[Tree]) -> int:
        """How many pairs of vertices, of those that these trees use, meet another pair on some link."""
        used = self.pairs(trees)
        crowded = self.crossings(*np.nonzero(used)) + self.local > 1 + self.symmetric
        return int(np.append(crowded, False)[self.hops[used]].any(axis=1).sum())

    def cost(self, price: np.ndarray) -> np.ndarray:
        """Of a message between each pair, given a price for each link."""
        return np.where(self.usable, (np.append(price, 0.0)[self.hops] * self.shares).sum(axis=2), np.inf)

    @cached_property
    def length(self) -> np.ndarray:
        """What an edge adds to a tree's depth, about 1: half for being a hop, and half for its latency."""
        usual = self.latency[self.usable].mean()
        return (1 + self.latency / usual) / 2 if usual else np.ones_like(self.latency)

    # Equal overlays have equal plans, so a sweep over sizes plans once.

    @cached_property
    def _key(self) -> tuple[object, ...]:
        arrays = self.hops, self.shares, self.latency, self.usable, self.capacity, self.local
        return (*self.names, self.symmetric, *(array.tobytes() for array in arrays))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Overlay) and self._key == other._key
