"""Takes lanes through their operations, from one event to the next."""

from math import inf
from typing import Any

from emu.timing.events import (
    AT,
    AT_CORE,
    BASE,
    CHANGES,
    COPIES_OVERLAP,
    DONE,
    DUE,
    ENDED,
    FLOWING,
    GIVE,
    HEAD,
    HEAP_AT,
    HEAP_SIZE,
    HOLE,
    IN_FLOW,
    IS_MAIN,
    LAST,
    MESSAGE,
    MOVED,
    NEW,
    QUEUED,
    RANK,
    STAGE,
    STARTED,
    STREAMING,
    TAIL,
    TAKE,
    TRANSMIT,
    WAITING,
    WORKED,
    WORKING,
    Tables,
)
from emu.timing.events.flows import share, start_flow, stop_flow
from emu.timing.events.heap import close_hole, schedule

# Compiled code returns after so many events, so that Ctrl-C is heard and progress is shown.
BURST, PAUSED = 50_000, -2


def advance(t: Tables, until: float, stop: bool) -> int:
    """Run up to `until`. With `stop`, return as soon as a rank finishes, with its main lane."""
    for _ in range(BURST):
        time = t.heap_time[0] if t.count[HEAP_SIZE] else inf
        if t.count[CHANGES] and time > t.now[0]:  # share once, after all that happens at this instant
            share(t)
            continue
        if time > until or time == inf:
            if until < inf:
                t.now[0] = max(t.now[0], until)
            return -1
        # The top of the heap is left as a hole, since the step will most likely have an event to put there.
        n, t.now[0], t.count[HOLE] = t.heap_lane[0], time, 1
        t.lane[n, HEAP_AT] = -1
        finished = step(t, n)
        if t.count[HOLE]:
            close_hole(t)
        if stop and finished >= 0:
            return finished
    return PAUSED


def step(t: Tables, n: int) -> int:
    """Take lane n as far as it goes at this instant."""
    lane, when, now = t.lane, t.when, t.now[0]
    i, stage = lane[n, AT], lane[n, STAGE]
    while True:
        role = t.role[i]
        if stage == NEW:
            if role == TAKE and when[i, MOVED] < 0:
                lane[n, STAGE] = WAITING
                return -1
            if role == TAKE and when[i, MOVED] > now:
                lane[n, STAGE] = DUE
                schedule(t, n, when[i, MOVED])
                return -1
        if stage <= DUE:
            if holds_core(t, i):
                lane[n, STAGE] = QUEUED
                if enqueue(t, t.core, AT_CORE, lane[n, RANK], n):
                    start_work(t, n)
                return -1
            when[i, STARTED] = now
        if stage <= WORKING and t.memory[i] > 0:
            lane[n, STAGE] = STREAMING
            if enqueue(t, t.flow, IN_FLOW, t.work_flow[i], n):
                start_flow(t, t.work_flow[i], t.memory[i])
            return -1
        if stage == FLOWING:
            t.held_by[i, 1] = stop_flow(t, t.message_flow[lane[n, MESSAGE]])
            behind = dequeue(t, t.flow, IN_FLOW, t.message_flow[lane[n, MESSAGE]])
            if behind >= 0:
                start_message(t, behind)
        elif stage > DUE:
            if stage == STREAMING:
                t.held_by[i, 0] = stop_flow(t, t.work_flow[i])
                behind = dequeue(t, t.flow, IN_FLOW, t.work_flow[i])
                if behind >= 0:
                    start_flow(t, t.work_flow[i], t.memory[lane[behind, AT]])
            behind = dequeue(t, t.core, AT_CORE, lane[n, RANK]) if holds_core(t, i) else -1
            if behind >= 0:
                start_work(t, behind)
        if stage != FLOWING:
            when[i, WORKED] = now
            if role == TRANSMIT:
                lane[n, STAGE] = FLOWING
                if enqueue(t, t.flow, IN_FLOW, t.message_flow[lane[n, MESSAGE]], n):
                    start_message(t, n)
                return -1
        lane[n, STAGE], when[i, ENDED] = DONE, now
        if (role == GIVE or role == TRANSMIT) and t.match[i] >= 0:  # noqa: SIM109
            flight = t.latency[lane[n, MESSAGE]] if role == TRANSMIT else t.local_latency[i]
            arrive(t, lane[n, BASE], t.match[i], now + flight)
        if i == lane[n, LAST]:
            return n if lane[n, IS_MAIN] else -1
        if role == TRANSMIT:
            lane[n, MESSAGE] += 1
        i, stage = i + 1, NEW
        lane[n, AT] = i


def holds_core(t: Tables, i: int) -> bool:
    """Where copies overlap, they only share the core's rate."""
    return bool(t.seconds[i] > 0 or (t.memory[i] > 0 and not t.count[COPIES_OVERLAP]))


def arrive(t: Tables, base: int, op: int, time: float) -> None:
    """What an operation of the call at row `base` waits for will be there at `time`."""
    t.when[base + op, MOVED] = time
    n = base + t.lane_of[base + op]
    if t.lane[n, STAGE] == WAITING and t.lane[n, AT] == base + op:
        t.lane[n, STAGE] = DUE
        schedule(t, n, time)


def start_work(t: Tables, n: int) -> None:
    i, speed = t.lane[n, AT], t.speed[t.lane[n, RANK]]
    t.lane[n, STAGE], t.when[i, STARTED] = WORKING, t.now[0]
    schedule(t, n, t.now[0] + t.seconds[i] / speed if speed > 0 else inf)


def start_message(t: Tables, n: int) -> None:
    t.when[t.lane[n, AT], MOVED] = t.now[0]
    start_flow(t, t.message_flow[t.lane[n, MESSAGE]], t.link_bytes[t.lane[n, MESSAGE]])


def enqueue(t: Tables, queues: Any, behind: int, which: int, n: int) -> bool:
    """Put lane n at the end of a queue, and say whether it is the only one there."""
    alone = queues[which, HEAD] < 0
    if alone:
        queues[which, HEAD] = n
    else:
        t.lane[queues[which, TAIL], behind] = n
    queues[which, TAIL], t.lane[n, behind] = n, -1
    return alone


def dequeue(t: Tables, queues: Any, behind: int, which: int) -> int:
    """Drop the head of a queue, and return the new one."""
    head = queues[which, HEAD] = t.lane[queues[which, HEAD], behind]
    return head
