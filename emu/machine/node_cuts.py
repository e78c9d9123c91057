"""The cuts that bound a collective: those inside nodes, and the fabric's with what the nodes add to them."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

import numpy as np

from emu.machine.fabric import Cut, Fabric
from emu.machine.inside import Inside
from emu.machine.interconnect import Interconnect
from emu.machine.wires import Wires
from emu.schedule.layout import Layout


def cuts_between_nodes(fabric: Fabric, inside: Inside, nodes_per_switch: int) -> list[Cut]:
    cuts, nodes = fabric.cuts(), np.arange(fabric.nodes)
    if inside.slots.resources or nodes_per_switch > 1:
        through_nics = inside.slots.together(fabric.nic_rate())
        cuts.append(Cut(nodes, through_nics, through_nics))
    if nodes_per_switch == 1:
        return cuts
    domain = nodes // nodes_per_switch
    of_domains = np.bincount(domain, cuts[-1].leaving)
    to_switch = inside.links.of_level[0].rates[::2].sum()
    widened = [_with_switch(cut, domain, to_switch) for cut in cuts]
    return [*widened, Cut(domain, of_domains, of_domains)]


def _with_switch(cut: Cut, domain: np.ndarray, rate: float) -> Cut:
    """Where a cut runs through a domain, each node of it can also cross by its links to the switch."""
    part_of_first = cut.part_of[np.searchsorted(domain, domain)]
    split = np.bincount(domain, cut.part_of != part_of_first) > 0
    more = np.bincount(cut.part_of, rate * split[domain], len(cut.leaving))
    return Cut(cut.part_of, cut.leaving + more, cut.entering + more)


def cuts_inside(inner: Interconnect, layout: Layout, nic_rate: np.ndarray) -> Iterator[Cut]:
    """The ranks by their parts of each level that has links. `nic_rate` has a value for each node."""
    parts = layout.parts

    def cut(part_of: np.ndarray, rates: np.ndarray, nics: np.ndarray) -> Cut:
        """From each innermost part's side of the cut, and each side's links and NICs."""
        each = (rates + np.where(nics, nic_rate[:, None], 0) * nics).ravel()
        return Cut(layout.node_of.astype(np.int64) * len(rates) + part_of[layout.places.part], each, each)

    for level, links in inner.of_level.items():
        part_of, nics = parts.around(np.arange(parts.innermost), level), _nics_of_parts(inner, layout, level)
        yield cut(part_of, _most_leaving(inner, layout, level), nics)
        deeper = any(below.wires for at, below in inner.of_level.items() if at > level)
        above = inner.of_level.get(level - 1)
        if links.wires and above and not (above.wires or deeper):
            # Parts that wires join, such as bridged GPUs, reach the others only by the links above them.
            group = np.unique(links.wires.reaches.argmax(axis=1), return_inverse=True)[1]
            groups, parents = np.unique([group, parts.parents(level)], axis=1)
            yield cut(
                group[part_of], np.bincount(groups, above.rates[::2][parents]), np.bincount(group, nics)
            )


def _nics_of_parts(inner: Interconnect, layout: Layout, level: int) -> np.ndarray:
    """For each part of a level, how many NICs its data reaches without crossing its links."""
    parts = layout.parts
    nic, every = np.arange(parts.nics), np.arange(parts.total(level))[:, None]
    first, last = (parts.around(end, level) for end in parts.served_by(nic))
    inside = inner.holds_nic(level, nic) | (not inner.of_level[level].leads_to_nics)
    return ((first <= every) & (every <= last) & inside).sum(axis=1)


def _most_leaving(inner: Interconnect, layout: Layout, level: int) -> np.ndarray:
    """For each part of a level, what its links and the wires of the parts inside it carry together."""
    parts, links = layout.parts, inner.of_level[level]
    most = _way_above(inner, layout, level, links.wires) if links.wires else links.rates[::2].copy()
    holder = np.arange(parts.total(level))
    for at in range(level, len(parts.names)):
        holder = holder[parts.parents(at)] if at > level else holder
        if at in inner.of_level and (wires := inner.of_level[at].wires):
            leaves = (holder[wires.source] != holder[wires.target]) & _in_use(layout, at, wires)
            most += np.bincount(holder[wires.source], wires.rates * leaves, len(most))
    return most


def _way_above(inner: Interconnect, layout: Layout, level: int, wires: Wires) -> np.ndarray:
    """The most that each part of a wired level gets out by the level above."""
    if wires.reaches.all() and (level == 0 or 0 not in inner.of_level):
        return np.zeros(len(wires.reaches))
    above = inner.of_level.get(level - 1)
    if above is None or above.wires:
        return np.full(len(wires.reaches), inf)
    return above.rates[::2][layout.parts.parents(level)]


def _in_use(layout: Layout, level: int, wires: Wires) -> np.ndarray:
    """Within one node, data only takes the ways between parts that hold ranks."""
    if layout.nodes > 1:
        return np.ones(len(wires.rates), bool)
    held = np.unique(layout.parts.around(layout.places.part, level))
    return np.isin(np.arange(len(wires.rates)), [step[np.ix_(held, held)] for step in wires.steps])
