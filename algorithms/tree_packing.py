"""Tree packing: the spanning trees, and their shares, that give the highest rate on the network.

Where links are alike in both directions, that rate is the graph's strength (Tutte; Nash-Williams), which
no algorithm exceeds. Elsewhere each root has one tree to reduce along and another to broadcast along.
As in `mtree`, N nodes exchange 2(N-1)n bytes in all.
"""

from __future__ import annotations

from functools import lru_cache
from math import inf

from emu.algorithms.context import Choice, Context
from emu.algorithms.parameters import whole
from emu.algorithms.trees.candidates import Grower
from emu.algorithms.trees.choice import MAX_CHUNKS, MAX_TREES, pipelined, quantity
from emu.algorithms.trees.overlay import Overlay
from emu.algorithms.trees.packing import optimum
from emu.algorithms.trees.shares import Deadline, Packing, select
from emu.units import parse_time

_EDGES = 8000  # in all trees together, unless the user says how many trees: each edge costs the host time
_FEW = 16  # up to here, choosing trees is worth a mixed-integer program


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
        packing, warnings = Packing.lone(overlay), []
        ceiling = packing.rate
    else:
        packing, ceiling, warnings = _plan(overlay, most, context.seed, seconds)
    choice = pipelined(context, overlay, packing, chunks)
    assert choice.plan is not None
    choice.plan["rate_ceiling_GBps"] = ceiling / 1e9 if ceiling < inf else None
    choice.parameters["trees"] = most
    choice.warnings += warnings
    if trees is None and not warnings and packing.rate < 0.97 * ceiling:
        choice.warnings.append(
            f"tree_packing stopped at {len(packing.trees)} trees, which carry at least "
            f"{packing.rate / ceiling:.0%} of the optimal rate. Set trees higher than {most} for more."
        )
    return choice


@lru_cache(maxsize=8)
def _plan(overlay: Overlay, most: int, seed: int, seconds: float) -> tuple[Packing, float, list[str]]:
    deadline = Deadline(seconds)
    packing, ceiling, _ = optimum(overlay, most, seed, deadline)
    if most <= _FEW and packing.rate < 0.999 * ceiling:
        # A few trees must each be wide, which prices do not ask for. mTree's candidates are.
        grower = Grower(overlay)
        wide = grower.candidates(inf, grower.useful_rate(inf, seed), seed, most == 1)[0]
        chosen = select(overlay, packing.trees + wide, most, 0.0, deadline)
        packing = max(packing, chosen, key=lambda option: option.rate)
    return packing, ceiling, deadline.warnings("tree_packing")
