"""Turns `cluster.links` into sites and directed links, whichever way they were written."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unicodedata import normalize

from emu.common.csvfiles import column_name
from emu.common.names import nearest
from emu.common.textfiles import read_text
from emu.errors import CapacityError, ScenarioError
from emu.machine import link_graphs, link_slurm, link_tables
from emu.machine.link_tables import WrittenLink, WrittenLinks, site_key
from emu.scenario.cluster import ClusterSettings, is_topohub
from emu.scenario.slurm import MAX_LINKS_BYTES, is_topology

MAX_SITES = 500

_RATE_HINT = "If one holds the rates, name it as in bandwidth_gbps."
_TIME_HINT = "If one holds the times, name it as in latency_ms or rtt_ms."


class SiteLink(NamedTuple):
    source: int
    target: int
    rate: float
    latency: float


@dataclass(frozen=True)
class Links:
    origin: str  # for messages
    sites: list[str]
    links: list[SiteLink]  # directed
    warnings: list[str]
    hosts: list[list[str]] | None = None  # the names of each site's nodes, where sites are only switches
    kinds: dict[str, str] = field(default_factory=dict)  # and the tier of each of those


def read_links(settings: ClusterSettings) -> Links:
    origin = settings.links if isinstance(settings.links, str) else "cluster.links"
    given = settings.links
    assert given is not None
    if not isinstance(given, str):
        return _joined(origin, link_tables.inline(given, settings), settings)
    if is_topohub(given):
        return _joined(origin, link_graphs.of_topohub(given), settings)
    text = read_text(Path(given), MAX_LINKS_BYTES)
    if is_topology(text):
        return _of_switches(origin, link_slurm.read_tree(origin, text, settings), settings)
    reader = link_graphs if link_graphs.is_graph(text) else link_tables
    return _joined(origin, reader.of_file(Path(given), text, settings), settings)


def _of_switches(origin: str, tree: link_slurm.Tree, settings: ClusterSettings) -> Links:
    switches = tree.switches
    if len(switches) > MAX_SITES:
        raise CapacityError(
            f"{origin} has {len(switches):,} switches, and the limit is {MAX_SITES}. "
            "Pick the job's nodes with cluster.nodes or cluster.sites."
        )
    position, leaves = {name: at for at, name in enumerate(switches)}, link_slurm.leaves_under(tree)
    uplinks = Counter(name for switch in switches.values() for name in switch.below)
    links = []
    for upper in switches.values():
        for lower, cables in Counter(upper.below).items():
            hosts = sum(len(switches[leaf].hosts) for leaf in leaves[lower])
            enough = hosts * settings.nics * max(settings.bandwidth) / uplinks[lower]
            ends, rate = (
                (position[lower], position[upper.name]),
                cables * (settings.links_bandwidth or enough),
            )
            links += [SiteLink(*ends, rate, 0.0), SiteLink(*ends[::-1], rate, 0.0)]
    notes = list(tree.notes)
    if links and not settings.links_bandwidth:
        notes.append(
            f"{origin} gives no rates, so links between switches are assumed to carry all that the nodes "
            "below can send. Set cluster.links_bandwidth."
        )
    hosts_of = [switch.hosts for switch in switches.values()]
    return Links(origin, list(switches), links, notes, hosts_of, link_slurm.tiers(tree))


def _joined(origin: str, written: WrittenLinks, settings: ClusterSettings) -> Links:
    sites = _choose_sites(origin, written, settings.sites)
    position = {site_key(site): at for at, site in enumerate(sites)}
    kept = [entry for entry in written.links if all(site_key(end) in position for end in entry.ends)]
    pairs: dict[tuple[int, int], list[WrittenLink]] = defaultdict(list)
    for entry in kept:
        source, target = (position[site_key(end)] for end in entry.ends)
        if source == target:
            raise ScenarioError(f"{origin}, {entry.where}: a link from {sites[source]} to itself. Remove it.")
        for pair in [(source, target), (target, source)][: 1 + entry.two_way]:
            pairs[pair].append(entry)
    warnings = _lookalikes(sites) + _repeats(origin, written, list(pairs.values()), sites, position)
    links = []
    for pair, entries in pairs.items():
        measured = [entry for entry in entries if not entry.blank] or entries
        rates, latencies = zip(*(_figures(origin, entry, settings) for entry in measured), strict=True)
        links.append(SiteLink(*pair, sum(rates) if written.parallel else median(rates), median(latencies)))
    if settings.links_bandwidth and all(entry.rate for entry in kept):
        warnings.append("cluster.links_bandwidth has no effect: every link has a bandwidth of its own")
    sizes = settings.nodes_per_site or [1]
    shared_site = max(sizes.values() if isinstance(sizes, dict) else sizes) > 1
    if "latency" in settings.model_fields_set and not shared_site and all(entry.latency for entry in kept):
        warnings.append("cluster.latency has no effect: every link has its own, and no site has two nodes")
    if settings.links_latency and not any(entry.latency for entry in kept):
        warnings.append("cluster.links_latency has no effect: no link has a delay of its own")
    # The figures may well be there, under a heading such as avg_rtt_ms.
    for entry in kept[:1]:
        if entry.unread and not entry.rate:
            warnings.append(f"{origin}: every link gets cluster.links_bandwidth.{_advice(entry, _RATE_HINT)}")
        if entry.unread and not entry.latency:
            warnings.append(f"{origin}: every link gets cluster.latency.{_advice(entry, _TIME_HINT)}")
    return Links(origin, sites, links, warnings)


def _repeats(
    origin: str,
    written: WrittenLinks,
    pairs: list[list[WrittenLink]],
    sites: list[str],
    position: dict[str, int],
) -> list[str]:
    """Say what is made of a link that is given more than once, or refuse it if it looks like a slip."""
    repeated = [entries for entries in pairs if len(entries) > 1]
    if not repeated:
        return []
    if written.parallel:
        return [
            f"{origin}: links that join the same two sites are taken as one, with the sum of their rates."
        ]
    throughout = len(repeated) == len(pairs) > 2 and origin != "cluster.links"
    for first, second, *_ in repeated:
        turned = site_key(first.ends[0]) != site_key(second.ends[0])
        if first.beside == second.beside and (turned or not throughout):
            source, target = (sites[position[site_key(end)]] for end in second.ends)
            hint = "If both are measurements of one link, add a column that tells them apart, such as day."
            if turned or origin == "cluster.links":
                hint = (
                    "Links under a and b run both ways; for one way each, use src and dst."
                    if turned
                    else "Remove one."
                )
            raise ScenarioError(
                f"{origin}, {second.where}: a duplicate link from {source} to {target}, "
                f"which {first.where} has already. {hint}"
            )
    most = max(map(len, repeated))
    return [f"{origin} has up to {most} rows for one link. They count as repeats, by their median."]


def _advice(entry: WrittenLink, hint: str) -> str:
    listed = ", ".join(f'"{heading}"' for heading in entry.unread[:8])
    return f" These columns are not read: {listed}. {hint}" if listed else ""


def _lookalikes(sites: list[str]) -> list[str]:
    """A slip in a name makes a new site, and the graph may well stay connected."""
    first: dict[str, str] = {}
    return [
        f'"{other}" and "{site}" are taken as two sites. If they are one, spell it one way.'
        for site in sites
        if (other := first.setdefault(column_name(site_key(site)), site)) != site
    ]


def _figures(origin: str, entry: WrittenLink, settings: ClusterSettings) -> tuple[float, float]:
    lacks = f"{origin}, {entry.where}: the link has no"
    rate = entry.rate() if entry.rate else settings.links_bandwidth
    if rate is None:
        raise ScenarioError(
            f"{lacks} bandwidth.{_advice(entry, _RATE_HINT)} "
            'Give each link one, or set links_bandwidth = "1 Gbit/s".'
        )
    if entry.latency:
        return rate, entry.latency()
    if "latency" not in settings.model_fields_set or len(settings.latency) > 1:
        raise ScenarioError(
            f"{lacks} latency or rtt.{_advice(entry, _TIME_HINT)} "
            'Give each link one, or set latency = "10 ms" for all.'
        )
    return rate, settings.latency[0]


def _choose_sites(origin: str, written: WrittenLinks, asked: list[str | int] | None) -> list[str]:
    known: dict[str, str] = {}
    for site in (*written.sites, *(end for entry in written.links for end in entry.ends)):
        known.setdefault(site_key(site), normalize("NFC", site))
    sites = list(known.values())
    if all(site.isascii() and site.isdigit() and len(site) < 10 for site in sites):
        sites.sort(key=int)  # so that node 3 is at site 3
    if asked is not None:
        for name, times in Counter(site_key(str(name)) for name in asked).items():
            if name not in known:
                spelt = next(site for site in asked if site_key(str(site)) == name)
                advice = nearest(name, sites)
                advice = advice if len(advice) < 400 else f"{advice[:400].rpartition(', ')[0]}, ..."
                raise ScenarioError(f'cluster.sites: {origin} has no site "{spelt}". {advice}')
            if times > 1:
                raise ScenarioError(f"cluster.sites: {known[name]} is named twice. See nodes_per_site.")
        sites = [known[site_key(str(name))] for name in asked]
    if len(sites) > MAX_SITES:
        raise CapacityError(
            f"{origin} has {len(sites):,} sites, and the limit is {MAX_SITES}. Pick some with cluster.sites."
        )
    return sites
