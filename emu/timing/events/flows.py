"""Starts and stops flows, and shares the links among them."""

from math import inf

from emu.timing.events import (
    BOTTLENECK,
    CAPACITY,
    CHANGES,
    CLOCK,
    CROWDED,
    END_HOP,
    FIRST,
    FIRST_HOP,
    FLOWS,
    FREED,
    HOLDER,
    IS_CHANGED,
    IS_RATED,
    KIND,
    LEAD,
    LEADER,
    LEFT,
    LIMITS,
    LINK,
    LINKS,
    NEXT,
    OFFER,
    OFFERED,
    OPEN,
    OPEN_WEIGHT,
    OWNER,
    POOL,
    POOLS,
    RATE,
    RATED,
    READ_AT,
    RESERVING,
    ROUND,
    SEEN,
    SINCE,
    SPARE,
    SPEED,
    USED,
    USERS,
    VISITED,
    WEIGHT,
    Tables,
)
from emu.timing.events.heap import schedule
from emu.timing.events.links import bind, lay_route, release, touch, unbind, unlink, use, vacate, vote
from emu.timing.events.pools import CROWD, PATIENCE, POOLED, call_back, join_pool, leave_pool, set_pace

ROUNDING = 1e-12  # rates this close are equal
WIDENINGS = 8


def start_flow(t: Tables, f: int, route: int, size: float) -> None:
    """If its links have room for all that it could take, it changes no other flow's rate."""
    hop, now = t.hop, t.now[0]
    lay_route(t, f, route)
    first, end = t.flow[f, FIRST_HOP], t.flow[f, END_HOP]
    t.flow[f, SEEN] = t.flow[f, BOTTLENECK] = t.flow[f, HOLDER] = t.flow[f, LEADER] = -1
    t.flow[f, IS_RATED] = 0
    t.motion[f, LEFT], t.motion[f, SINCE], t.motion[f, LEAD] = size, now, 0.0
    rate, tightest, fits = inf, -1, True
    for h in range(first, end):
        most = t.room[hop[h, LINK], CAPACITY] / t.weight[h]
        if most < rate:
            rate, tightest = most, hop[h, LINK]
    for h in range(first, end):
        link = hop[h, LINK]
        short = link == tightest or t.room[link, CAPACITY] - t.room[link, USED] < rate * t.weight[h]
        if (short and t.link[link, USERS]) or t.link[link, POOL] >= 0:
            touch(t, link)
            fits = False
    t.motion[f, RATE] = rate = rate if fits and tightest >= 0 else 0.0
    t.motion[f, SPEED] = rounded(rate)
    for h in range(first, end):
        use(t, h, rate)
    if tightest < 0:  # nothing limits this route
        schedule(t, f, now)
    elif rate > 0:
        bind(t, f, tightest)
        t.flow[f, HOLDER] = t.link[tightest, KIND]
        schedule(t, f, now + size / t.motion[f, SPEED])
    elif fits:
        touch(t, tightest)


def stop_flow(t: Tables, f: int) -> int:
    """Return the kind of resource that held it back for longest."""
    if t.flow[f, SEEN] == POOLED:
        link = t.flow[f, BOTTLENECK]
        t.pool[link, CLOCK], t.pool[link, READ_AT] = t.motion[f, LEFT], t.now[0]  # so that equals end at once
        leave_pool(t, f)
    unbind(t, f)
    for h in range(t.flow[f, FIRST_HOP], t.flow[f, END_HOP]):
        unlink(t, h, FIRST)
        release(t, h, t.motion[f, RATE])
        if t.link[t.hop[h, LINK], LIMITS]:
            touch(t, t.hop[h, LINK])
    vacate(t, f)
    vote(t, f)
    return t.flow[f, LEADER]


def share(t: Tables) -> None:
    """Give max-min fair rates anew, only as far as the changes reach."""
    for position in range(t.count[CHANGES]):
        if t.link[t.changed[position], IS_CHANGED]:
            share_around(t, t.changed[position])
    for position in range(t.count[RATED]):  # only now, since a rate may have changed and changed back
        f = t.rated[position]
        t.flow[f, IS_RATED] = 0
        if t.flow[f, SEEN] != POOLED:
            set_speed(t, f)
    t.count[CHANGES] = t.count[RATED] = 0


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
            if t.link[link, LIMITS] and t.link[link, FREED] != count[ROUND] and disputed(t, link):
                t.link[link, IS_CHANGED] = 1
                widened = True
            if call_back(t, link):
                t.link[link, IS_CHANGED], t.link[link, FREED], widened = 1, 0, True
    for at in range(count[FLOWS]):
        f = t.found_flows[at]
        set_rate(t, f, t.motion[f, OFFER])
        link = t.flow[f, BOTTLENECK]
        if count[POOLS] and t.link[link, CROWDED] >= PATIENCE and t.link[link, FREED] == count[ROUND]:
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
                release(t, other, t.motion[f, RATE])
                crossed = hop[other, LINK]
                if t.link[crossed, VISITED] != mark:
                    t.link[crossed, VISITED], t.found_links[count[LINKS]] = mark, crossed
                    count[LINKS] += 1
        h = hop[h, NEXT]


def fill(t: Tables) -> None:
    """Progressive filling: settle the free flows of the tightest links, take their rates off, repeat."""
    hop, links = t.hop, t.count[LINKS]
    for at in range(links):
        link = t.open_links[at] = t.found_links[at]
        pooled = t.link[link, POOL] >= 0
        t.link[link, OPEN], t.room[link, OPEN_WEIGHT] = int(pooled), t.pool[link, WEIGHT] if pooled else 0.0
        t.room[link, SPARE] = t.room[link, CAPACITY] - t.room[link, USED]
    for at in range(t.count[FLOWS]):
        f = t.found_flows[at]
        unbind(t, f)
        for h in range(t.flow[f, FIRST_HOP], t.flow[f, END_HOP]):
            t.link[hop[h, LINK], OPEN] += 1
            t.room[hop[h, LINK], OPEN_WEIGHT] += t.weight[h]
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
            bind(t, f, link)
            t.motion[f, OFFER] = rate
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
    if abs(rate - t.motion[f, RATE]) <= ROUNDING * rate:
        rate = t.motion[f, RATE]
    t.motion[f, RATE] = rate
    for h in range(t.flow[f, FIRST_HOP], t.flow[f, END_HOP]):
        use(t, h, rate)
    if not t.flow[f, IS_RATED]:
        t.flow[f, IS_RATED], t.rated[t.count[RATED]] = 1, f
        t.count[RATED] += 1


def set_speed(t: Tables, f: int) -> None:
    motion, now, speed = t.motion, t.now[0], rounded(t.motion[f, RATE])
    if speed != motion[f, SPEED] or speed == 0:
        vote(t, f)
        t.flow[f, HOLDER] = t.link[t.flow[f, BOTTLENECK], KIND]
        left = max(motion[f, LEFT] - motion[f, SPEED] * (now - motion[f, SINCE]), 0.0)
        motion[f, LEFT], motion[f, SPEED], motion[f, SINCE] = left, speed, now
        schedule(t, f, now + left / speed if speed > 0 else inf)


def rounded(rate: float) -> float:
    """To 33 bits, by Veltkamp's splitting. The last bits depend on the order in which flows were solved.

    A long pipeline would blow those up to per cents, and parts that are alike would drift apart.
    """
    rate *= 1 + 1e-11  # round figures often lie just halfway, where the last bit would decide
    scaled = rate * (2.0**20 + 1)
    return scaled - (scaled - rate)
