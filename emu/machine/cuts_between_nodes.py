"""The fabric's cuts, with what the nodes add to them: a switch that they share, and their NICs' slots."""

from __future__ import annotations

import numpy as np

from emu.machine.fabric import Cut, Fabric
from emu.machine.inside import Inside


def cuts_between_nodes(fabric: Fabric, inside: Inside, nodes_per_switch: int) -> list[Cut]:
    cuts, nodes = fabric.cuts(), np.arange(fabric.nodes)
    if inside.slots.resources or nodes_per_switch > 1:
        through_nics = inside.slots.together(fabric.nic_rate())
        cuts.append(Cut(nodes, through_nics, through_nics))
    if nodes_per_switch == 1:
        return cuts
    domain = nodes // nodes_per_switch
    of_domains = np.bincount(domain, cuts[-1].leaving)
    widened = [_with_switch(cut, domain, inside.links.outermost_rate) for cut in cuts]
    return [*widened, Cut(domain, of_domains, of_domains)]


def _with_switch(cut: Cut, domain: np.ndarray, rate: float) -> Cut:
    """Where a cut runs through a domain, each node of it can also cross by its links to the switch."""
    part_of_first = cut.part_of[np.searchsorted(domain, domain)]
    split = np.bincount(domain, cut.part_of != part_of_first) > 0
    more = np.bincount(cut.part_of, rate * split[domain], len(cut.leaving))
    return Cut(cut.part_of, cut.leaving + more, cut.entering + more)
