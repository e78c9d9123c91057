"""Holds a buffer against the variable that it lies in, by the debugging data of a C or C++ program.

That data is slow to read, so only a strict run does. It describes locals and statics, and not the heap.
"""

from __future__ import annotations

import ctypes
from contextlib import suppress
from ctypes import CFUNCTYPE, c_int, c_ulong, c_void_p
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from emu.integrations.mpi import process
from emu.integrations.mpi.buffers import TypedBuffer
from emu.integrations.mpi.checks.types import signature
from emu.integrations.mpi.datatype import Datatype
from emu.mistakes.rule import Mistake
from emu.mistakes.terms import ANY_BYTES, CHARACTERS

if TYPE_CHECKING:
    from emu.integrations.mpi.doors.declarations import Variable

_Visitor = CFUNCTYPE(c_int, c_void_p, c_void_p)
_GO_ON, _STOP = 0, 4


def are_known() -> bool:
    return process.is_compiled and process.context.strict


def check(call: str, data: TypedBuffer) -> None:
    """A derived datatype may rightly span several variables."""
    if data.datatype.predefined and data.nbytes:
        _check(call, process.caller, data.address, data.count, data.datatype)


@lru_cache(maxsize=4096)
def _check(call: str, caller: int, address: int, count: int, datatype: Datatype) -> None:
    found = None
    with suppress(Exception):  # odd debugging data must not end a program that runs
        found = _variable_at(address, caller)
    if not found:
        return
    variable, offset = found
    reach, (run, *others) = offset + TypedBuffer(0, count, datatype).bounds()[1], signature(datatype)
    if reach > variable.size:
        text = f"{reach:,} bytes of the variable {variable.name}, which has only {variable.size:,}."
        cure = "Check the count and the datatype."
    elif variable.element and not others and run.name not in (variable.element, ANY_BYTES, CHARACTERS):
        text = f"the variable {variable.name}, which holds {variable.element}, as {datatype.name}."
        cure = "Give the datatype that matches its declaration."
    else:
        return
    process.world.remark(Mistake(f"gives its {call} at {process.site(0)} {text}", cure, False))


def _variable_at(address: int, caller: int) -> tuple[Variable, int] | None:
    """With the address's offset in it."""
    from emu.integrations.mpi.doors import declarations, sites

    frame = _frame_around(address)
    code = frame[0] if frame else caller
    file, place = sites.file_of(code)
    if not file:
        return None
    for variable in declarations.variables_at(file, place):
        if variable.base is declarations.Base.FILE:
            start = variable.offset + code - 1 - place
        elif frame:
            start = variable.offset + (frame[1] if variable.base is declarations.Base.FRAME else frame[2])
        else:
            continue
        if start <= address < start + variable.size:
            return variable, address - start
    return None


@cache
def _unwinder() -> Any:
    library = ctypes.CDLL("libgcc_s.so.1")
    for name, more in (("GetIP", []), ("GetCFA", []), ("GetGR", [c_int])):
        function = getattr(library, f"_Unwind_{name}")
        function.argtypes, function.restype = [c_void_p, *more], c_ulong
    return library


def _frame_around(address: int) -> tuple[int, int, int] | None:
    """Of this thread's stack: where its code stands, the address above it, and its frame pointer."""
    from emu.integrations.mpi.doors.declarations import FRAME_POINTER

    unwinder, below, found = _unwinder(), list[tuple[int, int]](), list[tuple[int, int, int]]()

    def visit(context: int, _: int) -> int:
        if (bottom := unwinder._Unwind_GetCFA(context)) > address:
            found.extend((code, bottom, pointer) for code, pointer in below[-1:])
            return _STOP
        below.append((unwinder._Unwind_GetIP(context), unwinder._Unwind_GetGR(context, FRAME_POINTER)))
        return _GO_ON

    unwinder._Unwind_Backtrace(_Visitor(visit), None)
    return found[0] if found else None
