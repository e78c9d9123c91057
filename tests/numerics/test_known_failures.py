"""Faults that real all-reduce libraries have had, each tried on every algorithm with real processes."""

from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
from ml_dtypes import bfloat16

import emu
from emu.numerics.formats import TENSOR_FORMATS, WIRE_FORMATS, numpy_dtype
from emu.search.registry import names

every_algorithm = pytest.mark.parametrize("algorithm", names())


@pytest.fixture(scope="module")
def cluster():
    """The cluster with these ranks on each node, started once for all tests."""
    with ExitStack() as stack:

        @cache
        def start(*sizes):
            settings = {"clock": "virtual", "iterations": 1}
            return stack.enter_context(emu.Cluster(nodes=len(sizes), ranks_per_node=list(sizes), **settings))

        yield start


def tensors(numbers, dtype, shape=5):
    return [np.full(shape, each, dtype) for each in numbers]


def assert_all_have(result, answer):
    assert result.correct and result.ranks_identical, result.warnings
    for output in result.outputs:
        assert (output.dtype, output.shape) == (answer.dtype, answer.shape)
        np.testing.assert_array_equal(output.astype(float), answer.astype(float))


@every_algorithm
def test_fewer_elements_than_ranks(cluster, algorithm):
    for count, wire in ((3, None), (1, "bfloat16"), (7, {"name": "topk", "ratio": 1})):
        inputs = tensors(range(1, 9), np.float32, count)
        result = cluster(2, 2, 2, 2).allreduce(inputs, algorithm=algorithm, wire=wire)
        assert_all_have(result, np.full(count, 36, np.float32))


@every_algorithm
def test_uneven_nodes(cluster, algorithm):
    result = cluster(7, 8).allreduce(tensors([1] * 15, np.float32, 100), algorithm=algorithm)
    assert_all_have(result, np.full(100, 15, np.float32))
    result = cluster(1, 2).allreduce(tensors([12] * 3, np.int32, 513), algorithm=algorithm)
    assert_all_have(result, np.full(513, 36, np.int32))


@every_algorithm
def test_one_rank_gets_its_input_back(cluster, algorithm):
    tensor = np.linspace(-3, 3, 33).astype(bfloat16)
    for settings in ({}, {"divide": "before"}, {"accumulate": "float32"}, {"wire": "sign"}):
        assert_all_have(cluster(1).allreduce([tensor], algorithm=algorithm, op="avg", **settings), tensor)


@every_algorithm
def test_empty_tensors_keep_their_shape(cluster, algorithm):
    for shape, settings in (((0,), {}), ((1, 0, 2), {"wire": "int8_block", "center": True})):
        inputs = tensors([1] * 3, np.float32, shape)
        assert_all_have(cluster(1, 2).allreduce(inputs, algorithm=algorithm, **settings), inputs[0])


@every_algorithm
def test_strided_tensors(cluster, algorithm):
    matrix = np.float32([[1, 9], [2, 9]])
    for view in (matrix[:, 0], matrix.T, matrix[::-1]):
        assert_all_have(cluster(1, 1).allreduce([view, view], algorithm=algorithm), 2 * view)
    assert matrix.tolist() == [[1, 9], [2, 9]]


def test_a_strided_tensor_in_place(cluster):
    def step(comm):
        matrices = [np.float32([[1, 9], [2, 9]]) for _ in names()]
        for algorithm, matrix in zip(names(), matrices, strict=True):
            comm.allreduce(matrix[:, 0], inplace=True, algorithm=algorithm)
        return [matrix.tolist() for matrix in matrices]

    assert cluster(1, 1).run(step) == [[[[2, 9], [4, 9]]] * len(names())] * 2


@every_algorithm
def test_an_average_whose_sum_overflows(cluster, algorithm):
    inputs, four = tensors([30000] * 4, np.float16), cluster(1, 1, 1, 1)
    for cure in ({"divide": "before"}, {"accumulate": "float32", "wire": "float32"}, {"scale": True}):
        result = four.allreduce(inputs, algorithm=algorithm, op="avg", **cure)
        assert result.correct and np.abs(result.outputs[0] - 30000).max() <= 16  # 3 x 7500 needs 12 bits
    result = four.allreduce(inputs, algorithm=algorithm, op="avg")
    if result.correct:  # two halves of 60000 meet in the step that divides
        assert_all_have(result, inputs[0])
    else:
        assert result.overflowed == np.isinf(result.outputs[0]).sum() > 0
        assert any('divide = "before"' in warning for warning in result.warnings)


def test_an_average_of_30000_in_float16(cluster):
    inputs, four = tensors([30000] * 4, np.float16), cluster(1, 1, 1, 1)
    assert_all_have(four.allreduce(inputs, algorithm="ring", op="avg", divide="before"), inputs[0])
    assert_all_have(four.allreduce(inputs, algorithm="direct", op="avg", accumulate="float32"), inputs[0])
    result = four.allreduce(inputs, algorithm="ring", op="avg")
    assert result.correct is False and result.overflowed == 5


