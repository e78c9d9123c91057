"""Describes a machine as plain data. It asks a fabric only what every fabric must answer."""

from __future__ import annotations

from collections import defaultdict
from math import inf

import numpy as np

from emu.machine.fabric import Fabric
from emu.machine.model import Machine
from emu.results.machine import (
    LevelFacts,
    LinkFacts,
    LinkKind,
    MachineFacts,
    NetworkFacts,
    NicFacts,
    NodeKind,
    SlotFacts,
    Tier,
)

MAX_NODE_KINDS = 8
MAX_LISTED_LINKS, MAX_LISTED_ENDS = 2000, 300  # more could not be drawn
MAX_SORTED_LINKS = 2_000_000  # reading each one's ends takes some seconds
_LATENCY_SAMPLE = 256
_NO_DIGITS = str.maketrans("", "", "0123456789,.()")


def describe(machine: Machine) -> MachineFacts:
    layout = machine.layout
    firsts, lasts = (ends.tolist() for ends in layout.parts.served_by(np.arange(layout.parts.nics)))
    levels = [
        LevelFacts(
            name=level.name,
            count=level.count,
            link_bandwidth=level.link_bandwidth,
            memory_bandwidth=level.memory_bandwidth,
            cache_size=level.cache_size,
            cache_bandwidth=level.cache_bandwidth,
            sync_overhead_s=level.sync_overhead,
            cores=level.cores,
            wiring=level.wiring if isinstance(level.wiring, str) else list(map(list, level.wiring)),
            one_link=machine.inside.links.wire_rates(at),
            nodes_per_switch=level.nodes_per_switch or 1,
            switch_reduces=level.switch_reduces,
            crosses_cpu=machine.inside.links.crosses_cpu(at),
        )
        for at, level in enumerate(machine.inside.levels)
    ]
    slots = [
        SlotFacts(nics=slot.nics, link_bandwidth=slot.link_bandwidth, crosses_cpu=slot.crosses_cpu)
        for slot in machine.settings.nic_slots or []
        if slot.link_bandwidth
    ]
    return MachineFacts(
        heading=machine.heading(),
        nodes=layout.nodes,
        ranks=layout.ranks,
        binding=layout.parts.binding,
        levels=levels,
        nics=[NicFacts(first_part=first, last_part=last) for first, last in zip(firsts, lasts, strict=True)],
        nic_slots=slots,
        node_kinds=_node_kinds(machine),
        network=_network(machine.fabric),
        warnings=list(machine.warnings),
    )


def _node_kinds(machine: Machine) -> list[NodeKind]:
    layout, nic_rate = machine.layout, machine.fabric.nic_rate()
    rates = nic_rate, machine.core_bandwidth, machine.memory_bandwidth, machine.cpu_speed, machine.flops
    table = np.column_stack((layout.sizes, machine.message_overhead, machine.sync_overhead, *rates))
    _, firsts, counts = np.unique(table, axis=0, return_index=True, return_counts=True)
    commonest = np.lexsort((firsts, -counts))[:MAX_NODE_KINDS]
    found = []
    for node, count in sorted(zip(firsts[commonest].tolist(), counts[commonest].tolist(), strict=True)):
        part, nic = layout.parts.places(layout.sizes[node])
        found.append(
            NodeKind(
                first=machine.node_names[node],
                nodes=count,
                first_rank=layout.first[node],
                part_of_rank=part.tolist(),
                nic_of_rank=nic.tolist(),
                nic_bandwidth=float(nic_rate[node]) if nic_rate[node] < inf else None,
                core_bandwidth=float(machine.core_bandwidth[node]),
                memory_bandwidth=float(machine.memory_bandwidth[node])
                if machine.inside.memory_level < 0
                else None,
                message_overhead_s=float(machine.message_overhead[node]),
                sync_overhead_s=float(machine.sync_overhead[node]),
                cpu_speed=float(machine.cpu_speed[node]),
                flops=float(machine.flops[node]),
            )
        )
    return found


def _network(fabric: Fabric) -> NetworkFacts:
    total, sites = (
        sum(len(kind.capacity) for kind in fabric.resources),
        set(fabric.graph.names if fabric.graph else ()),
    )
    tier_of, rates, links, first = dict[str, str](), defaultdict(list), [], 0

    def tier(end: str) -> str:
        """Fabrics number their switches, so the name without its numbers tells the kind."""
        if end not in tier_of:
            kind = "node" if sites else " ".join(end.translate(_NO_DIGITS).split())
            tier_of[end] = "NIC" if kind.endswith(" NIC") else kind
            if end in sites:
                tier_of[end] = fabric.site_kinds.get(end, "site")
        return tier_of[end]

    delays = [link.latency for link in getattr(fabric, "links", ())]  # a graph's links have their own
    for key, capacity in fabric.resources if total <= MAX_SORTED_LINKS else ():
        for link, rate in enumerate(capacity.tolist(), first):
            source, target = fabric.link_ends(link)
            if source != target:  # else it is the NIC of a site's only node
                rates[key, *sorted((tier(source), tier(target)))].append(rate)
            if source != target and total <= MAX_LISTED_LINKS:
                delay = delays[link] if link < len(delays) else None
                links.append(LinkFacts(source=source, target=target, bandwidth=rate, latency_s=delay))
        first += len(capacity)
    kinds = [
        LinkKind(key=key, between=ends, directed_links=len(found), bandwidth=[min(found), max(found)])
        for (key, *ends), found in rates.items()
    ]
    links = links if len(tier_of) <= MAX_LISTED_ENDS else []
    return NetworkFacts(
        latency_s=_latency(fabric),
        tiers=_tiers(list(tier_of.values()), kinds),
        link_kinds=kinds,
        links=links,
        tier_of=tier_of if links else {},
    )


def _tiers(members: list[str], kinds: list[LinkKind]) -> list[Tier]:
    """From the nodes upwards, in the order in which links reach them."""
    order: list[str] = [name for name in ("node", "NIC", "site") if name in members] or members[:1]
    for name in order:  # it grows on the way
        order += dict.fromkeys(
            end for kind in kinds if name in kind["between"] for end in kind["between"] if end not in order
        )
    return [Tier(name=name, count=members.count(name)) for name in order]


def _latency(fabric: Fabric) -> list[float] | None:
    if fabric.nodes < 2:
        return None
    others = np.unique(np.linspace(1, fabric.nodes - 1, _LATENCY_SAMPLE).astype(np.int64))
    latency = fabric.routes(np.zeros_like(others), others * fabric.nics)[1]
    return [float(latency.min()), float(latency.max())]
