"""What torch's caching allocator reserves: it keeps freed memory, for later tensors of the same stream."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass

_MIB = 2**20
_SMALL, _SMALL_SEGMENT = _MIB, 2 * _MIB
_MEDIUM, _MEDIUM_SEGMENT = 10 * _MIB, 20 * _MIB

Pool = list[tuple[int, int, "Block"]]  # its free blocks, by size and address


@dataclass(eq=False, slots=True)
class Block:
    """A part of a segment."""

    pool: Pool
    address: int
    size: int
    is_shared: bool  # its segment is one of those for smaller tensors
    before: Block | None = None
    after: Block | None = None
    is_free: bool = False


class Cache:
    def __init__(self, limit: int | None) -> None:
        self._limit, self._address = limit, 0
        self._pools: dict[tuple[int, bool], Pool] = defaultdict(
            list
        )  # by stream, and whether for small sizes
        self.freed: list[Block] = []  # a tensor may die at any moment, so its block waits here
        self.reserved = self.peak = 0
        # Of the shared segments only what is in use counts: their rounding would be most of a small run.
        self._held = self.most_held = 0

    def take(self, size: int, stream: int) -> Block:
        """The smallest free block that is large enough, or else a new segment."""
        self._merge_freed()
        pool = self._pools[stream, size <= _SMALL]
        at = bisect_left(pool, (size,))
        block = pool.pop(at)[2] if at < len(pool) else self._new_segment(pool, size)
        block.is_free = False
        if block.size - size > (0 if size <= _SMALL else _SMALL):
            rest = Block(pool, block.address + size, block.size - size, block.is_shared, block, block.after)
            if block.after:
                block.after.before = rest
            block.size, block.after = size, rest
            _add(rest)
        self._held += block.size if block.is_shared else 0
        self.most_held = max(self.most_held, self._held)
        return block

    def empty(self) -> None:
        """Give back the segments that hold no tensor."""
        self._merge_freed()
        for pool in self._pools.values():
            unused = [size for size, _, block in pool if not (block.before or block.after)]
            self.reserved -= sum(unused)
            self._held -= sum(size for size in unused if size > _MEDIUM_SEGMENT)
            pool[:] = [entry for entry in pool if entry[2].before or entry[2].after]

    def _new_segment(self, pool: Pool, needed: int) -> Block:
        size = _MEDIUM_SEGMENT if _SMALL < needed < _MEDIUM else -(-needed // _SMALL_SEGMENT) * _SMALL_SEGMENT
        if self._limit is not None and self.reserved + size > self._limit:
            self.empty()
        self.reserved, self._address = self.reserved + size, self._address + size
        self._held += size if size > _MEDIUM_SEGMENT else 0
        self.peak = max(self.peak, self.reserved)
        return Block(pool, self._address - size, size, is_shared=size <= _MEDIUM_SEGMENT)

    def _merge_freed(self) -> None:
        while self.freed:
            block = self.freed.pop()
            self._held -= block.size if block.is_shared else 0
            if block.after and block.after.is_free:
                _remove(block.after)
                _swallow_next(block)
            if block.before and block.before.is_free:
                _remove(block := block.before)
                _swallow_next(block)
            _add(block)


def _add(block: Block) -> None:
    block.is_free = True
    insort(block.pool, (block.size, block.address, block))


def _remove(block: Block) -> None:
    del block.pool[bisect_left(block.pool, (block.size, block.address))]


def _swallow_next(block: Block) -> None:
    assert block.after
    block.size, block.after = block.size + block.after.size, block.after.after
    if block.after:
        block.after.before = block
