"""All checks of a schedule, and what they teach the runtime."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from emu.checker.cells import cut
from emu.checker.goals import check_outputs
from emu.checker.ordering import check_pairs, find_order
from emu.checker.races import check_races, snapshots
from emu.checker.reach import check_reach
from emu.checker.tracing import INDEX, LENGTH, SWAPPED, VALUE, Trace, trace
from emu.common.collector import without_collector
from emu.numerics.precision import Precision
from emu.numerics.values import Output, Values
from emu.schedule.narrowing import narrowed
from emu.schedule.schedule import COPY, LOAD, RECEIVE_REDUCE, REDUCE, SEND, Schedule


@dataclass(frozen=True, eq=False)
class Proof:
    """Every rank ends with what the goal wants of it, in any run, with no deadlock and no race."""

    schedule: Schedule
    trace: Trace
    outputs: list[Output]
    _order: np.ndarray
    _overwrites: np.ndarray
    _wire_across: str

    @cached_property
    def snapshot(self) -> np.ndarray:
        """The sends whose view may be overwritten before the receiver has read it. Only real ranks ask."""
        return snapshots(self.schedule, self._order, self._overwrites)

    @cached_property
    def cuts(self) -> list[int]:
        """Every index at which some message, reduction or output begins or ends."""
        counted = np.isin(self.schedule.kind, (SEND, RECEIVE_REDUCE, REDUCE, LOAD))
        if self._wire_across != "node":
            counted |= narrowed(self.schedule, self._wire_across).anyhow
        rows = self.trace.pieces.of(np.flatnonzero(counted))
        cuts = {0, *np.unique(np.append(rows[:, INDEX], rows[:, INDEX] + rows[:, LENGTH])).tolist()}
        stride = _stride(self.schedule)
        for runs in (runs for output in self.outputs for runs in output.held):
            for start, stop, value, index in runs:
                cuts.update((index + value * stride, index + value * stride + stop - start))
        return sorted(cuts)

    def between_cuts(self, start: int, stop: int) -> list[tuple[int, int]]:
        cuts = self.cuts
        return list(pairwise(cuts[bisect_left(cuts, start) : bisect_left(cuts, stop) + 1]))

    @property
    def same_order_everywhere(self) -> bool:
        """Whether ranks that share a result combine it in one order. If not, their floats can differ."""
        return all(len(output.held) == 1 for output in self.outputs)

    def values(self, precision: Precision) -> Values:
        schedule, graph = self.schedule, self.trace.graph
        with without_collector():
            return Values(
                schedule.layout.ranks,
                graph.left.tolist(),
                graph.right.tolist(),
                (graph.terms == schedule.layout.ranks).tolist(),
                self._crossings(precision.blockwise) if precision.recodes else {},
                self.outputs,
                self.cuts if precision.recodes else [],
                schedule.goal.collective.reduces,
                _stride(schedule),
            )

    def _narrowed_runs(self) -> np.ndarray:
        """A row of value, index and length for each run that travels in the wire's format."""
        kind, pieces, graph = self.schedule.kind, self.trace.pieces, self.trace.graph
        message, source, target = narrowed(self.schedule, self._wire_across)
        whole = (message & (kind == SEND)) | (source & (kind == COPY)) | target
        runs = [pieces.of(np.flatnonzero(whole))]
        # A reduction's pieces are its results. It also reads an operand from each view that is far.
        for far, left_if_swapped in ((source, True), (target, False)):
            rows = pieces.of(np.flatnonzero(far & (kind == REDUCE)))
            is_left, result = (rows[:, SWAPPED] == 1) == left_if_swapped, rows[:, VALUE]
            rows[:, VALUE] = np.where(is_left, graph.left[result], graph.right[result])
            runs.append(rows)
        return np.concatenate(runs)[:, [VALUE, INDEX, LENGTH]]

    def _crossings(self, blockwise: bool) -> dict[int, list[tuple[int, int]]]:
        rows = self._narrowed_runs()
        rows = rows[np.lexsort(rows.T[::-1])]
        crossings: dict[int, list[tuple[int, int]]] = {}
        for value, start, length in rows[np.diff(rows, axis=0, prepend=-1).any(axis=1)].tolist():
            ranges = crossings.setdefault(value, [])
            if ranges and start <= ranges[-1][1]:
                ranges[-1] = (ranges[-1][0], max(start + length, ranges[-1][1]))
            else:
                ranges.append((start, start + length))
        if not blockwise:
            return crossings
        return {
            value: [c for r in ranges for c in self.between_cuts(*r)] for value, ranges in crossings.items()
        }


def prove(schedule: Schedule, wire_across: str = "node") -> Proof:
    """Raise CheckError, naming the rank, the elements and the algorithm's line, unless it is right."""
    with without_collector():
        check_reach(schedule)
        check_pairs(schedule)
        order, cells = find_order(schedule), cut(schedule)
        # Races come first: a value read in a race is only what one possible run would see.
        overwrites = check_races(schedule, order, cells)
        traced = trace(schedule, order, cells)
        outputs = check_outputs(schedule, order, traced)
    if stride := _stride(schedule):
        table = traced.pieces.table
        table[:, INDEX] += table[:, VALUE] * stride
    return Proof(schedule, traced, outputs, order, overwrites, wire_across)


def _stride(schedule: Schedule) -> int:
    """Each sender of an all-to-all gets indices of its own, so that its blocks cut no other sender's."""
    return schedule.goal.elements if schedule.goal.collective.transposes else 0
