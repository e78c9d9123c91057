"""The `[calibration]` table, which `emu calibrate` writes."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field

from emu.scenario.fields import Count, Section, Size

Share = Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False)]


class CalibrationSettings(Section):
    """What `[cluster]` was fitted to, and how well. With it, results say whether they are extrapolated."""

    sources: list[str] = Field([], description="The files that were read.")
    algorithm: str | None = Field(None, description="The algorithm fitted. None without all-reduce rows.")
    machine: str | None = Field(None, description="The description that `--machine` started from.")
    algorithms: dict[str, list[str]] = Field({}, description="With `machine`: those fitted, by collective.")
    algorithm_assumed: bool = Field(False, description="Whether the files left the algorithm unsaid.")
    dtype: str | None = Field(None, description="The format of the measured tensors.")
    nodes: list[Count] = Field(min_length=1, description="The node counts that were measured.")
    ranks_per_node: list[Count] = Field(min_length=1, description="The ranks per node that were measured.")
    sizes: list[Size] = Field(min_length=2, max_length=2, description="The smallest and the largest size.")
    median_error: Share | None = Field(None, description="Of the timer against the rows, as a share.")
    max_error: Share | None = Field(None, description="The same for the worst row.")
    residuals: list[str] = Field([], description="Each row: measured, predicted, and the error.")
    spread: Share = Field(0.1, description="`range_s` reaches this share above the time, inside the range.")
    spread_per_doubling: Share = Field(0.1, description="What each doubling beyond the range adds to it.")
    held: list[str] = Field([], description="The keys of `[cluster]` that the data could not pin down.")
    held_at: dict[str, str] = Field({}, description="Their values. A result that leans on one says so.")
    notes: list[str] = Field([], description="What was assumed, chosen and left out.")
    migrated: dict[str, Any] | None = Field(
        None, description="Figures whose meaning has changed, as an earlier release wrote them."
    )
    fingerprint: str | None = Field(None, description="Of the fitted `[cluster]`, to tell if it has changed.")
