"""Sites joined by links of their own, with nodes at each, or none at a site that is only a switch."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from math import inf

import numpy as np
from scipy.sparse.csgraph import connected_components

from emu.common.names import nearest
from emu.common.units import show_rate, show_time
from emu.errors import CapacityError, ScenarioError
from emu.machine.cuts import least_cut, strength
from emu.machine.fabric import Cut, Fabric, Resources
from emu.machine.link_tables import site_key
from emu.machine.links import Links, read_links
from emu.machine.paths import Paths
from emu.machine.routes import Routes
from emu.scenario.cluster import MAX_RANKS, ClusterSettings
from emu.schedule.layout import Layout
from emu.search.context import Network
from emu.search.sites import SiteGraph

_PRICED_NODES = 16  # up to here, a linear program for the bound takes well under a second


class Graph(Fabric):
    """The links between sites come first. Where NICs are limited, each one's way out and way in follow."""

    graph: SiteGraph

    def __init__(self, settings: ClusterSettings) -> None:
        read = read_links(settings)
        self._only_switches = read.hosts is not None  # they add nothing to `latency`
        hosts = read.hosts or [
            [f"{site}/{node}" if size > 1 else site for node in range(size)]
            for site, size in zip(read.sites, _site_sizes(settings, read), strict=True)
        ]
        sizes, names = [len(each) for each in hosts], [name for each in hosts for name in each]
        super().__init__(settings, len(names))
        self.node_names = names
        self.warnings += read.warnings
        self.site_kinds = read.kinds
        self.links = read.links
        self.latency = self.per_node("latency")
        limited = self._only_switches or "bandwidth" in settings.model_fields_set
        self.nic = self.per_node("bandwidth") * self.nics if limited else np.empty(0)  # a node's, together
        self.resources = [Resources("links", np.array([link.rate for link in self.links]))]
        if limited:
            self.resources.append(
                Resources("bandwidth", np.repeat(self.per_node("bandwidth"), 2 * self.nics))
            )
        self.capacity = np.concatenate([kind.capacity for kind in self.resources])

        number = np.full((len(sizes), len(sizes)), -1, np.int32)
        for at, link in enumerate(self.links):
            number[link.source, link.target] = at
        self.graph = SiteGraph(read.sites, np.repeat(np.arange(len(sizes)), sizes), number, limited)
        _check_connected(read, number >= 0)
        self._paths = Paths(number, np.array([link.latency for link in self.links]))

    def routes(self, source: np.ndarray, target: np.ndarray) -> tuple[Routes, np.ndarray]:
        leaves, enters = source // self.nics, target // self.nics
        here, there = self.graph.site_of[leaves], self.graph.site_of[enters]
        routes = self._paths.routes(here, there)
        if self.graph.nics_limited:  # a site on the way forwards without its nodes' NICs
            first = len(self.links)
            nics = Routes.of(len(routes), [(first + 2 * source, 1.0), (first + 2 * target + 1, 1.0)])
            routes = nics.then(routes)
        local = (self.latency[leaves] + self.latency[enters]) / 2
        return routes, np.where(
            self._only_switches | (here == there), local, self._paths.latency[here, there]
        )

    def link_ends(self, link: int) -> tuple[str, str]:
        sites = self.graph.names
        if link < len(self.links):
            return sites[self.links[link].source], sites[self.links[link].target]
        nic, entering = divmod(link - len(self.links), 2)
        ends = self.nic_name(nic), sites[self.graph.site_of[nic // self.nics]]
        return (ends[1], ends[0]) if entering else ends

    def link_name(self, link: int) -> str:
        if link < len(self.links):
            return " -> ".join(self.link_ends(link))
        nic, entering = divmod(link - len(self.links), 2)
        return f"{self.nic_name(nic)}{' NIC' if self.nics == 1 else ''} {'in' if entering else 'out'}"

    def links_of(self, node: int, peer: int | None = None, nic: int | None = None) -> list[int]:
        graph, names = self.graph, self.node_names
        site = graph.site_of[node]
        if peer is not None:
            other = graph.site_of[peer]
            found = [int(link) for link in (graph.link[site, other], graph.link[other, site]) if link >= 0]
            if not found:
                raise ScenarioError(f"faults: no link joins {names[node]} and its peer, {names[peer]}")
            return found
        nics = [node * self.nics + each for each in range(self.nics) if nic in (None, each)]
        found = [len(self.links) + 2 * each + side for each in nics for side in range(2 * graph.nics_limited)]
        if nic is None and not self._only_switches and np.count_nonzero(graph.site_of == site) == 1:
            found += [at for at, link in enumerate(self.links) if site in (link.source, link.target)]
        if not found:
            raise ScenarioError(
                f"faults: {names[node]} has no link of its own. "
                "Set cluster.bandwidth to give it a NIC, or name a peer at another site."
            )
        return found

    @cached_property
    def _rates(self) -> np.ndarray:
        return np.append(self.capacity, 0.0)[self.graph.link]

    def positions(self) -> np.ndarray:
        return self.graph.site_of

    def nic_rate(self) -> np.ndarray:
        return self.per_node("bandwidth") if self.graph.nics_limited else np.full(self.nodes, inf)

    def cuts(self) -> list[Cut]:
        sites = Cut(self.graph.site_of, self._rates.sum(axis=1), self._rates.sum(axis=0))
        return [sites, Cut(np.arange(self.nodes), self.nic, self.nic)] if self.graph.nics_limited else [sites]

    def best_rate(self) -> float:
        return self._best_rate

    @cached_property
    def _best_rate(self) -> float:
        rates, best = self._rates, star_rate(self.nic)
        if not np.ptp(self.graph.site_of):
            return best
        peopled, partitions = np.unique(self.graph.site_of), [np.arange(len(rates))]
        switches = len(peopled) < len(rates)
        if not switches:  # a part that is only switches has nothing to tell the others
            packed, part = strength(rates)
            best = min(best, packed)
            partitions.append(part)
        if switches or not np.array_equal(rates, rates.T):
            best = min(best, least_cut(rates, peopled))
        for parts in partitions if self.graph.nics_limited else ():  # a part is held to its links and NICs
            between = rates * (parts[:, None] != parts)
            nics = np.bincount(parts[self.graph.site_of], self.nic, parts.max() + 1)
            for side in (0, 1):
                limit = np.minimum(np.bincount(parts, between.sum(axis=side)), nics)
                best = min(best, star_rate(limit[nics > 0]))
        if self.graph.nics_limited and self.nodes <= _PRICED_NODES:
            from emu.search.trees.overlay import Overlay
            from emu.search.trees.packing import priced_bound

            capacity = np.concatenate((self.resources[0].capacity, np.repeat(self.nic, 2 * self.nics)))
            free = np.zeros(self.nodes)  # only the links matter here, with a node's NICs as one
            network = Network(
                capacity, self.between_nodes, self.shares, self.node_names, free, free, free, free, self.graph
            )
            best = min(best, priced_bound(Overlay.of_nodes(network, Layout.of([1] * self.nodes))))
        return best

    def cautions(self, sent: np.ndarray, seconds: float) -> list[str]:
        if self.graph.nics_limited or not self.links or not seconds:
            return []
        rate, best = sent / seconds, self._rates.max(axis=1)[self.graph.site_of]
        node = int(np.argmax(rate / best))
        if rate[node] <= best[node] * (1 + 1e-9):
            return []
        return [
            f"NICs are unlimited, and {self.node_names[node]} sends {show_rate(rate[node])}, "
            f"more than its best link ({show_rate(best[node])}). If the links' rates were measured one pair "
            "at a time, they may share one machine's limit: set cluster.bandwidth to it.",
        ]

    def describe(self) -> str:
        def span(values: list[float], show: Callable[[float], str]) -> str:
            return " to ".join(dict.fromkeys((show(min(values)), show(max(values)))))

        nics = f"NICs of {span(self.settings.bandwidth, show_rate)}" if len(self.nic) else "unlimited NICs"
        if self.nics > 1:
            nics = f"{self.nics} {nics}"
        if len(self.settings.bandwidth) > 1:
            nics += " (per node)"
        if not self.links:
            return f"1 {'switch' if self._only_switches else 'site'}, {nics}"
        rates, times = [link.rate for link in self.links], [link.latency for link in self.links]
        if self._only_switches:
            latency, leaves = span(self.settings.latency, show_time), len(np.unique(self.graph.site_of))
            switches = f"{len(self.graph.names)} switches, {leaves} of them with nodes"
            return f"{nics}, {latency}, {switches}, joined by links of {span(rates, show_rate)}"
        links = f"{len(self.links)} directed links of {span(rates, show_rate)} and {span(times, show_time)}"
        sites = f"{len(self.graph.names)} sites"
        if empty := len(self.graph.names) - len(np.unique(self.graph.site_of)):
            sites += f" ({empty} with no nodes)"
        return f"{sites}, {links}, {nics}"


def star_rate(rates: np.ndarray) -> float:
    """Each of N parties sends and receives n bytes at least, and all together 2(N-1)n."""
    if len(rates) < 2:
        return inf
    return float(min(rates.min(), rates.sum() / (2 * (len(rates) - 1))))


def _site_sizes(settings: ClusterSettings, read: Links) -> list[int]:
    given, sites = settings.nodes_per_site or [1], len(read.sites)
    if isinstance(given, dict):
        keys, named = [site_key(site) for site in read.sites], {site_key(k): v for k, v in given.items()}
        for name in (name for name in given if site_key(name) not in keys):
            advice = nearest(name, read.sites).partition("Choose")[0]
            raise ScenarioError(f'cluster.nodes_per_site: there is no site "{name}". {advice}'.rstrip())
        given = [named.get(key, 1) for key in keys]
    if not any(given):
        raise ScenarioError("cluster.nodes_per_site: a site with 0 nodes is a switch, and all sites are")
    if len(given) not in (1, sites):
        raise ScenarioError(f"cluster.nodes_per_site: {len(given)} values do not fit {sites} sites")
    sizes = given * (sites // len(given))
    if sum(sizes) > MAX_RANKS:
        raise CapacityError(f"cluster: {sum(sizes):,} nodes are past the limit of {MAX_RANKS:,}")
    if settings.nodes not in (None, sum(sizes)):
        raise ScenarioError(
            f"cluster.nodes is {settings.nodes}, but the {sites} sites of {read.origin} have {sum(sizes)} "
            "nodes. Leave nodes out, and set sites or nodes_per_site."
        )
    return sizes


def _check_connected(read: Links, linked: np.ndarray) -> None:
    for connection in ("weak", "strong"):
        parts, part = connected_components(linked, connection=connection)
        if parts == 1:
            continue
        main = part == np.bincount(part).argmax()
        apart, others = (_some([read.sites[at] for at in np.flatnonzero(side)]) for side in (~main, main))
        if connection == "weak":
            fault = f"no route joins {apart} to {others}. Add a link, or change cluster.sites."
        else:
            fault = (
                f"routes do not lead both ways between {apart} and {others}. "
                "Add the links back, or call the ends a and b if each link runs both ways."
            )
        raise ScenarioError(f"{read.origin}: the graph is disconnected: {fault}")


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
