"""Phases in which switches add what they receive, and copy what they send.

A switch's operations are written by its host, the first rank below it, on lanes that `at_switch` starts.
Each phase sends on one lane and receives on another, which may be the same. With two, and one call for
each chunk, the next chunk goes up while the last one comes down.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from emu.schedule.group import Group
from emu.schedule.views import Blocks, View

_RANK, IN_NODE = -1, 0  # tiers. The network's count from 1.


class Place(NamedTuple):
    """A rank, or the switch of that tier above it."""

    rank: int
    tier: int


class SwitchTree:
    """The switches that join the ranks of a group, up to the first one that is above them all."""

    def __init__(self, above: Sequence[np.ndarray]) -> None:
        """For each tier, the number of the switch above each rank. One switch may serve as several tiers."""
        self.parent: dict[Place, Place] = {}
        self.children: dict[Place, list[Place]] = defaultdict(list)
        self.hosted: dict[int, list[Place]] = defaultdict(list)
        top = next(tier for tier, switches in enumerate(above, 1) if not np.ptp(switches))
        places: dict[int, Place] = {}
        for rank, chain in enumerate(np.transpose(above[:top]).tolist()):
            below = Place(rank, _RANK)
            for switch, tier in {switch: tier for tier, switch in enumerate(chain, 1)}.items():
                known = switch in places
                self.parent[below] = place = places.setdefault(switch, Place(rank, tier))
                self.children[place].append(below)
                if known:
                    break
                self.hosted[rank].append(below := place)
        self.height = top


def switch_allreduce(sending: Group, receiving: Group, data: View, tree: SwitchTree) -> None:
    """Between nodes, as SHARP does: sums go up the tree, and the last one is copied back down."""
    for place in tree.hosted.get(sending.rank, ()):
        switch, total = sending.at_switch(place.tier), sending.scratch(len(data))
        _add(switch, total, tree.children[place])
        if parent := tree.parent.get(place):
            switch.send(total, parent.rank, ("up", place.tier))
            switch.receive(total, parent.rank, ("down", place.tier))
        _fan_out(switch, [(total, child) for child in tree.children[place]], "down")
    host = tree.parent[Place(sending.rank, _RANK)].rank
    sending.send(data, host, ("up", _RANK))
    receiving.receive(data, host, ("down", _RANK))


class NodeSwitch:
    """The switch in a node or a domain, as NVLS uses it. The first `owners` of its group own a block each."""

    def __init__(self, group: Group, owners: int) -> None:
        if group.rank == 0:
            self._sums, self._copies = _Ports(group, owners), _Ports(group, group.size)

    def reduce_scatter(self, sending: Group, receiving: Group, blocks: Blocks) -> None:
        """Rank j gets the sum of block j."""
        if sending.rank == 0:
            total = sending.scratch(len(blocks.whole))
            _add(self._sums.switch, total, [Place(rank, IN_NODE) for rank in range(sending.size)])
            self._sums.send(total.split(blocks.counts), "sum")
        sending.send(blocks.whole, 0, ("up", IN_NODE))
        if sending.rank < len(blocks):
            receiving.receive(blocks[sending.rank], 0, ("sum", IN_NODE))

    def all_gather(self, sending: Group, receiving: Group, blocks: Blocks) -> None:
        """Rank j sends block j once, and every rank gets them all."""
        if sending.rank == 0:
            whole = sending.scratch(len(blocks.whole))
            for rank, block in enumerate(whole.split(blocks.counts)):
                self._copies.switch.receive(block, rank, ("block", IN_NODE))
            self._copies.send([whole] * sending.size, "down")
        if sending.rank < len(blocks):
            sending.send(blocks[sending.rank], 0, ("block", IN_NODE))
        receiving.receive(blocks.whole, 0, ("down", IN_NODE))


class _Ports:
    """A lane that receives in a node's switch, and one that sends to each rank. They serve every chunk."""

    def __init__(self, group: Group, count: int) -> None:
        self.switch = group.at_switch(IN_NODE)
        self._ports = [self.switch.lane() for _ in range(count)]

    def send(self, views: Iterable[View], name: str) -> None:
        for rank, (port, view) in enumerate(zip(self._ports, views, strict=True)):
            self.switch.signal(0, "port")
            port.wait(0, "port")
            port.send(view, rank, (name, IN_NODE))


def _add(switch: Group, total: View, children: Iterable[Place]) -> None:
    for number, child in enumerate(children):
        (switch.receive_reduce if number else switch.receive)(total, child.rank, ("up", child.tier))


def _fan_out(switch: Group, copies: Sequence[tuple[View, Place]], name: str) -> None:
    """All ports send at once."""
    ports = [switch, *(switch.lane() for _ in copies[1:])]
    for port, (view, child) in zip(ports, copies, strict=True):
        port.send(view, child.rank, (name, child.tier))
    switch.join(*ports[1:])
