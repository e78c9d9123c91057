"""Start-up time and memory of real ranks, up to 32 x 8."""

import os
import time

import psutil

import emu

SIZE = 256 * 1024

if __name__ == "__main__":
    for nodes in (4, 8, 16, 32):
        began = time.monotonic()
        with emu.Cluster(nodes, ranks_per_node=8, clock="virtual", iterations=1) as cluster:
            pids = cluster.run(lambda comm: os.getpid())
            start_up = time.monotonic() - began
            assert cluster.allreduce(size=SIZE).correct
            memory = sum(psutil.Process(pid).memory_full_info().pss for pid in pids) / len(pids) - SIZE
            print(
                f"{len(pids)} ranks: up in {start_up:.2f} s ({start_up / len(pids) * 1e3:.1f} ms each), "
                f"{memory / 1e6:.1f} MB each beyond the tensor (PSS), after a ring"
            )
