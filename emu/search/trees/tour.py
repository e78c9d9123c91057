"""Orders a ring to suit the network: the least load on its busiest link, and then the least latency."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import permutations

import numpy as np

from emu.search.trees.overlay import Overlay

_EXHAUSTIVE = 8  # up to this many vertices, every order is tried
_STARTS = 12
_CELLS = 30_000_000  # the search stops after weighing this many hops and links
_BATCH = 256


@lru_cache(maxsize=8)
def best_tour(overlay: Overlay, seed: int) -> list[int]:
    """The vertices in order, from vertex 0."""
    if overlay.size < 3:
        return list(range(overlay.size))
    search = _TourSearch(overlay)
    if overlay.size <= _EXHAUSTIVE:
        tours = np.array([(0, *rest) for rest in permutations(range(1, overlay.size))])
    else:
        random = np.random.default_rng([seed, 5])
        found = [np.arange(overlay.size)]  # so that it is never worse than the order of the ranks
        for start in range(_STARTS):
            tour = search.greedy(int(random.integers(overlay.size))) if start % 2 == 0 else None
            tour = random.permutation(overlay.size) if tour is None else tour
            found += [tour, search.improve(search.improve(tour, search.crowding), search.slowness)]
        tours = np.array(found)
    best = tours[search.slowness(tours).argmin()]
    return np.roll(best, -int(best.argmin())).tolist()


class _TourSearch:
    def __init__(self, overlay: Overlay) -> None:
        self.overlay, self.cells = overlay, 0

    def loads(self, tours: np.ndarray) -> np.ndarray:
        """[tour, hop]: the seconds that a byte round the ring takes on each hop's link."""
        overlay = self.overlay
        steps = tours, np.roll(tours, -1, axis=1)
        hops = overlay.hops[steps].reshape(len(tours), -1)
        slots = hops + np.arange(len(tours))[:, None] * (len(overlay.capacity) + 1)
        self.cells += slots.size + int(slots.max()) // 16
        loads = np.bincount(slots.ravel(), overlay.shares[steps].ravel())
        return loads[slots] / np.append(overlay.capacity, np.inf)[hops]

    def crowding(self, tours: np.ndarray) -> np.ndarray:
        """Nearly the busiest link's load, but it also falls when the next busiest is relieved."""
        return np.log(np.sum((self.loads(tours) * self.overlay.capacity.min()) ** 8, axis=1) + 1e-300)

    def slowness(self, tours: np.ndarray) -> np.ndarray:
        """The busiest link's load. Latency only breaks ties."""
        latency = self.overlay.latency
        round_trip = latency[tours, np.roll(tours, -1, axis=1)].mean(axis=1) / (latency.max() or 1)
        return np.log(self.loads(tours).max(axis=1)) + 1e-6 * round_trip

    def greedy(self, start: int) -> np.ndarray:
        """Always on to the vertex whose route takes the least of the links' time."""
        cost = (np.append(1 / self.overlay.capacity, 0)[self.overlay.hops] * self.overlay.shares).sum(axis=2)
        tour = [start]
        while len(tour) < self.overlay.size:
            cost[:, tour[-1]] = np.inf
            tour.append(int(cost[tour[-1]].argmin()))
        return np.array(tour)

    def improve(self, tour: np.ndarray, score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        best, improved = score(tour[None])[0], True
        while improved:
            improved = False
            for moves in _moves(len(tour)):
                if self.cells > _CELLS:
                    return tour
                scores = score(tour[moves])
                if scores.min() < best - 1e-10:
                    tour, best, improved = tour[moves[scores.argmin()]], scores.min(), True
        return tour


def _moves(size: int) -> Iterator[np.ndarray]:
    """Rearrangements, in batches: a stretch reversed, or its first few vertices moved to its end."""
    place, batch = np.arange(size), []
    for first in range(size):
        length = np.arange(2, size)[:, None]
        for moved in (length - 1 - place, *((place + step) % length for step in (1, 2, 3))):
            batch.append((np.where(place < length, moved, place) + first) % size)
        if len(batch) * size >= _BATCH or first == size - 1:
            yield np.concatenate(batch)
            batch = []
