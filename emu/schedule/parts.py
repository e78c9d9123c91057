"""The parts of a node, what joins them, and where in them its ranks sit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

Wiring = str | tuple[tuple[int, ...], ...]  # "switch", "mesh", or how many links join each two parts


class Places(NamedTuple):
    """For each of some ranks, numbered within its node."""

    part: np.ndarray  # its innermost part
    nic: np.ndarray  # the NIC nearest to it


@dataclass(frozen=True)
class Parts:
    """A tree of parts, the same in every node. Without levels, the node is its own one part.

    The parts of a level are numbered through the whole node.
    """

    names: tuple[str, ...] = ()  # of the levels, outermost first
    counts: tuple[int | tuple[int, ...], ...] = ()  # in every part of the level above, or in each
    nics: int = 1
    binding: str = "spread"
    cores: int | None = None  # the most ranks in an innermost part
    wirings: tuple[Wiring, ...] = ()  # of each level. Default: switches
    nodes_per_switch: int = 1  # the nodes of a domain, whose outermost parts share one switch
    placed_nics: tuple[tuple[int, int, int], ...] = ()  # some NICs, each with its first and its last part

    @cached_property
    def _parents(self) -> list[np.ndarray]:
        """For each level: the part of the level above that holds each of its parts."""
        parents, above = [], 1
        for count in self.counts:
            parents.append(np.repeat(np.arange(above), count))
            above = len(parents[-1])
        return parents

    @cached_property
    def _holders(self) -> list[np.ndarray]:
        """For each level: its part that holds each innermost one."""
        holders = [np.arange(self.innermost)]
        for parents in self._parents[:0:-1]:
            holders.insert(0, parents[holders[0]])
        return holders

    @property
    def innermost(self) -> int:
        """How many innermost parts a node has."""
        return self.total(-1) if self.counts else 1

    def total(self, level: int) -> int:
        """How many parts of this level a node has."""
        return len(self._parents[level])

    def parents(self, level: int) -> np.ndarray:
        """The part of the level above that holds each part of this level."""
        return self._parents[level]

    def around(self, part: np.ndarray, level: int) -> np.ndarray:
        """The parts of this level that hold these innermost ones."""
        return self._holders[level][part]

    @cached_property
    def _links(self) -> dict[int, np.ndarray]:
        links = {}
        for level, wiring in enumerate(self.wirings):
            parents = self._parents[level]
            if wiring == "mesh":
                links[level] = (parents[:, None] == parents) - np.eye(len(parents), dtype=int)
            elif wiring != "switch":  # a matrix of siblings is repeated in each part of the level above
                links[level] = np.kron(np.eye(len(parents) // len(wiring), dtype=int), np.array(wiring))
        return links

    def links(self, level: int) -> np.ndarray | None:
        """How many links join each two parts of this level, or None if a switch joins them."""
        return self._links.get(level)

    def links_between(self, one: int, other: int) -> int:
        """How many links of their own join two innermost parts, or the parts that hold them."""
        ends = np.array([one, other])
        return sum(int(links[tuple(self.around(ends, level))]) for level, links in self._links.items())

    @cached_property
    def _beside(self) -> np.ndarray:
        nic = np.arange(self.nics)
        beside = np.array([nic * self.innermost // self.nics, ((nic + 1) * self.innermost - 1) // self.nics])
        for placed, *ends in self.placed_nics:
            beside[:, placed] = ends
        return beside

    def served_by(self, nic: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last of the innermost parts that each NIC sits beside."""
        return self._beside[0][nic], self._beside[1][nic]

    def places(self, ranks: int) -> Places:
        """In a node with this many ranks."""
        part = self._bound(ranks)
        if self.placed_nics:
            return Places(part, self._nearest_nics(part))
        order, sharers = np.argsort(part, kind="stable"), np.bincount(part)[part]
        position = np.empty(ranks, np.int64)  # among the ranks of its part, which share out the part's NICs
        position[order] = np.arange(ranks) - np.searchsorted(part[order], part[order])
        return Places(part, (part * sharers + position) * self.nics // (self.innermost * sharers))

    def _bound(self, ranks: int) -> np.ndarray:
        rank, parts = np.arange(ranks), self.innermost
        if self.binding == "packed":
            return rank // (self.cores or ranks)
        if self.binding != "cyclic" or not self.counts:
            return rank * parts // ranks
        sizes = np.bincount(self._holders[0])
        if sizes.min() < sizes.max():  # a part that is full is passed over
            within = np.arange(parts) - np.searchsorted(self._holders[0], self._holders[0])
            return np.argsort(within, kind="stable")[rank % parts]
        turn, outer = np.divmod(rank, len(sizes))
        return outer * sizes[0] + turn * sizes[0] // np.bincount(outer)[outer]

    def _nearest_nics(self, part: np.ndarray) -> np.ndarray:
        """Ranks that have the same NICs nearest share them out, in the order of their parts."""
        first, last = self._beside
        here = part[:, None]
        beside = np.clip(here, first, last)
        # Fewer levels to cross come first, then a NIC beside the part, and then one beside fewer others.
        crossed = sum(holders[here] != holders[beside] for holders in self._holders)
        distance = crossed * self.innermost + np.where(here == beside, last - first, 0)
        choices, choice = np.unique(distance == distance.min(axis=1)[:, None], axis=0, return_inverse=True)
        nic, order = np.empty(len(part), np.int64), np.argsort(part, kind="stable")
        for number, nearest in enumerate(choices):
            ranks, nics = order[choice.ravel()[order] == number], np.flatnonzero(nearest)
            nic[ranks] = nics[np.arange(len(ranks)) * len(nics) // len(ranks)]
        return nic
