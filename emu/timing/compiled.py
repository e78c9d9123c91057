"""Decides when the event loop is worth compiling."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

from emu.common.collector import without_collector
from emu.common.compiling import compiled
from emu.timing import events


class Loops(NamedTuple):
    """The ways into the event loop. Each takes the tables as `prepare` returns them."""

    advance: Callable[[Any, float, bool], int]
    arrive: Callable[[Any, int, int, float], None]
    prepare: Callable[[events.Tables], Any]


def plain(tables: events.Tables) -> events.Tables:
    """Plain Python reads a memoryview's cells several times faster than an array's."""
    return events.Tables(*(table.data for table in tables))


INTERPRETED = Loops(events.advance, events.arrive, plain)

# Loading Numba and the cached loop takes about as long as interpreting this many operations.
WORTH_COMPILING = 40_000
_PATIENCE = 4  # compiling it for the first time takes over ten times as long as that
_operations, _factor = 0, 1


@contextmanager
def sparing_a_first_run() -> Iterator[None]:
    """For real ranks, which take most of the time anyway: compile for the first time only for much work."""
    global _factor
    _factor = 1 if any(Path(events.__file__).parent.glob("__pycache__/events.advance*.nbi")) else _PATIENCE
    try:
        yield
    finally:
        _factor = 1


def note_work(operations: int) -> bool:
    """Count operations over all timers of this process, and say whether to compile from now on."""
    global _operations
    _operations += operations
    return _operations > WORTH_COMPILING * _factor


def loops(tables: events.Tables) -> Loops:
    """For tables of these types. Numba would otherwise look the types up at each call, which takes 20 µs."""
    with without_collector():
        from numba import types

        from emu.timing import packing

        packed = packing.type_of(tables)
        advance, arrive = (cast(Any, compiled(loop)) for loop in (events.advance, events.arrive))
        return Loops(
            advance.compile((packed, types.float64, types.boolean)),
            arrive.compile((packed, types.int64, types.int64, types.float64)),
            packing.pack,
        )
