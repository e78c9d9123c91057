"""Hierarchical: each node's ranks report to a leader, the leaders meet, and then they release their ranks.

With dissemination between nodes, each node sends ⌈lg N⌉ messages and ⌈lg N⌉ bytes, in ⌈lg N⌉ steps.
"""

from typing import Any

from emu.schedule.group import Group
from emu.schedule.phases import broadcast_by_level, reduce_by_level
from emu.schedule.recording import Writer
from emu.schedule.views import View
from emu.search.between import around, between_ranges, has_shared_nodes
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges


def hierarchical(world: Group, data: View, *, between: Writer) -> None:
    reduce_by_level(world.node, data)
    if world.node.rank == 0:
        world.across_nodes.run(between, data)
    broadcast_by_level(world.node, data)


def choose(context: Context, *, between: Any = "dissemination") -> Choice:
    return around(hierarchical, between, context, parts=1)


def ranges(context: Context) -> Ranges:
    return between_ranges(context, "dissemination", "recursive_doubling")


suits = has_shared_nodes
