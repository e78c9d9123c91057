"""Turns all that the files hold into rows to time: every collective, every algorithm, and plain messages."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from emu.algorithms.libraries.openmpi import OPEN_MPI
from emu.calibration.fit.description import Description
from emu.calibration.fit.messages import message_rows, of_one_memory
from emu.calibration.fit.timings import Call, Timing
from emu.calibration.readers.files import read_file
from emu.calibration.readers.layouts import placed_rows
from emu.calibration.readers.measurements import Measurement, Reading
from emu.calibration.readers.mixtures import refuse_other_machines, refuse_unlike_runs, repeats_of
from emu.common.names import nearest, plain
from emu.errors import CapacityError, ScenarioError
from emu.numerics.formats import TENSOR_FORMATS
from emu.scenario.cluster import MAX_RANKS
from emu.schedule.user_code import is_reference
from emu.search.registry import Algorithm, names
from emu.software.libraries import LIBRARIES, ON_GPUS

Counts = int | Sequence[int] | None
MAX_ROWS = 2000
_OPS = ("sum", "avg", "prod", "min", "max")
_SPELLINGS = {"tree": "double_binary_tree"}
_OF_NCCL = {
    "ring": "ring",
    "double_binary_tree": "tree",
    "nvls": "nvls",
    "nvlstree": "nvls_tree",
    "nvls_tree": "nvls_tree",
    "pat": "pat",
}
# Names that only Open MPI has. A file with one of them is taken to be of Open MPI throughout.
_OPEN_MPI_NAMES = {
    ("all_to_all", "linear"): ("direct", {"window": "all"}),
    ("all_to_all", "modified_bruck"): ("bruck", {}),
    ("broadcast", "scatter_allgather"): ("scatter_all_gather", {"all_gather": "recursive_doubling"}),
    ("broadcast", "scatter_allgather_ring"): ("scatter_all_gather", {}),
}
_OPEN_MPI_WAYS = {
    ("allreduce", "rabenseifner"): ("rabenseifner", {"fold": "openmpi"}),
    ("broadcast", "binomial_tree"): ("binomial_tree", {"tree": "openmpi"}),
    ("broadcast", "binomial"): ("binomial_tree", {"tree": "openmpi"}),
}


@dataclass(frozen=True)
class Options:
    """What the user says beside the files."""

    algorithm: str | None = None
    assume_algorithm: str | None = None
    nodes: Sequence[int] = ()  # one, or one for each file that lacks it
    ranks_per_node: Sequence[int] = ()
    buffer: str | None = None

    @classmethod
    def of(
        cls, algorithm: str | None, assumed: str | None, nodes: Counts, each: Counts, buffer: str | None
    ) -> Options:
        counts = _counts(nodes, "--nodes"), _counts(each, "--ranks-per-node")
        return cls(algorithm, assumed, *counts, buffer and buffer.lower())


class Rows(NamedTuple):
    timings: list[Timing]  # sorted
    notes: list[str]


def read_logs(paths: list[Path], options: Options) -> Reading:
    """All that these files hold of one cluster, with the nodes and ranks of each row."""
    if not paths:
        raise ScenarioError("at least one file of measurements is needed")
    reading = Reading()
    for path in paths:
        reading.add(read_file(path))
    if reading.skipped:
        reading.notes.insert(0, f"Left out: {', '.join(list(dict.fromkeys(reading.skipped))[:20])}.")
    refuse_other_machines(reading.devices, reading.rows)
    reading.rows = placed_rows(reading.rows, options.nodes, options.ranks_per_node, reading.notes)
    if options.algorithm:
        reading.rows = _picked(reading.rows, options.algorithm)
    return reading


def is_silent(row: Measurement) -> bool:
    """Whether it leaves its algorithm unsaid."""
    return (row.algorithm or "auto") == "auto"


def asked_algorithm(rows: list[Measurement], asked: str | None) -> str | None:
    """Our name for what --assume-algorithm says."""
    if asked is None:
        return None
    name, present = our_name(asked), sorted({row.collective for row in rows} or {"allreduce"})
    if name == "auto":
        raise ScenarioError("--assume-algorithm needs one algorithm or library, not auto. Try nccl or mpich.")
    try:
        Algorithm.of(name, next((each for each in present if name in names(each)), present[0]))
    except ScenarioError as error:
        raise ScenarioError(f"--assume-algorithm: {error}") from None
    return name


def library_of(reading: Reading) -> str | None:
    """That which the logs show: one of LIBRARIES, or `mpi` if they do not show which of those."""
    rows = reading.rows
    if any((row.collective, row.algorithm) in _OPEN_MPI_NAMES for row in rows):
        return "openmpi"
    named = {row.library for row in rows} | {our_name(row.algorithm or "") for row in rows}
    return next((name for name in (*reversed(LIBRARIES), "mpi") if name in named), None)


def rows_of(reading: Reading, description: Description, assumed: str, options: Options) -> Rows:
    """`assumed` is the algorithm, or the library, of the rows that name none."""
    notes, found = list[str](), []
    for call, group in _by_call(reading.rows, description.library, assumed, options, notes).items():
        refuse_unlike_runs(group)
        if odd := next((row for row in group if row.size % TENSOR_FORMATS[call.dtype].itemsize), None):
            raise ScenarioError(
                f"{odd.source}: {odd.size} bytes is not a whole number of {odd.dtype} elements."
            )
        for repeats in repeats_of(group):
            row, seconds = repeats[0], median(row.seconds for row in repeats)
            shape = row.nodes or 1, row.ranks_per_node or 1
            found.append(Timing(*shape, row.size, seconds, row.source, row.over_ranks, call))
    probes = of_one_memory(reading.probes, options.buffer, "gpu" if description.has_gpus else "host", notes)
    found += message_rows(probes, description, notes)
    if not found:
        raise ScenarioError(f"the files have no row that can be timed. {' '.join(reading.notes + notes)}")
    if len(found) > MAX_ROWS:
        raise CapacityError(f"there are {len(found):,} different rows, and the limit is {MAX_ROWS:,}.")
    return Rows(sorted(found), list(dict.fromkeys(notes)))


def our_name(spelt: str) -> str:
    return spelt if is_reference(spelt) else _SPELLINGS.get(plain(spelt), plain(spelt))


def algorithm_of(collective: str, spelt: str, library: str) -> tuple[str, dict[str, str]] | None:
    """The name and the parameters of the algorithm that this library calls so, if we have it."""
    name = our_name(spelt)
    if library in ON_GPUS and name in _OF_NCCL:
        return library, {"algorithm": _OF_NCCL[name]}
    if library == "openmpi" and (known := (_OPEN_MPI_NAMES | _OPEN_MPI_WAYS).get((collective, spelt))):
        return known
    if name in names(collective):
        return name, {}
    if library == "openmpi" and name in OPEN_MPI.algorithms[collective]:
        return library, {"algorithm": name}
    return None


def _by_call(
    rows: list[Measurement], library: str, assumed: str, options: Options, notes: list[str]
) -> dict[Call, list[Measurement]]:
    groups: dict[Call, list[Measurement]] = defaultdict(list)
    for row in rows:
        spelt = assumed if is_silent(row) else str(row.algorithm)
        found = algorithm_of(row.collective, spelt, library)
        if is_silent(row) and is_reference(assumed):
            found = assumed, {}
        elif not found and options.assume_algorithm and not any(map(is_silent, rows)):
            notes.append(f"Took {spelt}, which is not built in, for {assumed}, as --assume-algorithm says.")
            found = algorithm_of(row.collective, assumed, library)
        if not found:
            notes.append(
                f"Left out the {row.collective} rows of {spelt}, which is not built in. "
                "If no others are wanted, name the nearest with --assume-algorithm."
            )
            continue
        op = row.op if row.op in _OPS else "sum"
        call = Call(row.collective, found[0], tuple(found[1].items()), row.dtype, op, is_silent(row))
        if library == "openmpi" and found != (spelt, {}) and not is_silent(row) and call not in groups:
            notes.append(f"Took the rows of {spelt} for Open MPI's, and timed them as {call}.")
        groups[call].append(row)
    return groups


def _picked(rows: list[Measurement], algorithm: str) -> list[Measurement]:
    if picked := [row for row in rows if our_name(row.algorithm or "auto") == our_name(algorithm)]:
        return picked
    if rows and all(row.algorithm is None for row in rows):
        raise ScenarioError(
            f"--algorithm picks rows, and {rows[0].source} does not name its algorithm. "
            f"If it ran {algorithm}, say --assume-algorithm {algorithm}."
        )
    spelt = dict.fromkeys(row.algorithm or "auto" for row in rows)
    raise ScenarioError(f'--algorithm: no row has "{algorithm}". {nearest(algorithm, spelt)}')


def _counts(value: Counts, flag: str) -> list[int]:
    counts = [] if value is None else list(value) if isinstance(value, Sequence) else [value]
    for count in counts:
        if type(count) is not int or not 1 <= count <= MAX_RANKS:
            raise ScenarioError(f"{flag} must be a whole number from 1 to {MAX_RANKS:,}, not {count!r}")
    return counts
