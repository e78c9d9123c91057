"""What the readers find in a benchmark's output."""

from __future__ import annotations

from dataclasses import dataclass, field

MAX_BYTES = 2**44
SHORTEST, LONGEST = 1e-9, 1e6  # seconds; a time outside these is a slip


@dataclass(frozen=True)
class Measurement:
    """One all-reduce. What its file does not say is None."""

    source: str
    size: int
    seconds: float
    dtype: str = "float32"
    op: str = "sum"
    nodes: int | None = None
    ranks_per_node: int | None = None
    algorithm: str | None = None  # in the file's spelling
    library: str | None = None  # "nccl" or "mpi"
    ranks: int | None = None  # where a log shows their number but not their nodes


@dataclass(frozen=True)
class Probe:
    """Messages of one size between two nodes: the time of one alone, or the rate of a stream."""

    source: str
    size: int
    seconds: float | None = None
    rate: float | None = None
    pairs: int = 1
    buffer: str = "host"


@dataclass
class Reading:
    """All that one or more files hold."""

    rows: list[Measurement] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    devices: dict[str, str] = field(default_factory=dict)  # each GPU model, and a file that names it
    skipped: list[str] = field(default_factory=list)  # other benchmarks than ours
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, other: Reading) -> None:
        self.rows += other.rows
        self.probes += other.probes
        self.devices = other.devices | self.devices
        self.skipped += other.skipped
        self.notes += other.notes
        self.warnings += other.warnings


def is_plausible(size: int, seconds: float) -> bool:
    return 0 <= size <= MAX_BYTES and SHORTEST <= seconds <= LONGEST
