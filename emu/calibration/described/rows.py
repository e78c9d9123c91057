"""Turns all that the files hold into rows to fit: every collective, every algorithm, and plain messages."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from math import prod
from statistics import median

import numpy as np

from emu.calibration.described.description import Description
from emu.calibration.layouts import placed_rows
from emu.calibration.probes import of_one_memory
from emu.calibration.readers.measurements import BETWEEN_NODES, Measurement, Probe, Reading
from emu.calibration.selection import (
    Call,
    Options,
    Timing,
    check_count,
    known_op,
    our_name,
    refuse_other_machines,
    refuse_unlike_files,
    timings,
)
from emu.common.names import nearest, plain
from emu.errors import ScenarioError
from emu.machine.build import build
from emu.numerics.formats import TENSOR_FORMATS
from emu.schedule.user_code import is_reference
from emu.search.registry import Algorithm, names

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
_SHORT = 1024  # a ping-pong's longer messages stay in their reader's cache, unlike a collective's
_STREAM = 2**20  # from here on, a stream's messages follow one another at the link's rate


@dataclass(frozen=True)
class Rows:
    timings: list[Timing]  # sorted
    notes: list[str]


def select_all(reading: Reading, options: Options, description: Description) -> Rows:
    notes = [f"Left out: {', '.join(list(dict.fromkeys(reading.skipped))[:20])}."] * bool(reading.skipped)
    notes += reading.notes
    refuse_other_machines(reading.devices, reading.rows)
    rows = placed_rows(reading.rows, options.nodes, options.ranks_per_node, notes)
    on_gpu = description.has_gpus or any(row.buffer == "gpu" for row in rows)
    found = []
    for call, group in _by_call(rows, options, on_gpu, notes).items():
        refuse_unlike_files(group)
        if odd := next((row for row in group if row.size % TENSOR_FORMATS[call.dtype].itemsize), None):
            raise ScenarioError(
                f"{odd.source}: {odd.size} bytes is not a whole number of {odd.dtype} elements."
            )
        found += timings(group, call)
    probes = of_one_memory(reading.probes, options.buffer, "gpu" if on_gpu else "host", notes)
    found += _messages(probes, description, notes)
    if not found:
        raise ScenarioError(f"the files have no row that can be fitted. {' '.join(notes)}")
    check_count(found)
    return Rows(sorted(found), notes)


def _by_call(
    rows: list[Measurement], options: Options, on_gpu: bool, notes: list[str]
) -> dict[Call, list[Measurement]]:
    if options.algorithm:
        rows = _picked(rows, options.algorithm)
    assumed = _assumed(rows, options.assume_algorithm, on_gpu, notes)
    of_nccl = assumed == "nccl" or (on_gpu and any(row.library == "nccl" for row in rows))
    open_mpi = any((row.collective, row.algorithm) in _OPEN_MPI_NAMES for row in rows)
    spellings = _OPEN_MPI_NAMES | _OPEN_MPI_WAYS if open_mpi else {}
    groups: dict[Call, list[Measurement]] = defaultdict(list)
    for row in rows:
        spelt = row.algorithm or "auto"
        name, parameters = spellings.get((row.collective, spelt), (our_name(spelt), {}))
        if spelt == "auto":
            name = assumed
        elif of_nccl and spelt in ("ring", "tree"):
            name, parameters = "nccl", {"algorithm": spelt}
        if not (name in names(row.collective) or (spelt == "auto" and is_reference(name))):
            notes.append(f"Left out the {row.collective} rows of {spelt}: there is no such algorithm here.")
            continue
        call = Call(
            row.collective, name, tuple(parameters.items()), row.dtype, known_op(row.op), spelt == "auto"
        )
        if (row.collective, spelt) in spellings and call not in groups:
            notes.append(f"Took the rows of {spelt} for Open MPI's, and timed them as {call}.")
        groups[call].append(row)
    return groups


def open_mpi_algorithm(collective: str, spelt: str) -> str | dict[str, str]:
    """As a scenario names the algorithm that Open MPI calls so."""
    name, parameters = (_OPEN_MPI_NAMES | _OPEN_MPI_WAYS).get((collective, spelt), (our_name(spelt), {}))
    return {"name": name, **parameters} if parameters else name


def _picked(rows: list[Measurement], algorithm: str) -> list[Measurement]:
    if picked := [row for row in rows if our_name(row.algorithm or "auto") == our_name(algorithm)]:
        return picked
    spelt = dict.fromkeys(row.algorithm or "auto" for row in rows)
    raise ScenarioError(f'--algorithm: no row has "{algorithm}". {nearest(algorithm, spelt)}')


def _assumed(rows: list[Measurement], asked: str | None, on_gpu: bool, notes: list[str]) -> str:
    """The algorithm of the rows that name none."""
    silent = {row.collective for row in rows if (row.algorithm or "auto") == "auto"}
    if asked is None:
        name = "nccl" if on_gpu and all(row.library in (None, "nccl") for row in rows) else "mpich"
        note = f"Assumed {name} where the rows name no algorithm. Name another with --assume-algorithm."
        notes += [note] * bool(silent)
        return name if silent else ""
    name, present = our_name(asked), sorted({row.collective for row in rows} or {"allreduce"})
    if name == "auto":
        raise ScenarioError("--assume-algorithm needs one algorithm or library, not auto. Try nccl or mpich.")
    try:
        Algorithm.of(name, next((each for each in present if name in names(each)), present[0]))
    except ScenarioError as error:
        raise ScenarioError(f"--assume-algorithm: {error}") from None
    notes += [f"Assumed {name} where the rows name no algorithm, as --assume-algorithm says."] * bool(silent)
    return name


def _messages(probes: list[Probe], description: Description, notes: list[str]) -> list[Timing]:
    """Each is sent from rank 0 to a rank as far away as its scope says."""
    seconds = defaultdict(list)
    for probe in probes:
        if probe.scope != BETWEEN_NODES and probe.size > _SHORT:
            notes.append(f"Of the messages inside a node, used only those up to {_SHORT:,} bytes.")
        elif probe.seconds and probe.pairs == 1:
            seconds[probe.scope, probe.size].append((probe.seconds, probe.source))
        elif probe.rate and probe.pairs == 1 and probe.size >= _STREAM:
            seconds[probe.scope, probe.size].append((probe.size / probe.rate, probe.source))
        else:
            notes.append("Of the streams of messages, used only those of one pair, from 1 MiB up.")
    quickest: dict[str, float] = {}
    for (scope, _), repeats in sorted(seconds.items()):
        quickest.setdefault(scope, min(repeats)[0])
    places = {BETWEEN_NODES: (2, 1, 1)} | _places(
        [scope for scope in sorted(quickest, key=quickest.__getitem__) if scope != BETWEEN_NODES],
        description,
        notes,
    )
    rows = []
    for (scope, size), repeats in seconds.items():
        if scope in places:
            nodes, each, peer = places[scope]
            time, source = median(time for time, _ in repeats), repeats[0][1]
            rows.append(Timing(nodes, each, size, time, source, "slowest", Call("broadcast", peer=peer)))
    return rows


def _places(scopes: list[str], description: Description, notes: list[str]) -> dict[str, tuple[int, int, int]]:
    """For scopes inside a node, quickest first: the nodes, the ranks in each, and the peer of rank 0."""
    if not scopes:
        return {}
    levels, shape = description.levels, description.settings
    each = prod(level.largest_count for level in levels) * (
        (levels and levels[-1].cores) or 2 - description.has_gpus
    )
    layout = build(shape.model_copy(update={"nodes": 1, "ranks_per_node": [each], "fabric": None})).layout
    # How many levels each rank shares with rank 0, and the first rank for each such number.
    shared = sum((layout.part_of(level.name) == 0 for level in levels), np.zeros(each, int))
    peers = {int(depth): 1 + int(np.argmax(shared[1:] == depth)) for depth in np.unique(shared[1:])}
    depths = {"same_node": 0, "intra_node": 0}
    for at, level in enumerate(levels):
        depths |= {f"same_{level.name}": at + 1} | {
            f"{word}_{level.name}": at for word in ("other", "cross", "inter")
        }
    named = {scope: depths[plain(scope)] for scope in scopes if depths.get(plain(scope)) in peers}
    if len(named) < len(scopes) == len(peers):
        named = dict(zip(scopes, sorted(peers, reverse=True), strict=True))
        notes.append(f"Took {', '.join(scopes)} for the node's distances, from the nearest to the farthest.")
    known = ", ".join(name for name in depths if depths[name] in peers and name.startswith(("same", "other")))
    for scope in scopes:
        if scope not in named:
            notes.append(
                f"Left out the messages of the scope {scope}, which names no distance in this node. "
                f"These would: {known}."
            )
    return {scope: (1, each, peers[depth]) for scope, depth in named.items()}
