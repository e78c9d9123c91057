"""The compressed wires. A piece of float32 values becomes its scales or indices, then its payload."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np

from emu.numerics.formats import E2M1, FLOATS, FloatFormat
from emu.numerics.kernels import NOT_FINITE, Kernels, to_whole
from emu.numerics.precision import Wire

_SINGLE = FLOATS["float32"]
_E2M1_MEANINGS = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).astype(np.float32).ravel()


class Codec(ABC):
    """Encodes pieces of at least one value into exactly `wire.bytes(count)` bytes."""

    bounded = False

    def __init__(self, wire: Wire, kernels: Kernels) -> None:
        self.wire = wire
        self.kernels = kernels

    @abstractmethod
    def encode(self, values: np.ndarray, key: int | None) -> np.ndarray:
        """`key` asks for stochastic rounding, of formats that round."""

    @abstractmethod
    def decode(self, encoded: np.ndarray, count: int) -> np.ndarray: ...

    def allowance(self, values: np.ndarray, stochastic: bool) -> np.ndarray:
        """The most by which encoding may change each value, known without encoding it."""
        return np.full(values.size, np.inf)

    def _block(self, count: int) -> int:
        return min(self.wire.block or count, count)

    def _peaks(self, values: np.ndarray) -> np.ndarray:
        return self.kernels.peaks(values, self._block(values.size))

    def _spread(self, per_block: np.ndarray, count: int) -> np.ndarray:
        return np.repeat(per_block, self._block(count))[:count]


def _join(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate([part.view(np.uint8) for part in parts])


def _pack(nibbles: np.ndarray) -> np.ndarray:
    """Two 4-bit codes to a byte, the first in its low half."""
    packed = nibbles[::2] & 0x0F
    packed[: nibbles.size // 2] |= nibbles[1::2] << 4
    return packed


def _unpack(encoded: np.ndarray, count: int, meanings: np.ndarray) -> np.ndarray:
    """What the `count` 4-bit codes at the end of a message mean."""
    pairs = meanings[np.arange(256)[:, None] >> np.array([0, 4]) & 0x0F]
    return pairs.take(encoded[-((count + 1) // 2) :], axis=0).ravel()[:count]


class Int8Block(Codec):
    """Multiples, from -127 to 127, of a block's peak / 127. The spare code stands for NaN and infinity."""

    bounded = True
    _LARGEST = 127

    def encode(self, values: np.ndarray, key: int | None) -> np.ndarray:
        scales = self._peaks(values) / np.float32(self._LARGEST)
        divisors = np.where(scales > 0, scales, 1)
        codes = self.kernels.to_int8(values, divisors, self._block(values.size), key)
        return _join(scales, self._stored(codes))

    def decode(self, encoded: np.ndarray, count: int) -> np.ndarray:
        scales = encoded[: 4 * self.wire.blocks(count)].view(np.float32)
        return self.kernels.from_int8(self._codes(encoded, count), scales, self._block(count))

    def allowance(self, values: np.ndarray, stochastic: bool) -> np.ndarray:
        peaks = self._peaks(values).astype(np.float64)
        rounding = peaks / self._LARGEST * (1 if stochastic else 0.5)
        own_arithmetic = 4 * _SINGLE.roundoff * peaks + 128 * _SINGLE.smallest
        return self._spread(rounding + own_arithmetic, values.size)

    def _stored(self, codes: np.ndarray) -> np.ndarray:
        return codes

    def _codes(self, encoded: np.ndarray, count: int) -> np.ndarray:
        return encoded[-count:].view(np.int8)


class Int4Block(Int8Block):
    """The same with multiples from -7 to 7."""

    _LARGEST = 7
    _MEANINGS = np.array([*range(8), NOT_FINITE, *range(-7, 0)], np.int8)

    def _stored(self, codes: np.ndarray) -> np.ndarray:
        nibbles = np.clip(codes, -7, 7)  # a scale that was rounded down leaves the peak a hair above 7
        nibbles[codes == NOT_FINITE] = -8
        return _pack(nibbles.view(np.uint8))

    def _codes(self, encoded: np.ndarray, count: int) -> np.ndarray:
        return _unpack(encoded, count, self._MEANINGS)


