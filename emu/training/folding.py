"""Where all ranks have one role and all their calls fold alike, one node of each class plays for all."""

from __future__ import annotations

from typing import Any

import numpy as np

from emu.planning.choosing import folded_plan
from emu.planning.plan import Plan
from emu.planning.planner import Planner
from emu.scenario.call_spec import CallSpec
from emu.timing.conditions import Conditions


class FoldedPlanner(Planner):
    """Has a plan for each call of the step, and all have the same stand-ins."""

    def __init__(self, plans: dict[CallSpec, Plan]) -> None:
        self._folded = plans
        schedule = next(iter(plans.values())).schedule
        assert schedule.symmetry
        layout, ranks = schedule.layout, np.arange(schedule.layout.ranks)
        shift = schedule.symmetry.stand_in(layout.node_of) - layout.node_of
        self.stand_in: np.ndarray = ranks + shift * layout.sizes[0]  # for each rank

    @classmethod
    def of(cls, specs: list[CallSpec], conditions: Conditions) -> FoldedPlanner | None:
        plans: dict[CallSpec, Plan] = {}
        for spec in specs:
            plan = folded_plan(spec, conditions)
            if not plan or not _alike(plan, next(iter(plans.values()), plan)):
                return None
            plans[spec] = plan
        return cls(plans) if plans else None

    def plan(self, spec: CallSpec, conditions: Conditions, **_: Any) -> Plan:
        return self._folded[spec]


def _alike(one: Plan, other: Plan) -> bool:
    """Calls that run at once must agree on which nodes, and which links, stand for which."""
    ours, theirs = one.schedule.symmetry, other.schedule.symmetry
    assert ours and theirs and one.costs.folding and other.costs.folding
    same_links = np.array_equal(one.costs.folding.stand_in, other.costs.folding.stand_in)
    return same_links and ours.digits == theirs.digits and np.array_equal(ours.nodes, theirs.nodes)
