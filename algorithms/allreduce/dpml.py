"""DPML: all ranks copy into shared memory, where L leaders each sum one part and all-reduce it.

Data partitioning-based multi-leader, after Bayatpour et al., 2017. The phases do not overlap.
With a ring between nodes, each node sends 2L(N-1) messages and 2n(N-1)/N bytes, in 2(N-1) steps.
"""

from functools import partial
from typing import Any

from emu.schedule.group import Group
from emu.schedule.leaders import Leaders
from emu.schedule.recording import Writer
from emu.schedule.views import View
from emu.search.between import ALLREDUCES, around, between_ranges, has_shared_nodes
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, halvings, leader_count


def dpml(world: Group, data: View, *, leaders: Leaders, between: Writer) -> None:
    node, number, parts = leaders.node(world), leaders.number(world), data.split(leaders.count)
    if node.size == 1:  # a rank alone on its node has nothing to share
        leaders.cross(world, 0, between, data)
        return
    positions = [leaders.position(leader, node.size) for leader in range(leaders.count)]

    def slot(rank: int, leader: int) -> View:
        return node.shared(("dpml", rank, leader), len(parts[leader]))

    for leader, part in enumerate(parts):
        node.copy(slot(node.rank, leader), part)
        node.signal(positions[leader], tag="copied")
    if number is not None:
        total = slot(node.rank, number)
        for rank in range(node.size):
            node.wait(rank, tag="copied")
            if rank != node.rank:
                node.reduce(total, slot(rank, number))
        leaders.cross(world, number, between, total)
        for rank in range(node.size):
            node.signal(rank, tag="summed")
    for leader, part in enumerate(parts):
        node.wait(positions[leader], tag="summed")
        node.copy(part, slot(positions[leader], leader))


def choose(context: Context, *, leaders: int | None = None, between: Any = "ring") -> Choice:
    count = min(context.layout.sizes) if leaders is None else leader_count(leaders, context)
    chosen = Leaders(context.layout, count)
    choice = around(partial(dpml, leaders=chosen), between, context, chosen.rails)
    choice.parameters = {"leaders": count, **choice.parameters}
    return choice


def ranges(context: Context) -> Ranges:
    leaders = halvings(min(context.layout.sizes))
    return {"leaders": leaders, **between_ranges(context, *ALLREDUCES)}


suits = has_shared_nodes
