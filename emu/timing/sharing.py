"""Max-min fair rates, for the wall clock's arbiter. It knows only flows and capacities."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import inf


def max_min(routes: Sequence[Sequence[int]], capacity: Sequence[float]) -> list[float]:
    """The rate of each flow, given the links that it crosses."""
    rates = [inf] * len(routes)
    waiting = [flow for flow, route in enumerate(routes) if route]
    sharers = Counter(link for route in routes for link in route)
    spare = {link: capacity[link] for link in sharers}
    while waiting:
        shares = {link: max(spare[link], 0.0) / flows for link, flows in sharers.items() if flows}
        rate = min(shares.values())
        tight = {link for link, share in shares.items() if share <= rate * (1 + 1e-12)}
        later = []
        for flow in waiting:
            if tight.isdisjoint(routes[flow]):
                later.append(flow)
                continue
            rates[flow] = rate
            for link in routes[flow]:
                spare[link] -= rate
                sharers[link] -= 1
        waiting = later
    return rates
