"""Picks, from all that the files hold, the rows of one cluster, one algorithm and one type."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from emu.calibration.layouts import placed_rows
from emu.calibration.model import FittedLink
from emu.calibration.probes import link_of, of_one_memory, too_short
from emu.calibration.readers.measurements import BETWEEN_NODES, Measurement, OverRanks, Probe, Reading
from emu.common.names import nearest, plain
from emu.common.units import show_size
from emu.errors import CapacityError, ScenarioError
from emu.numerics.formats import TENSOR_FORMATS
from emu.schedule.user_code import is_reference
from emu.search.registry import Algorithm, names

MAX_ROWS = 2000
_SPELLINGS = {"tree": "double_binary_tree"}
_OPS = ("sum", "avg", "prod", "min", "max")
_APART = 1.25  # repeats of a run that typically differ by more than this are not of one cluster


class Call(NamedTuple):
    """What a row timed."""

    collective: str
    algorithm: str = ""
    parameters: tuple[tuple[str, str], ...] = ()
    dtype: str = "float32"
    op: str = "sum"
    assumed: bool = False  # whether the row left its algorithm unsaid
    peer: int = 0  # for a message: the rank that rank 0 sends it to

    def __str__(self) -> str:
        return f"a message to rank {self.peer}" if self.peer else f"{self.collective} by {self.found().label}"

    def written(self) -> str | dict[str, str]:
        """The algorithm, as a scenario names it."""
        return {"name": self.algorithm, **dict(self.parameters)} if self.parameters else self.algorithm

    def found(self) -> Algorithm:
        return Algorithm.of(self.written(), self.collective)


class Timing(NamedTuple):
    nodes: int
    ranks_per_node: int
    size: int
    seconds: float  # the median of its repeats
    source: str
    over_ranks: OverRanks
    call: Call


@dataclass(frozen=True)
class Options:
    """What the user says beside the files."""

    algorithm: str | None = None
    assume_algorithm: str | None = None
    nodes: Sequence[int] = ()  # one, or one for each file that lacks it
    ranks_per_node: Sequence[int] = ()
    buffer: str | None = None


@dataclass(frozen=True)
class Selection:
    rows: list[Timing]  # sorted
    probes: list[Probe]
    on_gpu: bool
    link: FittedLink | None  # where messages between two nodes were measured
    latency_measured: bool
    algorithms: list[str]  # to try, the likeliest first
    assumed: bool
    dtype: str
    op: str
    notes: list[str]


def select(reading: Reading, options: Options) -> Selection:
    """The all-reduces, and the messages between nodes."""
    rows = [row for row in reading.rows if row.collective == "allreduce"]
    probes = [probe for probe in reading.probes if probe.scope == BETWEEN_NODES]
    others = [f"the rows of {row.collective}" for row in reading.rows if row.collective != "allreduce"]
    others += [f"the rows of the scope {p.scope}" for p in reading.probes if p.scope != BETWEEN_NODES]
    left_out = ", ".join(list(dict.fromkeys(others + reading.skipped))[:20])
    if not (rows or probes):
        raise ScenarioError(
            f"the files have no all-reduce rows, and no messages between two nodes. They hold only "
            f"{left_out}. Give the output of all_reduce_perf, osu_allreduce, osu_latency or osu_bw; "
            "or add --machine, which fits every collective."
        )
    notes = [f"Left out: {left_out}."] * bool(left_out) + reading.notes
    refuse_other_machines(reading.devices, rows)
    rows = placed_rows(rows, options.nodes, options.ranks_per_node, notes)
    library = next((row.library for row in rows if row.library), None)
    usual = "gpu" if any(row.buffer == "gpu" for row in rows) else "host"
    probes = of_one_memory(probes, options.buffer, usual, notes)
    if any(row.nodes != 1 for row in rows) and (largest := too_short(probes)):
        notes.append(
            f"Left out the messages between two nodes: up to {show_size(largest)}, they fill no link."
        )
        probes = []
    link = link_of(probes, notes)
    on_gpu = usual == "gpu" if rows else probes[0].buffer == "gpu"
    timed = bool(link and link.table)
    if not rows:
        if options.algorithm:
            raise ScenarioError("--algorithm picks all-reduce rows, and the files have none. Leave it out.")
        example = _known(options.assume_algorithm or "ring")
        return Selection([], probes, on_gpu, link, timed, [example], True, "float32", "sum", notes)
    rows, named = _of_one_algorithm(rows, options, notes)
    rows = _of_one_type(rows, notes)
    merged = _checked(timings(rows, Call("allreduce", dtype=rows[0].dtype, op=known_op(rows[0].op))))
    if named is None and options.assume_algorithm:
        algorithms = [_known(options.assume_algorithm)]
    else:
        algorithms = [named] if named else _plausible(merged, library)
    op = merged[0].call.op
    return Selection(merged, probes, on_gpu, link, timed, algorithms, named is None, rows[0].dtype, op, notes)


def refuse_other_machines(devices: dict[str, str], rows: list[Measurement]) -> None:
    if len(devices) > 1:
        found = " and ".join(f"{device} ({source})" for device, source in devices.items())
        raise ScenarioError(f"the logs mix clusters: they ran on {found}. Calibrate one cluster at a time.")
    libraries = {(row.library, row.buffer): row.source for row in rows if row.library}
    if len(libraries) > 1:
        found = " and ".join(
            f"{source} timed {library.upper()} on {buffer} memory"
            for (library, buffer), source in libraries.items()
        )
        raise ScenarioError(
            f"the logs mix clusters: {found}, which take different times even on one machine. "
            "Calibrate each on its own."
        )


def our_name(spelt: str) -> str:
    return spelt if is_reference(spelt) else _SPELLINGS.get(plain(spelt), plain(spelt))


def _known(spelt: str) -> str:
    name = our_name(spelt)
    if name == "auto":
        raise ScenarioError("--assume-algorithm needs one algorithm, not auto. Leave it out to try several.")
    try:
        Algorithm.of(name)
    except ScenarioError as error:
        raise ScenarioError(f"--assume-algorithm: {error}") from None
    return name


def _of_one_algorithm(
    rows: list[Measurement], options: Options, notes: list[str]
) -> tuple[list[Measurement], str | None]:
    """The rows, and our name for their algorithm if they give one."""
    assumed = options.assume_algorithm and _known(options.assume_algorithm)
    silent = ", ".join(dict.fromkeys(row.source for row in rows if row.algorithm is None))
    like = next((row for row in rows if our_name(row.algorithm or "auto") == assumed), None)
    if silent and like and our_name(options.algorithm or "") != "auto":
        notes.append(f"Assumed {assumed} for {silent}, as --assume-algorithm says.")
        rows = [replace(row, algorithm=row.algorithm or like.algorithm) for row in rows]
    groups: dict[str, list[Measurement]] = defaultdict(list)
    for row in rows:
        groups[our_name(row.algorithm or "auto")].append(row)
    spelt = {name: group[0].algorithm or "auto" for name, group in groups.items()}
    modelled = [name for name in groups if name in names() and name != "auto"]
    if options.algorithm:
        name = our_name(options.algorithm)
        if name not in groups and all(row.algorithm is None for row in rows):
            raise ScenarioError(
                f"--algorithm picks rows, and {rows[0].source} does not name its algorithm. "
                f"If it ran {options.algorithm}, say --assume-algorithm {options.algorithm}."
            )
        if name not in groups:
            raise ScenarioError(
                f'--algorithm: no row has "{options.algorithm}". {nearest(options.algorithm, spelt.values())}'
            )
    elif assumed and "auto" in groups and not (silent and assumed in groups):
        name = "auto"
    elif assumed and assumed in groups:
        name = assumed
    else:  # a forced algorithm is the safest to carry to other node counts
        name = max(modelled or groups, key=lambda name: (name == "ring", len(groups[name])))
    if len(groups) > 1 and not options.algorithm:
        others = ", ".join(spelt[other] for other in groups if other != name)
        notes.append(f"Used the rows of {spelt[name]}. Pick others with --algorithm: {others}.")
    if name in modelled and silent and not assumed:
        notes.append(
            f"Left out {silent}, where no algorithm is named. "
            f"If {spelt[name]} ran there too, add --assume-algorithm {spelt[name]}."
        )
    if name in modelled and assumed not in (None, name):
        raise ScenarioError(
            f"--assume-algorithm supplies what a log lacks, but these rows ran {spelt[name]}. Leave it out."
        )
    if name not in (*modelled, "auto") and not assumed:
        raise ScenarioError(
            f'the rows ran "{spelt[name]}", which is not built in. Name the nearest with '
            f"--assume-algorithm. {nearest(name, [known for known in names() if known != 'auto'])}"
        )
    return groups[name], name if name in modelled else None


def _of_one_type(rows: list[Measurement], notes: list[str]) -> list[Measurement]:
    kinds = Counter((row.dtype, row.op) for row in rows)
    dtype, op = max(kinds, key=lambda kind: (kind[1] == "sum", kinds[kind], kind[0] == "float32"))
    refuse_unlike_files(rows)
    if len(kinds) > 1:
        notes.append(f"Used the {kinds[dtype, op]} rows of {dtype} {op}, and left out other types and ops.")
    kept = [row for row in rows if (row.dtype, row.op) == (dtype, op)]
    if odd := next((row for row in kept if row.size % TENSOR_FORMATS[dtype].itemsize), None):
        raise ScenarioError(f"{odd.source}: {odd.size} bytes is not a whole number of {dtype} elements.")
    return kept


def refuse_unlike_files(rows: list[Measurement]) -> None:
    """Repeats of one run must roughly agree."""
    spreads: dict[tuple[int | None, int | None], list[tuple[float, Measurement, Measurement]]] = {}
    for repeats in _repeats(rows):
        if len(repeats) > 1:
            fast, slow = repeats[len(repeats) // 4], repeats[-1 - len(repeats) // 4]
            spread = slow.seconds / fast.seconds, fast, slow
            spreads.setdefault((fast.nodes, fast.ranks_per_node), []).append(spread)
    for (nodes, ranks_per_node), found in spreads.items():
        ratio, fast, slow = sorted(found, key=lambda spread: spread[0])[len(found) // 2]
        if ratio > _APART and len(found) > 2:
            names = " and ".join(dict.fromkeys((fast.source, slow.source)))
            raise ScenarioError(
                f"{names}: the rows mix clusters. Runs on {nodes} × {ranks_per_node} ranks typically differ "
                f"{ratio:.2f} times, as at {show_size(fast.size)}. Calibrate one cluster at a time; or, if "
                "logs ran on different node counts, give --nodes once for each."
            )


def _repeats(rows: list[Measurement]) -> Iterable[list[Measurement]]:
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.seconds):
        groups[row.nodes, row.ranks_per_node, row.size, row.dtype, row.op].append(row)
    return groups.values()


def known_op(op: str) -> str:
    return op if op in _OPS else "sum"


def timings(rows: list[Measurement], call: Call) -> list[Timing]:
    """One for each layout and size."""
    return sorted(
        Timing(
            row.nodes or 1,
            row.ranks_per_node or 1,
            row.size,
            median(r.seconds for r in repeats),
            row.source,
            row.over_ranks,
            call,
        )
        for repeats in _repeats(rows)
        for row in repeats[:1]
    )


def check_count(rows: list[Timing]) -> None:
    if len(rows) > MAX_ROWS:
        raise CapacityError(f"there are {len(rows):,} different rows, and the limit is {MAX_ROWS:,}.")


def _checked(merged: list[Timing]) -> list[Timing]:
    check_count(merged)
    if len({row.size for row in merged}) < 2:
        raise ScenarioError(
            f"{merged[0].source} has only one size, {show_size(merged[0].size)}, which cannot tell latency "
            "from bandwidth. Measure a range, as all_reduce_perf -b 8 -e 128M -f 2."
        )
    return merged


def _plausible(rows: list[Timing], library: str | None) -> list[str]:
    """Libraries use a ring only for large messages, and NCCL has only the ring and the tree."""
    large = min(row.size for row in rows) >= 2**20
    few_steps = ["double_binary_tree"]
    if library != "nccl":
        few_steps = ["rabenseifner", "recursive_doubling", *few_steps * (library is None)]
    return ["ring", *few_steps] if large else [*few_steps, "ring"]
