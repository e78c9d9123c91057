"""What each collective must achieve. Every call works in place, on one `data` buffer for each rank."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from emu.common.names import nearest, plain
from emu.errors import ScenarioError
from emu.schedule.views import Blocks, View

# Who holds the vector: every rank all of it, every rank one block of it, or the root all of it.
Holder = Literal["all", "block", "root"]
EVERYONE = -1


@dataclass(frozen=True)
class Collective:
    name: str
    summary: str
    before: Holder
    after: Holder
    reduces: bool  # or it only moves values
    default: str  # its algorithm
    bus_factor: Callable[[int], float]  # from algorithm bandwidth to nccl-tests' bus bandwidth, by ranks

    @property
    def rooted(self) -> bool:
        return "root" in (self.before, self.after)

    @property
    def transposes(self) -> bool:
        """Whether each rank has a block for each other rank."""
        return not self.reduces and self.before == self.after

    @property
    def has_blocks(self) -> bool:
        return self.transposes or "block" in (self.before, self.after)

    @property
    def arguments(self) -> tuple[str, ...]:
        """What its algorithms are told besides `world` and `data`, if they have parameters of these names."""
        return ("root",) * self.rooted + ("counts" if self.transposes else "blocks",) * self.has_blocks


def _once(ranks: int) -> float:
    return 1.0


def _others(ranks: int) -> float:
    return (ranks - 1) / ranks


def _twice(ranks: int) -> float:
    return 2 * (ranks - 1) / ranks


COLLECTIVES = {
    row[0]: Collective(*row)
    for row in (
        ("allreduce", "Every rank gets the sum of all vectors.", "all", "all", True, "ring", _twice),
        ("all_gather", "Every rank gets every rank's block.", "block", "all", False, "ring", _others),
        ("reduce_scatter", "Every rank gets its block of the sum.", "all", "block", True, "ring", _others),
        ("all_to_all", "Rank j gets block j of every rank.", "all", "all", False, "pairwise", _others),
        ("broadcast", "Every rank gets the root's vector.", "root", "all", False, "binomial_tree", _once),
        ("reduce", "The root gets the sum of all vectors.", "all", "root", True, "binomial_tree", _once),
        ("gather", "The root gets every rank's block.", "block", "root", False, "direct", _others),
        ("scatter", "Every rank gets its block from the root.", "root", "block", False, "direct", _others),
        # An all-reduce of one byte, which no rank can finish before all have begun.
        ("barrier", "No rank leaves before all have come.", "all", "all", True, "recursive_doubling", _once),
    )
}
_SPELLINGS = {name.replace("_", ""): name for name in COLLECTIVES}


def usual_spelling(name: str) -> str:
    """`all_gather` for `allgather`, and so on. Any other name stays as it is."""
    return _SPELLINGS.get(plain(name).replace("_", ""), name)


def collective_named(name: str) -> Collective:
    if usual_spelling(name) not in COLLECTIVES:
        raise ScenarioError(f'there is no collective "{name}". {nearest(name, COLLECTIVES)}')
    return COLLECTIVES[usual_spelling(name)]


class Wanted(NamedTuple):
    """Elements `start` to `stop` of a rank's data must end as the input of `source`, from `index` on."""

    start: int
    stop: int
    source: int  # a rank, or EVERYONE for the reduction of all inputs
    index: int  # type: ignore[assignment]


class Crossing(NamedTuple):
    """Elements that any algorithm must move between the parts of a partition of the ranks."""

    leaving: np.ndarray  # for each part
    entering: np.ndarray
    total: float


