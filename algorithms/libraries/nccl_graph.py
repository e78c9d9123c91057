"""What NCCL's search of a machine finds: the kind of GPU, its channels, and what its switch can add.

The rates are those of src/graph/{topo.h,search.cc,tuning.cc} in NCCL's source.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from emu.algorithms.libraries.mesh_rings import has_ring
from emu.algorithms.libraries.nccl_rails import Head, Rails
from emu.schedule.layout import Layout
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
    channels: tuple[int, int]  # in one host, and in several
    fastest: float  # that the search allows
    tree: tuple[float, float]  # on two hosts, and on more


NVLS = {"hopper": Nvls(0.85, (16, 16), 60, (57.7, 45.5)), "blackwell": Nvls(0.74, (24, 32), 90, (96, 80))}
_MOST_HEADS = 32
_SWITCH_ADDS = ("float16", "bfloat16", "float32", "float64", "int32", "uint32", "int64", "uint64")
_SWITCH_COMPARES = tuple(name for name in _SWITCH_ADDS if name not in ("float32", "float64"))


@dataclass(frozen=True)
class Graph:
    layout: Layout
    rails: Rails
    gpu: str
    link: float  # the stated rate that a GPU has to the others of its host in this call, in bytes a second
    nvlink: bool
    nic: float
    switch_reduces: bool  # values of this type, with this operation
    dtype: str

    @classmethod
    def of(cls, context: Context, gpu: str | None = None) -> Graph:
        layout, network, rails = context.layout, context.network, Rails(context.layout)
        own = next((level.link_bandwidth for level in network.levels if level.name == "gpu"), None)
        slowest = min((level.link_bandwidth or inf for level in network.levels), default=inf)
        # NCCL goes by the hardware's labels, whatever share of them it then reaches.
        core = max(float(network.core_bandwidth.min()), network.rated.get("core_bandwidth", 0))
        label = max(own or min(slowest, core), network.rated.get("gpu_link_bandwidth", 0))
        if gpu is None:
            fitting = (name for name in GPUS if label <= GPUS[name].fastest_link * GB)
            gpu = next(fitting) if label > _FASTEST_PCIE else "ampere"
        link, direct = _link_in_use(context, rails, label) if own else (label, True)
        ends = np.array([layout.cluster_nodes[0], layout.cluster_nodes[-1]])
        nic = network.capacity[network.routes(ends, ends[::-1])[0][:, 0]].min() if layout.nodes > 1 else inf
        nic = min(float(nic), network.nic_rate_limit / layout.parts.nics) if rails.hosts.nodes > 1 else inf
        nic = min(max(nic, network.rated.get("bandwidth", 0)), 1000 * GB)
        types = {"sum": _SWITCH_ADDS, "min": _SWITCH_COMPARES, "max": _SWITCH_COMPARES}.get(context.op, ())
        reduces = context.dtype in types and any(level.switch_reduces for level in network.levels)
        return cls(layout, rails, gpu, link, direct and label > _FASTEST_PCIE, nic, reduces, context.dtype)

    @property
    def hosts(self) -> Layout:
        """The ranks by what NCCL takes for a node: an NVLink domain is one."""
        return self.rails.hosts

    @property
    def inside(self) -> float:
        """What NCCL expects between the GPUs of a host."""
        return self.link * (NVLINK_SHARE if self.nvlink else PCIE_SHARE)

    @property
    def network(self) -> float:
        """What it expects of all the NICs that it uses in a host."""
        return self.nic * NETWORK_SHARE * len(self.rails)

    @property
    def shares_hosts(self) -> bool:
        return self.hosts.ranks > self.hosts.nodes

    @cached_property
    def rings(self) -> int:
        """How many the search finds. NCCL then runs each on two channels."""
        if self.hosts.nodes == 1:
            return GPUS[self.gpu].channels // 2 if self.nvlink else 1 + (self.inside >= 24 * GB)
        rails, rate = len(self.rails), self.nic * NETWORK_SHARE / GB
        doubled = rate >= 25 and not (self.gpu in ("hopper", "blackwell") and rate < 50 and rails > 4)
        return min(rails * (1 + doubled), _MOST_RINGS)

    @property
    def channels(self) -> int:
        return max(2 * self.rings, len(self.rails))

    @property
    def reaches_any_nic(self) -> bool:
        """Whether a GPU sends through NICs other than its nearest, as NCCL does over NVLink."""
        parts = self.layout.parts
        return parts.nics > 1 and (self.nvlink or parts.nics > parts.innermost)

    @property
    def nics_a_gpu(self) -> int:
        """How many each rank has to itself, side by side; or 1."""
        parts = self.layout.parts
        each, rest = divmod(parts.nics, parts.innermost)
        if each < 2 or rest or parts.placed_nics:
            return 1
        places = self.layout.node_of * parts.innermost + self.layout.places.part
        return each if len(np.unique(places)) == self.layout.ranks else 1

    @cached_property
    def heads(self) -> list[Head]:
        return self.rails.heads(_MOST_HEADS)

    @property
    def has_nvls(self) -> bool:
        able = self.switch_reduces and self.nvlink and self.gpu in NVLS
        return able and min(self.hosts.sizes) > 2 and len(self.heads) > 1


def _link_in_use(context: Context, rails: Rails, label: float) -> tuple[float, bool]:
    """What is left of a GPU's rate among the ranks of a host, and whether a ring needs only its own links."""
    parts, used = context.layout.parts, np.unique(context.layout.places.part[: rails.hosts.sizes[0]])
    if len(used) < 2:
        return label, True
    if rails.links and has_ring(rails.links):
        links = parts.links(len(parts.names) - 1)
        assert links is not None
        return label * min(map(sum, rails.links)) / int(links.sum(axis=1).max()), True
    if len(parts.names) == 1 and not rails.links:
        return label, True
    slowest = float(context.network.part_rates()[used, np.roll(used, 1)].min())
    return (slowest, False) if slowest <= _FASTEST_PCIE < label else (min(label, slowest), True)
