"""Making, comparing and freeing communicators. Making one is a collective, and takes the time of one."""

from __future__ import annotations

import numpy as np

from emu.integrations.mpi import process
from emu.integrations.mpi.abi import either
from emu.integrations.mpi.chapters.attributes import copy_attributes, delete_attributes
from emu.integrations.mpi.chapters.collectives import barrier
from emu.integrations.mpi.chapters.groups import MpiGroup, likeness
from emu.integrations.mpi.chapters.infos import MpiInfo
from emu.integrations.mpi.checks.groups import made_alike
from emu.integrations.mpi.communicator import ErrorHandler, MpiComm, context_from
from emu.integrations.mpi.constants import CONGRUENT, IDENT, UNDEFINED, ErrorClass
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.request import MpiRequest, complete, result_of
from emu.integrations.mpi.signatures import (
    Handles,
    function,
)

_SHARED_MEMORY = either(1, 0)


def meet(comm: MpiComm) -> None:
    """Where a real library would agree on the new communicator's context."""
    complete(comm, barrier(comm))


def split(comm: MpiComm, color: int, key: int) -> MpiComm | None:
    context = comm.next_context()
    rows = result_of(comm, comm.group.all_gather(np.array([color, key], np.int32), wait=False)).tolist()
    chosen = [(row[1], rank) for row, rank in zip(rows, comm.group.ranks, strict=True) if row[0] == color]
    ranks, local = [rank for _, rank in sorted(chosen, key=lambda pair: pair[0])], set(comm.members)
    members, remote = [rank for rank in ranks if rank in local], [rank for rank in ranks if rank not in local]
    if color == UNDEFINED or (comm.remote and not remote):
        return None
    return comm.child(context, members, remote)


def _copy(comm: MpiComm, info: MpiInfo | None = None) -> MpiComm:
    copy = MpiComm(comm.next_context(), comm.members, comm.remote, comm.error_handler)
    copy.topology, copy.hints = comm.topology, dict(info.hints if info else {})
    copy_attributes(comm, copy)
    return copy


def _require_subset(group: MpiGroup, comm: MpiComm) -> None:
    inside = set(comm.members).issuperset(group.members)
    require(inside, ErrorClass.GROUP, "the group has ranks that the communicator lacks")


@function
def comm_rank(comm: MpiComm) -> int:
    return comm.rank


@function
def comm_size(comm: MpiComm) -> int:
    return comm.size


@function
def comm_group(comm: MpiComm) -> MpiGroup:
    return MpiGroup(comm.members)


@function
def comm_compare(comm: MpiComm, other: MpiComm) -> int:
    if comm is other:
        return IDENT
    return max(CONGRUENT, likeness(comm.members, other.members), likeness(comm.remote, other.remote))


@function
def comm_dup(comm: MpiComm) -> MpiComm:
    return comm_dup_with_info(comm, None)


@function
def comm_dup_with_info(comm: MpiComm, info: MpiInfo | None) -> MpiComm:
    meet(comm)
    return _copy(comm, info)


@function
def comm_idup(comm: MpiComm) -> tuple[MpiComm, MpiRequest]:
    return comm_idup_with_info(comm, None)


@function
def comm_idup_with_info(comm: MpiComm, info: MpiInfo | None) -> tuple[MpiComm, MpiRequest]:
    return _copy(comm, info), MpiRequest(comm, lambda: barrier(comm), receives=False).start()


@function
def comm_create(comm: MpiComm, group: MpiGroup) -> MpiComm | None:
    _require_subset(group, comm)
    if comm.remote:  # each side has to learn the other's group
        position = group.positions.get(process.world.rank)
        return split(comm, UNDEFINED if position is None else 0, position or 0)
    meet(comm)
    made = comm.child(comm.next_context(), group.members)
    return made_alike(made, "MPI_Comm_create", f"the ranks {list(group.members)}")


@function
def comm_create_group(comm: MpiComm, group: MpiGroup, tag: int) -> MpiComm | None:
    comm.require_one_group()
    _require_subset(group, comm)
    if process.world.rank not in group.positions:
        return None
    made = MpiComm(context_from(comm.context, (tag, group.members)), group.members, (), comm.error_handler)
    meet(made)
    return made


@function
def comm_create_from_group(
    group: MpiGroup, tag: str, info: MpiInfo | None, handler: ErrorHandler
) -> MpiComm | None:
    if process.world.rank not in group.positions:
        return None
    made = MpiComm(context_from(tag, group.members), group.members, (), handler)
    meet(made)
    return made


@function
def comm_split(comm: MpiComm, color: int, key: int) -> MpiComm | None:
    require(color >= 0 or color == UNDEFINED, ErrorClass.ARG, f"the color is {color}")
    return split(comm, color, key)


@function
def comm_split_type(comm: MpiComm, kind: int, key: int, info: MpiInfo | None) -> MpiComm | None:
    known = kind in (_SHARED_MEMORY, UNDEFINED)
    require(known, ErrorClass.UNSUPPORTED_OPERATION, "only MPI_COMM_TYPE_SHARED is emulated")
    return split(comm, UNDEFINED if kind == UNDEFINED else process.world.node, key)


@function
def comm_free(handle: Handles[MpiComm]) -> None:
    comm = MpiComm.to_free(handle[0])
    delete_attributes(comm)
    comm.leave()
    handle[0] = comm.release()
    process.forget_answers()


@function
def comm_disconnect(handle: Handles[MpiComm]) -> None:
    meet(MpiComm.to_free(handle[0]))
    comm_free(handle)


@function
def comm_set_info(comm: MpiComm, info: MpiInfo) -> None:
    comm.hints |= info.hints


@function
def comm_get_info(comm: MpiComm) -> MpiInfo:
    return MpiInfo(comm.hints)


@function
def comm_get_parent() -> MpiComm | None:
    return None
