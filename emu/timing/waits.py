"""Walks back from a call's last operation to its start, along what each operation waited for."""

from __future__ import annotations

from bisect import bisect_left
from functools import cache
from typing import NamedTuple

import numpy as np

from emu.timing.events import ENDED, MOVED, STARTED, TAKE, TRANSMIT, WORKED
from emu.timing.timeline import Timeline


class Waits(NamedTuple):
    """The operations on a call's critical path, last first."""

    worked: np.ndarray  # those whose time on a core is on the path
    sent: np.ndarray  # sends whose time on the links is
    arrived: np.ndarray  # sends whose time in flight is
    entry: float  # when the path's first rank entered the call


def walk(timeline: Timeline) -> Waits:
    """An operation that queued for its core or for its flow leads back to the one ahead of it."""
    costs, times = timeline.costs, timeline.when
    schedule, when, role, match = costs.schedule, times.data, costs.role.data, costs.schedule.match.data
    rank_of, ends_lane, sends = schedule.rank.data, schedule.ends_lane.data, schedule.network_sends

    @cache
    def queue(rank: int, flow: int) -> tuple[memoryview, memoryview]:
        """What held a rank's core (flow -1) or one of its flows, and when each let go, in order."""
        first, stop = schedule.first_op[rank : rank + 2]
        if flow < 0:
            ops, took, gave = np.arange(first, stop), STARTED, WORKED
            if costs.machine.inside.copies_overlap:
                ops = ops[costs.seconds[ops] > 0]
        else:
            own = slice(*np.searchsorted(sends, (first, stop)))
            ops, took, gave = sends[own][costs.pair[own] == flow], MOVED, ENDED
        ops = ops[times[ops, took] < times[ops, gave]]
        ops = ops[np.argsort(times[ops, gave], kind="stable")]
        return ops.data, times[ops, gave].data

    def ahead(rank: int, flow: int, time: float) -> int:
        ops, released = queue(rank, flow)
        return ops[bisect_left(released, time)]

    worked, sent, arrived = list[int](), list[int](), list[int]()
    op, whole = timeline.last, True  # not whole: only up to the end of its work on the core
    while True:
        if whole and role[op] == TRANSMIT:
            sent.append(op)
            if when[op, MOVED] > when[op, WORKED]:
                op = ahead(rank_of[op], costs.pair.item(sends.searchsorted(op)), when[op, MOVED])
                continue
        worked.append(op)
        reached = -1.0 if ends_lane[op - 1] else when[op - 1, ENDED]
        awaited = role[op] == TAKE and when[op, MOVED] > reached
        whole = when[op, STARTED] <= (when[op, MOVED] if awaited else reached)
        if not whole:
            op = ahead(rank_of[op], -1, when[op, STARTED])
        elif not awaited:
            op -= 1
        elif match[op] < 0:  # a rank enters the call
            return Waits(np.array(worked), np.array(sent, int), np.array(arrived, int), when[op, MOVED])
        elif role[op := match[op]] == TRANSMIT or costs.local_latency is not None:
            arrived.append(op)
