"""What a user should know of a fit: the figures that it did not pin down, and signs of a wrong start."""

from __future__ import annotations

import numpy as np

from emu.calibration.fit.figures import NOTHING
from emu.calibration.fit.solver import Fit
from emu.calibration.fit.stages import shows_a_rate
from emu.calibration.fit.timings import BULK, Timing
from emu.common.units import show_size

_POOR = 0.2
_OVERLAPPED = 0.3  # a latency_factor below this is more than any protocol saves


def held_figures(fit: Fit) -> list[str]:
    """Those that could have been fitted, and were not."""
    figures, trial = fit.trial.figures, fit.trial
    movable = [figure.name for figure in figures.own if figure.low < figure.high]
    held = [name for name in movable if name not in (*fit.free, *trial.unlimited) and trial[name] > NOTHING]
    held = [
        name for name in held if name != "passes" or not any(each.endswith(".passes") for each in fit.free)
    ]
    across = [row for row in fit.rows if row.nodes > 1]
    if any(row.size < BULK and not row.call.streamed for row in across):
        # These show the sum of a step's delays, whichever of them the fit has given it to.
        held = [name for name in held if name != "latency"]
    if figures.description.name is not None:
        return held
    if shows_a_rate(across):  # it started from what the rows carried, even if something else limits them
        held = [name for name in held if name != "bandwidth"]
    # Logs show what a node's NICs carry together, and not how many there are.
    each = {row.ranks_per_node for row in across if not row.call.peer}
    guessed = len(each) == 1 and each != {1}
    return [*held, "nics"] if guessed else held


def remarks_on(fit: Fit) -> list[str]:
    notes = []
    if any(row.over_ranks == "mean" for row in fit.rows):
        notes.append(
            "The benchmark's times are means over the ranks, and were fitted as such. "
            "emu predict gives the slowest rank's time, which can be longer."
        )
    if not fit.timed.all():
        notes.append(
            f"To keep the fit quick, the timer saw {fit.timed.sum()} of the {len(fit.rows)} rows. "
            "The others were estimated from the sizes on either side."
        )
    if held := [name for name in held_figures(fit) if name != "nics"]:
        listed = ", ".join(f"{name} at {fit.trial.written(name)}" for name in held)
        notes.append(f"The rows do not pin these down, so they are held: {listed}.")
    return notes


def doubts_about(fit: Fit, rows: list[Timing]) -> list[str]:
    """`rows` are all that it was given."""
    doubts = [*_too_narrow(fit), *_poor(fit), *_too_fast(fit), *_overlapped(fit)]
    if left := len(rows) - len(fit.rows):
        doubts.append(f"Left out {left} of {len(rows)} rows, whose schedules are too large to time them all.")
    return doubts


def _too_narrow(fit: Fit) -> list[str]:
    sizes, held, doubts = [row.size for row in fit.rows if row.nodes > 1], held_figures(fit), []
    if sizes and "bandwidth" in held:
        doubts.append(
            f"The rows, up to {show_size(max(sizes))}, do not show the bandwidth: it is held at "
            f"{fit.trial.written('bandwidth')}. Measure larger sizes too, or set cluster.bandwidth."
        )
    if sizes and min(sizes) >= BULK and "latency" in held and fit.trial.figures.description.name is None:
        doubts.append(
            f"The rows, from {show_size(min(sizes))} up, do not show the latency: it is held at "
            f"{fit.trial.written('latency')}. Measure smaller sizes too."
        )
    return doubts


def _poor(fit: Fit) -> list[str]:
    errors, sources, doubts = fit.errors, np.array([row.source for row in fit.rows]), []
    if (typical := float(np.median(np.abs(errors)))) > _POOR:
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


def _too_fast(fit: Fit) -> list[str]:
    """Where the fit would have liked a rate above the stated one."""
    trial, caps = fit.trial, fit.trial.figures.description.caps
    shares = {"bandwidth": "network_share", "gpu.link_bandwidth": "link_share"}
    reached = [name for name in caps if name in fit.free and trial.written(name) == caps[name]]
    reached += [name for name, share in shares.items() if share in fit.free and trial[share] > 0.99]
    largest = {(row.shape, row.call): error for row, error in zip(fit.rows, fit.errors, strict=True)}
    slow = np.array(list(largest.values())) > _POOR
    if not (trial.figures.description.name and reached and slow.mean() >= 0.25):
        return []
    listed = ", ".join(f"{name} = {caps[name]}" for name in reached)
    return [
        f"In {slow.sum()} of {len(slow)} sweeps the largest size is clearly faster than the fit, which may "
        f"not pass these stated rates: {listed}. Are they, and the number of NICs, right?"
    ]


def _overlapped(fit: Fit) -> list[str]:
    return [
        f"The {name} rows hardly feel the latency. A benchmark that does not wait between calls lets them "
        "overlap, so predictions are for calls that follow one another. One call alone takes longer."
        for name in fit.trial.figures.collectives
        if fit.trial[f"{name}.latency_factor"] < _OVERLAPPED
    ]
