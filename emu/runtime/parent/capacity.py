"""Refuses a run that cannot fit on this host, before it starts."""

from __future__ import annotations

import os
import resource
from collections import Counter
from collections.abc import Iterable

from emu.common.host import available_memory, processes_left
from emu.common.units import show_size
from emu.errors import CapacityError
from emu.numerics.precision import Precision
from emu.runtime.parent.spawn import raise_descriptor_limit
from emu.schedule.layout import Layout
from emu.transports.memory import free_space

_RANK_BYTES = 6 * 2**20  # a rank's own memory, beyond its tensors
_LAUNCHER_BYTES = 30 * 2**20  # what all ranks share: Python and its imports
_CONNECTION_BYTES = 62 * 2**10  # ZeroMQ's queues and buffers at both ends, for one rank to send to another
_RANK_THREADS = 4  # main, progress, and ZeroMQ's two
_PREDICT = "or `emu predict`, which needs no processes"


def check_tensors(layout: Layout, count: int, precision: Precision) -> None:
    """What is known without a schedule: the processes, and one tensor for each."""
    working = count * (precision.work_bytes + precision.item_bytes * precision.converts)
    # Messages wait at their receivers, and verification works in float64.
    check_ranks(
        layout, layout.ranks * working, min(layout.ranks, 2 * layout.nodes - 2) * working + 32 * count
    )


def memory_of_ranks(ranks: int, connections: int = 0) -> int:
    """Bytes, without any tensors."""
    return _LAUNCHER_BYTES + ranks * _RANK_BYTES + connections * _CONNECTION_BYTES


def check_ranks(layout: Layout, shared: int = 0, private: int = 0) -> None:
    """Whatever starts ranks passes through here. The bytes are those of their tensors, if they are known."""
    _check_processes(layout)
    check_memory(shared, private + memory_of_ranks(layout.ranks))


class Connections:
    """The pairs of ranks that have talked between nodes. A connection lasts as long as its ranks."""

    def __init__(self, layout: Layout) -> None:
        self._pairs: set[tuple[int, int]] = set()
        self._descriptors = Counter[int]()
        self._spare = 0  # bytes that may be taken before the host is asked again, which is slow
        self._other_descriptors = max(layout.sizes) + 32

    def add(self, pairs: Iterable[tuple[int, int]], unstarted: int) -> None:
        """Refuse them unless there is room for the new ones, and for the ranks that have yet to start."""
        if not (new := set(pairs) - self._pairs):
            return
        more = Counter[int]()
        for source, target in new:  # a socket out takes two descriptors, and a connection in one
            more[source] += 2
            more[target] += 1
        check_descriptors(
            max(self._descriptors[rank] + more[rank] for rank in more) + self._other_descriptors
        )
        needed = len(new) * _CONNECTION_BYTES + unstarted * _RANK_BYTES
        if needed <= self._spare:
            self._spare -= needed
        elif needed <= (available := available_memory()):
            self._spare = (available - needed) // 16
        else:
            raise CapacityError(
                f"the run needs {show_size(needed)} of memory, with {len(new):,} more connections between "
                f"ranks, and {show_size(available)} is available. Use fewer ranks, an algorithm in which "
                f"each has fewer peers, {_PREDICT}."
            )
        self._pairs |= new
        self._descriptors.update(more)


def check_memory(shared: int, private: int) -> None:
    available = available_memory()
    if shared + private > available:
        raise CapacityError(
            f"the run needs {show_size(shared + private)} of memory, and {show_size(available)} is "
            f"available. Use fewer ranks or smaller tensors, {_PREDICT}."
        )
    space = free_space()
    if space is not None and shared > space:
        raise CapacityError(
            f"the run needs {show_size(shared)} of shared memory, and /dev/shm has {show_size(space)} free. "
            f"Enlarge it (in Docker, --shm-size={-(-shared * 5 // 2**22)}m), use smaller tensors, {_PREDICT}."
        )


def _check_processes(layout: Layout) -> None:
    # The parent has a channel to each rank and a mapping of each node; the launcher, a node's pipes.
    check_descriptors(max(layout.ranks + 2 * layout.nodes, 2 * max(layout.sizes)) + 32)
    needed, limits = layout.ranks * _RANK_THREADS, []
    soft = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if soft != resource.RLIM_INFINITY and os.geteuid() != 0:
        limits.append(soft)
    limits += [] if (left := processes_left()) is None else [left]
    if limits and needed > min(limits):
        raise CapacityError(
            f"{layout.ranks:,} ranks need {needed:,} processes and threads, and the limit leaves "
            f"{min(limits):,}. Raise it (ulimit -u; in Docker, --pids-limit), use fewer ranks, {_PREDICT}."
        )


def check_descriptors(needed: int) -> None:
    limit = raise_descriptor_limit()
    if needed > limit:
        raise CapacityError(
            f"the run needs {needed:,} file descriptors in one process, and the limit is {limit:,}. "
            f"Raise it (ulimit -n), use fewer ranks, {_PREDICT}."
        )
