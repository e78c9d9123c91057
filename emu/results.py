"""What a run returns, in Python and as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from emu.version import VERSION

if TYPE_CHECKING:
    import numpy as np

FORMAT = 1
IN_MEMORY = {"stored": False}


@dataclass
class Record:
    """What every kind of run has. A field that was not measured is None."""

    label: str = ""
    point: dict[str, Any] = field(default_factory=dict)
    nodes: int | None = None
    ranks: int | None = None
    seed: int | None = None
    clock: str | None = None
    status: str = "ok"  # or "wrong", "unmet", "failed"; a failure that [expect] names is "expected_failure"
    error: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)
    time_s: float | None = None
    dilation: float | None = None
    host_bound: bool | None = None
    faults: list[dict[str, Any]] = field(default_factory=list)
    expectations: list[dict[str, Any]] = field(default_factory=list)
    links: dict[str, Any] | None = field(default=None, repr=False)  # the busiest, for drawing
    activity: dict[str, Any] | None = field(default=None, repr=False)  # a coarse timeline, for drawing
    # The timer's account of each call, kept only where a report asks for it.
    timelines: list[Any] = field(default_factory=list, repr=False, compare=False, metadata=IN_MEMORY)

    def as_dict(self) -> dict[str, Any]:
        return {
            f.name: to_json(getattr(self, f.name)) for f in fields(self) if f.metadata.get("stored", True)
        }

    def __getitem__(self, name: str) -> Any:
        """A field by its name, as in the JSON."""
        return vars(self)[name]

    @property
    def exit_status(self) -> int:
        if self.status == "failed":
            kind = (self.error or {}).get("kind")
            return 2 if kind in ("bad_input", "too_large") else 1 if kind == "wrong_algorithm" else 3
        return 1 if self.status in ("wrong", "unmet") else 0


@dataclass
class Result(Record):
    """One all-reduce."""

    algorithm: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)
    size_bytes: int | None = None
    count: int | None = None
    op: str | None = None
    dtype: str | None = None
    wire: str | None = None
    accumulate: str | None = None
    precision: dict[str, Any] | None = None
    times_s: list[float] | None = None
    predicted_s: float | None = None
    lower_bound_s: float | None = None
    extrapolated: bool | None = None  # whether it lies outside what [calibration] covers
    range_s: list[float] | None = None  # the least and the most to expect on the calibrated machine
    algbw_GBps: float | None = None
    busbw_GBps: float | None = None
    network_bytes: int | None = None
    network_messages: int | None = None
    operations: int | None = None
    correct: bool | None = None
    ranks_identical: bool | None = None
    max_abs_error: float | None = None
    relative_error: float | None = None
    error_bound: float | None = None
    bias: float | None = None
    overflowed: int | None = None
    flushed: int | None = None
    host_s: float | None = None
    critical_path: dict[str, float] | None = None  # parts that add up to predicted_s
    limited_by: str | None = None
    explanation: str | None = None
    busiest_link: dict[str, Any] | None = None
    plan: dict[str, Any] | None = None
    outputs: list[np.ndarray] | None = field(default=None, repr=False, compare=False, metadata=IN_MEMORY)

    def set_times(self, times: list[float]) -> None:
        """The iterations' times, and the figures that follow from their median."""
        ordered = sorted(times)
        self.times_s = times
        self.time_s = (ordered[(len(times) - 1) // 2] + ordered[len(times) // 2]) / 2
        if self.time_s and self.ranks and self.size_bytes is not None:
            self.algbw_GBps = self.size_bytes / self.time_s / 1e9
            self.busbw_GBps = self.algbw_GBps * 2 * (self.ranks - 1) / self.ranks


class Results(list[Any]):
    """The runs of a scenario, in order, with the scenario itself."""

    def __init__(
        self, runs: Iterable[Record] = (), scenario: Mapping[str, Any] | None = None, command: str = ""
    ):
        super().__init__(runs)
        self.scenario = dict(scenario or {})
        self.command = command
        self.interrupted = False
        self.heading = ""  # the cluster in words, if all runs share one

    @property
    def runs(self) -> list[Any]:
        return list(self)

    @property
    def exit_status(self) -> int:
        return 130 if self.interrupted else max((run.exit_status for run in self), default=0)

    def as_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "emu_version": VERSION,
            "command": self.command,
            "heading": self.heading,
            "interrupted": self.interrupted,
            "scenario": to_json(self.scenario),
            "runs": [run.as_dict() for run in self],
        }

    def to_json(self) -> str:
        return json.dumps(self.as_dict(), indent=2, allow_nan=False)


def to_json(value: Any) -> Any:
    """Plain, strict JSON values: what is not finite becomes null."""
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_json(item) for item in value]
    if hasattr(value, "tolist"):
        return to_json(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    return str(value) if isinstance(value, PurePath) else getattr(value, "__name__", None) or str(value)
