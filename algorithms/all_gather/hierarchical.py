"""Hierarchical: L leaders in each node all-gather a part of its blocks each, and share them in the node.

With a ring between nodes, each node sends L(N-1) messages and n(N-1)/N bytes, in N-1 steps.
"""

from functools import partial
from typing import Any

from emu.schedule.group import Group
from emu.schedule.leaders import Leaders
from emu.schedule.phases import broadcast_by_level, hand_over, others
from emu.schedule.recording import Writer
from emu.schedule.views import Blocks, View
from emu.search.between import RINGS, has_shared_nodes, leader_ranges, with_leaders
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges


def hierarchical(world: Group, data: View, blocks: Blocks, *, leaders: Leaders, between: Writer) -> None:
    number = leaders.number(world)
    for leader, rank, share in leaders.shares(world, blocks):
        hand_over(world, share, rank, leader)
    if number is not None and leaders.rails == 1:
        leaders.rail(world, 0).run(partial(between, blocks=leaders.pieces(blocks, 0)), data)
    elif number is not None:
        _on_rails(world, blocks, leaders, number, between)
    broadcast_by_level(leaders.team(world), data)


def _on_rails(world: Group, blocks: Blocks, leaders: Leaders, number: int, between: Writer) -> None:
    """A rail's pieces lie apart in the vector, so they travel side by side in shared memory."""
    fellows, own = world.subgroup(leaders.here(world)), world.node_index
    pieces = [leaders.pieces(blocks, rail) for rail in range(leaders.rails)]
    packed = [world.shared(("rail", r), int(p.counts.sum())).split(p.counts) for r, p in enumerate(pieces)]
    for rail, nodes in leaders.lanes(world, number):
        nodes.copy(packed[rail][own], pieces[rail][own])
        nodes.run(partial(between, blocks=packed[rail]), packed[rail].whole)
    for fellow in range(fellows.size):
        fellows.signal(fellow, tag="gathered")
    for fellow in [number, *others(fellows).tolist()]:
        fellows.wait(fellow, tag="gathered")
        for rail in leaders.own_rails(fellow):
            fellows.copy(pieces[rail], packed[rail])


def choose(context: Context, *, between: Any = "ring", leaders: int | None = None) -> Choice:
    return with_leaders(hierarchical, between, leaders, context)


def ranges(context: Context) -> Ranges:
    return leader_ranges(context, "ring", "recursive_doubling", "bruck", "direct", *RINGS)


suits = has_shared_nodes
