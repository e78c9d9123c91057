"""The ways that NCCL's channels take through the GPUs and the NICs.

A host is what NCCL takes for one node: a server, or all the servers of an NVLink domain.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from emu.algorithms.libraries import mesh_rings
from emu.schedule.layout import Layout
from emu.schedule.parts import Parts

OWN_NIC = -1
_MOST_RAILS = 32


class Host(NamedTuple):
    """For each of its ranks in the call."""

    parts: Parts
    node: tuple[int, ...]  # counted from its first
    part: tuple[int, ...]
    nic: tuple[int, ...]


class Way(NamedTuple):
    """Through one host. It enters and leaves by one NIC, or else by those of its first and its last GPU."""

    order: tuple[int, ...]
    nic: int


class Rail:
    """A way through every host. Arrays are read through memoryviews, since each rank looks up its own."""

    def __init__(self, hosts: Layout, ways: Sequence[Way]) -> None:
        first = np.array(hosts.first[:-1])
        self.order = np.concatenate([way.order for way in ways]) + first[hosts.node_of]
        self.nics = [way.nic for way in ways]
        self.heads: list[int] = self.order[first].tolist()
        self._ranks, self._positions = self.order.data, np.argsort(self.order).data

    def place(self, rank: int) -> tuple[int, int, int]:
        """A rank's position, and the ranks before and after it."""
        at = self._positions[rank]
        return at, self._ranks[at - 1], self._ranks[(at + 1) % len(self._ranks)]


class Head(NamedTuple):
    """For each host: the GPU that gets the switch's sums of one block, and the NIC beside it."""

    ranks: list[int]
    nics: list[int]


class Rails:
    def __init__(self, layout: Layout) -> None:
        self.hosts = Layout.of(np.unique(layout.domain_of, return_counts=True)[1].tolist())
        node, (part, nic) = layout.node_of, (column.tolist() for column in layout.places)
        within = (node - node[list(self.hosts.first[:-1])][self.hosts.node_of]).tolist()
        spans = map(slice, self.hosts.first, self.hosts.first[1:])
        self._kinds = [
            Host(layout.parts, *(tuple(each[span]) for each in (within, part, nic))) for span in spans
        ]

    @cached_property
    def _ways(self) -> list[tuple[Way, ...]]:
        """As many as the host with the fewest allows."""
        lay = _ways_between_nics if self.hosts.nodes > 1 else _ways_within
        return list(zip(*map(lay, self._kinds), strict=False))

    def __len__(self) -> int:
        return len(self._ways)

    def for_trees(self, count: int) -> list[Rail]:
        return [Rail(self.hosts, ways) for ways in self._ways[:count]]

    def for_rings(self, count: int) -> list[Rail]:
        """A way that leaves by another NIC than it came by runs backwards in every second host."""

        def turned(number: int, way: Way) -> Way:
            return Way(way.order[::-1], OWN_NIC) if number % 2 and way.nic == OWN_NIC else way

        return [Rail(self.hosts, [turned(*each) for each in enumerate(ways)]) for ways in self._ways[:count]]

    @property
    def alternate(self) -> bool:
        return self.hosts.nodes > 1 and any(way.nic == OWN_NIC for way in self._ways[0])

    def heads(self, most: int) -> list[Head]:
        """The GPUs of a lone host. With several, one beside each NIC."""
        if self.hosts.nodes == 1:
            return [Head([rank], [OWN_NIC]) for rank in range(min(self.hosts.ranks, most))]
        heads, first = [], self.hosts.first
        each_gpu_once = ({at: nic for nic, at in reversed(_entries(kind))} for kind in self._kinds)
        for entries in zip(*(sorted(own.items())[:most] for own in each_gpu_once), strict=False):
            ranks = [first[host] + at for host, (at, _) in enumerate(entries)]
            heads.append(Head(ranks, [nic for _, nic in entries]))
        return heads

    @property
    def links(self) -> mesh_rings.Links | None:
        """Between the ranks of the first host, if links of their own join its GPUs."""
        return _links(self._kinds[0])

    def link_share(self, count: int) -> float:
        """Of the links that all rails use in such a host, the share that the first so many do."""
        if not (links := self.links):
            return 1.0

        def used(rails: Sequence[tuple[Way, ...]]) -> int:
            pairs = {pair for ways in rails for pair in pairwise(ways[0].order + ways[0].order[:1])}
            return sum(links[one][other] for one, other in pairs)

        return some / used(self._ways) if (some := used(self._ways[:count])) else 1.0


@cache
def _links(host: Host) -> mesh_rings.Links | None:
    parts = host.parts
    if not parts.names or max(host.node) or (links := parts.links(len(parts.names) - 1)) is None:
        return None
    return tuple(map(tuple, links[np.ix_(host.part, host.part)].tolist()))


@cache
def _ways_within(host: Host) -> list[Way]:
    """Neighbours in the node's tree stay neighbours in a ring."""
    if (links := _links(host)) and len(set(host.part)) == len(host.part):
        return [Way(ring, OWN_NIC) for ring in mesh_rings.rings(links)]
    return [Way(tuple(np.lexsort((host.part, host.node)).tolist()), OWN_NIC)]


@cache
def _ways_between_nics(host: Host) -> list[Way]:
    """One for each NIC, from the GPU beside it."""
    entries, links, gpus = _entries(host)[:_MOST_RAILS], _links(host), len(host.part)
    one_each = sorted(at for _, at in entries) == list(range(gpus))
    if links and one_each and gpus > 2 and gpus % 2 == 0 and mesh_rings.is_complete(links):
        return [Way(path, OWN_NIC) for path in mesh_rings.paths(gpus)]  # rings would need one link more
    rings, ways = _ways_within(host), []
    for number, (nic, at) in enumerate(entries):
        ring = rings[number % len(rings)].order
        ways.append(Way(ring[ring.index(at) :] + ring[: ring.index(at)], nic))
    return ways


@cache
def _entries(host: Host) -> list[tuple[int, int]]:
    """The NICs that sit beside some rank of a host, each with the first such rank."""
    parts, entries = host.parts, []
    beside = parts.served_by(np.arange(parts.nics))[0].tolist()
    nearest, held = (list(zip(host.node, column, strict=True)) for column in (host.nic, host.part))
    for node in range(host.node[-1] + 1):
        for nic in range(parts.nics):
            if (node, nic) in nearest:
                entries.append((nic, nearest.index((node, nic))))
            elif (node, beside[nic]) in held and parts.nics > parts.innermost:
                entries.append((nic, held.index((node, beside[nic]))))
    return entries
