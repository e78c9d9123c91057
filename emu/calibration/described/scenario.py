"""Writes the fit of a described machine down as a scenario, with what it rests on."""

from __future__ import annotations

from collections import Counter
from math import log
from typing import Any

import numpy as np

from emu.calibration.described.model import FittedMachine
from emu.calibration.described.rows import Rows
from emu.calibration.model import exact_size
from emu.calibration.readers.measurements import Reading
from emu.calibration.scenario import (
    EXAMPLE_SIZE,
    PER_DOUBLING_ASSUMED,
    PER_DOUBLING_FORCED,
    Calibration,
    comparison,
    doubts_about,
    error_figures,
    from_anywhere,
    residuals,
)
from emu.calibration.selection import Call, Timing
from emu.calibration.solver import Fit
from emu.calibration.trust import LEANED_ON, fingerprint
from emu.common.textfiles import printable_name
from emu.scenario.cluster import ClusterSettings
from emu.schedule.collectives import COLLECTIVES

_TOO_FAST = 0.2  # rows that a stated rate holds back by this much cast doubt on the description
_OVERLAPPED = 0.3  # a latency_factor below this is more than any protocol saves


def describe_machine(
    sources: list[str], rows: Rows, fit: Fit[FittedMachine], reading: Reading
) -> Calibration:
    model, figures = fit.model, fit.model.figures
    calls = [row for row in fit.rows if not row.call.peer]
    layouts, sizes = [row[:2] for row in calls or fit.rows], [max(row.size, 1) for row in calls or fit.rows]
    nodes, ranks_per_node = max(layouts)
    cluster = {"nodes": nodes, "ranks_per_node": ranks_per_node, **model.cluster()}
    tables = {name: _table(name, calls) for name in COLLECTIVES if name in figures.collectives}
    held = [f.name for f in figures.rates + figures.delays if f.name not in (*fit.free, *model.absent)]
    warnings = [*reading.warnings, *doubts_about(fit, rows.timings), *_too_fast(fit), *_overlapped(model)]
    notes = [*rows.notes, *comparison([fit]), *_held_note(model, held), *warnings]
    assumed, dtypes = any(row.call.assumed for row in calls), {row.call.dtype for row in calls}
    record = {
        "sources": [printable_name(source) for source in sources],
        "machine": printable_name(figures.description.name),
        "algorithms": {
            name: sorted({row.call.found().label for row in calls if row.call.collective == name})
            for name in tables
        },
        "algorithm_assumed": assumed,
        **({"dtype": dtypes.pop()} if len(dtypes) == 1 else {}),
        "nodes": sorted({nodes for nodes, _ in layouts}),
        "ranks_per_node": sorted({each for _, each in layouts}),
        "sizes": [exact_size(min(sizes)), exact_size(max(sizes))],
        **error_figures(fit),
        "spread_per_doubling": PER_DOUBLING_ASSUMED if assumed else PER_DOUBLING_FORCED,
        "migrated": {},
        "fingerprint": fingerprint(ClusterSettings.read(cluster, "cluster"), described=True),
        "held": sorted(held),
        "notes": [printable_name(note) for note in dict.fromkeys(notes)],
        "residuals": residuals(fit, named=True),
        "held_at": {key: cluster[key] for key in LEANED_ON if key in held},
    }
    scenario = {"cluster": cluster, **(tables or {"allreduce": {}}), "calibration": record}
    return Calibration(scenario, [printable_name(warning) for warning in warnings])


def _table(collective: str, rows: list[Timing]) -> dict[str, Any]:
    """With the library's own choice if that was measured, or else the algorithm with the most rows."""
    rows = [row for row in rows if row.call.collective == collective]
    counts = Counter(row.call for row in rows)
    call: Call = max(counts, key=lambda call: (call.assumed, counts[call]))
    table: dict[str, Any] = {"algorithm": call._replace(algorithm=from_anywhere(call.algorithm)).written()}
    if collective != "barrier":
        size = min(
            (row.size for row in rows if row.call == call),
            key=lambda size: abs(log((size + 1) / EXAMPLE_SIZE)),
        )
        table |= {"size": exact_size(size), "dtype": call.dtype}
    return table | ({"op": call.op} if COLLECTIVES[collective].reduces and collective != "barrier" else {})


def _held_note(model: FittedMachine, held: list[str]) -> list[str]:
    listed = ", ".join(f"{name} at {model.written(name)}" for name in held)
    return [f"No row's time depends much on these, so they are held: {listed}."] * bool(held)


def _too_fast(fit: Fit[FittedMachine]) -> list[str]:
    """Where the fit would have liked a rate above the stated one."""
    caps = fit.model.figures.description.caps
    reached = [name for name in caps if name in fit.free and fit.model.written(name) == caps[name]]
    largest = {(*row[:2], row.call): error for row, error in zip(fit.rows, fit.errors, strict=True)}
    slow = np.array(list(largest.values())) > _TOO_FAST
    if not (reached and slow.mean() >= 0.25):
        return []
    listed = ", ".join(f"{name} = {caps[name]}" for name in reached)
    return [
        f"In {slow.sum()} of {len(slow)} sweeps the largest size is clearly faster than the fit, which may "
        f"not pass these stated rates: {listed}. Are they, and the number of NICs, right?"
    ]


def _overlapped(model: FittedMachine) -> list[str]:
    return [
        f"The {name} rows hardly feel the latency. A benchmark that does not wait between calls lets them "
        "overlap, so predictions are for calls that follow one another. One call alone takes longer."
        for name in model.figures.collectives
        if model[f"{name}.latency_factor"] < _OVERLAPPED
    ]
