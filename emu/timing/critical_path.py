"""Says what the time on a call's critical path went on, and what limits the call."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emu.machine.model import Ends
from emu.machine.routes import Routes
from emu.schedule.schedule import COMPUTE
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs
from emu.timing.events import ENDED, MOVED, STARTED, WORKED
from emu.timing.slowdowns import finish
from emu.timing.timeline import Timeline
from emu.timing.waits import walk

# Each part as a result stores it, and in words.
PARTS = {
    "latency_s": "latency",
    "link_s": "link time",
    "shared_link_s": "waiting for a shared link",
    "overhead_s": "overhead",
    "node_s": "work in the node",
    "fault_s": "lost to faults",
}


class Cause(NamedTuple):
    part: str  # one of PARTS
    limit: str  # what a result's `limited_by` calls it
    key: str  # the scenario's key that would change it


_LATENCY, _FAULT = Cause("latency_s", "latency", "latency"), Cause("fault_s", "faults", "faults")


def account(timelines: list[Timeline], seconds: float) -> tuple[dict[str, float], str | None, str]:
    """For timelines whose mean time is `seconds`: its parts, the name of its limit, and a sentence."""
    splits = [split(timeline) for timeline in dict.fromkeys(timelines)]
    parts, limits, keys = (
        dict.fromkeys(PARTS, 0.0),
        defaultdict[str, float](float),
        defaultdict[tuple[str, str], float](float),
    )
    for causes in splits:
        for cause, spent in causes.items():
            parts[cause.part] += spent / len(splits)
            limits[cause.limit] += spent
            keys[cause.limit, cause.key] += spent
    if not seconds:
        return parts, None, "It takes no time: there is nothing to send or to reduce."
    parts, limit = _adding_up(parts, seconds), max(limits, key=limits.__getitem__)
    _, key = max((pair for pair in keys if pair[0] == limit), key=keys.__getitem__)
    largest = sorted(PARTS, key=lambda part: -parts[part])[:3]
    first, *rest = (f"{parts[p] / seconds:.0%} {PARTS[p]}" for p in largest if parts[p] >= 0.05 * seconds)
    named = limit if key in (limit, "links") else f"{limit} ({key})"
    return parts, limit, f"Limited by {named}: the critical path is {', '.join([first, *rest])}."


def _adding_up(parts: dict[str, float], seconds: float) -> dict[str, float]:
    """Without rounding dust. Multiples of the total's last bit add up exactly, in any order."""
    assert math.isclose(sum(parts.values()), seconds, rel_tol=1e-3), (parts, seconds)
    bit, largest = math.ulp(seconds), max(parts, key=parts.__getitem__)
    parts = {part: round(s / bit) * bit if s > 1e-9 * seconds else 0.0 for part, s in parts.items()}
    parts[largest] = seconds - sum(s for part, s in parts.items() if part != largest)
    return parts


def split(timeline: Timeline) -> dict[Cause, float]:
    """The seconds of one call's critical path, by cause."""
    causes = _as_timed(timeline)
    if not timeline.shorter:
        return causes
    before, missing = _as_timed(timeline.shorter), timeline.seconds - sum(causes.values())
    grown = {cause: max(seconds - before.get(cause, 0.0), 0.0) for cause, seconds in causes.items()}
    share = missing / (sum(grown.values()) or 1.0)
    return {cause: seconds + share * grown[cause] for cause, seconds in causes.items()}


def _as_timed(timeline: Timeline) -> dict[Cause, float]:
    worked, sent, arrived, entry = walk(timeline)
    flights = timeline.when[timeline.costs.laps.partners(arrived), MOVED] - timeline.when[arrived, ENDED]
    sends, _, times = _operations(timeline, arrived)
    slow = _size_dependent_flight(timeline.costs, sends, times)
    causes = defaultdict(float, {_LATENCY: float(flights.sum()) - slow, _FAULT: entry - timeline.start})
    for key, place, paying, each in timeline.costs.delays.terms(sends):
        if place == "flight":
            spent = float((each * times[np.searchsorted(sends, paying)]).sum())
            causes[Cause("latency_s", "latency", key)] += spent
            causes[_LATENCY] -= spent
    causes[Cause("link_s", "bandwidth", "message_time")] = slow
    for cause, seconds in (*_on_cores(timeline, worked), *_on_links(timeline, sent)):
        causes[cause] += float(seconds)
    return causes


