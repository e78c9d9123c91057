"""What NCCL's search of a machine finds: the kind of GPU, its channels, and a ring for each NIC.

The rates are those of src/graph/{topo.h,search.cc,tuning.cc} in NCCL's source.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from emu.schedule.layout import Layout
from emu.schedule.parts import Parts
from emu.search.context import Context

GB = 1e9
NVLINK_SHARE, PCIE_SHARE, NETWORK_SHARE = 20 / 25, 12 / 16, 48 / 50  # what NCCL expects of a stated rate
_FASTEST_PCIE = 70 * GB
_MOST_RINGS = 16


class Gpu(NamedTuple):
    """Rates are in GB/s. Where there are three, they are for one node, for two, and for more."""

    fastest_link: float  # by which a description is taken for this kind
    channels: int  # in one node with NVLink
    ll: tuple[float, float, float]  # of all channels together
    ring_ll128: float  # this and the next two are one ring's or one tree's
    tree_ll128: tuple[float, float, float]
    tree: tuple[float, float, float]


GPUS = {
    "volta": Gpu(170, 12, (39, 39, 20.4), 20, (20, 20, 20), (26.5, 18.5, 10)),
    "ampere": Gpu(320, 24, (87.7, 22.5, 19), 20, (20, 20, 20), (24, 23.6, 17.8)),
    "hopper": Gpu(600, 24, (141, 39, 20.4), 36.7, (36.7, 36.7, 29), (38.7, 41.4, 36)),
    "blackwell": Gpu(inf, 32, (282, 39, 20.4), 34.5, (55.6, 31.67, 20), (70, 42.8, 24)),
}


class Nvls(NamedTuple):
    """How a generation reduces in its switch. Rates are one head's, in GB/s."""

    efficiency: float  # the share that it reaches of what a ring does on the same link
    channels: int
    fastest: float  # that the search allows
    tree: tuple[float, float]  # on two nodes, and on more


NVLS = {"hopper": Nvls(0.85, 16, 60, (57.7, 45.5)), "blackwell": Nvls(0.74, 32, 90, (96, 43.8))}


class Head(NamedTuple):
    """For each node: the GPU that gets the switch's sums of one block, and the NIC beside it."""

    ranks: tuple[int, ...]
    nics: tuple[int, ...]


class Rail(NamedTuple):
    """A way through all ranks that enters each node at the GPU beside one of its NICs."""

    order: np.ndarray  # of the ranks
    nics: np.ndarray  # for each node


@dataclass(frozen=True)
class Graph:
    layout: Layout
    gpu: str
    nvlink: bool
    link: float  # a GPU's stated rate to the others of its node, in bytes a second
    nic: float
    core: float  # what a whole GPU copies
    switch_reduces: bool

    @classmethod
    def of(cls, context: Context, gpu: str | None = None) -> Graph:
        layout, network = context.layout, context.network
        own = next((level.link_bandwidth for level in network.levels if level.name == "gpu"), None)
        slowest = min((level.link_bandwidth or inf for level in network.levels), default=inf)
        # NCCL goes by the hardware's labels, whatever share of them it then reaches.
        core = max(float(network.core_bandwidth.min()), network.rated.get("core_bandwidth", 0))
        link = max(own or min(slowest, core), network.rated.get("gpu_link_bandwidth", 0))
        nvlink = link > _FASTEST_PCIE
        if gpu is None:
            gpu = next(name for name in GPUS if link <= GPUS[name].fastest_link * GB) if nvlink else "ampere"
        reduces = any(level.switch_reduces for level in network.levels)
        ends = np.array([layout.cluster_nodes[0], layout.cluster_nodes[-1]])
        nic = network.capacity[network.routes(ends, ends[::-1])[0][:, 0]].min() if layout.nodes > 1 else inf
        nic = max(float(nic), network.rated.get("bandwidth", 0))
        return cls(layout, gpu, nvlink, link, min(nic, 1000 * GB), core, reduces)

    @property
    def inside(self) -> float:
        """What NCCL expects between the GPUs of a node."""
        return self.link * (NVLINK_SHARE if self.nvlink else PCIE_SHARE)

    @property
    def network(self) -> float:
        """What it expects of all the NICs that it uses in a node."""
        return self.nic * NETWORK_SHARE * len(self.rails)

    @property
    def shares_nodes(self) -> bool:
        return self.layout.ranks > self.layout.nodes

    @cached_property
    def rings(self) -> int:
        """How many the search finds. NCCL then runs each on two channels."""
        if self.layout.nodes == 1:
            return GPUS[self.gpu].channels // 2 if self.nvlink else 1 + (self.inside >= 24 * GB)
        rails, rate = len(self.rails), self.nic * NETWORK_SHARE / GB
        doubled = rate >= 25 and not (self.gpu in ("hopper", "blackwell") and rate < 50 and rails > 4)
        return min(rails * (1 + doubled), _MOST_RINGS)

    @property
    def channels(self) -> int:
        return 2 * self.rings

    @property
    def reaches_any_nic(self) -> bool:
        """Whether a GPU sends through NICs other than its nearest, as NCCL does over NVLink."""
        parts = self.layout.parts
        return parts.nics > 1 and (self.nvlink or parts.nics > parts.innermost)

    @cached_property
    def rails(self) -> list[Rail]:
        """As many as the node with the fewest NICs in use allows. A single node has one."""
        layout = self.layout
        if layout.nodes == 1 or layout.parts.nics == 1:
            return [Rail(np.arange(layout.ranks), np.zeros(layout.nodes, int))]
        part, nic = (column.tolist() for column in layout.places)
        spans = map(slice, layout.first, layout.first[1:])
        entries = [_entries(layout.parts, tuple(part[span]), tuple(nic[span])) for span in spans]
        first, size = np.array(layout.first)[layout.node_of], np.array(layout.sizes)[layout.node_of]
        rails = []
        for rail in list(zip(*entries, strict=False))[:_MOST_RINGS]:
            nics, heads = np.array(rail).T
            rails.append(Rail(first + (np.arange(layout.ranks) - first + heads[layout.node_of]) % size, nics))
        return rails

    @cached_property
    def heads(self) -> list[Head]:
        """Every GPU of a lone node. On several nodes, those at which the rails enter."""
        if self.layout.nodes == 1:
            return [Head((rank,), (0,)) for rank in range(self.layout.ranks)]
        heads: list[Head] = []
        for rail in self.rails:
            ranks = tuple(rail.order[list(self.layout.first[:-1])].tolist())
            if all({*ranks}.isdisjoint(head.ranks) for head in heads):
                heads.append(Head(ranks, tuple(rail.nics.tolist())))
        return heads

    @property
    def has_nvls(self) -> bool:
        return self.switch_reduces and self.gpu in NVLS and min(self.layout.sizes) > 2 and len(self.heads) > 1


@cache
def _entries(parts: Parts, part: tuple[int, ...], nearest: tuple[int, ...]) -> list[tuple[int, int]]:
    """The NICs that sit beside some rank of a node, each with the first such rank."""
    entries = []
    for nic in range(parts.nics):
        beside = nic * parts.innermost // parts.nics
        if nic in nearest:
            entries.append((nic, nearest.index(nic)))
        elif beside in part and parts.nics > parts.innermost:
            entries.append((nic, part.index(beside)))
    return entries
