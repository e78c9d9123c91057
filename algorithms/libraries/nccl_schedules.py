"""NCCL's rings, chains and exchanges. Channels that take the same way are written as one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from emu.algorithms.libraries.nccl_graph import Graph
from emu.algorithms.libraries.nccl_rails import OWN_NIC, Rail
from emu.schedule.group import Group
from emu.schedule.phases import others, receive_each, send_each
from emu.schedule.views import Blocks, View


def allreduce_rings(world: Group, data: View, *, graph: Graph, rails: Sequence[Rail], chunk: int) -> None:
    for rail, share in zip(rails, data.split(len(rails)), strict=True):
        _ring(world, graph, rail, share.split(world.size), chunk // len(rails), sums=True, spreads=True)


def block_rings(
    world: Group, data: View, blocks: Blocks, *, graph: Graph, rails: Sequence[Rail], chunk: int, sums: bool
) -> None:
    """A reduce-scatter if it `sums`, or else an all-gather."""
    for number, rail in enumerate(rails):
        own = blocks.chunk(number, len(rails))[rail.order]
        _ring(world, graph, rail, own, chunk // len(rails), sums, spreads=not sums)


def _ring(
    world: Group, graph: Graph, rail: Rail, blocks: Blocks, chunk: int, sums: bool, spreads: bool
) -> None:
    """`blocks` are in the rail's order."""
    size, (at, left, right) = world.size, rail.place(world.rank)
    if size == 1:
        return
    turns = (at - sums - np.arange((sums + spreads) * (size - 1))) % size
    sent, received = blocks[turns], blocks[(turns - 1) % size]
    lane = other = _on_rail(world, graph, rail).lane()
    if _leaves_host(graph, world.rank, right):  # two lanes keep the link busy while a block is taken in
        other = lane.lane()
    summed = sums * (size - 1)
    for steps, reduce in ((slice(summed), True), (slice(summed, None), False)):
        lane.exchange(sent[steps], right, received[steps], left, reduce=reduce, in_turn_with=other)
        if len(turns[steps]) % 2:
            lane, other = other, lane
    if not _leaves_host(graph, left, world.rank):
        # The GPU's own threads empty NCCL's buffer. Transfers hide all but the last chunk's copy.
        last = received[-1][:chunk]
        lane.copy(world.scratch(len(last)), last)


def chains(
    world: Group, data: View, root: int, *, graph: Graph, rails: Sequence[Rail], chunk: int, sums: bool
) -> None:
    """Along each ring: to the root if it `sums`, or else from the root."""
    places = []
    for rail in rails:
        _, left, right = rail.place(world.rank)
        source = None if (left if sums else world.rank) == root else left
        to = None if (world.rank if sums else right) == root else right
        lane = _on_rail(world, graph, rail).lane()
        places.append((source, to, (lane, lane.lane() if _leaves_host(graph, world.rank, right) else lane)))
    for pair in world.chunks(data, 2 * chunk):
        for turn, piece in enumerate((pair[:chunk], pair[chunk:])):
            for (source, to, lanes), part in zip(places, piece.split(len(rails)), strict=True):
                if source is not None:
                    (lanes[turn].receive_reduce if sums else lanes[turn].receive)(part, source)
                if to is not None:
                    lanes[turn].send(part, to)


def all_to_all(world: Group, data: View, counts: np.ndarray, *, graph: Graph, stripes: int) -> None:
    me = world.rank
    given = world.scratch(int(counts[me].sum()))
    world.stage(given, data[: len(given)])
    sent, kept = given.split(counts[me]), data.split(counts[:, me])
    _send_to_all(world, graph, sent, stripes)
    world.stage(kept[me], sent[me])  # other channels copy it meanwhile
    _receive_from_all(world, graph, kept, stripes)


def gather(world: Group, data: View, root: int, blocks: Blocks, *, graph: Graph, stripes: int) -> None:
    if world.rank == root:
        _receive_from_all(world, graph, blocks, stripes)
        return
    parts = blocks[world.rank].split(stripes if _leaves_host(graph, world.rank, root) else 1)
    for stripe, part in enumerate(parts):
        _on_stripe(world.lane() if stripe + 1 < len(parts) else world, stripe).send(part, root)


