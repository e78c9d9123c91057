"""Writes a fit down as a scenario, with what it rests on."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from emu.calibration.held import held_figures
from emu.calibration.model import FittedCluster, default_core_bandwidth, exact_size
from emu.calibration.readers.measurements import Reading
from emu.calibration.selection import Selection, Timing
from emu.calibration.solver import Fit
from emu.calibration.trust import LEANED_ON, fingerprint
from emu.common.textfiles import printable_name, write_text
from emu.common.units import show_time
from emu.errors import ScenarioError
from emu.scenario.cluster import ClusterSettings
from emu.schedule.user_code import names_file

EXAMPLE_SIZE = 2**20  # small enough for `emu run`
_LEAST_SPREAD = 0.1  # runs of one machine on different days differ by about this much
# From the published clusters of docs/studies/calibration.md: what a doubling of the nodes adds to the range.
PER_DOUBLING_FORCED, PER_DOUBLING_ASSUMED = 0.25, 0.35
_POOR = 0.2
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

    def write(self, path: str | os.PathLike[str]) -> None:
        write_text(
            Path(path), _HEADER.format(collective=list(self.scenario)[1]) + tomli_w.dumps(self.scenario)
        )


def describe(
    sources: list[str], selection: Selection, fits: list[Fit[FittedCluster]], reading: Reading
) -> Calibration:
    """`fits` begins with the one to write, and is empty where there were no all-reduce rows."""
    if fits:
        best = fits[0]
        model, free, algorithm = best.model, best.free, best.algorithm
        layouts, sizes = [row[:2] for row in best.rows], [row.size for row in best.rows]
    else:
        assert selection.link
        model = FittedCluster(selection.link, default_core_bandwidth(selection.on_gpu))
        free, algorithm = (), selection.algorithms[0]
        layouts, sizes = [(2, 1)], [max(probe.size, 1) for probe in selection.probes]
    fitted = {"algorithm": algorithm, "algorithm_assumed": selection.assumed, "dtype": selection.dtype}
    algorithm = from_anywhere(algorithm)
    nodes, ranks_per_node = max(layouts)
    cluster = {"nodes": nodes, "ranks_per_node": ranks_per_node, **model.cluster()}
    size = min(EXAMPLE_SIZE, max(sizes)) if fits else EXAMPLE_SIZE
    allreduce = {
        "algorithm": algorithm,
        "size": exact_size(size),
        "dtype": selection.dtype,
        "op": selection.op,
    }

    held = held_figures(model, free, selection)
    warnings = [*reading.warnings, *held.warnings, *(doubts_about(fits[0], selection.rows) if fits else [])]
    notes = [*selection.notes, *_assumption(selection, fits), *comparison(fits), *held.notes, *warnings]
    record = {
        "sources": [printable_name(source) for source in sources],
        **(fitted if fits else {}),
        "nodes": sorted({nodes for nodes, _ in layouts}),
        "ranks_per_node": sorted({each for _, each in layouts}),
        "sizes": [exact_size(min(sizes)), exact_size(max(sizes))],
        **(error_figures(fits[0]) if fits else {"spread": _LEAST_SPREAD}),
        "spread_per_doubling": PER_DOUBLING_ASSUMED if selection.assumed and fits else PER_DOUBLING_FORCED,
        "migrated": {},
        "fingerprint": fingerprint(ClusterSettings.read(cluster, "cluster")),
        "held": sorted(held.keys),
        "notes": [printable_name(note) for note in dict.fromkeys(notes)],
        **({"residuals": residuals(fits[0])} if fits else {}),
        "held_at": {key: cluster[key] for key in LEANED_ON if key in held.keys},
    }
    scenario = {"cluster": cluster, "allreduce": allreduce, "calibration": record}
    return Calibration(scenario, [printable_name(warning) for warning in warnings])


def from_anywhere(algorithm: str) -> str:
    """The scenario may be written in any folder, so a user's file needs its whole path."""
    if names_file(algorithm):
        algorithm = str(Path(algorithm).absolute())
        if printable_name(algorithm) != algorithm:
            raise ScenarioError(f"a scenario cannot name {printable_name(algorithm)}. Rename it in UTF-8.")
    return algorithm


def comparison(fits: list[Fit]) -> list[str]:
    if not any(row.over_ranks == "mean" for fit in fits[:1] for row in fit.rows):
        return []
    return [
        "The benchmark's times are means over the ranks, and were fitted as such. "
        "emu predict gives the slowest rank's time, which can be longer."
    ]


def error_figures(fit: Fit) -> dict[str, float]:
    errors = np.abs(fit.errors)
    spread = np.expm1(np.quantile(np.abs(np.log1p(fit.errors)), 0.9))
    figures = {
        "median_error": np.median(errors),
        "max_error": errors.max(),
        "spread": max(spread, _LEAST_SPREAD),
    }
    return {key: round(min(float(figure), 1e6), 4) for key, figure in figures.items()}


def residuals(fit: Fit, named: bool = False) -> list[str]:
    return [
        f"{row.call}, "
        * named
        + f"{row.nodes} x {row.ranks_per_node}, {exact_size(row.size)}: measured {show_time(row.seconds)}, "
        f"predicted {show_time(predicted)}, {100 * error:+.1f} %"
        for row, predicted, error in zip(fit.rows, fit.predicted, fit.errors, strict=True)
    ]


def _assumption(selection: Selection, fits: list[Fit]) -> list[str]:
    if not fits:
        return [
            "There are no all-reduce rows: the link is as measured, and the algorithm is only an example."
        ]
    if not selection.assumed:
        return []
    note = f"Assumed {fits[0].algorithm}"
    if len(selection.algorithms) == 1:
        return [f"{note}, as --assume-algorithm says."]
    if len(fits) == 1:
        note += ", the likeliest: the rows name no algorithm, and one node count cannot tell them apart."
    else:
        tried = ", ".join(
            f"{fit.algorithm} {100 * fit.misfit:.0f} %"
            + " on a few rows" * (len(fit.rows) < len(fits[0].rows))
            for fit in fits
        )
        note += f": the rows name no algorithm, and these were tried (typical error: {tried})."
    notes = [f"{note} Libraries switch algorithm with size and scale. Name another with --assume-algorithm."]
    if max(row.nodes for row in selection.rows) == 2:
        notes.append(
            "Two nodes are a weak base: on many, large sizes can take as long or twice as long, depending on "
            "the algorithm that really ran. A run on four nodes would show which."
        )
    return notes


def doubts_about(fit: Fit, rows: list[Timing]) -> list[str]:
    doubts = []
    if left := len(rows) - len(fit.rows):
        doubts.append(f"Left out {left} of {len(rows)} rows, evenly over the sizes, to keep the fit quick.")
    errors, sources = fit.errors, np.array([row.source for row in fit.rows])
    typical = float(np.median(np.abs(errors)))
    if typical > _POOR:
        doubts.append(
            f"The fit is poor: it misses the median row by {100 * typical:.0f} %. "
            "Do the rows mix clusters, or did another algorithm run?"
        )
    for source in dict.fromkeys(sources.tolist()) if len(set(sources)) > 1 else ():
        if abs(bias := float(np.median(errors[sources == source]))) > _POOR:
            doubts.append(
                f"The fit is {100 * abs(bias):.0f} % too {'slow' if bias > 0 else 'fast'} for {source}. "
                "Do the files mix clusters?"
            )
    return doubts
