"""The resources inside nodes: the links between their parts, their ranks' cores, and their memories."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from emu.machine.fabric import Fabric, Resources
from emu.machine.interconnect import Interconnect
from emu.machine.nic_slots import NicSlots
from emu.machine.routes import Hop, Routes, only
from emu.schedule.layout import Layout


class Access(NamedTuple):
    """For each of some operations, one of the two views that it touches."""

    home: np.ndarray  # the innermost part that the view's memory belongs to
    cached: np.ndarray  # the share of it that some cache holds
    near: np.ndarray  # the share that the working rank's own cache holds


class Inside:
    """Numbered from `first` on: the links between parts, the NICs' slots, the cores, and the memories."""

    def __init__(self, fabric: Fabric, layout: Layout, first: int, memory_load: float) -> None:
        """`memory_load`: what each byte of a message between nodes adds to the memory at each end."""
        self._memory_load = memory_load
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
    def copies_overlap(self) -> bool:
        """Whether a rank makes several copies at once, as a GPU must that has a link to each neighbour."""
        return self._parts.names[-1:] == ("gpu",) and self._parts.links(len(self.levels) - 1) is not None

    @property
    def uniform(self) -> bool:
        """Whether work costs the same wherever in a node its data lies."""
        return not (self.links or self.caches or self.memory_level >= 0)

    @cached_property
    def contended(self) -> np.ndarray:
        """For each node, whether its cores and NICs can fill its memory. A reduction loads it threefold."""
        most = 3 * self._fabric.per_node("core_bandwidth") * self._layout.sizes
        if self._memory_load and self._layout.nodes > 1:
            most = most + 2 * self._memory_load * self._fabric.nic_rate() * self._parts.nics
        return most > self.memory_bandwidth

    def _memory(self, node: np.ndarray, home: np.ndarray) -> np.ndarray:
        """The memory of these innermost parts."""
        if self.memory_level < 0:
            return self._first_memory + node
        return (
            self._first_memory
            + node * self._parts.total(self.memory_level)
            + self._parts.around(home, self.memory_level)
        )

    def to_nic(
        self, node: np.ndarray, part: np.ndarray, nic: np.ndarray, inwards: np.ndarray | bool
    ) -> list[Hop]:
        """From an innermost part's memory to one of its node's NICs, or `inwards` from the NIC."""
        hops = self.slots.hops(node, nic, inwards)
        if self.links:
            hops += self.links.to_nic(node, part, nic, inwards)
        if self._memory_load and (self.memory_level >= 0 or self.contended.any()):
            hops.append((self._memory(node, part), self._memory_load))
        return hops

    def effort(self, rank: np.ndarray, served: np.ndarray) -> np.ndarray:
        """A byte's core time, as a share of the usual, if each level's cache serves this share of it."""
        core, effort = self._fabric.per_node("core_bandwidth")[self._layout.node_of[rank]], np.ones(len(rank))
        for level, share in zip(self.caches, served, strict=True):
            if self.levels[level].cache_bandwidth:
                part = self._parts.around(self._layout.places.part[rank], level)
                effort += share * (core / self._each_part(level, "cache_bandwidth")[part] - 1)
        return effort

    def work(
        self,
        rank: np.ndarray,
        source: Access,
        target: Access,
        reduces: np.ndarray,
        effort: np.ndarray,
        source_node: np.ndarray | None = None,
    ) -> Routes:
        """The routes of copies and reductions. `effort` is a byte's core time, as a share of the usual.

        In a domain, the source may lie in another node.
        """
        node = self._layout.node_of[rank]
        hops: list[Hop] = [(self.first_core + rank, effort)]
        # A reduction reads its target before it writes it. So does a real CPU's copy, to fill the cache line.
        rereads = np.maximum(reduces, self._fabric.settings.installed.on_real_cpus)
        if self.uniform:
            return Routes.of(len(rank), [*hops, (self._first_memory + node, 2 + rereads)])
        own, far = self._layout.places.part[rank], node if source_node is None else source_node
        hops.append((self._memory(far, source.home), 1 - source.cached))
        hops.append((self._memory(node, target.home), (1 + rereads) * (1 - target.cached)))
        fetching = self.links.hops(node, source.home, own, source.near)
        if (remote := far != node).any():
            switched = self.links.to_switch(far, source.home, False) + self.links.to_switch(node, own, True)
            fetching = only(~remote, fetching) + only(remote, switched)
        hops += fetching + self.links.hops(node, own, target.home)
        hops += only(reduces, self.links.hops(node, target.home, own, target.near))
        return Routes.of(len(rank), hops).merged()

    @cached_property
    def cpu_links(self) -> np.ndarray:
        """The PCIe links that lead through a CPU."""
        return np.concatenate((self.links.through_cpu(), self.slots.through_cpu()))

    def sync_overhead(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Between ranks of one domain: that of the outermost level that is crossed, and states one."""
        seconds = self._fabric.per_node("sync_overhead")[self._layout.node_of[source]]
        for at, level in reversed(list(enumerate(self.levels))):
            if level.sync_overhead is not None:
                here, there = (self._parts.around(self._layout.places.part[r], at) for r in (source, target))
                apart = self._layout.node_of[source] != self._layout.node_of[target]
                seconds = np.where((here != there) | apart, level.sync_overhead, seconds)
        return seconds

    def owner(self, link: int) -> Interconnect | NicSlots:
        """What knows the name and the ends of a link inside a node."""
        return self.links if link < self.links.stop else self.slots
