"""The 4-bit wires, against their specifications and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from emu.errors import ScenarioError
from emu.numerics.compression import CODECS
from emu.numerics.kernels import Kernels
from emu.numerics.precision import Wire

NAMES = ("int4_block", "mxfp4", "nvfp4")


def codec(wire):
    wire = Wire.of(wire, "float32")
    return CODECS[wire.name](wire, Kernels())


def there_and_back(wire, values, key=None):
    values, coder = np.asarray(values, np.float32), codec(wire)
    with np.errstate(all="ignore"):
        encoded = coder.encode(values, key)
        assert encoded.size == coder.wire.bytes(values.size)
        return coder.decode(encoded, values.size)


def e2m1(values):
    return np.clip(values, -6, 6).astype(ml_dtypes.float4_e2m1fn).astype(np.float32)


@pytest.mark.parametrize(
    ("wire", "size"), [("int4", 512 + 8 * 4), ("mxfp4", 512 + 32), ("nvfp4", 512 + 64 + 4)]
)
def test_the_bytes_of_1024_values(wire, size):
    assert Wire.of(wire, "float32").bytes(np.array([0, 1024])).tolist() == [0, size]


def test_mxfp4_rounds_as_the_specification_says():
    values = np.arange(-127, 128, dtype=np.float32) / 16  # every tie, and a peak that the OCP rule clips
    wire = {"name": "mxfp4", "block": 255, "scale_rule": "ocp"}
    assert np.array_equal(there_and_back(wire, values * 2**10), e2m1(values) * 2**10)
    assert np.array_equal(there_and_back(wire | {"scale_rule": "up"}, values), e2m1(values / 2) * 2)


def test_nvfp4_has_two_levels_of_scales():
    blocks = np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32) * np.float32(0.5) ** np.c_[:8]
    blocks = blocks.astype(np.float32)
    peaks = np.abs(blocks).max(axis=1, keepdims=True)
    overall = peaks.max() / 6 / 448
    scales = (peaks / 6 / overall).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * overall
    np.testing.assert_allclose(
        there_and_back("nvfp4", blocks.ravel()), (e2m1(blocks / scales) * scales).ravel(), 1e-6
    )


def test_int4_has_fifteen_even_steps():
    assert there_and_back("int4", [14, -14, 2.9, -3.1, 0.9]).tolist() == [14, -14, 2, -4, 0]


@pytest.mark.parametrize(("wire", "spoilt"), [("int4_block", 1), ("mxfp4", 32), ("nvfp4", 16)])
def test_a_value_that_is_not_finite_is_never_hidden(wire, spoilt):
    assert np.isnan(there_and_back(wire, [np.inf, *[1] * 99])).sum() == spoilt


@pytest.mark.parametrize("wire", NAMES)
@given(
    values=arrays(np.float32, st.integers(1, 70), elements=st.floats(-(2.0**120), 2.0**120, width=32)),
    key=st.none() | st.integers(0, 99),
)
def test_the_error_stays_within_its_bound(wire, values, key):
    error = np.abs(there_and_back(wire, values, key).astype(np.float64) - values)
    assert (error <= codec(wire).allowance(values, key is not None)).all()


def test_a_bare_4_bit_float_names_the_two_formats():
    with pytest.raises(ScenarioError, match="nvfp4 or mxfp4"):
        Wire.of("fp4", "float32")
