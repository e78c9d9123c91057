"""Collects what an algorithm writes, and turns it into a schedule's columns."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from emu.errors import CapacityError
from emu.schedule.collectives import Goal
from emu.schedule.layout import Layout
from emu.schedule.protocol import Protocol
from emu.schedule.rolled import FEWEST_LAPS, REPEATS_AN_OPERATION, Body, NotRolledError, Rolled
from emu.schedule.schedule import Buffer, Loop, Schedule, Site
from emu.schedule.symmetry import Symmetry

# The fields of a recorded row, and the type that each column is stored in.
COLUMNS = {
    "kind": np.int8,
    "rank": np.int32,
    "lane": np.int32,
    "peer": np.int32,
    "tag": np.int32,
    "count": np.int64,
    "buffer": np.int32,
    "start": np.int64,
    "source": np.int32,
    "source_start": np.int64,
    "site": np.int32,
    "nic": np.int16,
}
WIDTH = len(COLUMNS)
_LANE, _BUFFERS, _STARTS = 2, slice(6, 9, 2), slice(7, 10, 2)  # where a row has them
MAX_OPERATIONS_PER_RANK = 2_000_000
ALL_BUT_ONE = -1  # as the rounds to skip
_OFTEN_ALL_ALIKE = ("tag", "source", "source_start", "site", "nic", "moved")
_BATCH = 4000 * WIDTH  # rows that still lie in the cache when they are turned into columns
_HERE = Path(__file__).parent
_VOCABULARY = {str(_HERE / "group.py"), str(_HERE / "steps.py")}
_SHARED = {*_VOCABULARY, *(str(_HERE / f"{kind}phases.py") for kind in ("", "grid_", "switch_"))}


class RankTooLongError(CapacityError):
    def __init__(self, rank: int, operations: int) -> None:
        super().__init__(
            f"the algorithm wrote more than {MAX_OPERATIONS_PER_RANK:,} operations for rank {rank}. "
            "Use larger chunks, or look for a loop that does not end."
        )
        self.operations = operations


class _Column:
    """Grows in place, and takes no memory for as long as all its values are the same."""

    def __init__(self, dtype: type) -> None:
        self._first: np.ndarray = np.zeros(1, dtype)
        self._length, self._bytes = 0, bytearray()

    def extend(self, values: np.ndarray) -> None:
        values = values.astype(self._first.dtype)
        if not self._length:
            self._first = values[:1].copy()
        if self._bytes or np.any(values != self._first):
            self._bytes = self._bytes or bytearray(self._first) * self._length
            self._bytes += values.data
        self._length += len(values)

    def values(self, dense: bool) -> np.ndarray:
        if self._bytes:
            return np.frombuffer(self._bytes, self._first.dtype)
        return self._first.repeat(self._length) if dense else np.broadcast_to(self._first, self._length)


class Recorder:
    """The state that all groups of one call share."""

    def __init__(
        self,
        layout: Layout,
        sites: bool,
        allowance: int = MAX_OPERATIONS_PER_RANK,
        skipped: int = 0,
        rolls: bool = False,
    ) -> None:
        self.layout, self._finds_sites, self._allowance = (
            layout,
            sites,
            min(allowance, MAX_OPERATIONS_PER_RANK),
        )
        self.has_sites = sites
        self.node_of = layout.node_of.data
        self.rows = array("q")
        self.full_at = self._allowance * WIDTH
        self.lanes = 0
        self.main_lane = 0
        self.open_lanes: set[int] = set()
        self.scratches = 0
        self.protocol: Protocol | None = None
        self.skipped = skipped
        self.loops: set[Loop] = set()
        self._rolls, self._repeats = rolls, 0
        self._bodies: list[Body] = []
        self.buffers: list[Buffer] = []
        self.buffer_keys: list[tuple[int, Hashable]] = []
        self.tags: dict[Hashable, int] = {0: 0}
        self._buffer_ids: dict[tuple[int, Hashable], int] = {}
        self._site_ids: dict[tuple[int, int, str], int] = {}
        self._cited = 0  # the site that the algorithm has named itself, if any
        self._sites: list[Site] = [Site("", 0, "")]
        self._codes: list[Any] = []
        self._columns = {name: _Column(dtype) for name, dtype in (COLUMNS | {"moved": np.int32}).items()}
        self._stored = 0
        self._part_of: dict[str, Sequence[int]] = {}

    def __len__(self) -> int:
        """As `Schedule.size`."""
        return self._stored + len(self.rows) // WIDTH + self._repeats // REPEATS_AN_OPERATION

    def part_of(self, level: str) -> Sequence[int]:
        """For each rank, a number that it shares with the ranks in its part of that level."""
        if level not in self._part_of:
            self._part_of[level] = self.layout.part_of(level).data
        return self._part_of[level]

    def begin_rank(self) -> int:
        """Start the next rank, and return its main lane."""
        if len(self.rows) > _BATCH:
            self._store()
        self.full_at = len(self.rows) + self._allowance * WIDTH
        self.scratches = self._cited = 0
        self.main_lane = self.new_lane()
        return self.main_lane

    def new_lane(self) -> int:
        self.lanes += 1
        return self.lanes - 1

    def make_room(self, rank: int, operations: int) -> None:
        """Refuse before the memory is taken, if that many more would be too many for this rank."""
        if (over := (len(self.rows) - self.full_at) // WIDTH + operations) > 0:
            raise RankTooLongError(rank, self._allowance + over)

    def rounds_of(self, loop: Loop) -> int:
        """How many of a loop's rounds to record."""
        self.loops.add(loop)
        if self.skipped == ALL_BUT_ONE:
            return 1
        return loop.rounds - self.skipped if loop.rounds > self.skipped else loop.rounds

    def roll(
        self,
        first_row: int,
        operations: int,
        rounds: int,
        in_a_lap: int = 1,
        longer: np.ndarray | None = None,
    ) -> int:
        """Let so many operations from that row on stand for a loop's laps. Return the rounds to write.

        `longer` has a row for each lap: by how many elements each operation is longer there.
        """
        first, laps = self._stored + first_row // WIDTH, (rounds - 1) // in_a_lap
        if self._bodies and self._bodies[-1].stop > first:  # a loop within a loop
            raise NotRolledError
        if not self._rolls or laps < FEWEST_LAPS:
            return rounds
        if longer is not None and longer.max() > 1:
            raise NotRolledError
        uneven = longer.T.astype(bool).tobytes() if longer is not None and longer.any() else b""
        self._bodies.append(Body(first, first + operations, laps, in_a_lap, uneven))
        self._repeats += (laps - 1) * operations
        return rounds - (laps - 1) * in_a_lap

    def repeat(
        self, rank: int, first_row: int, first_lane: int, first_buffer: int, times: int, step: int
    ) -> None:
        """Record again what followed that row, each time with its views further on, and with new lanes."""
        if not times or first_row == len(self.rows):
            return
        once = np.frombuffer(self.rows[first_row:], np.int64).reshape(-1, WIDTH)
        times = self.roll(first_row, len(once), 1 + times) - 1
        self.make_room(rank, times * len(once))
        for number, buffer in enumerate(self.buffers[first_buffer:], first_buffer):
            self.buffers[number] = buffer._replace(count=buffer.count + times * step)
        change, lanes = np.zeros_like(once), self.lanes - first_lane
        change[:, _STARTS] = step * (once[:, _BUFFERS] >= 0)
        if lanes and self._rolls:  # those of several rounds may run at once
            raise NotRolledError
        if lanes:
            change[:, _LANE] = lanes * (once[:, _LANE] >= first_lane)
            left = [lane for lane in self.open_lanes if lane >= first_lane]
            self.open_lanes.update(lane + lanes * turn for lane in left for turn in range(1, times + 1))
            self.lanes += lanes * times
        self.rows.frombytes((once + change * np.arange(1, times + 1)[:, None, None]).tobytes())

    def buffer(self, owner: int, key: Hashable, node: int, name: str, count: int) -> int:
        """The buffer that a rank (or a node: -1 - node) keeps under `key`, at least `count` long."""
        number = self._buffer_ids.get((owner, key))
        if number is None:
            number = self._buffer_ids[owner, key] = len(self.buffers)
            self.buffers.append(Buffer(name, node, count, max(owner, -1)))
            self.buffer_keys.append((owner, key))
        elif count > self.buffers[number].count:
            self.buffers[number] = self.buffers[number]._replace(count=count)
        return number

    def tag(self, tag: Hashable) -> int:
        return self.tags.setdefault(tag, len(self.tags))

    def cite(self, file: str, place: str) -> None:
        self._cited, self.has_sites = len(self._sites), True
        self._sites.append(Site(file, 0, place))

    def site(self) -> int:
        """The algorithm's own line: the innermost caller outside the vocabulary and the shared phases."""
        if self._cited or not self._finds_sites:  # the walk takes a third of a recording's time
            return self._cited
        frame: FrameType = sys._getframe(2)
        phase = ""
        while (file := frame.f_code.co_filename) in _SHARED and frame.f_back:
            if file not in _VOCABULARY:
                phase = frame.f_code.co_name
            frame = frame.f_back
        key = (id(frame.f_code), frame.f_lasti, phase)
        number = self._site_ids.get(key)
        if number is None:
            number = self._site_ids[key] = len(self._sites)
            self._sites.append(Site(file, frame.f_lineno, phase))
            self._codes.append(frame.f_code)  # alive, so that its id stays its own
        return number

    def _store(self) -> None:
        rows = np.frombuffer(self.rows, np.int64).reshape(-1, WIDTH)
        lanes = rows[:, 2]
        moved = np.zeros(len(rows), np.int32)
        if np.any(lanes[1:] < lanes[:-1]):
            order = np.argsort(lanes, kind="stable")
            rows = rows[order]
            moved[order] = np.arange(len(rows)) - order
        for column, values in zip(self._columns.values(), (*rows.T, moved), strict=True):
            column.extend(values)
        self._stored += len(rows)
        self.rows = array("q")

    def finish(self, goal: Goal, statistics: range, symmetry: Symmetry | None) -> Schedule:
        self._store()
        columns: dict[str, Any] = {
            name: column.values(dense=name not in _OFTEN_ALL_ALIKE) for name, column in self._columns.items()
        }
        schedule = Schedule(
            self.layout,
            goal,
            self.buffers,
            statistics,
            list(self.tags),
            self._sites,
            **columns,
            symmetry=symmetry,
            protocol=self.protocol,
            loops=frozenset(self.loops),
            skipped=self.skipped,
        )
        if self._bodies:
            rolled = Rolled.of(self._bodies, schedule.written)
            schedule = replace(schedule, rolled=rolled)
        return schedule
