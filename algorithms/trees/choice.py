"""What the tree planners share: their parameters, the number of chunks, and the plan in a result."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil, sqrt
from typing import Any

import numpy as np

from emu.algorithms.context import Choice, Context
from emu.algorithms.trees.overlay import Overlay, Tree
from emu.algorithms.trees.pipeline import Pipeline
from emu.algorithms.trees.shares import Packing
from emu.errors import ScenarioError

MAX_TREES, MAX_CHUNKS = 10_000, 100_000

_FILL = 0.02  # the part of the time that filling the pipeline may take, at worst
_MESSAGES = 60_000  # more chunks than this allows would cost the host more than they gain
_LEAST_ROUNDS = 8  # however many trees there are


def quantity(name: str, value: Any, parse: Callable[[Any], float]) -> float:
    try:
        return parse(value)
    except ScenarioError as error:
        raise ScenarioError(f"{name}: {error}") from None


def pipelined(context: Context, overlay: Overlay, packing: Packing, chunks: int | None) -> Choice:
    """The schedule of a packing, with its plan."""
    trees, rate = packing.trees, packing.rate
    shares = packing.rates / rate if len(trees) > 1 else np.ones(1)
    over_nodes = [_over_nodes(tree, overlay.members) for tree in trees]
    rounds = chunks or _rounds(context, overlay, trees, shares, rate)
    rounds = max(1, min(rounds, context.count))
    names = [context.network.node_names[node] for node in context.layout.cluster_nodes]
    listed = []
    for tree, nodes, share in zip(trees, over_nodes, shares.tolist(), strict=True):
        entry = {
            "root": names[nodes.root],
            "share": share,
            "height_s": sum(tree.heights(overlay.latency)) / 2,
            "chunk_bytes": round(share * context.count * context.item_bytes / rounds),
            "edges": [[names[child], names[up]] for child, up in enumerate(nodes.up) if child != up],
        }
        if nodes.down != nodes.up:
            entry["broadcast_edges"] = [
                [names[up], names[to]] for to, up in enumerate(nodes.down) if to != up
            ]
        listed.append(entry)
    plan = {"rate_GBps": rate / 1e9 if rate < np.inf else None, "trees": listed}
    return Choice(Pipeline(over_nodes, shares, rounds), {"chunks": rounds}, plan)


def _over_nodes(tree: Tree, members: list[list[int]]) -> Tree:
    """The other nodes of a site hang in a chain from its first."""

    def parents(of_vertex: tuple[int, ...]) -> tuple[int, ...]:
        found = {}
        for nodes, parent in zip(members, of_vertex, strict=True):
            found |= dict(zip(nodes, [members[parent][0], *nodes], strict=False))
        return tuple(found[node] for node in range(len(found)))

    return Tree(members[tree.root][0], parents(tree.up), parents(tree.down))


def _rounds(context: Context, overlay: Overlay, trees: list[Tree], shares: np.ndarray, rate: float) -> int:
    """More chunks fill the pipeline sooner, and each costs its overhead: mTree's formula weighs the two.

    A tree's bytes over its rate are the same for all trees, so they can all have one number of chunks.
    """
    layout, network = context.layout, context.network
    nodes = list(layout.cluster_nodes)
    on_cores = context.count * context.item_bytes / network.core_bandwidth[nodes].min()
    seconds = max(context.count * context.wire_bytes / rate, on_cores)
    steps = max(sum(tree.heights(np.ones_like(overlay.latency))) for tree in trees)
    steps += 2 * (max(map(len, overlay.members)) - 1 + (max(layout.sizes) - 1).bit_length())
    if steps <= 1 or not seconds:
        return 1
    overhead = network.message_overhead[nodes].max()
    latency = max(sum(tree.heights(overlay.latency)) for tree in trees)
    messages = 2 * (len(trees) * (layout.nodes - 1) + layout.ranks - layout.nodes)
    best = sqrt((steps - 1) * seconds / (overhead * len(trees)))
    enough = (steps - 1) * seconds / (_FILL * (seconds + latency))
    return ceil(min(best, enough, max(_MESSAGES / messages, _LEAST_ROUNDS)))
