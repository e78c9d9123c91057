"""Measures the scripts of training_one_gpu.csv on a real GPU, and prints them as rows for that table.

    python benchmarks/training_measured.py PRESET

It needs PyTorch for CUDA and transformers, and not smp-emu.
"""

import csv
import multiprocessing
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from training_models import prepare

TABLE = Path(__file__).with_name("training_one_gpu.csv")
_STRETCH, _STRETCHES = 0.4, 5  # seconds; the first lets the GPU's clock settle under its power limit


def seconds_each(step: Callable[[], None], count: int) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / count


def measure(step: Callable[[], None]) -> tuple[float, int, int]:
    """A step's seconds, and the most bytes that torch has allocated and reserved."""
    seconds_each(step, 3)
    count = max(2, round(_STRETCH / seconds_each(step, 2)))
    _, *times = (seconds_each(step, count) for _ in range(_STRETCHES))
    return median(times), torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()


def measure_script(script: str) -> tuple[float, int, int]:
    return measure(prepare(*script.split()))


if __name__ == "__main__":
    uses = {row["script"]: row["use"] for row in csv.DictReader(TABLE.read_text().splitlines())}
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as fresh:
        for script, use in uses.items():
            seconds, allocated, reserved = fresh.apply(measure_script, [script])
            print(f"{sys.argv[1]},{use},{script},{seconds * 1e3:.4g},{allocated >> 20},{reserved >> 20}")
