"""The machine: every resource that flows share, under one numbering, and the routes over them."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

import numpy as np

from emu.errors import CapacityError, ScenarioError
from emu.machine.fabric import Cut, Fabric
from emu.machine.inside import Access, Inside
from emu.machine.message_time import MessageTime
from emu.machine.node_cuts import cuts_between_nodes, cuts_inside
from emu.machine.routes import AT_ONCE, Routes, only
from emu.results.parts import LinkLoads
from emu.scenario.cluster import MAX_RANKS, ClusterSettings
from emu.scenario.levels import Level
from emu.scenario.software import Software, usual_software
from emu.schedule.collectives import Goal
from emu.schedule.layout import Layout
from emu.schedule.parts import Parts
from emu.search.context import LevelRates, Network
from emu.software.stack import Installed

MAX_STORED_LINKS = 128
MAX_RESOURCES = 50_000_000
_PER_NODE = ("message_overhead", "sync_overhead", "core_bandwidth", "memory_bandwidth", "cpu_speed", "flops")


class Ends(NamedTuple):
    """One end of each of some messages between nodes."""

    rank: np.ndarray
    nic: np.ndarray  # numbered within the node, or a switch as `Schedule.nic` names it
    home: np.ndarray  # the innermost part whose memory holds the message


class Machine:
    """Resources are numbered: links between nodes, links inside nodes, cores, memories.

    Rates are bytes a second. The timer and the wall clock's arbiter both share out `capacity`.
    """

    def __init__(self, settings: ClusterSettings, fabric: Fabric) -> None:
        self.settings, self.fabric, self.software = settings, fabric, settings.installed.stack()
        self.under: dict[Installed, Machine] = {}  # itself, with the delays of other libraries
        self.node_names, self.per_node = fabric.node_names, fabric.per_node
        self.message_time = MessageTime(settings) if settings.message_time else None
        self.warnings = (self.message_time.warnings() if self.message_time else []) + fabric.warnings
        self.warnings += settings.warnings
        self.layout = _layout(settings, self.per_node("ranks_per_node"))
        self.message_overhead = self.per_node("message_overhead")
        self.sync_overhead = self.per_node("sync_overhead")
        self.core_bandwidth = self.per_node("core_bandwidth")
        self.cpu_speed = self.per_node("cpu_speed")
        self.flops = self.per_node("flops")
        self.memory = None if settings.memory is None else self.per_node("memory")

        self.network_links = sum(len(kind.capacity) for kind in fabric.resources)
        self.inside = Inside(fabric, self.layout, self.network_links, self.software.memory_load)
        self.links = self.first_core = self.inside.first_core
        self.memory_bandwidth = self.inside.memory_bandwidth
        kinds = fabric.resources + self.inside.resources
        counts = [len(kind.capacity) for kind in kinds]
        if sum(counts) > MAX_RESOURCES:
            raise CapacityError(
                f"cluster: {sum(counts):,} links, cores and memories are past the limit of {MAX_RESOURCES:,}"
            )
        self.capacity = np.concatenate([kind.capacity for kind in kinds], dtype=np.float64)
        self.keys = list(dict.fromkeys(kind.key for kind in kinds))  # the scenario's keys that set rates
        self.key_of = np.repeat(np.array([self.keys.index(kind.key) for kind in kinds], np.int8), counts)

    def ends(self, ranks: np.ndarray) -> Ends:
        """Where these ranks' messages start and end, unless a schedule says otherwise."""
        return Ends(ranks, self.layout.places.nic[ranks], self.layout.places.part[ranks])

    def route(self, source: Ends, target: Ends) -> tuple[Routes, np.ndarray]:
        """For messages between nodes: each route, and its latency.

        One that stays in a domain has none: as inside a node, the receiver's work fetches its bytes.
        """
        if len(source.rank) > AT_ONCE:
            batches = [slice(at, at + AT_ONCE) for at in range(0, len(source.rank), AT_ONCE)]
            found = [
                self.route(*(Ends(*(column[some] for column in end)) for end in (source, target)))
                for some in batches
            ]
            return Routes.stacked([routes for routes, _ in found]), np.concatenate(
                [delay for _, delay in found]
            )
        parts, here, there = self.layout.parts, *(self.layout.node_of[end.rank] for end in (source, target))
        if (plain := np.maximum(source.nic, target.nic) < parts.nics).sum() < len(plain):
            return self._route_some_to_switches(source, target, plain)
        routes, latency = self.between_nics(here * parts.nics + source.nic, there * parts.nics + target.nic)
        hops = self.inside.to_nic(here, source.home, source.nic, False)
        hops += self.inside.to_nic(there, target.home, target.nic, True)
        if parts.nodes_per_switch > 1:
            hops = only(self.by_nic(source, target), hops)
        return routes.then(Routes.of(len(routes), hops)) if hops else routes, latency

    def by_nic(self, source: Ends, target: Ends) -> np.ndarray:
        """Which messages cross the network, and not just the switch between the parts of a domain."""
        tier, domain_of = np.maximum(source.nic, target.nic) // self.fabric.nics, self.layout.domain_of
        return (tier > 1) | ((tier == 0) & (domain_of[source.rank] != domain_of[target.rank]))

    def between_nics(self, source: np.ndarray, target: np.ndarray) -> tuple[Routes, np.ndarray]:
        """As the fabric's `routes`, but with no link and no latency between the nodes of one domain."""
        if (nodes := self.layout.parts.nodes_per_switch) == 1:
            return self.fabric.routes(source, target)
        apart = np.flatnonzero(source // (nodes * self.fabric.nics) != target // (nodes * self.fabric.nics))
        (routes, delay), latency = self.fabric.routes(source[apart], target[apart]), np.zeros(len(source))
        latency[apart] = delay
        return Routes.listed(len(source), apart[routes.flow], routes.resource, routes.weight), latency

    def _route_some_to_switches(
        self, source: Ends, target: Ends, plain: np.ndarray
    ) -> tuple[Routes, np.ndarray]:
        """A message to or from a switch crosses one step of the tree of switches."""
        ends, parts = np.array([source, target]), self.layout.parts
        down = (source.nic > target.nic)[~plain]
        below = Ends(*np.where(down, ends[1][:, ~plain], ends[0][:, ~plain]))
        node, (step, nic) = self.layout.node_of[below.rank], np.divmod(below.nic, parts.nics)
        inside = ~self.by_nic(source, target)[~plain]
        if inside.any():
            self._check_inner_switch(source.rank[~plain][inside], target.rank[~plain][inside])
        hops = only(inside, self.inside.links.to_switch(node, below.home, down))
        hops += only(~inside & (step == 0), self.inside.to_nic(node, below.home, nic, down))
        latency = np.zeros(len(node))
        for number, uplinks in enumerate(self.fabric.uplinks(node * parts.nics + nic)):
            taken = ~inside & (np.maximum(step - 1, 0) == number)
            hops.append((np.where(down, uplinks.down, uplinks.up), taken))
            latency += taken * uplinks.latency
        usual, delay = self.route(*(Ends(*end[:, plain]) for end in ends))
        order = np.argsort(np.argsort(~plain, kind="stable"))
        routes = Routes.stacked((usual, Routes.of(len(node), hops)))
        return routes.take(order), np.append(delay, latency)[order]

    def _check_inner_switch(self, source: np.ndarray, target: np.ndarray) -> None:
        parts, domain_of = self.layout.parts, self.layout.domain_of
        if parts.links(0) is not None:
            raise ScenarioError(
                f"it uses the switch inside a node, but {parts.names[0]} is wired without one"
            )
        if len(apart := np.flatnonzero(domain_of[source] != domain_of[target])):
            raise ScenarioError(
                f"ranks {source[apart[0]]} and {target[apart[0]]} meet at the switch inside a node, "
                "but that switch does not join their nodes"
            )

    def message_alone(self, source: int, target: int, size: float) -> tuple[float, float]:
        """A message between two ranks, with nothing else under way: seconds on links, and seconds besides."""
        ranks, node_of = np.array([[source], [target]]), self.layout.node_of
        if self.layout.domain_of[source] == self.layout.domain_of[target]:
            parts, none = self.layout.places.part[ranks], np.zeros(1)
            views = Access(parts[0], none, none), Access(parts[1], none, none)
            rate = self.inside.work(ranks[1], *views, none, none + 1, node_of[ranks[0]]).alone(self.capacity)
            return 0.0, float(self.inside.sync_overhead(*ranks)[0] + size / rate[0])
        routes, latency = self.route(self.ends(ranks[0]), self.ends(ranks[1]))
        rate, overhead = routes.alone(self.capacity), self.message_overhead[node_of[source]]
        if self.message_time:
            filling = self.message_time.filling(np.array([size]), latency, rate)
            overhead, latency = max(overhead, filling.overhead[0]), latency + filling.flight
        return float(size / rate[0] + (self.settings.message_gap or 0)), float(latency[0] + overhead)

    def collective_software(self, goal: Goal) -> Software:
        """Where the library's code for this call differs from the rest."""
        stated = self.settings.software
        return (
            stated.get(goal.collective.name) if stated and not goal.is_message else None
        ) or usual_software()

    def network(self, capacity: np.ndarray) -> Network:
        """The facts for tuners and planners, with resources at these rates."""
        return Network(
            capacity[: self.network_links],
            self.fabric.between_nodes,
            self.fabric.shares,
            self.node_names,
            self.message_overhead,
            self.sync_overhead,
            self.core_bandwidth,
            self.memory_bandwidth,
            self.fabric.graph,
            tuple(map(_level_rates, self.inside.levels)),
            self.fabric.torus,
            self.fabric.switches_above,
            self.settings.switches_reduce,
            rated={str(key): rate for key, rate in (self.settings.rated or {}).items()},
            library=self.software.library,
            transport=self.software.transport,
            part_rates=self.inside.links.part_rates,
            nic_rate_limit=float(self.inside.slots.together(np.array(inf))),
        )

    def cuts_between_nodes(self) -> list[Cut]:
        """The partitions of the ranks, into whole nodes, that may hold a collective back."""
        cuts = cuts_between_nodes(self.fabric, self.inside, self.layout.parts.nodes_per_switch)
        return [cut._replace(part_of=cut.part_of[self.layout.node_of]) for cut in cuts]

    def cuts_inside(self, uses_nics: bool) -> list[Cut]:
        """The partitions that run through nodes."""
        nic_rate = self.fabric.nic_rate() if uses_nics else np.zeros(self.layout.nodes)
        return list(cuts_inside(self.inside.links, self.layout, nic_rate))

    def link_name(self, link: int) -> str:
        return (self.fabric if link < self.network_links else self.inside.owner(link)).link_name(link)

    def link_ends(self, link: int) -> tuple[str, str]:
        """The names of what the link leaves and what it enters."""
        return (self.fabric if link < self.network_links else self.inside.owner(link)).link_ends(link)

    def heading(self) -> str:
        sizes = self.layout.sizes
        shape = (
            f"{len(sizes)} node{'s' if len(sizes) > 1 else ''} × {sizes[0]} rank{'s' if sizes[0] > 1 else ''}"
        )
        if len(set(sizes)) > 1:
            listed = ", ".join(map(str, sizes[:8])) + (", ..." if len(sizes) > 8 else "")
            shape = f"{len(sizes)} nodes with [{listed}] ranks per node"
        if self.inside.levels:
            shape += f" ({' × '.join(map(_in_words, self.inside.levels))})"
        listed_keys = [f"{key} per node" for key in _PER_NODE if len(self.settings.by_node(key)) > 1]
        return ", ".join([shape, self.fabric.describe(), *listed_keys, self.software.describe()])

    def busiest_links(self, load: np.ndarray, seconds: float) -> LinkLoads | None:
        """For a result: how many links carried these bytes in this time, and the busiest of them."""
        used = np.flatnonzero(load)
        if not (len(used) and seconds):
            return None
        busy = load / self.capacity / seconds
        kept = used[np.argsort(-busy[used].round(6), kind="stable")[:MAX_STORED_LINKS]].tolist()
        return {"used": len(used), "busiest": [[*self.link_ends(k), round(float(busy[k]), 4)] for k in kept]}

    def cautions(self, sent: np.ndarray, seconds: float) -> list[str]:
        """Doubts about a run in which each node sent these bytes over links in this time."""
        return self.warnings + self.fabric.cautions(sent, seconds)


def _in_words(level: Level) -> str:
    words = f"{level.count} {level.name}"
    if level.wiring != "switch":
        return f"{words} in a mesh" if level.wiring == "mesh" else f"{words} wired directly"
    return f"{words} on a switch for {level.nodes_per_switch} nodes" if level.nodes_per_switch else words


def _level_rates(level: Level) -> LevelRates:
    return LevelRates(
        name=level.name,
        count=level.largest_count,
        link_bandwidth=level.slowest("link_bandwidth"),
        sync_overhead=level.sync_overhead,
        memory_bandwidth=level.slowest("memory_bandwidth"),
        cache_size=level.cache_size,
        cache_bandwidth=level.slowest("cache_bandwidth"),
        switch_reduces=level.switch_reduces,
        wired=level.wiring != "switch",
    )


def _layout(settings: ClusterSettings, sizes: np.ndarray) -> Layout:
    if (ranks := sum(sizes.tolist())) > MAX_RANKS:
        raise CapacityError(f"cluster: {ranks:,} ranks are past the limit of {MAX_RANKS:,}")
    levels = settings.levels or []
    slots = [slot for slot in settings.nic_slots or [] if slot.beside]
    parts = Parts(
        names=tuple(level.name for level in levels),
        counts=tuple(
            tuple(level.count) if isinstance(level.count, list) else level.count for level in levels
        ),
        nics=settings.nics,
        binding=settings.binding,
        cores=levels[-1].cores if levels else None,
        wirings=tuple(level.wiring for level in levels),
        nodes_per_switch=(levels[0].nodes_per_switch or 1) if levels else 1,
        placed_nics=tuple(
            (nic, min(slot.beside or ()), max(slot.beside or ())) for slot in slots for nic in slot.nics
        ),
    )
    if parts.cores and sizes.max() > parts.cores * parts.innermost:
        raise ScenarioError(
            f"cluster.ranks_per_node: {sizes.max()} ranks do not fit a node that has room for "
            f"{parts.cores * parts.innermost} ({parts.innermost} {parts.names[-1]} × cores = {parts.cores})"
        )
    return Layout.of(sizes.tolist(), parts)
