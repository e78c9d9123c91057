"""A machine with a value for each figure, and its `[cluster]`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from emu.calibration.fit.figures import NOTHING, Figures
from emu.common.units import show_rate, show_time
from emu.machine.build import build
from emu.machine.model import Machine
from emu.scenario.cluster import ClusterSettings

_SAME = 0.005  # a value this close to its start is written as the description has it
_STRAIGHT = 0.004  # an entry this close to the line between its neighbours is not worth writing


@dataclass(frozen=True, eq=False)
class Trial:
    figures: Figures
    values: np.ndarray  # for each of `figures.every`
    unlimited: frozenset[str] = frozenset()  # links that the description leaves without a rate, and so do we
    _machines: dict[tuple[int, int], Machine] = field(default_factory=dict, init=False)

    @classmethod
    def first(cls, figures: Figures) -> Trial:
        return cls(figures, np.array([figure.start for figure in figures.every]))

    def __getitem__(self, name: str) -> float:
        return self.values[self.figures.at[name]].item()

    def changed(self, name: str, value: float) -> Trial:
        values = self.values.copy()
        values[self.figures.at[name]] = value
        return replace(self, values=values)

    def seconds(self, factors: tuple[int, ...], seconds: float) -> float:
        """Of one of a path's delays."""
        return seconds * prod(self.values[list(factors)])

    def machine(self, nodes: int, ranks_per_node: int) -> Machine:
        if (shape := (nodes, ranks_per_node)) not in self._machines:
            keys = self._keys | {"nodes": nodes, "ranks_per_node": ranks_per_node}
            self._machines[shape] = build(ClusterSettings.read(keys, "cluster"))
        return self._machines[shape]

    def cluster(self) -> dict[str, Any]:
        """Without its shape."""
        zero = {figure.name: "0 s" for figure in self.figures.delays if self[figure.name] <= NOTHING}
        return self._keys | {name: text for name, text in zero.items() if name in self._keys}

    def written(self, name: str) -> str | float:
        value, described = self[name], self.figures.description
        if name in described.caps and value > described.value(name) * (1 - _SAME):
            return described.caps[name]
        if name == "bandwidth":
            return show_rate(value)
        if name.endswith("bandwidth"):
            return f"{value / 1e9:.4g} GB/s" if value < 1e12 else f"{value / 1e12:.4g} TB/s"
        return _rounded(value) if name == "passes" or name.endswith("share") else show_time(value)

    @cached_property
    def _keys(self) -> dict[str, Any]:
        figures, described = self.figures, self.figures.description
        keys = dict(described.keys)
        levels = {level["name"]: dict(level) for level in keys.pop("levels", ())}
        for figure in figures.own:
            if not (figure.name in self.unlimited or described.is_uneven(figure.name)):
                levels.get(figure.name.rpartition(".")[0], keys)[figure.key] = self.written(figure.name)
        if any(level.get("memory_bandwidth") for level in levels.values()):
            keys.pop("memory_bandwidth", None)
        optional = {
            "levels": list(levels.values()),
            "message_time": self._message_time(),
            "software": {name: table for name in figures.collectives if (table := self._software(name))},
        }
        return keys | {key: value for key, value in optional.items() if value}

    def _message_time(self) -> dict[str, str]:
        figures = self.figures
        slower = self.values[figures.at["message_time"]] - 1
        if not np.any(slower > _SAME):
            return {}
        sizes = np.array([1, *2 ** np.arange(3, np.log2(figures.message_sizes[-1]) + 2)])
        fixed = sum(
            self[name] for name in ("latency", "message_overhead", "message_gap") if name in figures.at
        )
        seconds = fixed + sizes / self["bandwidth"] + figures.slowness(sizes) @ slower
        return {exact_size(int(sizes[at])): show_time(seconds[at]) for at in _corners(sizes, seconds)}

    def _software(self, name: str) -> dict[str, Any]:
        # Every benchmark gives an all-to-all two buffers.
        table: dict[str, Any] = {"in_place": False} if name == "all_to_all" else {}
        if abs(self[f"{name}.call_factor"] - 1) > _SAME:
            table["call_overhead"] = show_time(self["call_overhead"] * self[f"{name}.call_factor"])
        for key in ("sync_factor", "latency_factor", "one_node_factor"):
            if abs(self[f"{name}.{key}"] - 1) > _SAME:
                table[key] = _rounded(self[f"{name}.{key}"])
        if (passes := self._passes(name)) != self.written("passes"):
            table["passes"] = passes
        rivals = {algorithm: self._passes(name, algorithm) for algorithm in self.figures.rivals[name]}
        if rivals := {algorithm: own for algorithm, own in rivals.items() if own != passes}:
            table["passes_by_algorithm"] = rivals
        return table

    def _passes(self, collective: str, algorithm: str = "") -> float | dict[str, float]:
        """Without the entries that lie between equal ones."""
        figures = self.figures
        factors = self.values[figures.at[figures.passes_of(collective, algorithm)]]
        passes = [_rounded(self["passes"] * factor) for factor in factors]
        return {
            exact_size(int(size)): value
            for at, (size, value) in enumerate(zip(figures.passes_sizes[collective], passes, strict=True))
            if len(set(passes[max(at - 1, 0) : at + 2])) > 1
        } or passes[0]


def exact_size(size: int) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size and size % 1024**power == 0:
            return f"{size // 1024**power} {unit}"
    return f"{size} B"


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _corners(sizes: np.ndarray, times: np.ndarray) -> list[int]:
    """The entries that a straight line through their neighbours would miss."""
    kept = [0]
    for end in range(2, len(sizes)):
        span, ends = slice(kept[-1], end), [kept[-1], end]
        if np.abs(np.interp(sizes[span], sizes[ends], times[ends]) / times[span] - 1).max() > _STRAIGHT:
            kept.append(end - 1)
    return [*kept, len(sizes) - 1]
