"""Settles the algorithm that a hierarchical one runs between nodes."""

from __future__ import annotations

import inspect
from dataclasses import replace
from functools import partial
from typing import Any

from emu.errors import ScenarioError
from emu.schedule.collectives import Goal
from emu.schedule.group import Group
from emu.schedule.leaders import Leaders
from emu.schedule.parts import Parts
from emu.schedule.recording import Writer
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, leader_count
from emu.search.registry import Algorithm

RINGS = ({"name": "ring", "chunks": 2}, {"name": "ring", "chunks": 4})
ALLREDUCES = ("ring", "rabenseifner", "recursive_doubling", "direct", "double_binary_tree", *RINGS)


def around(outer: Writer, between: Any, context: Context, parts: int) -> Choice:
    """`outer`, in which each node runs `between` on that many parts of the vector at once.

    A tuner of `between` sees one rank per node with its share of the links, and times the whole call.
    """
    layout, goal = context.layout, context.goal
    cuts = 1 if goal.collective.transposes else parts  # an all-to-all's ranks each carry a whole vector
    granule = cuts * (layout.sizes[0] if goal.collective.has_blocks else 1)

    def whole(inner: Choice) -> Choice:
        symmetry = inner.symmetry and inner.symmetry.in_parts(granule)
        write = partial(outer, between=_taking_all(inner.write, context, granule))
        return replace(inner, write=write, symmetry=symmetry, advice=None)

    algorithm = Algorithm.of(between, goal.collective.name)
    inner = algorithm.choose(
        replace(
            context,
            layout=replace(layout.subset(layout.first[:-1]), parts=Parts()),  # `outer` chooses the NICs
            goal=Goal(goal.collective, layout.nodes, -(-goal.count // cuts), int(layout.node_of[goal.root])),
            network=context.network._replace(capacity=context.network.capacity * layout.parts.nics / parts),
            time=lambda choice, *limits: context.time(whole(choice), *limits),
        )
    )
    shown = {"name": algorithm.spelling, **inner.parameters} if inner.parameters else algorithm.spelling
    return replace(whole(inner), parameters={"between": shown})


def with_leaders(outer: Writer, between: Any, leaders: int | None, context: Context) -> Choice:
    """As `around`, for an algorithm whose leaders each have a team. By default there is one for each NIC."""
    count = _one_per_nic(context) if leaders is None else leader_count(leaders, context)
    chosen = Leaders(context.layout, count, teams=True)
    choice = around(partial(outer, leaders=chosen), between, context, chosen.rails)
    return replace(choice, parameters={**choice.parameters, "leaders": count})


def leader_ranges(context: Context, *between: Any) -> Ranges:
    usual, most = _one_per_nic(context), min(context.layout.sizes)
    counts = dict.fromkeys(min(count, most) for count in (usual, 1, 2 * usual, 4 * usual))
    return between_ranges(context, *between) | {"leaders": list(counts)}


def _one_per_nic(context: Context) -> int:
    return min(context.layout.parts.nics, *context.layout.sizes)


def _taking_all(write: Writer, context: Context, granule: int) -> Writer:
    """It can be given all of the collective's `arguments`, and passes on those that `write` has."""
    layout, goal = context.layout, context.goal
    names, wanted = goal.collective.arguments, inspect.signature(write).parameters
    if all(name in wanted for name in names):
        return write
    even = goal.counts is None and len(set(layout.sizes)) == 1 and goal.count % (layout.nodes * granule) == 0
    if goal.collective.has_blocks and names[-1] not in wanted and not even:
        raise ScenarioError(f"the nodes' shares differ, so `between` needs a parameter `{names[-1]}`")

    def call(group: Group, data: View, **arguments: Any) -> None:
        write(group, data, **{name: value for name, value in arguments.items() if name in wanted})

    return call


def between_ranges(context: Context, *names: Any) -> Ranges:
    return {"between": names if context.layout.nodes > 1 else names[:1]}


def has_shared_nodes(context: Context) -> bool:
    """With one rank and one NIC in every node, such an algorithm is only what it runs between them."""
    return context.layout.ranks > context.layout.nodes or context.layout.parts.nics > 1
