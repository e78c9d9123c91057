"""What to buy next: the time of a call with one key of the scenario twice as good.

A promise comes true because it is made as a user would test it: the key is set, and the call is planned anew.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from math import inf
from typing import Any

from emu.common.units import show_time
from emu.errors import CapacityError, ScenarioError
from emu.machine.build import build
from emu.machine.model import Machine
from emu.machine.software import figures_in_force
from emu.planning.choosing import context_for
from emu.planning.plan import Plan
from emu.scenario.document import with_cluster_keys
from emu.schedule.recording import MAX_OPERATIONS
from emu.timing.conditions import Conditions
from emu.timing.critical_path import split
from emu.timing.timeline import Timeline

_DELAYS = ("latency", "handshake", "overhead", "gap")  # how their keys end
_LEAST_SHARE = 0.05  # of the critical path, for a key to be worth a try
_LEAST_GAIN = 0.005  # for a key to be worth naming
_SEARCHED = 10  # times the operations that are worth timing again, for the search that chose the schedule


def next_purchases(plan: Plan, timeline: Timeline, most_operations: int) -> dict[str, float]:
    """`doubled`, for the keys that hold a call back; or nothing, if planning it again costs too much."""
    conditions, machine = timeline.conditions, plan.costs.machine
    work = timeline.total(lambda costs: float(costs.schedule.unrolled))
    work += len(machine.capacity) // 50 + plan.searched // _SEARCHED
    if work > most_operations or not (conditions and conditions.steady and timeline.seconds):
        return {}
    shares = defaultdict[str, float](float)
    for cause, seconds in split(timeline).items():
        shares[cause.key] += seconds / timeline.seconds
    times = doubled(plan, conditions, (key for key in keys_of(machine) if shares[key] >= _LEAST_SHARE))
    return {key: time for key, time in times.items() if time < (1 - _LEAST_GAIN) * timeline.seconds}


def keys_of(machine: Machine) -> list[str]:
    """All that can be made twice as good."""
    figures = figures_in_force(machine.settings)
    return [*machine.keys, *(key for key in figures if _is_delay(key) and figures[key] is not None)]


def doubled(plan: Plan, conditions: Conditions, keys: Iterable[str]) -> dict[str, float]:
    """The call's time with each of these rates doubled, or delays halved, in turn."""
    times = {}
    for key in keys:
        with suppress(ScenarioError, CapacityError):  # no scenario can have that value, so none is promised
            better = Conditions(_improved(plan.costs.machine, key, conditions.seed), (), conditions.seed)
            context = context_for(plan.spec, better)
            times[key] = context.time(plan.spec.algorithm.choose(context), MAX_OPERATIONS, inf)
    return times


def twice_as_good(machine: Machine, key: str) -> Any:
    """The key's better value, as a scenario would state it."""
    owner, _, field = key.rpartition(".")
    settings = machine.settings
    if key == "nic_slots":
        return [
            slot.model_dump() | {"link_bandwidth": slot.link_bandwidth and f"{2 * slot.link_bandwidth!r} B/s"}
            for slot in settings.nic_slots or ()
        ]
    tables = {"": settings, "fabric": settings.fabric} | {
        level.name: level for level in settings.levels or ()
    }
    value = getattr(tables[owner], field)
    if value is None:  # a link that takes its rate from another key
        value = float(machine.capacity[machine.key_of == machine.keys.index(key)].max())
    if key.endswith("oversubscription"):
        return value / 2
    factor, unit = (0.5, "s") if _is_delay(key) else (2, "B/s")
    stated = [f"{each * factor!r} {unit}" for each in (value if isinstance(value, list) else [value])]
    return stated if len(stated) > 1 else stated[0]


def in_words(times: dict[str, float], machine: Machine) -> str:
    each = [
        f"{show_time(times[key])} with {_change(key, machine)}"
        for key in sorted(times, key=times.__getitem__)
    ]
    return f"It would take {', or '.join(each)}." if each else ""


def _change(key: str, machine: Machine) -> str:
    if key == "links":
        return "twice the links' rates"
    if key == "nic_slots":
        return "twice the rates of the nic_slots"
    if not _is_delay(key):
        return f"{'half' if key.endswith('oversubscription') else 'twice'} the {key}"
    if "." in key or key in machine.settings.model_fields_set or machine.software.library == "none":
        return f"half the {key}"
    value = figures_in_force(machine.settings)[key]  # the library's, which the user has never seen
    return f"half the {key} (now {show_time(value[0] if isinstance(value, list) else value)})"


def _is_delay(key: str) -> bool:
    return key.endswith(_DELAYS)


def _improved(machine: Machine, key: str, seed: int) -> Machine:
    if key != "links":
        return build(with_cluster_keys(machine.settings, {key: twice_as_good(machine, key)}).seeded(seed))
    fabric = copy(machine.fabric)  # their rates are in a table of their own, which may be a file
    fabric.resources = [
        kind._replace(capacity=2 * kind.capacity) if kind.key == key else kind for kind in fabric.resources
    ]
    return Machine(machine.settings, fabric)
