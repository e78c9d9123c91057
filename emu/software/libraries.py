"""What each library's code costs, whichever algorithm it runs. Times are in seconds.

benchmarks/published_fit.py lists those that are fitted to published machines, and where each fit starts.
"""

from math import inf
from typing import NamedTuple

from emu.software.cores import HOST_CORE
from emu.software.protocols import NCCL, Protocols
from emu.software.transports import NS, US

NONE = "none"
AMPERE = 170e9, 320e9  # a GPU whose links carry this many bytes a second is taken for that generation


class Habits(NamedTuple):
    """What no key states. These only multiply the keys, so they hold on a calibrated machine too."""

    rendezvous: float = 0.0  # `sync_overhead`: what a long message inside a node costs besides
    unpacking: float = 1.0  # `passes`, to add a message from the same node: it is first copied out
    blocks_start: float = 0.0  # `sync_overhead`: to lay out a call's blocks. An all-to-all has two sets.
    collisions: float = 0.0  # the time that each doubling of the nodes adds to the bytes of an all-to-all
    on_ampere: float = 1.0  # the library's `call_overhead` and `sync_overhead`, for that GPU's slower clock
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


# The published runs tell the MPIs apart by their algorithms, but not by their costs.
_MPI = Library(
    call_overhead=505 * NS,
    message_overhead=315 * NS,
    handshake=5.9 * US,
    sync_overhead=620 * NS,
    copy_overhead=48 * NS,
    link_share=1,
    passes=1.6,
    habits=Habits(rendezvous=2.9, unpacking=1.5, blocks_start=5.4, collisions=0.22),
)
# The fit starts from NCCL's src/graph/tuning.cc. An H100 runs at 1,980 MHz, and an A100 at 1,410.
_NCCL = Library(
    call_overhead=4.2 * US,
    message_overhead=800 * NS,
    handshake=820 * NS,
    sync_overhead=930 * NS,
    copy_overhead=0,
    link_share=0.75,
    passes=1,
    habits=Habits(on_ampere=1980 / 1410),
    protocols=NCCL,
)
# Not fitted: tuning_model_5 of RCCL's src/graph/tuning.cc, and its 48 GB/s for a link of 64.
_RCCL = _NCCL._replace(
    call_overhead=12 * US, handshake=2.2 * US, sync_overhead=800 * NS, link_share=48 / 64, habits=Habits()
)
# A call is handed to a thread, and every message crosses a socket, inside a node too. Measured on one host by
# benchmarks/library_costs.py, except `message_overhead`, which is an estimate.
_GLOO = Library(
    call_overhead=35 * US,
    message_overhead=10 * US,
    handshake=0,
    sync_overhead=41 * US,
    copy_overhead=_MPI.copy_overhead,
    link_share=1,
    passes=1,
    habits=Habits(copy_rate=HOST_CORE),
    transport="tcp",
)

LIBRARIES = {"nccl": _NCCL, "rccl": _RCCL, "mpich": _MPI, "openmpi": _MPI, "intelmpi": _MPI, "gloo": _GLOO}
MPIS = ("mpich", "openmpi", "intelmpi")
ON_GPUS = ("nccl", "rccl")
