"""The usual defects of a cluster, each as a change to its scenario."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import log2
from typing import Any, NamedTuple

from emu.common.units import show_rate, show_time
from emu.machine.model import Machine
from emu.scenario.fabric import FatTreeSettings
from emu.scenario.levels import Level, totals
from emu.software.transports import TRANSPORTS

_PCIE = 32e9  # of 16 lanes of PCIe 4, and so about the most that a GPU gets without NVLink
_BINDINGS = ("packed", "spread", "cyclic")


class Change(NamedTuple):
    text: str
    keys: dict[str, Any]  # as `--set` takes them


class Defect(NamedTuple):
    change: Callable[[float], Change]  # from how many times slower it makes what it hits
    test: str  # a run whose result shows it, and no other
    most: float = 256  # the worst that is believable; 1 if it has no degrees
    lever: float = 1  # how bad it must be before it shows
    delays: bool = False  # whether it slows the shortest messages too


def usual_defects(machine: Machine, faults: list[Any], node_counts: list[int]) -> Iterator[Defect]:
    """Those that this machine can have, the likeliest first. `faults` are the scenario's own."""
    if machine.layout.nodes > 1 and machine.settings.links is None:
        yield from _of_nics(machine)
        yield from _of_the_fabric(machine, node_counts)
    yield from _of_one_node(machine, faults)
    yield from _inside_nodes(machine)


def _of_nics(machine: Machine) -> Iterator[Defect]:
    settings, rate = machine.settings, min(machine.settings.bandwidth)
    nics, has_slots = settings.nics, bool(settings.nic_slots)

    def down(factor: float) -> Change:
        left = min(max(round(nics / factor), 1), nics - 1)
        text = f"NICs are down or not in use: only {left} of each node's {nics} carry traffic."
        return Change(text, {"cluster.nics": left} | ({"cluster.nic_slots": []} if has_slots else {}))

    def slow(factor: float) -> Change:
        text = f"The NICs are slow: they run at {show_rate(rate / factor)} and not {show_rate(rate)}."
        return Change(text, {"cluster.bandwidth": show_rate(rate / factor)})

    def tcp(factor: float) -> Change:
        keys: dict[str, Any] = {"cluster.transport": "tcp"}
        for key in {"latency", "message_overhead"} & settings.model_fields_set:  # which would hide TCP's
            keys[f"cluster.{key}"] = show_time(max(*getattr(settings, key), getattr(TRANSPORTS["tcp"], key)))
        if factor == 1:
            return Change("The library has fallen back to TCP.", keys)
        text = f"The library has fallen back to TCP, at {show_rate(nics * rate / factor)} for each node."
        return Change(text, keys | slow(factor).keys)

    def slot(factor: float) -> Change:
        text = f"A NIC of each node sits in a narrow PCIe slot, which carries {show_rate(rate / factor)}."
        return Change(
            text, {"cluster.nic_slots": [{"nics": [0], "link_bandwidth": show_rate(rate / factor)}]}
        )

    if nics > 1:
        yield Defect(down, "If so, one rank on each of two nodes still gets a whole NIC's rate.", nics)
    yield Defect(slow, "If so, one rank on each of any two nodes is slow too, on every NIC.")
    if machine.software.transport != "tcp":
        yield Defect(tcp, "If so, osu_latency between two nodes takes over 10 us.", delays=True)
    if nics > 1 and not has_slots:
        yield Defect(slot, "If so, osu_bw is slow on that NIC alone, and lspci -vv shows it.", 32)


def _of_the_fabric(machine: Machine, node_counts: list[int]) -> Iterator[Defect]:
    settings, fabric = machine.settings, machine.settings.fabric
    test = "If so, a run on the nodes of one switch is sound."

    def thinner(factor: float) -> Change:
        assert isinstance(fabric, FatTreeSettings)
        text = f"The fabric's uplinks carry {factor:g} times less than described."
        if settings.uplink_bandwidth:
            return Change(text, {"cluster.uplink_bandwidth": show_rate(settings.uplink_bandwidth / factor)})
        return Change(text, {"cluster.fabric.oversubscription": factor * fabric.oversubscription})

    def tree(leaf: int) -> Callable[[float], Change]:
        return lambda factor: Change(
            f"The fabric is oversubscribed {factor:g} to 1, with {leaf} nodes on each switch.",
            {"cluster.fabric": {"name": "fat_tree", "nodes_per_switch": leaf, "oversubscription": factor}},
        )

    if isinstance(fabric, FatTreeSettings):
        yield Defect(thinner, test, 32, fabric.nodes_per_switch)
    elif not fabric and (nodes := machine.layout.nodes) > 2:
        # A log that shows the fabric has runs on one switch, or else on a few.
        leaves = {
            max(count for count in (2, *node_counts) if count < nodes),
            max(2 ** int(log2(nodes) / 2), 2),
        }
        for leaf in sorted(leaves, reverse=True):
            yield Defect(tree(leaf), test, 32, leaf)
    if settings.switches_reduce:
        change = Change(
            "The network's switches do not reduce: SHARP is not in use.", {"cluster.switches_reduce": False}
        )
        yield Defect(lambda _: change, "If so, an all-gather between nodes is sound.", 1)


