"""Host time of one ring on the virtual clock, over PyTorch Gloo's time for the same all-reduce."""

import os
import statistics
import tempfile
import time

import emu

CASES = [(4, 2, 16 * 2**20), (8, 4, 4 * 2**20)]  # nodes, ranks per node, bytes
ITERATIONS = 9


def gloo_rank(rank: int, ranks: int, size: int, store: str, times) -> None:
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    source = torch.randn(size // 4)
    for iteration in range(ITERATIONS + 1):
        tensor = source.clone()
        dist.barrier()
        start = time.monotonic()
        dist.all_reduce(tensor)
        times.put((iteration, start, time.monotonic()))
        dist.barrier()
    dist.destroy_process_group()


def gloo_seconds(ranks: int, size: int) -> float:
    """From the first rank's start to the last one's finish, as `host_s` is."""
    import torch.multiprocessing as processes

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    times = processes.get_context("fork").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        processes.start_processes(
            gloo_rank, (ranks, size, f"{folder}/store", times), ranks, start_method="fork"
        )
    rows = [times.get() for _ in range(ranks * (ITERATIONS + 1))]
    spans = [[row for row in rows if row[0] == iteration] for iteration in range(1, ITERATIONS + 1)]
    return statistics.median(max(row[2] for row in span) - min(row[1] for row in span) for span in spans)


if __name__ == "__main__":
    for nodes, per_node, size in CASES:
        with emu.Cluster(nodes, ranks_per_node=per_node, clock="virtual", iterations=ITERATIONS) as cluster:
            result = cluster.allreduce(size=size)
        assert result.correct
        gloo = gloo_seconds(nodes * per_node, size)
        print(
            f"{nodes} x {per_node} ranks, {size >> 20} MiB: smp-emu {result.host_s * 1e3:.0f} ms, "
            f"Gloo {gloo * 1e3:.0f} ms, ratio {result.host_s / gloo:.2f}"
        )
