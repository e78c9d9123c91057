"""The timer's event loop, over flat tables.

Written once: `compiled.py` runs this same source under Numba for large schedules. So it uses only
loops, numbers and table cells, and gives the same bits either way.
"""

from math import inf
from typing import Any, NamedTuple


class Tables(NamedTuple):
    role: Any  # per operation
    lane_of: Any  # counted, as `match` is, from the first row of its call
    match: Any  # the other end of a message or a signal, or -1
    seconds: Any
    memory: Any
    work_flow: Any
    local_latency: Any
    when: Any
    held_by: Any  # the kind of resource that held back its work, and its message, for longest
    message_flow: Any  # per message between nodes
    link_bytes: Any
    latency: Any
    lane: Any  # per lane, integers. A lane is in one operation at a time, so all that changes is kept here.
    heap_lane: Any  # at most one pending event per lane, ordered by time and then by lane
    heap_time: Any
    core: Any  # per rank
    speed: Any  # per rank: how fast its core runs, normally 1
    flow: Any  # per flow, integers: the messages on one route, or one rank's work on one route
    motion: Any  # per flow
    hop: Any  # per flow and link on its route
    weight: Any  # per hop: the share of the flow's rate that the link carries
    link: Any  # per resource, integers. To this loop, cores and memories are links too.
    room: Any  # per link
    pool: Any  # per link
    changed: Any  # links whose flows or capacity changed since rates were last shared
    found_links: Any  # scratch for sharing
    open_links: Any
    found_flows: Any
    count: Any
    now: Any


# What an operation does, as far as time goes: work on the core, and then nothing, a signal inside the
# node or a message on the network; or wait for one of those, and then work.
WORK, GIVE, TRANSMIT, TAKE = range(4)
NEW, WAITING, DUE, QUEUED, WORKING, STREAMING, FLOWING, DONE = range(8)  # its stages

# Columns of lane. Four are rows: its present and last operation, its next message, and its call's first.
AT, LAST, MESSAGE, BASE, RANK, IS_MAIN, STAGE, AT_CORE, IN_FLOW, HEAP_AT = range(10)
STARTED, WORKED, MOVED, ENDED = range(4)  # when; MOVED: a message set out, or arrived
# Columns of flow. It begins, as core does, with a queue of lanes. IN_FLOW, or AT_CORE, is the lane behind.
HEAD, TAIL, SEEN, BOTTLENECK, HOLDER, LEADER, FIRST_HOP, END_HOP = range(8)
LEFT, RATE, SINCE, OFFER, LEAD = range(5)  # motion
LINK, OWNER, PREVIOUS, NEXT = range(4)  # hop: the flows of a link form a list
FIRST, OPEN, VISITED, FREED, IS_CHANGED, KIND, CROWDED, POOL, RESERVING = range(9)  # link
CAPACITY, SPARE, OPEN_WEIGHT, RESERVED = range(4)  # room
WEIGHT, PACE, CEILING, OFFERED, CLOCK, READ_AT = range(6)  # pool
HEAP_SIZE, HOLE, CHANGES, ROUND, LINKS, FLOWS, COPIES_OVERLAP = range(7)  # count

ROUNDING = 1e-12  # rates this close are equal
WIDENINGS = 8
# Compiled code returns after so many events, so that Ctrl-C is heard and progress is shown.
BURST, PAUSED = 50_000, -2
FULL = 1e-9  # a link with no more than this share to spare
CROWD, PATIENCE = 16, 16  # a link that holds back so many flows, so many times in a row, gets a pool
HEADROOM = 1.25  # a pool's ceiling, over its rate
POOLED = -2  # as a flow's SEEN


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


# Flows and their shares


def start_flow(t: Tables, f: int, size: float) -> None:
    t.flow[f, HOLDER] = t.flow[f, LEADER] = -1
    t.motion[f, LEAD] = t.motion[f, RATE] = 0.0
    t.motion[f, LEFT], t.motion[f, SINCE] = size, t.now[0]
    if t.flow[f, FIRST_HOP] == t.flow[f, END_HOP]:  # nothing limits this route
        schedule(t, t.flow[f, HEAD], t.now[0])
    for h in range(t.flow[f, FIRST_HOP], t.flow[f, END_HOP]):
        enlist(t, h, FIRST)
        touch(t, t.hop[h, LINK])


