"""How well a calibration on few nodes predicts more, on published measurements.

    python benchmarks/published_clusters.py FOLDER

FOLDER has one CSV file for each machine and library: nodes,ranks_per_node,algorithm,dtype,bytes,time_us.
For each algorithm that ran on several node counts, the fit sees the smaller half of the counts and is
judged on the rest. Exits with 1 if a forced algorithm's median error is above 15 %.
"""

from __future__ import annotations

import argparse
import csv
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import emu

TARGET = 0.15
Rows = list[dict[str, str]]


def judge(seen: Rows, unseen: Rows, table: bool) -> tuple[str, np.ndarray, float]:
    """The algorithm fitted, the error on each unseen row, and the share of those rows inside their range."""
    with tempfile.TemporaryDirectory() as folder:
        measured, scenario = Path(folder, "seen.csv"), Path(folder, "cluster.toml")
        with measured.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(seen[0]))
            writer.writeheader()
            writer.writerows(seen)
        emu.calibrate(measured, table=table).write(scenario)
        runs = [
            emu.predict(scenario, {"cluster.nodes": int(row["nodes"]), "allreduce.size": int(row["bytes"])})[
                0
            ]
            for row in unseen
        ]
    times = [float(row["time_us"]) * 1e-6 for row in unseen]
    inside = [run.range_s[0] <= time <= run.range_s[1] for run, time in zip(runs, times, strict=True)]
    return (
        runs[0].algorithm,
        np.abs(np.divide([run.time_s for run in runs], times) - 1),
        float(np.mean(inside)),
    )


def series(path: Path) -> dict[str, Rows]:
    by_algorithm = defaultdict(list)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            if "algorithm" in row:
                by_algorithm[row["algorithm"]].append(row)
    return by_algorithm


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="take only the files whose names contain this")
    arguments = parser.parse_args()
    print(
        "| Machine | Algorithm | Fitted on | Judged on | Median | Worst | In range | Latency and bandwidth |"
    )
    print("|---|---|---|---|---|---|---|---|")
    judged, missed = 0, 0
    for path in sorted(path for path in arguments.folder.glob("*.csv") if arguments.only in path.name):
        for name, rows in series(path).items():
            counts = sorted({int(row["nodes"]) for row in rows})
            if len(counts) < 2:
                continue
            few, many = counts[: (len(counts) + 1) // 2], counts[(len(counts) + 1) // 2 :]
            seen = [row for row in rows if int(row["nodes"]) in few]
            unseen = [row for row in rows if int(row["nodes"]) in many]
            algorithm, errors, inside = judge(seen, unseen, table=True)
            plain = judge(seen, unseen, table=False)[1]
            shares = (np.median(errors), errors.max(), inside, np.median(plain))
            cells = [path.stem, f"auto, as {algorithm}" if name == "auto" else name]
            cells += [", ".join(map(str, few)), ", ".join(map(str, many))]
            print(f"| {' | '.join(cells + [f'{100 * share:.0f} %' for share in shares])} |", flush=True)
            judged += 1
            missed += name != "auto" and np.median(errors) > TARGET
    if not judged:
        parser.error(f"{arguments.folder} has no file with several node counts")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
