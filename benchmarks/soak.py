"""Seeded random faults, and many calls on one cluster: `soak.py faults [FIRST STOP]` or `soak.py calls`."""

import faulthandler
import gc
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

import emu

ALGORITHMS = ["ring", "recursive_doubling", "rabenseifner", "hierarchical", "fmcc_rt", "double_binary_tree"]
COUNT, CALLS = 4000, 3


def random_fault(draw: random.Random, nodes: int, ranks: int) -> dict:
    kind = draw.choice(["kill", "freeze", "delay", "slow", "cut", "corrupt"])
    fault = {"kind": kind} | draw.choice([{"rank": draw.randrange(ranks)}, {"node": draw.randrange(nodes)}])
    fault |= draw.choice([{"at": f"{draw.uniform(0, 6):.3f} ms"}, {"at_call": draw.randint(1, CALLS)}])
    if kind in ("freeze", "cut", "slow") and draw.random() < 0.6:
        fault["until"] = f"{draw.uniform(7, 12):.3f} ms"
    if kind == "slow":
        fault |= {"what": draw.choice(["link", "compute"]), "factor": draw.uniform(1.5, 4)}
    return fault | ({"by": "2 ms"} if kind == "delay" else {})


def one_fault(seed: int) -> str:
    draw = random.Random(seed)
    sizes = [draw.randint(1, 2) for _ in range(draw.randint(2, 3))]
    fault, inputs = random_fault(draw, len(sizes), sum(sizes)), np.random.default_rng(seed)
    tensors = inputs.integers(1, 99, (sum(sizes), COUNT)).astype(np.float32)  # so their sum is exact
    settings = {
        "clock": draw.choice(["wall", "virtual"]),
        "algorithm": draw.choice(ALGORITHMS),
        "dilation": 2,
    }
    settings |= {"bandwidth": "100 Mbit/s", "timeout": "0.5 s", "compute": "none", "iterations": 1}
    try:
        with emu.Cluster(len(sizes), ranks_per_node=sizes, faults=[fault], **settings) as cluster:
            if seed % 2:
                results = [cluster.allreduce(tensors) for _ in range(CALLS)]
                right = [bool((np.array(result.outputs) == tensors.sum(0)).all()) for result in results]
                assert right == [result.correct for result in results], f"seed {seed}: a wrong verdict"
                fired = results[-1].faults[0]["fired_at_s"]
            else:
                outputs = cluster.run(lambda comm: [comm.allreduce(tensors[comm.rank]) for _ in range(CALLS)])
                right, fired = (
                    [(np.array(outputs) == tensors.sum(0)).all()],
                    cluster.last_job.faults[0]["fired_at_s"],
                )
    except emu.RankFailedError as error:
        assert fault["kind"] in ("kill", "freeze", "cut") and "until" not in fault, f"seed {seed}: {error}"
        node_of = [node for node, size in enumerate(sizes) for _ in range(size)]
        assert fault.get("rank") == error.rank or fault.get("node") == node_of[error.rank], (
            f"seed {seed}: {error}"
        )
        return error.kind
    assert all(right) or (fault["kind"] == "corrupt" and fired is not None), f"seed {seed}: a wrong result"
    assert fault["kind"] != "kill" or fired is None, f"seed {seed}: a kill went unnoticed"
    return "right" if all(right) else "corrupted, and reported"


def leftovers() -> list:
    gc.collect()
    files = [*Path("/dev/shm").glob(f"emu-{os.getpid()}-*"), *Path(tempfile.gettempdir()).iterdir()]
    return [*psutil.Process().children(recursive=True), *files]


def faults(first: int = 0, stop: int = 200) -> None:
    outcomes, slowest = Counter(), 0.0
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        for seed in range(first, stop):
            faulthandler.dump_traceback_later(60, exit=True)  # a hang fails the soak
            began = time.monotonic()
            outcomes[one_fault(seed)] += 1
            slowest = max(slowest, time.monotonic() - began)
            assert not leftovers(), f"seed {seed} left {leftovers()}"
    faulthandler.cancel_dump_traceback_later()
    print(
        f"{stop - first} faults: {dict(outcomes)}; the slowest took {slowest:.1f} s; nothing was left behind"
    )


def calls(total: int = 5000) -> None:
    def usage() -> tuple[int, float]:
        everyone = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(p.num_fds() for p in everyone), sum(
            m.rss - m.shared for m in (p.memory_info() for p in everyone)
        ) / 1e6

    def burst(comm: emu.Comm, count: int) -> None:
        for call in range(count):
            assert comm.allreduce(np.ones(1 + call % 250, np.float32))[0] == comm.size

    with emu.Cluster(2, ranks_per_node=2, clock="virtual", compute="none", iterations=1) as cluster:
        for name, work in (
            ("comm.allreduce", lambda count: cluster.run(burst, count)),
            (
                "Cluster.allreduce",
                lambda count: [cluster.allreduce(count=1 + c % 250).correct for c in range(count)],
            ),
        ):
            work(1500)  # fills the caches, and loads the compiled timer
            before = usage()
            work(total)
            after = usage()
            print(
                f"{total} of {name}: descriptors {before[0]} -> {after[0]}, "
                f"private memory {before[1]:.1f} -> {after[1]:.1f} MB"
            )


if __name__ == "__main__":
    {"faults": faults, "calls": calls}[sys.argv[1]](*map(int, sys.argv[2:]))
