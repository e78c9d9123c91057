"""Rings over GPUs that are joined by links of their own, laid so that they load all links alike."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import numpy as np

Order = tuple[int, ...]
Links = tuple[tuple[int, ...], ...]  # how many join each two GPUs

_STEPS = 20_000  # that the search for rings may take


def is_complete(links: Links) -> bool:
    """Whether every two GPUs are joined, and equally well."""
    apart = np.array(links)[~np.eye(len(links), dtype=bool)]
    return len(links) > 1 and 0 < apart.min() == apart.max()


def paths(gpus: int) -> list[Order]:
    """For an even number of GPUs in a full mesh: one path from each, which together use every link once.

    This is Walecki's zigzag. The path from the opposite GPU is the same one backwards.
    """
    zigzag = [(step + 1) // 2 if step % 2 else -(step // 2) for step in range(gpus)]
    return [tuple((first + offset) % gpus for offset in zigzag) for first in range(gpus)]


@cache
def rings(links: Links) -> list[Order]:
    """As many as the links allow. If they allow none, the GPUs in their order."""
    gpus = len(links)
    if gpus <= 2:
        return [tuple(range(gpus))]
    if is_complete(links):  # the last GPU closes each path of the others
        found = [(*path, gpus - 1) for path in paths(gpus - 1)]
        return found if gpus % 2 else [way for ring in found for way in (ring, ring[::-1])]
    matrix = np.array(links)
    matrix //= max(np.gcd.reduce(matrix.ravel()), 1)
    found = _Search(matrix).best()
    if 0 < len(found) < matrix.sum(axis=1).min():  # rings at half the rate may fill what these leave
        halves = _Search(2 * matrix).best()
        found = halves if len(halves) > 2 * len(found) else found
    return found or [tuple(range(gpus))]


def has_ring(links: Links) -> bool:
    ring = rings(links)[0]
    return all(links[ring[at - 1]][gpu] for at, gpu in enumerate(ring))


class _Search:
    """Takes one ring after another out of the links that are left, and goes back where that is a dead end."""

    def __init__(self, links: np.ndarray) -> None:
        self._left = links.tolist()
        self._most = min(map(sum, self._left))
        self._steps = _STEPS

    def best(self, wanted: int | None = None) -> list[Order]:
        wanted, best = self._most if wanted is None else wanted, list[Order]()
        for ring in self._rings([0]) if wanted else ():
            best = max(best, [ring, *self.best(wanted - 1)], key=len)
            if len(best) == wanted:  # the links stay taken, since nothing more is looked for
                break
        return best

    def _rings(self, path: list[int]) -> Iterator[Order]:
        """Those that go on from this path. Each has its links taken for as long as it is looked at."""
        self._steps -= 1
        left, complete = self._left[path[-1]], len(path) == len(self._left)
        options = [0] if complete else [gpu for gpu in range(len(left)) if gpu not in path]
        for gpu in sorted(options, key=lambda gpu: -left[gpu]):
            if left[gpu] and self._steps > 0:
                left[gpu] -= 1
                yield from [tuple(path)] if complete else self._rings([*path, gpu])
                left[gpu] += 1
