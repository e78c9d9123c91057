"""Follows data through one level of caches. It is a loop over flat tables, so that Numba can compile it.

Data stays while a cache's ranks touch no more than the cache holds, and is gone when they have touched twice
that. A cache that holds all that its ranks ever touch keeps it from call to call.
"""

from typing import Any, NamedTuple


class Touches(NamedTuple):
    views: Any  # per view that an operation reads or writes, in the order of time
    held: Any  # per view: its elements that are in the rank's own cache, and in that or their last writer's
    size: Any  # per piece: a stretch of a buffer that every view has whole or not at all
    piece: Any
    use: Any  # per piece and cache that has touched it: the latest touch. A piece's uses form a list.
    share: Any  # per use
    cache_of: Any  # per rank
    cache: Any  # per cache, in elements

    @property
    def are_tables(self) -> bool:
        """They keep the promises that `emu.common.compiling.are_tables` lists."""
        return True


FIRST, STOP, TIME, RANK, WRITES = range(5)  # views: their pieces, and more
OWN, EITHER = range(2)  # held and share
USES, VERSION, WRITER, WRITTEN_AT = range(4)  # piece: its first use, its writes so far, and the last of them
NEXT, CACHE, USER, USED_AT, WHEN, SAW = range(6)  # use. The columns in _AT are readings of TOUCHED.
FOOTPRINT, TOUCHED, BEFORE, LATEST = range(4)  # cache. BEFORE is what TOUCHED was ahead of the LATEST time.


def count_footprints(t: Touches) -> None:
    """List the caches that touch each piece, and add up what each cache ever touches."""
    uses = 0
    for v in range(len(t.views)):
        cache = t.cache_of[t.views[v, RANK]]
        for p in range(t.views[v, FIRST], t.views[v, STOP]):
            if use_of(t, p, cache) < 0:
                t.use[uses, NEXT], t.use[uses, CACHE], t.use[uses, WHEN] = t.piece[p, USES], cache, -1
                t.piece[p, USES] = uses
                t.cache[cache, FOOTPRINT] += t.size[p]
                uses += 1


def follow(t: Touches, room: float, growth: float) -> float:
    """Fill in `held`, for caches of that many elements. Return the sum of the ages of all that is touched.

    An age is the share of the cache that was touched since, and stops at two. It counts only in a cache
    that would overflow if its footprint had that `growth`.
    """
    ages = 0.0
    for v in range(len(t.views)):
        time, rank = t.views[v, TIME], t.views[v, RANK]
        cache = t.cache_of[rank]
        if t.cache[cache, LATEST] != time:
            t.cache[cache, BEFORE], t.cache[cache, LATEST] = t.cache[cache, TOUCHED], time
        before, footprint = t.cache[cache, BEFORE], t.cache[cache, FOOTPRINT]
        in_own = in_either = 0.0
        for p in range(t.views[v, FIRST], t.views[v, STOP]):
            u, size, version = use_of(t, p, cache), t.size[p], t.piece[p, VERSION]
            if t.use[u, WHEN] != time or t.use[u, USER] != rank:  # to read and write a piece is one touch
                used = t.use[u, WHEN] >= 0
                age = min((min(before - t.use[u, USED_AT], footprint) if used else footprint) / room, 2.0)
                own = min(2.0 - age, 1.0) if version == (t.use[u, SAW] if used else 0) else 0.0
                written = writers_age(t, p, time, room) if version else 2.0
                t.share[u, OWN], t.share[u, EITHER] = own, max(own, min(2.0 - written, 1.0))
                t.cache[cache, TOUCHED] += size
                if growth * footprint > room:
                    ages += size * (age + written)
            in_own += size * t.share[u, OWN]
            in_either += size * t.share[u, EITHER]
            if t.views[v, WRITES]:
                version += 1
                t.piece[p, VERSION], t.piece[p, WRITER], t.piece[p, WRITTEN_AT] = version, cache, before
            t.use[u, USER], t.use[u, USED_AT], t.use[u, WHEN], t.use[u, SAW] = rank, before, time, version
        t.held[v, OWN], t.held[v, EITHER] = in_own, in_either
    return ages


def use_of(t: Touches, p: int, cache: int) -> int:
    u = t.piece[p, USES]
    while u >= 0 and t.use[u, CACHE] != cache:
        u = t.use[u, NEXT]
    return u


def writers_age(t: Touches, p: int, time: int, room: float) -> float:
    cache = t.piece[p, WRITER]
    touched = t.cache[cache, BEFORE if t.cache[cache, LATEST] == time else TOUCHED]
    return min(min(touched - t.piece[p, WRITTEN_AT], t.cache[cache, FOOTPRINT]) / room, 2.0)


def find_first_writers(views: Any, writer: Any) -> None:
    """For each piece, the rank that first writes it. It stays -1 if none does."""
    for v in range(len(views)):
        if views[v, WRITES]:
            for p in range(views[v, FIRST], views[v, STOP]):
                if writer[p] < 0:
                    writer[p] = views[v, RANK]
