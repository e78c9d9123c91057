"""Repeats the B4 experiment of the mTree paper, with `tree_packing` and the baselines beside it.

    python benchmarks/b4.py EDGES.csv [--seeds 20]

EDGES.csv lists B4's 19 edges under the columns a and b. For each skew s, every edge draws a bandwidth from
200 ± 100s Mbit/s in steps of 10, and a latency from 50 to 400 ms. A figure is a rate over
sum(bandwidths) / (sites - 1), as in the paper, and is the mean over the seeds. "planned" is the sum of
mTree's rates; the others are 1 GB over the timer's time. Exits with 1 if any run beats the lower bound.
"""

from __future__ import annotations

import argparse
import csv
import sys
from pathlib import Path

import numpy as np

import emu

SIZE = 10**9
ALGORITHMS = [
    {"name": "mtree", "label": "mtree"},
    {"name": "tree_packing", "label": "tree_packing"},
    {"name": "mtree", "trees": 1, "label": "single tree"},
    {"name": "ring", "order": "graph", "chunks": 8, "label": "ordered ring"},
    {"name": "ring", "chunks": 8, "label": "ring"},
]


def trial(edges: list[tuple[str, str]], tenths: int, seed: int) -> list[float]:
    """The bound, mTree's planned rate, and each algorithm's timed rate."""
    random = np.random.default_rng([tenths, seed])
    mbits = 200 + 10 * random.integers(-tenths, tenths, len(edges), endpoint=True)
    links = [
        {"a": a, "b": b, "bandwidth": f"{rate} Mbit/s", "latency": f"{random.uniform(50, 400)} ms"}
        for (a, b), rate in zip(edges, mbits, strict=True)
    ]
    runs = emu.predict(
        {
            "cluster": {"links": links},
            "allreduce": {"size": SIZE, "algorithm": ALGORITHMS},
            "run": {"seed": seed},
        }
    )
    rates = [
        SIZE / runs[0].lower_bound_s,
        runs[0].plan["rate_GBps"] * 1e9,
        *(SIZE / run.time_s for run in runs),
    ]
    return [rate / (mbits.sum() * 1e6 / 8 / (runs[0].nodes - 1)) for rate in rates]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("edges", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--skews", type=float, nargs="+", default=[tenths / 10 for tenths in range(1, 10)])
    options = parser.parse_args()
    with options.edges.open(newline="", encoding="utf-8-sig") as file:
        edges = [(row["a"], row["b"]) for row in csv.DictReader(file)]
    names = ["skew", "bound", "mtree, planned", *(algorithm["label"] for algorithm in ALGORITHMS)]
    print(f"| {' | '.join(names)} |\n{'|---' * len(names)}|")
    beaten = False
    for skew in options.skews:
        figures = np.array([trial(edges, round(skew * 10), seed) for seed in range(options.seeds)])
        beaten |= bool(np.any(figures > figures[:, :1] * (1 + 1e-9)))
        print(f"| {skew} | {' | '.join(f'{mean:.3f}' for mean in figures.mean(axis=0))} |", flush=True)
    return int(beaten)


if __name__ == "__main__":
    sys.exit(main())
