"""The timer's error against real Open MPI on links that the Linux kernel shaped.

Measured: Open MPI 4.1.4 over TCP between network namespaces on one bridge, float32 sum, algorithm forced,
eager sends, median of 5. The prediction uses the link rates alone; every other key has its default.
"""

import csv
import statistics
import sys
from pathlib import Path

import emu

MEASURED = Path(__file__).with_name("openmpi.csv")


def errors(path: Path = MEASURED) -> list[float]:
    found = []
    for row in csv.DictReader(path.read_text().splitlines()):
        cluster = {
            "nodes": int(row["nodes"]),
            "ranks_per_node": int(row["ranks_per_node"]),
            "bandwidth": [f"{rate} Mbit/s" for rate in row["rates_mbit"].split("+")],
        }
        (run,) = emu.predict(
            {"cluster": cluster, "allreduce": {"algorithm": row["algorithm"], "size": row["bytes"]}}
        )
        found.append(run.time_s * 1e6 / float(row["time_us"]) - 1)
    return found


if __name__ == "__main__":
    sizes = [abs(error) for error in errors(*map(Path, sys.argv[1:]))]
    median, mean = statistics.median(sizes), statistics.mean(sizes)
    print(f"{len(sizes)} runs: median error {median:.1%}, mean {mean:.1%}, worst {max(sizes):.1%}")