@dataclass(frozen=True)
class Goal:
    """One collective for a number of ranks, on a vector of `count` elements."""

    collective: Collective
    ranks: int
    count: int  # the whole vector; in an all-to-all, the most that one rank sends
    root: int = 0
    # Each rank's block, or in an all-to-all a row of blocks for each sender. None: as even as can be.
    counts: tuple[int, ...] | tuple[tuple[int, ...], ...] | None = None

    @classmethod
    def uneven(cls, collective: Collective, counts: np.ndarray, root: int = 0) -> Goal:
        """From each rank's block. In an all-to-all, that is every sender's row, unless each has its own."""
        ranks = len(counts)
        if not collective.transposes:
            return cls(collective, ranks, int(counts.sum()), root, tuple(counts.tolist()))
        rows = np.atleast_2d(counts)
        copies = ranks // len(rows)  # of a row that all share, which then takes memory only once
        return cls(
            collective, ranks, int(rows.sum(axis=1).max()), root, tuple(map(tuple, rows.tolist())) * copies
        )

    @cached_property
    def _blocks(self) -> Blocks:
        return View(0, 0, self.count).split(self.ranks if self.counts is None else np.array(self.counts))

    @cached_property
    def matrix(self) -> np.ndarray:
        """In an all-to-all: the elements that each row's rank sends to each column's."""
        rows = self._blocks.counts if self.counts is None else np.array(self.counts, np.int64)
        return np.broadcast_to(rows, (self.ranks, self.ranks))

    @cached_property
    def elements(self) -> int:
        """The length of `data`. In an all-to-all, a rank may receive more than any rank sends."""
        if not self.collective.transposes:
            return self.count
        received = self.ranks * self.matrix[0] if self.counts is None else self.matrix.sum(axis=0)
        return max(self.count, int(received.max()))

    @property
    def is_message(self) -> bool:
        """A broadcast between two ranks is one plain message."""
        return self.collective.name == "broadcast" and self.ranks == 2

    @property
    def bus_factor(self) -> float:
        return self.collective.bus_factor(self.ranks)

    def argument(self, name: str, data: View) -> int | Blocks | np.ndarray:
        """The value of one of `Collective.arguments`."""
        if name == "blocks":
            return Blocks(data, self._blocks.starts, self._blocks.counts)
        return self.root if name == "root" else self.matrix

    def given(self, rank: int) -> range:
        """The part of a rank's data that holds its input."""
        if self.collective.transposes:
            return range(int(self.matrix[rank].sum()))
        return self._held(self.collective.before, rank)

    def kept(self, rank: int) -> range:
        """The part of a rank's data that holds its output."""
        if self.collective.transposes:
            return range(int(self.matrix[:, rank].sum()))
        return self._held(self.collective.after, rank)

    def _held(self, holder: Holder, rank: int) -> range:
        if holder == "block":
            block = self._blocks[rank]
            return range(block.start, block.start + block.count)
        return range(self.count if holder == "all" or rank == self.root else 0)

    def wanted(self, rank: int) -> list[Wanted]:
        """What a rank's output must hold, in order."""
        collective, kept = self.collective, self.kept(rank)
        if not kept:
            return []
        if collective.reduces or collective.before == "root":
            return [Wanted(kept.start, kept.stop, EVERYONE if collective.reduces else self.root, kept.start)]
        counts = self.matrix[:, rank] if collective.transposes else self._blocks.counts
        starts = np.cumsum(counts) - counts
        origins = self.matrix[:, :rank].sum(axis=1) if collective.transposes else starts
        rows = zip(starts.tolist(), counts.tolist(), origins.tolist(), strict=True)
        return [Wanted(start, start + n, source, at) for source, (start, n, at) in enumerate(rows) if n]

    def crossing(self, part_of: np.ndarray) -> Crossing:
        """For a partition that gives each rank's part. Parts without a rank move nothing."""
        collective, members = self.collective, np.bincount(part_of)
        if collective.transposes:
            leaving, entering = self._transposed(part_of, members)
        else:
            leaving, entering = self._spread(part_of, members > 0)
        parts = np.count_nonzero(members)
        if collective.reduces and collective.after == "all":  # k parts need 2(k - 1) messages to hear of all
            return Crossing(leaving, entering, 2.0 * (parts - 1) * self.count)
        return Crossing(leaving, entering, float(max(leaving.sum(), entering.sum())))

    def _spread(self, part_of: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def held(holder: Holder) -> tuple[np.ndarray, np.ndarray]:
            """By each part, and by the rest together."""
            if holder == "all":
                return self.count * present, self.count * present * (np.count_nonzero(present) > 1)
            weights = self._blocks.counts if holder == "block" else np.arange(self.ranks) == self.root
            inside = np.bincount(part_of, weights) * (self.count if holder == "root" else 1)
            return inside, (self.count - inside) * present

        (has, others_have), (wants, others_want) = held(self.collective.before), held(self.collective.after)
        return np.minimum(has, others_want), np.minimum(wants, others_have)

    def _transposed(self, part_of: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.counts is None:
            inside = np.bincount(part_of, self.matrix[0])
            return members * (self.count - inside), (self.ranks - members) * inside
        apart = self.matrix * (part_of[:, None] != part_of)
        return np.bincount(part_of, apart.sum(axis=1)), np.bincount(part_of, apart.sum(axis=0))
