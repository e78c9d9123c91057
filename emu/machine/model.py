"""The machine: every resource that flows share, under one numbering, and the routes over them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emu.errors import CapacityError, ScenarioError
from emu.machine.fabric import Cut, Fabric
from emu.machine.inside import Access, Inside
from emu.machine.message_time import MessageTime
from emu.machine.routes import Routes
from emu.results.parts import LinkLoads
from emu.scenario.cluster import MAX_RANKS, ClusterSettings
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
        self._message_time = MessageTime(settings) if settings.message_time else None
        self.warnings = (self._message_time.warnings() if self._message_time else []) + fabric.warnings
        self.warnings += settings.warnings
        self.layout = _layout(settings, self.per_node("ranks_per_node"))
        self.message_overhead = self.per_node("message_overhead")
        if self._message_time:
            self.message_overhead = np.maximum(self.message_overhead, self._message_time.overhead)
        self.sync_overhead = self.per_node("sync_overhead")
        self.core_bandwidth = self.per_node("core_bandwidth")
        self.cpu_speed = self.per_node("cpu_speed")
        self.flops = self.per_node("flops")
        self.memory = None if settings.memory is None else self.per_node("memory")

        self.network_links = sum(len(kind.capacity) for kind in fabric.resources)
        self.inside = Inside(fabric, self.layout, self.network_links)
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
        """For messages between nodes: each route, and its latency."""
        parts, here, there = self.layout.parts, *(self.layout.node_of[end.rank] for end in (source, target))
        if (plain := np.maximum(source.nic, target.nic) < parts.nics).sum() < len(plain):
            return self._route_some_to_switches(source, target, plain)
        routes, latency = self.fabric.routes(here * parts.nics + source.nic, there * parts.nics + target.nic)
        if self.links > self.network_links:
            leaves, arrives = (np.clip(end.home, *parts.served_by(end.nic)) for end in (source, target))
            hops = self.inside.hops(here, source.home, leaves) + self.inside.hops(there, arrives, target.home)
            routes = routes.then(Routes.of(len(routes), hops))
        return routes, latency

    def _route_some_to_switches(
        self, source: Ends, target: Ends, plain: np.ndarray
    ) -> tuple[Routes, np.ndarray]:
        """A message to or from a switch crosses one step of the tree of switches."""
        ends, parts = np.array([source, target]), self.layout.parts
        down = (source.nic > target.nic)[~plain]
        below = Ends(*np.where(down, ends[1][:, ~plain], ends[0][:, ~plain]))
        node, (step, nic) = self.layout.node_of[below.rank], np.divmod(below.nic, parts.nics)
        inside = np.maximum(source.nic, target.nic)[~plain] < 2 * parts.nics
        hops = [(link, inside) for link, _ in self.inside.to_switch(node, below.home, down)]
        beside = np.where(inside | (step > 0), below.home, np.clip(below.home, *parts.served_by(nic)))
        hops += self.inside.hops(node, np.where(down, beside, below.home), np.where(down, below.home, beside))
        latency = np.zeros(len(node))
        for number, uplinks in enumerate(self.fabric.uplinks(node * parts.nics + nic)):
            taken = ~inside & (np.maximum(step - 1, 0) == number)
            hops.append((np.where(down, uplinks.down, uplinks.up), taken))
            latency += taken * uplinks.latency
        usual, delay = self.route(*(Ends(*end[:, plain]) for end in ends))
        order = np.argsort(np.argsort(~plain, kind="stable"))
        return Routes.stacked((usual, Routes.of(len(node), hops))).take(order), np.append(delay, latency)[
            order
        ]

    def in_flight(self, payload: np.ndarray, latency: np.ndarray) -> np.ndarray:
        """From the last byte's leaving to its arrival, for messages whose routes have these latencies."""
        return latency + self._message_time.added(payload) if self._message_time else latency

    def message_alone(self, source: int, target: int, size: float) -> tuple[float, float]:
        """A message between two ranks, with nothing else under way: seconds on links, and seconds besides."""
        ranks, node_of = np.array([[source], [target]]), self.layout.node_of
        if node_of[source] == node_of[target]:
            parts, none = self.layout.places.part[ranks], np.zeros(1)
            views = Access(parts[0], none, none), Access(parts[1], none, none)
            rate = self.inside.work(ranks[1], *views, none, none + 1).alone(self.capacity)
            return 0.0, float(self.inside.sync_overhead(*ranks)[0] + size / rate[0])
        routes, latency = self.route(self.ends(ranks[0]), self.ends(ranks[1]))
        flight = self.in_flight(np.array([size]), latency)
        held = size / routes.alone(self.capacity)[0] + (self.settings.message_gap or 0)
        return float(held), float(flight[0] + self.message_overhead[node_of[source]])

    def collective_software(self, goal: Goal) -> Software:
        """Where the library's code for this call differs from the rest."""
        stated = self.settings.software
        return (
            stated.get(goal.collective.name) if stated and not goal.is_message else None
        ) or usual_software()

    def network(self, capacity: np.ndarray) -> Network:
        """The facts for tuners and planners, with resources at these rates."""
        fields = set(LevelRates._fields)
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
            tuple(LevelRates(**level.model_dump(include=fields)) for level in self.inside.levels),
            self.fabric.torus,
            self.fabric.switches_above,
            self.settings.switches_reduce,
            rated={str(key): rate for key, rate in (self.settings.rated or {}).items()},
            library=self.software.library,
        )

    def cuts_between_nodes(self) -> list[Cut]:
        """The partitions of the ranks, into whole nodes, that may hold a collective back."""
        return [cut._replace(part_of=cut.part_of[self.layout.node_of]) for cut in self.fabric.cuts()]

    def link_name(self, link: int) -> str:
        if link < self.network_links:
            return self.fabric.link_name(link)
        entering = (link - self.network_links) % 2
        return f"{self.inside.link_ends(link)[entering]} {'in' if entering else 'out'}"

    def link_ends(self, link: int) -> tuple[str, str]:
        """The names of what the link leaves and what it enters."""
        return (self.fabric if link < self.network_links else self.inside).link_ends(link)

    def heading(self) -> str:
        sizes = self.layout.sizes
        shape = f"{len(sizes)} node{'s' * (len(sizes) > 1)} × {sizes[0]} rank{'s' * (sizes[0] > 1)}"
        if len(set(sizes)) > 1:
            listed = ", ".join(map(str, sizes[:8])) + ", ..." * (len(sizes) > 8)
            shape = f"{len(sizes)} nodes with [{listed}] ranks per node"
        if self.inside.levels:
            shape += f" ({' × '.join(f'{level.count} {level.name}' for level in self.inside.levels)})"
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


def _layout(settings: ClusterSettings, sizes: np.ndarray) -> Layout:
    if (ranks := sum(sizes.tolist())) > MAX_RANKS:
        raise CapacityError(f"cluster: {ranks:,} ranks are past the limit of {MAX_RANKS:,}")
    levels = settings.levels or []
    names, counts = tuple(level.name for level in levels), tuple(level.count for level in levels)
    parts = Parts(names, counts, settings.nics, settings.binding, levels[-1].cores if levels else None)
    if parts.cores and sizes.max() > parts.cores * parts.innermost:
        raise ScenarioError(
            f"cluster.ranks_per_node: {sizes.max()} ranks do not fit a node that has room for "
            f"{parts.cores * parts.innermost} ({parts.innermost} {names[-1]} × cores = {parts.cores})"
        )
    return Layout.of(sizes.tolist(), parts)
