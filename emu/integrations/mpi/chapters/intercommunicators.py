"""Communicators between two groups, which mpi4py.futures is built on."""

from __future__ import annotations

import json
from typing import Annotated

import numpy as np

from emu.integrations.mpi.chapters.communicators import meet
from emu.integrations.mpi.chapters.groups import MpiGroup
from emu.integrations.mpi.communicator import ErrorHandler, MpiComm, context_from
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.request import result_of
from emu.integrations.mpi.signatures import (
    CValue,
    Ignored,
    function,
)

_LEADERS = -(2**62)  # the leaders' tags start here, apart from the program's and the collectives'
_Bridge = Annotated[int, CValue((MpiComm,))]  # a handle that only the leaders need to give


def _remote(comm: MpiComm) -> tuple[int, ...]:
    require(comm.remote, ErrorClass.COMM, "it takes only an intercommunicator")
    return comm.remote


@function
def comm_test_inter(comm: MpiComm) -> bool:
    return bool(comm.remote)


@function
def comm_remote_size(comm: MpiComm) -> int:
    return len(_remote(comm))


@function
def comm_remote_group(comm: MpiComm) -> MpiGroup:
    return MpiGroup(_remote(comm))


@function
def intercomm_create(
    comm: MpiComm, leader: int, bridge_handle: _Bridge, other_leader: int, tag: int
) -> MpiComm:
    comm.require_one_group()
    context, news = comm.next_context(), np.empty(0, np.uint8)
    if (
        comm.peer(leader) == comm.rank
    ):  # the leaders tell each other of their groups, and then their own groups
        bridge = MpiComm.of(bridge_handle)
        ours, other = (
            np.frombuffer(json.dumps([context, comm.members]).encode(), np.uint8),
            bridge.peer(other_leader),
        )
        bridge.group.send(ours, other, _LEADERS + tag, synchronous=False)
        news = result_of(bridge, bridge.group.receive(other, _LEADERS + tag, wait=False))
    (length,) = result_of(comm, comm.group.broadcast(np.array([len(news)]), leader, wait=False))
    news = result_of(comm, comm.group.broadcast(np.resize(news, length), leader, wait=False))
    other_context, remote = json.loads(news.tobytes())
    require(set(remote).isdisjoint(comm.members), ErrorClass.COMM, "the two groups have a rank in common")
    sides = tuple(sorted([(context, comm.members), (other_context, tuple(remote))]))
    return MpiComm(context_from("intercommunicator", sides), comm.members, remote, comm.error_handler)


@function
def intercomm_create_from_groups(
    ours: MpiGroup,
    leader: int,
    theirs: MpiGroup,
    other_leader: int,
    tag: str,
    info: Ignored,
    handler: ErrorHandler,
) -> MpiComm | None:
    if not (ours.members and theirs.members):
        return None
    require(
        set(ours.members).isdisjoint(theirs.members), ErrorClass.GROUP, "the two groups have a rank in common"
    )
    sides = tuple(sorted([tuple(ours.members), tuple(theirs.members)]))
    made = MpiComm(context_from(tag, sides), ours.members, theirs.members, handler)
    meet(made)
    return made


@function
def intercomm_merge(comm: MpiComm, high: bool) -> MpiComm:
    _remote(comm)
    highs = result_of(comm, comm.group.all_gather(np.array(high, np.uint8), wait=False))
    members = [comm.group.ranks[position] for position in np.argsort(highs, kind="stable")]
    return MpiComm(comm.next_context(), members, (), comm.error_handler)
