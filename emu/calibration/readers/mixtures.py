"""Refuses measurements that cannot all be of one cluster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from emu.calibration.readers.measurements import Measurement
from emu.common.units import show_size
from emu.errors import ScenarioError
from emu.software.libraries import MPIS

_APART = 1.25  # repeats of a run that typically differ by more than this are not of one cluster


def refuse_other_machines(devices: dict[str, str], rows: list[Measurement]) -> None:
    if len(devices) > 1:
        found = " and ".join(f"{device} ({source})" for device, source in devices.items())
        raise ScenarioError(f"the logs mix clusters: they ran on {found}. Take one cluster at a time.")
    libraries = {(row.library, row.buffer): row.source for row in rows if row.library}
    for library, buffer in list(libraries):  # a log that only says so may be of either
        vague = "mpi" if library in MPIS else "nccl" if library == "rccl" else ""
        libraries.pop((vague, buffer), None)
    if len(libraries) > 1:
        found = " and ".join(
            f"{source} timed {library.upper()} on {buffer} memory"
            for (library, buffer), source in libraries.items()
        )
        raise ScenarioError(
            f"the logs mix clusters: {found}, which take different times even on one machine. "
            "Take each on its own."
        )


def refuse_unlike_runs(rows: list[Measurement]) -> None:
    """Repeats of one run must roughly agree."""
    spreads: dict[tuple[int | None, int | None], list[tuple[float, Measurement, Measurement]]] = {}
    for repeats in repeats_of(rows):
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
                f"{ratio:.2f} times, as at {show_size(fast.size)}. Take one cluster at a time; or, if "
                "logs ran on different node counts, give --nodes once for each."
            )


def refuse_unlike_messages(repeats: list[list[tuple[float, str]]]) -> None:
    """For each kind and size of message: its times, each with its file."""
    spreads = [max(found)[0] / min(found)[0] for found in repeats if len(found) > 1]
    if len(spreads) > 2 and median(spreads) > _APART:
        names = " and ".join(dict.fromkeys(source for found in repeats for _, source in found))
        raise ScenarioError(
            f"{names}: the rows mix clusters. Messages of one size typically differ {median(spreads):.2f} "
            "times. Take one cluster at a time."
        )


def repeats_of(rows: list[Measurement]) -> Iterable[list[Measurement]]:
    """Of rows of one collective and algorithm: those of each run, the quickest first."""
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.seconds):
        groups[row.nodes, row.ranks_per_node, row.size, row.dtype, row.op].append(row)
    return groups.values()
