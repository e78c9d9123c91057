"""Says whether a result lies outside what was measured, and what range of times to expect."""

from __future__ import annotations

from math import exp, hypot, log, log1p, log2, sqrt

from emu.common.units import show_size, show_time
from emu.machine.model import Machine
from emu.results import Result
from emu.scenario.calibration import CalibrationSettings, fingerprint
from emu.scenario.cluster import ClusterSettings
from emu.scenario.model import Point

LEAST_SPREAD = 0.1  # runs of one machine on different days differ by about this much
# What a doubling beyond the measurements adds, from docs/studies/calibration.md. An MPI library changes its
# algorithms with the ranks, and vendors' rules are not public.
PER_DOUBLING, PER_DOUBLING_OF_AN_MPI = 0.3, 0.7
# Another algorithm, format or cluster is as doubtful as this many doublings of the ranks.
_OTHER_ALGORITHM, _OTHER_FORMAT, _OTHER_CLUSTER = 8.0, 1.0, 4.0
_OTHER_SIZE = 0.25  # and so is a doubling of the size
_TWO_NODES = 2.0  # there a tree sends half of what it does on more, and a ring nearly all
_ONE_SWITCH = 32  # nodes: about the most that a leaf switch holds
_SHARED_UPLINKS = 2.0  # a usual oversubscription
# The held figures that can decide a prediction, and the parts of its critical path that they may make up.
_PARTS = {"bandwidth": ("link_s", "shared_link_s"), "latency": ("latency_s",), "core_bandwidth": ("node_s",)}
LEANED_ON = (*_PARTS, "nics")
_LEANS = 0.25  # of the predicted time


def mark(result: Result, point: Point, machine: Machine) -> None:
    """Fill in `extrapolated` and `range_s`, and warn of each way in which the point is out of range."""
    known: CalibrationSettings = point.others["calibration"]
    outside = _outside(result, point, machine, known)
    result.extrapolated = bool(outside)
    # What a described machine's rows did not show is its data sheet's, and its library's.
    has_data_sheet = known.machine and not machine.software.ideal
    if max(known.nodes) == 1 < machine.layout.nodes:
        result.range_s = result.range_s if has_data_sheet else None
        network = "described" if known.machine else "default"
        result.warnings.append(
            f"extrapolated: only one node was measured, so the network is the {network} one"
            f"{'' if result.range_s else ' and there is no range'}. "
            "Calibrate with a run on two nodes or more."
        )
        return
    assert result.time_s is not None
    for key in [] if has_data_sheet else _leans_on(result, point.cluster, machine, known):
        result.warnings.append(
            f"this time leans on cluster.{key}, which the measurements did not pin down: it is held at "
            f"{known.held_at[key]}. Set it, or calibrate on rows that show it."
        )
        if key != "core_bandwidth":  # any error in that one was made up for by the link's figures
            result.extrapolated, result.range_s = True, None
            return
    # Each doubling is an independent doubt, and so is the error of the fit itself.
    doubt = min(
        hypot(log1p(known.spread), sqrt(sum(outside.values())) * log1p(known.spread_per_doubling)), 20
    )
    below = above = doubt
    if has_data_sheet and result.range_s:  # however far away the rows are, they take no knowledge away
        widest = max(abs(log(end / result.time_s)) for end in result.range_s)
        below = above = min(doubt, max(widest, log1p(known.spread)))
    for text, factor in _unseen_network(result, machine, known).items():
        outside[text] = 0
        below, above = (
            (below, hypot(above, log(factor))) if factor > 1 else (hypot(below, log(factor)), above)
        )
    result.extrapolated = bool(outside)
    result.range_s = [result.time_s / exp(below), result.time_s * exp(above)]
    if outside:
        low, high = map(show_time, result.range_s)
        result.warnings.append(f"extrapolated: {'; '.join(outside)}. Expect {low} to {high}.")


def _share(result: Result, key: str) -> float:
    parts = result.critical_path or {}
    return sum(parts.get(part, 0.0) for part in _PARTS[key]) / (sum(parts.values()) or 1)


