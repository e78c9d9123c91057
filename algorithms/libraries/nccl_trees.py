"""NCCL's all-reduces that go up and down: along a chain in each host, or through its switch (NVLS).

The vector goes in chunks. Each host sums a part of a chunk at one GPU, its head. The heads of a part sum it
over two binary trees, and each then hands the total back to its host.
"""

from __future__ import annotations

from collections.abc import Sequence

from emu.algorithms.allreduce.double_binary_tree import neighbouring_nodes
from emu.algorithms.libraries.nccl_graph import Graph
from emu.algorithms.libraries.nccl_rails import Rail
from emu.algorithms.libraries.nccl_schedules import by_nic
from emu.algorithms.libraries.trees import follow
from emu.schedule.group import Group
from emu.schedule.switch_phases import NodeSwitch
from emu.schedule.views import View


def trees(world: Group, data: View, *, graph: Graph, rails: Sequence[Rail], chunk: int) -> None:
    # Each GPU takes the rails in the order of its places on them, so that ties go alike on all rails.
    order = sorted(range(len(rails)), key=lambda number: rails[number].place(world.rank)[0])
    chains = {number: _Chain(world, graph, rails[number], number) for number in order}
    for piece in world.chunks(data, chunk):
        parts = piece.split(len(rails))
        for number, chain in chains.items():
            chain.sum(parts[number])


def nvls(world: Group, data: View, *, graph: Graph, chunk: int) -> None:
    host = graph.hosts.node_of.item(world.rank)
    heads = [head.ranks[host] for head in graph.heads]
    gpus = world.subgroup((*heads, *sorted({*graph.hosts.ranks_of(host)} - {*heads})))
    summed, spread, switch = gpus.lane(), gpus.lane(), NodeSwitch(gpus, len(heads))
    gathering, between = summed, None
    if graph.hosts.nodes > 1 and gpus.rank < len(heads):
        head, gathering = graph.heads[gpus.rank], gpus.lane()
        between = _TwoTrees(by_nic(world, graph, head.nics[host]), head.ranks, host)
    for piece in world.chunks(data, chunk):
        blocks = piece.split(len(heads))
        switch.reduce_scatter(gpus, summed, blocks)
        if between:
            between.sum(blocks[gpus.rank], summed, gathering)
        switch.all_gather(gathering, spread, blocks)


class _Chain:
    """A GPU's place on one rail in its host, with a lane for each direction."""

    def __init__(self, world: Group, graph: Graph, rail: Rail, tag: int) -> None:
        host, (at, before, after) = graph.hosts.node_of.item(world.rank), rail.place(world.rank)
        span = graph.hosts.ranks_of(host)
        self.above = before if at - 1 in span else None
        self.below = after if at + 1 in span else None
        self.between, self.tag = None, tag
        if self.above is None and graph.hosts.nodes > 1:
            self.between = _TwoTrees(by_nic(world, graph, rail.nics[host]), rail.heads, host)
        self.up = world.lane()
        self.down = self.up if self.above is None and self.between is None else world.lane()

    def sum(self, part: View) -> None:
        if self.below is not None:
            self.up.receive_reduce(part, self.below, self.tag)
        if self.above is not None:
            self.up.send(part, self.above, self.tag)
            self.down.receive(part, self.above, self.tag)
        elif self.between:
            self.between.sum(part, self.up, self.down)
        if self.below is not None:
            self.down.send(part, self.below, self.tag)


class _TwoTrees:
    """A head's places in the two trees over the hosts, with a lane for each tree and direction."""

    def __init__(self, world: Group, heads: Sequence[int], host: int) -> None:
        self._places = []
        for tree in range(2):
            parent, children = neighbouring_nodes(host, len(heads), tree)
            up = world.lane()
            down = up if parent is None else world.lane()
            above = None if parent is None else heads[parent]
            self._places.append((up, down, above, [heads[child] for child in children]))

    def sum(self, part: View, before: Group, after: Group) -> None:
        """Start where the lane `before` now is, and make the lane `after` wait for the total."""
        for tree, half in enumerate(part.halves()):
            up, down, parent, children = self._places[tree]
            follow(before, up, ("summed", tree))
            for child in children:
                up.receive_reduce(half, child, ("tree up", tree))
            if parent is not None:
                up.send(half, parent, ("tree up", tree))
                down.receive(half, parent, ("tree down", tree))
            for child in children:
                down.send(half, child, ("tree down", tree))
            follow(down, after, ("total", tree))
