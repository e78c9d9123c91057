"""What is likely before any row is seen: each figure stays near its start unless the rows speak against it.

A weight is what a factor of e costs, beside an error of one in the log of a row's time.
"""

from __future__ import annotations

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from emu.calibration.fit.figures import NOTHING, Figures

_LOOSE = 0.01  # for a rate, and whatever else differs widely among machines
_OWN = {
    **dict.fromkeys(("latency", "sync_overhead", "handshake"), 0.04),
    **dict.fromkeys(("message_overhead", "message_gap", "copy_overhead"), 0.04),
    **dict.fromkeys(("core_bandwidth", "cache_bandwidth", "passes"), 0.15),
    "call_overhead": 0.02,
}
_OWN_ON_GPUS = _OWN | {
    "latency": 0.1,
    "handshake": 0.1,
    "sync_overhead": 0.15,
    "message_overhead": 0.1,
    "memory_bandwidth": 0.15,
}
_LONGEST_PASSES = 0.1
_SEEN_RATE = 0.05  # for a bandwidth that starts from the best that the rows show
_NEIGHBOURS = 0.1  # between how far two neighbouring levels' sync_overhead have moved
FACTORS = {"call_factor": 0.05, "sync_factor": 0.2, "latency_factor": 0.3, "one_node_factor": 0.2}
_PASSES, _MESSAGE_TIME = (0.03, 0.08, 0.08), (0.05, 0.1, 0.1)  # a table's height, its slope and its bend
_RIVALS = 0.06, 0.06  # likewise, of one algorithm's passes over its collective's
# nccl-tests does not wait between calls. Where data flows one way, they overlap and hide each step's delay.
_CAN_OVERLAP = set(product(("broadcast", "reduce"), ("sync_factor", "latency_factor")))
_SMALL_DELAY = 1e-7  # what is likely of a delay that the software does not have


class Priors(NamedTuple):
    """A row of either matrix, times the logs of the figures over their `usual` values, is a residual."""

    usual: np.ndarray
    firm: np.ndarray  # costs that grow with the square of a move
    yielding: np.ndarray  # costs that give way to clear evidence


def priors_of(figures: Figures) -> Priors:
    unit, at, on_gpus = np.eye(len(figures.every)), figures.at, figures.description.has_gpus
    own = _OWN_ON_GPUS if on_gpus else _OWN
    firm = [own.get(figure.key, _LOOSE) * unit[at[figure.name]] for figure in figures.own]
    firm += [_NEIGHBOURS * (unit[at[outer]] - unit[at[inner]]) for outer, inner in pairwise(figures.syncs)]
    firm += _smooth(unit[at["message_time"]], _MESSAGE_TIME)
    if figures.description.name is None:
        firm.append(_SEEN_RATE * unit[at["bandwidth"]])
    yielding = [unit[:0]]
    for name in figures.collectives:
        passes = unit[at[figures.passes_of(name)]]
        firm += _smooth(passes, _PASSES)
        if on_gpus:  # their kernels stream long vectors in one pass, so what slows those is a rate
            firm.append(_LONGEST_PASSES * passes[-2:])
        for algorithm in figures.rivals[name]:
            firm += _smooth(unit[at[figures.passes_of(name, algorithm)]] - passes, _RIVALS)
        for key, weight in FACTORS.items():
            yielding.append(
                unit[at[f"{name}.{key}"]] * (_LOOSE if on_gpus and (name, key) in _CAN_OVERLAP else weight)
            )
    usual = [_SMALL_DELAY if figure.start == NOTHING else figure.start for figure in figures.every]
    return Priors(np.array(usual), np.concatenate(firm), np.concatenate(yielding))


def _smooth(table: np.ndarray, weights: tuple[float, ...]) -> list[np.ndarray]:
    return [weight * np.diff(table, order, axis=0) for order, weight in enumerate(weights)]
