"""Holds `emu predict` against published step times of dense transformers in bfloat16.

    python benchmarks/training_steps.py STEPS.csv [--only ID ...] [--keep FILE]

docs/studies/training.md describes the table. All rows take ten minutes. With --keep, none is done twice.
"""

import argparse
import csv
import json
from collections import Counter
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import emu
from emu.gpu.prices import SPREAD, SUSTAINED, slowest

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
# The shares of a block's products, and of its attention, that are done again.
AGAIN = {"none": (0, 0), "full": (1, 1), "selective_layer": (0.5, 0.5), "selective_op": (0.5, 0)}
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
    memory = {"allocated_gib": run.peak_allocated_bytes / 2**30, "held_gib": run.peak_memory_bytes / 2**30}
    return {"step_s": seconds} | memory


def seconds_at_peak(row: Row) -> float:
    """Of one GPU's products in a step. They are the part of it that `SPREAD` scales."""
    width, down = row["hidden"], row["hidden"] * row["ffn"]
    weights = 2 * width * row["head_dim"] * (row["heads"] + row["kv_heads"]) + down * (
        2 + (row["mlp"] == "gated")
    )
    products, attention = AGAIN[row["recompute"]]  # a block's last product is never needed again
    layer = 6 * weights + 2 * products * (weights - down) + 2 * row["seq_len"] * width * (3.5 + attention)
    tokens = row["global_batch"] * row["seq_len"] / row["gpus"]
    peak = 312e12 if row["gpu"].startswith("A100") else 989e12
    return tokens * (row["layers"] * layer + 6 * width * row["vocab"]) / peak


def error(row: Row, spread: float) -> float:
    slower = slowest(row["gpus"], spread) - slowest(row["gpus"])
    seconds = row["predicted"] + seconds_at_peak(row) / SUSTAINED * slower
    return seconds / float(row["step_s"]) - 1


def fit(rows: list[Row]) -> float:
    """Each source counts the same, however many rows it has."""
    weight = Counter(row["source"] for row in rows)
    shares = [percent / 100 for percent in range(31)]
    return min(shares, key=lambda share: sum(abs(error(row, share)) / weight[row["source"]] for row in rows))


def summary(name: str, rows: list[Row]) -> str:
    errors, shipped = [row["held_out"] for row in rows], [error(row, SPREAD) for row in rows]
    medians = " | ".join(f"{median(map(abs, each)):.1%}" for each in (errors, shipped))
    return f"| {name} | {len(rows)} | {min(errors):+.0%} to {max(errors):+.0%} | {medians} |"


def report(rows: list[Row]) -> None:
    known = [row for row in rows if row["gpu"] != UNPUBLISHED]
    for source in {row["source"] for row in rows}:
        share = fit([row for row in known if row["source"] != source])
        for row in (row for row in rows if row["source"] == source):
            row["held_out"] = error(row, share)
    print("\n| Source and GPU | Rows | Errors, left out | Their median | As shipped |\n" + "| --- " * 5 + "|")
    for kind in dict.fromkeys((row["source"], row["gpu"]) for row in rows):
        print(summary(", ".join(kind), [row for row in rows if (row["source"], row["gpu"]) == kind]))
    print(summary(f"All but the {UNPUBLISHED}", known))
    low, *_, high = quantiles((1 / (1 + row["held_out"]) for row in known), n=20)
    print(f"\nNine steps in ten took {low:.2f} to {high:.2f} times the prediction.")
    print(f"All sources together give SPREAD = {fit(known)}; emu/gpu/prices.py has {SPREAD}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    rows = [row for row in read(options.table) if not options.only or row["id"] in options.only]
    for row in rows:
        found = kept[row["id"]] = kept.get(row["id"]) or predict(row)
        if options.keep:
            options.keep.write_text(json.dumps(kept))
        row["predicted"] = found["step_s"]
        shape = f"{row['model']} on {row['gpus']} {row['gpu']}, {row['seq_len']} tokens"
        print(f"{row['id']} {shape}: {error(row, SPREAD):+.1%}", flush=True)
        if row["memory_gib"]:
            memory = f"{found['allocated_gib']:.1f} GiB allocated and {found['held_gib']:.1f} held"
            print(f"     {memory}, for {row['memory_gib']} published")
    if not options.only:
        report(rows)


if __name__ == "__main__":
    main()
