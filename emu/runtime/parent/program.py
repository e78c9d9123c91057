"""Lays a proved schedule out in each node's memory, and inserts what its formats need."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from math import inf

import numpy as np

from emu.common.collector import without_collector
from emu.numerics.arithmetic import STATISTICS
from emu.planning.plan import Plan
from emu.runtime import steps
from emu.schedule import schedule as ops
from emu.schedule.narrowing import narrowed
from emu.transports.memory import aligned


class Program:
    """A plan that ranks can run. Ranks and nodes here are numbered as in its schedule."""

    def __init__(self, plan: Plan, switch_process: Callable[[int, int], int] | None = None) -> None:
        """`switch_process` gives a process' number for a rank of the cluster and a switch that it hosts."""
        assert plan.proof, "only a proved schedule may run"
        self.plan, self.proof, self.schedule, self.precision = plan, plan.proof, plan.schedule, plan.precision
        self.values = plan.proof.values(plan.precision)
        schedule, precision = self.schedule, self.precision
        self.sizes = [0] * schedule.layout.nodes  # of each node's region
        self._node_of = schedule.layout.node_of.tolist()
        widths = [
            8 if at in schedule.statistics else precision.work_bytes for at in range(len(schedule.buffers))
        ]
        self._widths = np.array([*widths, 0])  # the last is for operations without a buffer
        offsets = [self._reserve(b.node, b.count * w) for b, w in zip(schedule.buffers, widths, strict=True)]
        self._offsets = np.array([*offsets, 0])
        size = schedule.elements * precision.item_bytes
        starts = [self._reserve(node, size) for node in self._node_of] if precision.converts else offsets
        self.tensors = [slice(start, start + size) for start in starts[: schedule.layout.ranks]]
        self._coded = np.zeros(len(schedule), bool)  # messages that a socket carries in the wire's format
        if precision.recodes:
            self._coded = narrowed(schedule, precision.wire_across).message & schedule.crosses
        self._kept: dict[tuple[int, int, int], int] = {}  # (node, value, index) -> its encoded bytes
        self._appended: dict[int, list[tuple[int, ...]]] = {}  # by send: encodings that follow its values
        if precision.blockwise:
            self._keep_encodings()
            self._fetch_encodings_from_switches()
        appended = sum(size for blocks in self._appended.values() for *_, size, _ in blocks)
        self.socket_bytes = int(plan.costs.payload.sum()) + appended
        self._process = plan.costs.rank.copy()  # that does each operation
        self._switches: dict[int, dict[int, list[int]]] = {}  # by rank, as its part has them
        for op in np.flatnonzero(schedule.at_switch & np.roll(schedule.ends_lane, 1)).tolist():
            assert switch_process
            rank, stop = int(schedule.rank[op]), op + int(schedule.ends_lane[op:].argmax()) + 1
            self._process[op:stop] = number = switch_process(int(plan.costs.rank[op]), int(schedule.nic[op]))
            self._switches.setdefault(rank, {}).setdefault(number, []).append(
                op - int(schedule.first_op[rank])
            )
        self._integers, self._floats = self._tables()

    def _reserve(self, node: int, size: int) -> int:
        offset = self.sizes[node]
        self.sizes[node] += aligned(size)
        return offset

    def _keep_encodings(self) -> None:
        """Block formats do not survive a second encoding, so a node keeps the bytes that it will send."""
        sends = self.schedule.network_sends
        for op in sends[self._coded[sends]].tolist():
            node = self._node_of[self.schedule.rank[op]]
            for _, length, value, index in self._cut(op):
                if (node, value, index) not in self._kept:
                    self._kept[node, value, index] = self._reserve(node, self.precision.wire_bytes(length))

    def _fetch_encodings_from_switches(self) -> None:
        """A node's own switch sends exact values. Where it made them, only it has their encodings."""
        schedule, sends = self.schedule, self.schedule.network_sends
        reductions = np.flatnonzero(
            schedule.at_switch & np.isin(schedule.kind, (ops.RECEIVE_REDUCE, ops.REDUCE))
        )
        made = {
            (schedule.rank[op], value)
            for op in reductions.tolist()
            for _, _, value, *_ in self.proof.trace.pieces[op]
        }
        for op in sends[schedule.at_switch[sends] & ~self._coded[sends]].tolist():
            rank = schedule.rank[op]
            self._appended[op] = [
                (0, 0, self.precision.wire_bytes(length), self._kept[self._node_of[rank], value, index])
                for _, length, value, index in self._cut(op)
                if (rank, value) in made and (self._node_of[rank], value, index) in self._kept
            ]

    def _cut(self, send: int) -> Iterator[tuple[int, int, int, int]]:
        for offset, length, value, index, _ in self.proof.trace.pieces[send]:
            for start, stop in self.proof.between_cuts(index, index + length):
                yield offset + start - index, stop - start, value, start

    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        schedule, costs, precision = self.schedule, self.plan.costs, self.precision
        kind, match, crosses, sends = schedule.kind, schedule.match, schedule.crosses, schedule.network_sends
        width = self._widths[schedule.buffer]
        size = schedule.count * width
        target = self._offsets[schedule.buffer] + schedule.start * width
        source = self._offsets[schedule.source] + schedule.source_start * width

        action = np.full(len(kind), steps.NOTHING)
        action[(kind == ops.COPY) | (kind == ops.RECEIVE)] = steps.COPY
        action[(kind == ops.REDUCE) | (kind == ops.RECEIVE_REDUCE)] = steps.COMBINE
        action[(kind == ops.RECEIVE_REDUCE) & schedule.on_statistics] = steps.ADD_STATISTICS
        action[kind == ops.MEASURE] = steps.MEASURE
        action[(kind == ops.LOAD) & (size > 0) & (precision.converts or precision.recodes)] = steps.LOAD
        action[(kind == ops.END) & (size > 0) & precision.converts] = steps.STORE
        action[sends] = np.where(self.proof.snapshot[sends], steps.SNAPSHOT, steps.LEND)
        action[sends[self._coded[sends]]] = steps.FORWARD if precision.blockwise else steps.ENCODE
        action[list(self._appended)] = steps.FORWARD
        for op in np.flatnonzero((kind == ops.SEND) & ~crosses & self.proof.snapshot).tolist():
            action[op], source[op] = steps.COPY, target[op]
            target[op] = self._reserve(self._node_of[schedule.rank[op]], int(size[op]))
        receives = np.flatnonzero((kind == ops.RECEIVE) | (kind == ops.RECEIVE_REDUCE))
        source[receives] = np.where(crosses[receives], steps.FROM_MESSAGE, target[match[receives]])
        source[receives[self._coded[receives]]] = steps.FROM_CODED_MESSAGE

        peer = np.where(match >= 0, self._process[match], costs.rank)
        partner = match - schedule.first_op[schedule.peer]
        message, link_bytes, latency = np.full(len(kind), -1), np.zeros(len(kind)), np.zeros(len(kind))
        if costs.local_latency is not None:
            latency += costs.local_latency
        message[sends], link_bytes[sends], latency[sends] = range(len(sends)), costs.link_bytes, costs.latency
        integers = (costs.role, schedule.ends_lane, peer, partner, action, target, source, size, message)
        floats = (costs.seconds, costs.memory, link_bytes, latency)
        return np.stack(integers, axis=1, dtype=np.int64), np.stack(floats, axis=1)

    def part(self, rank: int) -> steps.Part:
        schedule, trace, complete = self.schedule, self.proof.trace, self.values.complete
        first, stop = schedule.first_op[rank : rank + 2].tolist()
        integers, node = self._integers[first:stop], self._node_of[rank]
        pieces, settles, blocks = (dict[int, list[tuple[int, ...]]]() for _ in range(3))
        with without_collector():
            for step, (action, source) in enumerate(integers[:, [4, 6]].tolist()):
                op = first + step
                if action in (steps.COMBINE, steps.STORE):
                    pieces[step] = [(*piece, complete[piece[2]]) for piece in trace.pieces[op]]
                if action in (steps.COMBINE, steps.LOAD) and self.precision.recodes:
                    settles[step] = list(self._settles(op, node))
                if self.precision.blockwise and self._coded[op]:
                    blocks[step] = [
                        (
                            offset,
                            length,
                            self.precision.wire_bytes(length),
                            self._kept.get((node, value, at), -1),
                        )
                        for offset, length, value, at in self._cut(
                            op if source >= 0 else int(schedule.match[op])
                        )
                    ]
                elif op in self._appended:
                    blocks[step] = [(0, 0, integers[step, 7], integers[step, 5]), *self._appended[op]]
                elif self._appended and (appended := self._appended.get(schedule.match[op])):
                    blocks[step] = appended
        statistics = int(self._offsets[schedule.statistics[rank]]) if schedule.statistics else 0
        goal, item = schedule.goal, self.precision.item_bytes
        uneven = goal.collective.transposes and goal.counts is not None
        return steps.Part(
            *(integers, self._floats[first:stop], pieces, settles, blocks, self.precision, goal.ranks, rank),
            *(
                self.tensors[rank],
                self.bytes_of(rank, goal.given(rank)),
                self.bytes_of(rank, goal.kept(rank)),
            ),
            statistics=slice(statistics, statistics + (8 * STATISTICS if schedule.statistics else 0)),
            arrivals=(goal.matrix[:, rank] * item).tolist() if uneven else [],
            switches=self._switches.get(rank, {}),
        )

    def bytes_of(self, rank: int, elements: range) -> slice:
        """Where these elements of a rank's vector lie in its node's region."""
        start, item = self.tensors[rank].start, self.precision.item_bytes
        return slice(start + elements.start * item, start + elements.stop * item)

    def _settles(self, op: int, node: int) -> Iterator[tuple[int, int, int, int, int]]:
        """The parts of what `op` creates that cross the wire anywhere: they are rounded at birth."""
        for offset, length, value, index, _ in self.proof.trace.pieces[op]:
            ranges = self.values.crossings.get(value, [])
            at = max(bisect_right(ranges, (index, inf)) - 1, 0)
            while at < len(ranges) and ranges[at][0] < index + length:
                start, stop = max(ranges[at][0], index), min(ranges[at][1], index + length)
                if start < stop:
                    yield (
                        offset + start - index,
                        stop - start,
                        value,
                        start,
                        self._kept.get((node, value, start), -1),
                    )
                at += 1
