"""Prices each operation of a schedule, for the hardware and the software."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from emu.machine.folding import Folding, fold
from emu.machine.inside import Access
from emu.machine.model import Ends, Machine
from emu.machine.routes import Routes
from emu.numerics.precision import Precision
from emu.schedule import schedule as ops
from emu.schedule.narrowing import narrowed
from emu.schedule.schedule import Schedule
from emu.timing.costs import Costs, bytes_touched, easing
from emu.timing.delays import Delays
from emu.timing.events import GIVE, TAKE, TRANSMIT, WORK
from emu.timing.locality import EIGHTHS, Locality, locality
from emu.timing.tariff import Tariff, kernel_seconds, tariff_of

_ROLES = np.full(len(ops.KIND_NAMES), WORK, np.int8)  # by kind
_ROLES[[ops.SEND, ops.SIGNAL]] = GIVE
_ROLES[[ops.RECEIVE, ops.RECEIVE_REDUCE, ops.WAIT, ops.BEGIN]] = TAKE


def price(
    schedule: Schedule,
    machine: Machine,
    precision: Precision,
    payload: np.ndarray,
    tariff: Tariff | None = None,
    with_work: bool = True,
) -> Costs:
    """`payload` has the bytes of each message between nodes. Without work, data has no place in a node."""
    kind, sends = schedule.kind, schedule.network_sends
    cluster_ranks = np.asarray(schedule.layout.cluster_ranks, np.int32)
    rank = cluster_ranks[schedule.rank] if schedule.layout.cluster else schedule.rank
    node = machine.layout.node_of[rank]

    role = _ROLES[kind]
    role[sends] = TRANSMIT

    tariff, where = tariff or tariff_of(schedule, machine, precision), None
    if with_work:
        if not machine.inside.uniform:
            where = locality(schedule, machine, precision.work_bytes * schedule.fill)
        seconds, memory = _work(schedule, machine, precision, tariff, where, node)
    else:
        seconds, memory = np.zeros((2, len(kind)))

    message_keys, pair = _message_flows(schedule, machine, cluster_ranks, where)
    ends = Ends(*message_keys.T[::2]), Ends(*message_keys.T[1::2])
    routes, latency = machine.route(*ends)
    work_keys, work_flow = np.zeros((0, 3), np.int32), np.zeros(len(kind), np.int32)
    if len(works := np.flatnonzero(memory)):
        work_keys, flow, work_routes = _work_flows(schedule, machine, precision, works, rank[works], where)
        work_flow[works] = len(routes) + flow
        routes = Routes.stacked((routes, work_routes))
    by_nic = machine.by_nic(*ends)[pair]
    latency, least_overhead = _flights(machine, tariff, payload, ends, pair, routes, latency)
    link_bytes = payload / np.where(by_nic, tariff.network_share, tariff.link_share)
    if machine.software.through_kernel:
        seconds[sends] += by_nic * payload * kernel_seconds(machine, tariff, node[sends])
    local_latency = np.zeros(len(kind)) if tariff.protocol else None
    delays = Delays(schedule, machine, tariff, payload, by_nic, least_overhead)
    for _, place, paying, each in delays.terms():
        if place == "core":
            np.add.at(seconds, paying, each)
        elif place == "link":
            link_bytes[by_nic] += each * machine.per_node("bandwidth")[node[paying]]
        elif len(paying) and schedule.crosses[paying[0]]:
            latency[np.searchsorted(sends, paying)] += each
        elif local_latency is not None:
            local_latency[paying] += each
    messages = (payload, link_bytes, latency, pair)
    if len(machine.inside.cpu_links):
        routes.weight[:] *= easing(machine, routes, len(message_keys))
    flows = (routes, message_keys, work_keys)
    columns = (role, rank, seconds, memory, work_flow, *messages, *flows, local_latency)
    return Costs(schedule, machine, precision, delays, *columns)


def repriced(before: Costs, machine: Machine) -> Costs:
    """The same schedule, priced on a machine of the same shape with other rates."""
    costs = price(before.schedule, machine, before.precision, before.payload)
    if symmetry := before.folding and before.schedule.symmetry:
        keys = costs.message_keys
        nics = machine.layout.node_of[keys[:, :2]] * machine.fabric.nics + keys[:, 2:4]
        folding = fold(machine, symmetry, costs.routes, nics)
        assert isinstance(folding, Folding), "the new rates tell equal nodes apart"
        return replace(costs, folding=folding)
    return costs


def _work(
    schedule: Schedule,
    machine: Machine,
    precision: Precision,
    tariff: Tariff,
    where: Locality | None,
    node: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each operation's passes over data: seconds on its core, and bytes that flow through its node."""
    kind = schedule.kind
    touched = bytes_touched(schedule, precision, tariff)
    if precision.recodes and (passes := (machine.settings.encode_passes or {}).get(precision.wire.name)):
        touched[narrowed(schedule, precision.wire_across).message & (kind == ops.SEND)] *= passes
    touched *= tariff.passes
    if (unpacking := machine.software.habits.unpacking) != 1:
        touched[(kind == ops.RECEIVE_REDUCE) & ~schedule.crosses] *= unpacking
    if (tariff.link_share, tariff.local_share) != (1, 1):
        # A kernel works on a message from the network while it comes in, so its channels hold nothing up.
        local_share = np.where(schedule.crosses, 1.0, tariff.local_share)
        touched /= np.where(_leaves_part(schedule, where), tariff.link_share, local_share)
    if machine.inside.uniform:
        # Where all of a node's cores together cannot fill its memory, sharing it would change nothing.
        contended = machine.inside.contended
        memory = touched * contended[node] if contended.any() else np.zeros(len(kind))  # which take no room
    else:
        memory = touched
    seconds = touched - memory
    seconds /= machine.core_bandwidth[node]
    if (copy_rate := machine.software.habits.copy_rate) < machine.core_bandwidth.max():
        seconds += touched * np.maximum(1 / copy_rate - 1 / machine.core_bandwidth[node], 0.0)
    computes = np.flatnonzero(kind == ops.COMPUTE)
    seconds[computes] = schedule.count[computes] / ops.PICOSECONDS
    return seconds, memory


