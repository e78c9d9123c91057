"""What Gloo's calls cost on this host, beside what the library `gloo` predicts for one node.

    python benchmarks/library_costs.py    # needs torch, and a quiet host with two free cores

Two ranks call each collective in a loop, over the loopback. The last lines give the figures for
emu/software/libraries.py that would have predicted these times.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from scipy.optimize import least_squares

import emu
from emu.software.libraries import LIBRARIES

SIZES = (8, 2**12, 2**17, 2**22, 2**25)
NODE = {"nodes": 1, "ranks_per_node": 2, "library": "gloo"}


def calls(size):
    whole, other = torch.zeros(size // 4), torch.zeros(size // 4)
    return {
        "allreduce": lambda: dist.all_reduce(whole),
        "broadcast": lambda: dist.broadcast(whole, 0),
        "all_to_all": lambda: dist.all_to_all_single(whole, other),
    }


def measure(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    medians = {}
    for size in SIZES:
        for name, call in calls(size).items():
            times = []
            for _ in range(200 if size < 2**20 else 15):
                began = time.perf_counter()
                call()
                times.append(time.perf_counter() - began)
            medians[name, size] = statistics.median(times)
    if rank == 1:  # it receives the broadcast
        torch.save(medians, Path(folder, "medians"))
    dist.destroy_process_group()


def predicted(name, size, **figures):
    return emu.predict({"cluster": NODE | figures, name: {"size": size}})[0].time_s


def main():
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(measure, (folder,), nprocs=2)
        measured = torch.load(Path(folder, "medians"))
    for (name, size), seconds in measured.items():
        print(f"{name} of {size} bytes: {seconds * 1e6:.0f} us, predicted {predicted(name, size) * 1e6:.0f}")

    def keys(values):
        return {
            "call_overhead": f"{values[0]:.6f} us",
            "sync_overhead": f"{values[1]:.6f} us",
            "passes": float(values[2]),
        }

    def errors(values):
        return [predicted(*call, **keys(values)) / seconds - 1 for call, seconds in measured.items()]

    gloo = LIBRARIES["gloo"]
    start = [gloo.call_overhead * 1e6, gloo.sync_overhead * 1e6, gloo.passes]
    print(keys(least_squares(errors, start, bounds=(0.1, 1000), diff_step=0.01, max_nfev=10).x))


if __name__ == "__main__":
    main()