def _of_one_node(machine: Machine, faults: list[Any]) -> Iterator[Defect]:
    def slow(what: str, words: str) -> Callable[[float], Change]:
        return lambda factor: Change(
            f"One of the nodes is slow: its {words} {factor:g} times slower than the others'.",
            {"faults": [*faults, {"kind": "slow", "node": 0, "what": what, "factor": factor}]},
        )

    if machine.layout.nodes > 1:
        test = "If so, runs on pairs of nodes are sound, but for the pairs that it is in."
        yield Defect(slow("link", "network links are"), test)
        if "gpu" not in machine.layout.parts.names:
            yield Defect(slow("compute", "cores are"), test, 32)


def _inside_nodes(machine: Machine) -> Iterator[Defect]:
    settings, levels = machine.settings, machine.settings.levels or []
    for level, parts in zip(levels, totals(levels), strict=True):
        if level.switch_reduces:
            keys = {f"cluster.levels.{level.name}.switch_reduces": False}
            change = Change("The switch between the GPUs does not reduce: NVLS is not in use.", keys)
            yield Defect(lambda _, change=change: change, "If so, an all-gather in one node is sound.", 1)  # type: ignore[misc]
        if level.name == "gpu" and level.link_bandwidth and parts > 1:
            yield from _of_gpu_links(level, parts)
        elif level is levels[0] and level.link_bandwidth and parts > 1:
            yield _between_parts(level)
    if levels and totals(levels)[-1] > 1 and levels[0].name != "gpu":  # or else all places are alike
        for binding in _BINDINGS:
            if binding != settings.binding and (binding != "packed" or levels[-1].cores):
                change = Change(
                    f"The ranks are badly bound: {binding}, and not {settings.binding}.",
                    {"cluster.binding": binding},
                )
                test = "If so, one rank on each node is sound, and the launcher can report it."
                yield Defect(lambda _, change=change: change, test, 1)  # type: ignore[misc]


def _between_parts(level: Level) -> Defect:
    def slow(factor: float) -> Change:
        rate = _in_bytes((level.slowest("link_bandwidth") or _PCIE) / factor)
        text = f"What crosses from one {level.name} to another gets only {rate}."
        return Change(text, {f"cluster.levels.{level.name}.link_bandwidth": rate})

    return Defect(slow, f"If so, a run inside one {level.name} is sound.")


def _of_gpu_links(level: Level, gpus: int) -> Iterator[Defect]:
    rate, key = level.slowest("link_bandwidth") or _PCIE, "cluster.levels.gpu.link_bandwidth"
    rates = level.link_bandwidth if isinstance(level.link_bandwidth, list) else [rate] * gpus
    has_nvlink = rate > 2 * _PCIE

    def all_slow(factor: float) -> Change:
        keys: dict[str, Any] = {key: _in_bytes(rate / factor)}
        if not (has_nvlink and rate / factor <= 2 * _PCIE):
            return Change(f"The GPUs' links carry only {_in_bytes(rate / factor)} each.", keys)
        keys |= {"cluster.levels.gpu.switch_reduces": False} if level.switch_reduces else {}
        return Change(f"NVLink is not in use: the GPUs reach each other at {_in_bytes(rate / factor)}.", keys)

    def one_slow(factor: float) -> Change:
        where = "has lost some of its links" if has_nvlink else "sits in a narrow PCIe slot"
        text = f"One GPU of each node {where}, and gets {_in_bytes(rate / factor)}."
        return Change(text, {key: [_in_bytes(each) for each in (rate / factor, *rates[1:])]})

    yield Defect(all_slow, "If so, a run on any two GPUs of one node is slow too.")
    if level.wiring == "switch":
        yield Defect(one_slow, "If so, the pairs of GPUs without it are sound.", 32)


def _in_bytes(rate: float) -> str:
    return f"{rate / 1e9:.4g} GB/s"
