"""Packing items into bytes and back, as they are in memory or in the portable "external32" form."""

from __future__ import annotations

import numpy as np

from emu.integrations.mpi.buffers import Data, memory
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.datatype import Datatype
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.predefined import PREDEFINED
from emu.integrations.mpi.signatures import (
    Address,
    Count,
    Counts,
    Ints,
    Long,
    Longs,
    function,
)

_NARROWER_OUTSIDE = {PREDEFINED["LONG"]: "i4", PREDEFINED["UNSIGNED_LONG"]: "u4", PREDEFINED["WCHAR"]: "u2"}


def _next_bytes(packed: Address, size: int, position: Ints, nbytes: int) -> np.ndarray:
    start = position[0]
    fits = 0 <= start <= size - nbytes
    require(fits, ErrorClass.TRUNCATE, f"{nbytes:,} bytes from position {start:,} do not fit in {size:,}")
    position[0] += nbytes
    return memory(packed + start, nbytes)


@function
def pack(data: Data, packed: Address, size: Count, position: Counts, comm: MpiComm) -> None:
    _next_bytes(packed, size, position, data.nbytes)[:] = data.read()


@function
def unpack(packed: Address, size: Count, position: Counts, data: Data, comm: MpiComm) -> None:
    data.write(_next_bytes(packed, size, position, data.nbytes))


@function
def pack_size(count: Count, datatype: Datatype, comm: MpiComm) -> Count:
    require(0 <= count * datatype.size < 2**31, ErrorClass.COUNT, f"the count is {count}")
    return count * datatype.size


def record_of(datatype: Datatype, outside: bool) -> np.dtype:
    """One packed item, as numpy sees it."""
    if datatype.parts or datatype.element is None:
        fields = [(record_of(part, outside), (count,)) for part, count in datatype.parts if count * part.size]
        return np.dtype([(f"part{n}", *field) for n, field in enumerate(fields)])
    portable = datatype.element.char not in "gGV"
    require(portable, ErrorClass.UNSUPPORTED_OPERATION, f"{datatype.name} is not emulated in external32")
    if not outside:
        return datatype.element
    return np.dtype(_NARROWER_OUTSIDE.get(datatype, datatype.element)).newbyteorder(">")


@function
def pack_external_size(form: str, count: Count, datatype: Datatype) -> Long:
    require(
        form == "external32",
        ErrorClass.UNSUPPORTED_DATAREP,
        f"the only portable form is external32, not {form}",
    )
    return count * record_of(datatype, outside=True).itemsize


@function
def pack_external(form: str, data: Data, packed: Address, size: Long, position: Longs) -> None:
    if nbytes := pack_external_size(form, data.count, data.datatype):
        items = data.read().view(record_of(data.datatype, outside=False))
        _next_bytes(packed, size, position, nbytes).view(record_of(data.datatype, outside=True))[:] = items


@function
def unpack_external(form: str, packed: Address, size: Long, position: Longs, data: Data) -> None:
    if nbytes := pack_external_size(form, data.count, data.datatype):
        items = _next_bytes(packed, size, position, nbytes).view(record_of(data.datatype, outside=True))
        data.write(items.astype(record_of(data.datatype, outside=False)))
