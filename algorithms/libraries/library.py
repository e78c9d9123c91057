"""A library that runs on CPUs is a table of algorithms by its own names, and a rule that picks one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

from emu.schedule.group import Group
from emu.schedule.layout import Layout
from emu.schedule.recording import Writer
from emu.schedule.symmetry import Symmetry, shifts, xors_after_fold
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import one_of


class Call(NamedTuple):
    """What a library's rules look at."""

    collective: str
    ranks: int
    count: int  # type: ignore[assignment]  # of the whole vector
    item_bytes: int
    uneven: bool = False  # one of the calls whose names end in v

    @classmethod
    def of(cls, context: Context) -> Call:
        goal = context.goal
        return cls(goal.collective.name, goal.ranks, goal.count, context.item_bytes, goal.counts is not None)

    @property
    def size(self) -> int:
        return self.count * self.item_bytes

    @property
    def block(self) -> int:
        """The bytes of one rank's block."""
        return -(-self.count // self.ranks) * self.item_bytes

    @property
    def power(self) -> int:
        """The largest power of two up to the number of ranks."""
        return 1 << (self.ranks.bit_length() - 1)


class Method(NamedTuple):
    """One of a library's algorithms. If `write` takes `calls`, it is given the library's `Calls`."""

    write: Writer
    symmetry: Callable[[Layout], Symmetry | None] = lambda layout: None


@dataclass(frozen=True)
class Library:
    algorithms: Mapping[str, Mapping[str, Method]]  # by collective and name
    rule: Callable[[Call], str]
    # What runs in place of an algorithm that cannot serve a call.
    instead: Callable[[Call, str], str] = lambda call, name: name

    def pick(self, call: Call, forced: str | None = None) -> str:
        if forced is None:
            return self.instead(call, self.rule(call))
        return self.instead(call, one_of("algorithm", forced, *self.algorithms[call.collective]))

    def choose(self, call: Call, layout: Layout, forced: str | None = None) -> Choice:
        name = self.pick(call, forced)
        write, symmetry = self.algorithms[call.collective][name]
        if "calls" in _parameters(write):
            write = partial(write, calls=Calls(self, call.item_bytes))
        return Choice(write, {"algorithm": name}, symmetry=symmetry(layout))


@dataclass(frozen=True)
class Calls:
    """The library as its own algorithms see it, when they are made of other collectives."""

    library: Library
    item_bytes: int

    def run(self, collective: str, group: Group, data: View, **arguments: Any) -> None:
        """Make a call among these ranks, with the algorithm that the rule gives them."""
        if group.size == 1:
            return
        name = self.library.pick(Call(collective, group.size, len(data), self.item_bytes))
        write = self.library.algorithms[collective][name].write
        known, wanted = {"calls": self, **arguments}, _parameters(write)
        group.run(partial(write, **{key: known[key] for key in known if key in wanted}), data)


@cache
def _parameters(write: Writer) -> frozenset[str]:
    return frozenset(inspect.signature(write).parameters)


def round_a_ring(layout: Layout, chunks: int = 1) -> Symmetry:
    """For peers at fixed distances, and a block for each rank."""
    return shifts(layout, layout.ranks * chunks)


def in_a_cube(layout: Layout) -> Symmetry | None:
    """For peers at `rank ^ k`, and a block for each rank."""
    alike = xors_after_fold(layout)
    return alike and alike.in_parts(layout.ranks)
