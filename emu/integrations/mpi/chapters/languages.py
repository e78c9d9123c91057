"""Handles and statuses that pass between C and Fortran, Fortran's kinds of number, and MPI-1's datatypes."""

from __future__ import annotations

import ctypes
from dataclasses import replace
from functools import cache, partial
from typing import Annotated

from emu.integrations.mpi.chapters import datatypes
from emu.integrations.mpi.chapters.groups import MpiGroup
from emu.integrations.mpi.chapters.infos import MpiInfo
from emu.integrations.mpi.chapters.messages import MatchedMessage
from emu.integrations.mpi.communicator import ErrorHandler, MpiComm
from emu.integrations.mpi.constants import UNDEFINED, Combiner, ErrorClass
from emu.integrations.mpi.datatype import Construction, Datatype
from emu.integrations.mpi.errors import MpiError
from emu.integrations.mpi.file import MpiFile
from emu.integrations.mpi.handles import MpiObject
from emu.integrations.mpi.operation import MpiOperation
from emu.integrations.mpi.predefined import PREDEFINED
from emu.integrations.mpi.request import MpiRequest
from emu.integrations.mpi.signatures import (
    FUNCTIONS,
    Address,
    CValue,
    Handles,
    Ints,
    MpiFunction,
    OldLong,
    OldLongs,
    function,
    named,
)
from emu.integrations.mpi.status import STATUS_SIZE
from emu.integrations.mpi.windows.window import Window

_REALS = {4: (6, 37), 8: (15, 307), 16: (33, 4931)}  # by size: digits, and the exponent's range
_INTEGERS = {1: 2, 2: 4, 4: 9, 8: 18}


def _offer_conversions(prefix: str, kind: type[MpiObject]) -> None:
    in_c = Annotated[int, CValue((kind,))]
    for end, given, table in (("c2f", in_c, kind.to_fortran), ("f2c", int, kind.from_fortran)):
        convert = partial(lambda table, handle: table.get(handle, handle), table)
        FUNCTIONS[f"MPI_{prefix}_{end}"] = partial(MpiFunction, convert, {"handle": given}, int, True)


for _prefix, _kind in {
    **{"Comm": MpiComm, "Type": Datatype, "Group": MpiGroup, "Info": MpiInfo, "Op": MpiOperation},
    **{"Win": Window, "File": MpiFile},
    **{"Request": MpiRequest, "Message": MatchedMessage, "Errhandler": ErrorHandler},
}.items():
    _offer_conversions(_prefix, _kind)


@named(*(f"MPI_Status_{way}" for way in ("c2f", "f2c", "c2f08", "f082c")))
def _copy_status(source: Address, target: Address) -> None:
    ctypes.memmove(target, source, STATUS_SIZE)


@cache
def _of_kind(name: str, combiner: Combiner, *integers: int) -> Datatype:
    if name not in PREDEFINED:
        raise MpiError(ErrorClass.ARG, "no kind of number has that precision and range")
    made = replace(PREDEFINED[name], construction=Construction(combiner, integers))
    made.committed = True
    made.give()  # it is never freed
    return made


def _real_size(digits: int, exponent: int) -> int:
    fitting = (size for size, (most, largest) in _REALS.items() if digits <= most and exponent <= largest)
    return next(fitting, 0) if (digits, exponent) != (UNDEFINED, UNDEFINED) else 0


@function
def type_create_f90_real(digits: int, exponent: int) -> Datatype:
    return _of_kind(f"REAL{_real_size(digits, exponent)}", Combiner.F90_REAL, digits, exponent)


@function
def type_create_f90_complex(digits: int, exponent: int) -> Datatype:
    return _of_kind(f"COMPLEX{2 * _real_size(digits, exponent)}", Combiner.F90_COMPLEX, digits, exponent)


@function
def type_create_f90_integer(digits: int) -> Datatype:
    size = next((size for size, most in _INTEGERS.items() if digits <= most), 0)
    return _of_kind(f"INTEGER{size}", Combiner.F90_INTEGER, digits)


@function
def address(location: Address) -> OldLong:
    return location


@function
def type_extent(datatype: Datatype) -> OldLong:
    return datatype.extent


@function
def type_lb(datatype: Datatype) -> OldLong:
    return datatype.lower


@function
def type_ub(datatype: Datatype) -> OldLong:
    return datatype.upper


@function
def type_hvector(count: int, length: int, stride: OldLong, old: Datatype) -> Datatype:
    return datatypes.type_create_hvector(count, length, stride, old)


@function
def type_hindexed(count: int, lengths: Ints, starts: OldLongs, old: Datatype) -> Datatype:
    return datatypes.type_create_hindexed(count, lengths, starts, old)


@function
def type_struct(count: int, lengths: Ints, starts: OldLongs, handles: Handles[Datatype]) -> Datatype:
    return datatypes.type_create_struct(count, lengths, starts, handles)
