"""Runs a schedule on plain numbers, in a random order. It shares no logic with the checker."""

import random
from collections import defaultdict

import numpy as np

from emu.schedule import schedule as ops

GIVES = {ops.SEND: "message", ops.SIGNAL: "signal"}
TAKES = {ops.RECEIVE: "message", ops.RECEIVE_REDUCE: "message", ops.WAIT: "signal"}


def interpret(schedule, seed, snapshot=None):
    """The ranks' inputs and outputs; outputs are None if it cannot finish.

    Given the checker's `snapshot` column, the other sends are read only when they are received.
    """
    kind, rank, count = schedule.kind.tolist(), schedule.rank.tolist(), schedule.count.tolist()
    numbers, choice = np.random.default_rng(seed), random.Random(seed)
    memory = [numbers.integers(2**40, size=buffer.count) for buffer in schedule.buffers]
    inputs = numbers.integers(2**40, size=(schedule.layout.ranks, schedule.elements))
    outputs, given, giver = {}, {}, _givers(schedule)

    def view(op, buffer=schedule.buffer, start=schedule.start):
        return memory[buffer[op]][start[op] : start[op] + count[op]]

    lanes = defaultdict(list)
    for op in reversed(range(len(kind))):
        lanes[schedule.lane[op]].append(op)
    # Some lanes always go before others, which finds races that an even mix would rarely hit.
    waiting = choice.sample(list(lanes.values()), len(lanes))
    while waiting := [lane for lane in waiting if lane]:
        lane = next((it for it in waiting if kind[it[-1]] not in TAKES or giver.get(it[-1]) in given), None)
        if lane is None:
            return inputs, None
        op = lane.pop()
        if kind[op] == ops.SIGNAL:
            given[op] = None
        elif kind[op] == ops.SEND:
            given[op] = view(op).copy() if snapshot is None or snapshot[op] else view(op)
        elif kind[op] == ops.LOAD:
            view(op)[:] = inputs[rank[op]]
        elif kind[op] == ops.END:
            outputs[rank[op]] = view(op).copy()
        elif kind[op] in (ops.RECEIVE, ops.RECEIVE_REDUCE, ops.COPY, ops.REDUCE):
            value = (
                given[giver[op]] if kind[op] in TAKES else view(op, schedule.source, schedule.source_start)
            )
            if not len(value) == len(view(op)) == count[op]:
                return inputs, None
            view(op)[:] = value + (view(op) if kind[op] in (ops.RECEIVE_REDUCE, ops.REDUCE) else 0)
    return inputs, np.array([outputs[r] for r in sorted(outputs)])


def sums_right(schedule, seeds, snapshot=None):
    """Whether every run leaves what MPI would, for any collective."""
    runs = (interpret(schedule, seed, snapshot) for seed in seeds)
    return all(
        outputs is not None
        and all(
            np.array_equal(outputs[rank][start : start + len(due)], due)
            for rank, (start, due) in enumerate(_due(schedule.goal, inputs))
        )
        for inputs, outputs in runs
    )


def _due(goal, inputs):
    """Where each rank's output starts, and its values. It takes only the call's sizes from the goal."""
    name, ranks, root = goal.collective.name, len(inputs), goal.root
    counts = goal.counts or [len(block) for block in np.array_split(np.arange(goal.count), ranks)]
    rows = np.broadcast_to(counts, (ranks, ranks))
    edges = np.hstack([np.zeros((ranks, 1), int), rows.cumsum(axis=1)])

    def block(sender, number):
        return inputs[sender][edges[sender, number] : edges[sender, number + 1]]

    for rank in range(ranks):
        if name in ("reduce", "gather") and rank != root:
            yield 0, []
        elif name in ("all_gather", "gather", "all_to_all"):
            yield 0, np.concatenate([block(r, rank if name == "all_to_all" else r) for r in range(ranks)])
        else:
            whole = inputs[root] if name in ("broadcast", "scatter") else inputs.sum(axis=0)
            start, stop = edges[0, rank : rank + 2] if name.endswith("scatter") else (0, len(whole))
            yield start, whole[start:stop]


def _givers(schedule):
    gives, takes = defaultdict(list), defaultdict(list)
    for op in schedule.written.tolist():
        kind, rank, peer, tag = (
            int(c[op]) for c in (schedule.kind, schedule.rank, schedule.peer, schedule.tag)
        )
        if kind in GIVES:
            gives[GIVES[kind], rank, peer, tag].append(op)
        elif kind in TAKES:
            takes[TAKES[kind], peer, rank, tag].append(op)
    return {take: give for key in takes for take, give in zip(takes[key], gives[key], strict=False)}
