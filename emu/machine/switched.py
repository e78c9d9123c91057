"""Nodes on one switch."""

from __future__ import annotations

import numpy as np

from emu.common.units import show_rate, show_time
from emu.errors import ScenarioError
from emu.machine.fabric import Cut, Fabric, Resources, Uplinks, each_node
from emu.machine.routes import Hop, Routes
from emu.scenario.cluster import ClusterSettings


class Switched(Fabric):
    """Link 2n leaves NIC n and link 2n + 1 enters it."""

    one_switch = True

    def __init__(self, settings: ClusterSettings) -> None:
        if settings.nodes is None:
            raise ScenarioError("cluster.nodes: this key is needed, as nodes = 4")
        super().__init__(settings, settings.nodes)
        self.bandwidth, self.latency = self.per_node("bandwidth"), self.per_node("latency")
        self.resources = [Resources("bandwidth", np.repeat(self.bandwidth, 2 * self.nics))]

    def routes(self, source: np.ndarray, target: np.ndarray) -> tuple[Routes, np.ndarray]:
        hops: list[Hop] = [(2 * source, 1.0), (2 * target + 1, 1.0)]
        latency = (self.latency[source // self.nics] + self.latency[target // self.nics]) / 2
        return Routes.of(len(source), hops), latency

    def uplinks(self, nic: np.ndarray) -> list[Uplinks]:
        return [Uplinks(np.zeros_like(nic), 2 * nic, 2 * nic + 1, self.latency[nic // self.nics] / 2)]

    def positions(self) -> np.ndarray:
        return np.zeros(self.nodes, int)

    def link_name(self, link: int) -> str:
        return f"{self.link_ends(link)[link % 2]} {'in' if link % 2 else 'out'}"

    def link_ends(self, link: int) -> tuple[str, str]:
        nic, entering = divmod(link, 2)
        return ("switch", self.nic_name(nic)) if entering else (self.nic_name(nic), "switch")

    def links_of(self, node: int, peer: int | None = None, nic: int | None = None) -> list[int]:
        if peer is not None:
            raise ScenarioError(
                "faults: peer needs a graph. On a switch, a node has one link to all others. "
                'For a link between two switches, write link = ["leaf 0", "spine 1"].'
            )
        nics = range(self.nics) if nic is None else [nic]
        return [2 * (node * self.nics + each) + entering for each in nics for entering in (0, 1)]

    def cuts(self) -> list[Cut]:
        rates = self.bandwidth * self.nics
        return [Cut(np.arange(self.nodes), rates, rates)]

    def describe(self) -> str:
        nics = f"{self.nics} NICs of " if self.nics > 1 else ""
        rate, latency = self.settings.bandwidth, self.settings.latency
        return f"{nics}{each_node(rate, show_rate)}, {each_node(latency, show_time)}"
