"""How far a real machine's time may lie from one that was predicted from its data sheet.

benchmarks/published_accuracy.py finds these factors from the errors on machines left out of the fit.
"""

from __future__ import annotations

from typing import NamedTuple

from emu.software.libraries import MPIS, ON_GPUS


class Spent(NamedTuple):
    """The seconds of a critical path, by how well a data sheet tells them. Or a factor for each."""

    delays: float
    links: float
    work: float

    def times(self, factors: Spent) -> float:
        return sum(seconds * factor for seconds, factor in zip(self, factors, strict=True))


class Spread(NamedTuple):
    low: Spent
    high: Spent


SPREADS = {
    "few nodes": Spread(Spent(0.68, 0.59, 0.6), Spent(1.98, 2.56, 1.79)),
    "gpus": Spread(Spent(0.63, 0.71, 0.73), Spent(2.09, 1.66, 3.48)),
    "many nodes": Spread(Spent(0.45, 0.3, 0.44), Spent(2.44, 3.57, 4.13)),
}
# For compute that was priced on a GPU: measured over predicted. It is wider than nine steps in ten need in
# docs/studies/training.md, since hosts and older kernels differ more. Other compute is taken as given.
PRICE_SPREAD = 0.79, 1.52
_ROOTED = (
    2.0  # a loop of calls with a root can be this much faster still, since one starts before the last ends
)
_FEW_NODES = 8  # more seldom share one switch, and a data sheet says little of the fabric or of other jobs
# No published machine runs Gloo, or uses these. Their delays are estimates, and get this much more room.
_UNMEASURED_TRANSPORTS, _UNMEASURED = ("tcp", "efa"), 1.5


def kind_of(library: str, nodes: int) -> str:
    """Which of SPREADS holds."""
    if library in ON_GPUS:
        return "gpus"
    return "few nodes" if nodes <= _FEW_NODES else "many nodes"


def likely(
    spent: Spent, library: str, transport: str, nodes: int, rooted: bool, bound: float = 0.0
) -> list[float]:
    """The least and the most seconds to expect, nine times in ten. No time lies below `bound`."""
    low, high = SPREADS[kind_of(library, nodes)]
    if library not in (*MPIS, *ON_GPUS) or (nodes > 1 and transport in _UNMEASURED_TRANSPORTS):
        low, high = (
            low._replace(delays=low.delays / _UNMEASURED),
            high._replace(delays=high.delays * _UNMEASURED),
        )
    least = spent.times(low) / (_ROOTED if rooted else 1)
    return [max(least, min(bound, sum(spent))), spent.times(high)]
