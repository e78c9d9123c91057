"""Says whether a result lies outside what was measured, and what range of times to expect."""

from __future__ import annotations

import json
import zlib
from math import exp, isclose, log1p, log2, sqrt

from emu.common.units import show_size, show_time
from emu.machine.model import Machine
from emu.results import Result
from emu.scenario.calibration import CalibrationSettings
from emu.scenario.cluster import ClusterSettings
from emu.scenario.migration import TRAFFIC_PER_PASS
from emu.scenario.model import Point

# Another algorithm, format or cluster is as doubtful as this many doublings of the nodes.
_OTHER_ALGORITHM, _OTHER_FORMAT, _OTHER_CLUSTER = 4.0, 1.0, 2.0
_TWO_NODES = 2.0  # there a tree sends half of what it does on more, and a ring nearly all
LEANED_ON = ("bandwidth", "latency", "core_bandwidth")  # held figures that can decide a prediction
_LEANS = 0.25  # of the predicted time
_FITTED = (
    *("bandwidth", "latency", "message_time", "call_overhead", "message_overhead", "sync_overhead"),
    *("core_bandwidth", "memory_bandwidth", "uplink_bandwidth", "jitter", "bandwidth_variation", "links"),
)
_DESCRIBED = {"levels", "nics", "binding", "message_gap", "copy_overhead", "software"}  # with --machine, also


def _as_written(cluster: ClusterSettings, known: CalibrationSettings) -> ClusterSettings:
    """An earlier release took its fingerprint before the migration."""
    if not known.migrated:
        return cluster
    rates = ClusterSettings.read(known.migrated, "calibration.migrated").memory_bandwidth
    if not isclose(sum(rates) * TRAFFIC_PER_PASS, sum(cluster.memory_bandwidth)):
        return cluster
    return cluster.model_copy(update={"memory_bandwidth": rates})


def fingerprint(cluster: ClusterSettings, described: bool = False) -> str:
    values = [getattr(cluster, key) for key in _FITTED]
    values += [
        json.dumps(cluster.model_dump(include=_DESCRIBED, exclude_defaults=True), sort_keys=True)
    ] * described
    values = [sorted(value.items()) if isinstance(value, dict) else value for value in values]
    return f"{zlib.crc32(repr(values).encode()):08x}"


def mark(result: Result, point: Point, machine: Machine) -> None:
    """Fill in `extrapolated` and `range_s`, and warn of each way in which the point is out of range."""
    known: CalibrationSettings = point.others["calibration"]
    outside = _outside(result, point, machine, known)
    result.extrapolated = bool(outside)
    if max(known.nodes) == 1 < machine.layout.nodes:
        network = "described" if known.machine else "default"
        result.warnings.append(
            f"extrapolated: only one node was measured, so the network is the {network} one and there is no "
            "range. Calibrate with a run on two nodes or more."
        )
        return
    assert result.time_s is not None
    for key in _leans_on(result, point.cluster, machine, known):
        result.warnings.append(
            f"this time leans on cluster.{key}, which the measurements did not pin down: it is held at "
            f"{known.held_at[key]}. Set it, or calibrate on rows that show it."
        )
        if key != "core_bandwidth":  # any error in that one was made up for by the link's figures
            result.extrapolated = True
            return
    # Steps in different directions are independent doubts; so is the error of the fit itself.
    doublings = sqrt(sum(distance**2 for distance in outside.values()))
    factor = exp(
        min(sqrt(log1p(known.spread) ** 2 + (doublings * log1p(known.spread_per_doubling)) ** 2), 20)
    )
    result.range_s = [result.time_s / factor, result.time_s * factor]
    if outside:
        low, high = map(show_time, result.range_s)
        result.warnings.append(f"extrapolated: {'; '.join(outside)}. Expect {low} to {high}.")


def _leans_on(
    result: Result, cluster: ClusterSettings, machine: Machine, known: CalibrationSettings
) -> list[str]:
    """The held figures, unchanged since the fit, that may make up a large share of this time."""
    held = ClusterSettings.read(
        {key: known.held_at[key] for key in LEANED_ON if key in known.held_at}, "calibration.held_at"
    )
    nodes, size = machine.layout.nodes, result.size_bytes or 0
    steps = 2 * (nodes - 1) if result.algorithm == "ring" else 2 * log2(nodes)
    # On the measured layouts, the fit has matched the sum of the core's share and the link's.
    other_node = nodes == 1 or int(max(machine.layout.sizes)) not in known.ranks_per_node
    seconds = {
        "bandwidth": 2 * size * (nodes - 1) / nodes / held.bandwidth[0],
        "latency": steps * held.latency[0],
        "core_bandwidth": other_node * 2 * size / held.core_bandwidth[0],
    }
    return [
        key
        for key in LEANED_ON
        if key in known.held_at
        and getattr(cluster, key) == getattr(held, key)
        and seconds[key] > _LEANS * (result.time_s or 0)
    ]


def _outside(result: Result, point: Point, machine: Machine, known: CalibrationSettings) -> dict[str, float]:
    """Each way in which the point differs from the measurements, and by how many doublings."""
    outside = {}
    sizes = machine.layout.sizes
    for what, values, measured, show in (
        ("nodes", [machine.layout.nodes], known.nodes, str),
        ("ranks per node", [int(min(sizes)), int(max(sizes))], known.ranks_per_node, str),
        ("a rank", [result.size_bytes or 0], known.sizes, show_size),
    ):
        low, high = min(measured), max(measured)
        distance, value = max((max(log2(low / max(v, 1)), log2(max(v, 1) / high)), v) for v in values)
        if distance > 0:
            span = show(low) if low == high else f"{show(low)} to {show(high)}"
            outside[f"{show(value)} {what}, where {span} {'was' if low == high else 'were'} measured"] = (
                distance
            )
    if known.algorithm_assumed and max(known.nodes) == 2 < machine.layout.nodes:
        outside["two nodes do not show which algorithm ran"] = _TWO_NODES
    algorithm = point.call.algorithm
    if known.machine:
        if not (fitted := known.algorithms.get(point.collective)):
            outside[f"{point.collective}, which was not measured"] = _OTHER_ALGORITHM
        elif algorithm.label not in fitted:
            outside[f"{algorithm.label}, where the fit saw {', '.join(fitted)}"] = _OTHER_ALGORITHM
    elif known.algorithm is None:
        outside["only messages between two nodes were measured, and no all-reduce"] = _OTHER_ALGORITHM
    elif point.collective != "allreduce":
        outside[f"{point.collective}, where an all-reduce was measured"] = _OTHER_ALGORITHM
    elif algorithm.name != known.algorithm or algorithm.given:
        outside[f"{algorithm.label}, where {known.algorithm} was fitted"] = _OTHER_ALGORITHM
    if known.dtype and (other := {result.dtype, result.wire} - {known.dtype, None}):
        outside[f"{' and '.join(sorted(map(str, other)))}, where {known.dtype} was measured"] = _OTHER_FORMAT
    if known.fingerprint not in (None, fingerprint(_as_written(point.cluster, known), bool(known.machine))):
        floor = " (a faster link does not shorten message_time)" * bool(point.cluster.message_time)
        outside[f"[cluster] was changed after the fit{floor}"] = _OTHER_CLUSTER
    if point.faults:
        outside["faults, where none were measured"] = _OTHER_CLUSTER
    return outside