@every_algorithm
def test_an_average_whose_terms_underflow(cluster, algorithm):
    inputs, four = tensors([2**-24] * 4, np.float16), cluster(1, 1, 1, 1)
    assert_all_have(four.allreduce(inputs, algorithm=algorithm, op="avg"), inputs[0])
    assert four.allreduce(inputs, algorithm=algorithm, op="avg", divide="before").flushed == 5


def test_small_values_vanish_in_a_chain_but_not_in_a_wide_sum(cluster):
    inputs, nine = tensors([256] + [1] * 8, bfloat16, 9), cluster(*[1] * 9)
    for wide in ({"accumulate": "float32"}, {"compensated": True}):
        assert_all_have(nine.allreduce(inputs, algorithm="direct", **wide), np.full(9, 264, bfloat16))
    # Each block of a ring starts at another rank. One starts at the 256, and one ends there.
    chains = nine.allreduce(inputs, algorithm="ring", accumulate="float32")
    assert chains.correct and (chains.outputs[0].min(), chains.outputs[0].max()) == (256, 264)


@every_algorithm
def test_no_narrower_type_hides_on_the_wire(cluster, algorithm):
    for dtype, each in ((bfloat16, 131072), (np.float32, 1 + 2**-23), (np.float64, 1 + 2**-52)):
        result = cluster(1, 1).allreduce(tensors([each] * 2, dtype), algorithm=algorithm)
        assert_all_have(result, np.full(5, 2 * each, dtype))
    result = cluster(1, 1).allreduce(tensors([2**61 + 1] * 2, np.int64), algorithm=algorithm)
    assert result.outputs[1].tolist() == [2**62 + 2] * 5


@every_algorithm
def test_ranks_agree_where_the_order_matters(cluster, algorithm):
    for numbers, op in (([1e8, 1, -1e8, 1], "sum"), ([0.0, -0.0, -0.0, 0.0], "min")):
        result = cluster(1, 1, 1, 1).allreduce(tensors(numbers, np.float32, 37), algorithm=algorithm, op=op)
        assert result.correct and len({output.tobytes() for output in result.outputs}) == 1


@every_algorithm
def test_nan_wins_wherever_it_sits(cluster, algorithm):
    rows = [np.roll([1, np.nan, 3, 4], rank) for rank in range(4)]
    for op, dtype in (("min", np.float32), ("max", bfloat16)):
        result = cluster(1, 1, 1, 1).allreduce(
            [row.astype(dtype) for row in rows], algorithm=algorithm, op=op
        )
        assert_all_have(result, np.full(4, np.nan, dtype))


@every_algorithm
def test_integers_wrap_around(cluster, algorithm):
    result = cluster(1, 1).allreduce(tensors([16384] * 2, np.int16), algorithm=algorithm)
    assert_all_have(result, np.full(5, -32768, np.int16))
    assert result.overflowed == 5


def test_every_tensor_format_is_reduced_with_every_operation(cluster):
    rows = np.array([[1, 2, 1], [2, 2, 1], [3, 2, 1]])
    answers = {"sum": [6, 6, 3], "avg": [2, 2, 1], "prod": [6, 8, 1], "min": [1, 2, 1], "max": [3, 2, 1]}
    for dtype in map(numpy_dtype, TENSOR_FORMATS):
        for op, answer in answers.items():
            assert_all_have(cluster(1, 2).allreduce(list(rows.astype(dtype)), op=op), np.array(answer, dtype))


def test_sizes_that_differ_are_an_error_with_ranks_and_sizes(cluster):
    inputs = [np.ones(count, np.float32) for count in (409_600, 409_598, 409_598)]
    with pytest.raises(emu.MismatchError, match=r"(?s)rank 0.*409,?600.*409,?598"):
        cluster(1, 2).allreduce(inputs)


def test_a_dead_rank_is_named():
    faults = [{"kind": "kill", "rank": 5, "at": "20 us"}]
    with (
        pytest.raises(emu.RankFailedError, match="rank 5") as caught,
        emu.Cluster(nodes=4, ranks_per_node=2, clock="virtual", faults=faults) as eight,
    ):
        eight.allreduce(tensors(range(8), bfloat16, 100_000))
    assert caught.value.rank == 5


def test_a_new_shape_and_wire_on_every_call(cluster):
    for step, wire in enumerate(name for name in WIRE_FORMATS if name.startswith(("float", "bfloat"))):
        tensor = np.float32(np.arange(7**step * 2) % 3).reshape(2, -1)
        assert_all_have(cluster(1, 2).allreduce([tensor] * 3, wire=wire), 3 * tensor)
