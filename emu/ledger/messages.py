"""Plans the messages of a job. Programs send thousands of sizes, and only the prices depend on the size.

Over most doublings of the size, every price is a straight line. There they are read off that line.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from emu.planning.plan import Plan
from emu.planning.planner import Planner
from emu.scenario.call_spec import CallSpec
from emu.schedule.schedule import Schedule
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs
from emu.timing.pricing import price

_KEPT, _ROUNDING = 1024, 1e-13
_PRICES = ("seconds", "memory", "link_bytes", "latency", "local_latency")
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
        self._of_size = lru_cache(maxsize=_KEPT)(self._resized)
        self._priced = lru_cache(maxsize=_KEPT)(_priced)
        self._line = lru_cache(maxsize=_KEPT)(self._line_from)

    def plan(self, one_byte: CallSpec, size: int) -> Plan:
        unit = self._planner.plan(one_byte, self._conditions, proved=False)
        return self._of_size(unit, size) if size > 1 else unit

    def _resized(self, unit: Plan, size: int) -> Plan:
        least = 1 << size.bit_length() - 1
        if size == least or not (line := self._line(unit, least)):
            costs = self._priced(unit, size)
        else:
            first, slopes = line
            schedule, payload = _schedule(unit, size), unit.costs.payload * size
            prices = {name: getattr(first, name) + (size - least) * slope for name, slope in slopes.items()}
            delays = first.delays._replace(schedule=schedule, payload=payload)
            costs = replace(first, schedule=schedule, payload=payload, delays=delays, **prices)
        return Plan(replace(unit.spec, goal=costs.schedule.goal), unit.choice, costs)

    def _line_from(self, unit: Plan, least: int) -> tuple[Costs, dict[str, Any]] | None:
        """The costs at a power of two, and each price's slope up to the next. None if one bends."""
        first, middle, last = (self._priced(unit, size) for size in (least, least * 3 // 2, least * 2))
        if not (_is_alike(first, middle) and _is_alike(first, last)):
            return None
        slopes = {}
        for name in (name for name in _PRICES if getattr(first, name) is not None):
            low, mid, high = (getattr(costs, name) for costs in (first, middle, last))
            if (abs(low + high - 2 * mid) > _ROUNDING * mid).any():
                return None
            slopes[name] = (high - low) / least
        return first, slopes


def _is_alike(one: Costs, other: Costs) -> bool:
    """In all but their prices. Caches change a message's routes, and a library its protocol."""
    routes = ((costs.routes.resource, costs.routes.weight, costs.work_flow) for costs in (one, other))
    return (
        one.delays.tariff == other.delays.tariff
        and one.flow_keys() == other.flow_keys()
        and all(map(np.array_equal, *routes))
        and np.array_equal(one.delays.least_overhead, other.delays.least_overhead)  # type: ignore[arg-type]
    )


def _priced(unit: Plan, size: int) -> Costs:
    costs = unit.costs
    return price(_schedule(unit, size), costs.machine, costs.precision, costs.payload * size)


def _schedule(unit: Plan, size: int) -> Schedule:
    goal = replace(unit.spec.goal, count=size)
    buffers = [buffer._replace(count=size) for buffer in unit.schedule.buffers]
    schedule = replace(unit.schedule, goal=goal, buffers=buffers, count=unit.schedule.count * size)
    vars(schedule).update({name: getattr(unit.schedule, name) for name in _OF_ANY_SIZE})
    return schedule
