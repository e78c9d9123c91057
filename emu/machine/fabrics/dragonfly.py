"""A dragonfly: groups of switches, with every two switches of a group and every two groups linked."""

from __future__ import annotations

import numpy as np

from emu.common.units import show_rate
from emu.machine.fabric import Cut, Resources, Uplinks
from emu.machine.fabrics.multipath import Multipath
from emu.machine.fabrics.placement import Numbers
from emu.machine.routes import Hop, Routes
from emu.scenario.cluster import ClusterSettings
from emu.scenario.fabric import DragonflySettings


class Dragonfly(Multipath):
    """A route between groups is minimal: at most one local link, one global link, and one more local link.

    A group's global links are numbered by how far ahead their other group is, and dealt to its switches
    in turn. A switch's local links are numbered likewise.
    """

    def __init__(self, settings: ClusterSettings, fabric: DragonflySettings) -> None:
        super().__init__(settings, fabric)
        self.fabric, self.size = fabric, fabric.switches_per_group
        self.groups = -(-self.room // (fabric.nodes_per_switch * self.size))
        self.ports = (self.groups - 1) * fabric.global_links  # the global links of one group
        self.local_rate = (fabric.local_bandwidth or self.bandwidth.max()) * fabric.left("local")
        self.global_rate = (fabric.global_bandwidth or self.bandwidth.max()) * fabric.left("global")
        self.far = fabric.hop_latency if fabric.global_latency is None else fabric.global_latency
        self.local_links = self.groups * self.size * (self.size - 1)
        self.resources += [
            Resources("fabric.local_bandwidth", np.broadcast_to(self.local_rate, self.local_links)),
            Resources("fabric.global_bandwidth", np.broadcast_to(self.global_rate, self.groups * self.ports)),
        ]

    def switch_of(self, nic: np.ndarray) -> np.ndarray:
        return self.place[nic // self.nics] // self.fabric.nodes_per_switch

    def _port(self, group: Numbers, other: Numbers, which: Numbers) -> Numbers:
        return (other - group - 1) % self.groups * self.fabric.global_links + which

    def _holder(self, group: Numbers, other: Numbers, which: Numbers) -> Numbers:
        """The switch of `group` that has this one of the global links to `other`."""
        return group * self.size + self._port(group, other, which) % self.size

    def _local(self, here: np.ndarray, there: np.ndarray) -> np.ndarray:
        link = self.nic_links + here * (self.size - 1) + (there - here - 1) % self.size
        return np.where(here != there, link, -1)

    def _global(self, group: np.ndarray, other: np.ndarray, which: np.ndarray) -> np.ndarray:
        link = self.nic_links + self.local_links + group * self.ports + self._port(group, other, which)
        return np.where(group != other, link, -1)

    def between(self, here: np.ndarray, there: np.ndarray, pick: np.ndarray) -> tuple[Routes, np.ndarray]:
        fabric, left, entered = self.fabric, here // self.size, there // self.size
        apart, parallel = left != entered, fabric.global_links
        choices = np.arange(parallel)[:, None] if fabric.routing == "adaptive" else (pick % parallel)[None]
        hops: list[Hop] = [(self._local(here, there), ~apart)]
        share, longest = apart / len(choices), (~apart & (here != there)).astype(int)
        for which in choices:
            out, back = self._holder(left, entered, which), self._holder(entered, left, which)
            link = self._global(left, entered, which)
            hops += [(self._local(here, out), share), (link, share), (self._local(back, there), share)]
            longest = np.maximum(longest, apart * ((here != out).astype(int) + (back != there)))
        routes = Routes.of(len(here), hops)
        return routes.merged() if len(
            choices
        ) > self.size else routes, longest * fabric.hop_latency + apart * self.far

    def uplinks(self, nic: np.ndarray) -> list[Uplinks]:
        """Along the minimal route to the switch of the job's first node."""
        own, top = self.switch_of(nic), self.switch_of(0 * nic)
        left, entered, which = own // self.size, top // self.size, nic % self.nics % self.fabric.global_links
        out = np.where(left != entered, self._holder(left, entered, which), own)
        back = np.where(left != entered, self._holder(entered, left, which), own)
        forth, home = self._global(left, entered, which), self._global(entered, left, which)
        first, last = (
            Uplinks(to, self._local(at, to), self._local(to, at), (at != to) * self.fabric.hop_latency)
            for at, to in ((own, out), (back, top))
        )
        return [*super().uplinks(nic), first, Uplinks(back, forth, home, (out != back) * self.far), last]

    def switch_name(self, switch: int) -> str:
        return f"group {switch // self.size} switch {switch % self.size}"

    def inner_ends(self, link: int) -> tuple[str, str]:
        if link < self.local_links:
            here, ahead = divmod(link, self.size - 1)
            there = here - here % self.size + (here + ahead + 1) % self.size
        else:
            group, port = divmod(link - self.local_links, self.ports)
            ahead, which = divmod(port, self.fabric.global_links)
            other = (group + ahead + 1) % self.groups
            here, there = self._holder(group, other, which), self._holder(other, group, which)
        return self.switch_name(here), self.switch_name(there)

    def cuts(self) -> list[Cut]:
        nodes = self.fabric.nodes_per_switch
        switch = (self.size - 1) * self.local_rate + -(-self.ports // self.size) * self.global_rate
        # No route passes through a third group, so links to groups without the job's nodes are of no use.
        group = np.unique(self.place // (nodes * self.size), return_inverse=True)[1]
        groups, pair = int(group.max()) + 1, self.fabric.global_links * self.global_rate
        halves = np.full(2, groups // 2 * (groups - groups // 2) * pair)
        return [
            *super().cuts(),
            self.cut(nodes, switch),
            self.cut(nodes * self.size, (groups - 1) * pair),
            Cut((group >= groups // 2).astype(int), halves, halves),
        ]

    def describe(self) -> str:
        fabric = self.fabric
        rate = show_rate(fabric.global_bandwidth or self.bandwidth.max())
        nodes = f"{fabric.nodes_per_switch} node" + ("s" if fabric.nodes_per_switch > 1 else "")
        return self.described(
            f"dragonfly of {self.groups} groups × {self.size} switches × {nodes}, "
            f"{fabric.global_links} × {rate} between two groups"
        )
