"""A datatype: which bytes of memory one item covers, and what kinds of number they are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from emu.integrations.mpi.constants import Combiner, ErrorClass
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.handles import Known, MpiObject


class Construction(NamedTuple):
    """A constructor's arguments, as MPI_Type_get_contents returns them."""

    combiner: Combiner
    integers: Sequence[int] = ()
    addresses: Sequence[int] = ()
    datatypes: Sequence[Datatype] = ()


@dataclass(eq=False)
class Datatype(
    MpiObject, null=Known(0x0C000000, "mpi_datatype_null", 0), noun="datatype", error=ErrorClass.TYPE
):
    offsets: np.ndarray  # where each run of bytes starts, in the order in which they are sent
    lengths: np.ndarray
    lower: int  # the bounds, which say how far apart two items lie
    upper: int
    parts: Sequence[tuple[Datatype, int]] = ()  # the types that it is made of, in order, with their counts
    element: np.dtype | None = None  # the one kind of number in it, if there is only one
    alignment: int = 1
    resized: bool = False  # its bounds were set by hand, and then no other bounds count
    construction: Construction = field(default=Construction(Combiner.NAMED))
    name: str = field(default="", init=False)
    committed: bool = field(default=False, init=False)
    attributes: dict[Any, int] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.size, self.extent = int(self.lengths.sum()), self.upper - self.lower
        self.true_lower = int(self.offsets.min()) if self.size else 0
        self.true_upper = int((self.offsets + self.lengths).max()) if self.size else 0
        self.dense = len(self.offsets) == 1 and self.size == self.extent  # items follow with no gaps

    def numbers_in(self, nbytes: int) -> int | None:
        """How many basic numbers the first `nbytes` of a message hold; None if they end inside one."""
        if not (nbytes and self.size):
            return None if nbytes else 0
        items, rest = divmod(nbytes, self.size)
        if not self.parts:
            return None if rest else items
        total = 0
        for part, count in self.parts:
            taken = min(rest, count * part.size)
            if (numbers := part.numbers_in(items * count * part.size + taken)) is None:
                return None
            total, rest = total + numbers, rest - taken
        return total


def placed(old: Datatype, displacements: ArrayLike, counts: ArrayLike) -> Datatype:
    """Blocks of `counts` items of `old`, which start at these displacements in bytes."""
    starts, counts = np.broadcast_arrays(
        *(np.array(each, np.int64, ndmin=1) for each in (displacements, counts))
    )
    require((counts >= 0).all(), ErrorClass.ARG, "a block has a negative length")
    starts, counts = starts[counts > 0], counts[counts > 0]
    if not len(counts):
        return Datatype(starts, counts, 0, 0, [(old, 0)], old.element)
    lasts = starts + (counts - 1) * old.extent
    lower, upper = np.minimum(starts, lasts).min() + old.lower, np.maximum(starts, lasts).max() + old.upper
    if old.dense:
        runs = _merged(starts + old.offsets[0], counts * old.size)
    else:
        within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        items = np.repeat(starts, counts) + within * old.extent
        runs = _merged(np.add.outer(items, old.offsets).ravel(), np.tile(old.lengths, len(items)))
    parts = [(old, int(counts.sum()))]
    return Datatype(*runs, int(lower), int(upper), parts, old.element, old.alignment, old.resized)


def joined(members: Sequence[Datatype]) -> Datatype:
    """A struct of members that are already in their places, padded as C would pad it."""
    filled = [member for member in members if member.size]
    resized = [member for member in members if member.resized]
    if not (bounding := resized or filled):
        return Datatype(np.empty(0, np.int64), np.empty(0, np.int64), 0, 0)
    lower, upper = min(each.lower for each in bounding), max(each.upper for each in bounding)
    alignment = max(member.alignment for member in members)
    upper += 0 if resized else (lower - upper) % alignment
    runs = _merged(
        *(np.concatenate([getattr(each, name) for each in members]) for name in ("offsets", "lengths"))
    )
    elements = {member.element for member in filled}
    element = elements.pop() if len(elements) == 1 else None
    return Datatype(*runs, lower, upper, [(each, 1) for each in filled], element, alignment, bool(resized))


def resized(old: Datatype, lower: int, extent: int) -> Datatype:
    return replace(old, lower=lower, upper=lower + extent, parts=[(old, 1)], resized=True)


def _merged(offsets: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(offsets) < 2:
        return offsets, lengths
    firsts = np.flatnonzero(np.append(True, offsets[1:] != (offsets + lengths)[:-1]))
    return offsets[firsts], np.add.reduceat(lengths, firsts)
