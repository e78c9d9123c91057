"""Hierarchical: L leaders in each node broadcast a part each between nodes, and share them in the node.

With a binomial tree between nodes, all nodes together send L(N-1) messages and n(N-1) bytes, in ⌊lg N⌋ steps.
"""

from typing import Any

from emu.schedule.group import Group
from emu.schedule.leaders import Leaders
from emu.schedule.phases import all_gather, broadcast_by_level, hand_over
from emu.schedule.recording import Writer
from emu.schedule.views import View
from emu.search.between import has_shared_nodes, leader_ranges, with_leaders
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges


def hierarchical(world: Group, data: View, root: int, *, leaders: Leaders, between: Writer) -> None:
    number, parts, home = leaders.number(world), data.split(leaders.count), leaders.node_of(root)
    for leader, part in zip(leaders.here(world), parts, strict=True) if world.node_index == home else ():
        hand_over(world, part, root, leader)
    if number is not None:
        leaders.cross(world, number, between, parts[number], root=home)
        all_gather(world.subgroup(leaders.here(world)), parts)
    broadcast_by_level(leaders.team(world), data)


def choose(context: Context, *, between: Any = "binomial_tree", leaders: int | None = None) -> Choice:
    return with_leaders(hierarchical, between, leaders, context)


def ranges(context: Context) -> Ranges:
    return leader_ranges(context, "binomial_tree", "chain", "scatter_all_gather")


suits = has_shared_nodes
