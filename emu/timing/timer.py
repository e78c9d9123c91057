"""The resumable timer: add calls, start their ranks, advance, change a rate, drop what has finished."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from math import inf
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from emu.machine.model import Machine
from emu.machine.routes import Routes
from emu.timing import compiled, events
from emu.timing.costs import Costs
from emu.timing.events import Tables, heap
from emu.timing.events.lanes import PAUSED
from emu.timing.events.links import touch
from emu.timing.tables import call_columns, empty_tables, lengthened, rolled_columns

_KEPT_OPERATIONS = 20_000  # the rows of a call up to this size are kept, ready for its next time,
_PLACES = 8  # with the way to each of so many places in the tables
# A call's operations, its messages and its lanes all take rows from the same first one on.
_CALL_TABLES = Tables._fields[: Tables._fields.index("lap")]
_LANE_TABLES = _CALL_TABLES[_CALL_TABLES.index("flow") :]


class _Columns(NamedTuple):
    """What a call brings to the tables, as if it began at row 0."""

    by_name: dict[str, np.ndarray]
    copies: dict[
        int, list[tuple[memoryview, memoryview]]
    ]  # by first row: the bytes to fill, and their source


@dataclass(eq=False, slots=True)
class TimedCall:
    """One call in the timer. Ranks here are numbered as in its schedule."""

    costs: Costs
    rows: slice
    latency: np.ndarray  # of each message between nodes, jitter included


class Timer:
    """Times any number of calls that share one cluster."""

    def __init__(self, machine: Machine, now: float = 0.0, pools: bool = True) -> None:
        """`pools` make crowded links quick to share, but round in another way."""
        self._machine = machine
        self._arrays = empty_tables(machine, now, pools)
        self._calls: dict[int, TimedCall] = {}  # by their first rows
        self._gaps = [(0, 2**62)]  # the free rows, in order
        self._kept: WeakKeyDictionary[Costs, _Columns] = WeakKeyDictionary()
        self._flow_count = self._hop_count = 0
        self._flows: dict[bytes, int] = {}
        self._unlisted: Costs | None = None  # the first call, whose flows are listed only if a second comes
        self._paused: dict[int, float] = {}
        self._loops = compiled.INTERPRETED
        self._borrowing = False  # whether the tables are still the first call's own columns
        self._copied: tuple[int, object] = (0, None)  # the latest call's first row, and its columns
        self.now = now
        self._use()

    @property
    def idle(self) -> bool:
        """Whether nothing will move until a rank starts or a rate changes."""
        t = self._plain
        return not t.count[events.CHANGES] and (not t.count[events.HEAP_SIZE] or t.heap_time[0] == inf)

    def add(self, costs: Costs, jitter: np.ndarray | None = None) -> TimedCall:
        """Enter a call. None of its ranks moves until it is started."""
        rows = self._take_rows(costs.laps.rows if costs.schedule.rolled else len(costs.role))
        kept = self._kept.get(costs)
        if kept and jitter is None and (copies := kept.copies.get(rows.start)):
            for target, source in copies:
                target[:] = source
            self._copied, columns = (0, None), kept.by_name
        else:
            columns = self._enter(costs, kept, rows, jitter)
        if self._loops is compiled.INTERPRETED and compiled.note_work(costs.effort):
            self._loops = compiled.loops(self._arrays)
            self._use()
        self._calls[rows.start] = call = TimedCall(costs, rows, columns["latency"])
        return call

    def _enter(
        self, costs: Costs, kept: _Columns | None, rows: slice, jitter: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        columns = kept.by_name if kept else self._columns(costs)
        if not kept and rows.stop - rows.start <= _KEPT_OPERATIONS:
            self._kept[costs] = _Columns(columns, {})
        if jitter is not None:
            columns = columns | {"latency": costs.latency + jitter}
        if len(self._arrays.role):
            assert not (costs.schedule.rolled or len(self._arrays.lap)), "a rolled call is timed alone"
            self._copy(columns, rows)
        else:
            self._borrow(rolled_columns(costs, columns) if costs.schedule.rolled else columns, rows)
        self._arrays.when[rows] = self._arrays.held_by[rows] = -1
        if kept and jitter is None and len(kept.copies) < _PLACES:
            kept.copies[rows.start] = self._copies(columns, rows)
        return columns

    def _copies(self, columns: dict[str, np.ndarray], rows: slice) -> list[tuple[memoryview, memoryview]]:
        """What puts the call that has just been entered at the same rows again, in a tenth of the time."""
        t, first = self._arrays, rows.start
        lanes = t.lane[first : first + len(columns["lane"])]
        sources = columns | {
            "lane": lanes.copy(),
            "when": t.when[rows].copy(),
            "held_by": t.held_by[rows].copy(),
        }
        return [
            (getattr(t, name)[first : first + len(source)].data.cast("B"), source.data.cast("B"))
            for name, source in sources.items()
            if len(source)
        ]

    def _columns(self, costs: Costs) -> dict[str, np.ndarray]:
        columns, types = call_columns(costs, self._flows_of(costs)), self._arrays._asdict()
        return {name: np.ascontiguousarray(column, types[name].dtype) for name, column in columns.items()}

    def _borrow(self, columns: dict[str, np.ndarray], rows: slice) -> None:
        """Most timers see one call only, and a copy of it would double a large prediction's memory."""
        t, lanes = self._arrays, columns["lane"].copy()
        results = {"when": lengthened(t.when, rows.stop), "held_by": lengthened(t.held_by, rows.stop)}
        scratch = {name: lengthened(getattr(t, name), len(lanes)) for name in _LANE_TABLES}
        self._use(**columns | results | scratch | {"lane": lanes})
        self._borrowing = True

    def _copy(self, columns: dict[str, np.ndarray], rows: slice) -> None:
        first, lanes = rows.start, columns["lane"]
        if self._copied[0] != first or self._copied[1] is not columns:  # else the rows still hold this call
            self._grow(_CALL_TABLES, max(rows.stop, len(self._arrays.role) + self._borrowing))
            self._borrowing, self._copied = False, (first, columns)
            for name, column in columns.items():
                getattr(self._arrays, name)[first : first + len(column)] = column
        self._arrays.lane[first : first + len(lanes)] = lanes
        if first:
            self._arrays.lane[first : first + len(lanes), : events.BASE + 1] += first

    def start(self, call: TimedCall, rank: int, time: float) -> None:
        """One rank enters the call, at a time that is not past."""
        first = call.costs.schedule.first_op.item(rank)
        self._arrive(self._tables, call.rows.start, first, 0, time if time > self.now else self.now)

    def advance(self, until: float = inf) -> tuple[TimedCall, int] | None:
        """Run until a rank finishes a call, and say which; or up to `until`; or until nothing can move."""
        while (lane := self._advance(self._tables, until, True)) == PAUSED:
            pass
        self.now = self._now[0]
        if lane < 0:
            return None
        first = self._lane[lane, events.BASE]
        call = self._calls[first]
        return call, call.costs.schedule.rank.item(self._lane[lane, events.LAST] - first)

    def run(self, until: float = inf) -> None:
        """As `advance`, without stopping for ranks that finish."""
        while self._advance(self._tables, until, False) == PAUSED:
            pass
        self.now = self._now[0]

    def times(self, call: TimedCall) -> np.ndarray:
        """For each operation, the moments that `events` names; -1 where it has not come so far."""
        return self._arrays.when[call.rows]

    def held_by(self, call: TimedCall) -> np.ndarray:
        """For each operation's work, and for its message: which of `machine.keys` held it back, or -1."""
        return self._arrays.held_by[call.rows]

    def drop(self, call: TimedCall) -> None:
        """Free the rows of a call that has finished."""
        start, stop, gaps = call.rows.start, call.rows.stop, self._gaps
        del self._calls[start]
        at = bisect_left(gaps, (start,))
        if gaps[at][0] == stop:
            stop = gaps.pop(at)[1]
        if at and gaps[at - 1][1] == start:
            start = gaps.pop(at := at - 1)[0]
        gaps.insert(at, (start, stop))

    def set_capacity(self, link: int, capacity: float) -> None:
        self._plain.room[link, events.CAPACITY] = capacity
        touch(self._plain, link)

    def set_speed(self, rank: int, speed: float) -> None:
        """Make a rank's core run at `speed` times its own rate, the operation that it is in included."""
        t = self._plain
        before, t.speed[rank] = t.speed[rank], speed
        core = self._machine.first_core + rank
        self.set_capacity(core, float(self._machine.capacity[core]) * speed)
        lane = t.core[rank, events.HEAD]
        if lane < 0 or t.lane[lane, events.STAGE] != events.WORKING:
            return
        if before > 0:
            left = (t.heap_time[t.lane[lane, events.HEAP_AT]] - self.now) * before
        else:
            left = self._paused.pop(rank, t.seconds[t.lane[lane, events.AT]])
        if speed == 0:
            self._paused[rank] = left
        heap.schedule(t, lane, self.now + left / speed if speed > 0 else inf)

    def _take_rows(self, count: int) -> slice:
        """The first that are free."""
        gaps, at = self._gaps, 0
        while gaps[at][1] - gaps[at][0] < count:
            at += 1
        start, stop = gaps[at]
        if start + count < stop:
            gaps[at] = (start + count, stop)
        else:
            del gaps[at]
        return slice(start, start + count)

    def _flows_of(self, costs: Costs) -> np.ndarray | None:
        """Our number for each of a call's flows, or None if its own will do.

        Calls share the flows that they have in common, so that a pair's messages queue in order.
        """
        before = self._flow_count
        if not len(costs.routes):
            return None
        if not before:
            self._unlisted = costs
            self._add_flows(costs.lumps.routes if costs.lumps else costs.shared_routes)
            return None
        known = self._flows
        if self._unlisted:
            known.update((key, flow) for flow, key in enumerate(self._unlisted.flow_keys()))
            self._unlisted = None
        flows = np.array([known.setdefault(key, len(known)) for key in costs.flow_keys()], np.int64)
        if len(known) > before:
            self._add_flows(costs.shared_routes.take(np.flatnonzero(flows >= before)))
        return flows

    def _add_flows(self, routes: Routes) -> None:
        flows = slice(self._flow_count, self._flow_count + len(routes))
        hops = slice(self._hop_count, self._hop_count + len(routes.resource))
        self._flow_count, self._hop_count = flows.stop, hops.stop
        self._grow(("last_in_line",), flows.stop)
        self._grow(("hop", "weight"), hops.stop)
        self._arrays.last_in_line[flows] = -1
        if (missing := np.diff(routes.first).max() + 1 - len(self._arrays.vacant)) > 0:
            self._use(vacant=np.append(self._arrays.vacant, np.full(missing, -1, np.int32)))
        if not flows.start:  # they are only read, so the first call's own will do
            self._use(route_first=routes.first, route_link=routes.resource, route_weight=routes.weight)
            return
        self._grow(("route_first",), flows.stop + 1)
        self._grow(("route_link", "route_weight"), hops.stop)
        t = self._arrays
        t.route_first[flows.start + 1 : flows.stop + 1] = hops.start + routes.first[1:]
        t.route_link[hops], t.route_weight[hops] = routes.resource, routes.weight

    def _grow(self, names: tuple[str, ...], rows: int) -> None:
        """Make room for this many rows in these tables."""
        have = len(getattr(self._arrays, names[0]))
        if rows > have:
            self._use(
                **{name: lengthened(getattr(self._arrays, name), max(rows, 2 * have)) for name in names}
            )

    def _use(self, **tables: np.ndarray) -> None:
        self._arrays = self._arrays._replace(**tables)
        self._plain = compiled.plain(self._arrays)
        self._now, self._lane = self._plain.now, self._plain.lane
        self._advance, self._arrive, prepare = self._loops
        self._tables = prepare(self._arrays)
        for kept in self._kept.values() if "role" in tables else ():
            kept.copies.clear()
