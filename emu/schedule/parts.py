"""The parts of a node, and where in them its ranks sit."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np


class Places(NamedTuple):
    """For each of some ranks, numbered within its node."""

    part: np.ndarray  # its innermost part
    nic: np.ndarray  # the NIC nearest to it


@dataclass(frozen=True)
class Parts:
    """A tree of equal parts, the same in every node. Without levels, the node is its own one part."""

    names: tuple[str, ...] = ()  # of the levels, outermost first
    counts: tuple[int, ...] = ()  # per part of the level above
    nics: int = 1
    binding: str = "spread"
    cores: int | None = None  # the most ranks in an innermost part

    @property
    def innermost(self) -> int:
        """How many innermost parts a node has."""
        return prod(self.counts)

    def total(self, level: int) -> int:
        """How many parts of this level a node has."""
        return prod(self.counts[: level + 1])

    def around(self, part: np.ndarray, level: int) -> np.ndarray:
        """The parts of this level that hold these innermost ones."""
        return part // prod(self.counts[level + 1 :])

    def served_by(self, nic: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last of the innermost parts that each NIC sits beside."""
        return nic * self.innermost // self.nics, ((nic + 1) * self.innermost - 1) // self.nics

    def places(self, ranks: int) -> Places:
        """In a node with this many ranks."""
        rank, parts = np.arange(ranks), self.innermost
        if self.binding == "packed":
            part = rank // (self.cores or ranks)
        elif self.binding == "cyclic" and self.counts:
            turn, outer = np.divmod(rank, self.counts[0])
            inside = parts // self.counts[0]
            part = outer * inside + turn * inside // np.bincount(outer)[outer]
        else:
            part = rank * parts // ranks
        order, sharers = np.argsort(part, kind="stable"), np.bincount(part)[part]
        position = np.empty(ranks, np.int64)  # among the ranks of its part, which share out the part's NICs
        position[order] = rank - np.searchsorted(part[order], part[order])
        return Places(part, (part * sharers + position) * self.nics // (parts * sharers))
