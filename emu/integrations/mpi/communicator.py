"""A communicator, and the group of `comm` that carries its calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from hashlib import sha256
from itertools import count
from typing import TYPE_CHECKING, Any, Self

from emu.integrations.mpi import process
from emu.integrations.mpi.constants import PROC_NULL, ROOT, ErrorClass
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.handles import Known, MpiObject
from emu.integrations.mpi.signatures import (
    Callback,
)

if TYPE_CHECKING:
    from emu.runtime.rank.comm import Comm


class ErrorHandler(
    MpiObject, null=Known(0x14000000, "mpi_errhandler_null", 0), noun="error handler", error=ErrorClass.ARG
):
    def __init__(self, callback: Callback | None = None) -> None:
        self.callback = callback


ERRORS_ARE_FATAL = ErrorHandler().predefine(Known(0x54000000, "mpi_errors_are_fatal", 1))
ERRORS_RETURN = ErrorHandler().predefine(Known(0x54000001, "mpi_errors_return", 2))
ERRORS_ABORT = ErrorHandler().predefine(Known(0x54000003, "mpi_errors_abort", 3))
WORLD, SELF = Known(0x44000000, "mpi_comm_world", 0), Known(0x44000001, "mpi_comm_self", 1)
PREDEFINED_COMMS: dict[Known, MpiComm] = {}


class MpiComm(
    MpiObject, null=Known(0x04000000, "mpi_comm_null", 2), noun="communicator", error=ErrorClass.COMM
):
    """`members` and `remote` are ranks of the cluster. Only an intercommunicator has a remote group.

    All its ranks know it by the same `context`, which they work out from how it was made.
    """

    def __init__(
        self,
        context: str,
        members: Sequence[int],
        remote: Sequence[int] = (),
        error_handler: ErrorHandler = ERRORS_ARE_FATAL,
    ) -> None:
        self.context, self.members, self.remote = context, tuple(members), tuple(remote)
        self.rank, self.size = self.members.index(process.world.rank), len(members)
        self.peers = len(remote or members)  # how many ranks its messages can go to
        # An intercommunicator's group is both sides, with the side that has the lower leader first.
        self.comes_first = not remote or members[0] < remote[0]
        self._ranks = self.members + self.remote if self.comes_first else self.remote + self.members
        self.first_peer = self.size if remote and self.comes_first else 0
        self.name, self.error_handler = "", error_handler
        self.attributes: dict[Any, int] = {}
        self.hints: dict[str, str] = {}
        self.topology: Any = None
        self.requests: set[MpiObject] = set()  # those that may still use its group
        self._children = count(1)
        self._own_tags = count(-2, -1)

    @classmethod
    def of(cls, handle: int) -> Self:
        if process.running and (found := cls.table.get(handle)):
            return found
        require(process.initialized, ErrorClass.OTHER, "MPI_Init has not been called")
        require(process.running, ErrorClass.OTHER, "MPI_Finalize has been called")
        return super().of(handle)

    @property
    def group(self) -> Comm:
        return process.group(self.context, self._ranks)

    def leave(self) -> None:
        if not self.requests:  # else at the end of the job
            process.leave(self.context, self._ranks)

    def next_context(self) -> str:
        """For the next communicator that all its ranks make from it."""
        return f"{self.context}.{next(self._children)}"

    def child(self, context: str, members: Sequence[int], remote: Sequence[int] = ()) -> MpiComm | None:
        """None if this rank is not a member."""
        if process.world.rank not in members:
            return None
        return MpiComm(context, members, remote, self.error_handler)

    def own_tag(self) -> int:
        """A tag for the messages of one collective. It is negative, so the program cannot match it."""
        return next(self._own_tags)

    def peer(self, rank: int, error_class: ErrorClass = ErrorClass.RANK) -> int:
        """The number in `group` of a rank that this one can send to."""
        if not 0 <= rank < self.peers:
            raise MpiError(error_class, f"there is no rank {rank} in a communicator of {self.peers}")
        return self.first_peer + rank

    def is_root(self, root: int) -> bool:
        if self.remote and root in (ROOT, PROC_NULL):
            return root == ROOT
        return self.peer(root, ErrorClass.ROOT) == self.rank and not self.remote

    def require_one_group(self) -> None:
        require(not self.remote, ErrorClass.COMM, "it does not take an intercommunicator")


_made: Counter[Hashable] = Counter()


def context_from(label: str, agreed: Hashable) -> str:
    """For a communicator that is not made by all ranks of one parent. They all know `agreed`."""
    _made[label, agreed] += 1
    return f"{label}.{sha256(repr((agreed, _made[label, agreed])).encode()).hexdigest()[:10]}"


def predefine_communicators() -> None:
    world = process.world
    for known, name, members in (
        (WORLD, "MPI_COMM_WORLD", range(world.size)),
        (SELF, "MPI_COMM_SELF", [world.rank]),
    ):
        if known not in PREDEFINED_COMMS:
            PREDEFINED_COMMS[known] = MpiComm(name, members).predefine(known)
            PREDEFINED_COMMS[known].name = name
