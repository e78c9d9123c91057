"""MPICH's pairwise exchanges, and its compositions of phases inside nodes and between them."""

from __future__ import annotations

from bisect import bisect_right

import numpy as np

from emu.algorithms.barrier.dissemination import dissemination
from emu.algorithms.broadcast.scatter_all_gather import scatter_all_gather
from emu.algorithms.libraries.mpich_rules import AT_ONCE, algorithm_for
from emu.algorithms.reduce.reduce_scatter_gather import reduce_scatter_gather
from emu.schedule import phases
from emu.schedule.group import Group
from emu.schedule.recording import Writer
from emu.schedule.views import Blocks, View


def pairwise_reduce_scatter(group: Group, data: View, blocks: Blocks) -> None:
    """Step s sends rank + s its block, and adds what rank - s sends."""
    peers = phases.others(group)
    group.exchange(blocks[peers], peers, blocks.repeated(group.rank, len(peers)), peers[::-1], reduce=True)


def pairwise_all_to_all(group: Group, data: View) -> None:
    """Step s swaps blocks with rank XOR s. It needs a power of two ranks, and equal blocks."""
    peers = group.rank ^ np.arange(1, group.size)
    blocks = data.split(group.size)[peers]
    group.exchange(blocks, peers, blocks, peers)


def scattered_all_to_all(group: Group, data: View, counts: np.ndarray, *, at_once: int = AT_ONCE) -> None:
    """A rank sends to the next few ranks, and goes on only when as many before it have sent to it."""
    me, to = group.rank, phases.others(group)
    given = group.scratch(int(counts[me].sum()))
    group.stage(given, data[: len(given)])
    sent, kept = given.split(counts[me]), data.split(counts[:, me])
    if kept[me].start != sent[me].start:
        group.copy(kept[me], sent[me])
    if at_once == 1:  # in one array operation
        group.exchange(sent[to], to, kept[to[::-1]], to[::-1])
        return
    for first in range(0, len(to), at_once):
        targets, sources = to[first : first + at_once], to[::-1][first : first + at_once]
        phases.send_each(group, sent[targets], targets)
        phases.receive_each(group, kept[sources], sources)


def allreduce(world: Group, data: View, *, between: Writer, item_bytes: int) -> None:
    _reduce(world.node, data, item_bytes)
    if world.node.rank == 0:
        world.across_nodes.run(between, data)
    _broadcast(world.node, data, item_bytes)


def barrier(world: Group, data: View, *, between: Writer, item_bytes: int) -> None:
    dissemination(world.node, data)
    if world.node.rank == 0:
        world.across_nodes.run(between, data)
    _broadcast(world.node, data, item_bytes)


def broadcast(world: Group, data: View, root: int, *, between: Writer, item_bytes: int) -> None:
    home = _node_of(world, root)
    if root != world.rank_at(home):
        phases.hand_over(world, data, root, world.rank_at(home))
    if world.node.rank == 0:
        between(world.across_nodes, data, root=home)
    _broadcast(world.node, data, item_bytes)


def reduce(world: Group, data: View, root: int, *, between: Writer, item_bytes: int) -> None:
    home = _node_of(world, root)
    _reduce(world.node, data, item_bytes)
    if world.node.rank == 0:
        between(world.across_nodes, data, root=home)
    if root != world.rank_at(home):
        phases.hand_over(world, data, world.rank_at(home), root)


COMPOSITIONS: dict[str, Writer] = {each.__name__: each for each in (allreduce, barrier, broadcast, reduce)}


def _node_of(world: Group, rank: int) -> int:
    return bisect_right(range(len(world.node_sizes)), rank, key=world.rank_at) - 1


def _reduce(node: Group, data: View, item_bytes: int) -> None:
    binomial = algorithm_for("reduce", node.size, len(data), item_bytes) == "binomial"
    (phases.reduce if binomial else reduce_scatter_gather)(node, data, 0)


def _broadcast(node: Group, data: View, item_bytes: int) -> None:
    name = algorithm_for("broadcast", node.size, len(data), item_bytes)
    if name == "binomial":
        phases.broadcast(node, data)
    else:
        scatter_all_gather(node, data, 0, all_gather="ring" if "ring" in name else "recursive_doubling")
