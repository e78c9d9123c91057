"""A datatype's signature, which both ends of a transfer must share."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from emu.errors import MismatchError
from emu.integrations.mpi import process
from emu.integrations.mpi.buffers import TypedBuffer
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.datatype import Datatype
from emu.mistakes.rule import Mistake
from emu.mistakes.terms import ANY_BYTES, CHARACTERS, Run, Signature, clash

if TYPE_CHECKING:
    from emu.runtime.rank.comm import Comm

_MOST_RUNS = 256
_UNKNOWN = (Run(ANY_BYTES, 1, 1),)
_OWN_NAMES = dict.fromkeys(("MPI_BYTE", "MPI_PACKED"), ANY_BYTES) | {"MPI_CHAR": CHARACTERS}


@lru_cache(maxsize=1024)
def signature(datatype: Datatype) -> Signature:
    """Types that are the same numbers under two names, as MPI_LONG and MPI_INT64_T are, count as one."""
    while len(datatype.parts) == 1:
        datatype = datatype.parts[0][0]
    runs = _runs(datatype) or _UNKNOWN
    return runs if len(runs) > 1 else (runs[0]._replace(nbytes=runs[0].itemsize),)


def _runs(datatype: Datatype) -> Signature | None:
    """None if they are too many."""
    if not datatype.parts:
        if (element := datatype.element) is None or not datatype.size:
            return ()
        number = element.type(0).real.dtype if element.kind == "c" else element
        return (Run(_OWN_NAMES.get(datatype.name, number.name), number.itemsize, datatype.size),)
    runs: list[Run] = []
    for part, count in datatype.parts:
        inner = _runs(part)
        if inner and len(inner) == 1 and count:
            inner, count = (inner[0]._replace(nbytes=inner[0].nbytes * count),), 1
        if inner is None or len(runs) + len(inner) * count > _MOST_RUNS:
            return None
        for run in inner * count:
            joins = runs and runs[-1].name == run.name
            runs.append(run._replace(nbytes=run.nbytes + runs.pop().nbytes) if joins else run)
    return tuple(runs)


def typed(comm: MpiComm, data: TypedBuffer) -> Comm:
    """The communicator's group, for a collective in which all ranks must give this buffer's type."""
    return comm.group.stating(signature(data.datatype)) if data.nbytes else comm.group


def check_both_ends(call: str, given: TypedBuffer, taken: TypedBuffer, must_fill: bool) -> None:
    """For a call that describes both ends of a transfer by itself."""
    if given.datatype is taken.datatype and given.count == taken.count:
        return
    where = f"in its {call} at {process.site(0)}"
    if found := clash(signature(given.datatype), signature(taken.datatype), given.nbytes):
        text = f"moves {found.one} into {found.other} {where}. MPI moves the bytes, and converts nothing."
        process.world.remark(Mistake(text, "Give both the same datatype.", found.is_harmful, MismatchError))
    if must_fill and given.nbytes < taken.nbytes:
        text = f"expects more from each rank {where} than a rank gives."
        process.world.remark(Mistake(text, "Both counts are of one rank's block.", False, MismatchError))