def stop_flow(t: Tables, f: int) -> int:
    """Return the kind of resource that held it back for longest."""
    hop = t.hop
    if t.flow[f, SEEN] == POOLED:
        link = t.flow[f, BOTTLENECK]
        t.pool[link, CLOCK], t.pool[link, READ_AT] = t.motion[f, LEFT], t.now[0]  # so that equals end at once
        leave_pool(t, f)
    for h in range(t.flow[f, FIRST_HOP], t.flow[f, END_HOP]):
        unlink(t, h, FIRST)
        link = hop[h, LINK]
        if t.link[link, FIRST] >= 0 or t.link[link, POOL] >= 0:
            touch(t, link)
    vote(t, f)
    return t.flow[f, LEADER]


def enlist(t: Tables, h: int, which: int) -> None:
    """Put a hop on one of its link's lists."""
    hop, first = t.hop, t.link[t.hop[h, LINK], which]
    hop[h, PREVIOUS], hop[h, NEXT] = -1, first
    if first >= 0:
        hop[first, PREVIOUS] = h
    t.link[hop[h, LINK], which] = h


def unlink(t: Tables, h: int, which: int) -> None:
    hop = t.hop
    previous, following = hop[h, PREVIOUS], hop[h, NEXT]
    if previous >= 0:
        hop[previous, NEXT] = following
    else:
        t.link[hop[h, LINK], which] = following
    if following >= 0:
        hop[following, PREVIOUS] = previous


def vote(t: Tables, f: int) -> None:
    """Count the time at the last rate for its bottleneck's kind: Boyer and Moore's majority vote."""
    seconds, lead = t.now[0] - t.motion[f, SINCE], t.motion[f, LEAD]
    lead += seconds if t.flow[f, HOLDER] == t.flow[f, LEADER] else -seconds
    if lead <= 0:
        t.flow[f, LEADER] = t.flow[f, HOLDER]
    t.motion[f, LEAD] = abs(lead)


def touch(t: Tables, link: int) -> None:
    if not t.link[link, IS_CHANGED]:
        t.link[link, IS_CHANGED] = 1
        t.changed[t.count[CHANGES]] = link
        t.count[CHANGES] += 1


def share(t: Tables) -> None:
    """Give max-min fair rates anew, only as far as the changes reach."""
    for position in range(t.count[CHANGES]):
        if t.link[t.changed[position], IS_CHANGED]:
            share_around(t, t.changed[position])
    t.count[CHANGES] = 0


def share_around(t: Tables, changed: int) -> None:
    """Solve for the flows of one link with all others held, and widen that until the others agree.

    Rates are max-min fair exactly if every flow has a bottleneck: a full link on which no flow is
    faster. So the rest of the network can stand once no held flow has lost its own, or spoils another's.
    """
    count = t.count
    count[ROUND] += 1
    count[LINKS] = count[FLOWS] = 0
    free_flows(t, changed)
    attempt, widened = 0, True
    while widened:
        attempt += 1
        at = 0
        while at < count[LINKS]:  # a change that travels far is cheaper to solve whole
            link = t.found_links[at]
            if t.link[link, IS_CHANGED] or t.link[link, POOL] >= 0 or attempt > WIDENINGS:
                free_flows(t, link)
            at += 1
        fill(t)
        widened = False
        for at in range(count[LINKS]):
            link = t.found_links[at]
            if t.link[link, FREED] != count[ROUND] and disputed(t, link):
                t.link[link, IS_CHANGED] = 1
                widened = True
            if call_back(t, link):
                t.link[link, IS_CHANGED], t.link[link, FREED], widened = 1, 0, True
    for at in range(count[FLOWS]):
        f = t.found_flows[at]
        set_rate(t, f, t.motion[f, OFFER])
        link = t.flow[f, BOTTLENECK]
        if t.link[link, CROWDED] >= PATIENCE and t.link[link, FREED] == count[ROUND]:
            join_pool(t, f)
    for at in range(count[LINKS]):
        if t.link[t.found_links[at], POOL] >= 0:
            set_pace(t, t.found_links[at])


