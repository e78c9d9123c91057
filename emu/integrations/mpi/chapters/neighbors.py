"""Collectives between the neighbours of a topology. Each block is one message."""

from __future__ import annotations

from typing import Annotated

from emu.integrations.mpi.buffers import Data, TypedBuffer, even_blocks, mixed_blocks, uneven_blocks
from emu.integrations.mpi.by_messages import move
from emu.integrations.mpi.chapters.topologies import GridTopology
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.request import Steps, collective
from emu.integrations.mpi.signatures import (
    Argument,
)


def _sources(comm: MpiComm) -> list[int]:
    require(comm.topology, ErrorClass.TOPOLOGY, "the communicator has no topology")
    return comm.topology.sources(comm.rank)


def _targets(comm: MpiComm) -> list[int]:
    require(comm.topology, ErrorClass.TOPOLOGY, "the communicator has no topology")
    return comm.topology.targets(comm.rank)


EvenIn = Annotated[list[TypedBuffer], even_blocks(lambda comm: len(_sources(comm)))]
EvenOut = Annotated[list[TypedBuffer], even_blocks(lambda comm: len(_targets(comm)))]
UnevenIn = Annotated[list[TypedBuffer], uneven_blocks(lambda comm: len(_sources(comm)))]
UnevenOut = Annotated[list[TypedBuffer], uneven_blocks(lambda comm: len(_targets(comm)))]
MixedIn = Annotated[list[TypedBuffer], mixed_blocks(lambda comm: len(_sources(comm)), Argument.LONG)]
MixedOut = Annotated[list[TypedBuffer], mixed_blocks(lambda comm: len(_targets(comm)), Argument.LONG)]


@collective
def neighbor_alltoall(sent: EvenOut, received: EvenIn, comm: MpiComm) -> Steps:
    targets, sources = _targets(comm), _sources(comm)
    whole = len(sent) == len(targets) and len(received) == len(sources)
    require(whole, ErrorClass.BUFFER, "MPI_IN_PLACE is not allowed here")
    outgoing = list(zip(targets, sent, strict=True))
    if isinstance(comm.topology, GridTopology):
        # In a ring of one or two ranks both neighbours are the same. What goes up must arrive from below.
        outgoing = [outgoing[n ^ 1] for n in range(len(outgoing))]
    return move(comm, outgoing, zip(sources, received, strict=True))


@collective
def neighbor_alltoallv(sent: UnevenOut, received: UnevenIn, comm: MpiComm) -> Steps:
    return neighbor_alltoall(sent, received, comm)


@collective
def neighbor_alltoallw(sent: MixedOut, received: MixedIn, comm: MpiComm) -> Steps:
    return neighbor_alltoall(sent, received, comm)


@collective
def neighbor_allgather(sent: Data, received: EvenIn, comm: MpiComm) -> Steps:
    return neighbor_alltoall([sent] * len(_targets(comm)), received, comm)


@collective
def neighbor_allgatherv(sent: Data, received: UnevenIn, comm: MpiComm) -> Steps:
    return neighbor_allgather(sent, received, comm)
