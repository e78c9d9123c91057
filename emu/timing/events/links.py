"""Which flows a link carries, which links have changed, and which held a flow back."""

from emu.timing.events import CHANGES, HOLDER, IS_CHANGED, LEAD, LEADER, LINK, NEXT, PREVIOUS, SINCE, Tables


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
