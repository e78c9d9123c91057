"""A program's memory, as MPI describes it: an address, a count and a datatype."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any

import numpy as np

from emu.integrations.mpi import process
from emu.integrations.mpi.constants import IN_PLACE, ErrorClass
from emu.integrations.mpi.datatype import Datatype, placed
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.predefined import BYTE
from emu.integrations.mpi.signatures import (
    Argument,
    ArrayOf,
    CValue,
)

# All of memory, so that a slice of it costs next to nothing.
MEMORY = memoryview((ctypes.c_char * 2**57).from_address(0)).cast("B")
_LOWEST = 4096  # of the addresses that memory can have
ADDRESS, COUNT = Argument.ADDRESS, Argument.COUNT
BUFFER = (ADDRESS, COUNT, Datatype)


def memory(address: int, nbytes: int) -> np.ndarray:
    """The bytes at an address, not a copy of them."""
    if not nbytes:
        return np.empty(0, np.uint8)
    require(
        address >= _LOWEST, ErrorClass.BUFFER, "the buffer is missing, or MPI_IN_PLACE is not allowed here"
    )
    return np.frombuffer(MEMORY, np.uint8, nbytes, address)


@dataclass(slots=True)
class TypedBuffer:
    address: int
    count: int
    datatype: Datatype
    _flat: memoryview | None = field(default=None, compare=False)  # its memory, if it has no gaps

    @staticmethod
    @process.remembered
    def of(address: int, count: int, handle: int) -> TypedBuffer:
        datatype = Datatype.table.get(handle)
        if count < 0 or not (datatype and datatype.committed):
            require(count >= 0, ErrorClass.COUNT, f"the count is {count}")
            datatype = BYTE if handle == Datatype.null and not count else Datatype.of(handle)
            require(datatype.committed, ErrorClass.TYPE, "the datatype has not been committed")
        return TypedBuffer(address, count, datatype)

    @property
    def nbytes(self) -> int:
        return self.count * self.datatype.size

    def part(self, start: int, count: int) -> TypedBuffer:
        return TypedBuffer(self.address + start * self.datatype.extent, count, self.datatype)

    def bounds(self) -> tuple[int, int]:
        """Its first address, and the one after its last."""
        last = (self.count - 1) * self.datatype.extent
        lower, upper = self.datatype.true_lower + min(last, 0), self.datatype.true_upper + max(last, 0)
        return self.address + lower, self.address + upper

    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The addresses and the lengths of the runs of bytes that it covers."""
        whole = placed(self.datatype, self.address, self.count)
        return whole.offsets, whole.lengths

    def read(self) -> np.ndarray:
        """Its bytes with no gaps between them, as they travel. This may be the program's own memory."""
        if self.datatype.dense or not self.nbytes:
            return memory(self.address + self.datatype.true_lower, self.nbytes)
        packed = np.empty(self.nbytes, np.uint8)
        for scattered, at, gathered, packed_at in self._copies(packed):
            gathered[packed_at] = scattered[at]
        return packed

    def view(self) -> memoryview:
        """As `read`, and quicker."""
        if self._flat is None:
            datatype = self.datatype
            if not datatype.dense or (start := self.address + datatype.true_lower) < _LOWEST:
                return self.read().data
            self._flat = MEMORY[start : start + self.count * datatype.size]
        return self._flat

    def write(self, values: Any) -> None:
        """Fill its front with an array, or with any flat buffer of bytes."""
        if type(values) is np.ndarray:
            values = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        flat = self._flat or (self.view() if self.datatype.dense and self.address >= _LOWEST else None)
        if flat and len(values) <= len(flat):
            flat[: len(values)] = values
            return
        packed = np.frombuffer(values, np.uint8)
        if len(packed) > self.nbytes:
            raise MpiError(ErrorClass.TRUNCATE, f"{len(packed):,} bytes came for a buffer of {self.nbytes:,}")
        if self.datatype.dense or not len(packed):
            memory(self.address + self.datatype.true_lower, len(packed))[:] = packed
            return
        for scattered, at, gathered, packed_at in self._front(len(packed))._copies(packed):
            scattered[at] = gathered[packed_at]

    def _front(self, nbytes: int) -> TypedBuffer:
        """What a message fills. Programs give counts that are larger than their memory."""
        items, rest = divmod(nbytes, self.datatype.size)
        if not rest:
            return self.part(0, items)
        whole = placed(self.datatype, 0, items + 1)
        lengths = np.minimum(whole.lengths, nbytes - (whole.lengths.cumsum() - whole.lengths))
        return TypedBuffer(self.address, 1, Datatype(whole.offsets[lengths > 0], lengths[lengths > 0], 0, 0))

    def _copies(self, packed: np.ndarray) -> Iterator[tuple[np.ndarray, Any, np.ndarray, Any]]:
        """The two sides of each copy between memory and `packed`, each as an array and an index."""
        lower, span, by_length = _runs_by_length(self.datatype, self.count)
        scattered = memory(self.address + lower, span)
        for length, starts, packed_starts in by_length:
            if length < 4096:
                yield _windows(scattered, length), starts, _windows(packed, length), packed_starts
                continue
            for start, packed_start in zip(starts.tolist(), packed_starts.tolist(), strict=True):
                yield (
                    scattered,
                    slice(start, start + length),
                    packed,
                    slice(packed_start, packed_start + length),
                )


