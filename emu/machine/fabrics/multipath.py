"""What fat trees and dragonflies share: nodes on switches, and a choice among equal paths between those."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property

import numpy as np

from emu.common.hashing import mix
from emu.machine.fabric import Cut, Uplinks
from emu.machine.fabrics.placement import place, whereabouts
from emu.machine.routes import Hop, Routes
from emu.machine.switched import Switched
from emu.scenario.cluster import ClusterSettings
from emu.scenario.fabric import DragonflySettings, FatTreeSettings


class Multipath(Switched):
    """The NICs' links come first, as on one switch. Those between switches follow."""

    one_switch = False

    def __init__(self, settings: ClusterSettings, fabric: FatTreeSettings | DragonflySettings) -> None:
        self.place = place(fabric, settings.nodes, fabric.nodes)
        super().__init__(settings.model_copy(update={"nodes": len(self.place)}))
        self.room = fabric.nodes or int(self.place.max()) + 1
        self.nic_links = 2 * self.nodes * self.nics
        self._routing, self._seed = fabric.routing, fabric.seed or 0
        self._whereabouts = whereabouts(fabric, self.nodes, fabric.nodes)

    @abstractmethod
    def switch_of(self, nic: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def switch_name(self, switch: int) -> str: ...

    @abstractmethod
    def between(self, here: np.ndarray, there: np.ndarray, pick: np.ndarray) -> tuple[Routes, np.ndarray]:
        """From switch to switch: the routes, and the latency that they add. `pick` chooses among paths."""

    @abstractmethod
    def inner_ends(self, link: int) -> tuple[str, str]:
        """`link_ends` for the links between switches, counted from the first of them."""

    def routes(self, source: np.ndarray, target: np.ndarray) -> tuple[Routes, np.ndarray]:
        ends: list[Hop] = [(2 * source, 1.0), (2 * target + 1, 1.0)]
        pick = self.port_of(target)
        if self._routing == "ecmp":
            hashed = mix(
                mix(mix(np.array([self._seed])) ^ self.port_of(source).astype(np.uint64))
                + pick.astype(np.uint64)
            )
            pick = (hashed >> np.uint64(1)).astype(np.int64)
        inner, added = self.between(self.switch_of(source), self.switch_of(target), pick)
        latency = (self.latency[source // self.nics] + self.latency[target // self.nics]) / 2
        return Routes.of(len(source), ends).then(inner), latency + added

    def uplinks(self, nic: np.ndarray) -> list[Uplinks]:
        return [super().uplinks(nic)[0]._replace(switch=self.switch_of(nic))]

    def positions(self) -> np.ndarray:
        if self._routing != "adaptive":  # the path depends on the very port
            return self.place
        return self.switch_of(np.arange(self.nodes) * self.nics)

    def port_of(self, nic: np.ndarray) -> np.ndarray:
        """The whole fabric's numbers for these NICs of the job. They count up along a switch."""
        return self.place[nic // self.nics] * self.nics + nic % self.nics

    @cached_property
    def _switches(self) -> list[int]:
        return self.switch_of(np.arange(self.nodes * self.nics)).tolist()

    def link_ends(self, link: int) -> tuple[str, str]:
        if link >= self.nic_links:
            return self.inner_ends(link - self.nic_links)
        ends = self.nic_name(link // 2), self.switch_name(self._switches[link // 2])
        return (ends[1], ends[0]) if link % 2 else ends

    def link_name(self, link: int) -> str:
        return super().link_name(link) if link < self.nic_links else " -> ".join(self.link_ends(link))

    def cut(self, nodes_per_part: int, rate: float) -> Cut:
        """The fabric's nodes in runs of this length, each with links of this rate to the others."""
        part = np.unique(self.place // nodes_per_part, return_inverse=True)[1]
        rates = np.minimum(rate, np.bincount(part, self.bandwidth * self.nics))
        return Cut(part, rates, rates)

    def described(self, shape: str) -> str:
        return f"{super().describe()}, {shape}, {self._routing} routing{self._whereabouts}"
