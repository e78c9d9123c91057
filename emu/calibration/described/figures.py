"""The figures of a described machine that a fit moves: where each starts, and how far it may go."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor, log
from typing import NamedTuple

import numpy as np

from emu.calibration.described.description import Description
from emu.calibration.model import GPU_CORE_BANDWIDTH
from emu.calibration.paths import KNOTS
from emu.calibration.selection import Timing
from emu.scenario.levels import Level
from emu.scenario.software import WITH_OWN_PASSES

STEP = 4  # between the sizes at which a table has an entry
_FASTEST, _LONGEST, _SHORTEST = 1e14, 10.0, 1e-9
# Where the description is silent, a figure starts from what is usual in a cluster of today.
_USUAL = {
    "bandwidth": 12.5e9,
    "latency": 1.5e-6,
    "message_overhead": 4e-7,
    "message_gap": 5e-8,
    "copy_overhead": 3e-8,
    "call_overhead": 1e-7,
    "sync_overhead": 4e-7,
}
_USUAL_ON_GPUS = _USUAL | {
    "bandwidth": 25e9,
    "latency": 2e-6,
    "message_overhead": 1e-7,  # a GPU only raises a flag, and a thread on the host posts the message
    "call_overhead": 6.6e-6,
    "sync_overhead": 1e-6,
    "core_bandwidth": GPU_CORE_BANDWIDTH,
    "memory_bandwidth": 10 * GPU_CORE_BANDWIDTH,
}
_MOST_PASSES = 16.0
_LINK, _GPU_LINK = 50e9, 300e9
OPTIONAL = ("message_gap", "copy_overhead", "link_bandwidth")  # left out unless stated, or seen in the rows
DELAY_FACTORS = ("call_factor", "sync_factor", "latency_factor")  # each collective has its own


class Figure(NamedTuple):
    name: str
    start: float
    low: float
    high: float

    @property
    def key(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(frozen=True, eq=False)
class Figures:
    """A trial has one value for each of `every`. The tables and factors are the software's."""

    description: Description
    rows: list[Timing]

    @cached_property
    def on_gpus(self) -> bool:
        return self.description.has_gpus or any(row.call.algorithm == "nccl" for row in self.rows)

    @cached_property
    def rates(self) -> list[Figure]:
        described, levels = self.description, self.description.levels
        names = ["core_bandwidth", *(f"{level.name}.cache_bandwidth" for level in levels if level.cache_size)]
        memory = (f"{level.name}.memory_bandwidth" for level in levels if level.memory_bandwidth)
        names += [next(memory, "memory_bandwidth"), "bandwidth"]
        names += ["uplink_bandwidth"] * bool(described.settings.uplink_bandwidth)
        # No real link between sockets or GPUs is without a limit, so those get one even if none is stated.
        outermost = next((level for level in levels if level.largest_count > 1), None)
        links = [
            level for level in levels if level.link_bandwidth or level is outermost or level.name == "gpu"
        ]
        names += [f"{level.name}.link_bandwidth" for level in links]
        starts = [self._start(name) for name in names]
        return [
            Figure(name, start, 1.0, start if name in described.caps else _FASTEST)
            for name, start in zip(names, starts, strict=True)
        ]

    @cached_property
    def synced_levels(self) -> list[Level]:
        """Those that get a `sync_overhead`. The node's own is for the nearest two ranks."""
        levels = self.description.levels
        single = levels[-1:] if levels and (levels[-1].cores == 1 or levels[-1].name == "gpu") else []
        return [
            each
            for each in levels
            if each.sync_overhead is not None or (each.largest_count > 1 and each not in single)
        ]

    @cached_property
    def syncs(self) -> list[str]:
        """Outermost first."""
        return [*(f"{level.name}.sync_overhead" for level in self.synced_levels), "sync_overhead"]

    @cached_property
    def delays(self) -> list[Figure]:
        names = ["latency", "message_overhead", "message_gap", "copy_overhead", "call_overhead", *self.syncs]
        return [Figure(name, max(self._start(name), _SHORTEST), _SHORTEST, _LONGEST) for name in names]

    @cached_property
    def collectives(self) -> list[str]:
        return sorted({row.call.collective for row in self.rows if not row.call.peer})

    @cached_property
    def passes_sizes(self) -> list[np.ndarray]:
        """For each collective, the sizes of its table."""
        tables = []
        for name in self.collectives:
            rows = [row for row in self.rows if row.call.collective == name and not row.call.peer]
            sizes = [
                max(row.size / (row.nodes * row.ranks_per_node) ** (name == "all_to_all"), 1) for row in rows
            ]
            tables.append(_steps(min(sizes), max(sizes)))
        return tables

    @cached_property
    def rivals(self) -> dict[str, list[str]]:
        """For each collective: the algorithms that get their own `passes`, as several were forced."""
        forced = {row.call[:2] for row in self.rows if not (row.call.assumed or row.call.peer)}
        each = {name: {own for other, own in forced if other == name} for name in self.collectives}
        return {name: sorted(own & WITH_OWN_PASSES) * (len(own) > 1) for name, own in each.items()}

    def passes_of(self, collective: str, algorithm: str = "") -> str:
        """The name of the table that it uses."""
        return (
            f"{collective}.{algorithm}.passes"
            if algorithm in self.rivals[collective]
            else f"{collective}.passes"
        )

    @cached_property
    def message_sizes(self) -> np.ndarray:
        """Those at which a message may be slower than latency and bandwidth make it."""
        largest = max((row.size for row in self.rows if row.nodes > 1), default=0)
        return _steps(64, min(largest, KNOTS[-2])) if largest > 64 else np.empty(0)

    @cached_property
    def message_knots(self) -> np.ndarray:
        """For each of those sizes, its weight at each knot."""
        sizes = np.log([16, *self.message_sizes])
        return np.array([np.interp(np.log(KNOTS), sizes, unit) for unit in np.eye(len(sizes))])[1:]

    @cached_property
    def every(self) -> list[Figure]:
        figures = self.rates + self.delays
        for key in DELAY_FACTORS:
            figures += [Figure(f"{name}.{key}", 1.0, 1e-3, 1e3) for name in self.collectives]
        for name, sizes in zip(self.collectives, self.passes_sizes, strict=True):
            for algorithm in ("", *self.rivals[name]):
                figures += [Figure(self.passes_of(name, algorithm), 1.0, 1.0, _MOST_PASSES)] * len(sizes)
        figures += [Figure(f"{name}.one_node_factor", 1.0, 1.0, _MOST_PASSES) for name in self.collectives]
        return figures + [Figure("message_time", 1.0, 1.0, 100.0)] * len(self.message_sizes)

    @cached_property
    def at(self) -> dict[str, np.ndarray]:
        """Where in `every` each name stands, and each of the software's keys."""
        names, keys = (
            np.array(column) for column in zip(*((f.name, f.key) for f in self.every), strict=True)
        )
        at = {name: np.flatnonzero(names == name) for name in {*names.tolist(), "message_time"}}
        return at | {key: np.flatnonzero(keys == key) for key in (*DELAY_FACTORS, "one_node_factor")}

    def _start(self, name: str) -> float:
        described, usual = self.description, _USUAL_ON_GPUS if self.on_gpus else _USUAL
        level, _, key = name.rpartition(".")
        if value := described.value(name) if level or name in described.keys or name not in usual else None:
            return value
        if key == "link_bandwidth":
            return _GPU_LINK if level == "gpu" else _LINK
        if level:
            return self._start("core_bandwidth" if key == "cache_bandwidth" else key) * (2 - self.on_gpus)
        return usual[name]


def _steps(least: float, most: float) -> np.ndarray:
    """Powers of STEP that span these sizes."""
    return float(STEP) ** np.arange(floor(log(least, STEP) + 1e-9), ceil(log(most, STEP) - 1e-9) + 1)