class ScaledFloats(Codec):
    """Narrow floats, and a scale for each block."""

    bounded = True
    _ELEMENT: FloatFormat

    @abstractmethod
    def _scales(self, values: np.ndarray, stochastic: bool) -> np.ndarray:
        """Each block's, as a number."""

    def allowance(self, values: np.ndarray, stochastic: bool) -> np.ndarray:
        scales = self._spread(self._scales(values, stochastic).astype(np.float64), values.size)
        sizes = np.abs(values, dtype=np.float64)
        rounded = self._ELEMENT.roundoff * sizes + self._ELEMENT.smallest / 2 * scales
        clipped = np.maximum(sizes - self._ELEMENT.largest * scales, 0)
        return rounded * (2 if stochastic else 1) + clipped


class Mxfp8(ScaledFloats):
    """Microscaling (Open Compute Project, MX 1.0): e4m3 values, and a power of two for each block.

    The specification scales a block's peak into [256, 512), where e4m3 clips it at 448. Transformer
    Engine rounds the scale up instead, so that the peak lies in (224, 448] and nothing is clipped.
    """

    _ELEMENT = FLOATS["float8_e4m3"]
    _BIAS = 127

    def _exponents(self, values: np.ndarray) -> np.ndarray:
        peaks = self._peaks(values)
        fractions, exponents = np.frexp(peaks)
        top_fraction, top_exponent = math.frexp(self._ELEMENT.largest)
        if self.wire.scale_rule != "ocp":
            exponents += fractions > top_fraction
        most = 128 - top_exponent  # with a larger exponent, a peak could be rounded up past float32's range
        return np.where(peaks > 0, np.clip(exponents - top_exponent, -self._BIAS, most), -self._BIAS)

    def _scales(self, values: np.ndarray, stochastic: bool) -> np.ndarray:
        return np.ldexp(1.0, self._exponents(values))

    def _shifted(self, values: np.ndarray, exponents: np.ndarray) -> np.ndarray:
        return self.kernels.scaled(values, np.ldexp(np.float32(1), exponents), self._block(values.size))

    def encode(self, values: np.ndarray, key: int | None) -> np.ndarray:
        exponents = self._exponents(values)
        codes = np.empty(values.size, np.uint8)
        self.kernels.narrow(self._ELEMENT.name, self._shifted(values, -exponents), codes, key)
        return _join((exponents + self._BIAS).astype(np.uint8), codes)

    def decode(self, encoded: np.ndarray, count: int) -> np.ndarray:
        exponents = encoded[:-count].astype(np.int32) - self._BIAS
        return self._shifted(self.kernels.widen(self._ELEMENT.name, encoded[-count:]), exponents)


def _to_e2m1(values: np.ndarray, key: int | None) -> np.ndarray:
    """Packed codes, which saturate. Their steps are a half up to 2, one up to 4, and then two."""
    sizes = np.fmin(np.abs(values), E2M1.largest)
    band = (sizes >= 2).astype(np.int8) + (sizes >= 4)
    codes = to_whole(np.ldexp(sizes, 1 - band), key).astype(np.uint8) + 2 * band.view(np.uint8)
    return _pack(codes | np.signbit(values).view(np.uint8) << 3)


def _spoilt(values: np.ndarray, block: int) -> np.ndarray:
    """The blocks with a NaN or an infinity. e2m1 has no code for those, so the block's scale becomes NaN."""
    return np.logical_or.reduceat(~np.isfinite(values), np.arange(0, values.size, block))


class Mxfp4(Mxfp8):
    """The same with e2m1 values, whose largest is 6."""

    _ELEMENT = E2M1
    _NAN = 255

    def encode(self, values: np.ndarray, key: int | None) -> np.ndarray:
        exponents = self._exponents(values)
        scales = np.where(_spoilt(values, self._block(values.size)), self._NAN, exponents + self._BIAS)
        return _join(scales.astype(np.uint8), _to_e2m1(self._shifted(values, -exponents), key))

    def decode(self, encoded: np.ndarray, count: int) -> np.ndarray:
        codes = encoded[: self.wire.blocks(count)]
        scales = np.ldexp(np.float32(1), codes.astype(np.int32) - self._BIAS)
        scales[codes == self._NAN] = np.nan
        return self.kernels.scaled(_unpack(encoded, count, _E2M1_MEANINGS), scales, self._block(count))


