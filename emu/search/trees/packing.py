"""The packing of trees with the highest rate, by column generation.

A linear program shares the links among the trees found so far, and puts a price on each link. The
cheapest tree at those prices either improves the packing or proves it optimal.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np

from emu.search.trees.overlay import Overlay, Tree
from emu.search.trees.shares import Deadline, Packing, share
from emu.search.trees.spanning import centred, cheapest_pair, prim, shallow_pair

_EXACT = 1 - 1e-8
_ROUNDS = 200
_THINNINGS = 6  # rounds that go on after the packing has outgrown its limit on trees
_DEPTH_COST = 0.05  # of each hop from the root, against the price of an average edge


class Optimum(NamedTuple):
    packing: Packing
    ceiling: float  # no packing has a higher rate, with any number of trees
    price: np.ndarray  # of each link: the proof of that


def optimum(overlay: Overlay, most: int, seed: int, deadline: Deadline) -> Optimum:
    """The packing reaches the ceiling, unless that takes more than `most` trees."""
    random = np.random.default_rng([seed, 4])
    pool = balance(overlay, min(most, 4 * overlay.size), deadline)
    latest, price = share(overlay, pool)
    best, ceiling, centre = latest, inf, price
    for guess in _likely_prices(overlay):
        if (bound := _bound(overlay, guess)[0]) < ceiling:
            ceiling, centre = bound, guess * bound / (guess @ overlay.capacity)
    thinnings = 0
    for _ in range(_ROUNDS):
        # The program's prices leap about, so trees are also sought on the way to the best prices so far.
        found = []
        for weight in (0.0, 0.5, 0.9):
            mixed = weight * centre + (1 - weight) * price
            bound, tree = _bound(overlay, mixed)
            found.append(tree)
            if bound < ceiling:
                ceiling, centre = bound, mixed * bound / (mixed @ overlay.capacity)
        if best.rate >= ceiling * _EXACT or thinnings == _THINNINGS or deadline.passed():
            break
        shallow = _shallow_trees(overlay, latest, (centre + price) / 2, random)
        gains = [tree for tree in shallow if price @ overlay.usage(tree) < _EXACT]
        spares = sorted(pool, key=lambda tree: price @ overlay.usage(tree))[: 2 * len(latest.trees) + 50]
        pool = list(dict.fromkeys(latest.trees + spares + gains + found * (len(gains) < 3)))
        latest, price = share(overlay, pool)
        thinnings += len(latest.trees) > most
        while (extra := len(latest.trees) - most) > 0:  # drop the slowest, a part at a time
            pool = latest.trees[: most + extra // 2]
            latest, price = share(overlay, pool)
        best = max(latest, best, key=lambda packing: packing.rate)
    return Optimum(best, max(ceiling, best.rate), centre)


def _likely_prices(overlay: Overlay) -> Iterator[np.ndarray]:
    """Most networks are limited by all their links together, or by those into or out of one vertex."""
    yield np.ones(len(overlay.capacity))
    every = np.arange(overlay.size)
    for way in (1, -1):
        cuts = [overlay.crossings(*(every, np.full_like(every, vertex))[::way]) > 0 for vertex in every]
        yield min(cuts, key=lambda cut: cut @ overlay.capacity).astype(float)


def _bound(overlay: Overlay, price: np.ndarray) -> tuple[float, Tree]:
    """The cheapest tree, and how many of it the whole network is worth: no packing has a higher rate."""
    cost = overlay.cost(price)
    tree = centred(prim(cost, 0), overlay.length) if overlay.symmetric else cheapest_pair(cost)
    paid = price @ overlay.usage(tree)
    return (float(price @ overlay.capacity / paid) if paid > 0 else inf), tree


def _shallow_trees(
    overlay: Overlay, best: Packing, price: np.ndarray, random: np.random.Generator
) -> list[Tree]:
    """Nearly cheapest trees, which between them spread over the links that have room."""
    load = sum(rate * overlay.usage(tree) for tree, rate in zip(best.trees, best.rates, strict=True))
    trees = []
    for root in random.integers(overlay.size, size=10 + len(best.trees) // 2).tolist():
        crowding = (load / overlay.capacity) ** 4 / overlay.capacity
        crowding *= best.rate / (crowding @ overlay.capacity)
        mixed = price * random.uniform(0.97, 1.03, len(price)) + 0.1 * crowding
        trees.append(_shallow(overlay, mixed, root, 10 ** random.uniform(-2, 0) / overlay.size))
        load = load + overlay.usage(trees[-1]) * best.rate / (10 + 4 * len(best.trees))
    return trees


def _shallow(overlay: Overlay, price: np.ndarray, root: int, usual: float) -> Tree:
    """A cheap tree of little depth. `usual` is the price of an average edge."""
    return shallow_pair(overlay, overlay.cost(price), root, overlay.length * (_DEPTH_COST * usual))


def balance(overlay: Overlay, count: int, deadline: Deadline) -> list[Tree]:
    """`count` trees that load the links evenly: each in turn is taken out and laid where it adds least.

    Their shares differ, so that small trees fill the gaps that large ones leave.
    """
    shares = np.geomspace(1, 1 / min(count, 8), count)
    shares /= shares.sum()
    capacity = overlay.capacity
    middle = np.argsort(overlay.latency.max(axis=1), kind="stable")
    trees: dict[int, Tree] = {}
    load = np.zeros(len(capacity))
    for power in (2, 4, 8, 16, 24, 32):
        for at, part in enumerate(shares):
            if at in trees:
                load = np.maximum(load - part * overlay.usage(trees[at]) / capacity, 0)
            step = part * (1 + overlay.symmetric) / capacity
            top = max(load.max(), np.median(step))
            before, after = (load / top) ** power, np.minimum((load + step) / top, 1e6) ** power
            usual = power * part * before.sum() / overlay.size or 1e-9
            root = trees[at].root if at in trees else int(middle[at % overlay.size])
            trees[at] = _shallow(overlay, (after - before) / (1 + overlay.symmetric), root, usual)
            load += part * overlay.usage(trees[at]) / capacity
        if deadline.passed():
            break
    return list(dict.fromkeys(trees.values()))


def priced_bound(overlay: Overlay) -> float:
    """A rate that no algorithm exceeds, trees or not. It is the optimum where both directions are alike.

    At any prices, an all-reduce pays at least twice the minimum spanning tree for each byte, with each
    edge at the cheaper of its directions, since k parts need 2(k-1) messages between them.
    """
    overlay = overlay.for_trees()
    price = optimum(overlay, 1000, 0, Deadline(inf)).price
    cost = overlay.cost(price)
    cost = np.minimum(cost, cost.T)
    paid = 2 * sum(cost[child, parent] for child, parent in enumerate(prim(cost, 0)) if child != parent)
    return float(price @ overlay.capacity / paid) if paid > 0 else inf
