"""What a rank does to numbers: load its tensor, combine values, round them for the wire, store the result.

Arrays are flat, contiguous uint8 views. `value` numbers a value of the schedule and `index` is the place in
the tensor of an array's first element: together they fix the random bits, so every rank draws the same ones.
"""

from __future__ import annotations

import zlib

import numpy as np

from emu.numerics import scaling
from emu.numerics.bitwise import BITWISE
from emu.numerics.compensated import Pairs
from emu.numerics.compression import CODECS
from emu.numerics.formats import FLOATS
from emu.numerics.kernels import NARROW, STORAGE, Kernels, advance, extreme, quietly, random_key
from emu.numerics.precision import Precision
from emu.numerics.scaling import STATISTICS, Scaling

__all__ = ["STATISTICS", "Arithmetic", "warm_up"]

# Loading Numba takes about as long as numpy needs for a run of this many elements.
TUNED_FROM = 1 << 23

_ANY_SCALE = ("int8_block", "int4_block", "nvfp4")  # their values may have more digits than their codes
_LOAD, _COMBINE, _WIRE, _STORE, _DECODE, _CORRECT = range(6)
UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "avg": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}

_fastest: Kernels = BITWISE


def warm_up(precision: Precision, count: int | None = None) -> None:
    """Load what `precision` needs, so that no timed call imports or compiles.

    It starts no threads where BLAS is limited to one, as it must be before a fork (Numba imports scipy's).
    `count` is the number of elements that will profit: a rank's own, or those of all the ranks that will be
    forked from this process. For few elements numpy's kernels stay in use; the bits are the same.
    """
    global _fastest
    wire = "float8_e4m3" if precision.wire.name in ("mxfp8", "nvfp4") else precision.wire.name
    names = NARROW & {precision.dtype, precision.accumulate, wire}
    for name in names:
        BITWISE.load(name)
    if (names or precision.blockwise) and (count is None or count >= TUNED_FROM):
        from emu.numerics.tuned import TUNED

        for name in names:
            TUNED.load(name)
        if precision.blockwise:
            TUNED.load_blocks()
        _fastest = TUNED


