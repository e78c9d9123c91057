"""Runs several trees at once, each reducing its share of the tensor to its root and broadcasting it back.

The tensor is cut into rounds, and each round into one chunk for every tree. Trees on one link take turns
chunk by chunk, so chunks in proportion to the trees' rates give each its planned share of the link.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emu.schedule.group import Group
from emu.schedule.phases import broadcast, reduce, reduce_and_broadcast_each
from emu.schedule.views import View
from emu.search.trees.overlay import Tree


@dataclass(frozen=True, eq=False)
class PipelinedTrees:
    """The trees are over nodes. A node's first rank speaks for it, so that a link carries one flow."""

    trees: Sequence[Tree]
    shares: np.ndarray  # [round, tree], of the whole tensor

    @cached_property
    def _ends(self) -> np.ndarray:
        """Of the chunks, as shares of the tensor, after a first 0."""
        ends = np.cumsum([0.0, *self.shares.ravel()])
        return ends / ends[-1]

    def __call__(self, world: Group, data: View) -> None:
        node, (rounds, count) = world.node, self.shares.shape
        cuts = np.rint(self._ends * len(data)).astype(int)
        if node.rank:
            reduce_and_broadcast_each(node.lane(), node, data.split(np.diff(cuts[::count])))
            return
        roles = [_Role(world.across_nodes, tree, tag) for tag, tree in enumerate(self.trees)]
        gathering = node.lane()
        around = (gathering, node) if node.size > 1 else (None, None)
        for turn in range(rounds):
            cut = cuts[turn * count : (turn + 1) * count + 1].tolist()
            reduce(gathering, data[cut[0] : cut[-1]])
            for role, start, stop in zip(roles, cut, cut[1:], strict=False):
                if start < stop:
                    role.write(data[start:stop], *around)
            broadcast(node, data[cut[0] : cut[-1]])


class _Role:
    """One node's part in one tree. Each edge out of the node has a lane, so that none waits for another."""

    def __init__(self, leaders: Group, tree: Tree, tag: int) -> None:
        self.me, self.tree, self.tag = leaders.rank, tree, tag
        self.sources, targets = (
            [child for child, parent in enumerate(parents) if parent == self.me != child]
            for parents in (tree.up, tree.down)
        )
        is_root = self.me == tree.root
        self.adding = leaders.lane()
        self.sending = leaders.lane() if self.sources and not is_root else self.adding
        self.taking = self.adding if is_root else leaders.lane()
        # The lane that takes a chunk from above has nothing to add, so it can serve one edge itself.
        self.targets = [(target, leaders.lane()) for target in targets[not is_root :]]
        self.targets += [(target, self.taking) for target in targets[: not is_root]]

    def write(self, chunk: View, after: Group | None, before: Group | None) -> None:
        """One chunk, up and down: after one lane's present point, and before another lane goes on."""
        me, tree, up, down = self.me, self.tree, ("up", self.tag), ("down", self.tag)
        _hand_over(after, self.adding)
        for source in self.sources:
            self.adding.receive_reduce(chunk, source, up)
        if me != tree.root:
            _hand_over(self.adding, self.sending)
            self.sending.send(chunk, tree.up[me], up)
            self.taking.receive(chunk, tree.down[me], down)
        _hand_over(self.taking, before)
        for target, lane in self.targets:
            _hand_over(self.taking, lane)
            lane.send(chunk, target, down)


def _hand_over(lane: Group | None, other: Group | None) -> None:
    """Each wait is written right after its signal, so one tag serves them all."""
    if lane is not None and other is not None and lane is not other:
        lane.signal(lane.rank, "next")
        other.wait(other.rank, "next")
