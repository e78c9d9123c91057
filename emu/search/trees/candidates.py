"""mTree's candidates: widest spanning trees under a limit on height, and the search for that limit."""

from __future__ import annotations

from math import inf

import numpy as np

from emu.search.trees.overlay import Overlay, Tree
from emu.search.trees.shares import Deadline
from emu.search.trees.spanning import centred, prim

MAX_CANDIDATES = 200
_STARTS = 3  # vertices to grow from before giving up on a tree
_SLACK = 1 + 1e-9  # so that rounding does not decide whether a limit is met


class Grower:
    """Grows trees whose edges run both ways. An edge's latency is the mean of its two directions."""

    def __init__(self, overlay: Overlay) -> None:
        self.overlay = overlay
        self.latency = (overlay.latency + overlay.latency.T) / 2
        self.hops = np.concatenate((overlay.hops, overlay.hops.transpose(1, 0, 2)), axis=2)
        shares = np.concatenate((overlay.shares, overlay.shares.transpose(1, 0, 2)), axis=2)
        # How often an edge crosses each of its links, and whether two edges have a link in common.
        self.times = np.stack(
            [((self.hops == hop[..., None]) * shares).sum(axis=2) for hop in self.hops.T.swapaxes(1, 2)], 2
        )
        edges = np.triu(overlay.usable)
        crossed = np.bincount(self.hops[edges].ravel(), shares[edges].ravel(), len(overlay.capacity) + 1)
        own = self.times[overlay.usable] == crossed[self.hops[overlay.usable]]
        self.shared = not np.all(own | (self.hops[overlay.usable] == len(overlay.capacity)))

    def widths(self, spare: np.ndarray, usage: np.ndarray) -> np.ndarray:
        """The rate that each edge could carry, in a tree that already has this usage."""
        room = np.append(spare, inf)[self.hops] / (np.append(usage, 0)[self.hops] + self.times)
        return np.where(self.overlay.usable, room.min(axis=2), 0.0)

    def rate(self, tree: Tree, spare: np.ndarray) -> float:
        usage = self.overlay.usage(tree)
        return float(np.min(spare[usage > 0] / usage[usage > 0]))

    def grow(self, spare: np.ndarray, start: int, height: float, least: float) -> Tree | None:
        """As Prim does: the widest edge that keeps the height, with ties to the smaller diameter."""
        overlay, latency, size = self.overlay, self.latency, self.overlay.size
        usage = overlay.local.astype(float)
        width = self.widths(spare, usage)
        parent, inside = [start] * size, np.arange(size) == start
        far, reach = np.zeros((size, size)), np.where(inside, 0.0, inf)  # reach: to the farthest vertex
        allowed = overlay.usable & ~inside
        while not inside.all():
            rows = np.flatnonzero(inside)
            span = reach[rows, None] + latency[rows]
            offers = np.where(allowed[rows] & (span <= 2 * height * _SLACK), width[rows], 0.0)
            if (widest := offers.max()) * _SLACK < least or not widest:
                return None
            row, new = divmod(int(np.where(offers * _SLACK >= widest, span, inf).argmin()), size)
            old = int(rows[row])
            way = far[old] + latency[old, new]
            if np.maximum(reach, way).min() > height * _SLACK:  # the diameter fits, but no root does
                allowed[old, new] = False
                continue
            reach = np.maximum(reach, way)
            reach[new], way[new] = span[row, new], 0
            far[new] = far[:, new] = way
            parent[new], inside[new], allowed[:, new] = old, True, False
            if self.shared:
                usage += overlay.crossings(np.array([old, new]), np.array([new, old]))
                width = self.widths(spare, usage)
        return centred(tuple(parent), latency)

    def _wide(self, least: float) -> np.ndarray:
        return self.overlay.usable & (
            self.widths(self.overlay.capacity, self.overlay.local) * _SLACK >= least
        )

    def distances(self, least: float) -> np.ndarray:
        """The least latency between each pair, over edges of `least` or more."""
        from scipy.sparse.csgraph import csgraph_from_dense, dijkstra

        return dijkstra(csgraph_from_dense(np.where(self._wide(least), self.latency, inf), null_value=inf))

    def lowest(self, least: float) -> Tree | None:
        """The tree of least height over such edges: shortest paths from the best root."""
        heights = self.distances(least).max(axis=1)
        root = int(heights.argmin())
        if heights[root] == inf:
            return None
        return centred(prim(np.where(self._wide(least), 0, inf), root, self.latency), self.latency)

    def useful_rate(self, height: float, seed: int) -> float:
        """The default for a tree's least rate: a hundredth of all there could be, if some tree has that."""
        return min(self.ceiling() / 100, self.candidates(height, 0.0, seed, single=True)[1])

    def height(self, tree: Tree) -> float:
        return tree.heights(self.latency)[0]

    def ceiling(self) -> float:
        """No packing is faster: each tree has an edge at every vertex, and one fewer than vertices in all."""
        width = self.widths(self.overlay.capacity, self.overlay.local)
        return float(min(width.sum(axis=1).min(), width.sum() / (2 * (self.overlay.size - 1))))

    def candidates(self, height: float, least: float, seed: int, single: bool) -> tuple[list[Tree], float]:
        """Trees grown one after another on what the earlier ones left, and their total rate."""
        overlay, random = self.overlay, np.random.default_rng([seed, 3])
        spare, trees, total = overlay.capacity.astype(float), list[Tree](), 0.0
        smallest_step = self.ceiling() / MAX_CANDIDATES
        while len(trees) < (1 if single else MAX_CANDIDATES):
            starts = random.permutation(overlay.size)[:_STARTS].tolist()
            tree = next(filter(None, (self.grow(spare, start, height, least) for start in starts)), None)
            if tree is None and not trees:  # growing is greedy, and can miss the few trees that fit
                tree = self.lowest(least)
                tree = tree if tree and self.height(tree) <= height * _SLACK else None
            if tree is None or (step := self.rate(tree, spare)) * _SLACK < least:
                break
            if not single:
                width = self.widths(spare, overlay.local)
                step = min(step, max(width[width * _SLACK >= least].min(), smallest_step))
            spare = np.maximum(spare - step * overlay.usage(tree), 0)
            trees.append(tree)
            total += step
        return trees, total

    def search(
        self, height: float, least: float, rho: float, seed: int, single: bool, deadline: Deadline
    ) -> list[Tree]:
        """The candidates at the least height that keeps `rho` of their total rate."""
        trees, total = self.candidates(height, least, seed, single)
        if not trees or not (lowest := self.lowest(least)):
            return trees
        low, high = self.height(lowest), max(map(self.height, trees))
        while high - low > 0.02 * high and not deadline.passed():
            middle = (low + high) / 2
            lower, rate = self.candidates(middle, least, seed, single)
            if lower and rate * _SLACK >= rho * total:
                trees, high = lower, max(map(self.height, lower))
            else:
                low = middle
        return trees