def _flights(
    machine: Machine,
    tariff: Tariff,
    payload: np.ndarray,
    ends: tuple[Ends, Ends],
    pair: np.ndarray,
    routes: Routes,
    latency: np.ndarray,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each message's flight, and the least overhead that a table of message times has its sender pay."""
    tiers = [end.nic // machine.fabric.nics for end in ends]
    lower, upper = np.minimum(*tiers), np.maximum(*tiers)
    factor = np.where(upper == 0, tariff.latency_factor, 1.0)
    if not machine.message_time:
        return (latency * factor)[pair], None
    ways = np.where(upper == 0, 1, 2)  # the table is for the way from NIC to NIC: up to a switch, and down
    filling = machine.message_time.filling(
        payload, (ways * latency)[pair], routes.alone(machine.capacity)[pair]
    )
    share = (machine.by_nic(*ends) & (lower == 0)) / ways
    return (latency[pair] + share[pair] * filling.flight) * factor[pair], filling.overhead


def _leaves_part(schedule: Schedule, where: Locality | None) -> np.ndarray:
    """The operations whose data crosses a link in the node."""
    if where is None:
        return schedule.of_kinds(ops.RECEIVE, ops.RECEIVE_REDUCE) & ~schedule.crosses
    return np.any(where.home != schedule.layout.places.part[schedule.rank], axis=0) | schedule.in_domain


def _message_flows(
    schedule: Schedule, machine: Machine, cluster_ranks: np.ndarray, where: Locality | None
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of ranks, NICs and homes, each for the source and then the target; and each message's row."""
    sends = schedule.network_sends
    source, target = cluster_ranks[schedule.rank[sends]], cluster_ranks[schedule.peer[sends]]
    if where is None and machine.layout.parts.nics == 1 and not schedule.uses_switches:
        return _distinct([source, target, 0, 0, 0, 0])
    receives = schedule.match[sends]
    nics = [
        np.where((op >= 0) & (schedule.nic[op] >= 0), schedule.nic[op], machine.layout.places.nic[rank])
        for op, rank in ((sends, source), (receives, target))
    ]
    homes = (where.home[0, sends], where.home[1, receives]) if where else (0, 0)
    return _distinct([source, target, *nics, *homes])


def _work_flows(
    schedule: Schedule,
    machine: Machine,
    precision: Precision,
    works: np.ndarray,
    rank: np.ndarray,
    where: Locality | None,
) -> tuple[np.ndarray, np.ndarray, Routes]:
    """The keys of the flows that these operations' work takes, each one's flow, and the flows' routes."""
    reduces = schedule.of_kinds(ops.REDUCE, ops.RECEIVE_REDUCE)[works]
    if where is None:
        keys, flow = _distinct([rank, 0, reduces])
        zero = np.zeros(len(keys))
        anywhere = Access(zero, zero, zero)
        return keys, flow, machine.inside.work(keys[:, 0], anywhere, anywhere, keys[:, 2], zero + 1)
    columns = [row[works] for table in (where.home, where.cached, where.near, where.served) for row in table]
    narrow = narrowed(schedule, precision.wire_across).anyhow[works] if precision.recodes else 0
    source_node: np.ndarray | int = 0
    if in_domains := machine.layout.parts.nodes_per_switch > 1:
        fetches = schedule.in_domain[works] & (schedule.kind[works] != ops.SEND)
        holder = np.where(fetches, schedule.peer[works], schedule.rank[works])
        source_node = np.asarray(schedule.layout.cluster_nodes)[schedule.layout.node_of[holder]]
    keys, flow = _distinct([rank, source_node, reduces, narrow, *columns])
    rank, reduces, shares = keys[:, 0], keys[:, 2], keys.T[6:] / EIGHTHS
    source, target = (Access(keys[:, 4 + side], shares[side], shares[2 + side]) for side in (0, 1))
    effort = machine.inside.effort(rank, shares[4:] / 2)
    routes = machine.inside.work(rank, source, target, reduces, effort, keys[:, 1] if in_domains else None)
    # Narrowed data loads the links less. Cores and memories still pass over the working values.
    lighter = np.repeat(keys[:, 3] == 1, np.diff(routes.first)) & (routes.resource < machine.links)
    routes.weight[lighter] *= precision.wire_item_bytes / precision.work_bytes
    return keys, flow, routes


def _distinct(columns: list[np.ndarray | int]) -> tuple[np.ndarray, np.ndarray]:
    """The different rows of these columns of small whole numbers, in order, and which one each row is."""
    code = np.zeros(np.shape(columns[0]), np.int64)
    if len(code) < 2:  # as in a single message, whose every size is priced
        return np.array([code + column for column in columns], np.int32).T.copy(), code
    for column in columns:
        if (values := int(np.max(column, initial=0)) + 1) > 1:
            if int(code.max(initial=0)) * values >= 2**62:
                code = np.unique(code, return_inverse=True)[1]
            code *= values
            code += column
    codes, row = np.unique(code, return_inverse=True)
    example, rows = np.empty(len(codes), np.int64), np.empty((len(codes), len(columns)), np.int32)
    example[row] = np.arange(len(row))
    for at, column in enumerate(columns):
        rows[:, at] = np.broadcast_to(column, row.shape)[example]
    return rows, row
