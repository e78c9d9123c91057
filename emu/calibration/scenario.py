"""Writes a fit down as a scenario, with what it rests on."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass
from math import log
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from emu.calibration.doubts import doubts_about, held_figures, remarks_on
from emu.calibration.fit.rows import Rows
from emu.calibration.fit.solver import Fit
from emu.calibration.fit.timings import Timing
from emu.calibration.fit.trial import exact_size
from emu.calibration.readers.measurements import Reading
from emu.calibration.trust import LEANED_ON, LEAST_SPREAD, PER_DOUBLING, PER_DOUBLING_OF_AN_MPI
from emu.common.textfiles import check_outputs, printable_name, write_text
from emu.common.units import show_time
from emu.errors import ScenarioError
from emu.scenario.calibration import fingerprint
from emu.scenario.cluster import ClusterSettings
from emu.schedule.collectives import COLLECTIVES
from emu.schedule.user_code import names_file

_EXAMPLE_SIZE = 2**20  # small enough for `emu run`
_HEADER = """\
# Fitted by `emu calibrate`. Change the nodes and the size freely:
#     emu predict THIS_FILE --set cluster.nodes=64 --set {collective}.size=256MiB
# [calibration] says what was measured. A result outside that is marked as extrapolated.

"""


@dataclass(frozen=True)
class Calibration:
    """What `emu.calibrate` returns."""

    scenario: dict[str, Any]  # the tables, as `emu.predict` and `emu.run` take them
    warnings: list[str]  # doubts about the files or the fit; they are among the scenario's notes too
    inputs: tuple[Path, ...] = ()  # the files that it was made from, which `write` does not replace

    def write(self, path: str | os.PathLike[str]) -> None:
        check_outputs([Path(path)], self.inputs)
        header = _HEADER.format(collective=list(self.scenario)[1])
        write_text(Path(path), header + tomli_w.dumps(self.scenario))


def describe(paths: list[Path], reading: Reading, rows: Rows, fit: Fit) -> Calibration:
    description = fit.trial.figures.description
    calls = [row for row in fit.rows if not row.call.peer]
    shapes, sizes = {row.shape for row in calls or fit.rows}, [max(row.size, 1) for row in calls or fit.rows]
    nodes, ranks_per_node = max(shapes)
    cluster = {"nodes": nodes, "ranks_per_node": ranks_per_node, **fit.trial.cluster()}
    by_collective = {name: [row for row in calls if row.call.collective == name] for name in COLLECTIVES}
    tables = {name: _table(name, own) for name, own in by_collective.items() if own}
    held, dtypes = held_figures(fit), {row.call.dtype for row in calls}
    is_assumed = any(row.call.assumed for row in calls)
    warnings = [*reading.warnings, *doubts_about(fit, rows.timings)]
    notes = [*rows.notes, *reading.notes, *remarks_on(fit), *warnings]
    record = {
        "sources": [printable_name(str(path)) for path in paths],
        "machine": description.name and printable_name(description.name),
        "algorithm": _usual(by_collective["allreduce"]).call.found().name if "allreduce" in tables else None,
        "algorithms": {
            name: sorted({row.call.found().label for row in by_collective[name]}) for name in tables
        },
        "algorithm_assumed": is_assumed,
        "dtype": dtypes.pop() if len(dtypes) == 1 else None,
        "nodes": sorted({nodes for nodes, _ in shapes}),
        "ranks_per_node": sorted({each for _, each in shapes}),
        "most_ranks": max(nodes * each for nodes, each in shapes),
        "sizes": [exact_size(min(sizes)), exact_size(max(sizes))],
        **_errors(fit),
        "spread_per_doubling": PER_DOUBLING_OF_AN_MPI
        if is_assumed and not description.has_gpus
        else PER_DOUBLING,
        "fingerprint": fingerprint(ClusterSettings.read(cluster, "cluster")),
        "held": sorted(held),
        "notes": [printable_name(note) for note in dict.fromkeys(notes)],
        "residuals": _residuals(fit),
        "held_at": {key: str(cluster.get(key, 1)) for key in LEANED_ON if key in held},
    }
    record = {key: value for key, value in record.items() if value is not None}
    scenario = {"cluster": cluster, **(tables or {"allreduce": {}}), "calibration": record}
    inputs = (*(path.absolute() for path in paths), *description.files)
    return Calibration(scenario, [printable_name(warning) for warning in warnings], inputs)


def _usual(rows: list[Timing]) -> Timing:
    """A row of the library's own choice if that was measured, or else of the algorithm with most rows."""
    counts = Counter(row.call for row in rows)
    call = max(
        counts, key=lambda call: (call.assumed, counts[call], call.algorithm == "ring", call.op == "sum")
    )
    return min(
        (row for row in rows if row.call == call), key=lambda row: abs(log((row.size + 1) / _EXAMPLE_SIZE))
    )


def _table(collective: str, rows: list[Timing]) -> dict[str, Any]:
    row = _usual(rows)
    table: dict[str, Any] = {
        "algorithm": row.call._replace(algorithm=_from_anywhere(row.call.algorithm)).written()
    }
    if collective != "barrier":
        table |= {"size": exact_size(row.size), "dtype": row.call.dtype}
        table |= {"op": row.call.op} if COLLECTIVES[collective].reduces else {}
    return table


def _from_anywhere(algorithm: str) -> str:
    """The scenario may be written in any folder, so a user's file needs its whole path."""
    if names_file(algorithm):
        algorithm = str(Path(algorithm).absolute())
        if printable_name(algorithm) != algorithm:
            raise ScenarioError(f"a scenario cannot name {printable_name(algorithm)}. Rename it in UTF-8.")
    return algorithm


def _errors(fit: Fit) -> dict[str, float]:
    errors = np.abs(fit.errors)
    spread = max(np.expm1(np.quantile(np.abs(np.log1p(fit.errors)), 0.9)), LEAST_SPREAD)
    figures = {"median_error": np.median(errors), "max_error": errors.max(), "spread": spread}
    return {key: round(min(float(figure), 1e6), 4) for key, figure in figures.items()}


def _residuals(fit: Fit) -> list[str]:
    return [
        f"{row.call}, {row.nodes} x {row.ranks_per_node}, {exact_size(row.size)}: "
        f"measured {show_time(row.seconds)}, {'predicted' if timed else 'estimated'} {show_time(predicted)}, "
        f"{100 * error:+.1f} %"
        for row, timed, predicted, error in zip(fit.rows, fit.timed, fit.predicted, fit.errors, strict=True)
    ]