def free_flows(t: Tables, link: int) -> None:
    """Let all flows of a link take new rates, and list the links that they cross."""
    hop, count, mark = t.hop, t.count, t.count[ROUND]
    t.link[link, IS_CHANGED] = 0
    h = t.link[link, FIRST] if t.link[link, FREED] != mark else -1
    t.link[link, FREED] = mark
    if max(t.link[link, POOL], t.link[link, RESERVING]) >= 0 and t.link[link, VISITED] != mark:
        t.link[link, VISITED], t.found_links[count[LINKS]] = mark, link
        count[LINKS] += 1
    while h >= 0:
        f = hop[h, OWNER]
        if t.flow[f, SEEN] != mark:
            t.flow[f, SEEN], t.found_flows[count[FLOWS]] = mark, f
            count[FLOWS] += 1
            for other in range(t.flow[f, FIRST_HOP], t.flow[f, END_HOP]):
                crossed = hop[other, LINK]
                if t.link[crossed, VISITED] != mark:
                    t.link[crossed, VISITED], t.found_links[count[LINKS]] = mark, crossed
                    count[LINKS] += 1
        h = hop[h, NEXT]


def fill(t: Tables) -> None:
    """Progressive filling: settle the free flows of the tightest links, take their rates off, repeat."""
    hop, mark, links = t.hop, t.count[ROUND], t.count[LINKS]
    for at in range(links):
        link = t.open_links[at] = t.found_links[at]
        free, weight, spare, h = 0, 0.0, t.room[link, CAPACITY] - t.room[link, RESERVED], t.link[link, FIRST]
        while h >= 0:
            f = hop[h, OWNER]
            if t.flow[f, SEEN] == mark:
                t.flow[f, BOTTLENECK] = -1
                free += 1
                weight += t.weight[h]
            else:
                spare -= t.motion[f, RATE] * t.weight[h]
            h = hop[h, NEXT]
        if t.link[link, POOL] >= 0:
            free, weight = free + 1, weight + t.pool[link, WEIGHT]
        t.link[link, OPEN], t.room[link, OPEN_WEIGHT], t.room[link, SPARE] = free, weight, spare
    while links:
        rate, kept = inf, 0
        for at in range(links):
            link = t.open_links[at]
            if t.link[link, OPEN]:
                rate = min(rate, max(t.room[link, SPARE], 0.0) / t.room[link, OPEN_WEIGHT])
                t.open_links[kept] = link
                kept += 1
        links = kept
        for at in range(links):
            link = t.open_links[at]
            wanted = rate * t.room[link, OPEN_WEIGHT]
            if t.link[link, OPEN] and t.room[link, SPARE] <= wanted * (1 + ROUNDING):
                settle(t, link, rate)


def settle(t: Tables, link: int, rate: float) -> None:
    hop, h = t.hop, t.link[link, FIRST]
    if t.link[link, FREED] == t.count[ROUND]:
        t.link[link, CROWDED] = t.link[link, CROWDED] + 1 if t.link[link, OPEN] >= CROWD else 0
    if t.link[link, POOL] >= 0:
        t.pool[link, OFFERED] = rate
        t.room[link, SPARE] -= rate * t.pool[link, WEIGHT]
        t.link[link, OPEN] -= 1
    while h >= 0:
        f = hop[h, OWNER]
        if t.flow[f, SEEN] == t.count[ROUND] and t.flow[f, BOTTLENECK] < 0:
            t.flow[f, BOTTLENECK], t.motion[f, OFFER] = link, rate
            for other in range(t.flow[f, FIRST_HOP], t.flow[f, END_HOP]):
                crossed = hop[other, LINK]
                t.room[crossed, SPARE] -= rate * t.weight[other]
                t.room[crossed, OPEN_WEIGHT] -= t.weight[other]
                t.link[crossed, OPEN] -= 1
        h = hop[h, NEXT]


def disputed(t: Tables, link: int) -> bool:
    """Whether some flow counts on this link as its bottleneck, though it is none at the offered rates."""
    hop, h = t.hop, t.link[link, FIRST]
    fastest, slowest_held_back = 0.0, inf
    while h >= 0:
        f = hop[h, OWNER]
        rate = t.motion[f, OFFER if t.flow[f, SEEN] == t.count[ROUND] else RATE]
        fastest = max(fastest, rate)
        if t.flow[f, BOTTLENECK] == link:
            slowest_held_back = min(slowest_held_back, rate)
        h = hop[h, NEXT]
    has_room = t.room[link, SPARE] > t.room[link, CAPACITY] * ROUNDING
    return slowest_held_back < inf and (has_room or fastest > slowest_held_back * (1 + ROUNDING))


