"""Works out from a schedule where each operation finds its data: in whose memory, and in which cache."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from emu.common.compiling import run_compiled
from emu.machine.model import Machine
from emu.schedule import schedule as ops
from emu.schedule.schedule import Schedule
from emu.timing import caches
from emu.timing.compiled import note_work
from emu.timing.logical_clock import tick

EIGHTHS = 8  # shares are rounded to these, so that a schedule has few different flows
READ, WRITTEN = 0, 1
_STEPS_AN_OPERATION = 16  # of these loops, that take as long as the timer does for one operation


class Locality(NamedTuple):
    """A column for each operation. The first three have a row for the view read and one for that written."""

    home: np.ndarray  # the innermost part that the view's memory belongs to
    cached: np.ndarray  # how many eighths of it some cache holds
    near: np.ndarray  # how many the rank's own outermost cache holds
    served: np.ndarray  # a row for each level with a cache: the eighths, of both views, that it serves
    ages: tuple[float, ...] = ()  # for each such level, as `ages` gives them


class _Views(NamedTuple):
    """Those that operations read and write, in the order of time. Buffers are cut wherever one ends."""

    which: np.ndarray  # side * operations + operation
    table: np.ndarray  # as `Touches.views`
    cuts: np.ndarray  # where the pieces begin, with the buffers laid end to end
    touches: int  # of pieces, by all views together


# A calibration prices one schedule at many rates, and none of this depends on a rate.
_known: WeakKeyDictionary[Schedule, tuple[object, Locality]] = WeakKeyDictionary()


def locality(schedule: Schedule, machine: Machine, element_bytes: float) -> Locality:
    given = element_bytes, [level.cache_size for level in machine.inside.levels]
    if schedule not in _known or _known[schedule][0] != given:
        _known[schedule] = given, _work_out(schedule, machine, element_bytes)
    return _known[schedule][1]


def ages(schedule: Schedule) -> tuple[float, ...]:
    """For each level of caches that the whole call overflows: how old all data is when it is touched.

    The schedule must have been priced.
    """
    return _known[schedule][1].ages if schedule in _known else ()


def _work_out(schedule: Schedule, machine: Machine, element_bytes: float) -> Locality:
    part, levels = schedule.layout.places.part.astype(np.int32), machine.inside.caches
    buffer, takes = _buffers(schedule)
    owner = np.array([*(each.owner for each in schedule.buffers), -1], np.int32)
    home_of, own = np.where(owner >= 0, part[owner], -1), part[schedule.rank]
    home = home_of[buffer]
    np.copyto(home, own, where=home < 0)
    shared = np.append(owner[:-1] < 0, False)[buffer]
    fetches = np.flatnonzero(schedule.in_domain & (schedule.kind != ops.SEND))  # from another node's memory
    buffer[READ, fetches], shared[READ, fetches] = -1, False
    home[READ, fetches] = home[READ, schedule.match[fetches]]
    cached, near = np.zeros((2, 2, len(schedule)), np.int8)
    served = np.zeros((len(levels), len(schedule)), np.int8)
    if not (levels or shared.any()) or not np.any(buffer >= 0):
        return Locality(home, cached, near, served)
    views = _cut(schedule, buffer if levels else np.where(shared, buffer, -1), takes)
    if shared.any():
        home[shared] = part[_first_writers(views, schedule)][shared]

    rounds = max((loop.rounds for loop in schedule.loops), default=1)
    growth, ages = rounds / max(rounds - schedule.skipped, 1), []
    count = schedule.count.take(views.which, mode="wrap")
    for row, at in reversed(list(enumerate(levels))):  # the innermost cache serves what it can
        level = machine.inside.levels[at]
        room = (level.cache_size or 0) / element_bytes
        elements, age = _in_cache(views, schedule.layout.part_of(level.name), room, growth)
        ages.append(age)
        eighths = np.zeros((2, buffer.size), np.int8)
        for kind in (caches.OWN, caches.EITHER):
            eighths[kind, views.which] = np.rint(EIGHTHS * elements[:, kind] / count).astype(np.int8)
        in_own, in_either = eighths.reshape(2, 2, -1)
        # Another part's data comes from its outermost cache.
        held = np.maximum(cached, in_own if row else in_either)
        served[row], cached[:], near[:] = (held - cached).sum(axis=0), held, np.maximum(near, in_own)
    return Locality(home, cached, near, served, tuple(ages))


def _buffers(schedule: Schedule) -> tuple[np.ndarray, np.ndarray]:
    """The buffer, or -1, that each operation reads, and the one it writes; and the receives inside nodes.

    An operation with only one view, such as a send or a receive between nodes, has it in both rows.
    """
    kind, inside = schedule.kind, ~schedule.crosses
    # Inside a node it is the receiver that reads a message.
    idle = (schedule.count == 0) | ((kind == ops.SEND) & inside)
    if schedule.uses_switches:
        idle |= schedule.at_switch
    buffer = np.stack([np.where(schedule.source >= 0, schedule.source, schedule.buffer), schedule.buffer])
    takes = np.flatnonzero(schedule.receives & inside & (schedule.match >= 0))
    buffer[READ, takes] = schedule.buffer[schedule.match[takes]]
    np.copyto(buffer, -1, where=idle)
    return buffer, takes


def _logical_times(schedule: Schedule) -> np.ndarray:
    """When each operation would start if it took as long as its view has elements."""
    length = np.where(schedule.buffer >= 0, schedule.count, 0) + 1
    waits = schedule.receives | (schedule.kind == ops.WAIT)
    time, ready = np.full(len(schedule), -1), np.flatnonzero(np.roll(schedule.ends_lane, 1))
    _run(tick, len(schedule), schedule.ends_lane, schedule.match, waits, length, time, ready, len(ready))
    return time


def _cut(schedule: Schedule, buffer: np.ndarray, takes: np.ndarray) -> _Views:
    start = np.stack([np.where(schedule.source >= 0, schedule.source_start, schedule.start), schedule.start])
    start[READ, takes] = schedule.start[schedule.match[takes]]
    stop, lengths = start + schedule.count, np.zeros(len(schedule.buffers) + 1, np.int64)
    np.maximum.at(lengths, buffer.ravel(), stop.ravel())
    offset, used = (np.cumsum(lengths) - lengths)[buffer], buffer >= 0
    first, stop = (start + offset)[used], (stop + offset)[used]
    cuts = _in_order(np.concatenate((_in_order(first), _in_order(stop))))
    writes = np.stack([np.zeros(len(schedule), bool), ~schedule.of_kinds(ops.SEND, ops.MEASURE, ops.END)])
    table = np.empty((len(first), 5), np.int32)
    table[:, caches.FIRST], table[:, caches.STOP] = np.searchsorted(cuts, first), np.searchsorted(cuts, stop)
    table[:, caches.RANK] = np.broadcast_to(schedule.rank, used.shape)[used]
    table[:, caches.WRITES] = writes[used]
    touches = int(table[:, caches.STOP].sum() - table[:, caches.FIRST].sum())
    times = np.broadcast_to(_logical_times(schedule), used.shape)[used]
    order = np.argsort(times, kind="stable")
    table, times = table.take(order, axis=0), times[order]
    table[:, caches.TIME] = np.cumsum(np.append(True, times[1:] != times[:-1]))  # only their order matters
    return _Views(np.flatnonzero(used)[order], table, cuts, touches)


def _in_order(numbers: np.ndarray) -> np.ndarray:
    """Each once. `np.unique` takes several times as long."""
    numbers = np.sort(numbers)
    return numbers[np.append(True, numbers[1:] != numbers[:-1])]


def _first_writers(views: _Views, schedule: Schedule) -> np.ndarray:
    """For each view, the rank that first writes its middle: that is where shared memory comes to lie."""
    writer = np.full(len(views.cuts), -1)
    _run(caches.find_first_writers, views.touches, views.table, writer)
    first, stop = views.cuts[views.table[:, caches.FIRST]], views.cuts[views.table[:, caches.STOP]]
    found = writer[np.searchsorted(views.cuts, first + (stop - first) // 2, "right") - 1]
    ranks = np.stack([schedule.rank] * 2)
    ranks.flat[views.which[found >= 0]] = found[found >= 0]
    return ranks


def _in_cache(views: _Views, cache_of: np.ndarray, room: float, growth: float) -> tuple[np.ndarray, float]:
    """As `Touches.held`, and the sum of the ages."""
    piece, cache = np.zeros((len(views.cuts), 4), np.int64), np.zeros((cache_of.max() + 1, 4), np.int64)
    piece[:, caches.USES] = cache[:, caches.LATEST] = -1
    uses = min(views.touches, len(piece) * len(cache))  # those that are never filled take no memory
    touches = caches.Touches(
        views=views.table,
        held=np.empty((len(views.table), 2)),
        size=np.diff(views.cuts),
        piece=piece,
        use=np.empty((uses, 6), np.int64),
        share=np.empty((uses, 2)),
        cache_of=cache_of.astype(np.int64),
        cache=cache,
    )
    _run(caches.count_footprints, views.touches, touches)
    return touches.held, _run(caches.follow, 4 * views.touches, touches, float(room), float(growth))


def _run(loop: Callable[..., Any], steps: int, *arguments: Any) -> Any:
    """Compiled, once the process has work enough."""

    def plain(argument: Any) -> Any:
        if isinstance(argument, caches.Touches):
            return caches.Touches(*map(plain, argument))
        return argument.data if isinstance(argument, np.ndarray) else argument

    if note_work(steps // _STEPS_AN_OPERATION):
        return run_compiled(loop, *arguments)
    return loop(*map(plain, arguments))
