"""Brings what an earlier release wrote up to date, so that it describes the same machine today."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from emu.common.units import parse_rate
from emu.errors import ScenarioError

# These releases counted a byte of the node's `memory_bandwidth` once for each pass over it. A copy now
# counts it twice and a reduction three times, and an all-reduce makes as many of one as of the other.
_COUNTED_PASSES = ("0.1.0", "0.2.0")
TRAFFIC_PER_PASS = 2.5


def from_result(scenario: Mapping[str, Any], version: Any) -> Mapping[str, Any]:
    """The scenario of a result that this version stored."""
    if version not in _COUNTED_PASSES or "calibration" in scenario:  # which is migrated like any other
        return scenario
    return _with_memory_traffic(scenario)


def from_calibration(document: dict[str, Any]) -> dict[str, Any]:
    """A document, with the figures of a calibration that came before `library` in today's meaning."""
    calibration = document.get("calibration")
    if calibration is None or "migrated" in calibration or "library" in document["cluster"]:
        return document
    from emu.scenario.calibration import renewed_fingerprint

    migrated = _with_memory_traffic(document)
    renewed = renewed_fingerprint(calibration, document["cluster"], migrated["cluster"])
    return migrated | {"calibration": calibration | renewed | {"migrated": True}}


def _with_memory_traffic(document: Mapping[str, Any]) -> dict[str, Any]:
    migrated = dict(document)
    for name, key in (("cluster", "memory_bandwidth"), ("sweep", "cluster.memory_bandwidth")):
        if name in document:
            migrated[name] = _scaled_in(document[name], key)
    if isinstance(document.get("cases"), list):
        migrated["cases"] = [_scaled_in(case, "cluster.memory_bandwidth") for case in document["cases"]]
    return migrated


def _scaled_in(table: Any, key: str) -> Any:
    return {**table, key: _scaled(table[key])} if isinstance(table, Mapping) and key in table else table


def _scaled(rate: Any) -> Any:
    if isinstance(rate, list):
        return [_scaled(each) for each in rate]
    try:
        return f"{parse_rate(rate) * TRAFFIC_PER_PASS / 1e9:.15g} GB/s"
    except ScenarioError:  # the table's own check names the key
        return rate
