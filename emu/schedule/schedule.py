"""A schedule: every operation of every rank, as columns."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emu.schedule.collectives import Goal
from emu.schedule.layout import Layout
from emu.schedule.protocol import Protocol
from emu.schedule.rolled import REPEATS_AN_OPERATION, Rolled
from emu.schedule.symmetry import Symmetry

# Kinds of operation. BEGIN and END frame a rank's main lane; MEASURE opens the exchange of statistics
# that some precision variants need, and LOAD turns the rank's input into the working format.
SEND, RECEIVE, RECEIVE_REDUCE, SIGNAL, WAIT, COPY, REDUCE, COMPUTE, BEGIN, MEASURE, LOAD, END = range(12)
KIND_NAMES = (
    *("send", "receive", "receive_reduce", "signal", "wait", "copy", "reduce", "compute"),
    *("start", "measure", "load", "return"),
)

STAGED = -1  # as a COPY's tag: it takes no time
PUT_BACK = -2  # likewise: it takes time only in a call that works in place
NEGLIGIBLE = 1e-4  # the share of their length by which blocks may lack being equal, for a shortcut
PICOSECONDS = 10**12  # a COMPUTE keeps its duration in `count`, in this unit


class Buffer(NamedTuple):
    """Memory on one node. Buffer r is rank r's data."""

    name: str
    node: int
    count: int  # type: ignore[assignment]
    owner: int  # -1: shared by the node


class Site(NamedTuple):
    """Where an algorithm wrote an operation, and through which shared phase."""

    file: str
    line: int  # 0 in a file that is not Python
    phase: str

    def __str__(self) -> str:
        return (
            Path(self.file).name
            + (f":{self.line}" if self.line else "")
            + (f" ({self.phase})" if self.phase else "")
        )


class Loop(NamedTuple):
    """Rounds that all do the same, each with other elements: a pipeline's chunks, or a ring's steps."""

    rounds: int
    travels: bool  # as in a ring, where each step can take the critical path one rank further


