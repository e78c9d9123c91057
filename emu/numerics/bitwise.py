"""The kernels that ranks start with: bfloat16 and float8 in numpy alone, with the plain kernels' bits.

Importing ml_dtypes or Numba takes half a second, which hundreds of ranks on a few cores cannot each spend.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from emu.numerics.formats import FLOATS
from emu.numerics.kernels import SATURATING, Kernels, quietly, to_grid

# The codes of infinity and of NaN, without their sign. e4m3 has no infinity, and gives it NaN's code.
SPECIAL_CODES = {"float8_e4m3": (0x7F, 0x7F), "float8_e5m2": (0x7C, 0x7E)}


@cache
def _numbers(name: str) -> np.ndarray:
    """What each of a float8's 256 codes stands for."""
    each, (infinity, _) = FLOATS[name], SPECIAL_CODES[name]
    exponent, fraction = np.divmod(np.arange(128), 1 << each.mantissa_bits)
    steps = np.where(exponent > 0, fraction + (1 << each.mantissa_bits), fraction)
    sizes = np.ldexp(steps * each.smallest, np.maximum(exponent - 1, 0))
    sizes[infinity] = np.inf
    sizes[min(infinity + 1, 0x7F) :] = np.nan
    return np.concatenate([sizes, -sizes]).astype(np.float32)


@cache
@quietly
def _codes(name: str) -> np.ndarray:
    """The nearest float8 code for each upper half of a float32."""
    infinity, nan = SPECIAL_CODES[name]
    sizes = (np.arange(1 << 15, dtype=np.uint32) << 16).view(np.float32)
    rounded = to_grid(name, np.minimum(sizes, FLOATS[name].largest), None)
    codes = np.searchsorted(_numbers(name)[:infinity], rounded).astype(np.uint8)
    codes[np.isinf(sizes)], codes[np.isnan(sizes)] = infinity, nan
    return np.concatenate([codes, codes | 0x80])


class BitwiseKernels(Kernels):
    def load(self, name: str) -> None:
        """Prepare a format ahead of its first use."""
        if name in SATURATING:
            _codes(name)

    def _read(self, name: str, stored: np.ndarray, out: np.ndarray) -> None:
        if name == "bfloat16":
            out[...] = np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
        elif name in SATURATING:
            out[...] = _numbers(name).take(stored)
        else:
            super()._read(name, stored, out)

    def _write(self, name: str, values: np.ndarray, out: np.ndarray) -> None:
        if name != "bfloat16" and name not in SATURATING:
            super()._write(name, values, out)
            return
        bits = values.astype(np.float32, copy=False).view(np.uint32)
        upper = bits >> 16
        if name in SATURATING:
            # Bit 16 is below every float8 tie, so it can stand for all the bits after it.
            upper |= bits << 16 != 0
            out[...] = _codes(name).take(upper)
            return
        upper &= 1  # ties go to the even neighbour
        upper += bits
        upper += 0x7FFF
        np.right_shift(upper, 16, out=out, casting="unsafe")
        nan = np.isnan(values)
        if nan.any():
            out[nan] = bits[nan] >> 16 & 0x8000 | 0x7FC0


BITWISE = BitwiseKernels()
