"""What each operation of a schedule costs. Both clocks run on these figures."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emu.machine.folding import Folding
from emu.machine.interconnect import THROUGH_A_CPU
from emu.machine.model import Machine
from emu.machine.routes import Route, Routes
from emu.numerics.precision import Precision
from emu.schedule import schedule as ops
from emu.schedule.narrowing import narrowed
from emu.schedule.schedule import Schedule
from emu.timing.delays import Delays
from emu.timing.laps import Laps
from emu.timing.tariff import Tariff


class Lumps(NamedTuple):
    """How the timer goes through a schedule in which some lanes stand for others."""

    timed: np.ndarray  # for each operation
    source: np.ndarray  # for each timed one that waits, the timed one that it waits for; else -1
    match: np.ndarray  # as `Tables.match`
    routes: Routes  # over one link of each class, weighted for all the flows that cross it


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
    lumps: Lumps | None = None
    longer: Costs | None = None  # for the laps of a rolled ring whose blocks have one element more

    @cached_property
    def laps(self) -> Laps:
        if self.lumps:
            return Laps(self.schedule, self.lumps.match, self.lumps.timed)
        return Laps(self.schedule, self.schedule.match)

    @property
    def on_rails(self) -> bool:
        """Whether it is a GPU library's pipeline. Its rails may be lumped, so all must round alike."""
        return bool(self.schedule.protocol) and any(not loop.travels for loop in self.schedule.loops)

    def timed(self, kind: int) -> np.ndarray:
        """The operations of this kind that the timer goes through."""
        ops = np.flatnonzero(self.schedule.kind == kind)
        return ops[self.lumps.timed[ops]] if self.lumps else ops

    @property
    def shared_routes(self) -> Routes:
        """The routes of the flows, and of all their copies on the nodes that were not recorded."""
        return self.folding.routes if self.folding else self.routes

    @property
    def pairs(self) -> np.ndarray:
        """The source rank and the target rank of each flow of messages."""
        return self.message_keys[:, :2]

    @cached_property
    def leaves_node(self) -> np.ndarray:
        """For each message. One to or from the switch inside a node has a socket, but not the network."""
        tiers = self.message_keys[:, 2:4] // self.machine.fabric.nics
        return (np.maximum(*tiers.T) != 1)[self.pair]

    @cached_property
    def network_traffic(self) -> tuple[int, float]:
        """The number of the messages that leave their node, and their bytes."""
        messages, size = (self.of_messages(each) for each in (self.leaves_node, self.payload))
        if self.longer and (rolled := self.schedule.rolled):
            size += (self.longer.payload - self.payload) * rolled.longer_laps(self.schedule.network_sends)
        return int(messages.sum()), size.sum(where=self.leaves_node).item()

    def of_messages(self, amounts: np.ndarray) -> np.ndarray:
        """From what each message has in one lap, what it has in all."""
        return self.schedule.in_all_laps(amounts, self.schedule.network_sends)

    def by_pair(self, amounts: np.ndarray) -> np.ndarray:
        """Likewise, added up for each flow of messages."""
        return np.bincount(self.pair, self.of_messages(amounts), len(self.message_keys))

    def core_load(self) -> np.ndarray:
        """The fixed seconds of each rank's core."""
        return np.bincount(self.rank, self.schedule.in_all_laps(self.seconds))

    @cached_property
    def effort(self) -> int:
        """The timer's work, in plain operations. Sharing out one resource on a route takes as long as two."""
        flows = len(self.pair) + np.count_nonzero(self.memory)
        lap = max(len(self.role), 2 * int(flows) * len(self.routes.resource) // max(len(self.routes), 1))
        return lap * self.schedule.unrolled // len(self.role)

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
        if len(self.machine.inside.cpu_links):
            routes = replace(
                routes, weight=routes.weight / easing(self.machine, routes, len(self.message_keys))
            )
        return self._on_links(
            routes, self.payload, bytes_touched(self.schedule, self.precision, self.delays.tariff)
        )

    def _on_links(self, routes: Routes, messages: np.ndarray, work: np.ndarray) -> np.ndarray:
        works, flows = np.flatnonzero(self.memory), len(self.routes)
        sizes = np.bincount(self.pair, self.of_messages(messages), flows) + np.bincount(
            self.work_flow[works], self.schedule.in_all_laps(work[works], works), flows
        )
        load = routes.load(sizes, len(self.machine.capacity))
        load = load[self.folding.stand_in] if self.folding else load
        load[self.machine.links :] = 0
        return load


def easing(machine: Machine, routes: Routes, messages: int) -> np.ndarray:
    """For each hop. A PCIe link's loss at a CPU hides the library's own, which is taken back here."""
    share = np.where(routes.flow < messages, machine.settings.network_share, machine.settings.link_share)
    return np.where(np.isin(routes.resource, machine.inside.cpu_links), np.maximum(share, THROUGH_A_CPU), 1.0)


def bytes_touched(schedule: Schedule, precision: Precision, tariff: Tariff) -> np.ndarray:
    """One pass over its elements for each operation that copies, reduces, encodes or decodes."""
    kind, exact = schedule.kind, schedule.on_statistics
    passes = schedule.of_kinds(ops.RECEIVE_REDUCE, ops.COPY, ops.REDUCE)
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
