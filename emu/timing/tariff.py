"""What one call pays for its software: the machine's figures, times those of its collective and protocol."""

from __future__ import annotations

from functools import partial
from math import log2
from typing import NamedTuple

import numpy as np

from emu.machine.model import Machine
from emu.numerics.precision import Precision
from emu.scenario.software import size_for_passes
from emu.schedule import schedule as ops
from emu.schedule.protocol import PROTOCOLS, Protocol
from emu.schedule.schedule import Schedule
from emu.software.cores import HOST_CORE
from emu.software.protocols import ProtocolCosts

_LABEL = 0.8  # NCCL's tables give what a channel reaches where a link reaches this share of its label
_PAIR = 0.87  # of that, for only two GPUs: their fewer channels do not fill all the links to a switch
_HIDDEN_PEERS = 8  # the host prepares so many sends in the time that the launch takes anyway
_PCIE = 64e9  # no GPU's link is faster without NVLink
_UNDER_A_LEAF, _MOST_COLLIDING = 8, 64  # nodes: between these, ever more of the routes share links


class Tariff(NamedTuple):
    element_bytes: float
    call_overhead: float
    start: float  # how many times `sync_overhead` entering the call costs besides
    protocol: ProtocolCosts | None  # on GPUs. Without one, a message's size decides how it goes.
    passes: float
    link_share: float  # for work whose data crosses a link in the node
    local_share: float  # for other work
    network_share: float
    sync_factor: float
    latency_factor: float
    in_place: bool


def tariff_of(schedule: Schedule, machine: Machine, precision: Precision) -> Tariff:
    settings, own = machine.settings, machine.collective_software(schedule.goal)
    habits = machine.software.habits
    call_overhead = settings.call_overhead if own.call_overhead is None else own.call_overhead
    element_bytes = precision.item_bytes * schedule.fill
    size = size_for_passes(schedule.goal, element_bytes)
    passes = own.passes_at(size, schedule.layout.nodes, schedule.writer, settings.passes)
    core = float(machine.core_bandwidth.max())
    link_share, local_share, network_share, costs = settings.link_share, 1.0, settings.network_share, None
    collective = schedule.goal.collective
    start = habits.blocks_start * (2 if collective.transposes else 1) if collective.has_blocks else 0.0
    # On a fabric that is described, the timer finds the collisions itself.
    if collective.transposes and machine.fabric.one_switch:
        nodes = min(max(schedule.layout.nodes, _UNDER_A_LEAF), _MOST_COLLIDING)
        network_share /= 1 + habits.collisions * log2(nodes / _UNDER_A_LEAF)
    protocols, protocol = machine.software.protocols, schedule.protocol
    if protocols and not (protocol or machine.software.ideal):
        protocol = _cheapest(schedule, machine, element_bytes)
    if protocols and protocol:
        costs = protocols.get((protocol.pattern, protocol.name)) or protocols["ring", protocol.name]
        call_overhead, start = call_overhead * costs.launch, costs.start
        if costs.peer:
            sends = _most(schedule, schedule.kind == ops.SEND)
            start += costs.peer * max(int(sends) - _HIDDEN_PEERS, 0)
        local_share = min(protocol.rate / core, 1.0)
        link_share *= min(costs.link_share, protocol.rate / (protocol.link or _gpu_link(machine)) / _LABEL)
        if schedule.layout.ranks == 2 and not machine.software.ideal and _has_nvswitch(machine):
            link_share *= _PAIR
        network_share *= min(costs.network_share, protocol.rate / protocol.rails / _nic(machine))
    factors = own.sync_factor, own.latency_factor, own.in_place
    return Tariff(
        element_bytes, call_overhead, start, costs, passes, link_share, local_share, network_share, *factors
    )


def kernel_seconds(machine: Machine, tariff: Tariff, node: np.ndarray) -> np.ndarray:
    """For a byte that leaves these nodes by TCP: what the core's copy takes longer than the NIC would."""
    core = HOST_CORE if machine.settings.installed.has_gpus else machine.core_bandwidth[node]
    nic = machine.fabric.nic_rate()[node] * tariff.network_share
    return np.maximum(tariff.passes / core - 1 / nic, 0.0)


def _cheapest(schedule: Schedule, machine: Machine, element_bytes: float) -> Protocol:
    """For an algorithm that is not the library's own: the protocol that its busiest rank would be given."""
    settings, protocols = machine.settings, machine.software.protocols
    assert protocols
    near = ~schedule.crosses | schedule.in_domain
    inside = schedule.of_kinds(ops.SEND, ops.SIGNAL) & near
    works = schedule.of_kinds(ops.SEND, ops.COPY, ops.REDUCE) & near
    works &= (schedule.tag != ops.STAGED) & (max(schedule.layout.sizes) > 1 or schedule.in_domain.any())
    between = schedule.network_sends[~near[schedule.network_sends]]

    most = partial(_most, schedule)
    hops, posts = most(inside & (schedule.peer != schedule.rank)), most(between)
    on_links = most(works, schedule.count[works]) * element_bytes / _gpu_link(machine) / settings.link_share
    on_nics = most(between, schedule.count[between]) * element_bytes / _nic(machine)

    # A GPU library has no kernel for these, and makes them of single sends.
    collective = schedule.goal.collective
    single = (
        schedule.goal.is_message or collective.transposes or (collective.rooted and collective.has_blocks)
    )
    pattern = "p2p" if single else "ring"

    def seconds(name: str) -> float:
        costs = protocols[pattern, name]
        between_nodes = costs.post * max(settings.message_overhead) + costs.flight * settings.handshake
        delays = (costs.start + hops * costs.hop) * max(settings.sync_overhead) + posts * between_nodes
        return delays + max(on_links / costs.link_share, on_nics / costs.network_share)

    return Protocol(min((name for name in PROTOCOLS if (pattern, name) in protocols), key=seconds), pattern)


def _most(schedule: Schedule, chosen: np.ndarray, each: np.ndarray | None = None) -> float:
    """Of all ranks' sums over their chosen operations."""
    if schedule.rolled:
        each = schedule.laps[chosen] * (1 if each is None else each)
    return float(np.bincount(schedule.rank[chosen], each).max(initial=0))


def _gpu_link(machine: Machine) -> float:
    """The label of a GPU's links to the others of its node."""
    stated = [level.link_bandwidth for level in machine.inside.levels if level.name == "gpu"]
    rate = float(np.max(stated[0])) if stated and stated[0] else float(machine.core_bandwidth.max())
    return max(rate, (machine.settings.rated or {}).get("gpu_link_bandwidth", 0.0))


def _has_nvswitch(machine: Machine) -> bool:
    on_a_switch = any(level.name == "gpu" and level.wiring == "switch" for level in machine.inside.levels)
    return on_a_switch and _gpu_link(machine) > _PCIE


def _nic(machine: Machine) -> float:
    return max(*machine.settings.bandwidth, (machine.settings.rated or {}).get("bandwidth", 0.0))