class Nvfp4(ScaledFloats):
    """NVIDIA's format: e2m1 values, an e4m3 scale for each block, and a float32 scale over those.

    A block's scale is rounded to nearest, which can clip its peak by a sixteenth. Under stochastic rounding
    it is rounded up, since clipping is a bias.
    """

    _ELEMENT = E2M1
    _SCALE = FLOATS["float8_e4m3"]
    _NAN = 0x7F

    def _coded_scales(self, values: np.ndarray, stochastic: bool) -> tuple[np.ndarray, np.ndarray]:
        """The piece's scale, and the code of each block's."""
        wanted = self._peaks(values).astype(np.float64) / E2M1.largest
        overall = np.array([max(wanted.max() / self._SCALE.largest, _SINGLE.smallest)], np.float32)
        wanted /= overall
        codes = np.empty(wanted.size, np.uint8)
        self.kernels.narrow(self._SCALE.name, wanted.astype(np.float32), codes, None)
        if stochastic:
            codes += (self.kernels.widen(self._SCALE.name, codes) < wanted) & (codes + 1 < self._NAN)
        return overall, codes

    def _from_codes(self, overall: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self.kernels.widen(self._SCALE.name, codes) * overall

    def _scales(self, values: np.ndarray, stochastic: bool) -> np.ndarray:
        return self._from_codes(*self._coded_scales(values, stochastic))

    def encode(self, values: np.ndarray, key: int | None) -> np.ndarray:
        overall, codes = self._coded_scales(values, key is not None)
        scales = self._from_codes(overall, codes)
        elements = _to_e2m1(values / self._spread(np.where(scales > 0, scales, 1), values.size), key)
        codes[_spoilt(values, self._block(values.size))] = self._NAN
        return _join(overall, codes, elements)

    def decode(self, encoded: np.ndarray, count: int) -> np.ndarray:
        scales = self._from_codes(encoded[:4].view(np.float32), encoded[4 : 4 + self.wire.blocks(count)])
        return self.kernels.scaled(_unpack(encoded, count, _E2M1_MEANINGS), scales, self._block(count))

    def allowance(self, values: np.ndarray, stochastic: bool) -> np.ndarray:
        own_arithmetic = 4 * _SINGLE.roundoff * np.abs(values, dtype=np.float64) + 8 * _SINGLE.smallest
        return super().allowance(values, stochastic) + own_arithmetic


class TopK(Codec):
    """The values of largest magnitude, NaN first; among equals, the earliest."""

    def encode(self, values: np.ndarray, key: int | None) -> np.ndarray:
        places = self.kernels.largest(values, self.wire.kept(values.size))
        return _join(places.astype(np.uint32), values[places])

    def decode(self, encoded: np.ndarray, count: int) -> np.ndarray:
        half = encoded.size // 2
        values = np.zeros(count, np.float32)
        places = encoded[:half].view(np.uint32)
        if places.max() < count:
            values[places] = encoded[half:].view(np.float32)
        else:  # the message is corrupt. NaN survives later hops, so that verification finds it.
            values[:] = np.nan
        return values


class Sign(Codec):
    """Signs, times the mean magnitude: the scale with the least squared error."""

    def encode(self, values: np.ndarray, key: int | None) -> np.ndarray:
        return _join(self.kernels.mean_sizes(values, self._block(values.size)), np.packbits(values < 0))

    def decode(self, encoded: np.ndarray, count: int) -> np.ndarray:
        header = 4 * self.wire.blocks(count)
        negative = np.unpackbits(encoded[header:], count=count)
        return self.kernels.from_signs(negative, encoded[:header].view(np.float32), self._block(count))


CODECS: dict[str, type[Codec]] = {
    "int8_block": Int8Block,
    "int4_block": Int4Block,
    "mxfp8": Mxfp8,
    "mxfp4": Mxfp4,
    "nvfp4": Nvfp4,
    "topk": TopK,
    "sign": Sign,
}
