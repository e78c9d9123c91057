"""Decides when the event loop is worth compiling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from emu.common.collector import without_collector
from emu.common.compiling import compiled
from emu.timing.events import Tables, lanes


class Loops(NamedTuple):
    """The ways into the event loop. Each takes the tables as `prepare` returns them."""

    advance: Callable[[Any, float, bool], int]
    arrive: Callable[[Any, int, int, float], None]
    prepare: Callable[[Tables], Any]


def plain(tables: Tables) -> Tables:
    """Plain Python reads a memoryview's cells several times faster than an array's."""
    return Tables(*(table.data for table in tables))


INTERPRETED = Loops(lanes.advance, lanes.arrive, plain)

# Loading Numba and the cached loop takes about as long as interpreting this many operations.
WORTH_COMPILING = 40_000
_operations = 0


def note_work(operations: int) -> bool:
    """Count operations over all timers of this process, and say whether to compile from now on."""
    global _operations
    _operations += operations
    return _operations > WORTH_COMPILING


def loops(tables: Tables) -> Loops:
    """For tables of these types. Numba would otherwise look the types up at each call, which takes 20 µs."""
    with without_collector():
        from numba import types

        from emu.timing import packing

        packed = packing.type_of(tables)
        advance, arrive = (cast(Any, compiled(loop)) for loop in (lanes.advance, lanes.arrive))
        return Loops(
            advance.compile((packed, types.float64, types.boolean)),
            arrive.compile((packed, types.int64, types.int64, types.float64)),
            packing.pack,
        )
