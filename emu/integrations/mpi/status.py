"""MPI_Status, which each binary interface lays out in its own way. Fortran's is the same as C's."""

from __future__ import annotations

from struct import Struct
from typing import Annotated, NamedTuple

from emu.integrations.mpi.abi import either
from emu.integrations.mpi.buffers import MEMORY
from emu.integrations.mpi.constants import ANY_SOURCE, ANY_TAG, STATUS_IGNORE, ErrorClass
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.signatures import Argument, CValue

STATUS_SIZE, _ENVELOPE_AT, _ERROR_AT = either((20, 8, 16), (24, 0, 8))
_ENVELOPE, _ERROR = Struct("ii"), Struct("i")
# MPICH has the length's low bits, then its high bits above the flag. Open MPI has the flag, then the length.
_LENGTH, _LENGTH_AT, _IS_SPLIT = either((Struct("II"), 0, True), (Struct("=iq"), 12, False))


class MpiStatus(NamedTuple):
    source: int = ANY_SOURCE
    tag: int = ANY_TAG
    nbytes: int = 0
    cancelled: bool = False


NO_STATUS = MpiStatus()


def read_status(address: int) -> MpiStatus:
    require(address > 1, ErrorClass.ARG, "the status is missing")
    first, second = _LENGTH.unpack_from(MEMORY, address + _LENGTH_AT)
    nbytes, cancelled = (second >> 1 << 32 | first, second & 1) if _IS_SPLIT else (second, first)
    source, tag = _ENVELOPE.unpack_from(MEMORY, address + _ENVELOPE_AT)
    return MpiStatus(source, tag, nbytes, bool(cancelled))


def write_status(status: MpiStatus | None, address: int) -> None:
    if address != STATUS_IGNORE and status:
        require(address, ErrorClass.ARG, "the status is missing; to do without one, pass MPI_STATUS_IGNORE")
        source, tag, nbytes, cancelled = status
        length = (nbytes & 0xFFFFFFFF, nbytes >> 32 << 1 | cancelled) if _IS_SPLIT else (cancelled, nbytes)
        _LENGTH.pack_into(MEMORY, address + _LENGTH_AT, *length)
        _ENVELOPE.pack_into(MEMORY, address + _ENVELOPE_AT, source, tag)
        if status is NO_STATUS:
            write_error(0, address)


def write_error(code: int, address: int) -> None:
    _ERROR.pack_into(MEMORY, address + _ERROR_AT, code)


_PLACE = (Argument.ADDRESS,)
StatusValue = Annotated[MpiStatus, CValue(_PLACE, read_status, outputs=_PLACE, write=write_status)]
