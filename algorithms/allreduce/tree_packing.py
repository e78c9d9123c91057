"""Tree packing: the spanning trees, and their shares, that give the highest rate on the network.

Where links are alike in both directions, that rate is the graph's strength (Tutte; Nash-Williams), which
no algorithm exceeds. Elsewhere each root has one tree to reduce along and another to broadcast along.
As in `mtree`, N nodes exchange 2(N-1)n bytes in all.
"""

from __future__ import annotations

from functools import lru_cache
from math import inf

from emu.common.units import parse_time
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, whole
from emu.search.search import Search
from emu.search.trees.candidates import Grower
from emu.search.trees.choice import (
    MAX_CHUNKS,
    MAX_TREES,
    pipelined,
    quantity,
    timeable_rounds,
    worth_planning,
)
from emu.search.trees.latency import quickest
from emu.search.trees.overlay import Overlay
from emu.search.trees.packing import optimum
from emu.search.trees.shares import Deadline, Packing, select

_EDGES = 8000  # in all trees together, unless the user says how many trees: each edge costs the host time
_FEW = 16  # up to here, choosing trees is worth a mixed-integer program
# Many trees through the same NICs take minutes to time, and get too few chunks to fill their pipelines.
# A handful of trees then stands in, if it keeps this part of their rate.
_CROWDED_ROUNDS, _HANDFUL, _ENOUGH = 0.5, 4, 0.6
# Flows that meet on a link get equal rates, whatever the plan says, and that costs a packing about a fifth.
# So the trees are packed again, into the rates that their flows really get, and the timer picks one packing.
_LATE = 1.03  # a first packing that takes less than this times its plan is good enough
_JUDGED = 20_000_000  # operations
_FAIR_ROUNDS, _FAIR_CHUNKS = 2, 5  # below that many timeable rounds, the default has at most this many chunks

suits = worth_planning


def choose(
    context: Context, *, trees: int | None = None, chunks: int | None = None, time_limit: str = "30 s"
) -> Choice:
    layout, network = context.layout, context.network
    most = max(_EDGES // layout.nodes, 32) if trees is None else whole("trees", trees, most=MAX_TREES)
    chunks = None if chunks is None else whole("chunks", chunks, most=MAX_CHUNKS)
    seconds = quantity("time_limit", time_limit, parse_time)

    # Without NICs to fill, the nodes of a site are as good as one.
    by_site = network.graph is not None and not network.graph.nics_limited
    overlay = (Overlay.of_sites if by_site else Overlay.of_nodes)(network, layout).for_trees()
    if overlay.size == 1:
        return pipelined(context, overlay, Packing.lone(overlay), chunks)
    deadline = Deadline(seconds)
    fastest, ceiling, deadline.missed = _pack(overlay, most, context.seed, seconds)
    size = max(context.count * context.wire_bytes, 1)
    packing, spans = quickest(overlay, fastest, size, most, context.seed, deadline)
    if trees is None and timeable_rounds(context, overlay, packing.trees) < _CROWDED_ROUNDS:
        handful = _pack(overlay, _HANDFUL, context.seed, seconds)[0]
        fitted = quickest(overlay, handful, size, _HANDFUL, context.seed, deadline)
        if fitted[0].rate >= _ENOUGH * packing.rate:
            most, fastest, (packing, spans) = _HANDFUL, handful, fitted

    shared = overlay.sharers(packing.trees) > 0
    options = [pipelined(context, overlay, packing, chunks, spans, patient=not shared)]
    search, planned = Search[int](context, lambda at: options[at], _JUDGED), size / packing.rate
    if shared and _can_be_refitted(context, overlay, packing, chunks) and search.time(0) > _LATE * planned:
        fair = overlay.fairly_shared(overlay.pairs(packing.trees))
        repacked, _, missed = _pack(fair, most, context.seed, seconds)
        packing, spans = quickest(fair, repacked, size, most, context.seed, deadline)
        deadline.missed |= missed
        options.append(pipelined(context, overlay, packing, chunks, spans, patient=True))

    choice = options[len(options) > 1 and search.time(1) < search.time(0)]
    choice.plan = {
        "packed_rate_GBps": fastest.rate / 1e9,
        "ceiling_GBps": ceiling / 1e9,
        **(choice.plan or {}),
    }
    choice.parameters["trees"] = most
    choice.warnings += deadline.warnings("tree_packing")
    if trees is None and not deadline.missed and fastest.rate < 0.97 * ceiling:
        choice.warnings.append(
            f"tree_packing stopped at {most} trees or fewer, which carry at least "
            f"{fastest.rate / ceiling:.0%} of the optimal rate. For more, set trees above {most}."
        )
    return choice


def ranges(context: Context) -> Ranges:
    """Each trial plans anew, which is quick only among few nodes."""
    return {"chunks": [None, 1, 4, 16]} if context.layout.nodes <= _FEW else {}


def _can_be_refitted(context: Context, overlay: Overlay, packing: Packing, chunks: int | None) -> bool:
    """Fair rates take more trees, which pays only for a long tensor that can have enough chunks."""
    trees = packing.trees
    trip = max(sum(tree.heights(overlay.latency)) for tree in trees)
    return context.count * context.wire_bytes / packing.rate > 10 * trip and (
        timeable_rounds(context, overlay, trees) >= _FAIR_ROUNDS or (chunks or 0) > _FAIR_CHUNKS
    )


@lru_cache(maxsize=16)
def _pack(overlay: Overlay, most: int, seed: int, seconds: float) -> tuple[Packing, float, bool]:
    """The packing of the highest rate, a rate that none exceeds, and whether time ran out."""
    deadline = Deadline(seconds)
    packing, ceiling, _ = optimum(overlay, most, seed, deadline)
    if most <= _FEW and packing.rate < 0.999 * ceiling and (overlay.usable == overlay.usable.T).all():
        # A few trees must each be wide, which prices do not ask for. mTree's candidates are.
        grower = Grower(overlay)
        wide = grower.candidates(inf, grower.useful_rate(inf, seed), seed, most == 1)[0]
        chosen = select(overlay, packing.trees + wide, most, 0.0, deadline)
        packing = max(packing, chosen, key=lambda option: option.rate)
    return packing, ceiling, deadline.missed
