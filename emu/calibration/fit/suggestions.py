"""What the logs suggest of the machine that they ran on, its library, and the algorithm that it chose."""

from __future__ import annotations

from typing import Any, NamedTuple

from emu.calibration.fit.description import Description
from emu.calibration.fit.rows import is_silent, library_of
from emu.calibration.fit.timings import BULK
from emu.calibration.readers.measurements import BETWEEN_NODES, Measurement, Reading
from emu.common.units import show_rate
from emu.schedule.collectives import COLLECTIVES, Goal
from emu.software.libraries import LIBRARIES, MPIS, NONE, ON_GPUS

_BEYOND_A_CORE = 30e9  # a bus bandwidth that only GPUs reach, where a node has several ranks
_USUAL_NIC, _USUAL_CORE, _HEADROOM = 10e9 / 8, 10e9, 1.2
_QUICK_STEP = 8e-6  # TCP takes longer than this for one step of a collective
_MOST_NICS = 64


class Guess(NamedTuple):
    description: Description
    assumed: str  # the algorithm, or the library, of the rows that name none


def on_machine(reading: Reading, machine: Description, asked: str | None) -> Guess:
    """The library that the user or the logs name replaces the machine's, if it can run there."""
    logged, library = asked if asked in LIBRARIES else library_of(reading), machine.library
    if logged == "mpi":
        library = library if library in MPIS else "mpich"
    elif logged and (asked or (logged, library) != ("nccl", "rccl")):
        library = logged
    elif library == NONE and not asked and any(map(is_silent, reading.rows)):
        library = "nccl" if any(row.buffer == "gpu" for row in reading.rows) else "mpich"
    runs = machine.has_gpus or library not in ON_GPUS
    return Guess(machine.running(library if runs else machine.library), asked or library)


def guesses(reading: Reading, asked: str | None, buffer: str | None) -> list[Guess]:
    """Without a machine: those worth trying, the likeliest first."""
    rows, found = reading.rows, []
    silent = [row for row in rows if is_silent(row)]
    on_gpus = buffer == "gpu" or {each.buffer for each in rows or reading.probes} == {"gpu"}
    libraries = _libraries(reading, asked, on_gpus)
    descriptions = {name: _description(reading, name, on_gpus or name in ON_GPUS) for name in libraries}
    if asked or not silent:
        return [Guess(description, asked or "") for description in descriptions.values()]
    found = [Guess(description, name) for name, description in descriptions.items() if name != NONE]
    if all(row.collective == "allreduce" for row in silent):  # a site may have forced one algorithm
        description = descriptions.get(NONE, found[0].description)
        few_steps = ["tree"] if description.has_gpus else ["rabenseifner", "recursive_doubling", "tree"]
        found += [Guess(description, algorithm) for algorithm in ("ring", *few_steps)]
    return found


def _libraries(reading: Reading, asked: str | None, on_gpus: bool) -> list[str]:
    rows, logged = reading.rows, library_of(reading)
    if asked in LIBRARIES:
        return [asked]
    several = any(map(is_silent, rows)) and not asked  # otherwise the MPI libraries differ too little
    mpis = list(MPIS) if several else ["mpich"]
    if any(row.library for row in rows):
        return mpis if logged == "mpi" else [str(logged)]
    if logged:  # as the name of an algorithm, which may have run on a plain cluster
        return [logged, NONE]
    if not rows:
        return ["mpich"] if on_gpus else [NONE]
    if on_gpus:
        return ["nccl"]
    if any(row.ranks_per_node != 1 and _bus_bandwidth(row) > _BEYOND_A_CORE for row in rows):
        return ["nccl", NONE]
    return [*mpis, NONE, "nccl"]


def _description(reading: Reading, library: str, on_gpus: bool) -> Description:
    """It states no rate: each is only where the fit starts."""
    across = [row for row in reading.rows if row.nodes != 1]
    probes = [probe for probe in reading.probes if probe.scope == BETWEEN_NODES and probe.pairs == 1]
    keys: dict[str, Any] = {"library": library}
    gpus = max((row.ranks_per_node or 1 for row in reading.rows), default=1)
    if on_gpus:  # most such nodes have a NIC for each GPU, and a lone GPU uses only its own
        keys |= {"levels": [{"name": "gpu", "count": gpus}], "nics": min(gpus, _MOST_NICS)}
    rates = [
        (row.size, _bus_bandwidth(row) / ((row.ranks_per_node or 1) if on_gpus else 1)) for row in across
    ]
    rates += [(probe.size, probe.rate or probe.size / (probe.seconds or 1)) for probe in probes]
    best = _HEADROOM * max((rate for _, rate in rates), default=0)
    is_long = any(size >= BULK for size, _ in rates)
    keys["bandwidth"] = show_rate(best if is_long else max(best, _USUAL_NIC))
    fastest = max(map(_bus_bandwidth, reading.rows), default=0)
    if not on_gpus and fastest > _USUAL_CORE:  # or the fit would make up for a slow core with too fast a link
        keys |= {"core_bandwidth": show_rate(10 * fastest), "memory_bandwidth": show_rate(250 * fastest)}
    if library != NONE:
        steps = [row.seconds / (2 * (row.nodes or 1).bit_length()) for row in across]
        quickest = min([*steps, *(probe.seconds for probe in probes if probe.seconds)], default=0)
        is_slow = library == "gloo" or (quickest > _QUICK_STEP and best < 4 * _USUAL_NIC)
        keys["transport"] = "tcp" if is_slow else "infiniband"
    return Description(None, keys, {})


def _bus_bandwidth(row: Measurement) -> float:
    ranks = (row.nodes or 1) * (row.ranks_per_node or 1)
    return row.size / row.seconds * Goal(COLLECTIVES[row.collective], ranks, 1).bus_factor
