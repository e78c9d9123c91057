"""Runs several trees at once, each reducing its share of the tensor to its root and broadcasting it back.

The tensor is cut into rounds, and each round into one chunk for every tree. Trees on one link take turns
chunk by chunk, so equal numbers of chunks give each its planned share of the link.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emu.algorithms.group import Group
from emu.algorithms.phases import broadcast, reduce
from emu.algorithms.trees.overlay import Tree
from emu.algorithms.views import View


@dataclass(frozen=True)
class Pipeline:
    """The trees are over nodes. A node's first rank speaks for it, so that a link carries one flow."""

    trees: Sequence[Tree]
    shares: np.ndarray
    rounds: int

    def __call__(self, world: Group, data: View) -> None:
        node, rounds = world.node, list(data.split(self.rounds))
        parts = self._chunks(rounds) if node.rank == 0 else {}
        gathering = node.lane()
        for part in rounds if node.size > 1 else ():
            reduce(gathering, part)
            for number in parts:
                gathering.signal(0, ("gathered", number))
        for number, chunks in parts.items():
            _Role(world.across_nodes, self.trees[number], number, node.size > 1).write(chunks)
        for part in rounds if node.size > 1 else ():
            for number in parts:
                node.wait(0, ("done", number))
            broadcast(node, part)

    def _chunks(self, rounds: list[View]) -> dict[int, list[View]]:
        """Each tree's chunk of every round, for the trees that have any elements."""
        ends = np.concatenate(([0], np.cumsum(self.shares)[:-1], [1]))
        cuts = {count: np.rint(ends * count).astype(int).tolist() for count in {len(part) for part in rounds}}
        chunks = {
            number: [part[cuts[len(part)][number] : cuts[len(part)][number + 1]] for part in rounds]
            for number in range(len(self.trees))
        }
        return {number: views for number, views in chunks.items() if any(views)}


class _Role:
    """One node's part in one tree. Each edge that leaves the node has a lane, so that none waits for another."""

    def __init__(self, leaders: Group, tree: Tree, number: int, shared: bool) -> None:
        self.leaders, self.tree, self.number, self.shared = leaders, tree, number, shared
        self.me = leaders.rank

    def write(self, chunks: list[View]) -> None:
        me, tree, number = self.me, self.tree, self.number
        up, down = ("up", number), ("down", number)
        sources, targets = (
            [child for child, parent in enumerate(parents) if parent == me != child]
            for parents in (tree.up, tree.down)
        )
        is_root = me == tree.root
        adding = self.leaders.lane()
        sending = self.leaders.lane() if sources and not is_root else adding
        taking = adding if is_root else self.leaders.lane()
        # The lane that takes a chunk in has nothing else to do, so it can serve one edge itself.
        own = targets[:1] if not is_root else []
        others = {target: self.leaders.lane() for target in targets[len(own) :]}
        for chunk in chunks:
            if self.shared:
                adding.wait(me, ("gathered", number))
            for source in sources:
                adding.receive_reduce(chunk, source, up)
            if not is_root:
                self._hand_over(adding, sending)
                sending.send(chunk, tree.up[me], up)
                taking.receive(chunk, tree.down[me], down)
            for target, lane in others.items():
                self._hand_over(taking, lane)
                lane.send(chunk, target, down)
            if self.shared:
                taking.signal(me, ("done", number))
            for target in own:
                taking.send(chunk, target, down)

    def _hand_over(self, lane: Group, other: Group) -> None:
        if other is not lane:
            lane.signal(self.me, "next")  # each wait is written right after its signal, so one tag serves all
            other.wait(self.me, "next")
