"""Runs a schedule on symbols: which inputs each element holds, and combined in which order.

Every operation gets its pieces: the runs of its view that hold one value at consecutive indices. Memory only
remembers which operation wrote each cell last, and a read looks into that operation's pieces.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emu.checker.cells import Cells
from emu.checker.looping import run
from emu.checker.ordering import fail
from emu.schedule.schedule import COPY, END, LOAD, RECEIVE, REDUCE, SEND, Schedule

# A piece: its offset in the view, its length, its value, its index in the inputs, and for a reduction
# whether the view's old value is the second operand.
OFFSET, LENGTH, VALUE, INDEX, SWAPPED = range(5)
PIECES, VALUES, OPERATION, FIRST_CELL, STOP_CELL = range(5)  # what `_State.counts` holds
FINE, FULL, UNWRITTEN = range(3)


class ValueGraph(NamedTuple):
    """Values 0 to P-1 are the ranks' inputs. The same operands give the same number on any rank."""

    left: np.ndarray
    right: np.ndarray  # the later of the two operands
    terms: np.ndarray  # how many inputs it holds, repeats included; P + 1 if more, or if it mixes elements
    born: np.ndarray  # the first operation that computes it
    mixed: np.ndarray  # if it mixes elements: 1 + the index of the one that came in. Otherwise 0.


@dataclass(frozen=True, eq=False)
class Pieces:
    """`pieces[op]` lists an operation's pieces. Operations with the same ones may share rows of the table."""

    table: np.ndarray
    first: np.ndarray  # by operation
    stop: np.ndarray

    def __getitem__(self, op: int) -> list[list[int]]:
        return self.table[self.first[op] : self.stop[op]].tolist()

    def of(self, ops: np.ndarray) -> np.ndarray:
        """The rows of many operations, one after another."""
        first, counts = self.first[ops], self.stop[ops] - self.first[ops]
        return self.table[np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())]


class Trace(NamedTuple):
    graph: ValueGraph
    pieces: Pieces


class _State(NamedTuple):
    table: np.ndarray
    first: np.ndarray
    stop: np.ndarray
    writer: np.ndarray  # by cell, or -1
    last_use: np.ndarray  # by value: the latest value that has it as its right operand, or 0
    use_before: np.ndarray  # by value: the one before it with the same right operand, or 0
    counts: np.ndarray


