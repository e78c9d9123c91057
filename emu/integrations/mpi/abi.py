"""The binary interface that this process's program was built for.

A process serves only one. It is chosen before the chapters are imported, so their constants are the program's
own, and no call has anything to translate.
"""

from __future__ import annotations

from typing import TypeVar

MPICH, OPEN_MPI = "mpich", "openmpi"
TITLES = {MPICH: "MPICH", OPEN_MPI: "Open MPI"}
Value = TypeVar("Value")

chosen = MPICH
asked = "mpi"  # the library whose algorithms and costs the program gets; this is the machine's own MPI


def either(mpich: Value, open_mpi: Value) -> Value:
    return mpich if chosen == MPICH else open_mpi
