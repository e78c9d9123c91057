"""What to buy next: the time of a call with one thing about the machine twice as good."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace

from emu.common.units import show_time
from emu.machine.build import build
from emu.machine.model import Machine
from emu.schedule.schedule import LOAD
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs
from emu.timing.critical_path import split
from emu.timing.events import GIVE
from emu.timing.timeline import Timeline, play

HALVED = ("latency", "message_overhead", "sync_overhead", "call_overhead")
_NOT_RATES = {  # keys that set a rate without being one
    "links": "links' rates",
    "fabric.oversubscription": "rate between leaves and spines",
    "fabric.core_oversubscription": "rate between spines and core",
}


def doubled(costs: Costs, conditions: Conditions, keys: Iterable[str] | None = None) -> dict[str, float]:
    """The call's time with each rate doubled, and each delay halved, in turn. The schedule stays the same."""
    times = {}
    for key in keys_of(costs.machine) if keys is None else keys:
        priced, better = _twice_as_good(costs, key), conditions.fork()
        better.machine = priced.machine
        times[key] = play(priced, better).seconds
    return times


def keys_of(machine: Machine) -> list[str]:
    """Everything that can be made twice as good. A table of message times hides the latency."""
    return [
        *machine.keys,
        *(key for key in HALVED if not (key == "latency" and machine.settings.message_time)),
    ]


def next_purchases(
    timeline: Timeline, most_operations: int, quicker: Callable[[], Costs] | None = None
) -> dict[str, float]:
    """`doubled`, for each key that has a twentieth of the critical path; or none, if that costs too much.

    `quicker` gives costs that have the same time as the timeline's, in fewer operations.
    """
    costs, conditions = timeline.costs, timeline.conditions
    work = len(costs.schedule) + len(costs.machine.capacity) // 50
    if work > most_operations or not (conditions and conditions.steady and timeline.seconds):
        return {}
    shares = defaultdict[str, float](float)
    for cause, seconds in split(timeline).items():
        shares[cause.key] += seconds / timeline.seconds
    keys = [key for key in keys_of(costs.machine) if shares[key] >= 0.05]
    return doubled(quicker() if quicker else costs, conditions, keys)


def in_words(times: dict[str, float]) -> str:
    each = [
        f"{show_time(times[key])} with {'half' if key in HALVED else 'twice'} the {_NOT_RATES.get(key, key)}"
        for key in sorted(times, key=times.__getitem__)
    ]
    return f"It would take {', or '.join(each)}." if each else ""


def _twice_as_good(costs: Costs, key: str) -> Costs:
    """Delays are halved as they were priced, since a library's protocol may have brought its own."""
    if key == "latency":
        return replace(costs, latency=costs.latency / 2)
    if key == "call_overhead":
        saved = costs.delays.tariff.call_overhead / 2
        return replace(costs, seconds=costs.seconds - saved * (costs.schedule.kind == LOAD))
    if key == "sync_overhead":
        flights = None if costs.local_latency is None else costs.local_latency / 2
        return replace(costs, seconds=costs.seconds / (1 + (costs.role == GIVE)), local_latency=flights)
    return costs.on(_improved(costs.machine, key))


def _improved(machine: Machine, key: str) -> Machine:
    settings, fabric = machine.settings, copy(machine.fabric)
    if key == "bandwidth" and settings.fabric:  # links between switches may take their rate from the NICs'
        return build(settings.model_copy(update={key: [2 * rate for rate in settings.bandwidth]}))
    fabric.resources = [
        kind._replace(capacity=2 * kind.capacity) if kind.key == key else kind for kind in fabric.resources
    ]
    name, _, field = key.rpartition(".")
    levels = [
        level.model_copy(update={field: 2 * getattr(level, field)}) if level.name == name else level
        for level in settings.levels or []
    ]
    changes: dict[str, object] = {"levels": levels}
    if key in ("message_overhead", "core_bandwidth", "memory_bandwidth"):
        changes[key] = [value * (0.5 if key in HALVED else 2) for value in getattr(settings, key)]
    fabric.settings = settings.model_copy(update=changes)
    return Machine(fabric.settings, fabric)
