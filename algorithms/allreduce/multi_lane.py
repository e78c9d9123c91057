"""Multi-lane: reduce-scatter in the node, all-reduce block j between the nodes' ranks j, all-gather.

After Träff and Hunold; with rings between nodes it is BlueConnect. Each level of a node has a ring.
With a ring between nodes, each node sends 2p(N-1) messages and 2n(N-1)/N bytes, in 2(N-1) steps.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from emu.schedule.grid_phases import in_rings, lines
from emu.schedule.group import Group
from emu.schedule.layout import Layout
from emu.schedule.leaders import Leaders
from emu.schedule.recording import Writer
from emu.schedule.views import View
from emu.search.between import ALLREDUCES, around, between_ranges, has_shared_nodes
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges


def multi_lane(world: Group, data: View, *, owners: Leaders, rings: Sequence[int], between: Writer) -> None:
    """`rings` has the size of each ring in the node, the innermost first."""
    number, ranks, blocks = owners.number(world), owners.here(world), data.split(owners.count)
    if number is None:  # a larger node's extra ranks hand their data in, and wait
        for owner, block in zip(ranks, blocks, strict=True):
            world.send(block, owner)
        for owner, block in zip(ranks, blocks, strict=True):
            world.receive(block, owner)
        return
    first = world.rank_at(world.node_index)
    extras = sorted({*range(first, first + world.node.size)} - {*ranks})
    for extra in extras:
        world.receive_reduce(blocks[number], extra)

    def between_nodes(block: View) -> None:
        owners.cross(world, number, between, block)
        for extra in extras:
            world.send(block, extra)

    in_rings(world.subgroup(ranks), data, lines(number, rings), between_nodes)


def in_lanes(context: Context) -> tuple[Writer, int]:
    """`multi_lane` for this call, which still needs its `between`, and the pieces that a node sends."""
    owners = Leaders(context.layout, min(context.layout.sizes))
    return partial(multi_lane, owners=owners, rings=_rings(context.layout)), owners.rails


def _rings(layout: Layout) -> list[int]:
    """A level has a ring of its own if all its parts hold as many ranks, and all nodes do."""
    held = [1]
    for level in reversed(layout.parts.names) if len(set(layout.sizes)) == 1 else ():
        counts = np.unique(layout.part_of(level), return_counts=True)[1]
        if counts.min() == counts.max():
            held.append(int(counts[0]))
    return [outer // inner for inner, outer in pairwise([*held, min(layout.sizes)])]


def choose(context: Context, *, between: Any = "ring") -> Choice:
    outer, parts = in_lanes(context)
    return around(outer, between, context, parts)


def ranges(context: Context) -> Ranges:
    return between_ranges(context, *ALLREDUCES)


suits = has_shared_nodes