def set_rate(t: Tables, f: int, rate: float) -> None:
    motion, now = t.motion, t.now[0]
    if rate != motion[f, RATE]:
        vote(t, f)
        t.flow[f, HOLDER] = t.link[t.flow[f, BOTTLENECK], KIND]
        left = max(motion[f, LEFT] - motion[f, RATE] * (now - motion[f, SINCE]), 0.0)
        motion[f, LEFT], motion[f, RATE], motion[f, SINCE] = left, rate, now
        schedule(t, t.flow[f, HEAD], now + left / rate if rate > 0 else inf)


# Pools. The flows that a crowded link holds back all have one rate, so a change need not visit each of them.
# A pooled flow leaves that link's list for a circle in the order of their ends, and its LEFT becomes what the
# pool's clock, which counts one flow's bytes, will read then. Only the first has an event. On its other links
# it reserves the pool's ceiling, which is its RATE meanwhile, until one of them is full.


def join_pool(t: Tables, f: int) -> None:
    """If its other links have room for the ceiling. It has just been given its rate."""
    hop, link, rate = t.hop, t.flow[f, BOTTLENECK], t.motion[f, RATE]
    first, own = t.link[link, POOL], hop_on(t, f, link)
    ceiling = HEADROOM * rate if first < 0 else min(HEADROOM * rate, t.pool[link, CEILING])
    for h in range(t.flow[f, FIRST_HOP], t.flow[f, END_HOP]):
        wanted = 2 * (ceiling - rate) * t.weight[h] + FULL * t.room[hop[h, LINK], CAPACITY]
        if rate == 0 or (h != own and t.room[hop[h, LINK], SPARE] <= wanted):
            return
    for h in range(t.flow[f, FIRST_HOP], t.flow[f, END_HOP]):
        unlink(t, h, FIRST)
        if h != own:
            t.room[hop[h, LINK], SPARE] -= (ceiling - rate) * t.weight[h]
            t.room[hop[h, LINK], RESERVED] += ceiling * t.weight[h]
            enlist(t, h, RESERVING)
    if first < 0:
        t.pool[link, WEIGHT] = t.pool[link, PACE] = t.pool[link, CLOCK] = 0.0
    t.pool[link, CEILING], t.pool[link, OFFERED] = ceiling, rate
    t.pool[link, WEIGHT] += t.weight[own]
    end = clock(t, link) + max(t.motion[f, LEFT] - rate * (t.now[0] - t.motion[f, SINCE]), 0.0)
    t.flow[f, SEEN], t.motion[f, LEFT], t.motion[f, RATE] = POOLED, end, ceiling
    schedule(t, t.flow[f, HEAD], inf)
    if first < 0:
        t.link[link, POOL] = hop[own, PREVIOUS] = hop[own, NEXT] = own
        return
    before = hop[first, PREVIOUS]
    if end < t.motion[hop[first, OWNER], LEFT]:
        schedule(t, t.flow[hop[first, OWNER], HEAD], inf)
        t.link[link, POOL] = own
    else:
        while t.motion[hop[before, OWNER], LEFT] > end:
            before = hop[before, PREVIOUS]
    hop[own, PREVIOUS], hop[own, NEXT] = before, hop[before, NEXT]
    hop[hop[before, NEXT], PREVIOUS] = own
    hop[before, NEXT] = own


