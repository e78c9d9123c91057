"""The XML of NCCL and RCCL: a dump (`NCCL_TOPO_DUMP_FILE`), or a file written for `NCCL_TOPO_FILE`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from emu.errors import ScenarioError
from emu.scenario.node_files import gpu_models
from emu.scenario.node_files.gpu_links import Gpu, link_as_usual
from emu.scenario.node_files.gpu_models import Model
from emu.scenario.node_files.gpu_server import Server, check_count, describe
from emu.scenario.node_files.nics import Nic
from emu.scenario.node_files.node import NodeFile, Port, pcie_rate

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_GPU, _RDMA, _NETWORK, _CPU = ("0x03", "0x1200"), ("0x0207", "0x0c06"), "0x02", "0x068001"
_OF_THE_AGE = {8: "V100 SXM2 16 GB", 16: "A100 SXM 80 GB", 32: "H100 SXM", 64: "B300"}  # by PCIe's GT/s


def read(root: Element) -> NodeFile:
    cpus = root.findall("cpu")
    hosts = {cpu.get("host_hash") for cpu in cpus} - {None}  # a dump has all nodes of an NVLink domain
    if len(hosts) > 1:
        cpus = [cpu for cpu in cpus if cpu.get("host_hash") == cpus[0].get("host_hash")]
    found = [(item, domain, path) for domain, cpu in enumerate(cpus) for item, path in _walk(cpu, ())]
    described = [each for each in found if each[0].find("gpu") is not None]
    listed = described or [each for each in found if _class(each[0]).startswith(_GPU)]
    if not listed:
        raise ScenarioError("lists no GPUs: no <pci> under a <cpu> has a <gpu> or a GPU's class")
    check_count(len(listed))
    listed.sort(key=lambda each: int(_details(each[0]).get("dev", "0")))
    gpus = {item: Gpu(_name(at, item), domain, path) for at, (item, domain, path) in enumerate(listed)}

    first = listed[0][0]
    server = Server(list(gpus.values()), _nics(found), *_model(first))
    if len({item.get("device") for item in gpus}) > 1:
        server.node.remark(
            f"has GPUs of several kinds. All are taken to be like the first, a {server.model.name}."
        )
    if described:
        _add_links(server, gpus)
    else:  # a file that is written for NCCL leaves out what NCCL finds for itself
        link_as_usual(server.gpus, server.model)
    node = describe(server)

    gpu = node.levels[-1]
    if not described and (server.gpus[0].to_switch or server.gpus[0].peers):
        node.assumed[:0] = [
            ("gpu", key) for key in ("link_bandwidth", "wiring", "switch_reduces") if key in gpu
        ]
    if len(hosts) > 1 and len(node.levels) == 1 and "wiring" not in gpu:
        gpu["nodes_per_switch"] = len(hosts)
    elif server.model.board == "rack":
        node.remark(
            "does not say how many nodes share its NVLink switch. Set gpu.nodes_per_switch: 18 in an NVL72.",
            ("gpu", "nodes_per_switch"),
        )
    return node


def _class(item: Element, key: str = "class") -> str:
    return item.get(key, "").lower()


def _details(item: Element) -> dict[str, str]:
    gpu = item.find("gpu")
    return {} if gpu is None else gpu.attrib


def _name(position: int, item: Element) -> str:
    name = f"GPU {_details(item).get('dev', position)}"
    return f"{name} ({item.attrib['busid']})" if "busid" in item.attrib else name


def _gigatransfers(item: Element) -> float | None:
    stated = re.match(r"\d+(\.\d+)?", item.get("link_speed", "").strip())
    return float(stated[0]) if stated else None


def _walk(above: Element, path: tuple[Port, ...]) -> Iterator[tuple[Element, tuple[Port, ...]]]:
    """Each CPU or PCI device, with the links down to it."""
    yield above, path
    cards: dict[object, Port] = {}
    for item in above.findall("pci"):
        speed, lanes = _gigatransfers(item), int(item.get("link_width") or 0)
        if lanes < 0:
            raise ValueError(f'link_width="{lanes}"')
        port = Port(pcie_rate(speed, lanes or 16) if speed else None)
        if _class(item).startswith(_NETWORK) and "busid" in item.attrib:  # a card's ports share its link
            port = cards.setdefault(item.attrib["busid"].partition(".")[0], port)
        yield from _walk(item, (*path, port))


def _nics(found: list[tuple[Element, int, tuple[Port, ...]]]) -> list[Nic]:
    nics: list[Nic] = []
    for item, domain, path in found:
        for net in (*item.findall("nic/net"), *item.findall("net")):
            megabits = int(net.get("speed") or 0)
            name = net.get("name", f"NIC {len(nics)}")
            if name != "lo":  # which NCCL lists at 10 Gbit/s, if a job on one node has no other interface
                nics.append(Nic(name, domain, path, megabits / 1000 if megabits > 0 else None))
    for classes in (_RDMA, _NETWORK):  # a written file has only the cards
        cards = [each for each in found if _class(each[0]).startswith(classes)]
        nics = nics or [Nic(item.get("busid", "a NIC"), domain, path) for item, domain, path in cards]
    return nics


def _model(item: Element) -> tuple[Model, str]:
    """And what it was guessed from, if it was."""
    details = _details(item)
    if model := gpu_models.of_device(_class(item, "vendor") or None, item.get("device", "")):
        return model, ""
    if "gcn" in details:  # as gfx942:sramecc+, or in the old spelling 942, where 910 is gfx90a
        number = details["gcn"].partition(":")[0].removeprefix("gfx")
        return gpu_models.of_architecture(
            "gfx90a" if number == "910" else f"gfx{number}"
        ), "their architecture"
    if "sm" in details:
        return gpu_models.of_architecture(f"sm{details['sm']}"), "their architecture"
    if _class(item, "vendor") == "0x1002" or _class(item).startswith(_GPU[1]):
        return gpu_models.named("MI300X"), "their maker"
    age = min(_OF_THE_AGE, key=lambda age: abs(age - (_gigatransfers(item) or 16)))
    return gpu_models.named(_OF_THE_AGE[age]), "the age of their PCIe"


def _add_links(server: Server, gpus: dict[Element, Gpu]) -> None:
    by_bus = {_class(item, "busid"): gpu for item, gpu in gpus.items() if "busid" in item.attrib}
    for item, gpu in gpus.items():
        for link in (*item.findall("gpu/nvlink"), *item.findall("gpu/xgmi")):
            if (count := int(link.attrib["count"])) < 0:
                raise ValueError(f'count="{count}"')
            if peer := by_bus.get(_class(link, "target")):
                gpu.peers[peer] = gpu.peers.get(peer, 0) + count
            elif _class(link, "tclass") == _CPU:
                gpu.path = (Port(count * server.model.link_rate),)
            elif not _class(link, "tclass").startswith(_GPU):  # else it leads to a GPU outside the job
                gpu.to_switch += count
        for link in item.findall("gpu/c2c"):  # to a Grace CPU, in place of PCIe
            gpu.path = (Port(int(link.attrib["bw"]) * int(link.attrib["count"]) / 1000),)
    hidden = {gpu: gpu.peers.pop(gpu) for gpu in server.gpus if gpu in gpu.peers}
    if len(hidden) > 1:  # a virtual machine hides where a bridge leads
        server.node.remark(
            "has NVLinks that lead back to their own GPU. They are taken to join neighbours in pairs."
        )
        for one, other in zip([*hidden][::2], [*hidden][1::2], strict=False):
            one.peers[other] = hidden[one]
