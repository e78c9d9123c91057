"""The time of one message as a table over sizes: real links are not latency plus size over bandwidth."""

from __future__ import annotations

from statistics import median_high, median_low

import numpy as np

from emu.common.units import show_size, show_time
from emu.scenario.cluster import ClusterSettings


class MessageTime:
    """The table was measured between two usual nodes. What their figures leave of it is spent in flight.

    That remainder goes by the size alone, so no node has a longer flight than another. The table's time
    includes the usual overhead, so no message sets out sooner than that.
    A message holds the links for its own bytes only, and messages side by side share `bandwidth` as ever.
    """

    def __init__(self, settings: ClusterSettings) -> None:
        assert settings.message_time
        self._sizes, self._seconds = np.array(sorted(settings.message_time.items()), np.float64).T
        self.overhead = median_high(settings.message_overhead)
        self._fixed = self.overhead + median_high(settings.latency) + (settings.message_gap or 0.0)
        self._rate = median_low(settings.bandwidth)

    def added(self, payload: np.ndarray) -> np.ndarray:
        """What the table adds to the flight of messages of these sizes."""
        sizes, seconds = self._sizes, self._seconds
        slope = max((seconds[-1] - seconds[-2]) / (sizes[-1] - sizes[-2]), 1 / self._rate)
        alone = np.interp(payload, sizes, seconds) + np.maximum(payload - sizes[-1], 0) * slope
        return np.maximum(alone - (self._fixed + payload / self._rate), 0.0)

    def warnings(self) -> list[str]:
        least = self._fixed + self._sizes / self._rate
        worst = int(np.argmax(least / self._seconds))
        if least[worst] <= 1.02 * self._seconds[worst]:
            return []
        return [
            f"cluster.message_time gives {show_time(self._seconds[worst])} for "
            f"{show_size(self._sizes[worst])}, but message_overhead, latency and bandwidth add up to "
            f"{show_time(least[worst])}. Where they are slower than the table, they hold."
        ]
