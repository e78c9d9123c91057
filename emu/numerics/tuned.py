"""The tuned kernels: compiled loops whose bits equal the plain kernels'. Importing this loads Numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from emu.common.compiling import compiled, pack
from emu.numerics import loops
from emu.numerics.bitwise import BitwiseKernels
from emu.numerics.formats import FLOATS

_STRIDE = 61  # `largest` guesses its threshold from one value in so many


class _BlockLoops(NamedTuple):
    peaks: Callable[..., None]
    scaled: Callable[..., None]
    to_int8: Callable[..., None]
    from_int8: Callable[..., None]
    at_least: Callable[..., int]
    mean_sizes: Callable[..., None]
    from_signs: Callable[..., None]


class _Loops(NamedTuple):
    widen: Callable[..., None]
    narrow: Callable[..., None]
    narrow_at_random: Callable[..., None]
    add: Callable[..., None]


def _loaded(loop: Callable[..., Any], *examples: Any, **options: Any) -> Callable[..., Any]:
    """It takes any array of the right item size."""
    code = compiled(loop, *examples, nogil=True, **options)
    return lambda *arguments: code(*map(pack, arguments))


def _fit(*arrays: np.ndarray) -> bool:
    """Compiled loops check nothing, so anything unusual is left to numpy."""
    size = arrays[0].size
    return arrays[-1].flags.writeable and all(
        each.size == size and each.flags.c_contiguous for each in arrays
    )


class TunedKernels(BitwiseKernels):
    """Compiled loops for the formats that have been loaded, and numpy for all else."""

    def __init__(self) -> None:
        self.loops: dict[str, _Loops] = {}
        self.block_loops: _BlockLoops | None = None

    def load_blocks(self) -> None:
        if self.block_loops:
            return
        floats, bits, codes, block = np.empty(0, np.float32), np.empty(0, np.uint32), np.empty(0, np.int8), 0
        self.block_loops = _BlockLoops(
            _loaded(loops.peaks, bits, block, bits),
            _loaded(loops.scaled, floats, floats, block, floats),
            _loaded(loops.to_int8, floats, floats, block, True, np.uint64(), codes),
            _loaded(loops.from_int8, codes, floats, block, floats),
            _loaded(loops.at_least, bits, np.uint32(), np.empty(0, np.int64)),
            _loaded(loops.mean_sizes, floats, block, np.empty(0), fastmath={"reassoc"}),
            _loaded(loops.from_signs, codes, floats, block, floats),
        )

    def load(self, name: str) -> None:
        if name in self.loops or (name == "float16" and not loops.converts_halves()):
            return
        bits, floats = np.empty(0, loops.TAGS[name]), np.empty(0, np.float32)
        self.loops[name] = _Loops(
            _loaded(loops.widen, bits, floats),
            _loaded(loops.narrow, floats, bits),
            _loaded(loops.narrow_at_random, floats, bits, np.uint64(), 0, 0, np.float32()),
            _loaded(loops.add, bits, bits, bits),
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

    def peaks(self, values: np.ndarray, block: int) -> np.ndarray:
        if not self.block_loops:
            return super().peaks(values, block)
        out = np.empty(-(-values.size // block), np.float32)
        self.block_loops.peaks(np.ascontiguousarray(values), block, out)
        return out

    def scaled(self, values: np.ndarray, scales: np.ndarray, block: int) -> np.ndarray:
        if not self.block_loops:
            return super().scaled(values, scales, block)
        out = np.empty_like(values)
        self.block_loops.scaled(np.ascontiguousarray(values), scales, block, out)
        return out

    def to_int8(self, values: np.ndarray, scales: np.ndarray, block: int, key: int | None) -> np.ndarray:
        if not self.block_loops:
            return super().to_int8(values, scales, block, key)
        out = np.empty(values.size, np.int8)
        self.block_loops.to_int8(np.ascontiguousarray(values), scales, block, key is not None, key or 0, out)
        return out

    def from_int8(self, codes: np.ndarray, scales: np.ndarray, block: int) -> np.ndarray:
        if not self.block_loops:
            return super().from_int8(codes, scales, block)
        out = np.empty(codes.size, np.float32)
        self.block_loops.from_int8(codes, scales, block, out)
        return out

    def largest(self, values: np.ndarray, kept: int) -> np.ndarray:
        """One pass keeps the values above a guess that is too low, and the plain kernel picks among those."""
        some, place = np.abs(values[::_STRIDE]), 2 * kept // _STRIDE + 8
        if self.block_loops and 4 * place < some.size:
            floor = np.fmin(np.partition(some, -place)[-place], np.float32(np.inf)).view(np.uint32)
            places = np.empty(values.size, np.int64)
            found = self.block_loops.at_least(np.ascontiguousarray(values), floor, places)
            if found >= kept:
                return places[super().largest(values[places[:found]], kept)]
        return super().largest(values, kept)

    def mean_sizes(self, values: np.ndarray, block: int) -> np.ndarray:
        if not self.block_loops:
            return super().mean_sizes(values, block)
        wide = np.empty(-(-values.size // block))
        self.block_loops.mean_sizes(np.ascontiguousarray(values), block, wide)
        # The order of addition shows only where a mean is this near to a tie between two float32 numbers.
        slack = (block + 4) * 2.0**-52
        means = (wide * (1 - slack)).astype(np.float32)
        unsure = np.flatnonzero(means != (wide * (1 + slack)).astype(np.float32))
        if unsure.size:
            places = (unsure[:, None] * block + np.arange(block)).ravel()
            means[unsure] = super().mean_sizes(values[places[places < values.size]], block)
        return means

    def from_signs(self, negative: np.ndarray, scales: np.ndarray, block: int) -> np.ndarray:
        if not self.block_loops:
            return super().from_signs(negative, scales, block)
        out = np.empty(negative.size, np.float32)
        self.block_loops.from_signs(negative, scales, block, out)
        return out


TUNED = TunedKernels()
