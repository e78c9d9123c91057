"""Holds what each rank's data ends with against the call's goal."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from emu.checker.looping import run
from emu.checker.ordering import fail
from emu.checker.tracing import SWAPPED, VALUE, Trace, ValueGraph
from emu.errors import CheckError
from emu.numerics.values import HeldRun, Output
from emu.schedule.collectives import EVERYONE, Wanted
from emu.schedule.schedule import COPY, END, RECEIVE, RECEIVE_REDUCE, REDUCE, Schedule


def check_outputs(schedule: Schedule, order: np.ndarray, trace: Trace) -> list[Output]:
    """Raise unless every rank ends with what the goal wants of it. Return the call's results."""
    goal, pieces = schedule.goal, trace.pieces
    ends = np.flatnonzero(schedule.kind == END).tolist()
    sums = _whole_sums(trace, ends) if goal.collective.reduces else set()
    shared = goal.collective.after == "all" and not goal.collective.transposes
    outputs: list[Output] = []
    seen: dict[bytes, list[int]] = {}  # if all ranks share one result: those that hold the same pieces
    for rank, end in enumerate(ends):
        rows = pieces.table[pieces.first[end] : pieces.stop[end], :SWAPPED]
        if shared and (alike := seen.get(rows.tobytes())):
            alike.append(rank)
            continue
        if not (shared and outputs):
            if not (wanted := tuple(goal.wanted(rank))):
                continue
            outputs.append(Output(wanted, {}))
        held, at, runs = [], 0, rows.tolist()
        for want in wanted:
            start = want.start
            while start < want.stop:
                while runs[at][0] + runs[at][1] <= start:
                    at += 1
                offset, length, value, index = runs[at]
                has = HeldRun(start, min(offset + length, want.stop), value, index + start - offset)
                right = value in sums if want.source == EVERYONE else value == want.source
                if not right or has.index - start != want.index - want.start:
                    raise _wrong(schedule, order, trace, end, has, want)
                held.append(has)
                start = has.stop
        outputs[-1].held[tuple(held)] = alike = [rank]
        if shared:
            seen[rows.tobytes()] = alike
    return outputs


def _whole_sums(trace: Trace, ends: list[int]) -> set[int]:
    """Of the values that ranks end with, those that hold every input exactly once."""
    graph, pieces, ranks = trace.graph, trace.pieces, len(ends)
    final = np.zeros(len(graph.terms), bool)
    for end in ends:
        final[pieces.table[pieces.first[end] : pieces.stop[end], VALUE]] = True
    roots = np.flatnonzero(final & (graph.terms == ranks))
    repeats, last_root, pending = np.zeros(len(roots), bool), np.full(ranks, -1), np.empty(ranks, np.int32)
    run(_find_repeats, len(roots) * ranks // 4, graph, roots, repeats, last_root, pending)
    return set(roots[~repeats].tolist())


def _find_repeats(
    graph: ValueGraph, roots: np.ndarray, repeats: np.ndarray, last_root: np.ndarray, pending: np.ndarray
) -> int:
    """A value of P terms holds every input if it holds none twice."""
    for number in range(len(roots)):
        pending[0], height = roots[number], 1
        while height:
            value = pending[height - 1]
            if value >= len(last_root):
                pending[height - 1], pending[height] = graph.right[value], graph.left[value]
                height += 1
            else:
                if last_root[value] == number:
                    repeats[number] = True
                last_root[value] = number
                height -= 1
    return 0


def _wrong(
    schedule: Schedule, order: np.ndarray, trace: Trace, end: int, has: HeldRun, want: Wanted
) -> CheckError:
    rank, ranks = int(schedule.rank[end]), schedule.layout.ranks
    name = _namer(schedule)
    wanted = (1 << ranks) - 1 if want.source == EVERYONE else 1 << want.source
    inputs, op, fault = _first_flaw(trace, ranks, has.value, name)
    if op is None:
        op = _last_writer(schedule, order, rank, has.start)
        if has.index - has.start != want.index - want.start:
            fault = f"holds elements {has.index}:{has.index + has.stop - has.start}"
            if want.source != EVERYONE:
                first = want.index + has.start - want.start
                fault += f" of {name(inputs)}, not {first}:{first + has.stop - has.start} of {name(wanted)}"
        elif wanted & ~inputs:
            fault = f"lacks the input of {name(wanted & ~inputs)}"
        else:
            fault = f"holds the input of {name(inputs & ~wanted)}, which it should not"
    blame = "nothing writes it" if op is None else f"see {schedule.describe(op)}"
    whose = f"{name(1 << rank)}'s data[{has.start}:{has.stop}]"
    return fail(schedule, end, f"wrong result: {whose} {fault}; {blame}")


def _first_flaw(
    trace: Trace, ranks: int, root: int, name: Callable[[int], str]
) -> tuple[int, int | None, str]:
    """A bit for each input that a value holds; or the first operation that spoilt it, and how."""
    graph, under, pending = trace.graph, {root}, [root]
    while pending:
        if (value := pending.pop()) >= ranks:
            operands = {int(graph.left[value]), int(graph.right[value])} - under
            under |= operands
            pending += operands
    inputs: dict[int, int] = {}
    for value in sorted(under):
        if value < ranks:
            inputs[value] = 1 << value
            continue
        left, right, op = inputs[graph.left[value]], inputs[graph.right[value]], int(graph.born[value])
        if graph.mixed[value]:
            own = next(index for _, _, made, index, _ in trace.pieces[op] if made == value)
            return 0, op, f"mixes element {graph.mixed[value] - 1} into {own}"
        if left & right:
            return 0, op, f"holds the input of {name(left & right)} twice"
        inputs[value] = left | right
    return inputs[root], None, ""


def _namer(schedule: Schedule) -> Callable[[int], str]:
    def name(bits: int) -> str:
        ranks = [str(rank) for at, rank in enumerate(schedule.layout.cluster_ranks) if bits >> at & 1]
        shown = ", ".join(ranks[:8]) + (f" and {len(ranks) - 8} more" if len(ranks) > 8 else "")
        return f"rank{'s' if len(ranks) > 1 else ''} {shown}"

    return name


def _last_writer(schedule: Schedule, order: np.ndarray, buffer: int, element: int) -> int | None:
    writes = np.isin(schedule.kind, (RECEIVE, RECEIVE_REDUCE, COPY, REDUCE)) & (schedule.buffer == buffer)
    writes &= (schedule.start <= element) & (element < schedule.start + schedule.count)
    writers = order[writes[order]]
    return int(writers[-1]) if len(writers) else None
