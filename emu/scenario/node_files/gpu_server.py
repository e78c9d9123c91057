"""Turns the GPUs and NICs that a file lists into levels, whichever kind of file it is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from math import inf

from emu.errors import ScenarioError
from emu.scenario.node_files.gpu_links import Gpu, joins_all, linked_level
from emu.scenario.node_files.gpu_models import Model
from emu.scenario.node_files.nics import Nic, add_nics, for_collectives
from emu.scenario.node_files.node import (
    SOCKET_LINK,
    Device,
    NodeFile,
    Port,
    Table,
    one_or_each,
    pcie_rate,
    slowest,
    some,
    written,
)
from emu.scenario.wiring import MAX_WIRED_PARTS

_SWITCH_LEVELS = ("switch", "switch2", "switch3", "switch4")


@dataclass
class Server:
    gpus: list[Gpu]
    nics: list[Nic]
    model: Model
    guessed_from: str = ""  # if the file does not name the model
    node: NodeFile = field(default_factory=NodeFile)
    counts_ports: bool = False  # it lists every port and virtual function, and gives no rates

    @property
    def usual_slot(self) -> float:
        return pcie_rate(self.model.gigatransfers, 16)


def check_count(gpus: int) -> None:
    if gpus > MAX_WIRED_PARTS:
        raise ScenarioError(f"lists {gpus:,} GPUs, and the limit is {MAX_WIRED_PARTS}")


def describe(server: Server) -> NodeFile:
    node, gpus = server.node, _in_tree_order(server.gpus)
    if gpus != server.gpus:
        node.remark(f"has its GPUs in this order along PCIe, which ranks follow: {some(_names(gpus))}.")
    nics = _placed(server, gpus)
    gpu = linked_level(node, gpus, server.model)
    if not joins_all(gpus):
        _add_pcie_tree(server, gpus, nics, gpu)
    node.levels.append(gpu)
    node.cluster |= {"binding": "packed", "library": "rccl" if server.model.family == "gfx" else "nccl"}
    if server.model.family == "gfx" and any(each.peers for each in gpus):
        node.cluster["link_share"] = 1  # RCCL's figure for a link is already the share that it reaches
    _add_model(server, gpu)
    _name_narrow_slots(node, gpus)
    add_nics(node, nics, server.usual_slot)
    if nics:
        node.cluster["nic_slots"] += _slots_of_gpus(gpus, nics)
    if nics and server.counts_ports and len(nics) < len(server.nics):
        node.assumed.append(("", "nics"))
    return node


def _names(devices: Sequence[Device]) -> list[str]:
    return [device.name for device in devices]


def _in_tree_order(gpus: list[Gpu]) -> list[Gpu]:
    """The GPUs of a domain or a switch come together, and otherwise keep their order."""
    first: dict[Hashable, int] = {}
    for at, gpu in enumerate(gpus):
        for part in (gpu.domain, *gpu.path):
            first.setdefault(part, at)
    return sorted(gpus, key=lambda gpu: [first[part] for part in (gpu.domain, *gpu.path)])


def _add_model(server: Server, gpu: Table) -> None:
    node, model = server.node, server.model
    figures = (
        (gpu, "memory_bandwidth", written(model.memory_rate)),
        (node.cluster, "core_bandwidth", f"{model.memory_rate / 2:g} GB/s"),  # a copy reads and writes
        (node.cluster, "flops", dict(model.flops)),
    )
    for table, key, value in figures:
        if server.guessed_from:
            node.assume(table, key, value)
        else:
            table[key] = value
    if server.guessed_from:
        node.basis = f", with the GPUs taken for {model.name} by {server.guessed_from}"
    else:  # a guess must not make a script run out of memory
        node.cluster["memory"] = f"{model.memory_gib} GiB"


def _add_pcie_tree(server: Server, gpus: list[Gpu], nics: list[Nic], gpu_level: Table) -> None:
    node, domains = server.node, len({gpu.domain for gpu in gpus})
    node.levels.append(socket := {"name": "socket", "count": domains})
    if domains > 1:
        node.assume(socket, "link_bandwidth", SOCKET_LINK)
    chains = [_links_down_to(gpu, [*gpus, *nics]) for gpu in gpus]
    if (switches := max(map(len, chains)) - 1) > len(_SWITCH_LEVELS):
        raise ScenarioError(f"has {switches} PCIe switches in a row, and the limit is {len(_SWITCH_LEVELS)}")
    # Where GPUs have links of their own, `slot` is their link to PCIe.
    own: Table = {"name": "slot"} if "link_bandwidth" in gpu_level else gpu_level
    parents: list[Hashable] = [gpu.domain for gpu in gpus]
    levels: list[Table] = [*({"name": name} for name in _SWITCH_LEVELS[:switches]), own]
    for depth, level in enumerate(levels):
        # A GPU below fewer switches than others stands in for those that it lacks.
        links = [chain[min(depth, len(chain) - 1)] for chain in chains]
        parent_of = dict(zip(links, parents, strict=True))
        level["count"] = one_or_each(list(Counter(parent_of.values()).values()))
        rates = [slowest(ports) for ports in parent_of]
        level["link_bandwidth"] = one_or_each([written(rate or server.usual_slot) for rate in rates])
        if None in rates:
            node.assumed.append((level["name"], "link_bandwidth"))
        if level is not gpu_level:
            node.levels.append(level)
        parents = list(links)
    if own is not gpu_level:
        gpu_level["count"] = 1


def _links_down_to(gpu: Gpu, devices: Sequence[Device]) -> list[tuple[Port, ...]]:
    """Its ports from the CPU down. Those in a row that serve the same devices act as one link."""
    runs: dict[int, list[Port]] = {}
    for port in gpu.path:
        runs.setdefault(sum(port in device.path for device in devices), []).append(port)
    return [tuple(run) for run in runs.values()]


def _name_narrow_slots(node: NodeFile, gpus: list[Gpu]) -> None:
    rates = {gpu: rate for gpu in gpus if (rate := slowest(_links_down_to(gpu, gpus)[-1]))}
    best = max(rates.values(), default=0)
    if narrow := [f"{gpu.name} at {written(rate)}" for gpu, rate in rates.items() if rate < best]:
        node.remark(f"has a narrow slot: {some(narrow)}, where other GPUs have {written(best)}.")


def _placed(server: Server, gpus: list[Gpu]) -> list[Nic]:
    """The NICs that the GPUs use, in their order: for each GPU those under its switch, or else its CPU."""
    listed = for_collectives(server.node, server.nics)
    used: set[Nic] = set()
    for gpu in gpus:
        nearness = {nic: min(gpu.shared_ports(nic), 1) for nic in listed}
        used.update(nic for nic in listed if nearness[nic] == max(nearness.values()))
    nics: list[Nic] = []
    for nic in (nic for nic in listed if nic in used):
        shared = [gpu.shared_ports(nic) for gpu in gpus]
        nic.beside = [at for at, ports in enumerate(shared) if ports == max(shared)]
        nic.own, nic.crosses_cpu = nic.path[max(*shared, 0) :], max(shared) < 1
        if not server.counts_ports or sum(other.beside == nic.beside for other in nics) < len(nic.beside):
            nics.append(nic)
    if server.counts_ports:  # of a switch's ports, those nearest to its GPUs are theirs
        nics = sorted(nics, key=lambda nic: len(nic.beside))[: len(gpus)]
    elif unused := [nic for nic in server.nics if nic not in nics]:
        server.node.remark(
            f"has ports that are left out, for their rate or their distance: {some(_names(unused))}.",
            ("", "nics"),
        )
    return sorted(nics, key=lambda nic: nic.beside[0])


def _slots_of_gpus(gpus: list[Gpu], nics: list[Nic]) -> list[Table]:
    """NICs get no more than the PCIe links of the GPUs beside them carry, even where NVLink joins those."""
    slots = []
    for beside in dict.fromkeys(tuple(nic.beside) for nic in nics):
        numbers = [at for at, nic in enumerate(nics) if tuple(nic.beside) == beside]
        group = [nics[at] for at in numbers]
        depth = len(group[0].path) - len(group[0].own)
        rate = _together([gpus[at].path[depth:] for at in beside])
        if rate < _together([nic.own for nic in group]):
            slots.append(
                {"nics": numbers, "link_bandwidth": written(rate), "crosses_cpu": group[0].crosses_cpu}
            )
    return slots


def _together(paths: Sequence[tuple[Port, ...]]) -> float:
    """The most that the devices at the ends of these paths can send up them."""
    if not all(paths):
        return inf
    return sum(
        min(port.rate or inf, _together([path[1:] for path in paths if path[0] is port]))
        for port in dict.fromkeys(path[0] for path in paths)
    )
