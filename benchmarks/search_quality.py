"""`auto` against every algorithm on a full grid of its parameters, over seeded clusters.

    python benchmarks/search_quality.py [CLUSTERS [FIRST_SEED]]

The figures are emulated times, so they do not depend on this host.
"""

import sys
from itertools import combinations, product

import numpy as np

import emu
from emu.schedule.collectives import COLLECTIVES
from emu.search.registry import Algorithm, names

# Written down apart from the ranges that the algorithms declare to the search.
GRID = {
    "chunks": [1, 2, 4, 8, 16],
    "segments": [1, 4, 16, 64],
    "radix": [2, 3, 4, 8],
    "servers": [1, 2, 4],
    "leaders": [1, 2, 4],
    "window": [1, 2, 4],
    "fold": ["mpich", "openmpi"],
    "between": ["ring", "rabenseifner", "recursive_doubling", "direct", "bruck", "chain", "binomial_tree"],
}
FMCC_GRID = {"shape": ["ring", "tree"], "slices_per_chunk": [1, 4], "slice_size": ["16 KiB", "256 KiB"]}
LEVELS = [{"name": "socket", "count": 2, "link_bandwidth": "20 GB/s", "memory_bandwidth": "30 GB/s"}]


def scenario(seed: int) -> tuple[str, dict]:
    random = np.random.default_rng(seed)

    def pick(*values):
        return values[random.integers(len(values))]

    nodes, faults = pick(3, 4, 6, 8), []
    cluster = {"nodes": nodes, "ranks_per_node": pick(1, 1, 2, 4)}
    cluster |= {"bandwidth": pick("1 Gbit/s", "10 Gbit/s", "100 Gbit/s"), "latency": pick("1 us", "20 us")}
    kind = pick("switch", "levels", "racks", "fat tree", "torus", "dragonfly", "graph", "jitter", "slow rank")
    if kind == "levels":
        cluster |= {"ranks_per_node": 4, "levels": LEVELS, "nics": pick(1, 2)}
    elif kind == "racks":
        cluster |= {"nodes_per_rack": 2, "uplink_bandwidth": pick("1 Gbit/s", "5 Gbit/s")}
    elif kind == "fat tree":
        cluster["fabric"] = {"name": "fat_tree", "nodes_per_switch": 2, "oversubscription": 2}
    elif kind == "torus":
        cluster |= {"nodes": 8, "fabric": {"name": "torus", "shape": [4, 2]}}
    elif kind == "dragonfly":
        cluster |= {
            "nodes": 8,
            "fabric": {"name": "dragonfly", "nodes_per_switch": 2, "switches_per_group": 2},
        }
    elif kind == "graph":
        rates = (pick("100 Mbit/s", "1 Gbit/s") for _ in range(10))
        pairs = zip(combinations("abcde", 2), rates, strict=True)
        cluster = {"links": [{"a": a, "b": b, "bandwidth": r, "latency": "5 ms"} for (a, b), r in pairs]}
    elif kind == "jitter":
        cluster["jitter"] = pick("20 us", "1 ms")
    elif kind == "slow rank":
        faults = [{"kind": "slow", "what": "compute", "rank": 1, "factor": pick(3, 20)}]
    return kind, {"cluster": cluster, "faults": faults, "size": pick(2**8, 2**14, 2**18, 2**22)}


def grid(name: str, collective: str) -> list[dict]:
    known = Algorithm.of(name, collective).parameters
    axes = FMCC_GRID if name == "fmcc_rt" else {key: GRID[key] for key in known if key in GRID}
    axes = {
        key: [v for v in values if key != "between" or v in names(collective)] for key, values in axes.items()
    }
    return [
        {"name": name, **dict(zip(axes, values, strict=True))} for values in product(*axes.values()) if axes
    ]


def compare(seed: int) -> tuple[str, float, float]:
    """What was compared, and auto's time over the best bare algorithm's and over the grid's best."""
    kind, tables = scenario(seed)
    collective = "allreduce" if seed % 3 == 0 else list(COLLECTIVES)[1 + seed // 3 % 8]
    size = tables.pop("size")
    table = {} if collective == "barrier" else {"size": size}
    # Switches reduce only where a cluster says so, and none of these does.
    bare = [name for name in names(collective) if name not in ("auto", "in_network")]
    rivals = [*bare, *(each for name in bare for each in grid(name, collective))]
    auto, *runs = emu.predict(tables | {collective: table | {"algorithm": ["auto", *rivals]}}, workers=1)
    best_bare, best = (
        min((r for r in some if r.time_s), key=lambda r: r.time_s) for some in (runs[: len(bare)], runs)
    )
    what = f"seed {seed}, {collective} of {size} B, {kind}: {auto.parameters} against {best.label}"
    return what, auto.time_s / best_bare.time_s, auto.time_s / best.time_s


if __name__ == "__main__":
    clusters, first = (int(word) for word in [*sys.argv[1:], *["200", "0"][len(sys.argv) - 1 :]])
    ratios = []
    for seed in range(first, first + clusters):
        what, *ratio = compare(seed)
        ratios.append(ratio)
        if ratio[0] > 1 + 1e-9 or ratio[1] > 1.02:
            print(f"{ratio[0]:.3f} of bare, {ratio[1]:.3f} of the grid: {what}", flush=True)
    over_bare, over_grid = np.array(ratios).T
    print(f"slower than a bare algorithm: {np.sum(over_bare > 1 + 1e-9)}, at most {over_bare.max():.4f}")
    print(f"over 2 % slower than the grid's best: {np.sum(over_grid > 1.02)}, at most {over_grid.max():.4f}")
    print(f"median over the grid's best: {np.median(over_grid):.3f}")