def scatter(world: Group, data: View, root: int, blocks: Blocks, *, graph: Graph, stripes: int) -> None:
    if world.rank == root:
        _send_to_all(world, graph, blocks, stripes)
        return
    parts = blocks[world.rank].split(stripes if _leaves_host(graph, world.rank, root) else 1)
    for stripe, part in enumerate(parts):
        _on_stripe(world, stripe).receive(part, root)


def all_pairs(world: Group, data: View, *, graph: Graph) -> None:
    """An all-reduce in two steps: each GPU fetches its block from all others, sums it, and hands it back."""
    blocks, peers = data.split(world.size), others(world)
    own = blocks[world.rank]
    terms = world.scratch(len(own) * world.size).split(world.size)
    send_each(world, blocks[peers], peers)
    _receive_from_all(world, graph, terms)
    for peer in peers.tolist():
        world.reduce(own, terms[peer])
    send_each(world, blocks.repeated(world.rank, len(peers)), peers)
    _receive_from_all(world, graph, blocks)


def _send_to_all(world: Group, graph: Graph, blocks: Blocks, stripes: int) -> None:
    """A block that leaves the host is cut into `stripes`, one for each of the NICs that a GPU has."""
    peers = others(world)
    local = graph.hosts.node_of[peers] == graph.hosts.node_of[world.rank]
    send_each(world, blocks[peers[local]], peers[local])
    for stripe in range(stripes):
        _send_stripe(world, graph, blocks.chunk(stripe, stripes), peers[~local], stripe)


def _send_stripe(world: Group, graph: Graph, blocks: Blocks, remote: np.ndarray, stripe: int) -> None:
    """With an NVSwitch, a block leaves its host on the rail of the GPU that it goes to."""
    # Ranks of one host begin at different positions of another, so that no NIC there is crowded.
    host, first = graph.hosts.node_of, np.array(graph.hosts.first)
    position, sizes = world.rank - first[host[world.rank]], np.diff(first)[host[remote]]
    ahead = (remote - first[host[remote]] - position) % sizes
    remote = remote[np.lexsort((ahead, (host[remote] - host[world.rank]) % graph.hosts.nodes))]
    lanes = world.lane(), world.lane()
    if graph.reaches_any_nic and graph.nvlink and not graph.rails.links:
        nics = graph.layout.places.nic[remote]
        for turn, nic in enumerate(np.unique((nics - world.nic) % world.nics) + world.nic):
            on_rail = remote[nics == nic % world.nics]
            send_each(lanes[turn % 2].via(int(nic) % world.nics + stripe), blocks[on_rail], on_rail)
    else:
        for number, lane in enumerate(lanes):
            send_each(_on_stripe(lane, stripe), blocks[remote[number::2]], remote[number::2])


def _receive_from_all(world: Group, graph: Graph, blocks: Blocks, stripes: int = 1) -> None:
    """Where each two GPUs have a link of their own, all links carry at once."""
    peers, node_of = others(world)[::-1], graph.hosts.node_of
    local = node_of[peers] == node_of[world.rank]
    if graph.rails.links:
        lanes = {peer: world.lane() for peer in peers[local].tolist()}
        for peer, lane in lanes.items():
            lane.receive(blocks[peer], peer)
        world.join(*lanes.values())
    else:
        receive_each(world, blocks[peers[local]], peers[local])
    for stripe in range(stripes):
        receive_each(_on_stripe(world, stripe), blocks.chunk(stripe, stripes)[peers[~local]], peers[~local])


def _on_stripe(world: Group, stripe: int) -> Group:
    return world.via(world.nic + stripe) if stripe else world


def by_nic(world: Group, graph: Graph, nic: int) -> Group:
    return world.via(nic) if graph.reaches_any_nic and nic != OWN_NIC else world


def _on_rail(world: Group, graph: Graph, rail: Rail) -> Group:
    return by_nic(world, graph, rail.nics[graph.hosts.node_of.item(world.rank)])


def _leaves_host(graph: Graph, rank: int, to: int) -> bool:
    return graph.hosts.node_of.item(rank) != graph.hosts.node_of.item(to)
