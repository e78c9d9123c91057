"""What is likely before any row is seen: each figure stays near its start unless the rows speak against it.

A weight is what a factor of e costs, beside an error of one in the log of a row's time. The weights were
chosen so that small shapes predict larger ones: see docs/studies/calibration.md.
"""

from __future__ import annotations

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from emu.calibration.fit.figures import NOTHING, Figure, Figures


class Weights(NamedTuple):
    """The defaults are for CPUs."""

    network: float = 0.01  # a NIC's rate, or its share
    rate: float = 0.01  # a link's or a memory's in the node, or its share
    core: float = 0.15  # a core's rates, and the passes
    call: float = 0.02  # call_overhead
    step: float = 0.06  # the delays of a message between nodes
    sync: float = 0.04  # and of one inside a node
    each: float = 0.3  # those of each further message or copy
    together: float = 0.02  # between how far one delay has moved, and all of them
    call_factor: float = 0.05  # a collective's own
    sync_factor: float = 0.6
    latency_factor: float = 0.8
    one_node_factor: float = 0.1
    passes: float = 0.03  # the height of a collective's table
    smooth_passes: float = 0.16  # its slope and its bend
    message_time: float = 0.03
    smooth_message_time: float = 0.04
    larger: float = 0.5  # a row counts by this power of its ranks, since predictions are wanted for more


ON_CPUS = Weights()
ON_GPUS = Weights(
    call=0.1, sync=0.3, each=0.04, latency_factor=0.3, passes=0.25, smooth_passes=0.08, larger=0.25
)
FACTORS = ("call_factor", "sync_factor", "latency_factor", "one_node_factor")
_KINDS = {
    **dict.fromkeys(("bandwidth", "network_share"), "network"),
    **dict.fromkeys(("core_bandwidth", "cache_bandwidth", "passes"), "core"),
    **dict.fromkeys(("latency", "handshake", "message_overhead"), "step"),
    **dict.fromkeys(("message_gap", "copy_overhead"), "each"),
    "call_overhead": "call",
    "sync_overhead": "sync",
}
_LONGEST_PASSES = 0.1  # a GPU's kernels stream long vectors in one pass, so what slows those is a rate
_SEEN_RATE = 0.12  # for a bandwidth that starts from the best that the rows show
_MEASURED = 0.05  # of the weights on the table of slow messages, where rows measure it directly
_NEIGHBOURS = 0.1  # between how far two neighbouring levels' sync_overhead have moved
_RIVALS = 0.06, 0.06  # the height and the slope of one algorithm's passes over its collective's
# nccl-tests does not wait between calls. Where data flows one way, they overlap and hide each step's delay.
_CAN_OVERLAP, _OVERLAP = set(product(("broadcast", "reduce"), ("sync_factor", "latency_factor"))), 0.01
_SMALL_DELAY = 1e-7  # what is likely of a delay that the software does not have


class Priors(NamedTuple):
    """A row of either matrix, times the logs of the figures over their `usual` values, is a residual."""

    usual: np.ndarray
    firm: np.ndarray  # costs that grow with the square of a move
    yielding: np.ndarray  # costs that give way to clear evidence


def weights_of(figures: Figures) -> Weights:
    return ON_GPUS if figures.description.has_gpu_library else ON_CPUS


def priors_of(figures: Figures) -> Priors:
    unit, at, on_gpus = np.eye(len(figures.every)), figures.at, figures.description.has_gpu_library
    weights = weights_of(figures)
    firm = [_weight(figure, weights, on_gpus) * unit[at[figure.name]] for figure in figures.own]
    delays = np.concatenate([unit[at[figure.name]] for figure in figures.delays])
    firm.append(weights.together * (delays - delays.mean(axis=0)))
    firm += [_NEIGHBOURS * (unit[at[outer]] - unit[at[inner]]) for outer, inner in pairwise(figures.syncs)]
    doubt = _MEASURED if figures.has_ping_pongs else 1
    of_table = np.array([weights.message_time, *[weights.smooth_message_time] * 2]) * doubt
    firm += _smooth(unit[at["message_time"]], tuple(of_table))
    if figures.description.name is None:
        firm.append(_SEEN_RATE * unit[at["bandwidth"]])
    yielding = [unit[:0]]
    for name in figures.collectives:
        passes = unit[at[figures.passes_of(name)]]
        firm += _smooth(passes, (weights.passes, *[weights.smooth_passes] * 2))
        if on_gpus:
            firm.append(_LONGEST_PASSES * passes[-2:])
        for algorithm in figures.rivals[name]:
            firm += _smooth(unit[at[figures.passes_of(name, algorithm)]] - passes, _RIVALS)
        for key in FACTORS:
            weight = _OVERLAP if on_gpus and (name, key) in _CAN_OVERLAP else getattr(weights, key)
            yielding.append(weight * unit[at[f"{name}.{key}"]])
    usual = [_SMALL_DELAY if figure.start == NOTHING else figure.start for figure in figures.every]
    return Priors(np.array(usual), np.concatenate(firm), np.concatenate(yielding))


def _weight(figure: Figure, weights: Weights, on_gpus: bool) -> float:
    if on_gpus and figure.key == "memory_bandwidth":
        return weights.core
    return getattr(weights, _KINDS.get(figure.key, "rate"))


def _smooth(table: np.ndarray, weights: tuple[float, ...]) -> list[np.ndarray]:
    """The costs of its height, its slope and so on."""
    return [weight * np.diff(table, order, axis=0) for order, weight in enumerate(weights)]
