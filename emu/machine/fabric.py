"""What the network between nodes must tell the machine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from emu.errors import ScenarioError
from emu.machine.routes import Routes
from emu.scenario.cluster import ClusterSettings
from emu.search.sites import SiteGraph


class Resources(NamedTuple):
    """Resources of one kind."""

    key: str  # the scenario's key that sets their rate
    capacity: np.ndarray  # bytes a second


class Cut(NamedTuple):
    """A partition of the nodes, or of the ranks, and the most that can leave and enter each part a second."""

    part_of: np.ndarray
    leaving: np.ndarray
    entering: np.ndarray


class Uplinks(NamedTuple):
    """For each of some NICs, one step of its way to the top of the fabric."""

    switch: np.ndarray  # a number for the switch that is reached
    up: np.ndarray  # the link that leads there, or -1 if the step stays in one switch
    down: np.ndarray  # and the link back
    latency: np.ndarray | float


class Fabric(ABC):
    """The directed links between nodes, the NICs' own included, numbered from 0 in the order of `resources`.

    NIC k of node n has the number n * nics + k.
    """

    resources: list[Resources]
    graph: SiteGraph | None = None  # for planners, where links join sites
    torus: tuple[int, ...] | None = None  # for planners: its shape, where the nodes fill one in order
    one_switch = False  # then its only links are the NICs', node after node

    def __init__(self, settings: ClusterSettings, nodes: int) -> None:
        self.settings, self.nodes, self.nics = settings, nodes, settings.nics
        self.node_names: Sequence[str] = _NodeNumbers(nodes)
        self.warnings: list[str] = []
        self.site_kinds: dict[str, str] = {}  # by name, for the sites that are known to be switches

    def per_node(self, key: str) -> np.ndarray:
        values = self.settings.by_node(key)
        if len(values) not in (1, self.nodes):
            raise ScenarioError(
                f"cluster.{key}: a list here is per node, and {len(values)} values do not fit {self.nodes} "
                f'nodes. To sweep it, write "cluster.{key}" = [...] under [sweep].'
            )
        return np.broadcast_to(values, self.nodes)

    def nic_name(self, nic: int) -> str:
        node, which = divmod(nic, self.nics)
        return f"{self.node_names[node]} NIC {which}" if self.nics > 1 else self.node_names[node]

    @abstractmethod
    def routes(self, source: np.ndarray, target: np.ndarray) -> tuple[Routes, np.ndarray]:
        """For pairs of NICs on different nodes: each route, with no link twice, and its latency."""

    @abstractmethod
    def link_name(self, link: int) -> str: ...

    @abstractmethod
    def link_ends(self, link: int) -> tuple[str, str]:
        """The names of what the link leaves and what it enters."""

    @abstractmethod
    def links_of(self, node: int, peer: int | None = None, nic: int | None = None) -> list[int]:
        """The links, in both directions, that a fault on this node's connection, or on one NIC, hits."""

    @abstractmethod
    def cuts(self) -> list[Cut]:
        """The partitions of the nodes that may hold a collective back."""

    @abstractmethod
    def describe(self) -> str:
        """The network in a few words, for a heading."""

    def uplinks(self, nic: np.ndarray) -> list[Uplinks]:
        """The tree along which switches can reduce, tier by tier. Equal NICs of all nodes meet at its top."""
        return []

    def switches_above(self, nodes: np.ndarray, nic: int) -> list[np.ndarray]:
        return [step.switch for step in self.uplinks(nodes * self.nics + nic)]

    def cable_ends(self, link: int) -> list[tuple[str, str]]:
        """For a link that stands for several cables which share its load evenly: the ends of each."""
        return []

    def positions(self) -> np.ndarray:
        """A number for each node. Nodes with the same one could swap places, and no route would notice."""
        return np.arange(self.nodes)

    def nic_rate(self) -> np.ndarray:
        """For each node, the most that one of its NICs sends or receives a second."""
        return self.per_node("bandwidth")

    def best_rate(self) -> float:
        """The most of each rank's bytes that an all-reduce gets through a second, where `cuts` miss it."""
        return inf

    def cautions(self, sent: np.ndarray, seconds: float) -> list[str]:
        """Doubts about a run in which each node sent these bytes over links in this time."""
        return []

    def between_nodes(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For planners: the links from one node's first NIC to another's, padded with -1, and the latency."""
        routes, latency = self.routes(source * self.nics, target * self.nics)
        return routes.padded(), latency

    def shares(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Beside each link of `between_nodes`, the share of the flow that it carries."""
        routes = self.routes(source * self.nics, target * self.nics)[0]
        shares = (routes.padded() >= 0).astype(float)
        shares[shares > 0] = routes.weight
        return shares


class _NodeNumbers(Sequence[str]):
    """The names of nodes that have only numbers, made when they are read."""

    def __init__(self, nodes: int) -> None:
        self._numbers = range(nodes)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, node: int) -> str:  # type: ignore[override]
        return f"node {self._numbers[node]}"


def each_node(values: list[float], show: Callable[[float], str]) -> str:
    """A setting that may differ by node, for a heading."""
    shown = [show(value) for value in values[:9]]
    shown = shown if len(shown) <= 8 else [*shown[:7], "..."]
    return shown[0] if len(shown) == 1 else f"[{', '.join(shown)}] per node"
