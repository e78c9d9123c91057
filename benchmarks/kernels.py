"""How fast ranks add, cast and encode, against one torch thread and against ml_dtypes in the same run.

    python benchmarks/kernels.py [--count N]

Rates are in billions of elements a second. The exit status is 1 if a ratio misses its target.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from rich.console import Console
from rich.table import Table

from emu.numerics.arithmetic import Arithmetic, warm_up
from emu.numerics.bitwise import BITWISE
from emu.numerics.data import generate
from emu.numerics.formats import COMPRESSED, itemsize
from emu.numerics.kernels import PLAIN, STORAGE, Kernels, random_key
from emu.numerics.precision import Precision
from emu.numerics.tuned import TUNED

Call = Callable[[], object]
TARGETS = {"torch": 0.5, "ml_dtypes": 5.0}


def rates(count: int, *calls: Call) -> list[float]:
    """The best of several turns each, taken in rotation so that all meet the same host."""
    best = [float("inf")] * len(calls)
    for _ in range(5):
        for place, call in enumerate(calls):
            until = time.perf_counter() + 0.01
            while (start := time.perf_counter()) < until:
                call()
                best[place] = min(best[place], time.perf_counter() - start)
    return [count / seconds / 1e9 for seconds in best]


def contests(name: str, count: int) -> Iterator[tuple[str, Callable[[Kernels], object], Call]]:
    """Each operation as ours and as the peer's. Neither side allocates its result."""
    wide, floats = generate("normal", "float32", count, 0, 0, 2), np.empty(count, np.float32)
    typed = [generate("normal", name, count, 0, rank, 3) for rank in range(3)]
    left, right, out = (each.view(STORAGE[name]) for each in typed)
    if itemsize(name) == 2:
        a, b, c = (torch.from_numpy(each).view(getattr(torch, name)) for each in (left, right, out))
        add, cast = partial(torch.add, a, b, out=c), partial(c.copy_, torch.from_numpy(wide))
        widen: Call = partial(torch.from_numpy(floats).copy_, a)
    else:
        add, cast = partial(np.add, *typed), partial(np.copyto, typed[2], wide, casting="unsafe")
        widen = partial(np.copyto, floats, typed[0], casting="unsafe")
    yield "add", lambda kernels: kernels.add(name, left, right, out), add
    yield "add in place", lambda kernels: kernels.add(name, out, right, out), add
    yield "cast from float32", lambda kernels: kernels.narrow(name, wide, out), cast
    yield "cast to float32", lambda kernels: kernels.widen(name, left, floats), widen


def against_peers(count: int) -> tuple[Table, bool]:
    table, met = (
        Table("format", "operation", "plain", "bitwise", "tuned", "peer", "its rate", "ratio", "target"),
        True,
    )
    for name in ("float16", "bfloat16", "float8_e4m3", "float8_e5m2"):
        warm_up(Precision.of(name))
        peer = "torch" if itemsize(name) == 2 else "ml_dtypes"
        for operation, ours, theirs in contests(name, count):
            *slower, tuned, other = rates(
                count, *(partial(ours, each) for each in (PLAIN, BITWISE, TUNED)), theirs
            )
            reached = tuned / other >= TARGETS[peer]
            met &= reached
            verdict = f"{TARGETS[peer]:g} {'met' if reached else 'MISSED'}"
            figures = (
                *(f"{rate:.2f}" for rate in (*slower, tuned)),
                peer,
                f"{other:.2f}",
                f"{tuned / other:.2f}",
            )
            table.add_row(name, operation, *figures, verdict)
    return table, met


def encodings(count: int) -> Table:
    """What has no peer: stochastic casts, and a compressed wire's encoding and decoding together."""
    table = Table("wire", "plain", "tuned", "ratio")
    values = generate("normal", "float32", count, 0, 0, 2)

    def round_trip(wire: str, kernels: Kernels) -> None:
        Arithmetic(Precision.of(wire=wire), 2, 0, 0, kernels).settle(values.copy().view(np.uint8), 0, 0)

    warm_up(Precision.of(wire="mxfp8"))
    calls = {wire: [partial(round_trip, wire, each) for each in (PLAIN, TUNED)] for wire in COMPRESSED}
    for name in ("bfloat16", "float8_e4m3"):
        arguments = name, values, np.empty(count, STORAGE[name]), random_key(0)
        calls[f"{name}, stochastic"] = [partial(each.narrow, *arguments) for each in (PLAIN, TUNED)]
    for label, pair in calls.items():
        plain, tuned = rates(count, *pair)
        table.add_row(label, f"{plain:.2f}", f"{tuned:.2f}", f"{tuned / plain:.1f}")
    return table


def start_up() -> str:
    """What the numerics add to a float32 run's start, beside the import of numpy that it needs anyway."""
    script = """
import time
start = time.perf_counter()
import numpy
middle = time.perf_counter()
from emu.numerics import arithmetic, data, precision, verify
arithmetic.warm_up(precision.Precision())
print(middle - start, time.perf_counter() - middle)
"""
    runs = [subprocess.check_output([sys.executable, "-c", script]).split() for _ in range(3)]
    numpy_s, ours_s = np.array(runs, float).min(axis=0)
    return f"float32 start-up: {ours_s * 1e3:.0f} ms, {ours_s / numpy_s:.2f} of numpy's own import"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1 << 20, help="elements in each array")
    count = parser.parse_args().count
    torch.set_num_threads(1)
    table, met = against_peers(count)
    Console(width=110).print(table, encodings(count), start_up())
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
