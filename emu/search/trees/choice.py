"""What the tree planners share: their parameters, the number of chunks, and the plan in a result."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil, inf, sqrt
from typing import Any

import numpy as np

from emu.errors import ScenarioError
from emu.search.context import Choice, Context
from emu.search.trees.overlay import Overlay, Tree
from emu.search.trees.pipeline import PipelinedTrees
from emu.search.trees.shares import Packing

MAX_TREES, MAX_CHUNKS = 10_000, 100_000

_FILL = 0.03  # the part of the time that filling the pipeline would take if no other tree used the gaps
# Each message costs the host time. So there are few, unless they are large and more of them gain much.
_FEW_MESSAGES, _MANY_MESSAGES, _LARGE_MESSAGE = 50_000, 500_000, 2**16
_SHARINGS = 2e7  # each message makes the timer work out the rates of all flows that share links
_MORE_MESSAGES, _MORE_SHARINGS = 1.6, 2.5  # times as many, for a planner that is to come near the bound
_ROUNDS_PER_STEP = 8  # these lose about a twentieth of the rate to filling
_ALWAYS_PLANNED = 72  # nodes: up to about here each can be the root of a flat tree, which may win anywhere


def worth_planning(context: Context) -> bool:
    """Among many nodes, trees win a search only where a ring leaves NICs idle, or latency is long."""
    network, nodes = context.network, np.array(context.layout.cluster_nodes)
    if len(nodes) <= _ALWAYS_PLANNED or not network.switches_above(nodes[:1], 0):
        return True
    ring = nodes, np.roll(nodes, -1)
    (links, latency), shares = network.routes(*ring), network.shares(*ring)
    if latency.max() > len(nodes) * network.message_overhead.min() / 2:
        return True
    load = np.bincount(links[links >= 0], shares[links >= 0], len(network.capacity))
    fastest_nic = network.capacity[links[:, 0]].max()
    return bool(np.any(load * fastest_nic > network.capacity * (1 + 1e-9)))


def quantity(name: str, value: Any, parse: Callable[[Any], float]) -> float:
    try:
        return parse(value)
    except ScenarioError as error:
        raise ScenarioError(f"{name}: {error}") from None


def pipelined(
    context: Context,
    overlay: Overlay,
    packing: Packing,
    chunks: int | None,
    spans: np.ndarray | None = None,
    patient: bool = False,
) -> Choice:
    """The schedule of a packing, with its plan. `spans` is the part of the time for which each tree runs."""
    trees, rate = packing.trees, packing.rate
    seconds = max(
        context.count * context.wire_bytes / rate,
        context.count * context.item_bytes / context.network.core_bandwidth.min(),
    )
    rounds, gainful = (chunks, chunks) if chunks else _rounds(context, overlay, trees, seconds, patient)
    advice = f"the trees have {rounds} chunks, to be timed quickly. chunks = {gainful} is faster."
    warnings = [advice] if gainful > 4 * rounds else []
    rounds = max(1, min(rounds, context.count))

    spans = np.ones(len(trees)) if spans is None else spans / spans.max()
    shares = np.clip(spans * rounds - np.arange(rounds)[:, None], 0, 1) * (packing.rates if rate < inf else 1)
    shares /= shares.sum()
    over_nodes = [_over_nodes(tree, overlay.members) for tree in trees]

    names = [context.network.node_names[node] for node in context.layout.cluster_nodes]
    listed = [
        {
            "root": names[nodes.root],
            "share": float(share.sum()),
            "height_s": sum(tree.heights(overlay.latency)) / 2,
            "chunk_bytes": round(share[0] * context.count * context.item_bytes),
            **_edges(nodes, names),
        }
        for tree, nodes, share in zip(trees, over_nodes, shares.T, strict=True)
    ]
    plan = {"rate_GBps": rate / 1e9 if rate < inf else None, "trees": listed}
    return Choice(PipelinedTrees(over_nodes, shares), {"chunks": rounds}, plan, warnings)


def _edges(tree: Tree, names: list[str]) -> dict[str, list[list[str]]]:
    edges = {"edges": [[names[child], names[up]] for child, up in enumerate(tree.up) if child != up]}
    if tree.down != tree.up:
        edges["broadcast_edges"] = [[names[up], names[to]] for to, up in enumerate(tree.down) if to != up]
    return edges


def _over_nodes(tree: Tree, members: list[list[int]]) -> Tree:
    """The other nodes of a site hang in a chain from its first."""

    def parents(of_vertex: tuple[int, ...]) -> tuple[int, ...]:
        found: dict[int, int] = {}
        for nodes, parent in zip(members, of_vertex, strict=True):
            found |= dict(zip(nodes, [members[parent][0], *nodes], strict=False))
        return tuple(found[node] for node in range(len(found)))

    return Tree(members[tree.root][0], parents(tree.up), parents(tree.down))


def _rounds(
    context: Context, overlay: Overlay, trees: list[Tree], seconds: float, patient: bool
) -> tuple[int, int]:
    """More chunks fill the pipeline sooner, and each costs its overhead: mTree's formula weighs the two.

    A tree's bytes over its rate are the same for all trees, so they can all have one number of chunks.
    Gives the number that the host can afford, and the number up to which more would gain much.
    """
    layout, network, count = context.layout, context.network, len(trees)
    steps = max(sum(tree.heights(np.ones_like(overlay.latency))) for tree in trees)
    steps += 2 * (max(map(len, overlay.members)) - 1 + (max(layout.sizes) - 1).bit_length())
    if steps <= 1 or not seconds:
        return 1, 1
    latency = max(sum(tree.heights(overlay.latency)) for tree in trees)
    overhead = max(network.message_overhead.max(), network.sync_overhead.max())
    best = sqrt((steps - 1) * seconds / (overhead * count))
    fill = (steps - 1) * seconds / (seconds + latency)
    messages = _messages(context, trees)
    timeable = timeable_rounds(context, overlay, trees)
    gainful = min(best, context.count * context.wire_bytes / count / _LARGE_MESSAGE, _ROUNDS_PER_STEP * fill)
    affordable = max(_FEW_MESSAGES / messages, min(_MANY_MESSAGES / messages, gainful))
    rounds = ceil(min(best, fill / _FILL, affordable, max(timeable, 4)))
    more = ceil(min(gainful, _MORE_MESSAGES * _MANY_MESSAGES / messages, _MORE_SHARINGS * timeable))
    return more if patient and more > 1.25 * rounds else rounds, ceil(gainful)


def timeable_rounds(context: Context, overlay: Overlay, trees: list[Tree]) -> float:
    """How many rounds of these trees the timer gets through in a few seconds."""
    return _SHARINGS / (_messages(context, trees) * max(overlay.sharers(trees), 1))


def _messages(context: Context, trees: list[Tree]) -> int:
    """In one round."""
    layout = context.layout
    return 2 * (len(trees) * (layout.nodes - 1) + layout.ranks - layout.nodes)
