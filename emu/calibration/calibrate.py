"""From benchmark logs to a scenario."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from emu.calibration.described.description import Description
from emu.calibration.described.fit import fit_machine
from emu.calibration.described.rows import select_all
from emu.calibration.described.scenario import describe_machine
from emu.calibration.fit import fit, refit
from emu.calibration.readers.files import read_file
from emu.calibration.readers.measurements import Reading
from emu.calibration.scenario import Calibration, describe
from emu.calibration.selection import Options, Selection, select
from emu.calibration.solver import Fit
from emu.errors import CapacityError, ScenarioError
from emu.scenario.cluster import MAX_RANKS
from emu.scenario.model import Source

File = str | os.PathLike[str]
_CLEARLY = 0.8  # a less likely algorithm is assumed only if its misfit is below this share of the other's
_HOPELESS = 0.15


def calibrate(
    files: File | Sequence[File],
    *,
    machine: Source | None = None,
    algorithm: str | None = None,
    assume_algorithm: str | None = None,
    nodes: int | Sequence[int] | None = None,
    ranks_per_node: int | Sequence[int] | None = None,
    buffer: str | None = None,
    table: bool = True,
    progress: Callable[[str], None] | None = None,
) -> Calibration:
    """Fit a scenario to benchmark logs or CSV files. The arguments are as in `emu calibrate`."""
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]
    if not paths:
        raise ScenarioError("calibrate needs at least one file of measurements")
    counts = _counts(nodes, "--nodes"), _counts(ranks_per_node, "--ranks-per-node")
    options = Options(algorithm, assume_algorithm, *counts, buffer and buffer.lower())
    description, reading = None if machine is None else Description.of(machine), Reading()
    for path in paths:
        reading.add(read_file(path))
    sources, progress = [str(path) for path in paths], progress or (lambda _: None)
    if description:
        chosen = select_all(reading, options, description)
        return describe_machine(sources, chosen, fit_machine(chosen, description, table, progress), reading)
    selection = select(reading, options)
    if selection.link and not table:
        selection = replace(selection, link=replace(selection.link, table={}))
    fits = _fit_each(selection, table, progress) if selection.rows else []
    return describe(sources, selection, fits, reading)


def _fit_each(selection: Selection, table: bool, progress: Callable[[str], None]) -> list[Fit]:
    """A fit for each algorithm worth trying, the one to believe first."""
    fits = [fit(selection, selection.algorithms[0], table, progress)]
    several = len({row[:2] for row in selection.rows}) > 1
    for algorithm in selection.algorithms[1:]:
        # On one node count a table can make any algorithm fit, so a closer fit would prove nothing.
        if not several and fits[0].misfit < _HOPELESS:
            break
        try:
            other = fit(selection, algorithm, table, progress, rough=True)
            # Few rows are easier to fit than all, so a rival that loses on them needs no closer look.
            if len(other.rows) < len(selection.rows) and other.misfit < _CLEARLY * fits[0].misfit:
                rich = "message_time" in other.free or not table  # or else the other rows may call for more
                other = (
                    refit(other, selection, progress) if rich else fit(selection, algorithm, table, progress)
                )
        except CapacityError:
            selection.notes.append(f"Did not try {algorithm}: its schedules are too large.")
            continue
        fits.insert(0 if other.misfit < _CLEARLY * fits[0].misfit else len(fits), other)
    return fits


def _counts(value: int | Sequence[int] | None, flag: str) -> list[int]:
    counts = [] if value is None else list(value) if isinstance(value, Sequence) else [value]
    for count in counts:
        if type(count) is not int or not 1 <= count <= MAX_RANKS:
            raise ScenarioError(f"{flag} must be a whole number from 1 to {MAX_RANKS:,}, not {count!r}")
    return counts
