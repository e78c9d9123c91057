"""What each library's code costs, whichever algorithm it runs. Times are in seconds."""

from math import inf
from typing import NamedTuple

from emu.software.protocols import NCCL, Protocols
from emu.software.transports import NS, US

NONE = "none"


class Habits(NamedTuple):
    """What no key states. These only multiply the keys, so they hold on a calibrated machine too."""

    rendezvous: float = 0.0  # `sync_overhead`: what a long message inside a node costs besides
    unpacking: float = 1.0  # `passes`, to add a message from the same node: it is first copied out
    all_to_all_start: float = 0.0  # `sync_overhead`: to set up the buffers and requests of an all-to-all
    collisions: float = 0.0  # the time that each doubling of the nodes adds to the bytes of an all-to-all
    copy_rate: float = inf  # the most that its code copies, even where the rank is a GPU


class Library(NamedTuple):
    """Those up to `passes` are keys of `[cluster]`."""

    call_overhead: float
    message_overhead: float  # beside the transport's
    handshake: float
    sync_overhead: float
    copy_overhead: float
    link_share: float
    passes: float
    habits: Habits = Habits()
    protocols: Protocols | None = None  # of a library that runs on GPUs
    transport: str | None = None  # the only one that it uses unless it is told otherwise


_MPI = Library(580 * NS, 300 * NS, 6 * US, 620 * NS, 55 * NS, 1, 2, Habits(3.1, 1.27, 8, 0.085))
_GPU = Library(6.6 * US, 900 * NS, 1 * US, 600 * NS, 0, 0.8, 1, protocols=NCCL)

LIBRARIES = {
    "nccl": _GPU,
    "rccl": _GPU,
    "mpich": _MPI,
    "openmpi": _MPI,
    "intelmpi": _MPI,
    "gloo": Library(30 * US, 10 * US, 0, 20 * US, 55 * NS, 1, 3, Habits(copy_rate=10e9), transport="tcp"),
}
MPIS = ("mpich", "openmpi", "intelmpi")
ON_GPUS = ("nccl", "rccl")
