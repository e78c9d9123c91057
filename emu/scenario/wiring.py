"""A level's `wiring`, and `[cluster] nic_slots`: what joins a node's parts, and where its NICs hang."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from emu.common.names import nearest, plain
from emu.errors import ScenarioError
from emu.scenario.fields import Field, Index, PerNode, Rate, Section

MAX_WIRED_PARTS, MAX_LINKS_OF_A_PAIR = 128, 1000
_NAMED = ("switch", "mesh")

Matrix = tuple[tuple[int, ...], ...]  # how many links join each two parts


def read_wiring(value: Any) -> str | Matrix:
    if isinstance(value, str):
        if plain(value) not in _NAMED:
            raise ScenarioError(f'there is no wiring "{value}". {nearest(value, _NAMED)}')
        return plain(value)
    if not (
        value and isinstance(value, list | tuple) and all(isinstance(row, list | tuple) for row in value)
    ):
        raise ScenarioError('must be "switch", "mesh", or a matrix of links, as [[0, 2], [2, 0]]')
    for at, row in enumerate(value):
        if len(row) != len(value):
            raise ScenarioError(
                f"the matrix is not square: it has {len(value)} rows, and row {at} has {len(row)} entries"
            )
        for links in row:
            if type(links) is not int or not 0 <= links <= MAX_LINKS_OF_A_PAIR:
                raise ScenarioError(
                    f"row {at} has {links!r}, but an entry is a number of links, "
                    f"from 0 to {MAX_LINKS_OF_A_PAIR:,}"
                )
        if row[at]:
            raise ScenarioError(f"row {at} joins part {at} to itself: the diagonal must be 0")
    for one, other in combinations(range(len(value)), 2):
        if value[one][other] != value[other][one]:
            raise ScenarioError(
                f"the matrix is not symmetric: row {one} gives {value[one][other]} links to part {other}, "
                f"and row {other} gives {value[other][one]} back"
            )
    return tuple(map(tuple, value))


def cut_off(matrix: Matrix) -> list[int]:
    """The parts that no chain of links joins to the largest group of parts."""
    everyone, groups = range(len(matrix)), list[list[int]]()
    for first in everyone:
        if not any(first in group for group in groups):
            groups.append(group := [first])
            for part in group:  # it grows on the way
                group += [other for other in everyone if matrix[part][other] and other not in group]
    largest = max(groups, key=len)
    return [part for part in everyone if part not in largest]


class NicSlot(Section):
    """Where some of a node's NICs hang, and a PCIe link that they share."""

    nics: PerNode[Index] = Field(description="The NICs, numbered from 0.")
    beside: PerNode[Index] | None = Field(
        None, description="The consecutive innermost parts that they are nearest to. Default: spread evenly."
    )
    link_bandwidth: Rate | None = Field(
        None, description="The link that they share, in each direction. Default: no limit."
    )
    crosses_cpu: bool = Field(
        False, description="GPUs reach that link through a CPU, and so get three quarters of it."
    )


def read_nic_slots(value: Any) -> list[NicSlot]:
    if not (isinstance(value, list | tuple) and all(isinstance(item, Mapping | NicSlot) for item in value)):
        raise ScenarioError('must be a list of tables, as [{ nics = [0, 1], link_bandwidth = "31.5 GB/s" }]')
    return [
        item if isinstance(item, NicSlot) else NicSlot.read(item, f"nic_slots[{at}]")
        for at, item in enumerate(value)
    ]


def check_nic_slots(slots: Sequence[NicSlot], nics: int, parts: int) -> None:
    """For a node with this many NICs and innermost parts."""
    placed: dict[int, list[int]] = {}
    for at, slot in enumerate(slots):
        if max(slot.nics) >= nics:
            raise ValueError(f"nic_slots[{at}] names NIC {max(slot.nics)}, but nics = {nics}, counted from 0")
        if slot.beside is None:
            continue
        beside = sorted(slot.beside)
        if beside[-1] >= parts or beside != list(range(beside[0], beside[-1] + 1)):
            raise ValueError(
                f"nic_slots[{at}].beside must list consecutive parts from 0 to {parts - 1}, not {slot.beside}"
            )
        for nic in slot.nics:
            if placed.setdefault(nic, beside) != beside:
                raise ValueError(f"nic_slots puts NIC {nic} beside both {placed[nic]} and {beside}")
    for one, other in combinations([set(slot.nics) for slot in slots if slot.link_bandwidth], 2):
        if one & other and not (one <= other or other <= one):
            raise ValueError(
                f"nic_slots has links for the NICs {sorted(one)} and {sorted(other)}. PCIe is a tree, "
                "so one set must hold the other, or they must share no NIC."
            )
