"""Takes lanes through their operations, from one event to the next."""

from math import inf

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
    LAP,
    LAPS,
    LAST,
    LENGTH,
    LONGER_AT,
    MESSAGE,
    MESSAGES,
    MOVED,
    NEW,
    QUEUED,
    RANK,
    ROW,
    SHIFT,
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
    i, stage, lap = lane[n, AT], lane[n, STAGE], lane[n, LAP]
    while True:
        role, row, priced = t.role[i], row_of(t, i, lap), i + lane[n, SHIFT]
        if stage == NEW and role == TAKE:
            if when[row, MOVED] < 0:
                lane[n, STAGE] = WAITING
                return -1
            if when[row, MOVED] > now:
                lane[n, STAGE] = DUE
                schedule(t, n, when[row, MOVED])
                return -1
        if stage <= DUE:
            if holds_core(t, priced):
                ask_for_core(t, n)
                return -1
            when[row, STARTED] = now
        if stage <= WORKING and t.memory[priced] > 0:
            stream(t, n)
            return -1
        if stage == FLOWING:
            t.held_by[row, 1] = stop_flow(t, n)
            behind = leave_line(t, t.message_flow[lane[n, MESSAGE]], n)
            if behind >= 0:
                start_message(t, behind)
        else:
            if stage == STREAMING:
                t.held_by[row, 0] = stop_flow(t, n)
                behind = leave_line(t, t.work_flow[i], n)
                if behind >= 0:
                    start_flow(t, behind, t.work_flow[i], t.memory[lane[behind, AT] + lane[behind, SHIFT]])
            if stage > DUE and holds_core(t, priced):
                behind = t.core[lane[n, RANK], HEAD] = lane[n, AT_CORE]
                if behind >= 0:
                    start_work(t, behind)
            when[row, WORKED] = now
            if role == TRANSMIT:
                lane[n, STAGE] = FLOWING
                if join_line(t, t.message_flow[lane[n, MESSAGE]], n):
                    start_message(t, n)
                return -1
        lane[n, STAGE], when[row, ENDED] = DONE, now
        if role == GIVE or role == TRANSMIT:  # noqa: SIM109
            flight = (
                t.latency[lane[n, MESSAGE] + lane[n, SHIFT]] if role == TRANSMIT else t.local_latency[priced]
            )
            base, taker = lane[n, BASE], t.match[i]
            while taker >= 0 and t.role[base + taker] == TAKE:
                arrive(t, base, taker, lap, now + flight)
                taker = t.match[base + taker]
        if i == lane[n, LAST]:
            return n if lane[n, IS_MAIN] else -1
        if role == TRANSMIT:
            lane[n, MESSAGE] += 1
        if len(t.lap) and t.lap[i, LAPS]:
            lap = lane[n, LAP] = lap + 1 if lap + 1 < t.lap[i, LAPS] else 0
            if lap:
                lane[n, MESSAGE] -= t.lap[i, MESSAGES]
                i -= t.lap[i, LENGTH]
        i, stage = i + 1, NEW
        lane[n, AT] = i
        if len(t.longer) > 1:
            at = t.lap[i, LONGER_AT]
            lane[n, SHIFT] = len(t.lap) if at and t.longer[at + lap] else 0


def row_of(t: Tables, i: int, lap: int) -> int:
    """Where the times of an operation are kept."""
    return t.lap[i, ROW] + lap * t.lap[i, LENGTH] if lap else i


def holds_core(t: Tables, i: int) -> bool:
    """Where copies overlap, they only share the core's rate."""
    return bool(t.seconds[i] > 0 or (t.memory[i] > 0 and not t.count[COPIES_OVERLAP]))


def arrive(t: Tables, base: int, op: int, lap: int, time: float) -> None:
    """What an operation of the call at row `base` waits for in that lap will be there at `time`."""
    t.when[row_of(t, base + op, lap), MOVED] = time
    n = base + t.lane_of[base + op]
    if t.lane[n, STAGE] == WAITING and t.lane[n, AT] == base + op and t.lane[n, LAP] == lap:
        t.lane[n, STAGE] = DUE
        schedule(t, n, time)


def ask_for_core(t: Tables, n: int) -> None:
    rank = t.lane[n, RANK]
    t.lane[n, STAGE], t.lane[n, AT_CORE] = QUEUED, -1
    if t.core[rank, HEAD] >= 0:
        t.lane[t.core[rank, TAIL], AT_CORE] = n
    else:
        t.core[rank, HEAD] = n
        start_work(t, n)
    t.core[rank, TAIL] = n


def start_work(t: Tables, n: int) -> None:
    i, speed = t.lane[n, AT], t.speed[t.lane[n, RANK]]
    t.when[row_of(t, i, t.lane[n, LAP]), STARTED] = t.now[0]
    seconds = t.seconds[i + t.lane[n, SHIFT]]
    if seconds == 0 and speed > 0:
        stream(t, n)
    else:
        t.lane[n, STAGE] = WORKING
        schedule(t, n, t.now[0] + seconds / speed if speed > 0 else inf)


def stream(t: Tables, n: int) -> None:
    i, t.lane[n, STAGE] = t.lane[n, AT], STREAMING
    if join_line(t, t.work_flow[i], n):
        start_flow(t, n, t.work_flow[i], t.memory[i + t.lane[n, SHIFT]])


def start_message(t: Tables, n: int) -> None:
    message = t.lane[n, MESSAGE]
    t.when[row_of(t, t.lane[n, AT], t.lane[n, LAP]), MOVED] = t.now[0]
    start_flow(t, n, t.message_flow[message], t.link_bytes[message + t.lane[n, SHIFT]])


def join_line(t: Tables, route: int, n: int) -> bool:
    """Put lane n at the end of a route's queue, and say whether it is the only one there."""
    ahead = t.last_in_line[route]
    t.last_in_line[route], t.lane[n, IN_FLOW] = n, -1
    if ahead >= 0:
        t.lane[ahead, IN_FLOW] = n
    return bool(ahead < 0)


def leave_line(t: Tables, route: int, n: int) -> int:
    """Return the lane that is next."""
    if t.lane[n, IN_FLOW] < 0:
        t.last_in_line[route] = -1
    return t.lane[n, IN_FLOW]
