"""Walks back from a call's last operation to its start, along what each operation waited for."""

from __future__ import annotations

from bisect import bisect_left
from functools import cache
from typing import NamedTuple

import numpy as np

from emu.timing.events import ENDED, MOVED, STARTED, TAKE, TRANSMIT, WORKED
from emu.timing.timeline import Timeline


class Waits(NamedTuple):
    """The operations on a call's critical path, last first, each by its row of the timeline."""

    worked: np.ndarray  # those whose time on a core is on the path
    sent: np.ndarray  # sends whose time on the links is
    arrived: np.ndarray  # sends whose time in flight is
    entry: float  # when the path's first rank entered the call


def walk(timeline: Timeline) -> Waits:
    """An operation that queued for its core or for its flow leads back to the one ahead of it."""
    costs, times = timeline.costs, timeline.when
    schedule, when, role, laps = costs.schedule, times.data, costs.role.data, costs.laps
    match = (costs.lumps.source if costs.lumps else schedule.match).data
    rank_of, ends_lane, sends = schedule.rank.data, schedule.ends_lane.data, schedule.network_sends

    @cache
    def queue(rank: int, flow: int) -> tuple[memoryview, ...]:
        """What held a rank's core (flow -1) or one of its flows, in which lap, and when each let go."""
        first, stop = schedule.first_op[rank : rank + 2]
        if flow < 0:
            ops, took, gave = np.arange(first, stop), STARTED, WORKED
            if costs.machine.inside.copies_overlap:
                ops = ops[costs.seconds[ops] > 0]
        else:
            own = slice(*np.searchsorted(sends, (first, stop)))
            ops, took, gave = sends[own][costs.pair[own] == flow], MOVED, ENDED
        ops, lap, rows = laps.every(ops)
        released = times[rows, gave]
        held = np.flatnonzero(times[rows, took] < released)
        held = held[np.argsort(released[held], kind="stable")]
        return ops[held].data, lap[held].data, released[held].data

    def ahead(rank: int, flow: int, time: float) -> tuple[int, int]:
        ops, lap, released = queue(rank, flow)
        at = bisect_left(released, time)
        return ops[at], lap[at]

    worked, sent, arrived = list[int](), list[int](), list[int]()
    op, lap, whole = timeline.last, 0, True  # not whole: only up to the end of its work on the core
    while True:
        row = laps.row(op, lap)
        if whole and role[op] == TRANSMIT:
            sent.append(row)
            if when[row, MOVED] > when[row, WORKED]:
                op, lap = ahead(rank_of[op], costs.pair.item(sends.searchsorted(op)), when[row, MOVED])
                continue
        worked.append(row)
        before = laps.before(op, lap)
        reached = -1.0 if ends_lane[op - 1] else when[laps.row(*before), ENDED]
        awaited = role[op] == TAKE and when[row, MOVED] > reached
        whole = when[row, STARTED] <= (when[row, MOVED] if awaited else reached)
        if not whole:
            op, lap = ahead(rank_of[op], -1, when[row, STARTED])
        elif not awaited:
            op, lap = before
        elif match[op] < 0:  # a rank enters the call
            return Waits(np.array(worked), np.array(sent, int), np.array(arrived, int), when[row, MOVED])
        elif role[op := match[op]] == TRANSMIT or costs.local_latency is not None:
            arrived.append(laps.row(op, lap))
