"""The kernels for formats narrower than float32, compiled by Numba. Their bits equal the plain kernels'.

Each loop is written once and compiled for each format. An array's element type tells the compiler which
format it holds (`_TAGS`). The conversions have no branches left after compiling, so the loops use SIMD.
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
from numba.extending import intrinsic, overload

from emu.numerics.formats import FLOATS
from emu.numerics.kernels import MIX_1, MIX_2, STEP, Kernels

_TAGS = {
    "float16": types.uint16,
    "bfloat16": types.int16,
    "float8_e4m3": types.uint8,
    "float8_e5m2": types.int8,
}
_NAMES = {tag: name for name, tag in _TAGS.items()}

u32, u64 = np.uint32, np.uint64  # Numba widens integer results to 64 bits, which would halve the SIMD width
_SIZE, _INFINITY = 0x7FFFFFFF, 0x7F800000


def _compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # no folder for the cache is writable
        return numba.njit(nogil=True, error_model="numpy")(function)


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


def _converts_halves() -> bool:
    """Without the instruction, LLVM calls a helper that Numba does not link."""
    if platform.machine().lower() in ("arm64", "aarch64"):
        return True
    return not numba.config.CPU_NAME and bool(llvmlite.binding.get_host_cpu_features().get("f16c"))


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
        infinity, nan = (0x7F, 0x7F) if name == "float8_e4m3" else (0x7C, 0x7E)
        exponent = 127 + each.min_exponent
        largest = int(np.float32(each.largest).view(u32))
        return cls(23 - each.mantissa_bits, exponent - 1 << 23, exponent << 23, largest, infinity, nan)


@overload(_read)
def _read_format(stored: Any, i: Any) -> Any:
    name = _NAMES[stored.dtype]
    if name == "float16":
        return lambda stored, i: _from_half(stored[i])
    if name == "bfloat16":
        return lambda stored, i: _float(u32(u32(stored[i]) << u32(16)))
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
    if name == "float16":
        return lambda stored, value: _to_half(value)

    def bfloat16(stored: Any, value: Any) -> Any:
        bits = _bits(value)
        nearest = u32(bits + u32(0x7FFF) + u32(u32(bits >> u32(16)) & u32(1)))
        nan = u32(u32(bits & u32(0x80000000)) | u32(0x7FC00000))
        return u32((nan if value != value else nearest) >> u32(16))

    if name == "bfloat16":
        return bfloat16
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


@_compiled
def _widen(stored: Any, out: Any) -> None:
    for i in range(out.size):
        out[i] = _read(stored, i)


@_compiled
def _narrow(values: Any, out: Any) -> None:
    for i in range(out.size):
        out[i] = _rounded(out, values[i])


@_compiled
def _narrow_at_random(
    values: Any, out: Any, key: Any, mantissa_bits: int, min_exponent: int, top: Any
) -> None:
    for i in range(out.size):
        state = key + u64(i) * u64(STEP)
        state = (state ^ state >> u64(30)) * u64(MIX_1)
        state = (state ^ state >> u64(27)) * u64(MIX_2)
        chance = np.float64(u32(state >> u64(32))) * 2.0**-32
        size = abs(values[i])
        size = top if top < size < np.inf else size
        last_place = max(np.int64(_bits(size) >> 23) - 127, min_exponent) - mantissa_bits
        steps = np.float64(size) * _double(u64(1023 - last_place << 52))
        below = np.floor(steps)
        size = np.float32((below + (chance < steps - below)) * _double(u64(1023 + last_place << 52)))
        out[i] = _rounded(out, np.copysign(size, values[i]))


@_compiled
def _add(left: Any, right: Any, out: Any) -> None:
    # LLVM falls back to a scalar loop when it finds two arrays overlapping, so name the shared one once.
    if out.ctypes.data == left.ctypes.data or out.ctypes.data == right.ctypes.data:
        other = right if out.ctypes.data == left.ctypes.data else left
        for i in range(out.size):
            out[i] = _rounded(out, _read(out, i) + _read(other, i))
    else:
        for i in range(out.size):
            out[i] = _rounded(out, _read(left, i) + _read(right, i))


class _Loops(NamedTuple):
    widen: Callable[..., None]
    narrow: Callable[..., None]
    narrow_at_random: Callable[..., None]
    add: Callable[..., None]


def _fit(*arrays: np.ndarray) -> bool:
    """Compiled loops check nothing, so anything unusual is left to numpy."""
    size = arrays[0].size
    return arrays[-1].flags.writeable and all(
        each.size == size and each.flags.c_contiguous for each in arrays
    )


class TunedKernels(Kernels):
    """Compiled loops for the formats that have been loaded, and the plain ones for all else."""

    def __init__(self) -> None:
        self.loops: dict[str, _Loops] = {}

    def load(self, name: str) -> None:
        if name in self.loops or numba.config.DISABLE_JIT or (name == "float16" and not _converts_halves()):
            return
        bits, floats = _TAGS[name][::1], types.float32[::1]
        # `compile` returns the loop for one signature, which takes any array of the right item size.
        self.loops[name] = _Loops(
            _widen.compile((bits, floats)),
            _narrow.compile((floats, bits)),
            _narrow_at_random.compile((floats, bits, types.uint64, types.int64, types.int64, types.float32)),
            _add.compile((bits, bits, bits)),
        )

    def widen(self, name: str, stored: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        if name in self.loops:
            out = np.empty(stored.size, np.float32) if out is None else out
            if out.itemsize == 4 and _fit(stored, out):
                self.loops[name].widen(stored, out)
                return out
        return super().widen(name, stored, out)

    def narrow(self, name: str, values: np.ndarray, out: np.ndarray, key: int | None = None) -> None:
        if name not in self.loops or values.itemsize != 4 or not _fit(values, out):
            super().narrow(name, values, out, key)
        elif key is None:
            self.loops[name].narrow(values, out)
        else:
            each = FLOATS[name]
            top = each.largest if each.itemsize == 1 else np.inf
            self.loops[name].narrow_at_random(values, out, key, each.mantissa_bits, each.min_exponent, top)

    def add(self, name: str, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
        if name in self.loops and _fit(left, right, out):
            self.loops[name].add(left, right, out)
        else:
            super().add(name, left, right, out)


TUNED = TunedKernels()