def leave_pool(t: Tables, f: int) -> None:
    """It has no rate then, so its links must be shared again at this instant."""
    hop, link = t.hop, t.flow[f, BOTTLENECK]
    own = hop_on(t, f, link)
    vote(t, f)
    t.motion[f, LEFT] = max(t.motion[f, LEFT] - clock(t, link), 0.0)
    t.pool[link, WEIGHT] -= t.weight[own]
    before, after = hop[own, PREVIOUS], hop[own, NEXT]
    hop[before, NEXT], hop[after, PREVIOUS] = after, before
    if t.link[link, POOL] == own:
        t.link[link, POOL] = after if after != own else -1
    for h in range(t.flow[f, FIRST_HOP], t.flow[f, END_HOP]):
        if h != own:
            unlink(t, h, RESERVING)
            reserved = t.room[hop[h, LINK], RESERVED] - t.motion[f, RATE] * t.weight[h]
            t.room[hop[h, LINK], RESERVED] = reserved if t.link[hop[h, LINK], RESERVING] >= 0 else 0.0
        enlist(t, h, FIRST)
    t.flow[f, SEEN], t.motion[f, RATE], t.motion[f, SINCE] = -1, -1.0, t.now[0]


def call_back(t: Tables, link: int) -> bool:
    """Empty a pool that is over its ceiling, and those that reserve a full link. Say if any flow left."""
    left = 0
    while t.link[link, RESERVING] >= 0 and t.room[link, SPARE] <= FULL * t.room[link, CAPACITY]:
        f, left = t.hop[t.link[link, RESERVING], OWNER], left + 1
        if left > CROWD:  # a pool that keeps breaking up is not worth making
            t.link[t.flow[f, BOTTLENECK], CROWDED] -= 1
        leave_pool(t, f)
    while t.link[link, POOL] >= 0 and t.pool[link, OFFERED] > t.pool[link, CEILING]:
        t.link[link, CROWDED], left = PATIENCE, left + 1
        leave_pool(t, t.hop[t.link[link, POOL], OWNER])
    return left > 0


def set_pace(t: Tables, link: int) -> None:
    reading, pace, f = clock(t, link), t.pool[link, OFFERED], t.hop[t.link[link, POOL], OWNER]
    t.pool[link, CLOCK], t.pool[link, READ_AT], t.pool[link, PACE] = reading, t.now[0], pace
    left = max(t.motion[f, LEFT] - reading, 0.0)
    schedule(t, t.flow[f, HEAD], t.now[0] + left / pace if pace > 0 else inf)


def clock(t: Tables, link: int) -> float:
    return t.pool[link, CLOCK] + t.pool[link, PACE] * (t.now[0] - t.pool[link, READ_AT])


def hop_on(t: Tables, f: int, link: int) -> int:
    h = t.flow[f, FIRST_HOP]
    while t.hop[h, LINK] != link:
        h += 1
    return h


# The heap of events. It is our own because an event's time changes whenever its flow's rate does.


def schedule(t: Tables, n: int, time: float) -> None:
    """Set, or move, the event of lane n."""
    at = t.lane[n, HEAP_AT]
    if at < 0 and t.count[HOLE]:  # a step only adds events, so none moves while there is a hole
        at = t.count[HOLE] = 0
    elif at < 0:
        at = t.count[HEAP_SIZE]
        t.count[HEAP_SIZE] += 1
    sift(t, at, n, time)


def close_hole(t: Tables) -> None:
    size = t.count[HEAP_SIZE] - 1
    t.count[HEAP_SIZE], t.count[HOLE] = size, 0
    if size:
        sift(t, 0, t.heap_lane[size], t.heap_time[size])


def sift(t: Tables, at: int, n: int, time: float) -> None:
    """Put an event into the hole at `at`, moving the hole up or down to where it belongs."""
    lane, heap, times, size = t.lane, t.heap_lane, t.heap_time, t.count[HEAP_SIZE]
    while True:
        other = (at - 1) // 2
        if at == 0 or times[other] < time or (times[other] == time and heap[other] < n):
            break
        heap[at], times[at] = heap[other], times[other]
        lane[heap[at], HEAP_AT] = at
        at = other
    while 2 * at + 1 < size:
        other = 2 * at + 1
        if other + 1 < size:  # with no branch on which child is earlier, since that cannot be foreseen
            left, right = times[other], times[other + 1]
            other += (right < left) | ((right == left) & (heap[other + 1] < heap[other]))
        if time < times[other] or (time == times[other] and n < heap[other]):
            break
        heap[at], times[at] = heap[other], times[other]
        lane[heap[at], HEAP_AT] = at
        at = other
    heap[at], times[at] = n, time
    lane[n, HEAP_AT] = at
