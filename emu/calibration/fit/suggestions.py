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
from emu.software.transports import FAST_NIC

_BEYOND_A_CORE = 30e9  # a bus bandwidth that only GPUs reach, where a node has several ranks
_USUAL_NIC, _USUAL_NVLINK, _HEADROOM = 10e9 / 8, 300e9, 1.2
_QUICK_STEP = 8e-6  # TCP takes longer than this for one step of a collective
_NICS = [gbit * 1e9 / 8 for gbit in (1, 10, 25, 50, 100, 200, 400, 800, 1600)]
_GPU_LINKS = [rate * 1e9 for rate in (32, 64, 150, 300, 450, 900)]  # PCIe, and then NVLink
_MOST_NICS = 64
_UNLIKELY = 0.6  # no library keeps these algorithms from short vectors to long ones
_RING_FROM = 2**20  # libraries use a ring only for long vectors


class Guess(NamedTuple):
    description: Description
    assumed: str  # the algorithm, or the library, of the rows that name none
    # It replaces a likelier guess only if its misfit is below this share of that one's.
    must_reach: float = 0.8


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
    rows, logged = reading.rows, library_of(reading)
    silent = [row for row in rows if is_silent(row)]
    on_gpus = buffer == "gpu" or {each.buffer for each in rows or reading.probes} == {"gpu"}
    on_gpus |= any(row.ranks_per_node != 1 and _bus_bandwidth(row) > _BEYOND_A_CORE for row in rows)
    # Open MPI shows by its algorithms' names. Any library's own name may have run on a plain cluster.
    is_logged = asked in LIBRARIES or logged == "openmpi" or any(row.library for row in rows)
    libraries = [asked] if asked in LIBRARIES else _libraries(logged, on_gpus and bool(rows))
    described = [_description(reading, name, on_gpus or name in ON_GPUS) for name in libraries]
    plain = [] if is_logged else [_description(reading, NONE, on_gpus)]
    if asked or not silent:
        # On GPUs a textbook ring would cross one NIC, which would then get the rate of them all.
        likely = described[:1] if on_gpus else plain + described[:1]
        return [Guess(each, asked or "") for each in likely]
    own_choice = [Guess(each, each.library) for each in described]
    if any(row.collective != "allreduce" for row in silent):
        return own_choice
    # A site may have forced one algorithm, and a vendor's library has rules that we do not know.
    if on_gpus:
        forced = [Guess(described[0], name) for name in ("tree", "ring")]
        unnamed = [Guess(each, "rabenseifner", 1) for each in plain]  # no less likely, if no row says NCCL
        return own_choice + unnamed + forced
    on = (plain or described)[0]
    forced = [
        Guess(on, "rabenseifner"),
        Guess(on, "recursive_doubling", _UNLIKELY),
        Guess(on, "tree", _UNLIKELY),
    ]
    is_long = min(row.size for row in silent) >= _RING_FROM
    forced = [Guess(on, "ring"), *forced] if is_long else [*forced, Guess(on, "ring", _UNLIKELY)]
    return own_choice + forced if is_logged else forced + own_choice


def _libraries(logged: str | None, on_gpus: bool) -> list[str]:
    if logged in LIBRARIES:
        return [logged]
    return ["nccl"] if on_gpus and not logged else list(MPIS)


def _description(reading: Reading, library: str, on_gpus: bool) -> Description:
    """Its rates are only where the fit starts, but for the likely labels of a GPU library's links."""
    across = [row for row in reading.rows if row.nodes != 1]
    probes = [probe for probe in reading.probes if probe.scope == BETWEEN_NODES and probe.pairs == 1]
    # Most GPU nodes have a NIC for each GPU, and a lone GPU uses only its own.
    gpus = max((row.ranks_per_node or 1 for row in reading.rows), default=1) if on_gpus else 1
    rates = [(row.size, _bus_bandwidth(row) / min(row.ranks_per_node or 1, gpus)) for row in across]
    rates += [(probe.size, probe.rate or probe.size / (probe.seconds or 1)) for probe in probes]
    best, is_long = max((rate for _, rate in rates), default=0), any(size >= BULK for size, _ in rates)
    start = _HEADROOM * best if is_long else max(_HEADROOM * best, _USUAL_NIC)
    keys: dict[str, Any] = {"library": library, "bandwidth": show_rate(start)}
    gpu: dict[str, Any] = {"name": "gpu", "count": gpus}
    caps = {}
    if library in ON_GPUS:  # it chooses by labels, so those must not move while it is fitted
        caps["gpu.link_bandwidth"] = gpu["link_bandwidth"] = f"{_gpu_link(reading.rows) / 1e9:g} GB/s"
        if is_long:
            is_tree = any(row.algorithm == "tree" for row in across)  # whose inner nodes send twice as much
            caps["bandwidth"] = keys["bandwidth"] = show_rate(_label(2 * best if is_tree else best, _NICS))
    if on_gpus:
        keys |= {"nics": min(gpus, _MOST_NICS), "levels": [gpu]}
    if library != NONE:
        steps = [row.seconds / (2 * (row.nodes or 1).bit_length()) for row in across]
        quickest = min([*steps, *(probe.seconds for probe in probes if probe.seconds)], default=0)
        is_slow = quickest > _QUICK_STEP and best * gpus < FAST_NIC
        keys["transport"] = "tcp" if is_slow or library == "gloo" else "infiniband"
    return Description(None, keys, caps)


def _gpu_link(rows: list[Measurement]) -> float:
    """Only long vectors in one node can show that there is no NVLink."""
    best = max((_bus_bandwidth(row) for row in rows if row.ranks_per_node != 1), default=0)
    shows = any(row.nodes == 1 and row.size >= _RING_FROM for row in rows)
    return _label(_HEADROOM * best if shows else max(_HEADROOM * best, _USUAL_NVLINK), _GPU_LINKS)


def _label(rate: float, usual: list[float]) -> float:
    return next((label for label in usual if label >= rate), rate)


def _bus_bandwidth(row: Measurement) -> float:
    ranks = (row.nodes or 1) * (row.ranks_per_node or 1)
    return row.size / row.seconds * Goal(COLLECTIVES[row.collective], ranks, 1).bus_factor