def _operations(timeline: Timeline, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The different operations of these rows in order, which each row has, and in how many laps each is."""
    return np.unique(timeline.costs.laps.ops(rows), return_inverse=True, return_counts=True)


def _size_dependent_flight(costs: Costs, sends: np.ndarray, times: np.ndarray) -> float:
    """What a table of message times adds for their size is time on the link, though it holds none."""
    machine = costs.machine
    if not machine.message_time:
        return 0.0
    messages = np.flatnonzero(np.isin(costs.schedule.network_sends, sends) & costs.delays.by_nic)
    ends = costs.message_keys[costs.pair[messages]].T
    routes, latency = machine.route(Ends(*ends[::2]), Ends(*ends[1::2]))
    own, least = (
        machine.message_time.filling(size, latency, routes.alone(machine.capacity)).flight
        for size in (costs.payload[messages], np.ones(len(messages)))
    )
    added = (own - least) * times[np.searchsorted(sends, costs.schedule.network_sends[messages])]
    halves = 0.5 if costs.schedule.uses_switches else 1.0
    return float(np.maximum(added, 0).sum()) * costs.delays.tariff.latency_factor * halves


def _on_cores(timeline: Timeline, rows: np.ndarray) -> Iterator[tuple[Cause, float]]:
    costs, conditions = timeline.costs, timeline.conditions
    distinct, which, times = _operations(timeline, rows)
    ops = distinct[which]
    machine, kind = costs.machine, costs.schedule.kind[ops]
    started, took = timeline.when[rows, STARTED], timeline.when[rows, WORKED] - timeline.when[rows, STARTED]
    seconds, node = costs.seconds[ops], machine.layout.node_of[costs.rank[ops]]
    alone = seconds + costs.memory[ops] / machine.core_bandwidth[node]
    lost = np.zeros(len(ops))
    if conditions:
        for rank in {rank for planted in conditions.faults if planted.on_cores for rank in planted.ranks}:
            slowdowns = conditions.slowdowns(rank)
            for at in np.flatnonzero((costs.rank[ops] == rank) & (alone > 0)).tolist():
                slowed = min(finish(slowdowns, started[at], alone[at]) - started[at], took[at])
                lost[at] = max(slowed - alone[at], 0.0)
        if any(link >= machine.network_links for planted in conditions.faults for link in planted.links):
            flowed = np.flatnonzero((costs.memory[ops] > 0) & (took > seconds))[::-1]
            routes, ended = costs.routes.take(costs.work_flow[ops[flowed]]), (started + took)[flowed]
            lasted = (took - seconds)[flowed]
            healthy = lasted * routes.alone(machine.capacity)
            slowed_by = 1 - _carried(conditions, routes, ended - lasted, ended) / healthy
            lost[flowed] = np.maximum(lost[flowed], lasted * slowed_by)
    working = took - lost - seconds * (kind == COMPUTE)
    yield Cause("node_s", "compute", "compute"), seconds[kind == COMPUTE].sum()
    yield _FAULT, lost.sum()
    overheads = np.zeros(len(distinct))
    for key, place, paying, each in costs.delays.terms(distinct):
        if place == "core":
            payers = np.searchsorted(distinct, paying)
            overheads[payers] += each
            yield Cause("overhead_s", "overhead", key), (each * times[payers]).sum()
    # All of a copy's time goes to what held it back: making anything else faster would not shorten it.
    for key, spent in _by_key(timeline, rows, 0, working - overheads[which], "core_bandwidth"):
        on_link = key.endswith(".link_bandwidth")
        yield Cause("link_s", "bandwidth", key) if on_link else Cause("node_s", "memory", key), spent


def _on_links(timeline: Timeline, rows: np.ndarray) -> Iterator[tuple[Cause, float]]:
    """Link time is what each message would take with its route to itself. Sharing and faults add to it."""
    costs, conditions = timeline.costs, timeline.conditions
    rows = rows[timeline.when[rows, MOVED] < timeline.when[rows, ENDED]][::-1]
    messages = np.searchsorted(costs.schedule.network_sends, timeline.costs.laps.ops(rows))
    routes, sizes = costs.routes.take(costs.pair[messages]), costs.link_bytes[messages]
    began, ended = timeline.when[rows, MOVED], timeline.when[rows, ENDED]
    took = ended - began
    # The bytes that each route could have carried meanwhile, without faults and with them.
    healthy = actual = took * routes.alone(costs.machine.capacity)
    if conditions and costs.machine.settings.variation_period:
        healthy = actual = _carried(Conditions(costs.machine, (), conditions.seed), routes, began, ended)
    if conditions and any(planted.links for planted in conditions.faults):
        actual = _carried(conditions, routes, began, ended)
    link, fault = took * sizes / healthy, took * (1 - actual / healthy)
    yield _FAULT, fault.sum()
    for part, seconds in (("link_s", link), ("shared_link_s", took - link - fault)):
        for key, spent in _by_key(timeline, rows, 1, seconds, "bandwidth"):
            yield Cause(part, "bandwidth", key), spent


def _by_key(
    timeline: Timeline, rows: np.ndarray, column: int, seconds: np.ndarray, otherwise: str
) -> Iterator[tuple[str, float]]:
    """These seconds, added up by what held each operation's work (column 0) or message (1) back."""
    keys = [otherwise, *timeline.costs.machine.keys]
    held_by = timeline.held_by[rows, column] + 1
    return zip(keys, np.bincount(held_by, seconds, len(keys)).tolist(), strict=True)


def _carried(conditions: Conditions, routes: Routes, began: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Each route's rate, added up over its own stretch of time. The stretches follow one another."""
    carried, time, first = np.zeros(len(routes)), -math.inf, 0
    while first < len(routes):
        time = max(time, float(began[first]))
        change = conditions.next_change(time)
        now = np.arange(first, np.searchsorted(began, change))
        lasting = np.minimum(ended[now], change) - np.maximum(began[now], time)
        carried[now] += lasting * routes.take(now).alone(conditions.capacity(time))
        time, first = change, int(np.searchsorted(ended, change, "right"))
    return carried
