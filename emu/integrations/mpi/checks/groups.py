"""Communicators that each rank makes from its own arguments, which no message carries."""

from __future__ import annotations

from emu.integrations.mpi import process
from emu.integrations.mpi.communicator import MpiComm
from emu.mistakes.rule import Claim

_CURE = "All the ranks of the new communicator must give the same."


def made_alike(made: MpiComm | None, call: str, argument: str) -> MpiComm | None:
    """One call may make several, which share a context and no rank. So its first rank names each."""
    if made:
        process.world.remark(Claim((made.context, min(made.members)), call, argument, process.site(0), _CURE))
    return made
