"""NCCL's rings, trees and exchanges. Channels that take the same way are written as one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from emu.algorithms.allreduce.double_binary_tree import neighbours
from emu.algorithms.libraries.nccl_graph import Graph, Rail
from emu.schedule.group import Group
from emu.schedule.phases import others, receive_each, relay, send_each
from emu.schedule.views import Blocks, View


def allreduce_rings(world: Group, data: View, *, graph: Graph, rails: int) -> None:
    for rail, share in zip(graph.rails, data.split(rails), strict=False):
        _ring(world, graph, rail, share.split(world.size), sums=True, spreads=True)


def block_rings(world: Group, data: View, blocks: Blocks, *, graph: Graph, rails: int, sums: bool) -> None:
    """A reduce-scatter if it `sums`, or else an all-gather."""
    for number, rail in enumerate(graph.rails[:rails]):
        _ring(world, graph, rail, blocks.chunk(number, rails)[rail.order], sums, spreads=not sums)


def _ring(world: Group, graph: Graph, rail: Rail, blocks: Blocks, sums: bool, spreads: bool) -> None:
    """`blocks` are in the rail's order."""
    size, (at, left, right) = world.size, _place(world, rail)
    if size == 1:
        return
    turns = (at - sums - np.arange((sums + spreads) * (size - 1))) % size
    sent, received, summed = blocks[turns], blocks[(turns - 1) % size], sums * (size - 1)
    lane = _on_rail(world, graph, rail).lane()
    if _leaves_node(graph, world.rank, right):  # two lanes keep the NIC busy while a block is taken in
        lanes = lane, lane.lane()
        for step, (out, into) in enumerate(zip(sent[:-1], received[:-1], strict=True)):
            lanes[step % 2].send(out, right)
            lane = lanes[1 - step % 2]
            (lane.receive_reduce if step < summed else lane.receive)(into, left)
    else:
        lane.exchange(sent[:-1][:summed], right, received[:-1][:summed], left, reduce=True)
        lane.exchange(sent[summed:-1], right, received[summed:-1], left)
    if _leaves_node(graph, left, world.rank):
        lane.exchange(sent[-1], right, received[-1], left, reduce=not spreads)
        return
    # The GPU's own threads move the data, and only afterwards take the last block out of NCCL's buffer.
    landed = world.scratch(len(received[-1]))
    lane.exchange(sent[-1], right, landed, left)
    (lane.copy if spreads else lane.reduce)(received[-1], landed)


def chains(world: Group, data: View, root: int, *, graph: Graph, rails: int, chunks: int, sums: bool) -> None:
    """Along each ring: to the root if it `sums`, or else from the root."""
    for rail, share in zip(graph.rails, data.split(rails), strict=False):
        _, left, right = _place(world, rail)
        source = None if (left if sums else world.rank) == root else left
        to = None if (world.rank if sums else right) == root else right
        lane = _on_rail(world, graph, rail).lane()
        if _leaves_node(graph, world.rank, right):
            relay(lane, share.split(chunks), source, to, sums)
        else:
            _pass_on(lane, share.split(chunks), _listed(source), _listed(to), sums)


def trees(world: Group, data: View, *, graph: Graph, rails: int, chunks: int) -> None:
    """Two trees of nodes on each rail, with a chain in each node."""
    count = 2 if graph.layout.nodes > 1 else 1
    for number, share in enumerate(data.split(rails * count)):
        rail, tree = graph.rails[number // count], number % count
        group = _on_rail(world, graph, rail).subgroup(tuple(rail.order.tolist()))
        (parent, children), pieces = neighbours(group, tree), share.split(chunks)
        if parent is None:
            _pass_on(group.lane(), pieces, children, children, sums=True)
        else:
            _pass_on(group.lane(), pieces, children, [parent], sums=True)
            _pass_on(group.lane(), pieces, [parent], children, sums=False)


def all_to_all(world: Group, data: View, counts: np.ndarray, *, graph: Graph) -> None:
    """A send and a receive for each peer. A block leaves its node on the rail of the GPU that it goes to."""
    me, peers, layout = world.rank, others(world), graph.layout
    given = world.scratch(int(counts[me].sum()))
    world.stage(given, data[: len(given)])
    sent, kept = given.split(counts[me]), data.split(counts[:, me])
    local = layout.node_of[peers] == layout.node_of[me]
    send_each(world, sent[peers[local]], peers[local])
    remote, lanes = peers[~local], (world.lane(), world.lane())
    if graph.reaches_any_nic and graph.nvlink:
        nics = layout.places.nic[remote]
        for nic in np.unique((nics - world.nic) % world.nics) + world.nic:
            on_rail = remote[nics == nic % world.nics]
            send_each(lanes[nic % 2].via(int(nic) % world.nics), sent[on_rail], on_rail)
    else:
        for number, lane in enumerate(lanes):
            send_each(lane, sent[remote[number::2]], remote[number::2])
    world.copy(kept[me], sent[me])  # NCCL sends a rank's own block to itself
    for sources in (peers[local][::-1], remote[::-1]):
        receive_each(world, kept[sources], sources)


def _pass_on(lane: Group, chunks: Blocks, sources: Sequence[int], targets: Sequence[int], sums: bool) -> None:
    """Take each chunk in from all sources, and then send it to all targets."""
    if peers := [*sources, *targets]:
        steps = chunks[np.repeat(np.arange(len(chunks)), len(peers))]
        sends = np.tile(np.arange(len(peers)) >= len(sources), len(chunks))
        sent, received = (Blocks(steps.whole, steps.starts, steps.counts * side) for side in (sends, ~sends))
        every = np.tile(peers, len(chunks))
        lane.exchange(sent, every, received, every, reduce=sums)


def _place(world: Group, rail: Rail) -> tuple[int, int, int]:
    """This rank's position on the rail, and the ranks before and after it."""
    at = int(np.argmax(rail.order == world.rank))
    return at, int(rail.order[at - 1]), int(rail.order[(at + 1) % world.size])


def _on_rail(world: Group, graph: Graph, rail: Rail) -> Group:
    return world.via(int(rail.nics[world.node_index])) if graph.reaches_any_nic else world


def _leaves_node(graph: Graph, rank: int, to: int) -> bool:
    return bool(graph.layout.node_of[rank] != graph.layout.node_of[to])


def _listed(rank: int | None) -> list[int]:
    return [] if rank is None else [rank]
