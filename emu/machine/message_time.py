"""The time of one message as a table over sizes: real links are not latency plus size over bandwidth."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emu.common.units import show_size, show_time
from emu.scenario.cluster import ClusterSettings


class Filling(NamedTuple):
    """How each of some messages comes to take the table's time."""

    overhead: np.ndarray  # the least that its sender pays
    flight: np.ndarray  # beside its route's latency


class MessageTime:
    """A message alone takes the table's time, or its own if that is longer.

    Of what the route leaves, as much as the largest `message_overhead` passes before the message sets out,
    and the rest in flight. So a node with less overhead has the same flight as the others. A message holds
    the links for its own bytes only, and messages side by side share `bandwidth` as ever.
    """

    def __init__(self, settings: ClusterSettings) -> None:
        assert settings.message_time
        self._settings, self._overhead = settings, max(settings.message_overhead)
        self._sizes, self._seconds = np.array(sorted(settings.message_time.items()), np.float64).T

    def filling(self, payload: np.ndarray, latency: np.ndarray, rate: np.ndarray) -> Filling:
        """For messages of these sizes, whose own routes have these latencies and rates."""
        sizes, seconds = self._sizes, self._seconds
        slope = np.maximum((seconds[-1] - seconds[-2]) / (sizes[-1] - sizes[-2]), 1 / rate)
        alone = np.interp(payload, sizes, seconds) + np.maximum(payload - sizes[-1], 0) * slope
        left = alone - (latency + payload / rate + (self._settings.message_gap or 0.0))
        return Filling(np.clip(left, 0.0, self._overhead), np.maximum(left - self._overhead, 0.0))

    def warnings(self) -> list[str]:
        settings = self._settings
        least = min(settings.message_overhead) + min(settings.latency) + self._sizes / max(settings.bandwidth)
        worst = int(np.argmax(least / self._seconds))
        if least[worst] <= 1.02 * self._seconds[worst]:
            return []
        return [
            f"cluster.message_time gives {show_time(self._seconds[worst])} for "
            f"{show_size(self._sizes[worst])}, but message_overhead, latency and bandwidth add up to "
            f"{show_time(least[worst])}. Where they are slower than the table, they hold."
        ]
