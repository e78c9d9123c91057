"""The wall clock, at `dilation = "auto"`, against the virtual one. Name grids to run only those."""

import statistics
import sys

import emu

SLOW_NODE = ["1 Gbit/s", "1 Gbit/s", "250 Mbit/s", "1 Gbit/s"]
CLASSIC = ["ring", "recursive_doubling", "rabenseifner", "hierarchical"]
LANES = ["fmcc_rt", "double_binary_tree", "dpml", "multi_lane", "direct", "parameter_server"]
TREE = {"name": "fat_tree", "nodes_per_switch": 4, "oversubscription": 2, "routing": "ecmp"}
FLY = {"name": "dragonfly", "nodes_per_switch": 2, "switches_per_group": 2, "global_bandwidth": "5 Gbit/s"}
GRIDS = {
    "classic": [
        ({"nodes": 8, "ranks_per_node": 4}, "4 MiB", ["ring", "rabenseifner"]),
        ({"nodes": 2, "ranks_per_node": 4, "bandwidth": "1 Gbit/s"}, "1 MiB", CLASSIC),
        ({"nodes": 4, "bandwidth": SLOW_NODE}, "1 MiB", CLASSIC),
        ({"nodes": 3, "ranks_per_node": [1, 3, 2], "bandwidth": "100 Gbit/s"}, "4 KiB", CLASSIC),
    ],
    "nodes": [
        ({"preset": "epyc_7742", "nodes": 2, "ranks_per_node": 8, "binding": "spread"}, "1 MiB", CLASSIC),
        ({"preset": "dgx_h100", "nodes": 2}, "1 MiB", ["ring", "hierarchical", "multi_lane"]),
    ],
    "fat_tree": [({"nodes": 16, "fabric": TREE}, "1 MiB", ["ring", "rabenseifner", "in_network"])],
    "dragonfly": [({"nodes": 16, "fabric": FLY}, "1 MiB", ["ring", "rabenseifner", "bine"])],
    "torus": [({"fabric": {"name": "torus", "shape": [4, 4]}}, "1 MiB", ["rabenseifner", "swing", "torus"])],
    "lanes": [
        ({"nodes": 4, "ranks_per_node": 4}, "1 MiB", LANES),
        (
            {"nodes": 4, "ranks_per_node": 2, "bandwidth": SLOW_NODE, "memory_bandwidth": "5 GB/s"},
            "256 KiB",
            LANES,
        ),
    ],
}

if __name__ == "__main__":
    for name in sys.argv[1:] or GRIDS:
        gaps = []
        for cluster, size, algorithms in GRIDS[name]:
            for run in emu.run({"cluster": cluster, "allreduce": {"algorithm": algorithms, "size": size}}):
                assert run.correct, run
                gaps.append(abs(gap := run.time_s / run.predicted_s - 1))
                warned = " (warned)" if run.warnings else ""
                print(
                    f"{run.nodes} nodes, {run.ranks} ranks, {size}, {run.label}: "
                    f"{gap:+.1%}, dilation {run.dilation:g}{warned}"
                )
        print(f"{name}: {len(gaps)} runs, median gap {statistics.median(gaps):.1%}, worst {max(gaps):.1%}")
        if name == "classic":
            cluster, size, _ = GRIDS[name][0]
            (run,) = emu.run({"cluster": cluster, "allreduce": {"size": size}, "run": {"dilation": 1}})
            print(
                f"8 x 4 in real time: {run.time_s / run.predicted_s:.1f} times, host_bound {run.host_bound}"
            )
