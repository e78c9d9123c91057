"""Views name a run of elements in a buffer. They hold no values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import index
from typing import overload

import numpy as np


class View:
    """`count` elements of a buffer, from `start`. Slice it as you would a list."""

    __slots__ = ("buffer", "count", "start")

    def __init__(self, buffer: int, start: int, count: int) -> None:
        self.buffer = buffer
        self.start = start
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"View({self.start}:{self.start + self.count})"

    def __getitem__(self, part: slice) -> View:
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError("a view takes a slice without a step, such as view[4:8]")
        start, stop, _ = part.indices(self.count)
        return View(self.buffer, self.start + start, max(0, stop - start))

    def split(self, parts: int | Sequence[int] | np.ndarray) -> Blocks:
        """Cut into blocks of the given lengths; or into that many even ones, the longer ones first."""
        if not isinstance(parts, int) and np.ndim(parts):
            counts = np.asarray(parts, np.int64)
            if counts.min(initial=0) < 0 or counts.sum() > self.count:
                raise ValueError(f"cannot split a view of {self.count} elements into blocks of {parts}")
            return Blocks(self, np.cumsum(counts) - counts, counts)
        if (parts := index(parts)) < 1:  # type: ignore[arg-type]
            raise ValueError(f"cannot split a view into {parts} blocks")
        return Blocks(self, *_even(self.count, parts))

    def within(self, other: View) -> View:
        """The elements that both views of one buffer have."""
        start = max(self.start, other.start)
        return View(
            self.buffer, start, max(0, min(self.start + self.count, other.start + other.count) - start)
        )

    def halves(self) -> tuple[View, View]:
        """As `split(2)`, and quicker."""
        low = (self.count + 1) // 2
        return View(self.buffer, self.start, low), View(self.buffer, self.start + low, self.count - low)

    def chunks(self, count: int) -> Blocks:
        """Cut into blocks of `count` elements; the last may be shorter."""
        if index(count) < 1:
            raise ValueError(f"cannot cut a view into chunks of {count} elements")
        starts = np.arange(0, self.count, count)
        return Blocks(self, starts, np.minimum(count, self.count - starts))


class Blocks(Sequence[View]):
    """Parts of one view. An array of positions selects many at once, for `Group.exchange`."""

    def __init__(self, whole: View, starts: np.ndarray, counts: np.ndarray) -> None:
        self.whole = whole
        self.starts = starts
        self.counts = counts

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[View]:
        buffer, base = self.whole.buffer, self.whole.start
        for start, count in zip(self.starts.tolist(), self.counts.tolist(), strict=True):
            yield View(buffer, base + start, count)

    @overload
    def __getitem__(self, which: int) -> View: ...
    @overload
    def __getitem__(self, which: slice | np.ndarray) -> Blocks: ...
    def __getitem__(self, which: int | slice | np.ndarray) -> View | Blocks:
        if isinstance(which, slice | np.ndarray):
            return Blocks(self.whole, self.starts[which], self.counts[which])
        return View(self.whole.buffer, self.whole.start + self.starts.item(which), self.counts.item(which))

    def span(self, first: int, stop: int) -> View:
        """Blocks `first` up to `stop`, which lie side by side, as one view."""
        return self.whole[self.starts.item(first) : self.starts.item(stop - 1) + self.counts.item(stop - 1)]

    def merged(self, firsts: np.ndarray) -> Blocks:
        """Runs of neighbouring blocks as one block each. A run begins at each of these positions."""
        return Blocks(self.whole, self.starts[firsts], np.add.reduceat(self.counts, firsts))

    def chunk(self, number: int, chunks: int) -> Blocks:
        """That chunk of every block, when each is split into so many."""
        length, longer = np.divmod(self.counts, chunks)
        starts = self.starts + number * length + np.minimum(number, longer)
        return Blocks(self.whole, starts, length + (number < longer))

    def repeated(self, position: int, times: int) -> Blocks:
        return self[np.full(times, position)]

    def emptied(self) -> Blocks:
        """As many empty blocks, for the idle side of `Group.exchange`."""
        return Blocks(self.whole, self.starts, np.zeros_like(self.counts))


@lru_cache(maxsize=256)
def _even(count: int, parts: int) -> tuple[np.ndarray, np.ndarray]:
    # Cached, since every rank asks for the same cut.
    length, longer = divmod(count, parts)
    position = np.arange(parts)
    return position * length + np.minimum(position, longer), length + (position < longer)
