"""From benchmark logs to a scenario."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from emu.calibration.fit.description import Description
from emu.calibration.fit.rivals import best_of
from emu.calibration.fit.rows import Options, asked_algorithm, read_logs
from emu.calibration.fit.suggestions import guesses, on_machine
from emu.calibration.readers.measurements import Measurement, Probe, Reading
from emu.calibration.scenario import Calibration, describe
from emu.common.progress import doing, showing_progress
from emu.common.units import show_size
from emu.errors import ScenarioError
from emu.scenario.model import Source

File = str | os.PathLike[str]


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
) -> Calibration:
    """Fit a scenario to benchmark logs or CSV files. The arguments are as in `emu calibrate`."""
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]
    options = Options.of(algorithm, assume_algorithm, nodes, ranks_per_node, buffer)
    described = None if machine is None else Description.of(machine)
    reading = read_logs(paths, options)
    asked = asked_algorithm(reading.rows, assume_algorithm)
    if described:
        likely = [on_machine(reading, described, asked)]
    else:
        _refuse_one_size(reading)
        likely = guesses(reading, asked, options.buffer)
    with showing_progress("the fit"):
        _, rows, fit = best_of(likely, reading, options, table, doing)
    return describe(paths, reading, rows, fit)


def _refuse_one_size(reading: Reading) -> None:
    measured: list[Measurement | Probe] = [*reading.rows, *reading.probes]
    if len({each.size for each in measured}) == 1:
        raise ScenarioError(
            f"{measured[0].source} has only one size, {show_size(measured[0].size)}, which cannot tell "
            "latency from bandwidth. Measure a range, as all_reduce_perf -b 8 -e 128M -f 2."
        )
