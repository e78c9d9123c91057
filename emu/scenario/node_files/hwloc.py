"""The XML of `lstopo --of xml`, in hwloc's formats 1, 2 and 3."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from emu.errors import ScenarioError
from emu.scenario.levels import MAX_PARTS
from emu.scenario.node_files.nics import Nic, add_nics, for_collectives
from emu.scenario.node_files.node import SOCKET_LINK, NodeFile, Port, one_or_each

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_RDMA_CLASSES, _ETHERNET, _GPU_CLASSES = ("0207", "0208", "0c06"), "0200", ("0302", "0380", "1200")
# hwloc does not record how fast memories and caches are. These are round, usual figures.
_CACHE, _MEMORY_GB_PER_SOCKET = "30 GB/s", 200
_SLOT_OF_RDMA, _SLOT_OF_ETHERNET = 100 / 8, 10 / 8  # in GB/s, where the file has none

Objects = dict[int, "Element"]  # by the mask of the threads that each one covers


def read(root: Element) -> NodeFile:
    found: dict[str, Objects] = {}
    for item in root.iter("object"):
        kind = item.get("type", "").replace("Socket", "Package")
        kind = f"L{item.get('depth')}Cache" if kind == "Cache" else kind  # as hwloc 1 wrote it
        if threads := _threads(item):
            found.setdefault(kind, {}).setdefault(threads, item)
    if not (cores := found.get("Core") or found.get("PU")):
        raise ScenarioError("lists no cores")
    if max(map(len, found.values())) > MAX_PARTS:
        raise ScenarioError(f"has more than {MAX_PARTS:,} cores or threads, which is the limit")
    node = NodeFile()
    parts = _add_levels(node, found, list(cores))

    nics = for_collectives(node, list(_nics(root, parts)))
    # Plain Ethernet ports are as often for management, or unplugged, so they are not counted.
    add_nics(node, nics, _SLOT_OF_RDMA if nics else _SLOT_OF_ETHERNET)
    if any(item.get("pci_type", "").startswith(_GPU_CLASSES) for item in root.iter("object")):
        node.remark(
            "lists GPUs, but ranks are placed on its cores. "
            "For ranks on GPUs, give NCCL's file or the output of `nvidia-smi topo -m`."
        )
    return node


def _threads(item: Element) -> int:
    words = item.get("cpuset", "").split(",")
    return int("".join(word.strip().removeprefix("0x").zfill(8) for word in words), 16)


def _lowest(threads: int) -> int:
    return threads & -threads


def _holders(objects: Objects, cores: list[int]) -> list[int]:
    """For each core the smallest of these around it, since far memory covers several NUMA domains.

    The list is empty if some core has none.
    """
    by_size = sorted(objects, key=int.bit_count)
    holders = [next((threads for threads in by_size if threads & core), 0) for core in cores]
    return holders if all(holders) else []


def _add_levels(node: NodeFile, found: dict[str, Objects], cores: list[int]) -> list[int]:
    """Return the threads of each innermost part."""
    cache = "l3" if _holders(found.get("L3Cache", {}), cores) else "l2"
    kinds = {"socket": "Package", "numa": "NUMANode", cache: f"{cache.upper()}Cache"}
    holders = {name: each for name, kind in kinds.items() if (each := _holders(found.get(kind, {}), cores))}
    if not holders.keys() & {"socket", "numa"}:
        holders = {"socket": [-1] * len(cores)} | holders
    sockets = len(set(holders.get("socket", [0])))
    names = sorted(holders, key=lambda name: len(set(holders[name])))
    if len(set(Counter(holders[names[-1]]).values())) > 1:  # `cores` is one number for all parts
        names.append("core")
        holders["core"] = cores
    order = sorted(range(len(cores)), key=lambda core: [_lowest(holders[name][core]) for name in names])

    parents = [0] * len(cores)
    for name in names:
        parts = [holders[name][core] for core in order]
        parent_of = dict(zip(parts, parents, strict=True))
        if len(set(zip(parts, parents, strict=True))) > len(parent_of):
            raise ScenarioError(
                f"has {name} parts that overlap the parts around them. Write `levels` by hand."
            )
        node.levels.append(
            level := {"name": name, "count": one_or_each([*Counter(parent_of.values()).values()])}
        )
        if name == "socket" and sockets > 1:
            node.assume(level, "link_bandwidth", SOCKET_LINK)
        if name == ("numa" if "numa" in names else "socket"):
            node.assume(
                level, "memory_bandwidth", f"{_MEMORY_GB_PER_SOCKET * sockets / len(parent_of):g} GB/s"
            )
        if name == cache and (
            size := min(int(found[kinds[name]][part].attrib["cache_size"]) for part in parent_of)
        ):
            level["cache_size"] = size
            node.assume(level, "cache_bandwidth", _CACHE)
        parents = parts
    node.levels[-1]["cores"] = len(cores) // len(parent_of)
    return list(parent_of)


def _rdma_ports(root: Element) -> list[Element]:
    """Without their virtual functions, unless those are all that a virtual machine has."""
    masks = not root.get("version", "1").startswith(("1", "2"))  # format 3 has a bit for each kind of driver
    ports, virtual = list["Element"](), list["Element"]()
    for item in root.iter("object"):
        kind = item.get("pci_type", "")[:4]
        drivers = [int(device.get("osdev_type", "0")) for device in item.findall("object")]
        has_driver = any(driver & 32 for driver in drivers) if masks else 3 in drivers
        if kind in _RDMA_CLASSES or (kind == _ETHERNET and has_driver):
            is_virtual = any("Virtual Function" in info.get("value", "") for info in item.findall("info"))
            (virtual if is_virtual else ports).append(item)
    return ports or virtual


def _walk(
    above: Element, threads: int, path: tuple[Port, ...]
) -> Iterator[tuple[Element, int, tuple[Port, ...]]]:
    """Each object, with the threads that are near it and the PCIe links down to it."""
    yield above, threads, path
    cards: dict[object, Port] = {}
    for item in above.findall("object"):
        card = item.get("pci_busid", "").rpartition(".")[0] if item.get("type") == "PCIDev" else ""
        rate = float(item.get("pci_link_speed") or 0)
        port = cards.setdefault(
            card or item, Port(rate if rate > 0 else None)
        )  # a card's ports share its link
        yield from _walk(
            item, _threads(item) or threads, (*path, port) if "pci_type" in item.attrib else path
        )


def _nics(root: Element, parts: list[int]) -> Iterator[Nic]:
    ports = set(_rdma_ports(root))
    for item, threads, path in (each for each in _walk(root, -1, ()) if each[0] in ports):
        near = [at for at, part in enumerate(parts) if part & threads]
        beside = list(range(near[0], near[-1] + 1)) if 0 < len(near) < len(parts) else []
        yield Nic(item.get("pci_busid", "a NIC"), 0, path, beside=beside, own=path)
