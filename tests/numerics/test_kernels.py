import os
import subprocess
import sys

import numpy as np
import pytest

from emu.numerics.bitwise import BITWISE
from emu.numerics.compression import CODECS
from emu.numerics.formats import FLOATS, numpy_dtype
from emu.numerics.kernels import NARROW, PLAIN, SATURATING, STORAGE, advance, extreme, random_key, uniform
from emu.numerics.precision import Wire
from tests.numerics.graphs import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
narrow_formats = pytest.mark.parametrize("name", sorted(NARROW))


@pytest.fixture(scope="module")
def tuned():
    from emu.numerics.tuned import TUNED

    for name in NARROW:
        TUNED.load(name)
    TUNED.load_blocks()
    assert TUNED.block_loops and {"bfloat16", *SATURATING} <= set(TUNED.loops)
    return TUNED


@pytest.fixture(params=["plain", "bitwise", "tuned"])
def kernels(request):
    return {"plain": PLAIN, "bitwise": BITWISE}.get(request.param) or request.getfixturevalue("tuned")


def patterns(name):
    return np.arange(256 ** FLOATS[name].itemsize).astype(STORAGE[name])


def samples():
    """Every number of every narrow format, every tie between two, their float32 neighbours, and noise."""
    grids = [np.sort(patterns(name).view(numpy_dtype(name)).astype(np.float32)) for name in sorted(NARROW)]
    ties = [grid[:-1] / 2 + grid[1:] / 2 for grid in grids]
    edges = np.concatenate([*grids, *ties, np.float32([464, 61440, 65520, 3.4e38, 1e-45])])
    noise = np.random.default_rng(0).integers(0, 2**32, 100_003, np.uint32).view(np.float32)
    return np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), noise])


def narrowed(kernels, name, values, key=None):
    out = np.empty(values.size, STORAGE[name])
    kernels.narrow(name, values, out, key)
    return out.view(numpy_dtype(name))


@narrow_formats
def test_every_pattern_widens_as_in_ml_dtypes(kernels, name):
    stored = patterns(name)
    assert_same_bits(kernels.widen(name, stored), stored.view(numpy_dtype(name)).astype(np.float32))


@narrow_formats
def test_casts_equal_ml_dtypes_apart_from_saturation(kernels, name):
    values = samples()
    theirs = values.astype(numpy_dtype(name))
    if name in SATURATING:
        saturated = np.isfinite(values) & ~np.isfinite(theirs)
        theirs[saturated] = np.copysign(FLOATS[name].largest, values[saturated])
    assert_same_bits(narrowed(kernels, name, values), theirs)


@narrow_formats
def test_float64_is_rounded_once(kernels, name):
    just_above_a_tie = np.array([1 + FLOATS[name].roundoff + 2.0**-40])
    assert float(narrowed(kernels, name, just_above_a_tie)[0]) == 1 + 2 * FLOATS[name].roundoff


@narrow_formats
@pytest.mark.parametrize("target", ["new", "left", "right"])
def test_addition_is_the_exact_sum_rounded(kernels, name, target):
    each = patterns(name)
    if name in SATURATING:
        left, right = np.repeat(each, 256), np.tile(each, 256)
    else:
        nearby = each ^ np.random.default_rng(1).integers(0, 4096, each.size, np.uint16)
        left, right = np.tile(each, 2), np.concatenate([np.random.default_rng(2).permutation(each), nearby])
    exact = np.add(*(side.view(numpy_dtype(name)).astype(np.float64) for side in (left, right)))
    out = {"new": np.empty_like(left), "left": left, "right": right}[target]
    kernels.add(name, left, right, out)
    assert_same_bits(out.view(numpy_dtype(name)), narrowed(PLAIN, name, exact))


@narrow_formats
def test_stochastic_rounding_has_the_plain_bits(tuned, name):
    values, key = samples(), random_key(3)
    for kernels in (BITWISE, tuned):
        assert_same_bits(narrowed(kernels, name, values, key), narrowed(PLAIN, name, values, key))


@pytest.mark.parametrize("name", ["int8_block", "mxfp8", "int4_block", "mxfp4", "nvfp4"])
@pytest.mark.parametrize("block", [3, 32, 2**30])
@pytest.mark.parametrize("key", [None, 0, random_key(4)])
def test_tuned_block_wires_have_the_plain_bits(tuned, name, block, key):
    values = np.concatenate([samples()[::7], np.zeros(99, np.float32), np.float32([np.inf, -np.inf])])
    plain, fast = (CODECS[name](Wire(name, block), each) for each in (PLAIN, tuned))
    message = plain.encode(values, key)
    np.testing.assert_array_equal(fast.encode(values, key), message)
    assert_same_bits(fast.decode(message, values.size), plain.decode(message, values.size))