def trace(schedule: Schedule, order: np.ndarray, cells: Cells) -> Trace:
    ranks, operations = schedule.layout.ranks, len(schedule)
    room = 2 * operations + 64
    while True:  # memory that is never written costs nothing
        left, right, terms, born, last_use, use_before = np.zeros((6, ranks + room), np.int32)
        left[:ranks], right[:ranks], terms[:ranks] = -1, -1, 1
        graph = ValueGraph(left, right, terms, born, np.zeros(ranks + room, np.int64))
        first, stop = np.zeros((2, operations), np.int32)
        table, writer = np.empty((room, 5), np.int64), np.full(len(cells.edges), -1, np.int32)
        state = _State(table, first, stop, writer, last_use, use_before, np.array([0, ranks, 0, 0, 0]))
        columns = schedule.kind, schedule.buffer, schedule.match
        status = run(_trace, room // 2, order, *columns, ranks, cells, graph, state)
        if status != FULL:
            break
        room *= 4
    pieces, values, op, first_cell, stop_cell = state.counts.tolist()
    if status == UNWRITTEN:
        place = schedule.place(*cells.elements(first_cell, stop_cell))
        raise fail(schedule, op, f"unwritten memory: {schedule.describe(op)} reads {place}")
    return Trace(ValueGraph(*(column[:values] for column in graph)), Pieces(table[:pieces], first, stop))


def _trace(
    order: np.ndarray,
    kinds: np.ndarray,
    buffers: np.ndarray,
    match: np.ndarray,
    ranks: int,
    cells: Cells,
    graph: ValueGraph,
    state: _State,
) -> int:
    counts = state.counts
    for op in order:
        kind, first_cell, stop_cell = kinds[op], cells.first[op], cells.stop[op]
        if first_cell == stop_cell:
            continue
        counts[OPERATION], first, status = op, counts[PIECES], FINE
        same = -1  # an operation whose pieces are this one's too
        if kind == LOAD:
            status = _append(state, 0, cells.edges[stop_cell] - cells.edges[first_cell], buffers[op], 0)
        elif kind == RECEIVE:
            same = match[op]
        elif kind == SEND and _is_one_piece(cells, state, first_cell, stop_cell):
            same = state.writer[first_cell]
        else:
            if kind in (COPY, REDUCE):
                status = _read(cells, state, cells.source_first[op], cells.source_stop[op])
            own = counts[PIECES]
            if kind != COPY and status == FINE:
                status = _read(cells, state, first_cell, stop_cell)
            if kind not in (COPY, SEND, END) and status == FINE:
                incoming = first if kind == REDUCE else state.first[match[op]]
                status = _combine(graph, state, ranks, incoming, own, first)
        if status != FINE:
            return status
        state.first[op] = first if same < 0 else state.first[same]
        state.stop[op] = counts[PIECES] if same < 0 else state.stop[same]
        if kind != SEND:
            for cell in range(first_cell, stop_cell):
                state.writer[cell] = op
    return FINE


def _is_one_piece(cells: Cells, state: _State, first: int, stop: int) -> bool:
    """Whether these cells are just what one operation wrote, as one piece."""
    op = state.writer[first]
    if op < 0 or cells.first[op] != first or cells.stop[op] != stop or state.stop[op] - state.first[op] > 1:
        return False
    while first < stop and state.writer[first] == op:
        first += 1
    return first == stop


def _append(state: _State, offset: int, length: int, value: int, index: int) -> int:
    table, row = state.table, state.counts[PIECES]
    if row == len(table):
        return FULL
    table[row, OFFSET], table[row, LENGTH], table[row, VALUE] = offset, length, value
    table[row, INDEX], table[row, SWAPPED] = index, 0
    state.counts[PIECES] = row + 1
    return FINE


def _read(cells: Cells, state: _State, cell: int, stop_cell: int) -> int:
    """Append the pieces that a run of cells holds now, each as long as it can be."""
    table, origin = state.table, cells.edges[cell]
    last_value = next_index = -1
    while cell < stop_cell:
        op, first_cell = state.writer[cell], cell
        while cell < stop_cell and state.writer[cell] == op:
            cell += 1
        if op < 0:
            state.counts[FIRST_CELL], state.counts[STOP_CELL] = first_cell, cell
            return UNWRITTEN
        base = cells.edges[cells.first[op]]
        start, stop = cells.edges[first_cell] - base, cells.edges[cell] - base  # in the writer's view
        row, beyond = state.first[op], state.stop[op]
        while beyond - row > 1:
            middle = (row + beyond) // 2
            row, beyond = (middle, beyond) if table[middle, OFFSET] <= start else (row, middle)
        while start < stop:
            skipped = start - table[row, OFFSET]
            length = min(table[row, LENGTH] - skipped, stop - start)
            value, index = table[row, VALUE], table[row, INDEX] + skipped
            if value == last_value and index == next_index:
                table[state.counts[PIECES] - 1, LENGTH] += length
            elif _append(state, base + start - origin, length, value, index) == FULL:
                return FULL
            last_value, next_index, start, row = value, index + length, start + length, row + 1
    return FINE


def _combine(graph: ValueGraph, state: _State, ranks: int, incoming: int, own: int, first: int) -> int:
    """Reduce the pieces from row `incoming` on into the last ones, from row `own` on.

    The results replace the rows from `first` on, which were only read for this.
    """
    table, results, offset = state.table, state.counts[PIECES], 0
    while own < results:
        their_offset, my_offset = table[incoming, OFFSET], table[own, OFFSET]
        their_stop, my_stop = their_offset + table[incoming, LENGTH], my_offset + table[own, LENGTH]
        arrived, index = (
            table[incoming, INDEX] + offset - their_offset,
            table[own, INDEX] + offset - my_offset,
        )
        theirs, mine, stop = table[incoming, VALUE], table[own, VALUE], min(their_stop, my_stop)
        if _append(state, offset, stop - offset, 0, index) == FULL:
            return FULL
        row, mixed = state.counts[PIECES] - 1, 0 if arrived == index else arrived + 1
        table[row, VALUE] = _number(graph, state, ranks, min(theirs, mine), max(theirs, mine), mixed)
        table[row, SWAPPED] = theirs < mine
        offset, incoming, own = stop, incoming + (stop == their_stop), own + (stop == my_stop)
    for row in range(results, state.counts[PIECES]):
        for column in range(5):
            table[first + row - results, column] = table[row, column]
    state.counts[PIECES] += first - results
    return FINE


def _number(graph: ValueGraph, state: _State, ranks: int, left: int, right: int, mixed: int) -> int:
    if not mixed:
        value = state.last_use[right]
        while value and graph.left[value] != left:
            value = state.use_before[value]
        if value:
            return value
    value = state.counts[VALUES]
    state.counts[VALUES] = value + 1
    graph.left[value], graph.right[value], graph.born[value] = left, right, state.counts[OPERATION]
    if mixed:
        graph.terms[value], graph.mixed[value] = ranks + 1, mixed
    else:
        graph.terms[value] = min(graph.terms[left] + graph.terms[right], ranks + 1)
        state.use_before[value], state.last_use[right] = state.last_use[right], value
    return value
