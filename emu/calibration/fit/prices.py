"""How long critical paths take at any values of a machine's figures, and how that changes with each.

Nothing here knows what a figure stands for. A delay is a product of figures, and a flow lasts as long as the
fullest resource on its route needs. So a fit can try thousands of machines, and ask the timer only to
confirm the best.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from emu.calibration.fit.figures import MESSAGES, Figures
from emu.calibration.fit.paths import SHARPNESS, Path, slowest
from emu.calibration.fit.timings import Timing


class Prices:
    """Of some rows, each with one path or more. A row takes as long as its longest."""

    def __init__(self, figures: Figures, rows: Sequence[Timing], paths: Sequence[Sequence[Path]]) -> None:
        self._figures = figures
        self._row = np.repeat(np.arange(len(rows)), [len(own) for own in paths])
        self._firsts = np.searchsorted(self._row, np.arange(len(rows)))
        every = [(row, path) for row, own in zip(rows, paths, strict=True) for path in own]
        terms = [
            (number, seconds, factors)
            for number, (row, path) in enumerate(every)
            for factors, seconds in (*path.delays.items(), *figures.slow_messages(row, path.flights))
        ]
        self._path = np.array([number for number, _, _ in terms], int)
        self._seconds = np.array([seconds for _, seconds, _ in terms])
        # Each term's figures, filled up with one past the last, which is 1.
        self._factors = np.full((len(terms), 2), len(figures.every))
        for at, (_, _, factors) in enumerate(terms):
            self._factors[at, : len(factors)] = factors
        self._loads = np.array([path.loads for _, path in every])
        self._passes = np.array([figures.passes_powers(row) for row, _ in every])

    def times(self, values: np.ndarray, sharpness: int = SHARPNESS) -> np.ndarray:
        delays, flows, _ = self._parts(values, sharpness)
        return np.maximum.reduceat(self._totals(delays, flows), self._firsts)

    def slopes(self, values: np.ndarray, sharpness: int = SHARPNESS) -> np.ndarray:
        """For each row and figure: the change in the log of the time, over that in the log of the figure."""
        delays, flows, blame = self._parts(values, sharpness)
        totals = self._totals(delays, flows)
        slopes = np.zeros((len(totals), len(values) + 1))
        np.add.at(slopes, (self._path[:, None], self._factors), delays[:, None])
        slopes = slopes[:, :-1] + flows[:, :MESSAGES].sum(axis=(1, 2))[:, None] * self._passes
        slopes += np.tensordot((flows[..., None] * blame).sum(axis=2), self._figures.rate_powers)
        longest = np.lexsort((-totals, self._row))[self._firsts]
        return slopes[longest] / totals[longest, None]

    def _parts(self, values: np.ndarray, sharpness: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The seconds of each delay and of each sampled flow, and each rate's share of a flow's."""
        logs = np.log(values)
        delays = self._seconds * np.append(values, 1)[self._factors].prod(axis=1)
        seconds = self._loads * np.exp(self._figures.rate_powers @ logs)[:, None]
        flows, blame = slowest(seconds, self._figures.on_core, sharpness)
        flows[:, :MESSAGES] *= np.exp(self._passes @ logs)[:, None, None]
        return delays, flows, blame

    def _totals(self, delays: np.ndarray, flows: np.ndarray) -> np.ndarray:
        return np.bincount(self._path, delays, len(flows)) + flows.sum(axis=(1, 2))
