"""The figures that a fit moves, and the `[cluster]` table that they come to."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NotRequired, TypedDict

import numpy as np

from emu.calibration.paths import KNOTS, critical_path
from emu.common.units import show_rate, show_time
from emu.timing.timeline import Timeline

# The defaults of [cluster].
BANDWIDTH, LATENCY, MESSAGE_OVERHEAD = 10e9 / 8, 10e-6, 1e-6
CORE_BANDWIDTH, SYNC_OVERHEAD = 10e9, 200e-9
GPU_CORE_BANDWIDTH = 1e12  # a GPU copies and reduces at a good share of its memory's rate
OVERHEAD_SHARE = 0.25  # all-reduce rows see little but the sum of overhead and latency
_MEMORY_PER_CORE = 25  # as between the defaults
_STRAIGHT = 0.004  # an entry this close to the line between its neighbours is not worth writing


class ClusterKeys(TypedDict):
    """The keys of `[cluster]` that a fit writes."""

    bandwidth: str
    latency: str
    message_overhead: str
    sync_overhead: str
    core_bandwidth: str
    memory_bandwidth: str
    call_overhead: NotRequired[str]
    message_time: NotRequired[dict[str, str]]


@dataclass(frozen=True)
class FittedLink:
    """The way between two nodes. Times are seconds, and rates bytes a second."""

    bandwidth: float
    latency: float
    overhead: float
    table: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, start_up: float, bandwidth: float, share: float = OVERHEAD_SHARE) -> FittedLink:
        """`start_up` is an empty message's time. The overhead is its default, or `share` of that if less."""
        overhead = min(MESSAGE_OVERHEAD, start_up * share)
        return cls(bandwidth, start_up - overhead, overhead)

    def slowed(self, excess: np.ndarray) -> FittedLink:
        """With the time at each of the first knots multiplied by e to its `excess`."""
        sizes = KNOTS[: len(excess)]
        times = (self.overhead + sizes / self.bandwidth + self.in_flight()[: len(excess)]) * np.exp(excess)
        return replace(self, table=dict(zip(sizes.astype(np.int64).tolist(), times.tolist(), strict=True)))

    def in_flight(self) -> np.ndarray:
        """At each knot: what a message takes after its last byte has left."""
        if not self.table:
            return np.full(len(KNOTS), self.latency)
        sizes, times = (
            np.array(column, np.float64) for column in (list(self.table), list(self.table.values()))
        )
        slope = max((times[-1] - times[-2]) / (sizes[-1] - sizes[-2]), 1 / self.bandwidth)
        alone = np.interp(KNOTS, sizes, times) + np.maximum(KNOTS - sizes[-1], 0) * slope
        return np.maximum(alone - self.overhead - KNOTS / self.bandwidth, self.latency)


@dataclass(frozen=True)
class FittedCluster:
    link: FittedLink
    core_bandwidth: float = CORE_BANDWIDTH
    sync_overhead: float = SYNC_OVERHEAD
    call_overhead: float = 0.0

    def prices(self) -> np.ndarray:
        """Seconds for one of each thing that a critical path counts, in its order."""
        link = self.link
        each = (self.call_overhead, link.overhead, self.sync_overhead, 1 / self.core_bandwidth)
        return np.concatenate((each, [1 / link.bandwidth], link.in_flight()))

    def path(self, timeline: Timeline, seconds: float) -> np.ndarray:
        return critical_path(timeline, timeline.costs.machine) * (seconds / timeline.seconds)

    def times(self, paths: np.ndarray) -> np.ndarray:
        return paths @ self.prices()

    def cluster(self) -> ClusterKeys:
        link = self.link
        keys: ClusterKeys = {
            "bandwidth": show_rate(link.bandwidth),
            "latency": show_time(link.latency),
            "message_overhead": show_time(link.overhead),
            "sync_overhead": show_time(self.sync_overhead),
            "core_bandwidth": in_bytes(self.core_bandwidth),
            "memory_bandwidth": in_bytes(self.core_bandwidth * _MEMORY_PER_CORE),
        }
        if self.call_overhead >= 1e-8:
            keys["call_overhead"] = show_time(self.call_overhead)
        if link.table:
            keys["message_time"] = written_table(link.table)
        return keys


def default_core_bandwidth(on_gpu: bool) -> float:
    return GPU_CORE_BANDWIDTH if on_gpu else CORE_BANDWIDTH


def in_bytes(rate: float) -> str:
    return f"{rate / 1e9:.4g} GB/s" if rate < 1e12 else f"{rate / 1e12:.4g} TB/s"


def exact_size(size: int) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size and size % 1024**power == 0:
            return f"{size // 1024**power} {unit}"
    return f"{size} B"


def written_table(table: dict[int, float]) -> dict[str, str]:
    return {exact_size(size): show_time(seconds) for size, seconds in _corners(table)}


def _corners(table: dict[int, float]) -> list[tuple[int, float]]:
    """The entries that a straight line through their neighbours would miss."""
    sizes, times = np.array(list(table), np.float64), np.array(list(table.values()))
    kept = [0]
    for end in range(2, len(sizes)):
        span, ends = slice(kept[-1], end), [kept[-1], end]
        if np.abs(np.interp(sizes[span], sizes[ends], times[ends]) / times[span] - 1).max() > _STRAIGHT:
            kept.append(end - 1)
    return [(int(sizes[at]), float(times[at])) for at in (*kept, len(sizes) - 1)]
