"""Error handlers, and error codes with their classes and messages."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_long
from typing import Any

from emu.integrations.mpi import process
from emu.integrations.mpi.communicator import ERRORS_RETURN, PREDEFINED_COMMS, WORLD, ErrorHandler, MpiComm
from emu.integrations.mpi.constants import MAX_ERROR_STRING, ErrorClass
from emu.integrations.mpi.errors import MpiError, known_codes, require
from emu.integrations.mpi.signatures import (
    Callback,
    Handles,
    Text,
    function,
    named,
    shortened,
)

_Callback = CFUNCTYPE(None, POINTER(c_long), POINTER(c_int))
_LAST_OWN_CODE = 0x3FFFFFFF  # the program's own come after it


def notify(owner: Any, code: int) -> int:
    """Tell the handler of a communicator, a window or a file, or else the world's. Return the code."""
    owner = owner or PREDEFINED_COMMS[WORLD]
    if callback := owner.error_handler.callback:
        _Callback(callback.address)(c_long(callback.handle_of(owner)), c_int(code))
    elif owner.error_handler is not ERRORS_RETURN or not process.running:  # then mpi4py shows no message
        message = known_codes[code][1] if code in known_codes else f"code {code}"
        process.abort(f"had a fatal MPI error ({message})")
    return code


def call_back(callback: Callback, what: str, given: Sequence[Any], results: Sequence[Any] = ()) -> None:
    """Call a function of the program's with these C values, and raise the error that it returns."""
    code = c_int()
    if callback.in_fortran:
        CFUNCTYPE(None)(callback.address)(*map(byref, [*given, *results, code]))
    else:
        code.value = CFUNCTYPE(c_int)(callback.address)(*given, *map(byref, results))
    if code:
        error_class = known_codes.get(code.value, (ErrorClass.OTHER,))[0]
        known = ErrorClass(error_class) if error_class in set(ErrorClass) else ErrorClass.OTHER
        raise MpiError(known, f"{what} failed")


def last_used_code() -> int:
    return max(_LAST_OWN_CODE, *known_codes)


def _known(code: int) -> tuple[int, str]:
    require(code in known_codes or 0 < code <= _LAST_OWN_CODE, ErrorClass.ARG, f"{code} is not an error code")
    return known_codes.get(code, (ErrorClass.UNKNOWN, "an unknown error"))


@named(*(f"MPI_{kind}_create_errhandler" for kind in ("Comm", "Win", "File")), "MPI_Errhandler_create")
def _create(callback: Callback) -> ErrorHandler:
    return ErrorHandler(callback)


@named("MPI_Errhandler_set")
@function
def comm_set_errhandler(comm: MpiComm, handler: ErrorHandler) -> None:
    comm.error_handler = handler


@named("MPI_Errhandler_get")
@function
def comm_get_errhandler(comm: MpiComm) -> ErrorHandler:
    return comm.error_handler


@function
def comm_call_errhandler(comm: MpiComm, code: int) -> None:
    notify(comm, code)


@function
def errhandler_free(handle: Handles[ErrorHandler]) -> None:
    handle[0] = ErrorHandler.of(handle[0]).release()


@function
def error_class(code: int) -> int:
    return _known(code)[0]


@function
def error_string(code: int) -> Text:
    return shortened(_known(code)[1], MAX_ERROR_STRING)


@function
def add_error_class() -> int:
    return add_error_code(last_used_code() + 1)


@function
def add_error_code(error_class: int) -> int:
    code = last_used_code() + 1
    known_codes[code] = (error_class, "")
    return code


@function
def add_error_string(code: int, message: str) -> None:
    require(code > _LAST_OWN_CODE, ErrorClass.ARG, "a predefined error keeps its message")
    known_codes[code] = (_known(code)[0], message)
