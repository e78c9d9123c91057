"""The offset and the scale that all ranks share, derived from sums so that one all-reduce agrees on them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from emu.numerics.formats import FLOATS
from emu.numerics.precision import Precision

STATISTICS = 3

_HEADROOM = 2  # rounding errors can carry a partial sum past its exact limit
_CEILING = 2.0**30  # wide formats gain nothing from being filled to the brim


def statistics(values: np.ndarray, precision: Precision) -> np.ndarray:
    """One rank's mean, its square, and the largest distance from it. Uncentred, the mean counts as 0."""
    finite = np.isfinite(values)
    if not finite.all():
        values = values[finite]
    if not values.size:
        return np.zeros(STATISTICS)
    mean = float(values.mean(dtype=np.float64)) if precision.center else 0.0
    return np.array([mean, mean * mean, max(float(values.max()) - mean, mean - float(values.min()))])


def total_statistics(by_rank: list[np.ndarray]) -> np.ndarray:
    """Their sum in the order of recursive doubling, with the surplus ranks folded in first."""
    surplus = len(by_rank) - (1 << len(by_rank).bit_length() - 1)
    terms = [by_rank[2 * pair] + by_rank[2 * pair + 1] for pair in range(surplus)] + by_rank[2 * surplus :]
    while len(terms) > 1:
        terms = [left + right for left, right in zip(terms[::2], terms[1::2], strict=True)]
    return terms[0]


@dataclass(frozen=True)
class Scaling:
    """Working buffers hold (x - offset) * factor. The factor is a power of two, so it rounds nothing."""

    offset: float = 0.0
    factor: float = 1.0

    @classmethod
    def of(cls, total: np.ndarray, precision: Precision, ranks: int) -> Scaling:
        means, squares, distances = (float(each) for each in total)
        offset = means / ranks if math.isfinite(means) else 0.0
        # No partial sum exceeds sum|x - mean| + sum|mean - offset|; Cauchy-Schwarz bounds the second term.
        reach = distances + math.sqrt(max(ranks * squares - means * means, 0.0))
        if precision.divides_first:
            reach /= ranks
        if not (precision.scale and 0 < reach < math.inf):
            return cls(offset)
        formats = [FLOATS[name] for name in (precision.wire.name, precision.accumulate) if name in FLOATS]
        limit = min(_CEILING, *(each.largest for each in formats)) / _HEADROOM
        exponent = math.frexp(min(limit / reach, 2.0**1000))[1] - 1
        return cls(offset, 2.0**exponent)
