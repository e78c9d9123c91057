"""In network: the switches add the vectors on their way up, and copy the sum back down.

As SHARP does between nodes, and NVLS inside one. The vector goes in chunks, so that links are busy in both
directions at once. With c chunks, each node sends c messages and n bytes, about half of what a ring sends.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from math import ceil, sqrt

import numpy as np

from emu.algorithms.allreduce.multi_lane import in_lanes
from emu.errors import ScenarioError
from emu.schedule.group import Group
from emu.schedule.switch_phases import (
    NodeSwitch,
    SwitchTree,
    switch_allreduce,
)
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import whole

Trees = Callable[[int], SwitchTree]  # for each NIC

_MOST_CHUNKS, _MOST_MESSAGES = 128, 250_000  # by default: more gain little, and take long to time


def between_nodes(nodes: Group, data: View, *, trees: Trees, chunks: int) -> None:
    if nodes.size > 1:
        down = nodes.lane()
        for chunk in data.split(chunks):
            switch_allreduce(nodes, down, chunk, trees(nodes.nic))


class _Rails:
    """For each rank of the smallest domain: the ranks in its place in all domains, and their switches."""

    def __init__(self, context: Context) -> None:
        self._layout, self._network = context.layout, context.network
        _, self._firsts, sizes = np.unique(self._layout.domain_of, return_index=True, return_counts=True)
        self.count, self.domains, self.largest = int(sizes.min()), len(sizes), int(sizes.max())
        self.tree = cache(self._tree)

    def nic(self, rail: int) -> int:
        per_node = min(self._layout.sizes)
        return rail % per_node * self._layout.parts.nics // per_node

    def group(self, world: Group, rail: int) -> Group:
        if self.domains == self._layout.nodes:
            return world.across_nodes.via(self.nic(rail))
        return world.subgroup((self._firsts + rail).tolist()).via(self.nic(rail))

    def _tree(self, rail: int) -> SwitchTree:
        nodes = np.array(self._layout.cluster_nodes)[self._layout.node_of[self._firsts + rail]]
        return SwitchTree(self._network.switches_above(nodes, self.nic(rail)))


def through_both(world: Group, data: View, *, rails: _Rails, chunks: int) -> None:
    """The switch of a node or a domain sums block j for rank j, which sends it through the network's."""
    node, owners = world.domain, rails.count
    crosses = rails.domains > 1 and node.rank < owners
    summed, spread, switch = node.lane(), node.lane(), NodeSwitch(node, owners)
    up = down = summed
    if crosses:
        rail = rails.group(world, node.rank)
        up, down, gathering = rail.lane(), rail.lane(), node.lane()
    for chunk in data.split(chunks):
        blocks = chunk.split(owners)
        switch.reduce_scatter(node, summed, blocks)
        if crosses:
            _after(summed, up)
            switch_allreduce(up, down, blocks[node.rank], rails.tree(node.rank))
            _after(down, gathering)
        switch.all_gather(gathering if crosses else summed, spread, blocks)


def _after(lane: Group, other: Group) -> None:
    lane.signal(lane.rank, "next")
    other.wait(other.rank, "next")


def choose(context: Context, *, chunks: int | None = None, nvls: bool | None = None) -> Choice:
    """`chunks`: by default, from the size. `nvls`: whether the switch between a node's GPUs adds too."""
    layout, network = context.layout, context.network
    nvls, nodes = _uses_nvls(context, nvls), np.array(layout.cluster_nodes)
    both = _Rails(context)
    if (both.domains if nvls else layout.nodes) > 1 and not network.switches_above(nodes[:1], 0):
        raise ScenarioError(
            "it needs switches between the nodes: one switch, racks, a fat tree or a dragonfly. "
            "A torus and a graph of links have none that it can use."
        )
    trees = cache(lambda nic: SwitchTree(network.switches_above(nodes, nic)))
    outer, rails = in_lanes(context)
    rails = both.count if nvls else rails
    warnings = []
    if chunks is None:
        best = min(_best_chunks(context, trees, rails, nvls), _MOST_CHUNKS)
        chunks = min(best, max(_MOST_MESSAGES // ((both.domains if nvls else layout.nodes) * rails), 1))
        if chunks < best / 2:
            warnings.append(
                f"in_network has {chunks} chunks, to be timed quickly. chunks = {best} is faster."
            )
    chunks = min(whole("chunks", chunks), max(context.count // rails, 1))
    if nvls:
        write = partial(through_both, rails=both, chunks=chunks)
    else:
        write = partial(outer, between=partial(between_nodes, trees=trees, chunks=chunks))
    return Choice(write, {"chunks": chunks, "nvls": nvls}, warnings=warnings)


def _domains(context: Context) -> int:
    return len(np.unique(context.layout.domain_of))


def _uses_nvls(context: Context, asked: bool | None) -> bool:
    """By default where the cluster says so, and in a lone node of GPUs, which has no other switch."""
    outermost = context.network.levels[0] if context.network.levels else None
    several = bool(outermost and outermost.count * context.layout.parts.nodes_per_switch > 1)
    linked = bool(outermost and outermost.link_bandwidth and not outermost.wired and several)
    if not isinstance(asked, bool | None):
        raise ScenarioError(f"nvls is true or false, not {asked!r}")
    if asked and not linked:
        raise ScenarioError(
            "nvls needs a node whose outermost level has several parts on a switch, and a link_bandwidth"
        )
    if asked is None and outermost and linked:
        asked = outermost.switch_reduces or (outermost.name == "gpu" and _domains(context) == 1)
    return bool(asked) and context.layout.ranks > _domains(context)


def _best_chunks(context: Context, trees: Trees, rails: int, nvls: bool) -> int:
    """Each hop holds a chunk until it has all of it, and each chunk costs its senders an overhead."""
    layout, network, size = context.layout, context.network, context.count * context.wire_bytes
    filling = 3 * size / (network.levels[0].link_bandwidth or 1) if nvls else 0.0
    overhead = float(network.sync_overhead.max())
    if (_domains(context) if nvls else layout.nodes) > 1:
        rate = min(rails, layout.parts.nics) * float(network.capacity[0])
        filling += (2 * trees(0).height - 1 + nvls) * size / rate
        overhead = float(network.message_overhead.max())
    return max(ceil(sqrt(filling / max(overhead, 1e-8)) - 0.5), 1)


def suits(context: Context) -> bool:
    """Only on hardware that the scenario says has such switches."""
    if _domains(context) > 1:
        return context.network.switches_reduce
    return any(level.switch_reduces for level in context.network.levels) and context.layout.ranks > 1
