"""The resources inside nodes: the links between their parts, their ranks' cores, and their memories."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emu.machine.fabric import Cut, Fabric, Resources
from emu.machine.routes import Hop, Routes
from emu.schedule.layout import Layout


class Access(NamedTuple):
    """For each of some operations, one of the two views that it touches."""

    home: np.ndarray  # the innermost part that the view's memory belongs to
    cached: np.ndarray  # the share of it that some cache holds
    near: np.ndarray  # the share that the working rank's own cache holds


class Inside:
    """Numbered from `first` on: the links, level by level, then the cores, and then the memories."""

    def __init__(self, fabric: Fabric, layout: Layout, first: int) -> None:
        self._fabric, self._layout, self._parts = fabric, layout, layout.parts
        self.levels = levels = fabric.settings.levels or []
        self.resources: list[Resources] = []
        self._first_link: dict[int, int] = {}  # by level. A part's link out is followed by its link in.
        for at, level in enumerate(levels):
            if level.link_bandwidth and self._parts.total(at) > 1:
                self._first_link[at] = first
                first += self._add(f"{level.name}.link_bandwidth", level.link_bandwidth, at, each=2)
        self.first_core, self._first_memory = first, first + layout.ranks
        self.resources.append(Resources("core_bandwidth", fabric.per_node("core_bandwidth")[layout.node_of]))
        self.caches = [at for at, level in enumerate(levels) if level.cache_size]
        self.memory_level = next((at for at, level in enumerate(levels) if level.memory_bandwidth), -1)
        if self.memory_level < 0:
            self.memory_bandwidth = fabric.per_node("memory_bandwidth")
            self.resources.append(Resources("memory_bandwidth", self.memory_bandwidth))
        else:
            level = levels[self.memory_level]
            self._add(f"{level.name}.memory_bandwidth", level.memory_bandwidth or 0.0, self.memory_level)
            together = (level.memory_bandwidth or 0.0) * self._parts.total(self.memory_level)
            self.memory_bandwidth = np.broadcast_to(together, layout.nodes)

    def _add(self, key: str, rate: float, level: int, each: int = 1) -> int:
        count = self._layout.nodes * self._parts.total(level) * each
        self.resources.append(Resources(key, np.broadcast_to(rate, count)))
        return count

    @property
    def uniform(self) -> bool:
        """Whether work costs the same wherever in a node its data lies."""
        return not (self._first_link or self.caches or self.memory_level >= 0)

    @property
    def contended(self) -> np.ndarray:
        """For each node, whether its cores together can fill its memory: a reduction loads it threefold."""
        return 3 * self._fabric.per_node("core_bandwidth") * self._layout.sizes > self.memory_bandwidth

    def _part(self, node: np.ndarray, part: np.ndarray, level: int) -> np.ndarray:
        """Among all nodes' parts of this level, those that hold these innermost ones."""
        return node * self._parts.total(level) + self._parts.around(part, level)

    def hops(
        self, node: np.ndarray, source: np.ndarray, target: np.ndarray, near: np.ndarray | float = 0.0
    ) -> list[Hop]:
        """From one innermost part to another: the link of each part that is left or entered.

        The share `near` is in the target's cache already, and crosses only the links inside that.
        """
        hops: list[Hop] = []
        for level, first in self._first_link.items():
            here, there = self._part(node, source, level), self._part(node, target, level)
            weight = (here != there) * (1 - near if self.caches and level <= self.caches[0] else 1.0)
            hops += [(first + 2 * here, weight), (first + 2 * there + 1, weight)]
        return hops

    def to_switch(self, node: np.ndarray, part: np.ndarray, down: np.ndarray) -> list[Hop]:
        """From an innermost part to the switch between the outermost ones, or `down` the other way."""
        links = self._first_link.items()
        return [(first + 2 * self._part(node, part, level) + down, 1.0) for level, first in links]

    def work(
        self, rank: np.ndarray, source: Access, target: Access, reduces: np.ndarray, effort: np.ndarray
    ) -> Routes:
        """The routes of copies and reductions. `effort` is a byte's core time, as a share of the usual."""
        node = self._layout.node_of[rank]
        hops: list[Hop] = [(self.first_core + rank, effort)]
        if self.memory_level < 0:  # a reduction reads its target before it writes it
            hops.append((self._first_memory + node, 1 - source.cached + (1 + reduces) * (1 - target.cached)))
        else:
            for view, times in ((source, 1), (target, 1 + reduces)):
                memory = self._first_memory + self._part(node, view.home, self.memory_level)
                hops.append((memory, times * (1 - view.cached)))
        if self.uniform:
            return Routes.of(len(rank), hops)
        own = self._layout.places.part[rank]
        hops += self.hops(node, source.home, own, source.near) + self.hops(node, own, target.home)
        hops += [(link, weight * reduces) for link, weight in self.hops(node, target.home, own, target.near)]
        return Routes.of(len(rank), hops).merged()

    def sync_overhead(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Between ranks of one node: that of the outermost level that is crossed, and states one."""
        seconds = self._fabric.per_node("sync_overhead")[self._layout.node_of[source]]
        for at, level in reversed(list(enumerate(self.levels))):
            if level.sync_overhead is not None:
                here, there = (self._parts.around(self._layout.places.part[r], at) for r in (source, target))
                seconds = np.where(here != there, level.sync_overhead, seconds)
        return seconds

    def links_of(self, name: str, ranks: range) -> list[int]:
        """The links, both ways, of the parts of this level that hold these ranks."""
        level = next((at for at in self._first_link if self.levels[at].name == name), None)
        if level is None:
            return []
        parts = np.unique(self._part(self._layout.node_of[ranks], self._layout.places.part[ranks], level))
        return [
            self._first_link[level] + 2 * part + entering for part in parts.tolist() for entering in (0, 1)
        ]

    def link_ends(self, link: int) -> tuple[str, str]:
        level = max(at for at, first in self._first_link.items() if first <= link)
        part, entering = divmod(link - self._first_link[level], 2)
        node, part = divmod(part, self._parts.total(level))
        above = self._fabric.node_names[node]
        below = f"{above} {self.levels[level].name} {part}"
        if level:
            above += f" {self.levels[level - 1].name} {part // self.levels[level].count}"
        return (above, below) if entering else (below, above)

    def cuts(self) -> list[Cut]:
        """The ranks by their parts of each level. Data leaves a part by its link, or by a NIC beside it."""
        layout, parts, cuts = self._layout, self._parts, []
        nic_rate = self._fabric.nic_rate() if layout.nodes > 1 else np.zeros(1)
        for level in self._first_link:
            first, last = (parts.around(end, level) for end in parts.served_by(np.arange(parts.nics)))
            every = np.arange(parts.total(level))[:, None]
            nics = ((first <= every) & (every <= last)).sum(axis=1)
            rates = (
                (self.levels[level].link_bandwidth or 0.0) + np.where(nics, nic_rate[:, None], 0) * nics
            ).ravel()
            cuts.append(Cut(self._part(layout.node_of, layout.places.part, level), rates, rates))
        return cuts
