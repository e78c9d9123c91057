"""A window, as one of its ranks sees it."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from hashlib import blake2b
from typing import Any, NamedTuple

from emu.integrations.mpi.communicator import ERRORS_ARE_FATAL, ErrorHandler, MpiComm
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.handles import Known, MpiObject
from emu.integrations.mpi.request import MpiRequest


class Flavor(IntEnum):
    CREATE = 1
    ALLOCATE = 2
    DYNAMIC = 3
    SHARED = 4


class Opened(Enum):
    """The call that began an epoch."""

    FENCE = "MPI_Win_fence"
    START = "MPI_Win_start"
    LOCK = "MPI_Win_lock"
    LOCK_ALL = "MPI_Win_lock_all"


class Piece(NamedTuple):
    """One rank's memory in a window."""

    address: int
    size: int
    unit: int  # of displacements


@dataclass(eq=False)
class Window(MpiObject, null=Known(0x20000000, "mpi_win_null", 0), noun="window", error=ErrorClass.WIN):
    comm: MpiComm  # its own
    flavor: Flavor
    pieces: list[Piece]  # by rank
    fence_table: Any  # that all its ranks map, for fences
    memory: Any = None  # what the library has allocated for it
    hints: dict[str, str] = field(default_factory=dict)
    name: str = ""
    attributes: dict[Any, int] = field(default_factory=dict)
    error_handler: ErrorHandler = ERRORS_ARE_FATAL
    mapped: list[int] = field(default_factory=list)  # where this rank has each piece of a shared one
    attached: dict[int, int] = field(default_factory=dict)  # a dynamic one's sizes, by address

    # As an origin. Each of the collections is by the target's rank.
    epoch: Opened | None = None
    reachable: set[int] = field(default_factory=set)  # under MPI_Win_start and MPI_Win_lock
    unposted: set[int] = field(default_factory=set)  # of those, the ones not yet heard to have posted
    locked: set[int] = field(default_factory=set)  # where it holds a lock that it asked for
    locked_alone: set[int] = field(default_factory=set)  # where its lock is exclusive, asked for or not
    locks_on_use: bool = False
    under_way: defaultdict[int, list[MpiRequest]] = field(default_factory=lambda: defaultdict(list))
    unconfirmed: set[int] = field(default_factory=set)  # they may not have served all that they were sent
    sent: Counter[int] = field(default_factory=Counter)  # outside fences
    fenced: Counter[int] = field(default_factory=Counter)  # sent since the last fence
    fences: int = 0

    # As a target. Each of the collections is by the origin's rank.
    exposure: list[MpiRequest] | None = None  # after MPI_Win_post: the waits for each origin's end
    served: Counter[int] = field(default_factory=Counter)
    owed: Counter[int] = field(default_factory=Counter)  # how many it has sent, as MPI_Win_complete said
    holders: dict[int, bool] = field(default_factory=dict)  # of the lock: whether each has it alone
    queue: deque[tuple[int, bool, int]] = field(default_factory=deque)  # origin, alone, and the reply's tag

    def __post_init__(self) -> None:
        self.key = blake2b(repr((self.comm.context, self.comm.members)).encode(), digest_size=6).digest()
        self.own = self.pieces[self.comm.rank]
