"""Connects the doors to the chapters, and turns what they raise into MPI's error codes."""

from __future__ import annotations

import ctypes
import pkgutil
import traceback
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emu.errors import EmuError, MismatchError
from emu.integrations.mpi import chapters, process
from emu.integrations.mpi.chapters import environment, error_handling, missing
from emu.integrations.mpi.communicator import SELF, WORLD, predefine_communicators
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.doors import bindings, building
from emu.integrations.mpi.errors import MpiError
from emu.integrations.mpi.handles import KNOWN, settle_known_handles
from emu.integrations.mpi.signatures import FUNCTIONS
from emu.integrations.mpi.windows import polling, target

if TYPE_CHECKING:
    from emu.runtime.rank.host import RankContext

for _chapter in pkgutil.iter_modules(chapters.__path__, f"{chapters.__name__}."):
    import_module(_chapter.name)

# What MPICH's mpi_f08 expects of its library, beside the functions
_F08_VARIABLES = [
    f"MPIR_F08_MPI_{name}" for name in ("BOTTOM", "IN_PLACE", "STATUS_IGNORE_OBJ", "STATUSES_IGNORE_OBJ")
]
_QUESTIONS = {  # The doors keep their answers. Each has a place there, and the size of an answer.
    "MPI_Comm_rank": (0, 4),
    "MPI_Comm_size": (1, 4),
    "MPI_Comm_test_inter": (2, 4),
    "MPI_Type_size": (3, 4),
    "MPI_Type_size_x": (4, 8),
    "MPI_Type_get_extent": (5, 8),
    "MPI_Type_get_extent_x": (6, 8),
}
_entries: list[bindings.Entry] = []  # the doors hold no references of their own


class _Slot(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("run", ctypes.c_void_p),
        ("count", ctypes.c_int),
        ("ints", ctypes.c_uint),
        ("question", ctypes.c_int),
        ("answer_size", ctypes.c_int),
    ]


@cache
def doors() -> Path:
    """Raises ImportError if they cannot be built."""
    handles = {f"ompi_{known.symbol}" for known in (WORLD, SELF, *(row[-1] for row in KNOWN)) if known.symbol}
    in_fortran = {symbol for rows in bindings.FORTRAN_ADDRESSES.values() for symbol, _, _ in rows}
    return building.doors(FUNCTIONS, sorted({*handles, *in_fortran, *_F08_VARIABLES} - {"mpipriv1_"}))


def variable(c_type: Any, name: str) -> Any:
    """One of the doors' own."""
    return c_type.in_dll(ctypes.pythonapi, name)


def connect() -> None:
    """Once the doors are loaded."""
    variable(ctypes.c_void_p, "emu_fill_slot").value = id(_fill_slot)
    ctypes.pythonapi.emu_prepare()


def begin(context: RankContext) -> None:
    process.begin(context)
    predefine_communicators()
    settle_known_handles(bindings.address_of)
    variable(ctypes.c_int, "emu_is_measured").value = context.measured
    reading = ctypes.PYFUNCTYPE(ctypes.c_double)
    process.world.left_by(*(reading((name, ctypes.pythonapi)) for name in ("emu_left", "emu_main_left")))
    target.listen(anew=True)
    polling.resume(True)


def end() -> None:
    with process.world.untimed():
        environment.wind_up()


def _fill_slot(address: int) -> int:
    slot = _Slot.from_address(address)
    name = slot.name.decode()
    entry = bindings.entry(name, _report) or bindings.Entry(partial(_refuse, name), 0, 0)
    _entries.append(entry)
    slot.count, slot.ints, slot.run = entry.count, entry.ints, id(entry.run)
    slot.question, slot.answer_size = _QUESTIONS.get(name, (0, 0))
    return 0


def _refuse(name: str, left: float, entered: float, caller: int) -> Any:
    process.caller = caller
    missing.refuse(name)


def _report(error: BaseException, function: str, owner: Any) -> int:
    if isinstance(error, ValueError) and "NULL pointer" in str(error):
        error = MpiError(ErrorClass.ARG, "an argument is a null pointer")
    if isinstance(error, MpiError):
        return error_handling.notify(owner or error.owner, error.code(function))
    if isinstance(error, EmuError):  # the job has failed, and has its own report
        error_class = ErrorClass.NOT_SAME if error.kind == MismatchError.kind else ErrorClass.OTHER
        code = MpiError(error_class, str(error)).code(function)
        return error_handling.notify(owner, code) if process.is_compiled else code
    error_class = ErrorClass.NO_MEM if isinstance(error, MemoryError) else ErrorClass.INTERN
    traceback.print_exception(error)
    return error_handling.notify(owner, MpiError(error_class, repr(error)).code(function))