@dataclass(frozen=True, eq=False)
class Schedule:
    """Operations are sorted by rank, then lane, then their order in the lane."""

    layout: Layout
    goal: Goal
    buffers: list[Buffer]
    statistics: range  # the buffers that hold float64 statistics, not working values
    tags: list[Hashable]
    sites: list[Site]

    kind: np.ndarray
    rank: np.ndarray
    lane: np.ndarray
    peer: np.ndarray
    tag: np.ndarray
    count: np.ndarray
    buffer: np.ndarray  # the view that a send reads, or that any other operation writes
    start: np.ndarray
    source: np.ndarray  # the view that a copy or a reduce reads
    source_start: np.ndarray
    site: np.ndarray
    # The NIC that a send or a receive names, or -1 for its rank's own. On a lane that runs at a switch, it
    # names the switch of some tier above a NIC, as nic + nics * (1 + tier). Tier 0 is inside the node.
    nic: np.ndarray
    moved: np.ndarray  # by how far the sorting moved each operation, in the order in which they were written
    symmetry: Symmetry | None = None  # if there is one, only the ranks of its stand-ins have operations
    fill: float = 1.0  # the share of each element that is there, where a vector was spread over equal blocks
    protocol: Protocol | None = None
    writer: str = ""  # the name of the function that wrote it
    loops: frozenset[Loop] = frozenset()
    skipped: int = 0  # each loop with more rounds than this lacks so many. Such a schedule can only be timed.
    rolled: Rolled | None = None  # nor can more be done with one whose loops have a lap for many

    def __len__(self) -> int:
        return len(self.kind)

    @cached_property
    def laps(self) -> np.ndarray:
        """How many times each operation runs."""
        return self.rolled.laps[self.rolled.body] if self.rolled else np.broadcast_to(1, len(self))

    @property
    def unrolled(self) -> int:
        """The number of operations, if every lap were written out."""
        return int(self.laps.sum()) if self.rolled else len(self)

    @property
    def size(self) -> int:
        """As limits and budgets count operations."""
        return len(self) + (self.unrolled - len(self)) // REPEATS_AN_OPERATION

    def in_all_laps(self, amounts: np.ndarray, ops: np.ndarray | slice = slice(None)) -> np.ndarray:
        """From what each of these operations has in one."""
        return amounts * self.laps[ops] if self.rolled else amounts

    @property
    def elements(self) -> int:
        """In each rank's data."""
        return self.goal.elements

    @property
    def copies(self) -> int:
        """How many of the call's operations each recorded one stands for."""
        return self.symmetry.copies if self.symmetry else 1

    @property
    def written(self) -> np.ndarray:
        """The operations in the order in which the algorithm wrote them."""
        return np.arange(len(self), dtype=np.int32) + self.moved

    def of_kinds(self, *kinds: int) -> np.ndarray:
        """Which operations are of one of these."""
        found = self.kind == kinds[0]
        for kind in kinds[1:]:
            found |= self.kind == kind
        return found

    @property
    def receives(self) -> np.ndarray:
        return (self.kind == RECEIVE) | (self.kind == RECEIVE_REDUCE)

    @cached_property
    def recorded(self) -> np.ndarray:
        """The ranks that have operations."""
        return self.rank[self.kind == BEGIN]

    @cached_property
    def match(self) -> np.ndarray:
        """The other end of each message or signal, or -1: first in, first out per source, target and tag."""
        match = np.full(len(self), -1, np.int32)
        for giving, taking in (
            (self.kind == SEND, self.receives),
            (self.kind == SIGNAL, self.kind == WAIT),
        ):
            gives, sent = self._by_channel(giving, self.rank, self.peer)
            takes, wanted = self._by_channel(taking, self.peer, self.rank)
            if not np.array_equal(sent, wanted):
                gives, takes = gives[_has_partner(sent, wanted)], takes[_has_partner(wanted, sent)]
            match[gives], match[takes] = takes, gives
        return match

    def _by_channel(
        self, chosen: np.ndarray, source: np.ndarray, target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        ops = self.written
        ops = ops[chosen[ops] if self.moved.any() else chosen]
        ranks = self.layout.ranks
        source, target = source[ops], target[ops]
        if self.symmetry:  # a message from a copy is known by the one that its stand-in sends
            size = self.layout.sizes[0]
            by = self.symmetry.column(source // size)
            source, target = (
                self.symmetry.moved(end // size, by, -1) * size + end % size for end in (source, target)
            )
        channel = source.astype(np.int64) * ranks + target
        if len(self.tags) > 1:
            channel = channel * len(self.tags) + self.tag[ops]
        order = np.argsort(channel, kind="stable")
        return ops[order], channel[order]

    @cached_property
    def crosses(self) -> np.ndarray:
        """True at both ends of each message between nodes, or to or from a switch."""
        node_of = self.layout.node_of
        apart = node_of[self.rank] != node_of[self.peer]
        if self.uses_switches:
            apart |= self.at_switch | (self.at_switch[self.match] & (self.match >= 0))
        return (self.kind <= RECEIVE_REDUCE) & apart

    @cached_property
    def in_domain(self) -> np.ndarray:
        """True at both ends of each message between two nodes of one domain. Its receiver fetches it."""
        if self.layout.parts.nodes_per_switch == 1:
            return np.broadcast_to(False, len(self))
        near = self.crosses & (self.layout.domain_of[self.rank] == self.layout.domain_of[self.peer])
        return near & ~(self.at_switch | self.at_switch[self.match]) if self.uses_switches else near

    @cached_property
    def uses_switches(self) -> bool:
        return bool(self.nic.max(initial=0) >= self.layout.parts.nics)

    @cached_property
    def lane_nic(self) -> np.ndarray:
        """For each operation, the `nic` with which its lane began."""
        firsts = np.flatnonzero(np.roll(self.ends_lane, 1))
        return np.repeat(self.nic[firsts], np.diff(firsts, append=len(self)))

    @cached_property
    def at_switch(self) -> np.ndarray:
        """The operations that a switch does, and not the rank that wrote them."""
        return self.lane_nic >= self.layout.parts.nics

    @cached_property
    def network_sends(self) -> np.ndarray:
        return np.flatnonzero(self.crosses & (self.kind == SEND))

    @cached_property
    def ends_lane(self) -> np.ndarray:
        return np.append(self.lane[1:] != self.lane[:-1], True)

    @cached_property
    def on_statistics(self) -> np.ndarray:
        return (self.buffer >= self.statistics.start) & (self.buffer < self.statistics.stop)

    @cached_property
    def first_op(self) -> np.ndarray:
        """Each rank's first operation, and then the number of operations."""
        return np.searchsorted(self.rank, np.arange(self.layout.ranks + 1, dtype=self.rank.dtype))

    def describe(self, op: int) -> str:
        """One operation in words, with the line that wrote it."""
        kind, ranks = int(self.kind[op]), self.layout.cluster_ranks
        text = f"rank {ranks[self.rank[op]]}'s {KIND_NAMES[kind]}"
        if self.at_switch[op]:
            text = f"the {KIND_NAMES[kind]} by a switch above rank {ranks[self.rank[op]]}"
        if kind in (BEGIN, MEASURE, LOAD, END):
            return text
        if kind in (SEND, RECEIVE, RECEIVE_REDUCE, COPY, REDUCE):
            start = int(self.start[op])
            text += f" {'of' if kind == SEND else 'into'} "
            text += self.place(int(self.buffer[op]), start, start + int(self.count[op]))
        if kind <= WAIT:
            text += f" {'to' if kind in (SEND, SIGNAL) else 'from'} rank {ranks[self.peer[op]]}"
            if (tag := self.tags[self.tag[op]]) not in (0, None):
                text += f" with tag {tag!r}"
        return f"{text} at {self.sites[self.site[op]]}"

    def place(self, buffer: int, start: int, stop: int) -> str:
        return f"{self.buffers[buffer].name}[{start}:{stop}]"


def _has_partner(mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For sorted channels: whether the other side has at least as many entries on that channel."""
    position = np.arange(len(mine)) - np.searchsorted(mine, mine)
    return position < np.searchsorted(theirs, mine, "right") - np.searchsorted(theirs, mine)
