"""The flows that a crowded link holds back all have one rate, so a change need not visit each of them.

A pooled flow leaves that link's list for a heap in the order of their ends, and its LEFT becomes what the
pool's clock, which counts one flow's bytes, will read then. Only the first has an event. On its other links
it reserves the pool's ceiling, which is its RATE meanwhile, until one of them is full.
"""

from math import inf

from emu.timing.events import (
    BOTTLENECK,
    CAPACITY,
    CEILING,
    CLOCK,
    CROWDED,
    ELDER,
    END_HOP,
    FIRST,
    FIRST_HOP,
    LEFT,
    LINK,
    OFFERED,
    OWNER,
    PACE,
    PARENT,
    POOL,
    RATE,
    READ_AT,
    RESERVING,
    SEEN,
    SINCE,
    SPARE,
    SPEED,
    WEIGHT,
    YOUNGER,
    Tables,
)
from emu.timing.events.heap import schedule
from emu.timing.events.links import enlist, release, unlink, use, vote

FULL = 1e-9  # a link with no more than this share to spare
CROWD, PATIENCE = 16, 16  # a link that holds back so many flows, so many times in a row, gets a pool
HEADROOM = 1.25  # a pool's ceiling, over its rate
POOLED = -2  # as a flow's SEEN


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
        release(t, h, rate)
        if h != own:
            t.room[hop[h, LINK], SPARE] -= (ceiling - rate) * t.weight[h]
            use(t, h, ceiling)
            enlist(t, h, RESERVING)
    if first < 0:
        t.pool[link, WEIGHT] = t.pool[link, PACE] = t.pool[link, CLOCK] = 0.0
    t.pool[link, CEILING], t.pool[link, OFFERED] = ceiling, rate
    t.pool[link, WEIGHT] += t.weight[own]
    end = clock(t, link) + max(t.motion[f, LEFT] - t.motion[f, SPEED] * (t.now[0] - t.motion[f, SINCE]), 0.0)
    t.flow[f, SEEN], t.motion[f, LEFT], t.motion[f, RATE] = POOLED, end, ceiling
    schedule(t, f, inf)
    t.flow[f, ELDER] = t.flow[f, YOUNGER] = -1
    t.link[link, POOL] = meld(t, first, f, -1)
    if first >= 0 and t.link[link, POOL] == f:
        schedule(t, first, inf)


def leave_pool(t: Tables, f: int) -> None:
    """It has no rate then, so its links must be shared again at this instant."""
    link = t.flow[f, BOTTLENECK]
    own = hop_on(t, f, link)
    vote(t, f)
    t.motion[f, LEFT] = max(t.motion[f, LEFT] - clock(t, link), 0.0)
    t.pool[link, WEIGHT] -= t.weight[own]
    parent = t.flow[f, PARENT]
    heir = meld(t, t.flow[f, ELDER], t.flow[f, YOUNGER], parent)
    if parent < 0:
        t.link[link, POOL] = heir
    else:
        t.flow[parent, ELDER if t.flow[parent, ELDER] == f else YOUNGER] = heir
    for h in range(t.flow[f, FIRST_HOP], t.flow[f, END_HOP]):
        if h != own:
            unlink(t, h, RESERVING)
            release(t, h, t.motion[f, RATE])
        use(t, h, 0.0)
        enlist(t, h, FIRST)
    t.motion[f, RATE] = t.motion[f, SPEED] = 0.0
    t.flow[f, SEEN], t.motion[f, SINCE] = -1, t.now[0]


def meld(t: Tables, one: int, other: int, parent: int) -> int:
    """Join two skew heaps of flows (Sleator and Tarjan, 1986) under that parent. Return the first flow."""
    flow, first, above = t.flow, -1, parent
    while one >= 0 or other >= 0:
        if one < 0 or (other >= 0 and t.motion[other, LEFT] < t.motion[one, LEFT]):
            one, other = other, one
        flow[one, PARENT] = above
        if first < 0:
            first = one
        else:
            flow[above, ELDER] = one
        if other < 0:
            break
        above, one = one, flow[one, YOUNGER]
        flow[above, YOUNGER] = flow[above, ELDER]
    return first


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
        leave_pool(t, t.link[link, POOL])
    return left > 0


def set_pace(t: Tables, link: int) -> None:
    reading, pace, f = clock(t, link), t.pool[link, OFFERED], t.link[link, POOL]
    t.pool[link, CLOCK], t.pool[link, READ_AT], t.pool[link, PACE] = reading, t.now[0], pace
    left = max(t.motion[f, LEFT] - reading, 0.0)
    schedule(t, f, t.now[0] + left / pace if pace > 0 else inf)


def clock(t: Tables, link: int) -> float:
    return t.pool[link, CLOCK] + t.pool[link, PACE] * (t.now[0] - t.pool[link, READ_AT])


def hop_on(t: Tables, f: int, link: int) -> int:
    h = t.flow[f, FIRST_HOP]
    while t.hop[h, LINK] != link:
        h += 1
    return h
