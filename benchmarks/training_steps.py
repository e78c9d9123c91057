"""Holds `emu predict` against published step times of dense transformers in bfloat16.

    python benchmarks/training_steps.py STEPS.csv [--only ID ...] [--keep FILE]

docs/studies/training.md describes the table. All rows take ten minutes. With --keep, none is done twice.
"""

import argparse
import csv
import json
from pathlib import Path
from statistics import median
from typing import Any

import emu

SCRIPT = Path(__file__).with_name("training_script.py")
UNPUBLISHED = "H100-500W"  # its peak is taken to be a full H100's
MACHINES: dict[str, dict[str, Any]] = {
    "A100-80GB": {"preset": "dgx_a100"},
    "H100": {"preset": "dgx_h100"},
    UNPUBLISHED: {
        "preset": "dgx_h100",
        "memory": "96 GiB",
        "levels": [
            {
                "name": "gpu",
                "count": 8,
                "cores": 1,
                "link_bandwidth": "450 GB/s",
                "memory_bandwidth": "2.4 TB/s",
            }
        ],
    },
}
Row = dict[str, Any]


def read(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        rows = [
            {key: int(cell) if cell.isdigit() else cell for key, cell in row.items()}
            for row in csv.DictReader(file)
        ]
    return [row for row in rows if row["precision"] == "bf16" and not row["experts"]]


def predict(row: Row) -> dict[str, float]:
    """A step is linear in its micro-batches, so many of them are extended from two shorter steps."""
    batches, unit = row["global_batch"] // row["dp"] // row["micro_batch"], row["pp"]
    short = (2, 3) if unit == 1 else (unit, 2 * unit)
    steps = [unit, batches] if batches <= sum(short) else [unit, *short]
    cluster = MACHINES[row["gpu"]] | {"nodes": row["gpus"] // 8}
    if row["node_gbit"]:
        cluster["bandwidth"] = f"{row['node_gbit'] / 8} Gbit/s"
    scenario = {"cluster": cluster, "run": {"steps": len(steps), "timeout": "10 min"}}
    (run,) = emu.predict(scenario, script=SCRIPT, args=[json.dumps(row), *steps])
    if run.step_time_s is None:
        raise SystemExit(f"{row['id']}: {run.error['message']}")
    seconds, before = run.step_time_s, run.step_times_s[-2]
    if batches > steps[-1]:
        seconds += (batches - steps[-1]) * (seconds - before) / (steps[-1] - steps[-2])
    exposed = (run.communication_s + run.waiting_s) / run.time_s
    return {"step_s": seconds, "memory_gib": run.peak_memory_bytes / 2**30, "exposed": exposed}


def summary(name: str, errors: list[float]) -> str:
    sizes = [abs(error) for error in errors]
    return f"| {name} | {len(errors)} | {median(sizes):.1%} | {min(errors):+.0%} to {max(errors):+.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    groups: dict[str, list[float]] = {}
    for row in read(options.table):
        if options.only and row["id"] not in options.only:
            continue
        found = kept[row["id"]] = kept.get(row["id"]) or predict(row)
        if options.keep:
            options.keep.write_text(json.dumps(kept))
        error = found["step_s"] / float(row["step_s"]) - 1
        memory = f", {found['memory_gib']:.1f} GiB for {row['memory_gib']}" if row["memory_gib"] else ""
        shape = f"{row['model']} on {row['gpus']} {row['gpu']}, {row['seq_len']} tokens"
        print(f"{row['id']} {shape}: {error:+.1%}, {found['exposed']:.0%} exposed{memory}", flush=True)
        for name in [f"{row['source']}, {row['gpu']}"] + ([] if row["gpu"] == UNPUBLISHED else ["all"]):
            groups.setdefault(name, []).append(error)
    print("\n| Source and GPU | Rows | Median error | Errors |\n| --- | --- | --- | --- |")
    for name in sorted(groups, key=lambda name: (name == "all", name)):
        print(summary(name if name != "all" else f"All but the {UNPUBLISHED}", groups[name]))


if __name__ == "__main__":
    main()
