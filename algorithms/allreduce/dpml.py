"""DPML: all ranks copy into shared memory, where L leaders each sum one part and all-reduce it.

Data partitioning-based multi-leader, after Bayatpour et al., 2017. The phases do not overlap.
With a ring between nodes, each node sends 2L(N-1) messages and 2n(N-1)/N bytes, in 2(N-1) steps.
"""

from functools import partial
from typing import Any

import numpy as np

from emu.schedule.group import Group
from emu.schedule.leaders import Leaders
from emu.schedule.recording import Writer
from emu.schedule.views import Blocks, View
from emu.search.between import ALLREDUCES, around, between_ranges, has_shared_nodes
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, halvings, leader_count


def dpml(world: Group, data: View, *, leaders: Leaders, between: Writer) -> None:
    node, number, parts = leaders.node(world), leaders.number(world), data.split(leaders.count)
    if node.size == 1:  # a rank alone on its node has nothing to share
        leaders.cross(world, 0, between, data)
        return
    positions = leaders.position(np.arange(leaders.count), node.size)
    slots = node.shared("dpml", node.size * len(data))  # a vector from each rank
    with node._steps(leaders.count) as each:
        each.copy(_in_slots(slots, len(data), node.rank, parts), parts)
        each.signal(positions, "copied")
    if number is not None:
        ranks = np.arange(node.size)
        terms = _in_slots(slots, len(data), ranks, parts.repeated(number, node.size))
        total = terms[node.rank]
        with node._steps(node.size) as each:
            each.wait(ranks, "copied")
            each.reduce(total, terms, where=ranks != node.rank)
        leaders.cross(world, number, between, total)
        with node._steps(node.size) as each:
            each.signal(ranks, "summed")
    with node._steps(leaders.count) as each:
        each.wait(positions, "summed")
        each.copy(parts, _in_slots(slots, len(data), positions, parts))


def _in_slots(slots: View, length: int, ranks: int | np.ndarray, parts: Blocks) -> Blocks:
    """Each of these parts of the vector, in the slot of that rank."""
    return Blocks(slots, ranks * length + parts.starts, parts.counts)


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
