"""The links of a level that has no switch, and the ways over them."""

from __future__ import annotations

import numpy as np


class Wires:
    """One directed link for each two parts that are joined, with the rate of all that join them."""

    def __init__(self, links: np.ndarray, link_bandwidth: float | list[float]) -> None:
        """`links` counts them for each two parts. One rate is the sum for the part that has the most."""
        each = links.sum(axis=1) if isinstance(link_bandwidth, list) else links.sum(axis=1).max()
        one_link = np.broadcast_to(link_bandwidth / np.maximum(each, 1), len(links))
        rates = links * np.minimum.outer(one_link, one_link)
        self.source, self.target = np.nonzero(links)
        self.rates = rates[self.source, self.target]
        number = np.full(links.shape, -1)
        number[self.source, self.target] = np.arange(len(self.rates))

        # For each step of the way from any part to any other: its link, or -1 past the end.
        self.steps: list[np.ndarray] = []
        following, (at, goal) = _following(rates), np.indices(links.shape)
        while (going := following[at, goal] != at).any():
            self.steps.append(np.where(going, number[at, following[at, goal]], -1))
            at = following[at, goal]
        self.reaches = at == goal


def _following(rates: np.ndarray) -> np.ndarray:
    """The next part on the way from each part to each other, or the part itself where there is no way.

    A way has the fewest links, and of those the fastest slowest link, as NCCL's paths have. Of equal
    neighbours it takes the next in order, so that no part relays for all.
    """
    parts = np.arange(len(rates))
    following = np.where(rates > 0, parts, parts[:, None])
    width = np.where(parts == parts[:, None], np.inf, rates)  # of the ways found so far
    while True:
        shorter = width.copy()
        for part in np.flatnonzero((width == 0).any(axis=1) & rates.any(axis=1)):
            neighbours = np.roll(parts, -part)[np.roll(rates[part], -part) > 0]
            through = np.minimum(rates[part, neighbours, None], shorter[neighbours])
            new = (shorter[part] == 0) & through.any(axis=0)
            following[part, new] = neighbours[through.argmax(axis=0)[new]]
            width[part, new] = through.max(axis=0)[new]
        if np.array_equal(width, shorter):
            return following
