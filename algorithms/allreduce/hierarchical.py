"""Hierarchical: reduce to L leaders in each node, all-reduce a part each between nodes, broadcast.

With a ring between nodes, each node sends 2L(N-1) messages and 2n(N-1)/N bytes, in 2(N-1) steps.
"""

from typing import Any

from emu.schedule.group import Group
from emu.schedule.leaders import Leaders
from emu.schedule.phases import all_gather, broadcast_by_level, reduce_by_level, reduce_scatter
from emu.schedule.recording import Writer
from emu.schedule.views import View
from emu.search.between import ALLREDUCES, has_shared_nodes, leader_ranges, with_leaders
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges


def hierarchical(world: Group, data: View, *, leaders: Leaders, between: Writer) -> None:
    team, number = leaders.team(world), leaders.number(world)
    reduce_by_level(team, data)
    if number is not None:
        fellows, parts = world.subgroup(leaders.here(world)), data.split(leaders.count)
        reduce_scatter(fellows, parts)
        leaders.cross(world, number, between, parts[number])
        all_gather(fellows, parts)
    broadcast_by_level(team, data)


def choose(context: Context, *, between: Any = "ring", leaders: int | None = None) -> Choice:
    return with_leaders(hierarchical, between, leaders, context)


def ranges(context: Context) -> Ranges:
    return leader_ranges(context, *ALLREDUCES)


suits = has_shared_nodes
