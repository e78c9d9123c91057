"""Change one operation of a correct schedule: whatever the checker still passes must still be right."""

import random
from dataclasses import replace

import numpy as np
import pytest

from emu import CheckError
from emu.checker.proof import prove
from emu.machine.build import build
from emu.planning.choosing import make_plan
from emu.scenario.model import Scenario
from emu.schedule import schedule as ops
from emu.schedule.collectives import COLLECTIVES
from emu.schedule.recorder import COLUMNS
from emu.search.registry import names
from emu.timing.conditions import Conditions
from tests.algorithms.plans import plan
from tests.checker.interpreter import sums_right

FMCC = {"name": "fmcc_rt", "slice_size": 8, "slices_per_chunk": 2, "leaders": 2, "window": 1, "radix": 2}
CASES = {
    "ring": ("ring", [2, 1]),
    "rabenseifner": ("rabenseifner", [2, 3]),
    "recursive_doubling": ("recursive_doubling", [1, 2]),
    "direct": ("direct", [1, 2]),
    "double_binary_tree": ({"name": "double_binary_tree", "segments": 1}, [1, 2, 1]),
    "multi_lane": ("multi_lane", [2, 3]),
    "dpml": ("dpml", [2, 2]),
    "fmcc_rt": (FMCC | {"shape": [2, 1, 1]}, [2, 2]),
}
OTHER_KIND = {
    ops.RECEIVE: ops.RECEIVE_REDUCE,
    ops.RECEIVE_REDUCE: ops.RECEIVE,
    ops.COPY: ops.REDUCE,
    ops.REDUCE: ops.COPY,
}


def repeated(schedule, chosen, times):
    repeats = np.ones(len(schedule), int)
    repeats[chosen] = times
    rows = np.repeat(np.arange(len(schedule)), repeats)
    written = np.argsort(np.argsort(schedule.written)[rows], kind="stable")
    return replace(
        schedule,
        moved=written - np.arange(len(rows)),
        **{name: getattr(schedule, name)[rows] for name in COLUMNS},
    )


def changed(schedule, op, **values):
    columns = {name: getattr(schedule, name).copy() for name in values}
    for name, value in values.items():
        columns[name][op] = value
    return replace(schedule, **columns)


def mutants(schedule):
    for op in np.flatnonzero(schedule.kind <= ops.REDUCE).tolist():
        kind, other = int(schedule.kind[op]), int(schedule.match[op])
        yield "drop", repeated(schedule, [op], 0)
        yield "double", repeated(schedule, [op], 2)
        if other >= 0:
            yield "misdirect", changed(schedule, op, peer=(schedule.peer[op] + 1) % schedule.layout.ranks)
        # One end alone is merely unmatched. Both ends together reach the deeper checks.
        if other > op:
            yield "drop both ends", repeated(schedule, [op, other], 0)
            yield "double both ends", repeated(schedule, [op, other], 2)
        if schedule.buffer[op] >= 0:
            yield "shift", changed(schedule, op, start=abs(schedule.start[op] - 1))
            for step in (-schedule.count[op], schedule.count[op]):
                yield "misplace", changed(schedule, op, start=schedule.start[op] + step)
        if schedule.source[op] >= 0:
            yield "shift", changed(schedule, op, source_start=abs(schedule.source_start[op] - 1))
        if kind in OTHER_KIND:
            yield "copy for reduce", changed(schedule, op, kind=OTHER_KIND[kind])
        if not schedule.ends_lane[op] and schedule.kind[op + 1] <= ops.REDUCE:
            pair = [op, op + 1]
            yield (
                "swap",
                changed(schedule, pair, **{name: getattr(schedule, name)[pair[::-1]] for name in COLUMNS}),
            )


def hold_against_the_interpreter(schedule, most=None):
    """The checker passes no mutant that can go wrong, and calls no result wrong that is right."""
    assert sums_right(schedule, range(3))
    chosen, refused = list(mutants(schedule)), 0
    chosen = random.Random(0).sample(chosen, min(most or len(chosen), len(chosen)))
    for what, mutant in chosen:
        try:
            proof = prove(mutant)
        except CheckError as error:
            refused += 1
            assert not (str(error).startswith("wrong result") and sums_right(mutant, [0])), what
        else:
            assert sums_right(mutant, range(12), proof.snapshot), what
    assert refused > len(chosen) / 2


@pytest.mark.parametrize("name", CASES)
def test_no_mutant_that_changes_the_result_is_passed(name):
    hold_against_the_interpreter(plan(*CASES[name], count=7).schedule, 700)


@pytest.mark.parametrize(
    ("collective", "algorithm"),
    [(each, name) for each in COLLECTIVES if each != "allreduce" for name in names(each) if name != "auto"],
)
def test_no_mutant_of_another_collective_is_passed(collective, algorithm):
    table = {"algorithm": algorithm} | ({} if collective == "barrier" else {"count": 12})
    table |= {"root": 3} if COLLECTIVES[collective].rooted else {}
    (point,) = Scenario.load({"cluster": {"nodes": 2, "ranks_per_node": [2, 3]}, collective: table}).points
    planned = make_plan(point.call.spec(range(5)), Conditions(build(point.cluster), (), 0), proved=True)
    hold_against_the_interpreter(planned.schedule, 200)


@pytest.mark.parametrize("collective", [name for name, each in COLLECTIVES.items() if each.has_blocks])
def test_no_mutant_with_uneven_blocks_is_passed(collective):
    counts = [[1, 0, 4], [2, 2, 3], [0, 5, 1]] if collective == "all_to_all" else [3, 0, 2]
    planned = plan(COLLECTIVES[collective].default, [1, 2], None, collective=collective, counts=counts)
    hold_against_the_interpreter(planned.schedule)


def test_the_interpreter_sees_wrong_sums_and_races():
    schedule = plan("dpml", [2, 2], 7).schedule
    assert sums_right(schedule, range(12))
    reduction = np.flatnonzero(schedule.kind == ops.REDUCE)[0]
    assert not sums_right(repeated(schedule, [reduction], 2), [0])
    wait = reduction - 1
    racy = repeated(schedule, [wait, schedule.match[wait]], 0)
    assert {sums_right(racy, [seed]) for seed in range(12)} == {True, False}


def test_a_send_that_is_overwritten_too_soon_needs_its_snapshot():
    proof = plan("recursive_doubling", [2], 4).proof
    assert sums_right(proof.schedule, range(4), proof.snapshot)
    assert not sums_right(proof.schedule, range(4), np.zeros_like(proof.snapshot))


def test_a_ring_lends_every_send():
    assert not plan("ring", [3, 3], 60).proof.snapshot.any()
