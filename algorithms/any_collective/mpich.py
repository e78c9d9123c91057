"""MPICH: what that library would run for this size and these ranks."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from emu.algorithms.libraries import mpich_rules as rules
from emu.algorithms.libraries import mpich_schedules as schedules
from emu.schedule.symmetry import shifts, xors
from emu.search.between import around
from emu.search.context import Choice, Context
from emu.search.parameters import elements, one_of
from emu.search.registry import Algorithm


def choose(context: Context, *, algorithm: str | None = None, node_aware: bool | str | None = None) -> Choice:
    """`algorithm` forces one of MPICH's. `node_aware` is true, false, or the largest size that is."""
    goal, layout, name = context.goal, context.layout, context.goal.collective.name
    if node_aware is None:
        node_aware = algorithm is None and rules.is_node_aware(
            name, layout.ranks, goal.count * context.item_bytes
        )
    elif not isinstance(node_aware, bool):
        node_aware = goal.count <= elements("node_aware", node_aware, context)
    node_aware = node_aware and name in rules.NODE_AWARE and 1 < layout.nodes < layout.ranks
    if algorithm is None:
        equals = layout.nodes if node_aware else layout.ranks
        algorithm = rules.algorithm_for(name, equals, goal.count, context.item_bytes, goal.counts is not None)
    algorithm = one_of("algorithm", algorithm, *rules.ALGORITHMS[name])
    ours = rules.ALGORITHMS[name][algorithm]
    if node_aware:
        choice = around(
            partial(schedules.COMPOSITIONS[name], item_bytes=context.item_bytes), ours, context, 1
        )
    elif algorithm == "scattered":
        choice = Choice(schedules.scattered_all_to_all, symmetry=shifts(layout, goal.ranks))
    else:
        choice = Algorithm.of(ours, name).choose(context) if ours else _pairwise(context)
    return replace(choice, parameters={"algorithm": algorithm, "node_aware": node_aware}, advice=None)


def _pairwise(context: Context) -> Choice:
    goal, layout = context.goal, context.layout
    if goal.collective.reduces:
        return Choice(schedules.pairwise_reduce_scatter, symmetry=shifts(layout, goal.ranks))
    if goal.counts is None and not goal.count % goal.ranks and not goal.ranks & (goal.ranks - 1):
        return Choice(schedules.pairwise_all_to_all, symmetry=xors(layout, goal.ranks))
    return Choice(partial(schedules.scattered_all_to_all, at_once=1), symmetry=shifts(layout, goal.ranks))


def suits(context: Context) -> bool:
    """On more ranks, the rings inside its nodes would spend a search's budget on what seldom wins."""
    return context.layout.ranks <= 256
