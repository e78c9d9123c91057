"""The NVLinks or xGMI links of a node's GPUs, as the keys of the level `gpu`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import permutations

from emu.scenario.node_files.gpu_models import Model
from emu.scenario.node_files.node import Device, NodeFile, Table, one_or_each, written
from emu.scenario.wiring import Matrix, cut_off

# The DGX-1's two meshes of four, with a link from each GPU to its like in the other. V100s double a ring.
_DOUBLED_RING = (0, 3, 2, 1, 5, 6, 7, 4)


@dataclass(eq=False)
class Gpu(Device):
    peers: dict[Gpu, int] = field(default_factory=dict)  # how many links lead to each
    to_switch: int = 0


def _matrix(gpus: Sequence[Gpu]) -> Matrix:
    return tuple(
        tuple(max(one.peers.get(other, 0), other.peers.get(one, 0)) for other in gpus) for one in gpus
    )


def _on_a_switch(gpus: Sequence[Gpu]) -> bool:
    return all(gpu.to_switch for gpu in gpus)


def joins_all(gpus: Sequence[Gpu]) -> bool:
    """Whether no traffic between these GPUs needs PCIe."""
    return _on_a_switch(gpus) or (len(gpus) > 1 and not cut_off(_matrix(gpus)))


def linked_level(node: NodeFile, gpus: Sequence[Gpu], model: Model) -> Table:
    level: Table = {"name": "gpu", "count": len(gpus), "cores": 1}
    if _on_a_switch(gpus):
        most = max(gpu.to_switch for gpu in gpus)
        level["link_bandwidth"] = one_or_each([written(gpu.to_switch * model.link_rate) for gpu in gpus])
        if model.switch_reduces:
            level["switch_reduces"] = True
        for gpu in (gpu for gpu in gpus if gpu.to_switch < most):
            node.remark(
                f"gives {gpu.name} only {gpu.to_switch} links to the switch, where others have {most}."
            )
        return level
    if any(gpu.to_switch for gpu in gpus):
        lacking = next(gpu for gpu in gpus if not gpu.to_switch)
        node.remark(f"gives {lacking.name} no link to the GPUs' switch, so all are taken to go without it.")
    matrix = _matrix(gpus)
    if most := max(map(sum, matrix)):
        alike = len({matrix[one][other] for one, other in permutations(range(len(gpus)), 2)}) == 1
        level["link_bandwidth"] = written(most * model.link_rate)
        level["wiring"] = "mesh" if alike else [list(row) for row in matrix]
    return level


def link_as_usual(gpus: Sequence[Gpu], model: Model) -> None:
    """For a file that lists no links: those of the boards that this model is sold on."""
    count = len(gpus)
    if model.board == "card" or count == 1:
        return
    if model.board == "rack" or (model.board == "switch" and count not in (3, 4)):
        for gpu in gpus:
            gpu.to_switch = model.links
    elif model.family == "sm" and count == len(_DOUBLED_RING):
        for one, other in permutations(range(count), 2):
            doubled = model.links > 4 and (_DOUBLED_RING.index(one) - _DOUBLED_RING.index(other)) % count in (
                1,
                7,
            )
            if one // 4 == other // 4 or one % 4 == other % 4:
                gpus[one].peers[gpus[other]] = 2 if doubled else 1
    else:
        neighbours = model.links if model.links == 7 else 3  # boards have eight GPUs or four
        for gpu, peer in permutations(gpus, 2):
            gpu.peers[peer] = max(model.links // neighbours, 1)
