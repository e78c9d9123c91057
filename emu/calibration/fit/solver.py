"""Least squares on the critical paths, in turns with the timer, until the two agree."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np
from scipy.optimize import least_squares

from emu.calibration.fit.paths import SHARPNESS
from emu.calibration.fit.priors import priors_of, weights_of
from emu.calibration.fit.timings import Timing
from emu.calibration.fit.trial import Trial
from emu.calibration.fit.trials import Trials

NOISE = 0.04  # a fit this close needs no table: one would follow the scatter of the measurements
LINE = {"latency", "bandwidth", "network_share", "core_bandwidth", "sync_overhead", "message_overhead"}
_OUTLIER = 0.1  # an error counts by its square up to here, and by its size beyond
_GUESSED = 0.5  # the weight of a row whose algorithm is assumed, beside rows that name theirs
_BLUNT = 4  # a sharpness at which a rate that limits nothing yet can still be felt
_AGREEMENT = 0.002  # between the paths and the timer, in the log of a row's time
_PROGRESS = 0.95  # a round must bring the misfit below this share of the best so far


@dataclass(frozen=True, eq=False)
class Fit:
    trial: Trial
    free: frozenset[str]  # the figures that the rows settled
    rows: list[Timing]
    predicted: np.ndarray
    timed: np.ndarray  # for each row: whether the timer itself gave that, and not the rows beside it

    @property
    def errors(self) -> np.ndarray:
        return self.predicted / [row.seconds for row in self.rows] - 1

    @property
    def misfit(self) -> float:
        """The typical error in the log of the time, with outliers counted less."""
        return float(np.sqrt(np.mean(_softened(np.log1p(self.errors))[0] ** 2)))

    @property
    def scatter(self) -> float:
        """Likewise, in full. One row in twenty may be a stray, but none of the largest size."""
        errors, largest = np.abs(np.log1p(self.errors)), max(row.size for row in self.rows)
        strays = [at for at in np.argsort(-errors)[: len(errors) // 20] if self.rows[at].size < largest]
        return float(np.sqrt(np.mean(np.delete(errors, strays) ** 2)))


class Solver:
    """Moves the logs of the figures that are `free`."""

    def __init__(self, trials: Trials, first: Trial, free: Collection[str]) -> None:
        self._trials, self._first, self._free = trials, first, frozenset(free)
        every, rows = first.figures.every, trials.rows
        self._moved = np.flatnonzero([figure.name in free for figure in every])
        self._priors = priors_of(first.figures)
        self._usual = self._priors.usual[self._moved]
        bounds = np.array([figure[2:] for figure in every])
        # A collective's passes multiply the machine's, and the bounds are for the product.
        bounds[[figure.name.endswith(".passes") for figure in every]] /= first["passes"]
        self._low, self._high = np.log(bounds[self._moved].T / self._usual)
        ranks = np.array([row.ranks for row in rows])
        self._weights = (ranks / ranks.max()) ** weights_of(first.figures).larger
        if any(not (row.call.assumed or row.call.peer) for row in rows):
            self._weights *= np.where([row.call.assumed for row in rows], _GUESSED, 1)
        # Rows of one sweep share their errors, so many of them say little more than a few.
        self._stiffness = sqrt(max(1.0, float(np.sum(self._weights**2)) / 50))
        if self._free <= LINE:  # so few figures need hardly any help
            self._stiffness /= 10

    def run(self, rounds: int, hopeless: float) -> Fit:
        """It spares the timer at a scatter above `hopeless`, since a richer fit will follow."""
        trials, fits = self._trials, list[Fit]()
        # At its very bound, a figure would be slow to leave it.
        x = np.log(self._first.values[self._moved] / self._usual)
        x = self._solve(
            np.clip(np.where(x < self._low - 1, 0, x), self._low + 0.02, self._high - 0.02), _BLUNT
        )
        for _ in range(rounds):
            x = self._solve(x, SHARPNESS)
            trial = replace(self._first, values=self._values(x))
            hoped = Fit(trial, self._free, trials.rows, trials.prices.times(trial.values), trials.timed)
            if hoped.scatter > hopeless and (fits or not trials.is_quick):
                return hoped
            fit = replace(hoped, predicted=trials.time(trial))
            stalled = any(fit.misfit > _PROGRESS * earlier.misfit for earlier in fits)
            fits.append(fit)
            apart = np.sqrt(np.mean(np.log(hoped.predicted / fit.predicted) ** 2))
            if stalled or apart < max(_AGREEMENT, fit.misfit / 2):
                break
        return min(fits, key=lambda fit: fit.misfit)

    def _solve(self, x: np.ndarray, sharpness: int) -> np.ndarray:
        if not len(x):
            return x
        bounds, options = (self._low, self._high), {"max_nfev": 30, "ftol": 1e-3, "args": (sharpness,)}
        return least_squares(self._residuals, x, self._slopes, bounds, **options).x

    def _values(self, x: np.ndarray) -> np.ndarray:
        values = self._first.values.copy()
        values[self._moved] = self._usual * np.exp(x)
        return values

    def _errors(self, x: np.ndarray, sharpness: int) -> np.ndarray:
        return np.log(self._trials.prices.times(self._values(x), sharpness) / self._trials.measured)

    def _residuals(self, x: np.ndarray, sharpness: int) -> np.ndarray:
        _, firm, yielding = self._priors
        priors = np.concatenate((firm[:, self._moved] @ x, _softened(yielding[:, self._moved] @ x)[0]))
        return np.concatenate(
            (self._weights * _softened(self._errors(x, sharpness))[0], self._stiffness * priors)
        )

    def _slopes(self, x: np.ndarray, sharpness: int) -> np.ndarray:
        firm, yielding = (matrix[:, self._moved] for matrix in self._priors[1:])
        rows = self._trials.prices.slopes(self._values(x), sharpness)[:, self._moved]
        rows *= (self._weights * _softened(self._errors(x, sharpness))[1])[:, None]
        priors = np.concatenate((firm, yielding * _softened(yielding @ x)[1][:, None]))
        return np.concatenate((rows, self._stiffness * priors))


def _softened(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values whose squares are the pseudo-Huber loss, and their slopes."""
    root = np.sqrt(1 + (errors / _OUTLIER) ** 2)
    factor = np.sqrt(2 / (1 + root))
    return errors * factor, 1 / (root * factor)
