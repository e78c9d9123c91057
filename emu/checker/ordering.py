"""Messages pair up, and some order runs every operation."""

from __future__ import annotations

import numpy as np

from emu.checker.looping import run
from emu.errors import CheckError, ScheduleDeadlockError
from emu.schedule.schedule import RECEIVE, RECEIVE_REDUCE, SEND, SIGNAL, WAIT, Schedule

BLOCKED, DONE = 1, 2
_MISSING = {SEND: "is never received", SIGNAL: "is never waited for", WAIT: "has no matching signal"}


def check_pairs(schedule: Schedule) -> None:
    kind, match = schedule.kind, schedule.match
    uneven = np.flatnonzero((kind == SEND) & (match >= 0) & (schedule.count != schedule.count[match]))
    lonely = np.flatnonzero((kind <= WAIT) & (match < 0))
    if len(lonely):
        op = int(lonely[0])
        others = f" ({len(lonely) - 1:,} more are unmatched)" if len(lonely) > 1 else ""
        fault = _MISSING.get(int(kind[op]), "has no matching send")
        raise fail(schedule, op, f"unmatched message: {schedule.describe(op)} {fault}{others}")
    if len(uneven):
        op, other = int(uneven[0]), int(match[uneven[0]])
        raise fail(
            schedule,
            op,
            f"size mismatch: {schedule.describe(op)} has {schedule.count[op]} elements, "
            f"but {schedule.describe(other)} takes {schedule.count[other]}",
        )


def find_order(schedule: Schedule) -> np.ndarray:
    """An order in which one thread could run all operations.

    Values are numbered in this order, and their numbers choose the random bits of stochastic rounding.
    """
    kind = schedule.kind
    takes = (kind == RECEIVE) | (kind == RECEIVE_REDUCE) | (kind == WAIT)
    ready = np.flatnonzero(np.roll(schedule.ends_lane, 1))[::-1].copy()
    state, order = np.zeros(len(kind), np.int8), np.empty(len(kind), np.int32)
    if run(_run_lanes, len(kind) // 4, takes, schedule.match, schedule.ends_lane, ready, state, order) < len(
        kind
    ):
        raise _deadlock(schedule, np.flatnonzero(state == BLOCKED).tolist())
    return order


def _run_lanes(
    takes: np.ndarray,
    match: np.ndarray,
    ends: np.ndarray,
    ready: np.ndarray,
    state: np.ndarray,
    order: np.ndarray,
) -> int:
    """Run each lane as far as it goes. `ready` is a stack. Returns how many operations ran."""
    done, height = 0, len(ready)
    while height:
        height -= 1
        op = ready[height]
        while True:
            other = match[op]
            if takes[op] and state[other] != DONE:
                state[op] = BLOCKED
                break
            state[op], order[done] = DONE, op
            done += 1
            if other >= 0 and state[other] == BLOCKED:
                ready[height] = other
                height += 1
            if ends[op]:
                break
            op += 1
    return done


def _deadlock(schedule: Schedule, blocked: list[int]) -> ScheduleDeadlockError:
    stuck_at = {int(schedule.lane[op]): op for op in blocked}
    path: dict[int, None] = {}
    op = min(blocked)
    while op not in path:
        path[op] = None
        op = stuck_at[int(schedule.lane[schedule.match[op]])]
    cycle = list(path)[list(path).index(op) :]
    lines = [f"  {schedule.describe(op)} waits for" for op in cycle[:8]]
    if len(cycle) > 8:
        lines.append(f"  {len(cycle) - 8} more, and the last of them for")
    text = "\n".join(["deadlock, in this cycle:", *lines, "  the first of these."])
    return ScheduleDeadlockError(text, schedule.layout.cluster_ranks[schedule.rank[cycle[0]]])


def fail(schedule: Schedule, op: int, text: str) -> CheckError:
    return CheckError(text, schedule.layout.cluster_ranks[schedule.rank[op]])
