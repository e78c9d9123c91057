"""A node's NICs, where each hangs, and the PCIe links that they share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from emu.errors import ScenarioError
from emu.scenario.node_files.node import Device, NodeFile, Port, Table, slowest, some, written

MAX_PORTS = 256
_USUAL_GBITS = (1, 10, 25, 56, 100, 200, 400, 800)
_MOST_GBITS = 6400  # four of the fastest ports, which NCCL may join into one


@dataclass(eq=False)
class Nic(Device):
    gigabits: float | None = None
    beside: list[int] = field(default_factory=list)  # the innermost parts that it is nearest to
    own: tuple[Port, ...] = ()  # the links between it and those parts
    crosses_cpu: bool = False


def for_collectives(node: NodeFile, nics: Sequence[Nic]) -> list[Nic]:
    """Those of the rate that carries most in all. The others are for storage or management."""
    if len(nics) > MAX_PORTS:
        raise ScenarioError(f"lists {len(nics):,} network ports, and the limit is {MAX_PORTS}")
    if absurd := [nic for nic in nics if (nic.gigabits or 0) > _MOST_GBITS]:
        stated = f"{(absurd[0].gigabits or 0) / 1000:g} Tbit/s"
        node.remark(f"states {stated} for {absurd[0].name}, which no NIC has.", ("", "bandwidth"))
    for nic in absurd:
        nic.gigabits = None
    rates = [nic.gigabits for nic in nics if nic.gigabits]
    chosen = max(rates, key=lambda rate: (rate * rates.count(rate), rate), default=None)
    return [nic for nic in nics if nic.gigabits == chosen]


def add_nics(node: NodeFile, nics: Sequence[Nic], usual_slot: float) -> None:
    """A NIC of unknown rate is taken to be the fastest that its slot, or else `usual_slot`, can feed."""
    if nics:
        node.cluster["nics"] = len(nics)
    else:
        node.assume(node.cluster, "nics", 1)
    if nics and nics[0].gigabits:
        node.cluster["bandwidth"] = f"{nics[0].gigabits:g} Gbit/s"
    else:
        slot = max((nic.path[-1].rate or usual_slot for nic in nics if nic.path), default=usual_slot)
        gigabits = max((rate for rate in _USUAL_GBITS if rate <= 8 * slot), default=_USUAL_GBITS[0])
        node.assume(node.cluster, "bandwidth", f"{gigabits} Gbit/s")
    if nics:
        node.cluster["nic_slots"] = _slots(node, nics)


def _slots(node: NodeFile, nics: Sequence[Nic]) -> list[Table]:
    behind: dict[Port, list[int]] = {}
    for number, nic in enumerate(nics):
        for port in nic.own:
            behind.setdefault(port, []).append(number)
    chains: dict[tuple[int, ...], list[Port]] = {(number,): [] for number in range(len(nics))}
    for port, numbers in behind.items():
        chains.setdefault(tuple(numbers), []).append(port)
    slots, narrow = [], []
    for group, ports in chains.items():
        members = [nics[number] for number in group]
        slot: Table = {"nics": list(group)}
        if len(group) == 1 and members[0].beside:
            slot["beside"] = members[0].beside
        if rate := slowest(ports):
            slot |= {"link_bandwidth": written(rate), "crosses_cpu": all(nic.crosses_cpu for nic in members)}
            if sum(nic.gigabits or 0 for nic in members) / 8 > rate:
                narrow.append(f"{' + '.join(nic.name for nic in members)} behind {written(rate)}")
        slots.append(slot)
    if narrow:
        node.remark(
            f"has NICs on PCIe links that cannot carry their rate: {some(narrow)}.", ("", "nic_slots")
        )
    return slots
