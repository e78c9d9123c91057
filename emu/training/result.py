"""The row of a training run, or of a prediction of one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from emu.results import IN_MEMORY, Record


@dataclass
class Training(Record):
    """`time_s` is the time of `steps` steps. Its three parts are means over all ranks, and add up to it."""

    settings: dict[str, Any] = field(default_factory=dict)
    model: str = ""
    parallelism: str = ""
    schedule: str | None = None  # a setting that has no bearing on this run is None
    batches: str | None = None
    placement: str | None = None
    precision: str = ""
    update: str | None = None
    algorithm: str | None = None
    wire: str | None = None
    steps: int | None = None
    step_time_s: float | None = None
    predicted_s: float | None = None
    accuracy: float | None = None  # this and the loss are on the test set
    loss: float | None = None
    curve: list[dict[str, Any]] = field(default_factory=list)
    time_to_target_s: float | None = None
    diverged: bool | None = None
    compute_s: float | None = None
    communication_s: float | None = None  # exposed: not hidden behind compute
    idle_s: float | None = None  # waiting for input, for a rank that is late, or for the end
    loading_s: float | None = None  # the part of `idle_s` that waits for input
    memory_bytes: int | None = None  # of the rank that needs most
    per_rank: list[dict[str, Any]] = field(default_factory=list)
    layers: list[dict[str, Any]] = field(default_factory=list)
    network_bytes: int | None = None
    ranks_identical: bool | None = None
    weights_sha256: str | None = None
    host_s: float | None = None
    # For each layer, a row for each input and a last one of biases.
    weights: list[Any] | None = field(default=None, repr=False, compare=False, metadata=IN_MEMORY)
    spans: list[tuple[int, float, float]] = field(
        default_factory=list, repr=False, compare=False, metadata=IN_MEMORY
    )
