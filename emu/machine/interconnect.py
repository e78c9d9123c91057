"""The links between the parts of a node, and the ways over them."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from emu.machine.fabric import Fabric, Resources
from emu.machine.routes import Hop
from emu.machine.wires import Wires
from emu.scenario.levels import Level
from emu.schedule.layout import Layout

# A CPU forwards the traffic of GPUs in small packets, whose headers take the rest of a PCIe link.
# NCCL expects 12 of 16 GB/s there, and four A100 in two pairs were measured at 23.8 of 32.
THROUGH_A_CPU = 0.75
_CPU_LEVELS = ("cpu", "socket", "numa")
_FASTEST_PCIE = 130e9  # PCIe 6 x16. NVLink begins above it.


class Links(NamedTuple):
    """Of one level, the same in every node. On a switch, a part's link out is followed by its link in."""

    first: int
    rates: np.ndarray
    wires: Wires | None
    crosses_cpu: bool
    leads_to_nics: bool  # it is part of the PCIe tree that NICs hang on

    def of(self, node: np.ndarray, link: np.ndarray) -> np.ndarray:
        return self.first + node.astype(np.int64) * len(self.rates) + link


class Interconnect:
    """Numbered from `first` on, level by level and then node by node."""

    def __init__(self, fabric: Fabric, layout: Layout, first: int) -> None:
        self._fabric, self._layout, self._parts = fabric, layout, layout.parts
        self._levels = levels = fabric.settings.levels or []
        self._outermost_cache = next((at for at, level in enumerate(levels) if level.cache_size), -1)
        self.resources: list[Resources] = []
        self.of_level: dict[int, Links] = {}
        fitted = fabric.settings.installed.fitted  # an earlier release's fit has PCIe's losses in its rates
        wires = {
            at: Wires(links, level.link_bandwidth)
            for at, level in enumerate(levels)
            if (links := self._parts.links(at)) is not None and links.any() and level.link_bandwidth
        }
        for at, level in enumerate(levels):
            if at in wires:
                links_of_level = Links(first, wires[at].rates, wires[at], False, False)
            elif level.wiring == "switch" and level.link_bandwidth and self._is_crossed(at, wires):
                crosses_cpu, leads_to_nics = (False, False) if fitted else _place_in_pcie_tree(levels, at)
                rates = np.repeat(np.broadcast_to(level.link_bandwidth, self._parts.total(at)), 2)
                rates = rates * THROUGH_A_CPU if crosses_cpu else rates
                links_of_level = Links(first, rates, None, crosses_cpu, leads_to_nics)
            else:
                continue
            self.of_level[at] = links_of_level
            capacity = np.tile(links_of_level.rates, layout.nodes)
            self.resources.append(Resources(f"{level.name}.link_bandwidth", capacity))
            first += len(capacity)
        self.stop = first

    def _is_crossed(self, level: int, wires: dict[int, Wires]) -> bool:
        """A lone part's link matters only if it leads to other nodes, or stands in for missing wires."""
        if self._parts.total(level) > 1 or (level == 0 and self._parts.nodes_per_switch > 1):
            return True
        below = self._parts.links(level + 1)
        return below is not None and not (level + 1 in wires and wires[level + 1].reaches.all())

    def __bool__(self) -> bool:
        return bool(self.of_level)

    def hops(
        self, node: np.ndarray, source: np.ndarray, target: np.ndarray, near: np.ndarray | float = 0.0
    ) -> list[Hop]:
        """From one innermost part to another: over wires, or by the link of each part left or entered.

        The share `near` is in the target's cache already, and crosses only the links inside that.
        """
        return [hop for hops in self._by_level(node, source, target, near).values() for hop in hops]

    def _by_level(
        self, node: np.ndarray, source: np.ndarray, target: np.ndarray, near: np.ndarray | float = 0.0
    ) -> dict[int, list[Hop]]:
        hops: dict[int, list[Hop]] = {level: [] for level in self.of_level}
        climbing = np.ones(len(source), bool)  # until wires have taken a flow to its goal
        for level, links in reversed(self.of_level.items()):
            here, there = self._parts.around(source, level), self._parts.around(target, level)
            share = 1 - near if level <= self._outermost_cache else 1.0
            if links.wires:
                steps = (step[here, there] for step in links.wires.steps)
                hops[level] = [(links.of(node, link), (climbing & (link >= 0)) * share) for link in steps]
                climbing = climbing & ~links.wires.reaches[here, there]
                continue
            crosses = here != there
            if self._parts.links(level + 1) is not None:  # siblings that no wires join turn round above it
                crosses = self._parts.around(source, level + 1) != self._parts.around(target, level + 1)
            weight = (climbing & crosses) * share
            hops[level] = [(links.of(node, 2 * here), weight), (links.of(node, 2 * there + 1), weight)]
        return hops

    def to_nic(
        self, node: np.ndarray, part: np.ndarray, nic: np.ndarray, inwards: np.ndarray | bool
    ) -> list[Hop]:
        """From an innermost part to one of its node's NICs, or `inwards` from the NIC."""
        beside = np.clip(part, *self._parts.served_by(nic))
        hops = self._by_level(node, np.where(inwards, beside, part), np.where(inwards, part, beside))
        for level, links in self.of_level.items():
            if links.leads_to_nics:  # to a NIC that hangs above this level, the way climbs and stays there
                above, ((out, crosses), (into, _)) = ~self.holds_nic(level, nic), hops[level]
                last = links.of(
                    node, 2 * self._parts.around(np.where(crosses, part, beside), level) + inwards
                )
                hops[level] = [(out, crosses * ~above), (into, crosses * ~above), (last, above)]
        return [hop for of_level in hops.values() for hop in of_level]

    def holds_nic(self, level: int, nic: np.ndarray) -> np.ndarray:
        """Whether each NIC hangs inside one part of this level. None hangs inside a GPU."""
        first, last = (self._parts.around(end, level) for end in self._parts.served_by(nic))
        return (first == last) & ("gpu" not in self._parts.names[: level + 1])

    def to_switch(self, node: np.ndarray, part: np.ndarray, down: np.ndarray | bool) -> list[Hop]:
        """From an innermost part to the switch between the outermost ones, or `down` the other way."""
        return [
            (links.of(node, 2 * self._parts.around(part, level) + down), 1.0)
            for level, links in self.of_level.items()
            if not links.wires
        ]

    def crosses_cpu(self, level: int) -> bool:
        return level in self.of_level and self.of_level[level].crosses_cpu

    def through_cpu(self) -> np.ndarray:
        """The links of all such levels."""
        nodes, found = self._layout.nodes, [np.zeros(0, int)]
        found += [
            links.first + np.arange(nodes * len(links.rates))
            for links in self.of_level.values()
            if links.crosses_cpu
        ]
        return np.concatenate(found)

    def wire_rates(self, level: int) -> list[float] | None:
        """The least and the most between two parts that are joined directly, if any are."""
        wires = self.of_level[level].wires if level in self.of_level else None
        return [float(wires.rates.min()), float(wires.rates.max())] if wires else None

    def part_rates(self) -> np.ndarray:
        """Between each two innermost parts: the rate of a transfer that has the links to itself."""
        source, target = np.indices((self._parts.innermost,) * 2).reshape(2, -1)
        rates = np.full(len(source), inf)
        for level, hops in self._by_level(np.zeros_like(source), source, target).items():
            links = self.of_level[level]
            for link, weight in hops:
                rates = np.minimum(rates, np.where(weight, links.rates[link - links.first], inf))
        return rates.reshape(self._parts.innermost, -1)

    def links_of(self, name: str, ranks: range) -> list[int]:
        """The links, both ways, of the parts of this level that hold these ranks."""
        level = next((at for at in self.of_level if self._levels[at].name == name), None)
        if level is None:
            return []
        links, parts = self.of_level[level], self._parts.around(self._layout.places.part[ranks], level)
        if links.wires:
            touches = np.isin(links.wires.source, parts) | np.isin(links.wires.target, parts)
        else:
            touches = np.isin(np.arange(len(links.rates)) // 2, parts)
        return links.of(self._layout.node_of[ranks[0]], np.flatnonzero(touches)).tolist()

    def _find(self, link: int) -> tuple[int, str, int]:
        """A link's level, the name of its node, and its number there."""
        level = max(at for at, links in self.of_level.items() if links.first <= link)
        node, number = divmod(link - self.of_level[level].first, len(self.of_level[level].rates))
        return level, self._fabric.node_names[node], number

    def link_ends(self, link: int) -> tuple[str, str]:
        level, node, number = self._find(link)
        name = self._levels[level].name
        if wires := self.of_level[level].wires:
            return f"{node} {name} {wires.source[number]}", f"{node} {name} {wires.target[number]}"
        part, entering = divmod(number, 2)
        above = f"{node} {self._levels[level - 1].name} {self._parts.parents(level)[part]}" if level else node
        below = f"{node} {name} {part}"
        return (above, below) if entering else (below, above)

    def link_name(self, link: int) -> str:
        (level, node, number), ends = self._find(link), self.link_ends(link)
        if self.of_level[level].wires:
            return f"{ends[0]} → {ends[1].removeprefix(f'{node} ')}"
        return f"{ends[1]} in" if number % 2 else f"{ends[0]} out"


def _place_in_pcie_tree(levels: Sequence[Level], at: int) -> tuple[bool, bool]:
    """Whether a level's links lead through a CPU, and whether they lie on the way from a GPU to a NIC.

    A lone level of GPUs is taken as written. Any other level down to the GPUs is PCIe unless it is too fast.
    """
    names, level = [each.name for each in levels], levels[at]
    if "gpu" not in names[max(at, 1) :] or np.max(level.link_bandwidth or 0) > _FASTEST_PCIE:
        return False, False
    if level.nodes_per_switch:
        return False, False
    is_cpu = names[at] in _CPU_LEVELS
    return is_cpu or at == 0 or names[at - 1] in _CPU_LEVELS, not is_cpu