def _leans_on(
    result: Result, cluster: ClusterSettings, machine: Machine, known: CalibrationSettings
) -> list[str]:
    """The held figures, unchanged since the fit, that may make up a large share of this time."""
    keys = [key for key in _PARTS if key in known.held_at]
    held = ClusterSettings.read({key: known.held_at[key] for key in keys}, "calibration.held_at")
    # On the measured shapes, the fit has matched the sum of the core's share and the link's.
    other_node = machine.layout.nodes == 1 or int(max(machine.layout.sizes)) not in known.ranks_per_node
    return [
        key
        for key in keys
        if (other_node if key == "core_bandwidth" else machine.layout.nodes > 1)
        and getattr(cluster, key) == getattr(held, key)
        and _share(result, key) > _LEANS
    ]


def _unseen_network(result: Result, machine: Machine, known: CalibrationSettings) -> dict[str, float]:
    """What the measurements cannot have shown of the network, and by what factor it may change the time."""
    nodes, settings, found = machine.layout.nodes, machine.settings, {}
    on_links = _share(result, "bandwidth")
    fewer = max(known.ranks_per_node) / int(min(machine.layout.sizes))
    if known.held_at.get("nics") == str(settings.nics) and nodes > 1 and fewer > 1:
        # With a NIC for each rank, fewer ranks get less of the network. With one for all, they get all of it.
        factor = fewer if settings.nics == 1 else 1 / fewer
        found["the logs do not show how many NICs a node has"] = 1 + (factor - 1) * on_links
    if max(known.nodes) <= _ONE_SWITCH < nodes and not settings.fabric and result.network_bytes:
        # Uplinks are shared, and each tier adds its latency.
        text = f"{max(known.nodes)} nodes do not show the network beyond one switch"
        found[text] = 1 + (_SHARED_UPLINKS - 1) * max(on_links + _share(result, "latency"), _LEANS)
    return found


def _outside(result: Result, point: Point, machine: Machine, known: CalibrationSettings) -> dict[str, float]:
    """Each way in which the point differs from the measurements, and by how many doublings."""
    outside = {}
    sizes = machine.layout.sizes
    for what, values, measured, show, weight in (
        ("nodes", [machine.layout.nodes], known.nodes, str, 1),
        ("ranks per node", [int(min(sizes)), int(max(sizes))], known.ranks_per_node, str, 1),
        ("a rank", [result.size_bytes or 0], known.sizes, show_size, _OTHER_SIZE),
    ):
        low, high = min(measured), max(measured)
        distance, value = max((max(log2(low / max(v, 1)), log2(max(v, 1) / high)), v) for v in values)
        if distance > 0:
            span = f"{show(low)} was" if low == high else f"{show(low)} to {show(high)} were"
            outside[f"{show(value)} {what}, where {span} measured"] = weight * distance
    # Many nodes and full nodes may each have been measured, but not together.
    within = min(machine.layout.nodes, max(known.nodes)) * min(int(max(sizes)), max(known.ranks_per_node))
    if known.most_ranks and within > known.most_ranks:
        text = f"{machine.layout.ranks} ranks, where at most {known.most_ranks} were measured"
        outside[text] = log2(within / known.most_ranks)
    if known.algorithm_assumed and not known.machine and max(known.nodes) == 2 < machine.layout.nodes:
        outside["two nodes do not show which algorithm ran"] = _TWO_NODES
    label = point.call.algorithm.label
    if not (fitted := known.fitted(point.collective)):
        outside[f"{point.collective}, which was not measured"] = _OTHER_ALGORITHM
    elif label not in fitted:
        outside[f"{label}, where the fit saw {', '.join(fitted)}"] = _OTHER_ALGORITHM
    if known.dtype and (other := {result.dtype, result.wire} - {known.dtype, None}):
        outside[f"{' and '.join(sorted(map(str, other)))}, where {known.dtype} was measured"] = _OTHER_FORMAT
    if known.fingerprint not in (None, fingerprint(point.cluster)):
        floor = " (a faster link does not shorten message_time)" if point.cluster.message_time else ""
        outside[f"[cluster] was changed after the fit{floor}"] = _OTHER_CLUSTER
    if point.faults:
        outside["faults, where none were measured"] = _OTHER_CLUSTER
    return outside
