"""What each real library allows. The program's own library is the judge of its mistakes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

_KIB = 1024


class Allowed(NamedTuple):
    title: str
    # A send of more bytes than these waits for its receive. With -1, even an empty one does.
    eager_to_itself: int = -1
    eager_in_node: int = -1
    eager_between_nodes: int = -1
    in_order: bool = False  # it runs a rank's collectives, and its messages with one peer, one at a time
    refuses_aliased: Mapping[str, int] = {}  # calls whose buffers may not be one, above so many elements
    needs_finalize: bool = False
    passive_targets: bool = False  # a window is reached while its rank computes, if the hardware allows


# Measured with MPICH 4.0.2 and Open MPI 4.1.4. Between nodes, both have Open MPI's limit for TCP.
MPICH = Allowed(
    "MPICH",
    8191,
    8255,
    64 * _KIB,
    refuses_aliased=dict.fromkeys(
        ("allreduce", "reduce", "reduce_scatter", "reduce_scatter_block", "scan", "exscan"), 0
    )
    | {name + end: 0 for name in ("allgather", "gather", "scatter", "alltoall") for end in ("", "v")},
)
OPEN_MPI = Allowed(
    "Open MPI",
    968,
    4040,
    64 * _KIB,
    refuses_aliased={"allreduce": 1, "reduce": 0},
    needs_finalize=True,
    passive_targets=True,
)
GLOO = Allowed("Gloo")
NCCL = Allowed("NCCL", in_order=True)
IN_ORDER = frozenset({"nccl"})


def judges(machines_library: str, eager_limit: int | None = None) -> dict[str | None, Allowed]:
    """By the name that a group asks for. `comm` names none, and has only its own rules."""
    table = {"mpich": MPICH, "openmpi": OPEN_MPI, "gloo": GLOO, "nccl": NCCL}
    table["mpi"] = OPEN_MPI if machines_library == "openmpi" else MPICH  # Intel's and Cray's come from MPICH
    limits = dict.fromkeys(("eager_to_itself", "eager_in_node", "eager_between_nodes"), eager_limit)
    return {name: each if eager_limit is None else each._replace(**limits) for name, each in table.items()}
