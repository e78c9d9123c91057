"""Where all ranks have one role and all their calls fold alike, one node of each class plays for all."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from emu.machine.folding import Folding, fold
from emu.machine.routes import Routes
from emu.planning.choosing import folded_plan
from emu.planning.plan import Plan
from emu.scenario.call_spec import CallSpec
from emu.schedule.symmetry import Symmetry
from emu.timing.conditions import Conditions


def folded_alike(specs: list[CallSpec], conditions: Conditions) -> list[Plan] | None:
    """Calls that run at once must agree on which nodes, and which links, stand for which."""
    nodes = np.arange(conditions.machine.layout.nodes)
    marks = np.zeros_like(nodes)  # only nodes with equal marks may be alike
    while True:
        plans = []
        for spec in specs:
            if not (plan := folded_plan(spec, conditions, marks)):
                return None
            plans.append(plan)
        symmetries = list(map(_symmetry, plans))
        if all(_same(each, symmetries[0]) for each in symmetries):
            found = _on_the_same_links(plans)
            if not isinstance(found, Symmetry):
                return found
            symmetries = [found]
        classes = np.array([marks, *(each.row(nodes) for each in symmetries)])
        finer = np.unique(classes, axis=1, return_inverse=True)[1].ravel()
        if finer.max() == marks.max():  # as for a shift and an XOR, which have the same classes
            return None
        marks = finer


def stand_ins(plan: Plan) -> np.ndarray:
    """For each rank, the one that plays for it."""
    layout = plan.schedule.layout
    shift = _symmetry(plan).stand_in(layout.node_of) - layout.node_of
    return np.arange(layout.ranks) + shift * layout.sizes[0]


def _symmetry(plan: Plan) -> Symmetry:
    assert plan.schedule.symmetry
    return plan.schedule.symmetry


def _same(one: Symmetry, other: Symmetry) -> bool:
    return one.digits == other.digits and np.array_equal(one.nodes, other.nodes)


def _on_the_same_links(plans: list[Plan]) -> list[Plan] | Symmetry:
    """Links are alike only if they are so for the messages of all calls. Or else a smaller symmetry."""
    every, machine = [plan.costs for plan in plans], plans[0].costs.machine
    is_message = np.concatenate([np.arange(len(each.routes)) < len(each.message_keys) for each in every])
    order = np.argsort(~is_message, kind="stable")  # `fold` takes the messages first
    routes = Routes.stacked([each.routes for each in every]).take(order)
    keys = np.concatenate([each.message_keys for each in every])
    nics = machine.layout.node_of[keys[:, :2]] * machine.fabric.nics + keys[:, 2:4]
    found = fold(machine, _symmetry(plans[0]), routes, nics)
    if not isinstance(found, Folding):
        return found
    places, ends = np.argsort(order), np.cumsum([0, *(len(each.routes) for each in every)])
    own = (found._replace(routes=found.routes.take(places[first:stop])) for first, stop in pairwise(ends))
    return [
        replace(plan, costs=replace(plan.costs, folding=folding))
        for plan, folding in zip(plans, own, strict=True)
    ]
