"""Fits a packing to a tensor of finite size, for which a tree's latency counts as well as its rate.

A tree must take in its last byte one round trip before the end. In a call of T seconds it therefore
carries rate * (T - round trip): the same linear program, with deep trees worth less than shallow ones.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from emu.search.trees.overlay import Overlay, Tree
from emu.search.trees.shares import Deadline, Packing, share
from emu.search.trees.spanning import shallow_pair

_ROUNDS = 6
_NEGLIGIBLE = 0.002  # of the tensor: trees that carry less than this together are not worth their messages


def quickest(
    overlay: Overlay, best: Packing, size: float, most: int, seed: int, deadline: Deadline
) -> tuple[Packing, np.ndarray]:
    """A packing that moves `size` bytes no later than `best`, and for how long each tree takes in data."""
    random = np.random.default_rng([seed, 6])
    trip = cache(lambda tree: sum(tree.heights(overlay.latency)))

    def trips(trees: list[Tree]) -> np.ndarray:
        return np.array([trip(tree) for tree in trees])

    def finish(packing: Packing) -> float:
        order = np.argsort(trips(packing.trees))
        rates, delays = packing.rates[order], trips(packing.trees)[order]
        return float(np.min((size + np.cumsum(rates * delays)) / np.cumsum(rates)))

    def worth(trees: list[Tree]) -> np.ndarray:
        return 1 - trips(trees) / seconds + 1e-6  # above the solver's tolerance, even for one byte

    seconds = finish(best)
    if trips(best.trees).max() > 0.01 * seconds:
        free = np.where(overlay.usable, 0, np.inf)
        pool = best.trees + [
            shallow_pair(overlay, free, root, overlay.latency) for root in range(overlay.size)
        ]
        for _ in range(_ROUNDS):
            pool = list(dict.fromkeys(pool))
            latest, price = share(overlay, pool, worth)
            while (extra := len(latest.trees) - most) > 0:
                latest, price = share(overlay, latest.trees[: most + extra // 2], worth)
            if finish(latest) < seconds:
                best, seconds = latest, finish(latest)
            if deadline.passed():
                break
            cost, length = overlay.cost(price), overlay.latency / seconds / overlay.size
            for root in random.integers(overlay.size, size=20 + len(latest.trees)).tolist():
                varied = cost * random.uniform(0.9, 1.1, cost.shape)
                pool.append(shallow_pair(overlay, varied, root, length * 10 ** random.uniform(-0.5, 1.5)))
            pool.sort(key=lambda tree: price @ overlay.usage(tree) + trip(tree) / seconds)
            pool = latest.trees + pool[: 2 * len(latest.trees) + 50]

    spans = np.maximum(seconds * (1 + 1e-12) - trips(best.trees), 0)
    carried = best.rates * spans
    order = np.argsort(carried, kind="stable")
    kept = order[np.cumsum(carried[order]) > _NEGLIGIBLE * carried.sum()][::-1]
    return Packing([best.trees[at] for at in kept], best.rates[kept]), spans[kept]
