"""The figures of a machine that a fit moves: where each starts, how far it may go, and what it multiplies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor, log
from typing import NamedTuple

import numpy as np

from emu.calibration.fit.description import Description
from emu.calibration.fit.timings import Timing
from emu.scenario.software import WITH_OWN_PASSES
from emu.software.stack import DELAYS

# The kinds of flow, which reach different shares of their rates: work on data in a rank's own part of the
# node; work whose data crosses a link; messages through NICs; and messages over the GPUs' own links.
LOCAL, ACROSS_LINKS, MESSAGES, WITHOUT_NICS = range(KINDS := 4)
STEP = 4  # between the sizes at which a table has an entry
NOTHING = 1e-13  # stands for a delay of zero, whose terms the fit must still see
DELAY_FACTORS = {"call_overhead": "call_factor", "sync_overhead": "sync_factor"}
DELAY_FACTORS |= {"latency": "latency_factor", "handshake": "latency_factor"}
_FASTEST, _LONGEST, _SHORTEST, _MOST_PASSES = 1e14, 10.0, 1e-9, 16.0
_LINK, _GPU_LINK = 50e9, 300e9  # where the description is silent


class Figure(NamedTuple):
    """It is named by its key, as `latency`, or by its level or collective too, as `socket.link_bandwidth`."""

    name: str
    start: float
    low: float
    high: float

    @property
    def key(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(frozen=True, eq=False)
class Figures:
    """A trial has one value for each of `every`."""

    description: Description
    rows: list[Timing]

    @cached_property
    def rates(self) -> list[Figure]:
        """The hardware's. A label that has a share of its own stays, since libraries choose by labels."""
        described, levels = self.description, self.description.levels
        names = ["core_bandwidth", *(f"{level.name}.cache_bandwidth" for level in levels if level.cache_size)]
        memory = (f"{level.name}.memory_bandwidth" for level in levels if level.memory_bandwidth)
        names += [next(memory, "memory_bandwidth"), "bandwidth"]
        # No real link between sockets or GPUs is without a limit, so those get one even if none is stated.
        outermost = next((level for level in levels if level.largest_count > 1), None)
        linked = [each for each in levels if each.link_bandwidth or each is outermost or each.name == "gpu"]
        names += [f"{level.name}.link_bandwidth" for level in linked]
        figures = []
        for name in names:
            start = self._start(name)
            label = name in described.caps and (name == "bandwidth" or described.has_gpus)
            label = described.is_uneven(name) or (label and not self._is_between_groups(name))
            high = start if label or name in described.caps else _FASTEST
            figures.append(Figure(name, start, start if label else 1.0, high))
        return figures

    @cached_property
    def on_core(self) -> int:
        """How many of the first rates are a core's."""
        return 1 + sum(rate.key == "cache_bandwidth" for rate in self.rates)

    @cached_property
    def shares(self) -> list[Figure]:
        """What the software reaches of those rates. Where the rate is fitted, its share stays."""
        described = self.description
        network, link, passes = (self._start(name) for name in ("network_share", "link_share", "passes"))
        return [
            Figure("network_share", *((network, 1e-3, 1.0) if "bandwidth" in described.caps else [1.0] * 3)),
            Figure(
                "link_share", link, *((1e-3, 1.0) if "gpu.link_bandwidth" in described.caps else [link] * 2)
            ),
            Figure(
                "passes",
                passes,
                *((1.0, _MOST_PASSES) if described.has_library else [passes] * 2),
            ),
        ]

    @cached_property
    def syncs(self) -> list[str]:
        """Outermost first. The node's own is for the nearest two ranks."""
        levels = self.description.levels
        single = levels[-1:] if levels and (levels[-1].cores == 1 or levels[-1].name == "gpu") else []
        own = [
            each
            for each in levels
            if each.sync_overhead is not None or (each.largest_count > 1 and each not in single)
        ]
        return [*(f"{level.name}.sync_overhead" for level in own), "sync_overhead"]

    @cached_property
    def delays(self) -> list[Figure]:
        """One that this software does not have stays at nothing, but for a call's own cost."""
        figures = []
        for name in dict.fromkeys((*DELAYS, *self.syncs)):
            if (start := self._start(name)) or name in ("call_overhead", "message_overhead", *self.syncs):
                figures.append(Figure(name, start or NOTHING, _SHORTEST, _LONGEST))
        return figures

    @cached_property
    def own(self) -> list[Figure]:
        """The machine's, which all collectives share."""
        return self.rates + self.shares + self.delays

    @cached_property
    def collectives(self) -> list[str]:
        return sorted({row.call.collective for row in self.rows if not row.call.peer})

    @cached_property
    def passes_sizes(self) -> dict[str, np.ndarray]:
        """For each collective, the sizes of its table."""
        calls = [row for row in self.rows if not row.call.peer]
        sizes = {
            name: [_size(row) for row in calls if row.call.collective == name] for name in self.collectives
        }
        return {name: _steps(min(own), max(own)) for name, own in sizes.items()}

    @cached_property
    def rivals(self) -> dict[str, list[str]]:
        """For each collective: the algorithms that get their own `passes`, as several were forced."""
        forced = {row.call[:2] for row in self.rows if not (row.call.assumed or row.call.peer)}
        each = {name: {own for other, own in forced if other == name} for name in self.collectives}
        return {name: sorted(own & WITH_OWN_PASSES) if len(own) > 1 else [] for name, own in each.items()}

    def passes_of(self, collective: str, algorithm: str = "") -> str:
        """The name of the table that it uses."""
        has_own = algorithm in self.rivals[collective]
        return f"{collective}.{algorithm}.passes" if has_own else f"{collective}.passes"

    @cached_property
    def has_ping_pongs(self) -> bool:
        """Between nodes. They measure the table of slow messages itself, steps and all."""
        return any(row.call.peer and row.nodes > 1 and not row.call.streamed for row in self.rows)

    @cached_property
    def message_sizes(self) -> np.ndarray:
        """Those at which a message may be slower than the machine's own figures make it."""
        largest = max((row.size for row in self.rows if row.nodes > 1), default=0)
        if largest <= 64 or self.description.has_gpu_library:  # whose protocols the cost function has already
            return np.empty(0)
        return _steps(64, largest, 2 if self.has_ping_pongs else STEP)

    @cached_property
    def every(self) -> list[Figure]:
        """After the machine's own: each collective's factors on them, and the table of slow messages."""
        figures = list(self.own)
        for name, sizes in self.passes_sizes.items():
            figures += [
                Figure(f"{name}.{key}", 1.0, 1e-3, 1e3) for key in dict.fromkeys(DELAY_FACTORS.values())
            ]
            figures.append(Figure(f"{name}.one_node_factor", 1.0, 1.0, _MOST_PASSES))
            for algorithm in ("", *self.rivals[name]):
                figures += [Figure(self.passes_of(name, algorithm), 1.0, 1.0, _MOST_PASSES)] * len(sizes)
        return figures + [Figure("message_time", 1.0, 1.0, 100.0)] * len(self.message_sizes)

    @cached_property
    def at(self) -> dict[str, np.ndarray]:
        """Where in `every` each name stands."""
        names = np.array([figure.name for figure in self.every])
        return {name: np.flatnonzero(names == name) for name in (*names.tolist(), "message_time")}

    def factors_of(self, key: str, row: Timing) -> tuple[int, ...]:
        """The figures that a delay of the cost function is a multiple of, in this row's call."""
        names = [key]
        if not row.call.peer and (factor := DELAY_FACTORS.get(key.rpartition(".")[2])):
            names.append(f"{row.call.collective}.{factor}")
        return tuple(self.at[name].item() for name in names if name in self.at)

    def column_of(self, key: str) -> int:
        """The rate that one of `Machine.keys` follows, or -1 if it is no figure."""
        names = [rate.name for rate in self.rates]
        if key.startswith("fabric.") and not key.endswith("bandwidth"):
            key = "bandwidth"
        return names.index(key) if key in names else -1

    @cached_property
    def rate_powers(self) -> np.ndarray:
        """By kind of flow, rate and figure: the power of the figure in the time that the rate takes."""
        powers = np.zeros((KINDS, len(self.rates) + 1, len(self.every)))
        powers[:, :-1, : len(self.rates)] = -np.eye(len(self.rates))
        powers[:MESSAGES, :, self.at["passes"]] = 1
        powers[[ACROSS_LINKS, WITHOUT_NICS], :, self.at["link_share"].item()] = -1
        powers[MESSAGES, :, self.at["network_share"]] = -1
        return powers

    def passes_powers(self, row: Timing) -> np.ndarray:
        """For each figure: its power in what this row's collective multiplies all work by."""
        powers, call = np.zeros(len(self.every)), row.call
        if not call.peer:
            table = self.at[self.passes_of(call.collective, call.algorithm)]
            powers[table] = _between(self.passes_sizes[call.collective], _size(row))
            powers[self.at[f"{call.collective}.one_node_factor"]] = row.nodes == 1
        return powers

    def slow_messages(
        self, row: Timing, flights: Mapping[float, float]
    ) -> Iterator[tuple[tuple[int, ...], float]]:
        """What the table adds to so many messages of each size, as a path's delays."""
        if flights and len(self.message_sizes):
            weights = np.array(list(flights.values())) @ self.slowness(np.array(list(flights)))
            factor = self.factors_of("latency", row)[1:]
            for entry in np.flatnonzero(weights):
                yield (self.at["message_time"].item(entry), *factor), weights.item(entry)
            yield factor, -weights.sum()

    def slowness(self, sizes: np.ndarray) -> np.ndarray:
        """By size and entry of the table: the seconds that a message gains where that entry rises by 1."""
        usual = self._start("latency") + self._start("message_overhead") + sizes / self._start("bandwidth")
        return usual[:, None] * np.array([_between(self.message_sizes, size) for size in sizes])

    def _is_between_groups(self, name: str) -> bool:
        """Such a link, as PCIe between pairs of GPUs, reaches another share than the GPUs' own."""
        return name.endswith(".link_bandwidth") and name != "gpu.link_bandwidth"

    def _start(self, name: str) -> float:
        level, _, key = name.rpartition(".")
        if (value := self.description.value(name)) or not level:
            return value or 0.0
        if key == "link_bandwidth":
            return _GPU_LINK if level == "gpu" else _LINK
        return self._start("core_bandwidth" if key == "cache_bandwidth" else key)


def _size(row: Timing) -> float:
    """That by which a table of passes goes."""
    return max(row.size / row.ranks if row.call.collective == "all_to_all" else row.size, 1)


def _between(knots: np.ndarray, size: float) -> np.ndarray:
    """The weight of each knot at this size, along straight lines in the logarithm."""
    position = np.interp(log(max(size, 1)), np.log(knots), np.arange(len(knots)))
    return np.maximum(1 - np.abs(np.arange(len(knots)) - position), 0)


def _steps(least: float, most: float, step: int = STEP) -> np.ndarray:
    """Powers of `step` that span these sizes."""
    return float(step) ** np.arange(floor(log(least, step) + 1e-9), ceil(log(most, step) - 1e-9) + 1)
