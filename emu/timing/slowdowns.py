"""Work on a core that faults slow down or stop for a while."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod

Slowdown = Sequence[float]  # start, stop, and the share of its speed that the core keeps


def speed_at(slowdowns: Sequence[Slowdown], time: float) -> float:
    return prod((rate for start, stop, rate in slowdowns if start <= time < stop), start=1.0)


def finish(slowdowns: Sequence[Slowdown], time: float, seconds: float) -> float:
    """When work of `seconds` at full speed, begun at `time`, is done."""
    if not slowdowns:
        return time + seconds
    for edge in sorted({inf, *(edge for window in slowdowns for edge in window[:2] if edge > time)}):
        speed = speed_at(slowdowns, time)
        if speed and (edge - time) * speed >= seconds:
            return time + seconds / speed
        if edge < inf:
            seconds -= (edge - time) * speed
            time = edge
    return inf
