"""Carries the bytes of small messages inside a node, through memory that its ranks inherit.

Each rank writes into one half of its own outbox. Before it goes back to the other, it has asked that half's
readers whether they are done. All that is said by signals, so memory is ordered and no flag is polled.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from typing import Any

LARGEST = 2**19
_HALF = 2 * LARGEST
_USUAL = 2**15  # bytes after which a half is left if the other is free, so that few pages are touched


def new_outboxes(ranks: int, file: int = -1) -> mmap.mmap:
    """For a node, before its ranks are forked. It takes memory only where it is written.

    It needs a `file` only if a rank is to map it anew.
    """
    if file >= 0:
        os.ftruncate(file, ranks * 2 * _HALF)
    return mmap.mmap(file, ranks * 2 * _HALF)


class Outbox:
    """`recall` asks a reader to say, through `returned`, when it has read all that it was told of before."""

    def __init__(self, outboxes: mmap.mmap, local_rank: int) -> None:
        self.memory = memoryview(outboxes)
        self.recall: Callable[[int], None]
        self._half = self._top = local_rank * 2 * _HALF
        self._other = self._half + _HALF
        self._readers: set[int] = set()
        self._owed = 0  # answers, before the other half is free

    def put(self, reader: int, data: Any) -> int | None:
        """Where the bytes now lie in `memory`; None if there is no room."""
        size = len(data)
        if self._top + size > self._half + _USUAL:
            if not self._owed:
                self._turn()
            elif self._top + size > self._half + _HALF:
                return None
        start = self._top
        self._top = stop = start + size
        self.memory[start:stop] = data
        self._readers.add(reader)
        return start

    def returned(self) -> None:
        self._owed -= 1

    def _turn(self) -> None:
        readers, self._readers = self._readers, set()
        self._half, self._other, self._top, self._owed = self._other, self._half, self._other, len(readers)
        for reader in readers:
            self.recall(reader)
