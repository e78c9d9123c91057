"""Says whether one operation ends before another begins, in every run, with vector clocks.

A lane's clock has a column for each lane that is asked about: the last operation of it that is known to be
over. Lanes and messages share a clock until one of them changes it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emu.checker.looping import run
from emu.schedule.schedule import SEND, SIGNAL, WAIT, Schedule

LANES_AT_ONCE = 2048  # bounds the memory of the clocks
FEW_LANES = 32  # clocks as narrow as this gain nothing from looking at each node alone


class _Lanes(NamedTuple):
    of: np.ndarray  # by operation
    ends: np.ndarray  # by operation: it is the last of its lane
    gives: np.ndarray  # by operation: it passes its lane's clock on to its match
    takes: np.ndarray
    match: np.ndarray
    column: np.ndarray  # by lane, or -1


class _Clocks(NamedTuple):
    rows: np.ndarray  # end to end. The first knows of nothing, and never changes.
    holders: np.ndarray  # by row
    spare: np.ndarray  # a stack of rows that nobody holds
    of_lane: np.ndarray
    carried: np.ndarray  # by operation that gives


def happens_before(
    schedule: Schedule, order: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """For each pair of operations. The pairs come in the `order` of their second ones."""
    lane, paired = schedule.lane, schedule.kind <= WAIT
    answers = (lane[first] == lane[second]) & (first <= second)
    unknown = np.flatnonzero(lane[first] != lane[second])
    if not len(unknown):
        return answers
    gives = (schedule.kind == SEND) | (schedule.kind == SIGNAL)
    node_of = np.zeros(lane[-1] + 1, np.int32)
    node_of[lane[schedule.ends_lane]] = schedule.layout.node_of[schedule.rank[schedule.ends_lane]]

    def ask(questions: np.ndarray, follows: np.ndarray, place_of: np.ndarray) -> None:
        """Lanes of different places share columns, so no followed message may lead from one to another."""
        asked = np.flatnonzero(np.bincount(lane[first[questions]]))
        asked = asked[np.argsort(place_of[asked], kind="stable")]
        columns = np.arange(len(asked)) - np.searchsorted(place_of[asked], place_of[asked])
        for offset in range(0, columns.max(initial=-1) + 1, LANES_AT_ONCE):
            batch = (offset <= columns) & (columns < offset + LANES_AT_ONCE)
            column = np.full(len(place_of), -1, np.int32)
            column[asked[batch]] = columns[batch] - offset
            now = questions[column[lane[first[questions]]] >= 0]
            lanes = _Lanes(
                lane, schedule.ends_lane, follows & gives, follows & ~gives, schedule.match, column
            )
            answers[now] = _answers(order, lanes, first[now], second[now])

    # Shared memory is nearly always ordered by its own node's signals, which need only narrow clocks.
    if np.count_nonzero(np.bincount(lane[first[unknown]])) > FEW_LANES:
        local = node_of[lane[first[unknown]]] == node_of[lane[second[unknown]]]
        ask(unknown[local], paired & ~schedule.crosses, node_of)
    ask(unknown[~answers[unknown]], paired, np.zeros_like(node_of))
    return answers


def _answers(order: np.ndarray, lanes: _Lanes, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    width, answers = int(lanes.column.max()) + 1, np.zeros(len(first), bool)
    steps = len(order) + int(np.count_nonzero(lanes.takes)) * width // 32
    room = 2**22 // width + 2
    while True:
        clocks = _Clocks(
            np.empty(room * width, np.int32),
            np.empty(room, np.int32),
            np.empty(room, np.int32),
            np.zeros(len(lanes.column), np.int32),
            np.empty(len(order), np.int32),
        )
        clocks.rows[:width] = -1
        if run(_follow, steps, order, lanes, clocks, width, first, second, answers):
            return answers
        room *= 8


def _follow(
    order: np.ndarray,
    lanes: _Lanes,
    clocks: _Clocks,
    width: int,
    first: np.ndarray,
    second: np.ndarray,
    answers: np.ndarray,
) -> int:
    """Fill in `answers` and return 1, or return 0 if the clocks need more rows."""
    rows, holders, used, spares, question = clocks.rows, clocks.holders, 1, 0, 0
    for op in order:
        lane = lanes.of[op]
        mine = clocks.of_lane[lane]
        if lanes.gives[op]:
            clocks.carried[op] = mine
            if mine:
                holders[mine] += 1
        elif lanes.takes[op]:
            if not mine or holders[mine] > 1:
                if spares:
                    spares -= 1
                    fresh = clocks.spare[spares]
                elif used < len(holders):
                    fresh, used = used, used + 1
                else:
                    return 0
                _copy(rows[fresh * width : (fresh + 1) * width], rows[mine * width : (mine + 1) * width])
                spares = _release(clocks, mine, spares)
                mine = clocks.of_lane[lane] = fresh
                holders[mine] = 1
            giver = lanes.match[op]
            theirs, column = clocks.carried[giver], lanes.column[lanes.of[giver]]
            _merge(rows[mine * width : (mine + 1) * width], rows[theirs * width : (theirs + 1) * width])
            if column >= 0 and rows[mine * width + column] < giver:
                rows[mine * width + column] = giver
            spares = _release(clocks, theirs, spares)
        while question < len(second) and second[question] == op:
            earlier = first[question]
            answers[question] = rows[mine * width + lanes.column[lanes.of[earlier]]] >= earlier
            question += 1
        if lanes.ends[op]:
            spares = _release(clocks, mine, spares)
    return 1


def _copy(mine: np.ndarray, theirs: np.ndarray) -> None:
    for column in range(len(mine)):
        mine[column] = theirs[column]


def _merge(mine: np.ndarray, theirs: np.ndarray) -> None:
    for column in range(len(mine)):
        known, heard = mine[column], theirs[column]
        mine[column] = heard if heard > known else known


def _release(clocks: _Clocks, row: int, spares: int) -> int:
    if row:
        clocks.holders[row] -= 1
        if not clocks.holders[row]:
            clocks.spare[spares] = row
            return spares + 1
    return spares
