"""An algorithm's claim that its schedule looks the same from many nodes, so that one can stand for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from emu.schedule.layout import Layout


@dataclass(frozen=True, eq=False)
class Symmetry:
    """Each row of `nodes` is a class of nodes that are alike, and the first of the row stands for it.

    A column's number is written in `digits`, the least significant first. Adding one number to every
    column's, digit by digit and without carry, must turn the schedule into itself: the same operations
    of the same lengths, with their peers moved along. One digit is a shift, and digits of 2 are an XOR.
    """

    nodes: np.ndarray
    digits: tuple[int, ...]
    granule: int = 1  # blocks are equal, as the claim needs, only if the vector's length is a multiple of it

    @property
    def copies(self) -> int:
        """How many nodes each recorded one stands for."""
        return self.nodes.shape[1]

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        place = np.empty(self.nodes.size, np.int64)
        place[self.nodes.ravel()] = np.arange(self.nodes.size)
        return np.divmod(place, self.copies)

    def row(self, nodes: np.ndarray) -> np.ndarray:
        return self._places[0][nodes]

    def column(self, nodes: np.ndarray) -> np.ndarray:
        return self._places[1][nodes]

    def stand_in(self, nodes: np.ndarray) -> np.ndarray:
        return self.nodes[self.row(nodes), 0]

    def moved(self, nodes: np.ndarray, by: np.ndarray, sign: int = 1) -> np.ndarray:
        """Where these nodes go when `by` is added to their columns, or with `sign` -1 is taken away."""
        column, stride = self.column(nodes), 1
        if set(self.digits) <= {2}:
            return self.nodes[self.row(nodes), column ^ by]
        moved = np.zeros(np.broadcast_shapes(column.shape, by.shape), np.int64)
        for size in self.digits:
            moved += (column // stride + sign * (by // stride)) % size * stride
            stride *= size
        return self.nodes[self.row(nodes), moved]

    def seen_from(self, column: int) -> Symmetry:
        """The same symmetry, with the nodes of that column as its stand-ins."""
        return replace(self, nodes=self.moved(self.nodes, np.array(column)))

    def keeping(self, marks: np.ndarray) -> Symmetry:
        """What is left of it if only nodes with equal marks are alike."""
        grid = marks[self.nodes].reshape(-1, *self.digits[::-1])
        steps = [
            next(s for s in _divisors(size) if np.array_equal(grid, np.roll(grid, s, axis)))
            for axis, size in enumerate(self.digits[::-1], 1)
        ]
        kept = [size // step for size, step in zip(self.digits[::-1], steps, strict=True)]
        cut = self.nodes.reshape(-1, *(size for pair in zip(kept, steps, strict=True) for size in pair))
        nodes = cut.transpose(*range(0, cut.ndim, 2), *range(1, cut.ndim, 2)).reshape(-1, prod(kept))
        return Symmetry(nodes, tuple(size for size in kept[::-1] if size > 1), self.granule)

    def in_parts(self, parts: int) -> Symmetry:
        """For an algorithm that first cuts the vector into that many parts, and runs this one on each."""
        return replace(self, granule=self.granule * parts)


def grid(layout: Layout, sizes: Sequence[int], granule: int = 1) -> Symmetry:
    """Shifts along each dimension of a grid that the nodes fill in order, the first dimension fastest.

    Where there are more nodes than one grid holds, the grids are not alike, but they move together.
    """
    digits = tuple(size for size in sizes if size > 1)
    return Symmetry(np.arange(layout.nodes).reshape(-1, prod(digits)), digits, granule)


def shifts(layout: Layout, granule: int = 1) -> Symmetry:
    """For algorithms whose peers are at fixed distances round a ring of ranks or of nodes."""
    return grid(layout, [layout.nodes], granule)


def xors(layout: Layout, granule: int = 1) -> Symmetry | None:
    """For algorithms whose peers are `rank ^ k`, on a power of two ranks."""
    if layout.ranks & (layout.ranks - 1) or layout.nodes & (layout.nodes - 1):
        return None
    return grid(layout, [2] * (layout.nodes.bit_length() - 1), granule)


def xors_after_fold(layout: Layout, halves: bool = False) -> Symmetry | None:
    """For `rank ^ k` among the ranks that `phases.fold` leaves, with `halves` if each step halves the data.

    Paired ranks cover twice as many nodes as the others. So only an XOR that moves whole nodes of both
    kinds, and keeps the kinds apart, is a symmetry.
    """
    size, power = layout.sizes[0], 1 << (layout.ranks.bit_length() - 1)
    extra, granule = layout.ranks - power, power if halves else 1
    if not extra:
        return xors(layout, granule)
    copies = (extra & -extra) // size
    if size & (size - 1) or layout.ranks != size * layout.nodes or copies < 2:
        return None
    paired = np.arange(2 * extra // size).reshape(-1, copies, 2).transpose(0, 2, 1).reshape(-1, copies)
    others = np.arange(paired.size, layout.nodes).reshape(-1, copies)
    return Symmetry(np.concatenate((paired, others)), (2,) * (copies.bit_length() - 1), granule)


def _divisors(number: int) -> list[int]:
    candidates = np.arange(1, number + 1)
    return candidates[number % candidates == 0].tolist()
