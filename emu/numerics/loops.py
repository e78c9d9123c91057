"""The source of the tuned kernels, for Numba to compile.

Each loop is written once and compiled for each format. An array's element type tells the compiler which
format it holds (`TAGS`). The conversions have no branches left after compiling, so the loops use SIMD.
"""

from __future__ import annotations

import platform
from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload, register_jitable

from emu.numerics.bitwise import SPECIAL_CODES
from emu.numerics.formats import FLOATS
from emu.numerics.kernels import MIX_1, MIX_2, NOT_FINITE, STEP

TAGS = {
    "float16": np.uint16,
    "bfloat16": np.int16,
    "float8_e4m3": np.uint8,
    "float8_e5m2": np.int8,
}
_NAMES = {numba.from_dtype(tag): name for name, tag in TAGS.items()}

u32, u64 = np.uint32, np.uint64  # Numba widens integer results to 64 bits, which would halve the SIMD width
_SIZE, _INFINITY = 0x7FFFFFFF, 0x7F800000


def _instruction(result: Any, argument: Any, emit: Callable[[Any, Any], Any]) -> Any:
    def typer(context: Any, value: Any) -> Any:
        return result(argument), lambda context, builder, signature, values: emit(builder, values[0])

    return intrinsic(typer)


_bits = _instruction(types.uint32, types.float32, lambda b, x: b.bitcast(x, ir.IntType(32)))
_float = _instruction(types.float32, types.uint32, lambda b, x: b.bitcast(x, ir.FloatType()))
_double = _instruction(types.float64, types.uint64, lambda b, x: b.bitcast(x, ir.DoubleType()))
_from_half = _instruction(
    types.float32, types.uint16, lambda b, x: b.fpext(b.bitcast(x, ir.HalfType()), ir.FloatType())
)
_to_half = _instruction(
    types.uint16, types.float32, lambda b, x: b.bitcast(b.fptrunc(x, ir.HalfType()), ir.IntType(16))
)


def converts_halves() -> bool:
    """Without the instruction, LLVM calls a helper that Numba does not link."""
    if platform.machine().lower() in ("arm64", "aarch64"):
        return True
    return bool(llvmlite.binding.get_host_cpu_features().get("f16c"))


def _read(stored: Any, i: Any) -> Any:
    """stored[i] as float32; it exists only in compiled code."""


def _rounded(stored: Any, value: Any) -> Any:
    """The bits of the float32 `value` in the format of `stored`; it exists only in compiled code."""


class _Layout(NamedTuple):
    """A float8 format in terms of float32's bits."""

    shift: int
    rebias: int
    first_normal: int
    largest: int
    infinity: int
    nan: int

    @classmethod
    def of(cls, name: str) -> _Layout:
        each = FLOATS[name]
        infinity, nan = SPECIAL_CODES[name]
        exponent = 127 + each.min_exponent
        largest = int(np.float32(each.largest).view(u32))
        return cls(23 - each.mantissa_bits, exponent - 1 << 23, exponent << 23, largest, infinity, nan)


@overload(_read)
def _read_format(stored: Any, i: Any) -> Any:
    name = _NAMES[stored.dtype]

    def float16(stored: Any, i: Any) -> Any:
        return _from_half(stored[i])

    def bfloat16(stored: Any, i: Any) -> Any:
        return _float(u32(u32(stored[i]) << u32(16)))

    if FLOATS[name].itemsize == 2:
        return float16 if name == "float16" else bfloat16
    shift, rebias, first_normal, _, infinity, nan = _Layout.of(name)
    smallest = np.float32(FLOATS[name].smallest)

    def float8(stored: Any, i: Any) -> Any:
        code = u32(stored[i] & 0x7F)
        size = u32((code << shift) + rebias)
        size = _bits(np.float32(np.int32(code)) * smallest) if size < u32(first_normal) else size
        special = u32(_INFINITY) if code == infinity and infinity != nan else u32(0x7FC00000)
        size = special if code >= u32(infinity) else size
        return _float(u32(size | u32((stored[i] & 0x80) << 24)))

    return float8


@overload(_rounded)
def _round_format(stored: Any, value: Any) -> Any:
    name = _NAMES[stored.dtype]

    def float16(stored: Any, value: Any) -> Any:
        return _to_half(value)

    def bfloat16(stored: Any, value: Any) -> Any:
        bits = _bits(value)
        nearest = u32(bits + u32(0x7FFF) + u32(u32(bits >> u32(16)) & u32(1)))
        nan = u32(u32(bits & u32(0x80000000)) | u32(0x7FC00000))
        return u32((nan if value != value else nearest) >> u32(16))

    if FLOATS[name].itemsize == 2:
        return float16 if name == "float16" else bfloat16
    shift, rebias, first_normal, largest, infinity, nan = _Layout.of(name)
    # Adding this leaves a float32 whose last place is the smallest subnormal: the adder does the rounding.
    lever = np.float32(FLOATS[name].smallest * 2**23)

    def float8(stored: Any, value: Any) -> Any:
        bits = _bits(value)
        size = u32(bits & _SIZE)
        clipped = min(size, u32(largest))
        normal = u32(u32(clipped - rebias + (1 << shift - 1) - 1 + (clipped >> shift & 1)) >> shift)
        subnormal = u32(_bits(_float(clipped) + lever) - _bits(lever))
        code = subnormal if clipped < u32(first_normal) else normal
        code = u32(infinity) if size == u32(_INFINITY) else code
        code = u32(nan) if size > u32(_INFINITY) else code
        return u32(code | (bits >> 24 & 0x80))

    return float8


