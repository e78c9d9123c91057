"""Swing on a torus, and Bine on a dragonfly, against the classic all-reduces. All figures are the timer's."""

import numpy as np

import emu
from emu.machine.build import build
from emu.planning.choosing import make_plan
from emu.scenario.model import Scenario
from emu.timing.conditions import Conditions

CLASSIC = ("ring", "rabenseifner", "recursive_doubling")
SIZES = ("256 B", "4 KiB", "64 KiB", "512 KiB", "2 MiB", "8 MiB", "32 MiB", "128 MiB", "512 MiB")
# As in a simulator of the network alone, and with a node like an accelerator.
NODES = {
    "Sums and sends cost nothing": ("0 s", "1e6 GB/s"),
    "A send takes 1 µs of the core, and a sum runs at 1 TB/s": ("1 us", "1 TB/s"),
}


def on_a_torus(overhead: str, sums: str) -> None:
    cluster = {"nodes": 256, "fabric": {"name": "torus", "shape": [16, 16]}, "bandwidth": "400 Gbit/s"}
    cluster |= {
        "latency": "400 ns",
        "message_overhead": overhead,
        "core_bandwidth": sums,
        "memory_bandwidth": "1 PB/s",
    }
    print("| Size | `swing`, µs |", " | ".join(f"`{name}`" for name in (*CLASSIC, "torus")), "|")
    for size in SIZES:
        table = {"algorithm": ["swing", *CLASSIC, "torus"], "size": size}
        swing, *rivals = (run.time_s for run in emu.predict({"cluster": cluster, "allreduce": table}))
        print(f"| {size} | {swing * 1e6:,.1f} |", " | ".join(f"{rival / swing:.2f}" for rival in rivals), "|")


def global_bytes(algorithm: str, nodes: int, group: tuple[int, int], placement: list[int] | str) -> float:
    fabric = {
        "name": "dragonfly",
        "nodes_per_switch": group[0],
        "switches_per_group": group[1],
        "placement": placement,
    }
    scenario = {"cluster": {"nodes": nodes, "fabric": fabric}, "allreduce": {"algorithm": algorithm}}
    (point,) = Scenario.load(scenario).points
    machine = build(point.cluster)
    plan = make_plan(point.call.spec(range(nodes)), Conditions(machine, (), 0), proved=False)
    is_global = np.array(machine.keys)[machine.key_of] == "fabric.global_bandwidth"
    return float(plan.costs.link_load()[is_global].sum())


def on_a_dragonfly(nodes: int = 256) -> None:
    random = np.random.default_rng(0)
    cases = {
        "Groups of 32 nodes, filled in order": ((4, 8), ["packed"]),
        "Groups of 24 nodes, filled in order": ((4, 6), ["packed"]),
        "Groups of 21 nodes, filled in order": ((3, 7), ["packed"]),
        "Groups of 32 nodes, 20 random choices of 256 among 512": (
            (4, 8),
            [sorted(random.choice(2 * nodes, nodes, replace=False).tolist()) for _ in range(20)],
        ),
    }
    print("| Where the job sits | `bine`'s bytes on global links, against `rabenseifner`'s |")
    for name, (group, placements) in cases.items():
        changes = [
            global_bytes("bine", nodes, group, at) / global_bytes("rabenseifner", nodes, group, at) - 1
            for at in placements
        ]
        spread = f" (from {min(changes):+.0%} to {max(changes):+.0%})" * (len(changes) > 1)
        print(f"| {name} | {np.median(changes):+.0%}{spread} |")


if __name__ == "__main__":
    for heading, costs in NODES.items():
        print(heading)
        on_a_torus(*costs)
    on_a_dragonfly()
