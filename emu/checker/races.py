"""Finds accesses that nothing orders, and the sends whose memory can be lent instead of copied."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emu.checker.cells import Cells
from emu.checker.clocks import happens_before
from emu.checker.looping import run
from emu.checker.ordering import fail
from emu.schedule.schedule import END, SEND, Schedule

CONFLICTS, OVERWRITES, READS = range(3)


class _Accesses(NamedTuple):
    writer: np.ndarray  # by cell: the last operation that wrote it, or -1
    last_read: np.ndarray  # by cell: its latest read since then, or -1
    reads: np.ndarray  # rows of (operation, the read before it or -1)
    conflicts: np.ndarray  # rows of (earlier, later, cell): on different lanes, and one of them writes
    overwrites: np.ndarray  # rows of (send, the next operation that writes a cell of it)
    rows: np.ndarray  # how many of each there are


def check_races(schedule: Schedule, order: np.ndarray, cells: Cells) -> np.ndarray:
    """Raise on a race. Return the pairs of a send and an operation that overwrites it, for `snapshots`."""
    viewed = cells.stop - cells.first
    copied = int(np.sum(cells.source_stop - cells.source_first, dtype=np.int64))
    reads = int(viewed.sum(where=schedule.kind == SEND, dtype=np.int64)) + copied
    touched = int(viewed.sum(dtype=np.int64)) + copied
    found = _Accesses(
        np.full(len(cells.edges), -1, np.int32),
        np.full(len(cells.edges), -1, np.int32),
        np.empty((reads + 1, 2), np.int32),
        np.empty((touched + reads + 1, 3), np.int32),
        np.empty((reads + 1, 2), np.int32),
        np.zeros(3, np.int64),
    )
    run(_find_conflicts, len(order) + touched // 4, order, schedule.kind, schedule.lane, cells, found)
    conflicts = found.conflicts[: found.rows[CONFLICTS]]
    ordered = happens_before(schedule, order, conflicts[:, 0], conflicts[:, 1])
    if not ordered.all():
        first, second, cell = conflicts[ordered.argmin()].tolist()
        shared = set(conflicts[(conflicts[:, 0] == first) & (conflicts[:, 1] == second), 2].tolist())
        stop = next(after for after in range(cell, cell + len(shared) + 1) if after not in shared)
        buffer, start, stop = cells.elements(cell, stop)
        owner = schedule.buffers[buffer].owner
        whose = f"rank {schedule.layout.cluster_ranks[owner]}'s " if owner >= 0 else ""
        raise fail(
            schedule,
            second,
            f"race on {whose}{schedule.place(buffer, start, stop)}: nothing orders "
            f"{schedule.describe(first)} and {schedule.describe(second)}. Add a signal and a wait.",
        )
    return found.overwrites[: found.rows[OVERWRITES]].copy()


def snapshots(schedule: Schedule, order: np.ndarray, overwrites: np.ndarray) -> np.ndarray:
    """By operation: whether it is a send whose view may be overwritten before the receiver has read it."""
    sends, writers = overwrites.T
    snapshot = schedule.on_statistics & (schedule.kind == SEND)
    snapshot[sends[~happens_before(schedule, order, schedule.match[sends], writers)]] = True
    return snapshot


def _find_conflicts(
    order: np.ndarray, kind: np.ndarray, lane: np.ndarray, cells: Cells, found: _Accesses
) -> int:
    for op in order:
        sends = kind[op] == SEND
        first = cells.first[op] if sends else cells.source_first[op]
        stop = cells.stop[op] if sends else cells.source_stop[op]
        for cell in range(first, stop):
            _meet(found, lane, found.writer[cell], op, cell)
            read = found.rows[READS]
            found.reads[read, 0], found.reads[read, 1] = op, found.last_read[cell]
            found.last_read[cell], found.rows[READS] = read, read + 1
        if sends:
            continue
        for cell in range(cells.first[op], cells.stop[op]):
            _meet(found, lane, found.writer[cell], op, cell)
            read = found.last_read[cell]
            while read >= 0:
                reader, read = found.reads[read, 0], found.reads[read, 1]
                _meet(found, lane, reader, op, cell)
                # The return only reads the working buffer, which lives until every rank has finished.
                if kind[reader] == SEND and kind[op] != END:
                    row = found.rows[OVERWRITES]
                    found.overwrites[row, 0], found.overwrites[row, 1] = reader, op
                    found.rows[OVERWRITES] = row + 1
            found.writer[cell], found.last_read[cell] = op, -1
    return 0


def _meet(found: _Accesses, lane: np.ndarray, earlier: int, later: int, cell: int) -> None:
    if earlier >= 0 and lane[earlier] != lane[later]:
        row = found.rows[CONFLICTS]
        found.conflicts[row, 0], found.conflicts[row, 1], found.conflicts[row, 2] = earlier, later, cell
        found.rows[CONFLICTS] = row + 1
