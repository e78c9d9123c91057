import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emu.errors import ScenarioError
from emu.numerics import kernels
from emu.numerics.data import GENERATORS
from emu.numerics.formats import COMPRESSED, FLOATS, TENSOR_FORMATS, numpy_dtype
from emu.numerics.precision import BITWISE_OPS, OPS, ROUNDINGS, Precision
from emu.numerics.values import HeldRun, Output, Values
from emu.numerics.verify import expect
from tests.numerics.graphs import generated, graph, replayed

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@st.composite
def precisions(draw):
    floats = st.sampled_from(sorted(FLOATS))
    chosen = {
        "dtype": draw(floats),
        "accumulate": draw(st.none() | floats),
        "op": draw(st.sampled_from([*(op for op in OPS if op not in BITWISE_OPS), "sum", "avg"])),
        "rounding": draw(st.sampled_from(ROUNDINGS)),
        "divide": draw(st.sampled_from(["after", "before"])),
    }
    additive = chosen["op"] in ("sum", "avg")
    wire = draw(
        st.sampled_from(
            [*FLOATS, *(COMPRESSED if additive else ["int8_block", "mxfp8", "int4_block", "mxfp4", "nvfp4"])]
        )
    )
    flags = {key: additive and draw(st.booleans()) for key in ("compensated", "scale", "center")}
    feedback = additive and draw(st.booleans())
    return Precision.of(**chosen, **flags, wire={"name": wire, "error_feedback": feedback})


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    precisions(),
    st.sampled_from(["chain", "tree", "star"]),
    st.sampled_from([1, 2, 3, 7]),
    st.sampled_from(sorted(GENERATORS)),
    st.sampled_from([1, 1, 1e-3, 1e-6, 1e-39, 300, 1e37]),
)
def test_honest_arithmetic_is_within_its_bound_or_overflows(precision, shape, ranks, data, size):
    values, residuals = graph(shape, ranks, 200, precision), None
    for call in range(1 + precision.wire.error_feedback):
        limit = FLOATS[precision.dtype].largest
        inputs = [
            (each.astype(float) * size).clip(-limit, limit).astype(each.dtype)
            for each in generated(data, precision, ranks, 200, seed=call)
        ]
        expected = expect(values, inputs, precision, 1, call, residuals)
        verdict, residuals = expected.judge(expected.outputs), expected.residuals
        assert verdict.correct == (verdict.overflowed == 0), verdict.warnings
        assert not any("rounding explains" in warning for warning in verdict.warnings)
        if verdict.correct and verdict.error_bound is not None:
            assert verdict.max_abs_error <= verdict.error_bound
        json.dumps(dataclasses.asdict(verdict), allow_nan=False)


@pytest.mark.parametrize(("shape", "roundings"), [("chain", 15), ("tree", 4)])
@pytest.mark.parametrize(("rounding", "unit"), [("nearest", 2**-8), ("stochastic", 2**-7)])
def test_the_bound_counts_the_roundings_on_the_longest_path(shape, roundings, rounding, unit):
    _, verdict = replayed([1, -1] * 8, shape, dtype="bfloat16", rounding=rounding)
    assert verdict.error_bound == pytest.approx(((1 + unit) ** roundings - 1) * 16)


def test_the_figures_are_those_of_the_outputs():
    inputs = generated("uniform", Precision.of(), 5, 70_000)
    output, verdict = replayed(inputs, wire="e5m2")
    exact = np.sum(inputs, axis=0, dtype=float)
    assert verdict.max_abs_error == np.abs(output - exact).max()
    assert verdict.relative_error == pytest.approx(np.linalg.norm(output - exact) / np.linalg.norm(exact))
    assert verdict.bias == pytest.approx((output - exact).mean())


def test_float64_is_measured_against_something_better_than_itself():
    _, verdict = replayed([1e17, 1, -1e17], dtype="float64")
    assert verdict.correct and verdict.max_abs_error == 1


def test_a_result_of_zero_has_no_relative_error_but_is_correct():
    _, verdict = replayed([1e8, 1, -1e8, -1])
    assert verdict.correct and verdict.max_abs_error == 1 and verdict.relative_error is None