@pytest.mark.parametrize(
    "wire",
    [
        *(Wire("topk", ratio=ratio) for ratio in (1e-5, 0.01, 0.1, 1)),
        *(Wire("sign", n) for n in (2, 250, None)),
    ],
    ids=str,
)
def test_tuned_topk_and_sign_have_the_plain_bits(tuned, wire):
    normal = np.random.default_rng(0).standard_normal(50_001, np.float32)
    misleading = np.where(np.arange(normal.size) % 61, normal / 100, normal)  # the guess sees only large ones
    plain, fast = (CODECS[wire.name](wire, each) for each in (PLAIN, tuned))
    for values in (samples()[::7], normal, normal.round(), misleading, normal * 0, normal[:3]):
        message = plain.encode(values, None)
        np.testing.assert_array_equal(fast.encode(values, None), message)
        assert_same_bits(fast.decode(message, values.size), plain.decode(message, values.size))


def test_tuned_kernels_take_strided_and_read_only_arrays(tuned):
    stored = patterns("bfloat16")
    for odd in (stored[::3], np.frombuffer(b"\0" + stored.tobytes(), np.uint16, offset=1)):
        assert_same_bits(tuned.widen("bfloat16", odd), PLAIN.widen("bfloat16", odd))
    with pytest.raises(ValueError, match="broadcast"):
        tuned.add("bfloat16", stored[:5], stored[:5], np.empty(9, np.uint16))


@pytest.mark.parametrize("name", [*sorted(NARROW), "float32"])
@pytest.mark.parametrize("fraction", [0.0, 0.1, 0.5, 0.75])
def test_stochastic_rounding_is_unbiased(name, fraction):
    each, draws = FLOATS[name], 40_000
    for below, step in ((1.0, 2 * each.roundoff), (-1.0, -2 * each.roundoff), (0.0, each.smallest)):
        rounded = narrowed(PLAIN, name, np.full(draws, below + fraction * step), random_key(7, 1))
        steps = (rounded.astype(np.float64) - below) / step
        assert set(np.unique(steps)) <= {0, 1}
        assert abs(steps.mean() - fraction) <= 4 * (fraction * (1 - fraction) / draws) ** 0.5


def test_random_bits_depend_on_every_part_of_the_key_but_not_on_the_cut():
    key = random_key(1, 2, 3, 0)
    whole = uniform(key, 5000)
    np.testing.assert_array_equal(uniform(advance(key, 123), 100), whole[123:223])
    for other in [(0, 2, 3, 0), (1, 3, 3, 0), (1, 2, 4, 0), (1, 2, 3, 1), (2, 1, 3, 0)]:
        assert abs(np.corrcoef(whole, uniform(random_key(*other), 5000))[0, 1]) < 0.06


@pytest.mark.parametrize("count", [1, 7, 67])
def test_min_and_max_ignore_order_and_position(count):
    zero, nan = np.zeros(count, np.float32), np.full(count, np.nan, np.float32)
    for op in ("min", "max"):
        for pair in ((zero, -zero), (-zero, zero)):
            assert (np.signbit(extreme(op, *pair)) == (op == "min")).all()
        assert extreme(op, zero, -nan).tobytes() == extreme(op, nan, zero).tobytes() == nan.tobytes()


def test_warm_up_loads_only_what_is_needed_and_starts_no_thread():
    script = """
import sys, psutil, numpy as np
from emu.numerics import data, tensor_files, verify
from emu.numerics.arithmetic import warm_up
from emu.numerics.precision import Precision
threads = psutil.Process().num_threads()
for wire, count in (("float32", 2**30), ("bfloat16", 1000), ("bfloat16", 2**30)):
    warm_up(Precision.of(wire=wire), count)
    data.fill(np.empty(16, np.uint8), "normal", wire, 0, 0, 2, "sum")
    print(*(name in sys.modules for name in ("ml_dtypes", "numba")))
print(psutil.Process().num_threads() - threads)
"""
    printed = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        text=True,
        check=True,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    ).stdout
    assert printed.splitlines() == ["False False", "False False", "False True", "0"]
