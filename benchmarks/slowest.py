"""Ordinary requests, each on a usual cluster and on one ten times as large. Prints the ten slowest.

Every command meets every kind of node, and the collectives, libraries, fabrics and sizes are dealt out by a
seed. Give another seed for other requests, and then the numbers of some requests to run those alone.
"""

import os
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle, product
from math import inf
from pathlib import Path
from typing import NamedTuple

import tomli_w

from emu.schedule.collectives import COLLECTIVES

MOST_SECONDS, MOST_BYTES = 15, 8 << 30
MPI = ["mpich", "openmpi", "intelmpi", "gloo"]
NODES = {  # the cluster at its usual size, and its libraries
    "plain": ({"nodes": 16, "ranks_per_node": 4}, ["none", *MPI]),
    "archer2": ({"preset": "archer2", "nodes": 2}, MPI),
    "dgx_h100": ({"preset": "dgx_h100", "nodes": 8}, ["nccl"]),
    "mi300x": ({"preset": "mi300x", "nodes": 4}, ["rccl"]),
    "gb200_nvl72": ({"preset": "gb200_nvl72", "nodes": 18}, ["nccl"]),
}
FABRICS = {
    "one switch": {},
    "fat tree": {"name": "fat_tree", "oversubscription": 2},
    "ECMP": {"name": "fat_tree", "routing": "ecmp"},
    "dragonfly": {"name": "dragonfly"},
    "torus": {"name": "torus"},
}
SIZES = ["4 KiB", "1 MiB", "100 MB", "1 GiB"]
COMMANDS = ["predict"] * 5 + ["predict --errors", "predict --html page.html", "tune", "check", "show", "step"]
IN_PYTHON = "import sys, emu; getattr(emu, sys.argv[1])(sys.argv[2])"


class Cost(NamedTuple):
    seconds: float  # of CPU; infinite if it ran into a cap
    gigabytes: float
    refused: bool


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))


def cost(words: list[str], tables: dict) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s.toml").write_text(tomli_w.dumps(tables))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        child = subprocess.Popen([sys.executable, *words, "s.toml"], cwd=folder, preexec_fn=cap, **quiet)
        _, status, usage = os.wait4(child.pid, 0)
    seconds = inf if os.WIFSIGNALED(status) else usage.ru_utime + usage.ru_stime
    return Cost(seconds, usage.ru_maxrss / 2**20, os.WIFEXITED(status) and status != 0)


def requests(seed: int) -> Iterator[tuple[str, list[str], list[dict]]]:
    """A name, the words after `python`, and the scenario at both sizes."""
    chance = random.Random(seed)

    def dealt(values: object) -> Iterator:
        return cycle(chance.sample(listed := list(values), len(listed)))

    collectives, sizes, libraries = (
        dealt(COLLECTIVES),
        dealt(SIZES),
        {k: dealt(v[1]) for k, v in NODES.items()},
    )
    pairs = list(product(COMMANDS, NODES))
    for command, node in chance.sample(pairs, len(pairs)):
        fabrics = [name for name in FABRICS if name != "torus" or node == "plain"]  # a torus has its own NICs
        fabric, cluster = chance.choice(fabrics), NODES[node][0] | {"library": next(libraries[node])}
        collective, size = next(collectives), "1 MiB" if command == "check" else next(sizes)
        tables, what = {collective: {"size": size}}, f"{collective} {size}"
        if collective == "barrier":
            tables, what = {collective: {}}, collective
        if command == "step":
            command, parallelism = "predict", chance.choice(["data", "sharded"])
            tables = {"train": {"model": "gpt2", "parallelism": parallelism, "batch_size": 2560}}
            what = f"a {parallelism} step of gpt2"
        words = ["-m", "emu", *command.split()]
        if command in ("predict", "tune", "check") and chance.random() < 0.5:
            command, words = f"emu.{command}()", ["-c", IN_PYTHON, command]
        both = [tables | {"cluster": sized(cluster, FABRICS[fabric], times)} for times in (1, 10)]
        yield f"{command}, {what}, {cluster['library']} on {cluster['nodes']} {node}, {fabric}", words, both


def sized(cluster: dict, fabric: dict, times: int) -> dict:
    if fabric.get("name") == "torus":
        fabric = fabric | {"shape": [cluster["nodes"] // 2, 2 * times]}
    return cluster | {"nodes": cluster["nodes"] * times} | ({"fabric": fabric} if fabric else {})


def shown(cost: Cost, small: float) -> str:
    if cost.seconds == inf:
        return f"over {MOST_SECONDS} s"
    refused = ", refused" if cost.refused else ""
    return f"{cost.seconds:.1f} s ({cost.seconds / small:.0f} x), {cost.gigabytes:.1f} GB{refused}"


if __name__ == "__main__":
    seed, *chosen = map(int, sys.argv[1:] or [0])
    predict = ["-m", "emu", "predict"]
    for command in ("predict", "check"):  # these compile the loops
        cost(["-m", "emu", command], {"cluster": {"preset": "archer2", "nodes": 3}, "all_to_all": {}})
    small = min(cost(predict, {"cluster": {"nodes": 2}}).seconds for _ in range(3))
    lines = []
    for number, (name, words, both) in enumerate(requests(seed)):
        if chosen and number not in chosen:
            continue
        usual, large = (cost(words, tables) for tables in both)
        line = f"{number}. {name}: {shown(usual, small)}; on ten times the nodes {shown(large, small)}"
        lines.append((max(usual.seconds, large.seconds), line))
        print(line, file=sys.stderr, flush=True)
    print(f"The ten slowest of {len(lines)}, in CPU time; a two-node prediction takes {small:.2f} s:")
    print(*(line for _, line in sorted(lines, reverse=True)[:10]), sep="\n")
