"""Start-up time and memory of real ranks, eight to a node, and what the check of capacity expects of them.

    python benchmarks/many_ranks.py [RANKS...]

The memory is the proportional share (PSS) of the launcher and all ranks, after an all-reduce of a few bytes
for each rank. Up to 128 ranks, it is read again after one in which all pairs talk.
"""

import sys
import time

import psutil

import emu
from emu.runtime.parent.capacity import memory_of_ranks

MIB = 2**20

if __name__ == "__main__":
    for ranks in map(int, sys.argv[1:] or (64, 128, 256, 512)):
        began = time.monotonic()
        with emu.Cluster(ranks // 8, ranks_per_node=8, clock="virtual", iterations=1) as cluster:
            cluster.run(lambda comm: None)
            print(f"{ranks} ranks are up in {time.monotonic() - began:.2f} s", flush=True)
            for algorithm, peers in (
                ("recursive_doubling", (ranks // 8).bit_length() - 1),
                ("direct", ranks - 8),
            ):
                if ranks * peers > 2**14:
                    continue
                assert cluster.allreduce(count=ranks, algorithm=algorithm).correct
                used = sum(each.memory_full_info().pss for each in psutil.Process().children(recursive=True))
                expected = memory_of_ranks(ranks, ranks * peers)
                print(
                    f"  {algorithm}: {used / MIB:,.0f} MiB; expected {expected / MIB:,.0f} MiB, "
                    f"{expected / used - 1:+.0%}",
                    flush=True,
                )
