"""Where the logs leave the machine, the library or the algorithm open: fits each guess, keeps the best."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from emu.calibration.fit.rows import Options, Rows, is_silent, rows_of
from emu.calibration.fit.solver import LINE, NOISE, Fit
from emu.calibration.fit.stages import fit
from emu.calibration.fit.suggestions import Guess
from emu.calibration.fit.trials import ROUGH
from emu.calibration.readers.measurements import Reading
from emu.errors import CapacityError

_HOPELESS = 0.15


class Attempt(NamedTuple):
    guess: Guess
    rows: Rows
    fit: Fit


def best_of(
    guesses: list[Guess], reading: Reading, options: Options, table: bool, progress: Callable[[str], None]
) -> Attempt:
    """`guesses` begins with the likeliest. The notes of the result say what was assumed."""
    tried: list[Attempt] = []
    several = len({(row.nodes, row.ranks_per_node) for row in reading.rows}) > 1
    for guess in guesses if len(guesses) > 1 else ():
        # On one shape a table can make any guess fit, so a closer fit would prove nothing.
        if tried and not several and tried[0].fit.misfit < _HOPELESS:
            break
        rows = rows_of(reading, guess.description, guess.assumed, options)
        try:
            tried.append(Attempt(guess, rows, fit(rows.timings, guess.description, table, progress, ROUGH)))
        except CapacityError:
            if not tried:
                raise
    guess = _best(tried).guess if tried else guesses[0]
    rows = rows_of(reading, guess.description, guess.assumed, options)
    rows.notes[:0] = _assumptions(guess, tried, reading, options)
    return Attempt(guess, rows, fit(rows.timings, guess.description, table, progress))


def _is_a_line(attempt: Attempt) -> bool:
    """A plain cluster whose latency and bandwidth leave only noise needs no library to explain it."""
    return (
        not attempt.guess.description.has_library
        and attempt.fit.free <= LINE
        and attempt.fit.scatter <= NOISE
    )


def _best(tried: list[Attempt]) -> Attempt:
    complete = [each for each in tried if len(each.fit.rows) == max(len(other.fit.rows) for other in tried)]
    best, *others = list(filter(_is_a_line, complete)) or complete
    for rival in others:
        if rival.fit.misfit < rival.guess.must_reach * best.fit.misfit:
            best = rival
    return best


def _assumptions(guess: Guess, tried: list[Attempt], reading: Reading, options: Options) -> list[str]:
    description, notes = guess.description, []
    if any(map(is_silent, reading.rows)):
        note = f"Assumed {guess.assumed} where the rows name no algorithm"
        if options.assume_algorithm:
            notes.append(f"{note}, as --assume-algorithm says.")
        elif len(tried) > 1:
            misfits = ", ".join(f"{each.guess.assumed} {100 * each.fit.misfit:.0f} %" for each in tried)
            note += f", after trying these (typical error: {misfits})"
            notes.append(f"{note}. Name another with --assume-algorithm.")
        else:
            notes.append(f"{note}. Name another with --assume-algorithm.")
    elif options.assume_algorithm and guess.assumed != description.library:
        notes.append("--assume-algorithm only supplies what rows lack, and these all name their algorithm.")
    if description.name is None:
        node = "one memory and one NIC"
        if description.has_gpus:
            node = "a GPU for each rank, all on one switch and each with a NIC of its own"
        software = f", under {description.library}" if description.has_library else ""
        notes.append(
            f"Took a node for {node}{software}. Describe it with --machine to change its ranks safely."
        )
    return notes
