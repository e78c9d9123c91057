"""Verification of every collective, on the values of its default schedule."""

import numpy as np
import pytest

from emu.errors import ScenarioError
from emu.numerics.verify import expect
from emu.schedule.collectives import COLLECTIVES
from emu.search.registry import names
from tests.algorithms.plans import plan
from tests.numerics.graphs import generated

NAMES = [name for name in COLLECTIVES if name != "barrier"]
ALGORITHMS = [(name, each) for name in NAMES[1:] for each in names(name) if each != "auto"]
SHARED = ("allreduce", "all_gather", "broadcast")
SIZES, RANKS = [2, 1, 2], 5
every_collective = pytest.mark.parametrize("name", NAMES)


def prepared(name, count=203, algorithm=None, sizes=SIZES, **table):
    if COLLECTIVES[name].rooted:
        table.setdefault("root", sum(sizes) // 2)
    planned = plan(algorithm or COLLECTIVES[name].default, sizes, count, collective=name, **table)
    goal, precision = planned.spec.goal, planned.precision
    inputs = generated("normal", precision, goal.ranks, goal.elements)
    return goal, inputs, expect(planned.proof.values(precision), inputs, precision, 0, 0)


def by_hand(name, inputs, count, root):
    """Each rank's output in float64, with no use of the goal."""
    vectors = np.array(inputs, float)[:, :count]
    blocks = [np.array_split(vector, len(vectors)) for vector in vectors]
    total, gathered = vectors.sum(axis=0), np.concatenate([own[r] for r, own in enumerate(blocks)])
    return [
        {
            "allreduce": total,
            "reduce": total if rank == root else [],
            "reduce_scatter": np.array_split(total, len(vectors))[rank],
            "all_gather": gathered,
            "gather": gathered if rank == root else [],
            "broadcast": vectors[root],
            "scatter": blocks[root][rank],
            "all_to_all": np.concatenate([each[rank] for each in blocks]),
        }[name]
        for rank in range(len(vectors))
    ]


def kept(goal, buffers):
    return [data[goal.kept(rank).start : goal.kept(rank).stop] for rank, data in enumerate(buffers)]


@every_collective
@pytest.mark.parametrize("wire", ["float32", "bfloat16", "int8_block", "mxfp8"])
def test_the_figures_are_those_of_the_whole_result(name, wire):
    goal, inputs, expected = prepared(name, wire=wire, rounding="stochastic")
    verdict = expected.judge(expected.outputs)
    exact = np.concatenate(by_hand(name, inputs, goal.count, goal.root))
    error = np.concatenate(kept(goal, expected.outputs)) - exact
    assert verdict.correct and not verdict.warnings
    assert verdict.ranks_identical is (True if name in SHARED else None)
    assert verdict.relative_error == pytest.approx(np.linalg.norm(error) / np.linalg.norm(exact))
    assert verdict.max_abs_error == np.abs(error).max() <= verdict.error_bound
    assert (verdict.error_bound == 0) == (wire == "float32" and not goal.collective.reduces)
    assert (verdict.relative_error > 1e-4) == (wire != "float32")


@pytest.mark.parametrize(("name", "algorithm"), ALGORITHMS)
def test_every_algorithm_leaves_the_same_bits_where_ranks_share_a_result(name, algorithm):
    table = {"op": "avg"} if COLLECTIVES[name].reduces else {}
    *_, expected = prepared(name, algorithm=algorithm, wire="int8_block", rounding="stochastic", **table)
    verdict = expected.judge(expected.outputs)
    assert verdict.correct and 1e-3 < verdict.relative_error < 0.03


@every_collective
@pytest.mark.parametrize(("count", "sizes"), [(0, SIZES), (1, SIZES), (3, SIZES), (7, [1])])
def test_short_vectors_and_one_rank(name, count, sizes):
    *_, expected = prepared(name, count, sizes=sizes, wire="int8_block")
    verdict = expected.judge(expected.outputs)
    assert verdict.correct and verdict.relative_error < 0.05


@every_collective
@pytest.mark.parametrize("table", [{"dtype": "int16"}, {"dtype": "bfloat16"}, {"wire": "mxfp8"}], ids=str)
def test_a_flipped_bit_is_found_in_an_output_and_nowhere_else(name, table):
    goal, _, expected = prepared(name, **table)
    for rank in range(RANKS):
        for element in {0, goal.kept(rank).start, goal.kept(rank).stop % goal.elements, goal.elements - 1}:
            outputs = [each.copy() for each in expected.outputs]
            outputs[rank].view(np.uint8)[element * outputs[rank].itemsize] ^= 1
            verdict = expected.judge(outputs)
            assert verdict.correct == (element not in goal.kept(rank))
            assert verdict.correct or f"at element {element}," in verdict.warnings[0]
            assert verdict.correct or verdict.warnings[0].startswith(f"rank {rank} has")
            assert verdict.ranks_identical is (verdict.correct if name in SHARED else None)


@every_collective
def test_a_call_that_does_nothing_is_caught(name):
    _, inputs, expected = prepared(name)
    verdict = expected.judge(inputs)
    assert not verdict.correct and verdict.relative_error > 0.5


@every_collective
def test_the_reference_catches_a_wrong_graph_that_the_replay_follows(name):
    planned = plan(COLLECTIVES[name].default, SIZES, 50, collective=name)
    values, inputs = planned.proof.values(planned.precision), generated("normal", planned.precision, 5, 50)
    held = values.outputs[-1].held
    runs, ranks = held.popitem()
    held[(runs[0]._replace(value=(runs[0].value + 1) % RANKS), *runs[1:])] = ranks
    expected = expect(values, inputs, planned.precision, 0, 0)
    verdict = expected.judge(expected.outputs)
    assert verdict.matches_replay and not verdict.correct and "but the answer is" in verdict.warnings[0]


def test_an_overflow_names_its_rank_and_only_cures_that_a_scatter_has():
    planned = plan("direct", [1, 1], 4, collective="scatter", wire="float16")
    inputs = [np.float32([1, 2, 3, 1e5])] * 2
    expected = expect(planned.proof.values(planned.precision), inputs, planned.precision, 0, 0)
    (warning,) = expected.judge(expected.outputs).warnings
    assert "element 3 of rank 1" in warning and warning.endswith('Try wire = "bfloat16"')


@pytest.mark.parametrize("table", [{"op": "max"}, {"accumulate": "fp32"}, {"Scale": True}], ids=str)
def test_a_reductions_settings_are_refused_where_values_only_move(table):
    with pytest.raises(ScenarioError, match="is for reductions, and broadcast only moves values"):
        prepared("broadcast", **table)


def test_one_senders_blocks_do_not_cut_anothers_scales():
    counts = [[0, 64, 32], [7, 0, 128], [96, 13, 0]]
    planned = plan("pairwise", [1] * 3, None, collective="all_to_all", counts=counts, wire="mxfp8")
    sizes = [planned.precision.wire_bytes(count) for row in counts for count in row]
    assert planned.costs.payload.sum() == sum(sizes)
    inputs = generated("normal", planned.precision, 3, planned.spec.goal.elements)
    expected = expect(planned.proof.values(planned.precision), inputs, planned.precision, 0, 0)
    verdict = expected.judge(expected.outputs)
    assert verdict.correct and 0.01 < verdict.relative_error < 0.05


@pytest.mark.parametrize("op", ["band", "bor", "bxor"])
@pytest.mark.parametrize("dtype", ["int8", "uint64"])
def test_bitwise_operations(op, dtype):
    planned = plan("ring", SIZES, 99, dtype=dtype, op=op, wire="uint64" if dtype == "uint64" else "int32")
    precision = planned.precision
    inputs = generated("normal", precision, RANKS, 99)
    expected = expect(planned.proof.values(precision), inputs, precision, 0, 0)
    right = getattr(np, f"bitwise_{op[1:]}").reduce(inputs)
    np.testing.assert_array_equal(expected.outputs[0], right)
    assert expected.judge(expected.outputs).correct and np.unique(right).size > 20
