"""Open MPI's `han`: one rank of each node acts for it. Open MPI 5 prefers it on several nodes.

Inside a node, and between nodes for blocks, the fixed rules choose. Sums and broadcasts go in segments, whose
steps between nodes are those of the non-blocking collectives, and overlap the steps inside a node.
"""

from __future__ import annotations

import numpy as np

from emu.algorithms.libraries import trees
from emu.algorithms.libraries.library import Calls
from emu.algorithms.libraries.node_aware import node_of
from emu.algorithms.reduce.reduce_scatter_gather import reduce_scatter_gather
from emu.schedule import phases
from emu.schedule.group import Group
from emu.schedule.views import Blocks, View

SEGMENT, _CHAIN_SEGMENT = 65536, 8192  # bytes


def allreduce(world: Group, data: View, *, calls: Calls) -> None:
    node, leaders = world.node, world.across_nodes
    summing, spreading, giving = leaders.lane(), leaders.lane(), node.lane()
    for segment in world.chunks(data, _elements(SEGMENT, calls)):
        calls.run("reduce", node, segment, root=0)
        if node.rank == 0:
            trees.follow(node, summing, "node's sum")
            _reduce(summing, segment, 0)
            trees.follow(summing, spreading, "sum")
            _broadcast(spreading, segment, 0, calls)
        trees.follow(node if node.rank else spreading, giving, "total")
        calls.run("broadcast", giving, segment, root=0)


def reduce(world: Group, data: View, root: int, *, calls: Calls) -> None:
    home, position = _place_of(world, root)
    node, summing = world.node, world.across_nodes.lane()
    for segment in world.chunks(data, _elements(SEGMENT, calls)):
        calls.run("reduce", node, segment, root=position)
        if node.rank == position:
            trees.follow(node, summing, "node's sum")
            _reduce(summing, segment, home)


def broadcast(world: Group, data: View, root: int, *, calls: Calls) -> None:
    home, position = _place_of(world, root)
    node, spreading = world.node, world.across_nodes.lane()
    for segment in world.chunks(data, _elements(SEGMENT, calls)):
        if node.rank == position:
            _broadcast(spreading, segment, home, calls)
            trees.follow(spreading, node, "arrived")
        calls.run("broadcast", node, segment, root=position)


def all_gather(world: Group, data: View, blocks: Blocks, *, calls: Calls) -> None:
    here, by_node = _cut(world, blocks)
    calls.run("gather", world.node, here.span(0, len(here)), root=0, blocks=here)
    if world.node.rank == 0:
        calls.run("all_gather", world.across_nodes, data, blocks=by_node)
    calls.run("broadcast", world.node, data, root=0)


def gather(world: Group, data: View, root: int, blocks: Blocks, *, calls: Calls) -> None:
    (home, position), (here, by_node) = _place_of(world, root), _cut(world, blocks)
    calls.run("gather", world.node, here.span(0, len(here)), root=position, blocks=here)
    if world.node.rank == position:
        calls.run("gather", world.across_nodes, data, root=home, blocks=by_node)


def scatter(world: Group, data: View, root: int, blocks: Blocks, *, calls: Calls) -> None:
    (home, position), (here, by_node) = _place_of(world, root), _cut(world, blocks)
    if world.node.rank == position:
        calls.run("scatter", world.across_nodes, data, root=home, blocks=by_node)
    calls.run("scatter", world.node, here.span(0, len(here)), root=position, blocks=here)


def barrier(world: Group, data: View, *, calls: Calls) -> None:
    calls.run("barrier", world.node, data)
    if world.node.rank == 0:
        calls.run("barrier", world.across_nodes, data)
    calls.run("broadcast", world.node, data, root=0)


def _reduce(leaders: Group, segment: View, root: int) -> None:
    if leaders.size > 2 and 2 * len(segment) > leaders.size:
        reduce_scatter_gather(leaders, segment, root)
    else:
        phases.reduce(leaders, segment, root)


def _broadcast(leaders: Group, segment: View, root: int, calls: Calls) -> None:
    if leaders.size <= 4:
        trees.down(leaders, segment, root, shape=trees.star)
    elif len(segment) < _elements(SEGMENT, calls):
        trees.down(leaders, segment, root, shape=trees.binomial)
    else:
        trees.down(leaders, segment, root, shape=trees.line, segment=_elements(_CHAIN_SEGMENT, calls))


def _elements(size: int, calls: Calls) -> int:
    return size // calls.item_bytes


def _place_of(world: Group, rank: int) -> tuple[int, int]:
    """Its node, and its position there."""
    node = node_of(world, rank)
    return node, rank - world.rank_at(node)


def _cut(world: Group, blocks: Blocks) -> tuple[Blocks, Blocks]:
    """The blocks of this node's ranks, and all blocks merged node by node. The nodes are of one size."""
    first, size = world.rank_at(world.node_index), world.node.size
    return blocks[first : first + size], blocks.merged(np.arange(0, world.size, size))
