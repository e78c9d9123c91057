"""mTree: a few spanning trees, chosen to fill a wide-area graph, all pipelined at once.

Luo, Wang and Xing, IEEE Transactions on Network Science and Engineering 11(5), 2024,
doi:10.1109/TNSE.2024.3419030. It grows candidate trees under a limit on height, searches for the least
height that keeps their rate, and lets a mixed-integer program choose a few and their shares.
A tree carries its share of the n bytes up and down each edge: 2(N-1)n bytes between N nodes in all.
"""

from __future__ import annotations

from functools import lru_cache, partial
from math import inf
from numbers import Real

from emu.common.units import parse_rate, parse_time, show_rate, show_time
from emu.errors import ScenarioError
from emu.search.context import Choice, Context
from emu.search.parameters import whole
from emu.search.trees.candidates import Grower
from emu.search.trees.choice import MAX_CHUNKS, MAX_TREES, pipelined, quantity, worth_planning
from emu.search.trees.overlay import Overlay
from emu.search.trees.shares import Deadline, Packing, select

suits = worth_planning


def choose(
    context: Context,
    *,
    trees: int = 8,
    max_height: str | None = None,
    min_rate: str | None = None,
    rho: float | None = None,
    chunks: int | None = None,
    time_limit: str = "30 s",
) -> Choice:
    trees = whole("trees", trees, most=MAX_TREES)
    chunks = None if chunks is None else whole("chunks", chunks, most=MAX_CHUNKS)
    height = inf if max_height is None else quantity("max_height", max_height, partial(parse_time, zero=True))
    least = None if min_rate is None else quantity("min_rate", min_rate, parse_rate)
    seconds = quantity("time_limit", time_limit, parse_time)
    if rho is None:
        rho = 1.0 if trees == 1 else 0.95  # one tree is a baseline, and should be the widest there is
    if isinstance(rho, bool) or not isinstance(rho, Real) or not 0 < rho <= 1:
        raise ScenarioError(f"rho must be a number above 0 and at most 1, not {rho!r}")

    overlay = Overlay.of_sites(context.network, context.layout).for_trees()
    if overlay.size == 1:
        packing, warnings = Packing.lone(overlay), []
    else:
        packing, warnings = _plan(overlay, trees, height, least, rho, context.seed, seconds)
    choice = pipelined(context, overlay, packing, chunks)
    choice.parameters |= {"trees": trees, "max_height": max_height, "min_rate": min_rate, "rho": rho}
    choice.warnings += warnings
    return choice


@lru_cache(maxsize=8)
def _plan(
    overlay: Overlay, most: int, height: float, least: float | None, rho: float, seed: int, seconds: float
) -> tuple[Packing, list[str]]:
    grower, deadline = Grower(overlay), Deadline(seconds)
    if least is None:
        least = grower.useful_rate(height, seed)
    candidates = grower.search(height, least, rho, seed, most == 1, deadline)
    if not candidates:
        raise ScenarioError(_obstacle(grower, height, least))
    return select(overlay, candidates, most, least, deadline), deadline.warnings("mtree")


def _obstacle(grower: Grower, height: float, least: float) -> str:
    """Why there is no tree, and which sites are at fault."""
    names = grower.overlay.names
    wide = f" over links of min_rate ({show_rate(least)}) or more" if least else ""
    if (lowest := grower.lowest(least)) is None:
        reached = max(grower.distances(least) < inf, key=sum)
        apart = [name for name, inside in zip(names, reached, strict=True) if not inside]
        more = f" and {len(apart) - 8} more" if len(apart) > 8 else ""
        return f"no tree reaches {', '.join(apart[:8])}{more}{wide}. Lower min_rate."
    if grower.height(lowest) > height:
        farthest = names[int(grower.distances(least)[lowest.root].argmax())]
        return (
            f"no tree{wide} is as low as max_height ({show_time(height)}). From the best root, "
            f"{names[lowest.root]}, {farthest} is {show_time(grower.height(lowest))} away. Raise max_height."
        )
    return f"no tree was found that carries min_rate ({show_rate(least)}): its edges share links. Lower it."
