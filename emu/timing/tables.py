"""Lays out the event loop's tables: those of a machine, and what each call brings."""

from __future__ import annotations

import numpy as np

from emu.machine.model import Machine
from emu.schedule.schedule import END
from emu.timing import events
from emu.timing.costs import Costs
from emu.timing.events import Tables


def empty_tables(machine: Machine, now: float, pools: bool) -> Tables:
    resources, ranks = len(machine.capacity), machine.layout.ranks
    link, room = np.zeros((resources, events.CROWDED + 1), np.int32), np.zeros((resources, 4))
    link[:, : events.RESERVING + 1] = -1
    link[:, events.KIND], room[:, events.CAPACITY] = machine.key_of, machine.capacity
    return Tables(
        role=np.empty(0, np.int8),
        lane_of=np.empty(0, np.int32),
        match=np.empty(0, np.int32),
        seconds=np.empty(0),
        memory=np.empty(0),
        work_flow=np.empty(0, np.int32),
        local_latency=np.empty(0),
        when=np.empty((0, 4)),
        held_by=np.empty((0, 2), np.int8),
        message_flow=np.empty(0, np.int64),
        link_bytes=np.empty(0),
        latency=np.empty(0),
        lane=np.empty((0, events.LAP + 1), np.int32),
        flow=np.empty((0, 10), np.int32),
        motion=np.empty((0, 6)),
        found_flows=np.empty(0, np.int32),
        rated=np.empty(0, np.int32),
        heap_lane=np.empty(0, np.int32),
        heap_time=np.empty(0),
        lap=np.empty((0, 5), np.int32),
        longer=np.empty(0, np.int8),
        core=np.full((ranks, 2), -1, np.int32),
        speed=np.ones(ranks),
        last_in_line=np.empty(0, np.int32),
        route_first=np.zeros(1, np.int64),
        route_link=np.empty(0, np.int32),
        route_weight=np.empty(0),
        hop=np.empty((0, 4), np.int32),
        weight=np.empty(0),
        vacant=np.empty(0, np.int32),
        link=link,
        room=room,
        pool=np.zeros((resources, 6)),
        changed=np.empty(resources, np.int32),
        found_links=np.empty(resources, np.int32),
        open_links=np.empty(resources, np.int32),
        count=np.array([0] * events.POOLS + [pools, machine.inside.copies_overlap], np.int64),
        now=np.array([now], np.float64),
    )


def call_columns(costs: Costs, flows: np.ndarray | None) -> dict[str, np.ndarray]:
    """As if the call began at row 0. `flows` are the timer's numbers for the call's, if they differ."""
    schedule = costs.schedule
    return {
        "role": costs.role,
        "lane_of": schedule.lane,
        "match": costs.lumps.match if costs.lumps else schedule.match,
        "seconds": costs.seconds,
        "memory": costs.memory,
        "work_flow": costs.work_flow if flows is None else flows[costs.work_flow],
        "local_latency": np.zeros(len(schedule)) if costs.local_latency is None else costs.local_latency,
        "message_flow": costs.pair if flows is None else flows[costs.pair],
        "link_bytes": costs.link_bytes,
        "latency": costs.latency,
        "lane": _lanes(costs),
    }


def rolled_columns(costs: Costs, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A call's columns, with what its laps need besides."""
    assert costs.schedule.rolled
    columns = columns | {"lap": costs.laps.table, "longer": costs.schedule.rolled.longer}
    if costs.longer:
        others = call_columns(costs.longer, None)
        for name in ("seconds", "memory", "local_latency", "link_bytes", "latency"):
            columns[name] = np.concatenate((lengthened(columns[name], len(costs.role)), others[name]))
    return columns


def _lanes(costs: Costs) -> np.ndarray:
    """The rows of a call's lanes before it starts. Each opens with a wait."""
    schedule = costs.schedule
    last = np.flatnonzero(schedule.ends_lane)
    first = np.concatenate(([0], last[:-1] + 1))
    lane = np.zeros((len(last), events.LAP + 1), np.int32)
    lane[:, events.AT], lane[:, events.LAST] = first, last
    lane[:, events.MESSAGE] = np.searchsorted(schedule.network_sends, first)
    lane[:, events.RANK], lane[:, events.IS_MAIN] = costs.rank[first], schedule.kind[last] == END
    lane[:, events.STAGE], lane[:, events.HEAP_AT] = events.WAITING, -1
    return lane


def lengthened(table: np.ndarray, rows: int) -> np.ndarray:
    grown = np.empty((rows, *table.shape[1:]), table.dtype)
    grown[: len(table)] = table
    return grown
