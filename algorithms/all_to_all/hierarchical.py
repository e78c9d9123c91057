"""Hierarchical: rank j of each node collects its node's blocks for the ranks j, and exchanges them.

All ranks use the network, each through its own NIC, with messages that are p times as long as flat ones.
With `pairwise` between nodes, each node sends p(N-1) messages and pn(N-1)/N bytes, in N-1 steps.
"""

from functools import partial
from typing import Any

import numpy as np

from emu.schedule.group import Group
from emu.schedule.phases import others
from emu.schedule.recording import Writer
from emu.schedule.views import Blocks, View
from emu.search.between import around, between_ranges, has_shared_nodes
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges


def hierarchical(world: Group, data: View, counts: np.ndarray, *, between: Writer) -> None:
    node, sizes, last = world.node, np.array(world.node_sizes), world.smallest_node - 1
    for carrier in range(last + 1):
        node.signal(carrier, tag="loaded")
    if node.rank > last:  # the last carrier also serves a larger node's extra ranks
        node.wait(last, tag="delivered")
        return
    firsts = np.cumsum(sizes) - sizes
    served = firsts + node.rank, firsts + (sizes if node.rank == last else node.rank + 1)
    carried = _columns(counts, *served)
    between_nodes, own = np.add.reduceat(carried, firsts), world.node_index
    parcels = world.scratch(int(max(between_nodes.sum(axis=0).max(), between_nodes.sum(axis=1).max())))
    here = slice(firsts[own], firsts[own] + node.size)
    _collect(node, data, counts[here], served[0], parcels.split(carried[here].T.ravel()))
    for carrier in range(last + 1):  # their data may now be overwritten
        node.signal(carrier, tag="collected")
    world.across_nodes.run(partial(between, counts=between_nodes), parcels)
    for carrier in range(last + 1):
        node.wait(carrier, tag="collected")
    _deliver(node, data, counts[:, served[0][own] : served[1][own]], parcels)


def _columns(counts: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """What each rank sends to each of these runs of ranks."""
    total = counts[:, starts]
    for offset in range(1, (stops - starts).max()):
        total += counts[:, np.minimum(starts + offset, stops - 1)] * (starts + offset < stops)
    return total


def _collect(node: Group, data: View, counts: np.ndarray, firsts: np.ndarray, parcels: Blocks) -> None:
    """Into `parcels`, sorted by their node and then by their sender. `firsts` has each one's first target."""
    for sender in [node.rank, *others(node).tolist()]:
        node.wait(sender, tag="loaded")
        blocks = node.peer_view(sender, data).split(counts[sender])
        into = parcels[sender :: node.size]
        node.copy(into, Blocks(blocks.whole, blocks.starts[firsts], into.counts))


def _deliver(node: Group, data: View, counts: np.ndarray, parcels: View) -> None:
    """`counts` has a column for this rank, and one for each extra rank that it serves."""
    served = counts.shape[1]
    if served == 1:
        node.copy(data[: counts.sum()], parcels[: counts.sum()])
        return
    arrived = parcels.split(counts.ravel())
    for column in range(served):
        kept = node.peer_view(node.rank + column, data).split(counts[:, column])
        for into, block in zip(kept, arrived[column::served], strict=True):
            node.copy(into, block)
        if column:
            node.signal(node.rank + column, tag="delivered")


def choose(context: Context, *, between: Any = "pairwise") -> Choice:
    return around(hierarchical, between, context, parts=min(context.layout.sizes))


def ranges(context: Context) -> Ranges:
    return between_ranges(context, "pairwise", "direct", "bruck")


suits = has_shared_nodes
