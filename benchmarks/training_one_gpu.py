"""Holds `emu predict` against the steps of training_one_gpu.csv, which training_measured.py took on GPUs.

    python benchmarks/training_one_gpu.py [--only TEXT]

It needs transformers, and takes some minutes. The prices were fitted to the rows whose `use` is `fitted`.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from statistics import median

import emu

TABLE, SCRIPT = Path(__file__).with_suffix(".csv"), Path(__file__).with_name("training_models.py")


def errors(row: dict[str, str]) -> tuple[float, float, float]:
    """Of the step, of the tensors' memory, and of the memory with torch's cache."""
    cluster = {"preset": row["preset"], "nodes": 1, "ranks_per_node": 1}
    (run,) = emu.predict({"cluster": cluster}, script=SCRIPT, args=row["script"].split())
    if run.error:
        raise SystemExit(f"{row['script']}: {run.error['message']}")
    return (
        run.step_time_s * 1e3 / float(row["step_ms"]) - 1,
        run.peak_allocated_bytes / 2**20 / int(row["allocated_mib"]) - 1,
        run.peak_memory_bytes / 2**20 / int(row["reserved_mib"]) - 1,
    )


def summary(column: tuple[float, ...]) -> str:
    return f"{median(map(abs, column)):.1%} ({min(column):+.0%} to {max(column):+.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the rows that have this text")
    only, groups = parser.parse_args().only, defaultdict(list)
    for row in csv.DictReader(TABLE.read_text().splitlines()):
        if only in ",".join(row.values()):
            groups[row["preset"], row["use"]].append(found := errors(row))
            print(*(f"{error:+5.0%}" for error in found), row["preset"], row["script"], flush=True)
    print("\n| Preset | Use | Scripts | Step | Tensors | With the cache |\n" + "| --- " * 6 + "|")
    for (preset, use), group in groups.items():
        print(
            f"| {preset} | {use} | {len(group)} |",
            *(f"{summary(each)} |" for each in zip(*group, strict=True)),
        )


if __name__ == "__main__":
    main()
