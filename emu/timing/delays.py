"""The fixed delays of a schedule's operations, each under the key of `[cluster]` that it is a multiple of.

The cost function adds them up. Explanations and calibration read them along a critical path.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from emu.machine.model import Machine
from emu.schedule import schedule as kinds
from emu.schedule.schedule import Schedule
from emu.timing.tariff import Tariff

# Up to here a library copies a message through buffers of its own. A longer one waits for a handshake,
# and libraries put the limit where both take equally long.
EAGER_BYTES = 16384


class Term(NamedTuple):
    key: str  # a level's own is named as `socket.sync_overhead`
    # On the rank's core; holding the message's links; or in flight, beside the route's own latency.
    place: Literal["core", "link", "flight"]
    ops: np.ndarray  # those that pay it
    seconds: np.ndarray | float  # for each of them


class Delays(NamedTuple):
    schedule: Schedule
    machine: Machine
    tariff: Tariff
    payload: np.ndarray  # for each of `schedule.network_sends`
    by_nic: np.ndarray  # likewise: whether it goes through a NIC, and not only over the GPUs' own links
    least_overhead: np.ndarray | None = None  # likewise, under a table of message times

    def terms(self, ops: np.ndarray | None = None) -> Iterator[Term]:
        """Of these operations, or of all. The delays of a message belong to its send."""
        schedule, settings = self.schedule, self.machine.settings

        def among(chosen: np.ndarray) -> np.ndarray:
            return np.flatnonzero(chosen) if ops is None else ops[chosen[ops]]

        entries = among(schedule.kind == kinds.LOAD)
        yield Term("call_overhead", "core", entries, self.tariff.call_overhead)
        if self.tariff.start:
            sync = self.machine.sync_overhead[self._nodes(entries)] * self.tariff.sync_factor
            yield Term("sync_overhead", "core", entries, self.tariff.start * sync)
        if settings.copy_overhead:
            yield Term("copy_overhead", "core", among(self.copies()), settings.copy_overhead)
        gives = (schedule.kind == kinds.SEND) | (schedule.kind == kinds.SIGNAL)
        yield from self._signals(among(gives & ~schedule.crosses & (schedule.peer != schedule.rank)))
        sends = among(gives & schedule.crosses)
        by_nic = self.by_nic if ops is None else self.by_nic[self._messages(sends)]
        yield from self._through_nics(sends[by_nic])
        sends = sends[~by_nic]
        if (fetched := schedule.in_domain[sends]).any():
            yield from self._signals(sends[fetched])
        yield from self._to_switches(sends[~fetched])

    def copies(self) -> np.ndarray:
        """The copies and reductions that a rank really makes."""
        schedule = self.schedule
        made = (
            schedule.of_kinds(kinds.COPY, kinds.REDUCE)
            & (schedule.tag != kinds.STAGED)
            & (schedule.count > 0)
        )
        if not self.tariff.in_place:
            made &= schedule.tag != kinds.PUT_BACK
        return made & ~schedule.at_switch if schedule.uses_switches else made

    def _signals(self, ops: np.ndarray) -> Iterator[Term]:
        """Inside a node or a domain. The outermost level that is crossed, and states a figure, decides."""
        schedule, protocol = self.schedule, self.tariff.protocol
        ops = ops[~schedule.at_switch[ops]] if schedule.uses_switches else ops
        stated: list[tuple[str, np.ndarray, np.ndarray | float]] = []
        for level in self.machine.inside.levels:
            if level.sync_overhead is not None:
                part = schedule.layout.part_of(level.name)
                crosses = part[schedule.rank[ops]] != part[schedule.peer[ops]]
                stated.append((f"{level.name}.sync_overhead", ops[crosses], level.sync_overhead))
                ops = ops[~crosses]
        stated.append(("sync_overhead", ops, self.machine.sync_overhead[self._nodes(ops)]))
        for key, signals, each in stated:
            seconds = each * self.tariff.sync_factor
            if protocol:  # a GPU raises a flag, and goes on
                yield Term(key, "flight", signals, seconds * protocol.hop)
            else:
                yield Term(key, "core", signals, seconds)
                if rendezvous := self.machine.software.habits.rendezvous:
                    length = np.minimum(
                        schedule.count[signals] * self.tariff.element_bytes / EAGER_BYTES, 1.0
                    )
                    yield Term(key, "core", signals, seconds * rendezvous * length)

    def _through_nics(self, sends: np.ndarray) -> Iterator[Term]:
        schedule, settings, protocol = self.schedule, self.machine.settings, self.tariff.protocol
        handshake: np.ndarray | float = settings.handshake * self.tariff.latency_factor
        if protocol:
            handshake *= protocol.flight
        elif self.machine.software.protocols:
            handshake = 0.0
        elif handshake:
            handshake *= np.minimum(self.payload[self._messages(sends)] / EAGER_BYTES, 1.0)
        posted = sends
        if schedule.uses_switches:  # a handshake is for the way from NIC to NIC: up, and down again
            ends = schedule.at_switch[sends].astype(int) + schedule.at_switch[schedule.match[sends]]
            handshake, posted = handshake * (1 - ends / 2), sends[~schedule.at_switch[sends]]
        overhead = self.machine.message_overhead[self._nodes(posted)]
        if self.least_overhead is not None:
            overhead = np.maximum(overhead, self.least_overhead[self._messages(posted)])
        yield Term("message_overhead", "core", posted, overhead * protocol.post if protocol else overhead)
        if protocol or not settings.handshake:
            yield Term("handshake", "flight", sends, handshake)
        else:
            waits, each = self._blocking(sends), np.broadcast_to(handshake, len(sends))
            yield Term("handshake", "core", sends[waits], each[waits])
            yield Term("handshake", "flight", sends[~waits], each[~waits])
        if settings.message_gap:
            yield Term("message_gap", "link", sends, settings.message_gap)

    def _blocking(self, sends: np.ndarray) -> np.ndarray:
        """Those that their rank waits for: it has no other lane, and no other send follows at once."""
        schedule = self.schedule
        first, last = (schedule.first_op[schedule.rank[sends] + end] - end for end in (0, 1))
        return (schedule.lane[first] == schedule.lane[last]) & (schedule.kind[sends + 1] != kinds.SEND)

    def _to_switches(self, sends: np.ndarray) -> Iterator[Term]:
        """To the switch in its own node a rank pays what a signal costs, and the switch pays nothing."""
        if len(sends):
            sends, level = sends[~self.schedule.at_switch[sends]], self.machine.inside.levels[0]
            if level.sync_overhead is None:
                yield Term("sync_overhead", "core", sends, self.machine.sync_overhead[self._nodes(sends)])
            else:
                yield Term(f"{level.name}.sync_overhead", "core", sends, level.sync_overhead)

    def _messages(self, sends: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.schedule.network_sends, sends)

    def _nodes(self, ops: np.ndarray) -> np.ndarray:
        """The cluster's."""
        layout = self.schedule.layout
        nodes = layout.node_of[self.schedule.rank[ops]]
        return np.asarray(layout.cluster_nodes)[nodes] if layout.cluster else nodes
