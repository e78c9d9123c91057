"""Finds how much of an algorithm's symmetry the machine shares, and lets one resource stand for its like.

Two links are alike if they have one rate and carry the same share of each class of flows. Flows of one
class get one max-min rate if they all cross links of the same classes. Both are read off the routes of
all copies of the recorded flows, so nothing here knows any fabric.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emu.common.hashing import mix
from emu.errors import CapacityError
from emu.machine.model import Machine
from emu.machine.routes import Routes
from emu.schedule.symmetry import Symmetry

_MOST_ROUTES = 8_000_000
_PER_NODE = (
    "bandwidth",
    "latency",
    "message_overhead",
    "sync_overhead",
    "core_bandwidth",
    "memory_bandwidth",
)


class Folding(NamedTuple):
    routes: Routes  # of the recorded flows, over stand-ins, weighted for all the copies that cross them
    stand_in: np.ndarray  # for each resource


def among_equal_nodes(symmetry: Symmetry, machine: Machine) -> Symmetry:
    """What is left of a symmetry where nodes differ in their settings."""
    for key in _PER_NODE:
        if len(getattr(machine.settings, key)) > 1:
            symmetry = symmetry.keeping(machine.per_node(key))
    return symmetry


def fold(machine: Machine, symmetry: Symmetry, routes: Routes, nics: np.ndarray) -> Folding | Symmetry:
    """Or the smaller symmetry to try next, if the network tells some copies of a flow apart.

    The first of `routes` are messages, and `nics` has the source and the target NIC of each.
    """
    # Behind one switch, all copies of a message take like links, unless only some stay in their domain.
    by_node = (
        machine.fabric.one_switch and not 1 < machine.layout.parts.nodes_per_switch < machine.layout.nodes
    )
    stand_in, first = np.arange(len(machine.capacity)), 0 if by_node else machine.network_links
    owned, nodes = first, symmetry.stand_in(np.arange(machine.layout.nodes))
    for kind in (machine.fabric.resources if by_node else []) + machine.inside.resources:
        of_kind = stand_in[owned : owned + len(kind.capacity)]
        of_kind[:] = of_kind.reshape(len(nodes), -1)[nodes].ravel()
        owned += len(of_kind)
    own = routes.resource >= first
    hops = [(routes.flow[own], stand_in[routes.resource[own]], routes.weight[own])]
    if first and len(nics):
        pairs, pair_of = np.unique(nics, axis=0, return_inverse=True)
        found = _fold_network(machine, symmetry, pairs)
        if isinstance(found, Symmetry):
            return found
        shared, stand_in[:first] = found.routes.take(pair_of.ravel()), found.stand_in
        hops.insert(0, (shared.flow, shared.resource, shared.weight))
    return Folding(
        Routes.listed(len(routes), *map(np.concatenate, zip(*hops, strict=True))).merged(), stand_in
    )


def _fold_network(machine: Machine, symmetry: Symmetry, pairs: np.ndarray) -> Folding | Symmetry:
    if len(pairs) * symmetry.copies > _MOST_ROUTES:
        raise CapacityError(
            f"its messages take over {_MOST_ROUTES:,} different routes. "
            "Use fewer nodes, or an algorithm in which a rank has fewer peers."
        )
    (node, nic), columns = np.divmod(pairs.T[:, :, None], machine.fabric.nics), np.arange(symmetry.copies)
    source, target = (symmetry.moved(node, columns) * machine.fabric.nics + nic).reshape(2, -1)
    routes, latency = machine.between_nics(source, target)
    pair, links = routes.flow // symmetry.copies, machine.network_links

    # Sums of 64-bit hashes stand for multisets.
    signature = mix(_bits(machine.capacity[:links]) + machine.key_of[:links].astype(np.uint64))
    np.add.at(signature, routes.resource, mix(pair) * np.rint(routes.weight * 2**30).astype(np.uint64))
    crossed = mix(_bits(latency))
    np.add.at(crossed, routes.flow, mix(signature[routes.resource] + _bits(routes.weight)))
    marks = np.zeros(machine.layout.nodes, np.uint64)
    np.add.at(
        marks,
        source // machine.fabric.nics,
        mix(crossed + np.repeat(mix(np.arange(len(pairs))), len(columns))),
    )
    if (kept := symmetry.keeping(marks)).copies < symmetry.copies:
        return kept

    _, firsts, link_class = np.unique(signature, return_index=True, return_inverse=True)
    stand_in = firsts[link_class]
    on_one = stand_in[routes.resource] == routes.resource
    folded = Routes.listed(len(pairs), pair[on_one], routes.resource[on_one], routes.weight[on_one])
    return Folding(folded.merged(), stand_in)


def _bits(numbers: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(numbers, np.float64).view(np.uint64)
