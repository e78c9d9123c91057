"""Prices each operation of a schedule. Both clocks run on these figures."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emu.machine.folding import Folding, fold
from emu.machine.inside import Access
from emu.machine.interconnect import THROUGH_A_CPU
from emu.machine.model import Ends, Machine
from emu.machine.routes import Route, Routes
from emu.numerics.precision import Precision
from emu.schedule import schedule as ops
from emu.schedule.narrowing import narrowed
from emu.schedule.schedule import Schedule
from emu.timing.delays import Delays
from emu.timing.events import GIVE, TAKE, TRANSMIT, WORK
from emu.timing.locality import EIGHTHS, Locality, locality
from emu.timing.tariff import Tariff, kernel_seconds, tariff_of


@dataclass(frozen=True, eq=False)
class Costs:
    """Columns beside a schedule's. Ranks here are the cluster's."""

    schedule: Schedule
    machine: Machine
    precision: Precision
    delays: Delays
    role: np.ndarray
    rank: np.ndarray
    seconds: np.ndarray  # on the rank's core
    memory: np.ndarray  # bytes that then flow through the node, with the core held
    work_flow: np.ndarray  # the flow of those bytes, where there are any
    # One entry for each of schedule.network_sends.
    payload: np.ndarray  # bytes on the socket
    link_bytes: np.ndarray  # bytes that the links are held for: more, by what the software loses
    latency: np.ndarray
    pair: np.ndarray  # the message's flow
    # One entry for each flow: first those of messages, and then those of work.
    routes: Routes
    message_keys: np.ndarray  # what sets a flow of messages apart: its two ranks, its NICs and its homes
    work_keys: np.ndarray  # and one of work: its rank, in a domain its source's node, and where its data lies
    local_latency: np.ndarray | None  # for each operation: a protocol's flight inside a node
    folding: Folding | None = None  # where the schedule's nodes stand for others

    @property
    def shared_routes(self) -> Routes:
        """The routes by which the timer shares out the resources."""
        return self.folding.routes if self.folding else self.routes

    @property
    def pairs(self) -> np.ndarray:
        """The source rank and the target rank of each flow of messages."""
        return self.message_keys[:, :2]

    @cached_property
    def leaves_node(self) -> np.ndarray:
        """For each message. One to or from the switch inside a node has a socket, but not the network."""
        tiers = self.message_keys[:, 2:4] // self.machine.fabric.nics
        return (tiers.max(axis=1) != 1)[self.pair]

    @cached_property
    def network_traffic(self) -> tuple[int, float]:
        """The number of the messages that leave their node, and their bytes."""
        return int(self.leaves_node.sum()), self.payload.sum(where=self.leaves_node).item()

    @cached_property
    def effort(self) -> int:
        """The timer's work, in plain operations. Sharing out one resource on a route takes as long as two."""
        flows = len(self.pair) + np.count_nonzero(self.memory)
        return max(len(self.role), 2 * int(flows) * len(self.routes.resource) // max(len(self.routes), 1))

    def on(self, machine: Machine) -> Costs:
        """The same schedule, priced on a machine of the same shape with other rates."""
        costs = price(self.schedule, machine, self.precision, self.payload)
        if symmetry := self.folding and self.schedule.symmetry:
            keys = costs.message_keys
            nics = machine.layout.node_of[keys[:, :2]] * machine.fabric.nics + keys[:, 2:4]
            folding = fold(machine, symmetry, costs.routes, nics)
            assert isinstance(folding, Folding), "the new rates tell equal nodes apart"
            return replace(costs, folding=folding)
        return costs

    def flow(self, op: int, *, message: bool) -> tuple[bytes, Route]:
        """The key and the route of an operation's message, or of its work. Equal keys queue in order."""
        if message:
            flow = int(self.pair[np.searchsorted(self.schedule.network_sends, op)])
            return self.message_keys[flow].tobytes(), self.routes[flow]
        flow = int(self.work_flow[op])
        return self.work_keys[flow - len(self.message_keys)].tobytes(), self.routes[flow]

    def flow_keys(self) -> list[bytes]:
        return [key.tobytes() for keys in (self.message_keys, self.work_keys) for key in keys]

    def crossing(self, link: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The operations that load a link, whether each does so by a message or by work, and its bytes."""
        sends, works = self.schedule.network_sends, np.flatnonzero(self.memory)
        weight = self.routes.weight_on(link)[np.concatenate((self.pair, self.work_flow[works]))]
        sizes = np.concatenate((self.link_bytes, self.memory[works])) * weight
        used = np.flatnonzero(weight)
        return np.concatenate((sends, works))[used], used < len(sends), sizes[used]

    def link_load(self) -> np.ndarray:
        """The bytes for which each of the machine's resources that is a link is held; 0 for the others."""
        return self._on_links(self.shared_routes, self.link_bytes, self.memory)

    def bytes_sent(self) -> np.ndarray:
        """Likewise, the bytes of data that cross it."""
        routes = self.shared_routes
        routes = replace(routes, weight=routes.weight / _easing(self.machine, routes, len(self.message_keys)))
        return self._on_links(
            routes, self.payload, _bytes_touched(self.schedule, self.precision, self.delays.tariff)
        )

    def _on_links(self, routes: Routes, messages: np.ndarray, work: np.ndarray) -> np.ndarray:
        works, flows = np.flatnonzero(self.memory), len(self.routes)
        sizes = np.bincount(self.pair, messages, flows) + np.bincount(
            self.work_flow[works], work[works], flows
        )
        load = routes.load(sizes, len(self.machine.capacity))
        load = load[self.folding.stand_in] if self.folding else load
        load[self.machine.links :] = 0
        return load


def price(schedule: Schedule, machine: Machine, precision: Precision, payload: np.ndarray) -> Costs:
    """`payload` has the bytes of each message between nodes."""
    kind, sends = schedule.kind, schedule.network_sends
    cluster_ranks = np.asarray(schedule.layout.cluster_ranks, np.int32)
    rank = cluster_ranks[schedule.rank] if schedule.layout.cluster else schedule.rank
    node = machine.layout.node_of[rank]

    role = np.full(len(kind), WORK, np.int8)
    role[(kind == ops.SEND) | (kind == ops.SIGNAL)] = GIVE
    role[np.isin(kind, (ops.RECEIVE, ops.RECEIVE_REDUCE, ops.WAIT, ops.BEGIN))] = TAKE
    role[sends] = TRANSMIT

    tariff, where = tariff_of(schedule, machine, precision), None
    if not machine.inside.uniform:
        where = locality(schedule, machine, precision.work_bytes * schedule.fill)
    touched = _bytes_touched(schedule, precision, tariff)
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
    del touched
    computes = np.flatnonzero(kind == ops.COMPUTE)
    seconds[computes] = schedule.count[computes] / ops.PICOSECONDS

    message_keys, pair = _message_flows(schedule, machine, cluster_ranks, where)
    ends = Ends(*message_keys.T[::2]), Ends(*message_keys.T[1::2])
    routes, latency = machine.route(*ends)
    works = np.flatnonzero(memory)
    work_keys, flow, work_routes = _work_flows(schedule, machine, precision, works, rank[works], where)
    work_flow = np.zeros(len(kind), np.int32)
    work_flow[works] = len(routes) + flow
    by_nic = machine.by_nic(*ends)[pair]
    latency, least_overhead = _flights(machine, tariff, payload, ends, pair, routes, latency)
    link_bytes = payload / np.where(by_nic, tariff.network_share, tariff.link_share)
    if machine.software.through_kernel:
        seconds[sends] += by_nic * payload * kernel_seconds(machine, tariff, node[sends])
    local_latency = np.zeros(len(kind)) if tariff.protocol else None
    delays = Delays(schedule, machine, tariff, payload, by_nic, least_overhead)
    for _, place, paying, each in delays.terms():
        if place == "core":
            seconds[paying] += each
        elif place == "link":
            link_bytes[by_nic] += each * machine.per_node("bandwidth")[node[paying]]
        elif len(paying) and schedule.crosses[paying[0]]:
            latency[np.searchsorted(sends, paying)] += each
        elif local_latency is not None:
            local_latency[paying] += each
    messages = (payload, link_bytes, latency, pair)
    routes = Routes.stacked((routes, work_routes)) if len(works) else routes
    routes.weight[:] *= _easing(machine, routes, len(message_keys))
    flows = (routes, message_keys, work_keys)
    columns = (role, rank, seconds, memory, work_flow, *messages, *flows, local_latency)
    return Costs(schedule, machine, precision, delays, *columns)


def _easing(machine: Machine, routes: Routes, messages: int) -> np.ndarray | float:
    """For each hop. A PCIe link's loss at a CPU hides the library's own, which is taken back here."""
    if not len(machine.inside.cpu_links):
        return 1.0
    share = np.where(routes.flow < messages, machine.settings.network_share, machine.settings.link_share)
    return np.where(np.isin(routes.resource, machine.inside.cpu_links), np.maximum(share, THROUGH_A_CPU), 1.0)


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
    lower, upper = np.sort([end.nic // machine.fabric.nics for end in ends], axis=0)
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
        return np.isin(schedule.kind, (ops.RECEIVE, ops.RECEIVE_REDUCE)) & ~schedule.crosses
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
    reduces = np.isin(schedule.kind[works], (ops.REDUCE, ops.RECEIVE_REDUCE))
    if where is None:
        keys, flow = _distinct([rank, 0, reduces])
        zero = np.zeros(len(keys))
        anywhere = Access(zero, zero, zero)
        return keys, flow, machine.inside.work(keys[:, 0], anywhere, anywhere, keys[:, 2], zero + 1)
    columns = np.concatenate(
        [table[:, works] for table in (where.home, where.cached, where.near, where.served)]
    )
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
            code = code * values + column
    codes, row = np.unique(code, return_inverse=True)
    example, rows = np.empty(len(codes), np.int64), np.empty((len(codes), len(columns)), np.int32)
    example[row] = np.arange(len(row))
    for at, column in enumerate(columns):
        rows[:, at] = np.broadcast_to(column, row.shape)[example]
    return rows, row


def _bytes_touched(schedule: Schedule, precision: Precision, tariff: Tariff) -> np.ndarray:
    """One pass over its elements for each operation that copies, reduces, encodes or decodes."""
    kind, exact = schedule.kind, schedule.on_statistics
    passes = np.isin(kind, (ops.RECEIVE_REDUCE, ops.COPY, ops.REDUCE))
    passes |= (kind == ops.RECEIVE) & (~schedule.crosses | schedule.in_domain)  # a NIC writes in place
    passes &= schedule.tag != ops.STAGED
    if not tariff.in_place:
        passes &= schedule.tag != ops.PUT_BACK
    if precision.recodes:
        passes |= narrowed(schedule, precision.wire_across).message
    touched = np.where(passes, schedule.count * float(precision.work_bytes), 0.0)
    touched[passes & exact] = schedule.count[passes & exact] * 8.0
    if precision.converts:
        widest = max(precision.work_bytes, precision.item_bytes)
        touched[(kind == ops.LOAD) | (kind == ops.END)] = schedule.elements * widest
    touched[kind == ops.MEASURE] = schedule.elements * precision.item_bytes
    if schedule.uses_switches:  # a switch keeps up with its links
        touched[schedule.at_switch] = 0
    touched *= schedule.fill
    return touched