@register_jitable
def _uniform(key: Any, i: int) -> Any:
    state = key + u64(i) * u64(STEP)
    state = (state ^ state >> u64(30)) * u64(MIX_1)
    state = (state ^ state >> u64(27)) * u64(MIX_2)
    return np.float64(u32(state >> u64(32))) * 2.0**-32


def widen(stored: Any, out: Any) -> None:
    for i in range(out.size):
        out[i] = _read(stored, i)


def narrow(values: Any, out: Any) -> None:
    for i in range(out.size):
        out[i] = _rounded(out, values[i])


def narrow_at_random(
    values: Any, out: Any, key: Any, mantissa_bits: int, min_exponent: int, top: Any
) -> None:
    for i in range(out.size):
        chance = _uniform(key, i)
        size = abs(values[i])
        size = top if top < size < np.inf else size
        exponent: Any = np.int64(_bits(size) >> 23) - 127
        last_place = max(exponent, min_exponent) - mantissa_bits
        steps = np.float64(size) * _double(u64(1023 - last_place << 52))
        below = np.floor(steps)
        size = np.float32((below + (chance < steps - below)) * _double(u64(1023 + last_place << 52)))
        out[i] = _rounded(out, np.copysign(size, values[i]))


def add(left: Any, right: Any, out: Any) -> None:
    # LLVM falls back to a scalar loop when it finds two arrays overlapping, so name the shared one once.
    if out.ctypes.data == left.ctypes.data or out.ctypes.data == right.ctypes.data:
        other = right if out.ctypes.data == left.ctypes.data else left
        for i in range(out.size):
            out[i] = _rounded(out, _read(out, i) + _read(other, i))
    else:
        for i in range(out.size):
            out[i] = _rounded(out, _read(left, i) + _read(right, i))


def peaks(bits: Any, block: int, out: Any) -> None:
    """Magnitudes compare as their bits do, and LLVM vectorises the maximum of integers only."""
    for number in range(out.size):
        part, peak = bits[number * block : (number + 1) * block], u32(0)
        for i in range(part.size):
            size = u32(part[i] & _SIZE)
            peak = max(peak, size if size < u32(_INFINITY) else u32(0))
        out[number] = peak


def scaled(values: Any, scales: Any, block: int, out: Any) -> None:
    for number in range(scales.size):
        span, scale = slice(number * block, (number + 1) * block), scales[number]
        part, result = values[span], out[span]
        for i in range(part.size):
            result[i] = part[i] * scale


def to_int8(values: Any, scales: Any, block: int, stochastic: bool, key: Any, out: Any) -> None:
    for number in range(scales.size):
        span, scale = slice(number * block, (number + 1) * block), scales[number]
        part, result = values[span], out[span]
        for i in range(part.size):
            steps = abs(part[i] / scale)
            whole = np.floor(steps) if stochastic else np.rint(steps)
            if stochastic:
                whole += np.float32(_uniform(key, number * block + i) < steps - whole)
            code = np.copysign(min(whole, np.float32(127)), part[i])
            result[i] = np.int32(code if abs(part[i]) < np.float32(np.inf) else np.float32(NOT_FINITE))


def from_int8(codes: Any, scales: Any, block: int, out: Any) -> None:
    for number in range(scales.size):
        span, scale = slice(number * block, (number + 1) * block), scales[number]
        part, result = codes[span], out[span]
        for i in range(part.size):
            result[i] = np.float32(np.nan) if part[i] == NOT_FINITE else np.float32(part[i]) * scale


def at_least(bits: Any, floor: Any, places: Any) -> int:
    """List the places whose magnitude has at least these bits, as any NaN does, and count them."""
    found = 0
    for i in range(bits.size):
        if u32(bits[i] & _SIZE) >= floor:
            places[found] = i
            found += 1
    return found


def mean_sizes(values: Any, block: int, out: Any) -> None:
    """In float64, added in whichever order is fastest."""
    for number in range(out.size):
        part, total = values[number * block : (number + 1) * block], 0.0
        for i in range(part.size):
            total += np.float64(abs(part[i]))
        out[number] = total / part.size


def from_signs(negative: Any, scales: Any, block: int, out: Any) -> None:
    for number in range(scales.size):
        span, scale = slice(number * block, (number + 1) * block), scales[number]
        part, result = negative[span], out[span]
        for i in range(part.size):
            result[i] = -scale if part[i] else scale
