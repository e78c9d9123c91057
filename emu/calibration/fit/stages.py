"""Fits the fewest figures that leave only noise, and names those that the rows did not pin down."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from emu.calibration.fit.description import Description
from emu.calibration.fit.figures import Figure, Figures
from emu.calibration.fit.priors import FACTORS
from emu.calibration.fit.sampling import sweeps_of
from emu.calibration.fit.solver import LINE, NOISE, Fit, Solver
from emu.calibration.fit.timings import BULK, Timing
from emu.calibration.fit.trial import Trial
from emu.calibration.fit.trials import THOROUGH, Trials

_PACKET = 1500
_RATE_SHOWS = 0.25  # the bytes must make up this share of some row's time, or the sweep is too short
_UNSEEN = 0.03  # a figure that makes up less than this share of every row's time is not pinned down
_SLIGHT = 0.02  # a change in the times for which the timer is not asked again
_OF_A_STEP = ("sync_overhead", "sync_factor", "latency", "handshake", "latency_factor", "message_overhead")
_ROUNDS, _ROUGH_ROUNDS = 5, 2


def fit(
    rows: list[Timing],
    description: Description,
    table: bool,
    progress: Callable[[str], None],
    effort: int = THOROUGH,
) -> Fit:
    figures = Figures(description, rows)
    trial = Trial.first(figures)
    trials = Trials(rows, trial, progress, effort)
    *simpler, richest = _stages(figures, table)
    rounds = _ROUNDS if effort == THOROUGH else _ROUGH_ROUNDS
    for free in simpler:
        found = Solver(trials, trial, free).run(rounds, 2 * NOISE)
        if found.scatter <= NOISE:
            return _with_held(found, trials)
        trial = found.trial
    return _with_held(Solver(trials, trial, richest).run(rounds, np.inf), trials)


def _stages(figures: Figures, table: bool) -> list[set[str]]:
    """What is free in each: a plain cluster's line, the machine's own figures, and each collective's too."""
    rows = figures.rows
    own = {figure.name for figure in figures.own if _can_show(figure, figures)}
    richer = (*FACTORS, "passes", "message_time") if table else FACTORS
    software = {
        figure.name for figure in figures.every if figure.key in richer and _can_show(figure, figures)
    }
    if "bandwidth" not in own and "network_share" not in own:
        software.discard("message_time")
    richest = (own | software) - ({"passes"} if table else set())  # which the tables then multiply
    if figures.description.has_library:
        return [own, richest]
    line = set(LINE)
    if not any(row.nodes == 1 or row.call.peer for row in rows):  # nothing tells the node from the link
        line -= {"core_bandwidth", "sync_overhead"}
    if not any(row.call.streamed for row in rows):
        line.remove("message_overhead")
    return [own & line, own, richest]


def _can_show(figure: Figure, figures: Figures) -> bool:
    rows = figures.rows
    if figure.low == figure.high:
        return False
    if figure.name in ("bandwidth", "network_share"):
        return shows_a_rate([row for row in rows if row.nodes > 1])
    is_plain = figures.description.name is None and not figures.description.has_library
    is_open = is_plain and not any(row.nodes == 1 or row.call.peer for row in rows)
    if is_open and figure.key in ("passes", "core_bandwidth", "memory_bandwidth"):
        return False  # nothing tells the node from the link
    if figure.key.endswith(("bandwidth", "share")) or figure.key == "passes":
        return shows_a_rate(rows)
    if figure.key == "call_overhead":
        return bool(figures.collectives) or figures.description.has_library
    if figure.key == "call_factor":
        return figures.description.value("call_overhead") > 0
    if figure.key == "one_node_factor":  # it shows only beside the collective's rows on several nodes
        name = figure.name.partition(".")[0]
        return len({row.nodes == 1 for row in rows if row.call.collective == name and not row.call.peer}) == 2
    if figure.key in _OF_A_STEP and figures.description.has_gpu_library:
        # In one node's one sweep of each collective, nothing tells a kernel's steps from its launch.
        return len({(row.shape, row.call.parameters) for row in rows}) > 1 or rows[0].nodes > 1
    return True


def shows_a_rate(rows: list[Timing]) -> bool:
    """Whether, in some sweep, the bytes make up a fair share of the largest size's time."""
    for *smaller, largest in sweeps_of(rows):
        if not smaller and largest.size >= BULK:  # then only the size itself can be judged
            return True
        # Inside one packet, a time that grows shows the library's protocols and not the link.
        if smaller and largest.size > _PACKET:
            quickest = min(smaller, key=lambda row: row.seconds)
            slope = (largest.seconds - quickest.seconds) / (largest.size - quickest.size)
            if slope * largest.size > largest.seconds * (_RATE_SHOWS if largest.size >= BULK else 0.5):
                return True
    return False


def _with_held(found: Fit, trials: Trials) -> Fit:
    """A figure that no row feels goes back to where it started, unless the rows were too fast for that."""
    trial, figures = found.trial, found.trial.figures
    felt = np.abs(trials.prices.slopes(trial.values)).max(axis=0)
    unseen = [figure for at, figure in enumerate(figures.own) if felt[at] < _UNSEEN]
    for figure in unseen:
        if figure in figures.rates:
            trial = trial.changed(figure.name, max(trial[figure.name], figure.start))
        elif felt[figures.at[figure.name]] * figure.start / trial[figure.name] < _UNSEEN:
            trial = trial.changed(figure.name, figure.start)
    links = {figure.name for figure in unseen if figure.key == "link_bandwidth"} - {"gpu.link_bandwidth"}
    trial = replace(trial, unlimited=frozenset(name for name in links if not figures.description.value(name)))
    change = trials.prices.times(trial.values) / trials.prices.times(found.trial.values)
    predicted = found.predicted * change if np.allclose(change, 1, atol=_SLIGHT) else trials.time(trial)
    return replace(
        found, trial=trial, free=found.free - {figure.name for figure in unseen}, predicted=predicted
    )
