"""Small graphs for tests, and the slow, plain way to their bounds."""

from itertools import combinations

import numpy as np

import emu
from emu.machine.build import build
from emu.scenario.cluster import ClusterSettings

GBIT = 1e9 / 8


def both_ways(pairs, gbits=1.0, ms=1.0):
    """Each pair is (a, b), (a, b, Gbit/s) or (a, b, Gbit/s, ms)."""
    rows = [(*pair, *(gbits, ms)[len(pair) - 2 :]) for pair in pairs]
    return [{"a": a, "b": b, "bandwidth_gbps": rate, "latency_ms": time} for a, b, rate, time in rows]


def one_way(pairs, **figures):
    return [{"src": link.pop("a"), "dst": link.pop("b"), **link} for link in both_ways(pairs, **figures)]


def cycle(sites):
    return [(site, (site + 1) % sites) for site in range(sites)]


def random_links(sites, seed, symmetric=True, density=0.5):
    random = np.random.default_rng([sites, seed])
    pairs = {(int(random.integers(site)), site) for site in range(1, sites)}
    pairs |= {pair for pair in combinations(range(sites), 2) if random.random() < density}
    pairs = sorted(pairs) + ([] if symmetric else sorted((b, a) for a, b in pairs))
    rows = [(a, b, random.uniform(0.1, 1), random.uniform(1, 5)) for a, b in pairs]
    return both_ways(rows) if symmetric else one_way(rows)


def machine(**cluster):
    return build(ClusterSettings.read({"library": "none"} | cluster, "cluster"))


def predict(cluster, algorithm="ring", size="1 GB", **tables):
    return emu.predict({"cluster": cluster, "allreduce": {"algorithm": algorithm, "size": size}, **tables})[0]


def partitions(items):
    if not items:
        yield []
        return
    for parts in partitions(items[1:]):
        yield [[items[0]], *parts]
        for at, part in enumerate(parts):
            yield [*parts[:at], [items[0], *part], *parts[at + 1 :]]


def brute_force_bound(graph):
    """Over every partition of the sites: the rate between the parts, and the rate out of each."""
    best = np.inf
    for parts in partitions(list(range(len(graph.fabric.graph.names)))):
        if len(parts) > 1:
            leaving = [
                sum(
                    link.rate
                    for link in graph.fabric.links
                    if link.source in part and link.target not in part
                )
                for part in parts
            ]
            best = min(best, sum(leaving) / (2 * (len(parts) - 1)), *leaving)
    return best
