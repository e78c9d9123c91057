"""Hierarchical: reduce to L leaders in each node, which reduce-scatter a part of each node's blocks.

With a ring between nodes, each node sends L(N-1) messages and n(N-1)/N bytes, in N-1 steps.
"""

from functools import partial
from typing import Any

from emu.schedule.group import Group
from emu.schedule.leaders import Leaders
from emu.schedule.phases import hand_over, meet, others, reduce_by_level
from emu.schedule.recording import Writer
from emu.schedule.views import Blocks, View
from emu.search.between import RINGS, has_shared_nodes, leader_ranges, with_leaders
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges


def hierarchical(world: Group, data: View, blocks: Blocks, *, leaders: Leaders, between: Writer) -> None:
    number = leaders.number(world)
    reduce_by_level(leaders.team(world), data)
    if number is not None and leaders.rails == 1:
        leaders.rail(world, 0).run(partial(between, blocks=leaders.pieces(blocks, 0)), data)
    elif number is not None:
        _on_rails(world, blocks, leaders, number, between)
    for leader, rank, share in leaders.shares(world, blocks):
        hand_over(world, share, leader, rank)


def _on_rails(world: Group, blocks: Blocks, leaders: Leaders, number: int, between: Writer) -> None:
    """A rail's pieces lie apart in the vector, so they are summed side by side in scratch memory."""
    fellows, own = world.subgroup(leaders.here(world)), world.node_index
    meet(fellows)
    for rail, nodes in leaders.lanes(world, number):
        pieces = leaders.pieces(blocks, rail)
        packed = nodes.scratch(int(pieces.counts.sum())).split(pieces.counts)
        with nodes._steps(len(pieces)) as each:
            each.copy(packed, pieces)
            for fellow in others(fellows).tolist():
                each.reduce(
                    packed, Blocks(fellows.peer_view(fellow, pieces.whole), pieces.starts, pieces.counts)
                )
        nodes.run(partial(between, blocks=packed), packed.whole)
        nodes.copy(pieces[own], packed[own])
    meet(fellows)  # none may return while another still reads its data


def choose(context: Context, *, between: Any = "ring", leaders: int | None = None) -> Choice:
    return with_leaders(hierarchical, between, leaders, context)


def ranges(context: Context) -> Ranges:
    return leader_ranges(context, "ring", "recursive_halving", "direct", *RINGS)


suits = has_shared_nodes