@lru_cache(maxsize=256)
def _runs_by_length(
    datatype: Datatype, count: int
) -> tuple[int, int, list[tuple[int, np.ndarray, np.ndarray]]]:
    """numpy copies all runs of one length at once."""
    whole = placed(datatype, 0, count)
    starts, packed_starts = whole.offsets - whole.true_lower, whole.lengths.cumsum() - whole.lengths
    order = np.argsort(whole.lengths, kind="stable")
    alike = np.split(order, np.flatnonzero(np.diff(whole.lengths[order])) + 1)
    by_length = [(int(whole.lengths[runs[0]]), starts[runs], packed_starts[runs]) for runs in alike]
    return whole.true_lower, whole.true_upper - whole.true_lower, by_length


def _windows(data: np.ndarray, length: int) -> np.ndarray:
    """Item i is the `length` bytes from byte i on."""
    return np.ndarray(len(data) - length + 1, f"V{length}", data.data, strides=(1,))


def _unless_in_place(address: int, count: int, handle: int) -> TypedBuffer | None:
    return None if address == IN_PLACE else TypedBuffer.of(address, count, handle)


Data = Annotated[TypedBuffer, CValue(BUFFER, TypedBuffer.of)]
DataOrInPlace = Annotated[TypedBuffer | None, CValue(BUFFER, _unless_in_place)]

# A collective's buffer has one block for each of some ranks; `how_many` finds their number from the
# communicator. MPI_IN_PLACE gives no blocks. Arrays are read at once, since mpi4py frees them after the call.


def even_blocks(how_many: Callable[[Any], int]) -> CValue:
    def read(comm: Any, address: int, count: int, handle: int) -> list[TypedBuffer]:
        first = _unless_in_place(address, count, handle)
        return [first.part(n * count, count) for n in range(how_many(comm))] if first else []

    return CValue(BUFFER, read, ("comm",))


def uneven_blocks(how_many: Callable[[Any], int]) -> CValue:
    """Those of the "v" forms."""

    def read(comm: Any, address: int, counts: Any, displacements: Any, handle: int) -> list[TypedBuffer]:
        if address == IN_PLACE or not counts:
            return []
        places = [(displacements[n], counts[n]) for n in range(how_many(comm))]
        return [TypedBuffer.of(address, count, handle).part(start, count) for start, count in places]

    return CValue((ADDRESS, ArrayOf(COUNT), ArrayOf(COUNT), Datatype), read, ("comm",))


def mixed_blocks(how_many: Callable[[Any], int], displacement: Argument) -> CValue:
    """Those of the "w" forms, where each block has its own datatype and displacements are in bytes."""

    def read(comm: Any, address: int, counts: Any, displacements: Any, handles: Any) -> list[TypedBuffer]:
        blocks = range(0 if address == IN_PLACE else how_many(comm))
        return [
            TypedBuffer.of(address + displacements[n], counts[n], handles[n] if counts[n] else Datatype.null)
            for n in blocks
        ]

    return CValue((ADDRESS, ArrayOf(COUNT), ArrayOf(displacement), ArrayOf(Datatype)), read, ("comm",))


def at_root(blocks: CValue) -> CValue:
    """Other ranks may pass anything there, and get no blocks."""

    def read(comm: Any, root: int, *arguments: Any) -> list[TypedBuffer]:
        return blocks.read(comm, *arguments) if blocks.read and comm.is_root(root) else []

    return blocks._replace(read=read, needs=("comm", "root"))