class Arithmetic:
    """The arithmetic of one call."""

    def __init__(
        self, precision: Precision, ranks: int, seed: int, call: int, kernels: Kernels | None = None
    ) -> None:
        self.precision = precision
        self.ranks = ranks
        self.scaling = Scaling()
        self._seed, self._call = seed, call
        self._kernels = kernels or _fastest
        self._work = precision.accumulate
        self._storage = STORAGE[self._work]
        self._floats = precision.dtype in FLOATS
        self._stochastic = precision.rounding == "stochastic" and self._floats
        self._divides_last = precision.op == "avg" and not precision.divides_first
        self._ufunc = UFUNCS[precision.op]
        self._native = not self._floats or (
            self._work not in NARROW
            and precision.op not in ("min", "max")
            and not precision.compensated
            and not (self._stochastic and self._work == "float32")
        )
        self.plain_ufunc = self._ufunc if self._native and not self._divides_last else None  # does `combine`
        wire = precision.wire
        self.codec = CODECS[wire.name](wire, self._kernels) if wire.name in CODECS else None

    @quietly
    def statistics(self, tensor: np.ndarray) -> np.ndarray:
        """This rank's share of what `scale` and `center` need."""
        name = self.precision.dtype
        return scaling.statistics(self._kernels.widen(name, tensor.view(STORAGE[name])), self.precision)

    def use_statistics(self, total: np.ndarray) -> None:
        """Take the sum of all ranks' statistics. It comes before `load`."""
        self.scaling = Scaling.of(total, self.precision, self.ranks)

    @quietly
    def load(self, tensor: np.ndarray, work: np.ndarray, rank: int, index: int = 0) -> None:
        precision = self.precision
        source = tensor.view(STORAGE[precision.dtype])
        key = self._key(rank, _LOAD, index)
        sums = self._fresh_sums(work)
        if precision.needs_statistics or precision.divides_first:
            values = self._kernels.widen(precision.dtype, source)
            if precision.needs_statistics or self._work == "float64" or self._stochastic:
                values = (values.astype(np.float64) - self.scaling.offset) * self.scaling.factor
            self._round(self._work, values / self.ranks if precision.divides_first else values, sums, key)
        else:
            self._cast(precision.dtype, source, self._work, sums, key)
        self._put(sums, work)

    @quietly
    def combine(
        self, left: np.ndarray, right: np.ndarray, out: np.ndarray, value: int, index: int, complete: bool
    ) -> None:
        """out = left op right; `out` may be either. `complete` says that the result holds every input."""
        storage = self._storage
        left, right, out = left.view(storage), right.view(storage), out.view(storage)
        divide = complete and self._divides_last
        if self._native and not divide:
            self._ufunc(left, right, out=out)
        elif not self._floats:
            self._average_integers(left, right, out)
        elif self.precision.compensated:
            self._add_pairs(left, right, out, divide, self._key(value, _COMBINE, index))
        elif self._ufunc is np.add and not (divide or self._stochastic):
            self._add(left, right, out)
        else:
            self._combine_wide(left, right, out, divide, self._key(value, _COMBINE, index))

    @quietly
    def settle(
        self, work: np.ndarray, value: int, index: int, residual: np.ndarray | None = None
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Round `work` in place to what a receiver will decode.

        Returns the message, if the wire is blockwise, and with error feedback the remainder to pass as
        `residual` when the next call settles this piece.
        """
        wire = self.precision.wire
        if not work.size:
            return (np.empty(0, np.uint8) if self.codec else None), None
        if self._stochastic and self.precision.compensated:
            self._put(self._corrected(work, value, index), work)
        key = self._key(value, _WIRE, index)
        wanted = self.wanted(work, residual) if wire.error_feedback or self.codec else None
        if self.codec:
            assert wanted is not None
            encoded = self.codec.encode(wanted.astype(np.float32, copy=False), key)
        else:
            coded = np.empty(work.size // self.precision.work_bytes, STORAGE[wire.name])
            if wanted is not None and FLOATS[self._work].holds(FLOATS[wire.name]):
                self._round(wire.name, wanted, coded, key)
            else:
                # What is sent must also be a number of the working format, or forwarding would change it.
                sums = self._sums(work)
                if wanted is not None:
                    sums = np.empty_like(sums)
                    self._round(self._work, wanted, sums, None)
                self._cast(self._work, sums, wire.name, coded, key)
            encoded = coded.view(np.uint8)
        self.decode(encoded, work)
        remainder = self._remainder(wanted, work) if wanted is not None and wire.error_feedback else None
        return (encoded if self.codec else None), remainder

    @quietly
    def encode(self, work: np.ndarray) -> np.ndarray:
        """A new array with the message for settled values, on a wire that is not blockwise."""
        wire = self.precision.wire.name
        sums = self._sums(work)
        coded = np.empty(sums.size, STORAGE[wire])
        self._cast(self._work, sums, wire, coded, None)
        return coded.view(np.uint8)

    @quietly
    def decode(self, encoded: np.ndarray, work: np.ndarray) -> None:
        if not work.size:
            return
        wire = self.precision.wire.name
        sums = self._fresh_sums(work)
        if self.codec:
            # A narrow working format rounds once more. Every holder of the message must draw the same bits
            # for that, and the message is all that they have in common.
            rounds = self._stochastic and wire in _ANY_SCALE and self._work in NARROW
            key = self._key(zlib.crc32(encoded.data), _DECODE, 0) if rounds else None
            self._round(self._work, self.codec.decode(encoded, sums.size), sums, key)
        else:
            self._cast(wire, encoded.view(STORAGE[wire]), self._work, sums, None)
        self._put(sums, work)

    @quietly
    def store(self, work: np.ndarray, tensor: np.ndarray, value: int, index: int) -> None:
        precision = self.precision
        out = tensor.view(STORAGE[precision.dtype])
        if self._stochastic and precision.compensated:
            sums, work = self._corrected(work, value, index), np.empty_like(work)  # others may still read it
            self._put(sums, work)
        key = self._key(value, _STORE, index)
        if precision.needs_statistics:
            offsets = self.scaling.offset * (self.ranks if precision.op == "sum" else 1)
            values = self.numbers(work).astype(np.float64) / self.scaling.factor + offsets
            self._round(precision.dtype, values, out, key)
        else:
            self._cast(self._work, self._sums(work), precision.dtype, out, key)

    def numbers(self, work: np.ndarray) -> np.ndarray:
        """The floating-point values in a working buffer, without corrections. It may be a view."""
        return self._kernels.widen(self._work, self._sums(work))

    def wanted(self, work: np.ndarray, residual: np.ndarray | None) -> np.ndarray:
        """What `settle` tries to send: the values, and what the previous call left unsent."""
        values = self.numbers(work)
        if residual is None:
            return values.copy() if self.precision.wire.error_feedback else values
        return (values + residual * self.scaling.factor).astype(values.dtype, copy=False)

    def _remainder(self, wanted: np.ndarray, work: np.ndarray) -> np.ndarray:
        remainder = wanted - self.numbers(work)
        remainder[~np.isfinite(remainder)] = 0  # one overflow must not poison every later call
        if self.precision.scale:  # the next call has another factor
            return remainder.astype(np.float64) / self.scaling.factor
        return remainder

    def _key(self, value: int, stage: int, index: int) -> int | None:
        return advance(random_key(self._seed, self._call, value, stage), index) if self._stochastic else None

    def _sums(self, work: np.ndarray) -> np.ndarray:
        typed = work.view(self._storage)
        return typed[::2].copy() if self.precision.compensated else typed

    def _corrected(self, work: np.ndarray, value: int, index: int) -> np.ndarray:
        """Sums and their corrections, rounded at random: just dropping a correction rounds to nearest."""
        sums, corrections = self._sums(work), work.view(self._storage)[1::2].copy()
        exact = Pairs(self._work, self._kernels, self._add).exact(sums, corrections)
        self._round(self._work, exact, sums, self._key(value, _CORRECT, index))
        return sums

    def _fresh_sums(self, work: np.ndarray) -> np.ndarray:
        """Where to write new values before `_put`: the buffer itself, unless it interleaves corrections."""
        typed = work.view(self._storage)
        return np.empty(typed.size // 2, self._storage) if self.precision.compensated else typed

    def _put(self, sums: np.ndarray, work: np.ndarray) -> None:
        if self.precision.compensated:
            pairs = work.view(self._storage)
            pairs[::2], pairs[1::2] = sums, 0

    def _round(self, name: str, values: np.ndarray, out: np.ndarray, key: int | None) -> None:
        self._kernels.narrow(name, values, out, key)

    def _add(self, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
        self._kernels.add(self._work, left, right, out)

    def _cast(self, name: str, stored: np.ndarray, target: str, out: np.ndarray, key: int | None) -> None:
        if name == target or not self._floats:
            np.copyto(out, stored, casting="unsafe")
        elif target not in NARROW and out.itemsize > stored.itemsize:
            self._kernels.widen(name, stored, out)
        else:
            self._round(target, self._kernels.widen(name, stored), out, key)

    def _combine_wide(
        self, left: np.ndarray, right: np.ndarray, out: np.ndarray, divide: bool, key: int | None
    ) -> None:
        left, right = self._kernels.widen(self._work, left), self._kernels.widen(self._work, right)
        if self.precision.op in ("min", "max"):
            self._round(self._work, extreme(self.precision.op, left, right), out, None)
            return
        # Stochastic rounding needs the digits that it rounds away.
        wide = np.float64 if key is not None and self._work == "float32" else left.dtype
        result = self._ufunc(left, right, dtype=wide)
        if divide:
            result /= self.ranks
        self._round(self._work, result, out, key)

    def _average_integers(self, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
        total = np.add(left, right, dtype=f"{left.dtype.kind}8")
        np.copyto(out, divide_toward_zero(total, self.ranks), casting="unsafe")

    def _add_pairs(
        self, left: np.ndarray, right: np.ndarray, out: np.ndarray, divide: bool, key: int | None
    ) -> None:
        pairs = Pairs(self._work, self._kernels, self._add)
        total, error = pairs.add(left, right)
        if divide:
            self._round(self._work, pairs.exact(total, error) / self.ranks, total, key)
            error[:] = 0
        out[::2], out[1::2] = total, error


def divide_toward_zero(integers: np.ndarray, divisor: int) -> np.ndarray:
    return (integers - np.fmod(integers, divisor)) // divisor
