"""Which flows a link carries, which links have changed, and which held a flow back."""

from emu.timing.events import (
    BOTTLENECK,
    CHANGES,
    END_HOP,
    FIRST,
    FIRST_HOP,
    HOLDER,
    HOPS,
    IS_CHANGED,
    LEAD,
    LEADER,
    LIMITS,
    LINK,
    NEXT,
    OWNER,
    PREVIOUS,
    SINCE,
    USED,
    USERS,
    Tables,
)


def lay_route(t: Tables, f: int, route: int) -> None:
    """Give a flow its hops, and put them on their links' lists."""
    source = t.route_first[route]
    length = t.route_first[route + 1] - source
    first = t.vacant[length]
    if first >= 0:
        t.vacant[length] = t.hop[first, NEXT]
    else:
        first = t.count[HOPS]
        t.count[HOPS] += length
    t.flow[f, FIRST_HOP], t.flow[f, END_HOP] = first, first + length
    for h in range(first, first + length):
        t.hop[h, LINK], t.hop[h, OWNER], t.weight[h] = t.route_link[source], f, t.route_weight[source]
        enlist(t, h, FIRST)
        source += 1


def vacate(t: Tables, f: int) -> None:
    """Its hops, which are on no list any more."""
    first = t.flow[f, FIRST_HOP]
    length = t.flow[f, END_HOP] - first
    if length:
        t.hop[first, NEXT], t.vacant[length] = t.vacant[length], first


def use(t: Tables, h: int, rate: float) -> None:
    link = t.hop[h, LINK]
    t.link[link, USERS] += 1
    t.room[link, USED] += rate * t.weight[h]


def release(t: Tables, h: int, rate: float) -> None:
    """The last user leaves no rounding error behind."""
    link = t.hop[h, LINK]
    users = t.link[link, USERS] = t.link[link, USERS] - 1
    t.room[link, USED] = t.room[link, USED] - rate * t.weight[h] if users else 0.0


def bind(t: Tables, f: int, link: int) -> None:
    """Make that link a flow's bottleneck."""
    t.flow[f, BOTTLENECK] = link
    t.link[link, LIMITS] += 1


def unbind(t: Tables, f: int) -> None:
    if t.flow[f, BOTTLENECK] >= 0:
        t.link[t.flow[f, BOTTLENECK], LIMITS] -= 1
        t.flow[f, BOTTLENECK] = -1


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
