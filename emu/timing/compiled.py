"""Decides when the event loop is worth compiling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from emu.common.compiling import compiled, is_kept, pack
from emu.timing.events import Tables, lanes


class Loops(NamedTuple):
    """The ways into the event loop. Each takes the tables as `prepare` returns them."""

    advance: Callable[[Any, float, bool], int]
    arrive: Callable[[Any, int, int, int, float], None]
    prepare: Callable[[Tables], Any]


def plain(tables: Tables) -> Tables:
    """Plain Python reads a memoryview's cells several times faster than an array's."""
    return Tables(*(table.data for table in tables))


INTERPRETED = Loops(lanes.advance, lanes.arrive, plain)

# Loading the compiled loop takes about as long as interpreting so many operations.
# Compiling it takes seconds, but only once.
WORTH_LOADING, WORTH_COMPILING = 4_000, 60_000
_operations = 0


def note_work(operations: int) -> bool:
    """Count operations over all timers of this process, and say whether to compile from now on."""
    global _operations
    _operations += operations
    return _operations > WORTH_COMPILING or (_operations > WORTH_LOADING and is_kept(lanes.advance))


def loops(tables: Tables) -> Loops:
    """For tables of these types."""
    return Loops(
        compiled(lanes.advance, tables, 0.0, True), compiled(lanes.arrive, tables, 0, 0, 0, 0.0), pack
    )
