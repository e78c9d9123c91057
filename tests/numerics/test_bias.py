"""Errors that do not average out, and the warning for a result that is far from the true one."""

import numpy as np
import pytest

from emu.numerics.formats import FLOATS, numpy_dtype
from emu.numerics.precision import Precision
from tests.numerics.graphs import generated, replayed

# One block of a block format. Its peak is in the range that the OCP rule clips.
BLOCK = [1.97, 0.3, -0.07, 1.13]
DRAWS = 6000


def bias_in_deviations(shape="chain", **settings):
    """The worst of the block's mean errors, over its standard error."""
    dtype = numpy_dtype(Precision.of(**settings).dtype)
    inputs = [np.tile(np.multiply(BLOCK, weight), DRAWS).astype(dtype) for weight in (1, 0.11, 0.73, 0.03, 1)]
    output, verdict = replayed(inputs, shape, **settings)
    assert verdict.correct
    exact = np.sum(inputs, axis=0, dtype=float) / (5 if settings.get("op") == "avg" else 1)
    errors = (output.astype(float) - exact).reshape(DRAWS, -1)
    floor = 2e-7 if "wire" in settings else 1e-12  # block scales are worked out in float32
    floor *= 2 if settings.get("wire") == "nvfp4" else 1  # which has two of them
    return np.max(np.abs(errors.mean(axis=0)) / (errors.std(axis=0) / DRAWS**0.5 + floor))


@pytest.mark.parametrize("dtype", [name for name in FLOATS if name != "float64"])
@pytest.mark.parametrize(
    "wire",
    [None, "float16", "bfloat16", "e4m3", "e5m2", "int8_block", "mxfp8", "int4_block", "mxfp4", "nvfp4"],
)
def test_stochastic_rounding_has_no_bias_where_rounding_to_nearest_has(dtype, wire):
    settings = {"dtype": dtype} | ({"wire": wire} if wire else {})
    assert bias_in_deviations(**settings, rounding="stochastic") < 4.5 < bias_in_deviations(**settings)


@pytest.mark.parametrize("shape", ["chain", "star"])
@pytest.mark.parametrize(
    "settings",
    [
        {"compensated": True},
        {"compensated": True, "op": "avg"},
        {"op": "avg"},
        {"op": "avg", "divide": "before"},
        {"accumulate": "float32"},
        {"scale": True, "center": True},
    ],
    ids=str,
)
def test_no_other_setting_brings_a_bias_back(shape, settings):
    assert bias_in_deviations(shape, dtype="bfloat16", rounding="stochastic", **settings) < 4.5


@pytest.mark.parametrize("wire", ["topk", "sign", {"name": "mxfp8", "scale_rule": "ocp"}], ids=str)
def test_a_bias_that_is_not_from_rounding_gets_a_warning(wire):
    assert bias_in_deviations(wire=wire, rounding="stochastic") > 4.5
    _, verdict = replayed([BLOCK] * 2, wire=wire, rounding="stochastic")
    assert any("stochastic rounding does not remove" in warning for warning in verdict.warnings)


def test_mxfp8_sums_ones_as_e4m3_does():
    output, verdict = replayed(np.ones((16, 64)), wire="mxfp8")
    assert (output == 16).all() and not verdict.warnings
    output, _ = replayed(np.ones((32, 4096)), wire="mxfp8", rounding="stochastic")
    assert output.mean() == pytest.approx(32, rel=0.01)


@pytest.mark.parametrize(
    ("data", "ranks", "settings", "why"),
    [
        (1.0, 32, {"wire": {"name": "mxfp8", "scale_rule": "ocp"}}, "the OCP rule clips"),
        (1.0, 32, {"wire": "mxfp8"}, "a partial sum stops growing"),
        (1.0, 400, {"dtype": "bfloat16"}, "bfloat16 keeps only 8 significant bits, so a partial sum stops"),
        ("normal", 32, {"wire": "e5m2"}, "a sum is rounded each time that it travels"),
        ("normal", 32, {"dtype": "e5m2"}, "the errors of up to 31 operations in a row add up"),
        ("cancelling", 8, {"wire": "bfloat16"}, "the inputs nearly cancel"),
        (1e-4, 4, {"wire": "e4m3"}, "too small for their format"),
        ("normal", 4, {"wire": "topk"}, "topk drops most values"),
    ],
)
def test_a_right_result_that_is_far_from_the_true_one_says_why(data, ranks, settings, why):
    inputs = (
        generated(data, Precision.of(), ranks, 500) if isinstance(data, str) else np.full((ranks, 64), data)
    )
    _, verdict = replayed(inputs, **settings)
    assert verdict.correct and "far from the true one" in verdict.warnings[-1] and why in verdict.warnings[-1]
