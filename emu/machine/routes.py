"""The resources that flows cross."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

AT_ONCE = 20_000  # flows, so that the tables on the way stay in the host's cache
Route = dict[int, float]  # one flow's resources, with their weights
Hop = tuple[np.ndarray, np.ndarray | float]  # for each of some flows a resource, or -1, and its weight


@dataclass(frozen=True, eq=False)
class Routes:
    """The hops of many flows, one flow after another.

    A hop's weight is the share of the flow's rate that its resource carries: a half where the flow is
    spread over two links, and two where it both reads and writes one memory.
    """

    first: np.ndarray  # each flow's first hop, and then the number of hops
    resource: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, flows: int, hops: Iterable[Hop]) -> Routes:
        """From hops that every flow may have. It lacks those whose resource is -1 or whose weight is 0."""
        hops = list(hops)
        resource, weight = np.empty((flows, len(hops)), np.int32), np.empty((flows, len(hops)))
        for column, hop in enumerate(hops):
            resource[:, column], weight[:, column] = hop
        used = (resource >= 0) & (weight > 0)
        return cls(_firsts(used.sum(axis=1)), resource[used], weight[used])

    @classmethod
    def listed(cls, flows: int, flow: np.ndarray, resource: np.ndarray, weight: np.ndarray) -> Routes:
        """From the flow, the resource and the weight of each hop, in any order."""
        order = np.argsort(flow, kind="stable")
        first = _firsts(np.bincount(flow, minlength=flows))
        return cls(first, resource[order].astype(np.int32), weight[order].astype(np.float64))

    @classmethod
    def stacked(cls, parts: Sequence[Routes]) -> Routes:
        """The flows of each part, after those of the one before."""
        before = np.cumsum([0, *(len(part.resource) for part in parts)])
        ends = [part.first[1:] + hops for part, hops in zip(parts, before, strict=False)]
        resource, weight = ([getattr(part, name) for part in parts] for name in ("resource", "weight"))
        return cls(np.concatenate([[0], *ends]), np.concatenate(resource), np.concatenate(weight))

    def __len__(self) -> int:
        return len(self.first) - 1

    def __getitem__(self, flow: int) -> Route:
        hops, route = slice(*self.first[flow : flow + 2]), Route()
        for resource, weight in zip(self.resource[hops].tolist(), self.weight[hops].tolist(), strict=True):
            route[resource] = route.get(resource, 0.0) + weight
        return route

    @cached_property
    def flow(self) -> np.ndarray:
        """Whose each hop is."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.first))

    def take(self, flows: np.ndarray) -> Routes:
        lengths = self.first[flows + 1] - self.first[flows]
        first = _firsts(lengths)
        hops = np.repeat(self.first[flows] - first[:-1], lengths) + np.arange(first[-1])
        return Routes(first, self.resource[hops], self.weight[hops])

    def then(self, other: Routes) -> Routes:
        """The same flows, with the other's hops after their own."""
        if not len(other.resource):
            return self
        own, first = np.zeros(len(self.resource) + len(other.resource), bool), self.first + other.first
        own[np.arange(len(self.resource)) + other.first[self.flow]] = True
        resource, weight = np.empty(len(own), np.int32), np.empty(len(own))
        for part, places in ((self, np.flatnonzero(own)), (other, np.flatnonzero(~own))):
            resource[places], weight[places] = part.resource, part.weight
        return Routes(first, resource, weight)

    def merged(self) -> Routes:
        """With one hop for each resource that a flow crosses several times."""
        keys = self.flow.astype(np.int64) << 32 | self.resource
        _, kept, hop = np.unique(keys, return_index=True, return_inverse=True)
        order = np.argsort(kept)  # theirs decides ties, and the order of sums
        kept, weight = kept[order], np.bincount(hop, self.weight)[order]
        return Routes.listed(len(self), self.flow[kept], self.resource[kept], weight)

    def load(self, sizes: np.ndarray, resources: int) -> np.ndarray:
        """The bytes that each resource carries, if each flow moves that many."""
        load = np.zeros(resources)
        for at in range(0, len(self), AT_ONCE):
            first = self.first[at : at + AT_ONCE + 1]
            hops, each = slice(first[0], first[-1]), np.repeat(sizes[at : at + AT_ONCE], np.diff(first))
            np.add.at(load, self.resource[hops], each * self.weight[hops])
        return load

    def weight_on(self, resource: int) -> np.ndarray:
        """For each flow, the share of its rate that this resource carries."""
        hops = self.resource == resource
        return np.bincount(self.flow[hops], self.weight[hops], len(self))

    def alone(self, capacity: np.ndarray) -> np.ndarray:
        """The rate of each flow while it has its route to itself."""
        rate = np.full(len(self), inf)
        np.minimum.at(rate, self.flow, capacity[self.resource] / self.weight)
        return rate

    def padded(self) -> np.ndarray:
        """A row of resources for each flow, filled up with -1. The weights are lost."""
        rows = np.full((len(self), np.diff(self.first).max(initial=1)), -1)
        rows[self.flow, np.arange(len(self.flow)) - self.first[self.flow]] = self.resource
        return rows


def only(chosen: np.ndarray, hops: Iterable[Hop]) -> list[Hop]:
    """These hops, for the chosen flows alone."""
    return [(resource, weight * chosen) for resource, weight in hops]


def _firsts(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))
