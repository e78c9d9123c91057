"""Where the times of a rolled schedule lie.

Each operation has the row of its own number, for its first lap. The later laps follow after all of those,
for one lane's part of one body after another.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from emu.schedule.schedule import Schedule
from emu.timing.events import LAPS, LENGTH, LONGER_AT, MESSAGES, ROW


class Laps:
    def __init__(self, schedule: Schedule, match: np.ndarray, timed: np.ndarray | bool = True) -> None:
        self._schedule, self._match, self._ops = schedule, match, len(schedule)
        body = schedule.rolled.body * timed if schedule.rolled else np.zeros(0, np.int32)
        inside = np.flatnonzero(body)
        opens = (body[inside - 1] != body[inside]) | schedule.ends_lane[inside - 1]
        self._first = inside[opens]
        self._length = np.diff(np.flatnonzero(opens), append=len(inside))
        self._laps = schedule.laps[self._first]
        later = (self._laps - 1) * self._length
        self._first_row = self._ops + np.cumsum(later) - later
        self._inside, self.rows = inside, self._ops + int(later.sum())

    @cached_property
    def table(self) -> np.ndarray:
        """As `Tables.lap`."""
        table = np.zeros((self._ops if len(self._first) else 0, 5), np.int32)
        stop, sends = self._first + self._length, self._schedule.network_sends
        table[self._inside, ROW] = self._inside + np.repeat(self._first_row - stop, self._length)
        table[self._inside, LENGTH] = np.repeat(self._length, self._length)
        table[stop - 1, LAPS] = self._laps
        table[stop - 1, MESSAGES] = np.searchsorted(sends, stop) - np.searchsorted(sends, self._first)
        if rolled := self._schedule.rolled:
            table[self._inside, LONGER_AT] = rolled.longer_at[self._inside]
        return table

    def ops(self, rows: np.ndarray) -> np.ndarray:
        """The operation of each row."""
        later, ops = rows >= self._ops, rows.copy()
        part = np.searchsorted(self._first_row, rows[later], "right") - 1
        ops[later] = self._first[part] + (rows[later] - self._first_row[part]) % self._length[part]
        return ops

    def partners(self, rows: np.ndarray) -> np.ndarray:
        """The rows of the other ends of these messages."""
        ops, later = self.ops(rows), rows >= self._ops
        others = self._match[ops].astype(np.int64)
        own, theirs = self.table[ops[later]], self.table[others[later]]
        others[later] = theirs[:, ROW] + (rows[later] - own[:, ROW]) // own[:, LENGTH] * theirs[:, LENGTH]
        return others

    def row(self, op: int, lap: int) -> int:
        return self.table.item(op, ROW) + lap * self.table.item(op, LENGTH) if lap else op

    def before(self, op: int, lap: int) -> tuple[int, int]:
        """The operation that its lane has done last, and in which lap."""
        if not len(self._first):
            return op - 1, 0
        if lap and (
            self.table.item(op - 1, LAPS) or not self.table.item(op - 1, LENGTH)
        ):  # it opens its body
            return op + self.table.item(op, LENGTH) - 1, lap - 1
        return op - 1, self.table.item(op - 1, LAPS) - 1 if self.table.item(op - 1, LAPS) else lap

    def every(self, ops: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each lap of each of these: the operation, the lap and the row."""
        if not len(self._first):
            return ops, np.zeros(len(ops), int), ops
        laps = np.where(self.table[ops, LENGTH], self._schedule.laps[ops], 1)
        ops = np.repeat(ops, laps)
        lap = np.arange(len(ops)) - np.repeat(np.cumsum(laps) - laps, laps)
        return ops, lap, np.where(lap, self.table[ops, ROW] + lap * self.table[ops, LENGTH], ops)
