"""The resources inside nodes: the links between their parts, their ranks' cores, and their memories."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emu.machine.fabric import Fabric, Resources
from emu.machine.interconnect import Interconnect
from emu.machine.nic_slots import NicSlots
from emu.machine.routes import Hop, Routes
from emu.schedule.layout import Layout


class Access(NamedTuple):
    """For each of some operations, one of the two views that it touches."""

    home: np.ndarray  # the innermost part that the view's memory belongs to
    cached: np.ndarray  # the share of it that some cache holds
    near: np.ndarray  # the share that the working rank's own cache holds


class Inside:
    """Numbered from `first` on: the links between parts, the NICs' slots, the cores, and the memories."""

    def __init__(self, fabric: Fabric, layout: Layout, first: int) -> None:
        self._fabric, self._layout, self._parts = fabric, layout, layout.parts
        self.levels = levels = fabric.settings.levels or []
        self.links = Interconnect(fabric, layout, first)
        self.slots = NicSlots(fabric, self.links.stop)
        self.resources = self.links.resources + self.slots.resources
        self.first_core, self._first_memory = self.slots.stop, self.slots.stop + layout.ranks
        self.resources.append(Resources("core_bandwidth", fabric.per_node("core_bandwidth")[layout.node_of]))
        self.caches = [at for at, level in enumerate(levels) if level.cache_size]
        self.memory_level = next((at for at, level in enumerate(levels) if level.memory_bandwidth), -1)
        if self.memory_level < 0:
            self.memory_bandwidth = fabric.per_node("memory_bandwidth")
            self.resources.append(Resources("memory_bandwidth", self.memory_bandwidth))
        else:
            level = levels[self.memory_level]
            rates = self._each_part(self.memory_level, "memory_bandwidth")
            self.resources.append(Resources(f"{level.name}.memory_bandwidth", np.tile(rates, layout.nodes)))
            self.memory_bandwidth = np.broadcast_to(rates.sum(), layout.nodes)

    def _each_part(self, level: int, key: str) -> np.ndarray:
        return np.broadcast_to(getattr(self.levels[level], key), self._parts.total(level))

    @property
    def uniform(self) -> bool:
        """Whether work costs the same wherever in a node its data lies."""
        return not (self.links or self.caches or self.memory_level >= 0)

    @property
    def contended(self) -> np.ndarray:
        """For each node, whether its cores together can fill its memory: a reduction loads it threefold."""
        return 3 * self._fabric.per_node("core_bandwidth") * self._layout.sizes > self.memory_bandwidth

    def _part(self, node: np.ndarray, part: np.ndarray, level: int) -> np.ndarray:
        """Among all nodes' parts of this level, those that hold these innermost ones."""
        return node * self._parts.total(level) + self._parts.around(part, level)

    def to_nic(
        self, node: np.ndarray, part: np.ndarray, nic: np.ndarray, inwards: np.ndarray | bool
    ) -> list[Hop]:
        """From an innermost part to one of its node's NICs, or `inwards` from the NIC."""
        return self.links.to_nic(node, part, nic, inwards) + self.slots.hops(node, nic, inwards)

    def effort(self, rank: np.ndarray, served: np.ndarray) -> np.ndarray:
        """A byte's core time, as a share of the usual, if each level's cache serves this share of it."""
        core, effort = self._fabric.per_node("core_bandwidth")[self._layout.node_of[rank]], np.ones(len(rank))
        for level, share in zip(self.caches, served, strict=True):
            if self.levels[level].cache_bandwidth:
                part = self._parts.around(self._layout.places.part[rank], level)
                effort += share * (core / self._each_part(level, "cache_bandwidth")[part] - 1)
        return effort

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
        hops += self.links.hops(node, source.home, own, source.near) + self.links.hops(node, own, target.home)
        hops += [
            (link, weight * reduces) for link, weight in self.links.hops(node, target.home, own, target.near)
        ]
        return Routes.of(len(rank), hops).merged()

    def sync_overhead(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Between ranks of one node: that of the outermost level that is crossed, and states one."""
        seconds = self._fabric.per_node("sync_overhead")[self._layout.node_of[source]]
        for at, level in reversed(list(enumerate(self.levels))):
            if level.sync_overhead is not None:
                here, there = (self._parts.around(self._layout.places.part[r], at) for r in (source, target))
                seconds = np.where(here != there, level.sync_overhead, seconds)
        return seconds

    def owner(self, link: int) -> Interconnect | NicSlots:
        """What knows the name and the ends of a link inside a node."""
        return self.links if link < self.links.stop else self.slots
