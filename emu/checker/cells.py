"""Cuts memory into cells: the longest runs of elements that every operation touches whole or not at all."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emu.errors import CapacityError
from emu.schedule.schedule import Schedule


class Cells(NamedTuple):
    """All buffers lie end to end. An operation on statistics, or on nothing, has no cells."""

    bases: np.ndarray  # by buffer: the address of its first element
    edges: np.ndarray  # by cell, and one more: the address of its first element
    first: np.ndarray  # by operation: its view is the cells from `first` up to `stop`
    stop: np.ndarray
    source_first: np.ndarray  # likewise, what a copy or a reduce reads
    source_stop: np.ndarray

    def elements(self, first: int, stop: int) -> tuple[int, int, int]:
        """The buffer of a run of cells, and where in it they start and stop."""
        buffer = int(np.searchsorted(self.bases, self.edges[first], "right")) - 1
        return buffer, int(self.edges[first] - self.bases[buffer]), int(self.edges[stop] - self.bases[buffer])


def cut(schedule: Schedule) -> Cells:
    lengths = [buffer.count for buffer in schedule.buffers]
    if sum(lengths) >= 2**63:
        raise CapacityError(
            f"the ranks' buffers have {sum(lengths):,} elements in all, and the limit is 2^63"
        )
    bases = np.cumsum([0, *lengths])
    touches = (schedule.buffer >= 0) & (schedule.count > 0) & ~schedule.on_statistics
    local = np.flatnonzero(touches & (schedule.source >= 0))
    view = (bases[schedule.buffer] + schedule.start) * touches
    source = bases[schedule.source[local]] + schedule.source_start[local]
    addresses = (view, view + schedule.count * touches, source, source + schedule.count[local])
    edges = np.concatenate(addresses)
    edges.sort()
    edges = edges[np.append(True, edges[1:] != edges[:-1])]
    first, stop, *sources = (np.searchsorted(edges, each).astype(np.int32) for each in addresses)
    source_first, source_stop = np.zeros((2, len(schedule)), np.int32)
    source_first[local], source_stop[local] = sources
    return Cells(bases, edges, first, stop, source_first, source_stop)
