"""Cheapest spanning trees of a dense matrix of costs, in which a missing edge is infinite.

A planner asks for thousands, some with a cost for depth or from every root, which networkx does not offer.
"""

from __future__ import annotations

import numpy as np

from emu.search.trees.overlay import Overlay, Tree


def prim(cost: np.ndarray, root: int, length: np.ndarray | None = None) -> tuple[int, ...]:
    """Each vertex's parent. With `length`, an edge also costs the whole way from the root to its end."""
    size = len(cost)
    parent, best, far = np.full(size, root), np.full(size, np.inf), np.zeros(size)
    cost = cost.copy() if length is None else cost + length
    vertex = root
    for _ in range(size - 1):
        cost[:, vertex] = best[vertex] = np.inf
        offer = cost[vertex] + far[vertex]
        better = offer < best
        best[better], parent[better] = offer[better], vertex
        vertex = int(best.argmin())
        if length is not None:
            far[vertex] = far[parent[vertex]] + length[parent[vertex], vertex]
    return tuple(parent.tolist())


def centred(parents: tuple[int, ...], length: np.ndarray) -> Tree:
    """The same edges, running both ways, from the root that gives the least height."""
    children: list[list[int]] = [[] for _ in parents]
    order: list[int] = []
    for vertex, parent in enumerate(parents):
        (order if vertex == parent else children[parent]).append(vertex)
    far = np.zeros(length.shape)
    for vertex in order:
        for child in children[vertex]:
            far[child] = far[:, child] = far[vertex] + (length[vertex, child] + length[child, vertex]) / 2
            far[child, child] = 0
            order.append(child)
    root = int(far.max(axis=1).argmin())
    turned, vertex, below = list(parents), root, root
    while True:
        turned[vertex] = below
        if parents[vertex] == vertex:
            return Tree(root, tuple(turned), tuple(turned))
        vertex, below = parents[vertex], vertex


def shallow_pair(overlay: Overlay, cost: np.ndarray, root: int, length: np.ndarray) -> Tree:
    """Cheap trees up and down, in which each vertex also pays the `length` of its way from the root."""
    if overlay.symmetric:
        return centred(prim(cost + cost.T, root, length), length)
    return Tree(root, prim(cost.T, root, length.T / 2), prim(cost, root, length / 2))


class Arborescences:
    """The cheapest tree out of every root at once: Edmonds' contraction, until one vertex is left."""

    def __init__(self, cost: np.ndarray) -> None:
        size = self.size = len(cost)
        left = np.full((2 * size, 2 * size), np.inf)  # [to, from], less what has been paid
        left[:size, :size] = cost.T
        np.fill_diagonal(left, np.inf)
        edge = np.zeros(left.shape, np.intp)
        edge[:size, :size] = np.arange(size * size).reshape(size, size)
        every, paid = np.arange(2 * size), np.zeros(2 * size)
        self.entering: dict[int, tuple[int, int]] = {}
        self.cycle_of: dict[int, int] = {}
        path, new, apart = [0], size, size
        while apart > 1:
            last = path[-1]
            source = int(left[last].argmin())
            paid[last], self.entering[last] = left[last, source], divmod(int(edge[last, source]), size)
            if source not in path:
                path.append(source)
                continue
            path, cycle = path[: path.index(source)], np.array(path[path.index(source) :])
            left[cycle] -= paid[cycle, None]
            into, out_of = cycle[left[cycle].argmin(axis=0)], cycle[left[:, cycle].argmin(axis=1)]
            left[new], edge[new] = left[into, every], edge[into, every]
            left[:, new], edge[:, new] = left[every, out_of], edge[every, out_of]
            left[:, cycle] = left[new, new] = np.inf
            self.cycle_of |= dict.fromkeys(cycle.tolist(), new)
            path.append(new)
            new, apart = new + 1, apart - len(cycle) + 1
        self.top, total = new - 1, paid.sum()
        for part in range(new - 2, -1, -1):
            paid[part] += paid[self.cycle_of[part]]
        self.costs = total - paid[:size]  # a root pays for entering every set but those that hold it

    def parents(self, root: int) -> tuple[int, ...]:
        parents, entered = [root] * self.size, {self.top}
        for part in range(self.top, -1, -1):
            if part != self.top and part in entered:
                continue
            vertex, source = (root, root) if part == self.top else self.entering[part]
            parents[vertex] = source
            while vertex not in entered:
                entered.add(vertex)
                vertex = self.cycle_of[vertex]
        return tuple(parents)


def cheapest_pair(cost: np.ndarray) -> Tree:
    """A tree into a root and a tree out of it, of the least cost together."""
    up, down = Arborescences(cost.T), Arborescences(cost)
    root = int((up.costs + down.costs).argmin())
    return Tree(root, up.parents(root), down.parents(root))
