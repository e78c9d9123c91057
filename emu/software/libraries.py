"""What each library's code costs, whichever algorithm it runs. Times are in seconds."""

from math import inf
from typing import NamedTuple

from emu.software.protocols import NCCL, Protocols
from emu.software.transports import NS, US

NONE = "none"


class Library(NamedTuple):
    """Those up to `passes` are keys of `[cluster]`."""

    call_overhead: float
    message_overhead: float  # beside the transport's
    handshake: float
    sync_overhead: float
    copy_overhead: float
    link_share: float
    passes: float
    protocols: Protocols | None = None  # of a library that runs on GPUs
    transport: str | None = None  # the only one that it uses unless it is told otherwise
    copy_rate: float = inf  # the most that its code copies, even where the rank is a GPU


_MPI = Library(200 * NS, 250 * NS, 5 * US, 500 * NS, 30 * NS, 1, 1.5)
_GPU = Library(6.6 * US, 900 * NS, 1 * US, 600 * NS, 0, 0.8, 1, NCCL)

LIBRARIES = {
    "nccl": _GPU,
    "rccl": _GPU,
    "mpich": _MPI,
    "openmpi": _MPI,
    "intelmpi": _MPI,
    "gloo": Library(30 * US, 10 * US, 0, 20 * US, 30 * NS, 1, 3, transport="tcp", copy_rate=10e9),
}
MPIS = ("mpich", "openmpi", "intelmpi")
ON_GPUS = ("nccl", "rccl")
