"""The PCIe links that a node's NICs sit behind."""

from __future__ import annotations

from math import inf

import numpy as np

from emu.machine.fabric import Fabric, Resources
from emu.machine.interconnect import THROUGH_A_CPU
from emu.machine.routes import Hop


class NicSlots:
    """Numbered from `first` on, node by node. A slot's link out is followed by its link in."""

    def __init__(self, fabric: Fabric, first: int) -> None:
        self._fabric, self.first = fabric, first
        self._slots = [slot for slot in fabric.settings.nic_slots or [] if slot.link_bandwidth]
        self._rates = [
            (slot.link_bandwidth or inf) * (THROUGH_A_CPU if slot.crosses_cpu else 1) for slot in self._slots
        ]
        capacity = np.tile(np.repeat(self._rates, 2), fabric.nodes)
        self.resources = [Resources("nic_slots", capacity)] if self._slots else []
        self.stop = first + len(capacity)

    def hops(self, node: np.ndarray, nic: np.ndarray, inwards: np.ndarray | bool) -> list[Hop]:
        """Between a node and one of its NICs."""
        return [
            (self.first + 2 * (node * len(self._slots) + at) + inwards, np.isin(nic, slot.nics))
            for at, slot in enumerate(self._slots)
        ]

    def through_cpu(self) -> np.ndarray:
        """The links that GPUs reach through a CPU."""
        of_a_node = np.repeat([slot.crosses_cpu for slot in self._slots], 2)
        return self.first + np.flatnonzero(np.tile(of_a_node, self._fabric.nodes))

    def together(self, nic_rate: np.ndarray) -> np.ndarray:
        """What all of a node's NICs get through their slots, if each carries this much."""
        branches = {frozenset([nic]): nic_rate for nic in range(self._fabric.nics)}
        slots = zip((frozenset(slot.nics) for slot in self._slots), self._rates, strict=True)
        for nics, rate in sorted(slots, key=lambda slot: len(slot[0])):
            below = [branches.pop(branch) for branch in list(branches) if branch <= nics]
            branches[nics] = np.minimum(sum(below), rate)
        return np.sum(list(branches.values()), axis=0)

    def link_ends(self, link: int) -> tuple[str, str]:
        slot, entering = divmod(link - self.first, 2)
        node, slot = divmod(slot, len(self._slots))
        name, nics = self._fabric.node_names[node], self._slots[slot].nics
        below = f"{name} slot of NIC {', '.join(map(str, nics))}"
        return (below, name) if entering else (name, below)

    def link_name(self, link: int) -> str:
        source, target = self.link_ends(link)
        return f"{source} in" if (link - self.first) % 2 else f"{target} out"
