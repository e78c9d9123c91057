"""The `[calibration]` table, which `emu calibrate` writes."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field

from emu.errors import ScenarioError
from emu.scenario.cluster import ClusterSettings
from emu.scenario.fields import Count, Section, Size
from emu.software.stack import FIGURES

Share = Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False)]
# The shape, what only stands for other keys, and what only prices users' own code.
_NOT_THE_MACHINE = {"nodes", "ranks_per_node", "preset", "node_file", "nodes_per_rack", "uplink_bandwidth"}
_NOT_THE_MACHINE |= {"flops", "memory", "cpu_speed", "gpu_speed", "cores_per_rank"}
_COVERED = (
    *("bandwidth", "latency", "message_time", "call_overhead", "message_overhead", "sync_overhead"),
    *("core_bandwidth", "memory_bandwidth", "uplink_bandwidth", "jitter", "bandwidth_variation", "links"),
)
_COVERED_WITH_A_MACHINE = {"levels", "nics", "binding", "message_gap", "copy_overhead", "software"}


class CalibrationSettings(Section):
    """What `[cluster]` was fitted to, and how well. With it, results say whether they are extrapolated."""

    sources: list[str] = Field([], description="The files that were read.")
    algorithm: str | None = Field(None, description="That of the scenario's all-reduce, if one was fitted.")
    machine: str | None = Field(None, description="The description that `--machine` started from.")
    algorithms: dict[str, list[str]] = Field({}, description="All that were fitted, by collective.")
    algorithm_assumed: bool = Field(False, description="Whether the files left the algorithm unsaid.")
    dtype: str | None = Field(None, description="The format of the measured tensors.")
    nodes: list[Count] = Field(min_length=1, description="The node counts that were measured.")
    ranks_per_node: list[Count] = Field(min_length=1, description="The ranks per node that were measured.")
    most_ranks: Count | None = Field(None, description="The ranks of the largest run.")
    sizes: list[Size] = Field(min_length=2, max_length=2, description="The smallest and the largest size.")
    median_error: Share | None = Field(None, description="Of the timer against the rows, as a share.")
    max_error: Share | None = Field(None, description="The same for the worst row.")
    residuals: list[str] = Field([], description="Each row: measured, predicted, and the error.")
    spread: Share = Field(0.1, description="`range_s` reaches this share above the time, inside the range.")
    spread_per_doubling: Share = Field(0.1, description="What one doubling beyond the range adds to it.")
    held: list[str] = Field([], description="The keys of `[cluster]` that the data could not pin down.")
    held_at: dict[str, str] = Field({}, description="Their values. A result that leans on one says so.")
    notes: list[str] = Field([], description="What was assumed, chosen and left out.")
    migrated: bool = Field(False, description="Whether an earlier release's figures are in today's meaning.")
    fingerprint: str | None = Field(None, description="Of the fitted `[cluster]`, to tell if it has changed.")

    def fitted(self, collective: str) -> list[str]:
        """The labels of the algorithms whose rows the fit saw."""
        if collective == "allreduce" and self.algorithm and not self.algorithms:
            return [self.algorithm]
        return self.algorithms.get(collective, [])


def fingerprint(cluster: ClusterSettings) -> str:
    """Of every key that can change a collective's time. One at its default is left out, as a later one is."""
    usual = ClusterSettings.read({}, "cluster")
    stated = cluster.model_fields_set.intersection(FIGURES)  # which replaces a library's, whatever its value
    values = {
        key: value
        for key, value in cluster
        if key not in _NOT_THE_MACHINE and (key in stated or value != getattr(usual, key))
    }
    return f"{zlib.crc32(json.dumps(values, sort_keys=True, default=_plain).encode()):08x}"


def renewed_fingerprint(
    calibration: Mapping[str, Any], written: Mapping[str, Any], migrated: Mapping[str, Any]
) -> dict[str, str]:
    """Today's, for a `[cluster]` that is still as 0.1.0 or 0.2.0 fitted it. Theirs covered only some keys."""
    try:
        cluster = ClusterSettings.read({"memory_bandwidth": "100 GB/s", **written}, "cluster")
        today = fingerprint(ClusterSettings.read(migrated, "cluster"))
    except ScenarioError:  # the table's own check names the key
        return {}
    values = [getattr(cluster, key) for key in _COVERED]
    described = cluster.model_dump(include=_COVERED_WITH_A_MACHINE, exclude_defaults=True)
    if calibration.get("machine"):
        for table in described.get("software", {}).values():
            table.setdefault("passes", {1: 1})
        values.append(json.dumps(described, sort_keys=True))
    elif described or cluster.fabric:
        return {}
    values = [sorted(value.items()) if isinstance(value, dict) else value for value in values]
    is_unchanged = calibration.get("fingerprint") == f"{zlib.crc32(repr(values).encode()):08x}"
    return {"fingerprint": today} if is_unchanged else {}


def _plain(table: BaseModel) -> dict[str, Any]:
    return table.model_dump(exclude_defaults=True, exclude={"seed"})