def test_a_dropped_rank_fits_the_bound_and_fails_the_replay():
    precision = Precision.of("bfloat16")
    inputs = generated("normal", precision, 64, 256)
    expected = expect(graph("chain", 64, 256, precision), inputs, precision, 0, 0)
    dropped = expect(graph("chain", 64, 256, precision, skip=17), inputs, precision, 0, 0).outputs
    verdict = expected.judge(dropped)
    assert verdict.max_abs_error < verdict.error_bound and verdict.ranks_identical
    assert not verdict.matches_replay and not verdict.correct


@pytest.mark.parametrize("dtype", sorted(TENSOR_FORMATS))
def test_one_flipped_bit_is_found_and_located(dtype):
    precision = Precision.of(dtype)
    inputs = generated("normal", precision, 4, 100)
    expected = expect(graph("tree", 4, 100, precision), inputs, precision, 0, 0)
    outputs = [each.copy() for each in expected.outputs]
    assert expected.judge(outputs).correct
    outputs[2].view(np.uint8)[41 * precision.item_bytes] ^= 1
    verdict = expected.judge(outputs)
    assert not (verdict.correct or verdict.matches_replay or verdict.ranks_identical)
    assert "rank 2" in verdict.warnings[0] and "element 41" in verdict.warnings[0]
    assert expected.judge(expected.outputs).correct


def test_the_bound_catches_a_fault_that_the_replay_shares(monkeypatch):
    def truncate(self, name, values, out, key=None):
        out[...] = values if name == "float32" else values.view(np.uint32) >> 16

    inputs = generated("uniform", Precision.of(), 2, 1000)
    monkeypatch.setattr(kernels.Kernels, "narrow", truncate)
    _, verdict = replayed(inputs, wire="bfloat16")
    assert verdict.matches_replay and not verdict.correct
    assert "rounding explains at most" in verdict.warnings[0]


def test_ranks_that_add_in_different_orders_are_not_correct():
    left, right = [-1, -1, -1, 0, 2, 1, 0], [-1, -1, -1, 1, 3, 2, 5]
    values = Values(3, left, right, [each in (4, 6) for each in range(7)], {}, [], [0, 1])
    values.outputs = [Output(((0, 1, -1, 0),), {(HeldRun(0, 1, 4, 0),): [0, 1], (HeldRun(0, 1, 6, 0),): [2]})]
    expected = expect(values, list(np.float32([[1e8], [-1e8], [1]])), Precision.of(), 0, 0)
    verdict = expected.judge(expected.outputs)
    assert verdict.matches_replay and not verdict.ranks_identical and not verdict.correct
    assert "different order" in verdict.warnings[0]


@pytest.mark.parametrize(
    ("inputs", "chosen", "cure"),
    [
        ([30000] * 4, {"dtype": "float16", "op": "avg"}, 'divide = "before"'),
        ([30000] * 4, {"dtype": "float16"}, "120000, does not fit in float16"),
        ([300, 300, -300], {"wire": "e4m3"}, 'scale = true, or wire = "mxfp8"'),
        ([300, 300, -300], {"dtype": "e4m3"}, "float8_e4m3 (largest 448)"),
        ([1e5, 1], {"accumulate": "float16", "op": "max"}, 'Try accumulate = "float32"'),
        ([1e308, 1e308], {"dtype": "float64"}, "does not fit in float64"),
        ([1e308, 1e308, -1e308], {"dtype": "float64"}, "a value on the way"),
        ([100] * 3, {"dtype": "int8", "op": "avg"}, "wider accumulate and wire"),
        ([2**62] * 4, {"dtype": "int64", "op": "avg"}, "wrapped around before the division"),
    ],
)
def test_an_overflow_is_counted_and_comes_with_a_cure(inputs, chosen, cure):
    _, verdict = replayed([[each, 0] for each in inputs], **chosen)
    assert not verdict.correct and verdict.matches_replay and verdict.overflowed == 1
    assert cure in verdict.warnings[0]


