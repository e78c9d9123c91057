"""Plans the messages of a job. Programs send thousands of sizes, and only the prices depend on the size."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from emu.planning.plan import Plan
from emu.planning.planner import Planner
from emu.scenario.call_spec import CallSpec
from emu.timing.conditions import Conditions
from emu.timing.pricing import price

_KEPT = 1024
# What a schedule has worked out from its operations alone, whatever their lengths.
_OF_ANY_SIZE = (
    "ends_lane",
    "match",
    "crosses",
    "in_domain",
    "uses_switches",
    "network_sends",
    "on_statistics",
    "first_op",
)


class MessagePlans:
    """They have no proof, since most messages need no program. The session proves those that it loads."""

    def __init__(self, planner: Planner, conditions: Conditions) -> None:
        self._planner, self._conditions = planner, conditions
        self._of_size = lru_cache(maxsize=_KEPT)(_resized)

    def plan(self, one_byte: CallSpec, size: int) -> Plan:
        unit = self._planner.plan(one_byte, self._conditions, proved=False)
        return self._of_size(unit, size) if size > 1 else unit


def _resized(unit: Plan, size: int) -> Plan:
    costs = unit.costs
    goal = replace(unit.spec.goal, count=size)
    buffers = [buffer._replace(count=size) for buffer in unit.schedule.buffers]
    schedule = replace(unit.schedule, goal=goal, buffers=buffers, count=unit.schedule.count * size)
    vars(schedule).update({name: getattr(unit.schedule, name) for name in _OF_ANY_SIZE})
    costs = price(schedule, costs.machine, costs.precision, costs.payload * size)
    return Plan(replace(unit.spec, goal=goal), unit.choice, costs)
