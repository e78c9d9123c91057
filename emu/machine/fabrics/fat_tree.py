"""A fat tree of two or three tiers of switches."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emu.errors import ScenarioError
from emu.machine.fabric import Cut, Resources, Uplinks
from emu.machine.fabrics.multipath import Multipath
from emu.machine.routes import Hop, Routes
from emu.scenario.cluster import ClusterSettings
from emu.scenario.fabric import MAX_UPLINKS, FatTreeSettings


class Tier(NamedTuple):
    """The links up from the leaves, or up from the pods. Each is followed by the one back down."""

    leaves: int  # in one leaf or pod
    cables: int  # up from one of those
    links: int  # the resources that stand for them
    rate: float  # of those links together
    first: int


class FatTree(Multipath):
    """A leaf has one link to each spine of its pod, and a spine has its own share of the core switches.

    Adaptive routing loads parallel links alike, so they are one resource, with the sum of their rates.
    """

    def __init__(self, settings: ClusterSettings, fabric: FatTreeSettings) -> None:
        super().__init__(settings, fabric)
        self.fabric, self.rails = fabric, self.nics if fabric.rails else 1
        self.leaves = -(-self.room // fabric.nodes_per_switch) * self.rails
        ports = fabric.nodes_per_switch * self.nics // self.rails
        self.tiers: list[Tier] = []
        towards_nodes = ports * self.bandwidth.max()
        key, rate = fabric.uplink(towards_nodes)
        self.oversubscription = towards_nodes / rate
        spines = fabric.uplinks or min(_links(ports / self.oversubscription), MAX_UPLINKS)
        self._add(key, 1, spines, rate * fabric.left("spine"))
        if fabric.has_core:
            pod = fabric.switches_per_pod or fabric.nodes_per_switch * self.rails
            if pod % self.rails:
                raise ScenarioError(
                    f"cluster.fabric: a pod holds all {self.rails} rails of its nodes, so switches_per_pod "
                    f"must be a multiple of that, such as {-(-pod // self.rails) * self.rails}, and not {pod}"
                )
            uplinks = pod / fabric.core_oversubscription
            rate *= uplinks * fabric.left("core")
            self._add("fabric.core_oversubscription", pod, spines * _links(uplinks), rate)

    def _add(self, key: str, leaves: int, cables: int, rate: float) -> None:
        links = 1 if self.fabric.routing == "adaptive" else cables
        first = sum(len(kind.capacity) for kind in self.resources)
        self.tiers.append(Tier(leaves, cables, links, rate, first))
        count = 2 * links * -(-self.leaves // leaves)
        self.resources.append(Resources(key, np.broadcast_to(rate / links, count)))

    def switch_of(self, nic: np.ndarray) -> np.ndarray:
        return self.place[nic // self.nics] // self.fabric.nodes_per_switch * self.rails + nic % self.rails

    def port_of(self, nic: np.ndarray) -> np.ndarray:
        if self.rails == 1:
            return super().port_of(nic)
        size = self.fabric.nodes_per_switch
        return self.switch_of(nic) * size + self.place[nic // self.nics] % size

    def between(self, here: np.ndarray, there: np.ndarray, pick: np.ndarray) -> tuple[Routes, np.ndarray]:
        hops: list[Hop] = []
        crossed = np.zeros(len(here))
        for tier in self.tiers:  # a pod's link k starts from spine k % spines, which the leaf has picked too
            left, entered, link = here // tier.leaves, there // tier.leaves, pick % tier.links
            hops.append((tier.first + 2 * (left * tier.links + link), left != entered))
            hops.append((tier.first + 2 * (entered * tier.links + link) + 1, left != entered))
            crossed += 2 * (left != entered)
        return Routes.of(len(here), hops), crossed * self.fabric.hop_latency

    def uplinks(self, nic: np.ndarray) -> list[Uplinks]:
        steps, leaf = super().uplinks(nic), self.switch_of(nic)
        for number, tier in enumerate(self.tiers, 1):
            up = tier.first + 2 * (leaf // tier.leaves * tier.links + nic % self.nics % tier.links)
            pod = leaf // self.tiers[number].leaves if number < len(self.tiers) else 0 * leaf
            steps.append(Uplinks(number * self.leaves + pod, up, up + 1, self.fabric.hop_latency))
        return steps

    def switch_name(self, switch: int) -> str:
        return f"leaf {switch}"

    def inner_ends(self, link: int) -> tuple[str, str]:
        return self._ends(link + self.nic_links)

    def cable_ends(self, link: int) -> list[tuple[str, str]]:
        if link < self.nic_links or self.fabric.routing != "adaptive":
            return []
        return [self._ends(link, cable) for cable in range(self._tier_of(link).cables)]

    def _tier_of(self, link: int) -> Tier:
        return next(tier for tier in reversed(self.tiers) if tier.first <= link)

    def _ends(self, link: int, cable: int | None = None) -> tuple[str, str]:
        tier = self._tier_of(link)
        pair, down = divmod(link - tier.first, 2)
        owner = pair // tier.links
        if self.fabric.routing != "adaptive":
            cable = pair % tier.links
        if tier is self.tiers[0]:
            ends = self.switch_name(owner), self._spine(owner // self.tiers[-1].leaves, cable)
        else:
            ends = self._spine(owner, cable), "core" if cable is None else f"core {cable}"
        return (ends[1], ends[0]) if down else ends

    def _spine(self, pod: int, cable: int | None) -> str:
        name = "spines" if cable is None else f"spine {cable % self.tiers[0].cables}"
        return f"pod {pod} {name}" if self.fabric.has_core else name

    def cuts(self) -> list[Cut]:
        size, (leaves, *pods) = self.fabric.nodes_per_switch, self.tiers
        return [
            *super().cuts(),
            self.cut(size, leaves.rate * self.rails),
            *(self.cut(size * pod.leaves // self.rails, pod.rate) for pod in pods),
        ]

    def describe(self) -> str:
        fabric = self.fabric
        kind = "rail-optimised fat tree" if self.rails > 1 else "fat tree"
        leaves = "1 leaf" if self.leaves == 1 else f"{self.leaves} leaves"
        shape = f"{kind} of {leaves} at {self.oversubscription:g}:1"
        if fabric.has_core:
            shape += (
                f" in {-(-self.leaves // self.tiers[1].leaves)} pods at {fabric.core_oversubscription:g}:1"
            )
        return self.described(shape)


def _links(worth: float) -> int:
    """How many links carry what that many of the tier below would: none is slower, unless one is too many."""
    return max(1, int(worth + 1e-9))
