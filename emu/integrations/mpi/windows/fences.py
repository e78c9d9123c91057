"""A fence. The requests of its epoch have been sent already, and the targets carry them out here.

Once all ranks have come, each knows whom to receive from. So no receive depends on emulated time, which makes
a fence many times quicker on the host than the same accesses under a lock.
"""

from __future__ import annotations

import numpy as np

from emu.integrations.mpi.request import result_of
from emu.integrations.mpi.windows import origin, target
from emu.integrations.mpi.windows.requests import decoded
from emu.integrations.mpi.windows.window import Window


def table_size(ranks: int) -> int:
    """For the numbers of requests, by origin and target. A rank may be one fence ahead, so there are two."""
    return 2 * ranks * ranks * np.dtype(np.int32).itemsize


def fence(window: Window) -> None:
    comm, group = window.comm, window.comm.group
    window.fences += 1
    counts = window.fence_table.view(np.int32).reshape(2, comm.size, comm.size)[window.fences % 2]
    counts[comm.rank] = 0
    for to, count in window.fenced.items():
        counts[comm.rank, to] = count
    window.fenced.clear()
    result_of(comm, group.barrier(wait=False))
    if not counts.any():
        return
    for source in np.repeat(np.arange(comm.size), counts[:, comm.rank]).tolist():
        target.carry_out(window, source, *decoded(group.receive(source, origin.FENCED))[1:])
    for requests in window.under_way.values():
        for request in requests:
            if handle := request.waiting:
                request.advance(handle)
    window.under_way.clear()
    group.barrier()
