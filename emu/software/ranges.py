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


# By whether the library runs on GPUs, and whether the call has several nodes.
SPREADS = {
    (True, False): Spread(Spent(0.6, 0.85, 0.6), Spent(1.8, 1.3, 1.5)),
    (True, True): Spread(Spent(0.55, 0.8, 0.6), Spent(1.8, 1.5, 1.5)),
    (False, False): Spread(Spent(0.6, 0.5, 0.6), Spent(2, 1.5, 2)),
    (False, True): Spread(Spent(0.55, 0.5, 0.55), Spent(2, 2, 2.2)),
}
# No published machine runs Gloo, or uses these. Their delays are estimates, and get this much more room.
_UNMEASURED_TRANSPORTS, _UNMEASURED = ("tcp", "efa"), 1.5


def likely(spent: Spent, library: str, transport: str, nodes: int) -> list[float]:
    """The least and the most seconds to expect, nine times in ten."""
    low, high = SPREADS[library in ON_GPUS, nodes > 1]
    if library not in (*MPIS, *ON_GPUS) or (nodes > 1 and transport in _UNMEASURED_TRANSPORTS):
        low, high = (
            low._replace(delays=low.delays / _UNMEASURED),
            high._replace(delays=high.delays * _UNMEASURED),
        )
    return [spent.times(low), spent.times(high)]
