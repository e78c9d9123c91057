"""NVLS: NCCL's all-reduce in which the switch between a node's GPUs adds and copies.

The vector goes in chunks. The switch sums block j of a chunk for GPU j, the block's head, and later copies it
from there to all. On several nodes, the heads of a block sum it in between, over two binary trees.
"""

from __future__ import annotations

from emu.algorithms.allreduce.double_binary_tree import neighbours
from emu.algorithms.libraries.nccl_graph import Graph
from emu.schedule.group import Group
from emu.schedule.switch_phases import switch_all_gather, switch_reduce_scatter
from emu.schedule.views import View


def nvls(world: Group, data: View, *, graph: Graph, chunks: int) -> None:
    first, heads = world.rank_at(world.node_index), [head.ranks[world.node_index] for head in graph.heads]
    node = world.subgroup((*heads, *sorted({*range(first, first + world.node.size)} - {*heads})))
    summed, spread = node.lane(), node.lane()
    gathering, trees = summed, []
    if graph.layout.nodes > 1 and node.rank < len(heads):
        head, gathering = graph.heads[node.rank], node.lane()
        fellows = world.via(head.nics[world.node_index]).subgroup(head.ranks)
        trees = [_Tree(fellows, number) for number in range(2)]
    for chunk in data.split(chunks):
        blocks = chunk.split(len(heads))
        switch_reduce_scatter(node, summed, blocks)
        for tree in trees:
            tree.sum(blocks[node.rank].split(2)[tree.number], summed, gathering)
        switch_all_gather(gathering, spread, blocks)


class _Tree:
    """A head's place in one of the two trees, with a lane for each direction."""

    def __init__(self, heads: Group, number: int) -> None:
        self.number, (self.parent, self.children) = number, neighbours(heads, number)
        self.up = heads.lane()
        self.down = self.up if self.parent is None else heads.lane()
        self.ports = [heads.lane() for _ in self.children]

    def sum(self, half: View, before: Group, after: Group) -> None:
        """Start where the lane `before` now is, and make the lane `after` wait for the total."""
        _follow(before, self.up, ("summed", self.number))
        for child in self.children:
            self.up.receive_reduce(half, child, ("tree up", self.number))
        if self.parent is not None:
            self.up.send(half, self.parent, ("tree up", self.number))
            self.down.receive(half, self.parent, ("tree down", self.number))
        for child, port in zip(self.children, self.ports, strict=True):
            _follow(self.down, port, ("port", self.number, child))
            port.send(half, child, ("tree down", self.number))
            _follow(port, after, ("sent", self.number, child))
        _follow(self.down, after, ("total", self.number))


def _follow(lane: Group, follower: Group, tag: tuple[str | int, ...]) -> None:
    lane.signal(lane.rank, tag)
    follower.wait(follower.rank, tag)
