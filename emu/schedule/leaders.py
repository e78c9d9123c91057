"""Which ranks of each node use the network for it, and through which NIC."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from math import gcd
from typing import TypeVar

import numpy as np

from emu.schedule.group import Group
from emu.schedule.layout import Layout
from emu.schedule.recording import Writer
from emu.schedule.views import Blocks, View

Numbers = TypeVar("Numbers", int, np.ndarray)


class Leaders:
    """The same number of leaders in every node, evenly spread over its parts. They are numbered from 0.

    The vector crosses the network in equal pieces, one for each rail: a leader's lane through one NIC.
    Every leader has as many rails as any other, and so has every NIC.
    """

    def __init__(self, layout: Layout, count: int, teams: bool = False) -> None:
        """Where all places in a node are alike, its first ranks lead, unless each needs a team around it."""
        self.count, self._nics = count, layout.parts.nics if layout.nodes > 1 else 1
        self.rails_each = self._nics // gcd(count, self._nics)
        self.rails = count * self.rails_each
        placed = bool(layout.parts.names) or self._nics > 1
        self._spread, self._first = teams or placed, layout.first
        self._order: Sequence[int] = range(layout.ranks)
        if placed:
            self._order = tuple(np.lexsort((*layout.places[::-1], layout.node_of)).tolist())
        self._latest: tuple[int, tuple[int, ...]] = -1, ()
        self._across: list[tuple[int, ...]] = []  # only if the leaders' positions differ between nodes
        if self._spread and (layout.cluster or len(set(layout.sizes)) > 1):
            self._across = list(zip(*map(self._of_node, range(layout.nodes)), strict=True))

    def _ranks(self, node: int) -> Sequence[int]:
        return self._order[self._first[node] : self._first[node + 1]]

    def _of_node(self, node: int) -> tuple[int, ...]:
        if self._latest[0] != node:  # each of its ranks asks in turn
            ranks = self._ranks(node)
            self._latest = (
                node,
                tuple(ranks[self.position(number, len(ranks))] for number in range(self.count)),
            )
        return self._latest[1]

    def node_of(self, rank: int) -> int:
        return bisect_right(self._first, rank) - 1

    def node(self, world: Group) -> Group:
        """This node's ranks, numbered so that those of one part are neighbours."""
        return world.subgroup(self._ranks(world.node_index))

    def position(self, number: Numbers, node_size: int) -> Numbers:
        """A leader's rank in `node`, or those of several."""
        return number * node_size // self.count if self._spread else number

    def number(self, world: Group) -> int | None:
        """Which leader this rank is, if it is one."""
        node = self.node(world)
        number = -(-node.rank * self.count // node.size) if self._spread else node.rank
        return number if number < self.count and self.position(number, node.size) == node.rank else None

    def here(self, world: Group) -> tuple[int, ...]:
        """This node's leaders, as ranks of `world`."""
        return self._of_node(world.node_index)

    def team(self, world: Group) -> Group:
        """A leader and the ranks from it up to the next leader."""
        node = self.node(world)
        number = ((node.rank + 1) * self.count - 1) // node.size
        return node.subgroup(range(self.position(number, node.size), self.position(number + 1, node.size)))

    def rail(self, world: Group, rail: int) -> Group:
        """The leaders that have this rail, one in each node."""
        group = world.subgroup(self._across[rail // self.rails_each]) if self._across else world.across_nodes
        return group.via(rail * self._nics // self.rails) if self._nics > 1 else group

    def own_rails(self, number: int) -> range:
        return range(number * self.rails_each, (number + 1) * self.rails_each)

    def lanes(self, world: Group, number: int) -> Iterator[tuple[int, Group]]:
        """Each rail of this leader, with its group on a lane of its own. They are joined after the last."""
        if self.rails_each == 1:
            yield number, self.rail(world, number)
            return
        lanes = {rail: self.rail(world, rail).lane() for rail in self.own_rails(number)}
        yield from lanes.items()
        world.join(*lanes.values())

    def cross(self, world: Group, number: int, between: Writer, part: View, **arguments: int) -> None:
        """Run `between` on this leader's part of the vector, a piece on each of its rails."""
        pieces = part.split(self.rails_each)
        for rail, nodes in self.lanes(world, number):
            nodes.run(partial(between, **arguments), pieces[rail % self.rails_each])

    def shares(self, world: Group, blocks: Blocks) -> Iterator[tuple[int, int, View]]:
        """Where a rail's piece of this node's blocks lies in a rank's block: the leader, the rank, the view.

        Only those are listed in which this rank is one of the two.
        """
        first, stop = self._first[world.node_index : world.node_index + 2]
        for rail, piece in enumerate(blocks.span(first, stop).split(self.rails)):
            leader = self._ranks(world.node_index)[self.position(rail // self.rails_each, stop - first)]
            for rank in range(first, stop) if world.rank == leader else [world.rank]:
                yield leader, rank, blocks[rank].within(piece)

    def pieces(self, blocks: Blocks, rail: int) -> Blocks:
        """What a rail carries of each node's blocks."""
        return blocks.merged(np.array(self._first[:-1])).chunk(rail, self.rails)
