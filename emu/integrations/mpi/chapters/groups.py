"""Groups: ordered sets of the cluster's ranks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from emu.integrations.mpi import process
from emu.integrations.mpi.constants import IDENT, PROC_NULL, SIMILAR, UNDEFINED, UNEQUAL, ErrorClass
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.handles import Known, MpiObject
from emu.integrations.mpi.signatures import (
    Handles,
    Ints,
    function,
)


class MpiGroup(MpiObject, null=Known(0x08000000, "mpi_group_null", 0), noun="group", error=ErrorClass.GROUP):
    def __init__(self, members: Iterable[int]) -> None:
        self.members = tuple(members)
        self.positions = {member: position for position, member in enumerate(self.members)}

    def member(self, rank: int) -> int:
        size = len(self.members)
        require(0 <= rank < size, ErrorClass.RANK, f"there is no rank {rank} in a group of {size}")
        return self.members[rank]

    def chosen(self, ranks: Sequence[int]) -> MpiGroup:
        require(len(set(ranks)) == len(ranks), ErrorClass.RANK, "a rank is named twice")
        return _group(map(self.member, ranks))


_EMPTY = MpiGroup(()).predefine(Known(0x48000000, "mpi_group_empty", 1))


def _group(members: Iterable[int]) -> MpiGroup:
    return group if (group := MpiGroup(members)).members else _EMPTY


def likeness(first: Sequence[int], second: Sequence[int]) -> int:
    return IDENT if first == second else SIMILAR if set(first) == set(second) else UNEQUAL


def _ranges(group: MpiGroup, count: int, triples: Ints) -> list[int]:
    ranks: list[int] = []
    for first, last, stride in (triples[3 * n : 3 * n + 3] for n in range(count)):
        require(
            stride and (last - first) * stride >= 0, ErrorClass.ARG, f"a stride of {stride} never gets there"
        )
        ranks += range(first, last + (1 if stride > 0 else -1), stride)[: len(group.members) + 1]
    return ranks


@function
def group_size(group: MpiGroup) -> int:
    return len(group.members)


@function
def group_rank(group: MpiGroup) -> int:
    return group.positions.get(process.world.rank, UNDEFINED)


@function
def group_translate_ranks(group: MpiGroup, count: int, ranks: Ints, other: MpiGroup) -> list[int]:
    return [
        rank if rank == PROC_NULL else other.positions.get(group.member(rank), UNDEFINED)
        for rank in ranks[:count]
    ]


@function
def group_compare(first: MpiGroup, second: MpiGroup) -> int:
    return likeness(first.members, second.members)


@function
def group_union(first: MpiGroup, second: MpiGroup) -> MpiGroup:
    return _group(first.positions | second.positions)


@function
def group_intersection(first: MpiGroup, second: MpiGroup) -> MpiGroup:
    return _group(member for member in first.members if member in second.positions)


@function
def group_difference(first: MpiGroup, second: MpiGroup) -> MpiGroup:
    return _group(member for member in first.members if member not in second.positions)


@function
def group_incl(group: MpiGroup, count: int, ranks: Ints) -> MpiGroup:
    return group.chosen(ranks[:count])


@function
def group_excl(group: MpiGroup, count: int, ranks: Ints) -> MpiGroup:
    return group_difference(group, group.chosen(ranks[:count]))


@function
def group_range_incl(group: MpiGroup, count: int, triples: Ints) -> MpiGroup:
    return group.chosen(_ranges(group, count, triples))


@function
def group_range_excl(group: MpiGroup, count: int, triples: Ints) -> MpiGroup:
    return group_difference(group, group.chosen(_ranges(group, count, triples)))


@function
def group_free(handle: Handles[MpiGroup]) -> None:
    handle[0] = MpiGroup.of(handle[0]).release()
