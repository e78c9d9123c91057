"""Works out from a schedule where each operation finds its data: in whose memory, and in which cache."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from emu.common.compiling import compiled
from emu.machine.model import Machine
from emu.schedule import schedule as ops
from emu.schedule.schedule import Schedule
from emu.timing.compiled import WORTH_COMPILING
from emu.timing.logical_clock import tick

EIGHTHS = 8  # shares are rounded to these, so that a schedule has few different flows
READ, WRITTEN = 0, 1


class Locality(NamedTuple):
    """A column for each operation. The first three have a row for the view read and one for that written."""

    home: np.ndarray  # the innermost part that the view's memory belongs to
    cached: np.ndarray  # how many eighths of it some cache holds
    near: np.ndarray  # how many the rank's own outermost cache holds
    served: np.ndarray  # a row for each level with a cache: the eighths, of both views, that it serves
    ages: tuple[float, ...] = ()  # for each such level, as `ages` gives them


class _Pieces(NamedTuple):
    """Every view, cut wherever another view of its buffer ends. Sorted by the memory, and then by time."""

    piece: np.ndarray  # which stretch of which buffer
    size: np.ndarray  # in elements
    view: np.ndarray  # side * operations + operation
    time: np.ndarray
    writes: np.ndarray
    rank: np.ndarray


# A calibration prices one schedule at many rates, and none of this depends on a rate.
_known: WeakKeyDictionary[Schedule, tuple[object, Locality]] = WeakKeyDictionary()


def locality(schedule: Schedule, machine: Machine, element_bytes: float) -> Locality:
    given = element_bytes, [level.cache_size for level in machine.inside.levels]
    if schedule not in _known or _known[schedule][0] != given:
        _known[schedule] = given, _work_out(schedule, machine, element_bytes)
    return _known[schedule][1]


def ages(schedule: Schedule) -> tuple[float, ...]:
    """For each level of caches that the whole call overflows: how old all data is when it is touched.

    An age is the share of the cache that was touched since, and stops at two. The schedule has been priced.
    """
    return _known[schedule][1].ages if schedule in _known else ()


def _work_out(schedule: Schedule, machine: Machine, element_bytes: float) -> Locality:
    buffer, start = _views(schedule)
    part, caches = schedule.layout.places.part, machine.inside.caches
    owner = np.array([each.owner for each in schedule.buffers])[buffer]
    home = part[np.where((buffer >= 0) & (owner >= 0), owner, schedule.rank)]
    shared = (buffer >= 0) & (owner < 0)
    fetches = np.flatnonzero(schedule.in_domain & (schedule.kind != ops.SEND))  # from another node's memory
    buffer[READ, fetches], shared[READ, fetches] = -1, False
    home[READ, fetches] = home[READ, schedule.match[fetches]]
    cached, near = np.zeros((2, 2, len(schedule)), np.int8)
    served = np.zeros((len(caches), len(schedule)), np.int8)
    if not (caches or shared.any()) or not np.any(buffer >= 0):
        return Locality(home, cached, near, served)
    pieces = _cut(schedule, buffer if caches else np.where(shared, buffer, -1), start)
    home[shared] = part[_first_writers(pieces, schedule)][shared]

    def eighths(share: np.ndarray) -> np.ndarray:
        elements = np.bincount(pieces.view, share * pieces.size, buffer.size).reshape(buffer.shape)
        return np.rint(EIGHTHS * elements / np.maximum(schedule.count, 1))

    rounds = max((loop.rounds for loop in schedule.loops), default=1)
    growth, ages = rounds / max(rounds - schedule.skipped, 1), []
    for row, at in reversed(list(enumerate(caches))):  # the innermost cache serves what it can
        level = machine.inside.levels[at]
        room = (level.cache_size or 0) / element_bytes
        own, writers, age = _in_cache(pieces, schedule.layout.part_of(level.name)[pieces.rank], room, growth)
        ages.append(age)
        # Another part's data comes from its outermost cache.
        held = np.maximum(cached, eighths(own if row else np.maximum(own, writers)))
        served[row], cached[:], near[:] = (held - cached).sum(axis=0), held, np.maximum(near, eighths(own))
    return Locality(home, cached, near, served, tuple(ages))


def _views(schedule: Schedule) -> tuple[np.ndarray, np.ndarray]:
    """The buffer, or -1, and the start of the view that each operation reads, and of the one it writes.

    An operation with only one view, such as a send or a receive between nodes, has it in both rows.
    """
    buffer, start = np.stack([schedule.buffer] * 2), np.stack([schedule.start] * 2)
    local = schedule.source >= 0
    buffer[READ, local], start[READ, local] = schedule.source[local], schedule.source_start[local]
    takes = (
        np.isin(schedule.kind, (ops.RECEIVE, ops.RECEIVE_REDUCE)) & ~schedule.crosses & (schedule.match >= 0)
    )
    sends = schedule.match[takes]
    buffer[READ, takes], start[READ, takes] = schedule.buffer[sends], schedule.start[sends]
    # Inside a node it is the receiver that reads a message.
    buffer[:, (schedule.count == 0) | ((schedule.kind == ops.SEND) & ~schedule.crosses)] = -1
    if schedule.uses_switches:
        buffer[:, schedule.at_switch] = -1
    return buffer, start


def _logical_times(schedule: Schedule) -> np.ndarray:
    """When each operation would start if it took as long as its view has elements."""
    length = np.where(schedule.buffer >= 0, schedule.count, 0) + 1
    waits = np.isin(schedule.kind, (ops.RECEIVE, ops.RECEIVE_REDUCE, ops.WAIT))
    time, ready = np.full(len(schedule), -1), np.flatnonzero(np.roll(schedule.ends_lane, 1))
    columns = schedule.ends_lane, schedule.match, waits, length, time, ready
    if len(schedule) > 10 * WORTH_COMPILING:
        compiled(tick)(*columns, len(ready))
    else:
        tick(*(column.data for column in columns), len(ready))  # type: ignore[call-arg, arg-type]
    return time


def _cut(schedule: Schedule, buffer: np.ndarray, start: np.ndarray) -> _Pieces:
    view = np.flatnonzero(buffer >= 0)
    op = view % len(schedule)
    ends = np.stack((start.flat[view], start.flat[view] + schedule.count[op]))
    offsets, at = np.unique(ends, return_inverse=True)
    cuts, at = np.unique(
        buffer.flat[view].astype(np.int64) * len(offsets) + at.reshape(2, -1), return_inverse=True
    )
    first, stop = at.reshape(2, -1)
    lengths = stop - first
    piece = np.repeat(first - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    view, op = np.repeat(view, lengths), np.repeat(op, lengths)
    time = _logical_times(schedule)[op]
    order = np.lexsort((view, time, piece))
    piece, view, op = piece[order], view[order], op[order]
    writes = (view >= len(schedule)) & ~np.isin(schedule.kind[op], (ops.SEND, ops.MEASURE, ops.END))
    size = np.diff(offsets[cuts % len(offsets)])[piece]
    return _Pieces(piece, size, view, time[order], writes, schedule.rank[op])


def _first_writers(pieces: _Pieces, schedule: Schedule) -> np.ndarray:
    """For each view, the rank that first writes its middle: that is where shared memory comes to lie."""
    writer = np.full(pieces.piece.max() + 1, -1)
    written, first = np.unique(pieces.piece[pieces.writes], return_index=True)
    writer[written] = pieces.rank[pieces.writes][first]
    order = np.argsort(pieces.view, kind="stable")
    views, first = np.unique(pieces.view[order], return_index=True)
    reached = np.cumsum(pieces.size[order])
    middle = reached[first] - pieces.size[order[first]] + schedule.count[views % len(schedule)] // 2
    found = writer[pieces.piece[order[np.searchsorted(reached, middle, "right")]]]
    ranks = np.stack([schedule.rank] * 2)
    ranks.flat[views[found >= 0]] = found[found >= 0]
    return ranks


def _in_cache(
    pieces: _Pieces, cache: np.ndarray, room: float, growth: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """The share of each piece that is still in its rank's cache; and, for a read, in its last writer's.

    Data stays while the cache's ranks touch no more than the cache holds, and is gone when they have
    touched twice that. A cache that holds all that its ranks ever touch keeps it from call to call.
    """
    count, piece = len(cache), pieces.piece
    every = np.arange(count)
    by_cache = np.lexsort((every, cache, piece))
    again = (np.diff(piece[by_cache]) == 0) & (np.diff(cache[by_cache]) == 0)
    last_use = np.full(count, -1)
    last_use[by_cache[1:][again]] = by_cache[:-1][again]
    last_write = np.concatenate(([-1], np.maximum.accumulate(np.where(pieces.writes, every, -1))[:-1]))
    last_write[piece[last_write] != piece] = -1
    footprint = np.bincount(cache, pieces.size * (last_use < 0))

    moment = np.unique(pieces.time, return_inverse=True)[1]
    moments = moment.max() + 1
    # An operation that reads and writes one piece touches it once.
    twice = (last_use >= 0) & (moment[last_use] == moment) & (pieces.rank[last_use] == pieces.rank)
    stamps, stamp = np.unique(cache * moments + moment, return_inverse=True)
    touched = np.concatenate(([0], np.cumsum(np.bincount(stamp, pieces.size * ~twice))))

    ages: list[float] = []

    def left(since: np.ndarray) -> np.ndarray:
        """The share that the cache of an earlier access still holds."""
        theirs = np.where(since >= 0, cache[since], cache)
        between = touched[np.searchsorted(stamps, theirs * moments + moment)] - touched[stamp[since]]
        age = np.where(since >= 0, np.minimum(between, footprint[theirs]), footprint[theirs])
        ages.append(float(np.minimum(age / room, 2) @ (pieces.size * (growth * footprint[theirs] > room))))
        return np.clip(2 - age / room, 0, 1)

    own = left(last_use) * (last_use >= last_write)
    own[twice] = own[last_use[twice]]
    writers = left(last_write) * (last_write >= 0)
    writers[twice] = writers[last_use[twice]]
    return own, writers, sum(ages)
