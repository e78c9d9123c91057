"""What the readers find in a benchmark's output."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from emu.schedule.collectives import COLLECTIVES, usual_spelling
from emu.software.libraries import LIBRARIES

MAX_BYTES = 2**44
SHORTEST, LONGEST = 1e-9, 1e6  # seconds; a time outside these is a slip
BETWEEN_NODES = "inter_node"

OverRanks = Literal["mean", "slowest"]


@dataclass(frozen=True)
class Measurement:
    """One call of a collective. What its file does not say is None."""

    source: str
    size: int = 0  # bytes of the whole vector, as nccl-tests counts them; but see `by_block`
    seconds: float = 0.0
    collective: str = "allreduce"
    dtype: str = "float32"
    op: str = "sum"
    nodes: int | None = None
    ranks_per_node: int | None = None
    algorithm: str | None = None  # in the file's spelling
    library: str | None = None  # as `[cluster]` names it, or "mpi" where a log does not show which
    buffer: str = "host"  # or "gpu"
    over_ranks: OverRanks = "slowest"  # whose time `seconds` is
    ranks: int | None = None  # where a log shows their number but not their nodes
    launched: int | None = None  # where a job's other ranks may have looked on
    by_block: bool = False  # `size` is one rank's block, until `among` is told the number of ranks

    def among(self, ranks: int) -> Measurement:
        return replace(self, size=self.size * ranks, by_block=False) if self.by_block else self


@dataclass(frozen=True)
class Probe:
    """Messages of one size between two ranks: the time of one alone, or the rate of a stream."""

    source: str
    size: int
    seconds: float | None = None
    rate: float | None = None
    pairs: int = 1
    buffer: str = "host"
    scope: str = BETWEEN_NODES  # or a file's own word for two cores of one node, such as "same_numa"


@dataclass
class Reading:
    """All that one or more files hold."""

    rows: list[Measurement] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    devices: dict[str, str] = field(default_factory=dict)  # each GPU model, and a file that names it
    skipped: list[str] = field(default_factory=list)  # benchmarks that we have no use for
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, other: Reading) -> None:
        self.rows += other.rows
        self.probes += other.probes
        self.devices = other.devices | self.devices
        self.skipped += other.skipped
        self.notes += other.notes
        self.warnings += other.warnings


def our_collective(spelt: str) -> str | None:
    """Our name for "Allgather", "MPI_Bcast" or "all_reduce_perf"."""
    letters = re.sub(r"^(mpi|nccl)|(perf)?(mpi)?$", "", re.sub("[^a-z]", "", spelt.lower()))
    name = usual_spelling(letters.replace("bcast", "broadcast"))
    return name if name in COLLECTIVES else None


def our_library(spelt: str) -> str | None:
    """Our name for "Open MPI 4.1" or "RCCL"."""
    letters = re.sub("[^a-z]", "", spelt.lower()).replace("xccl", "nccl")
    known = (name for name in LIBRARIES if name in letters)
    return next(known, "mpi" if re.search("mpi|mpt|mvapich", letters) else None)


def is_plausible(size: int, seconds: float) -> bool:
    return 0 <= size <= MAX_BYTES and SHORTEST <= seconds <= LONGEST