def test_saturating_a_value_that_loses_a_minimum_is_harmless():
    output, verdict = replayed([1e6, 2], op="min", wire="e4m3")
    assert output == 2 and verdict.correct


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
@pytest.mark.parametrize("op", ["sum", "prod"])
def test_integers_wrap_as_in_numpy_and_say_so(dtype, op):
    inputs = np.array([[np.iinfo(dtype).max, 1]] * 3, dtype)
    output, verdict = replayed(inputs, dtype=dtype, op=op)
    np.testing.assert_array_equal(output, getattr(inputs, op)(axis=0, dtype=dtype))
    assert verdict.correct and verdict.overflowed == 1 and verdict.max_abs_error == verdict.error_bound == 0
    assert "wrapped" in verdict.warnings[0]


@pytest.mark.parametrize("wire", ["float32", "bfloat16", "e4m3", "e5m2", "int8_block", "mxfp8", "int4_block"])
def test_nan_and_infinity_in_the_inputs_pass_through(wire):
    output, verdict = replayed([[np.nan, np.inf, np.inf, 1], [1, 1, -np.inf, 1]], wire=wire, scale=True)
    assert verdict.correct and verdict.overflowed == 0 and verdict.max_abs_error < 0.01
    assert np.isfinite(output).tolist() == [False, False, False, True]
    assert "3 of 4 elements" in verdict.warnings[0]


@pytest.mark.parametrize("wire", ["mxfp4", "nvfp4"])
def test_a_wire_without_nan_spoils_the_whole_block_and_says_so(wire):
    output, verdict = replayed([[np.nan, *[1] * 199], [1] * 200], wire=wire)
    spoilt = 15 if wire == "nvfp4" else 31
    assert np.isnan(output).sum() == 1 + spoilt and not verdict.correct
    assert f"{spoilt} of 200 results are NaN although their inputs are finite" in verdict.warnings[0]


@pytest.mark.parametrize("wire", ["topk", "sign"])
def test_wires_without_a_bound_say_so_and_report_their_error(wire):
    _, verdict = replayed(generated("normal", Precision.of(), 3, 300), wire=wire)
    assert verdict.correct and verdict.error_bound is None and verdict.relative_error > 0.5
    assert "no useful error bound" in verdict.warnings[0]


def test_flushing_is_counted_and_cancellation_is_not():
    _, verdict = replayed(
        [[2**-24, 1, 1]] * 3 + [[2**-24, -3, 1]], dtype="float16", op="avg", divide="before"
    )
    assert verdict.flushed == 1 and 'divide = "after"' in verdict.warnings[0]


def test_a_chain_of_thousands_needs_no_recursion():
    output, verdict = replayed(np.ones((3000, 1)))
    assert output == 3000 and verdict.correct


def test_the_inputs_are_neither_changed_nor_kept():
    precision = Precision.of(wire="bfloat16")
    for ranks in (1, 3):
        inputs = generated("normal", precision, ranks, 50)
        expected = expect(graph("tree", ranks, 50, precision), inputs, precision, 0, 0)
        np.testing.assert_array_equal(inputs, generated("normal", precision, ranks, 50))
        outputs = [each.copy() for each in expected.outputs]
        inputs[0][:] = 0
        assert expected.judge(outputs).correct


@pytest.mark.parametrize("dtype", sorted(TENSOR_FORMATS))
def test_generated_data_varies_repeats_and_stays_in_range(dtype):
    for data in GENERATORS:
        for op in ("sum", "prod"):
            precision = Precision.of(dtype, op)
            inputs = generated(data, precision, 4, 300)
            assert inputs[0].dtype == numpy_dtype(dtype)
            assert len({each.tobytes() for each in inputs}) == 4, (data, op)
            assert np.unique(inputs[0].astype(float)).size > 1, (data, op)
            assert inputs[3].tobytes() == generated(data, precision, 4, 300)[3].tobytes()
            assert inputs[3].tobytes() != generated(data, precision, 4, 300, seed=1)[3].tobytes()
            verdict = replayed(inputs, dtype=dtype, op=op)[1]
            assert verdict.correct and not verdict.overflowed, (data, op)


@pytest.mark.parametrize("ranks", [4, 5])
def test_cancelling_data_cancels(ranks):
    inputs = np.array(generated("cancelling", Precision.of(), ranks, 1000))
    assert inputs.sum(axis=0).std() < inputs[0].std() / 300


def test_an_unknown_generator_is_refused():
    with pytest.raises(ScenarioError, match="Did you mean heavy_tailed"):
        generated("heavy tail", Precision.of(), 1, 1)
