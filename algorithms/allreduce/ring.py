"""Ring: reduce-scatter, then all-gather, round the ranks in order.

Patarasuk and Yuan, "Bandwidth optimal all-reduce algorithms for clusters of workstations", 2009.
Each rank sends 2(P-1) messages and 2n(P-1)/P bytes, in 2(P-1) steps.
"""

from functools import partial
from math import prod

import numpy as np

from emu.schedule.group import Group
from emu.schedule.phases import all_gather, reduce_scatter
from emu.schedule.views import View
from emu.search.chunks import ring_in_chunks, ring_ranges
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, one_of


def ring(group: Group, data: View) -> None:
    blocks = data.split(group.size)
    reduce_scatter(group, blocks)
    all_gather(group, blocks)


def _rings(world: Group, data: View, *, chunks: int, ranks: tuple[int, ...] | None = None) -> None:
    """A ring for each chunk, all at once: a link carries one while another is in flight or being summed."""
    group = world.subgroup(ranks) if ranks else world
    for chunk in data.split(chunks):
        ring(group.lane() if chunks > 1 else group, chunk)


def choose(context: Context, *, order: str | None = None, chunks: int | str | None = None) -> Choice:
    """`order = "graph"` visits the nodes in the order that suits the links."""
    if order is None and chunks is None:
        return ring_in_chunks(context, None, _rings)
    order = "ranks" if order is None else one_of("order", order, "ranks", "graph")
    layout = context.layout
    nodes = _tour(context) if order == "graph" else None
    in_order = nodes is None or nodes == sorted(nodes)
    ranks = None if in_order else tuple(rank for node in nodes or () for rank in layout.ranks_of(node))
    choice = ring_in_chunks(context, 1 if chunks is None else chunks, partial(_rings, ranks=ranks), in_order)
    choice.parameters = {"order": order, **choice.parameters}
    if nodes is not None:
        choice.plan = {"ring": [context.network.node_names[layout.cluster_nodes[node]] for node in nodes]}
    return choice


def _tour(context: Context) -> list[int]:
    network, nodes = context.network, np.array(context.layout.cluster_nodes)
    if switches := network.switches_above(nodes, 0):  # they are numbered pod by pod, or group by group
        return np.argsort(switches[0], kind="stable").tolist()
    if network.torus and prod(network.torus) == len(nodes):  # in order, its ring crosses no link twice
        return list(range(len(nodes)))
    from emu.search.trees.overlay import Overlay
    from emu.search.trees.tour import best_tour

    overlay = Overlay.of_sites(context.network, context.layout)
    return [node for site in best_tour(overlay, context.seed) for node in overlay.members[site]]


def ranges(context: Context) -> Ranges:
    network, nodes = context.network, np.array(context.layout.cluster_nodes)
    switches = network.switches_above(nodes, 0)
    disordered = np.any(np.diff(switches[0]) < 0) if switches else not network.torus
    return ring_ranges(context) | ({"order": ["ranks", "graph"]} if disordered else {})
