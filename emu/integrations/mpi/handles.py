"""Objects that a program knows only by a number, their handle.

Under Open MPI a handle is a pointer, and a predefined one is the address of a symbol. Programs never follow
such a pointer, so the handles of the objects that they make are plain numbers under both interfaces.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from ctypes import c_int, c_long
from itertools import count
from typing import Any, ClassVar, NamedTuple, Self

from emu.integrations.mpi.abi import either
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.errors import MpiError


class Known(NamedTuple):
    """A predefined handle."""

    mpich: int
    symbol: str  # Open MPI's, after "ompi_"; empty where its handle is a number in C too
    fortran: int  # Open MPI's


KNOWN: list[tuple[type[MpiObject], MpiObject | None, Known]] = []  # with None for a null handle


class MpiObject:
    """A subclass states its null handle, and what a bad handle is called and raises."""

    null: ClassVar[int]
    c_type: ClassVar[Any]
    from_fortran: ClassVar[dict[int, int]]  # the handles that differ between the languages
    to_fortran: ClassVar[dict[int, int]]
    table: ClassVar[dict[int, Any]]
    _noun: ClassVar[str]
    _error: ClassVar[ErrorClass]
    _numbers: ClassVar[Iterator[int]]
    handle = 0
    predefined = False
    references = 0  # how many times the program has been given the handle, and has not freed it

    def __init_subclass__(
        cls, null: Known | None = None, noun: str = "", error: ErrorClass = ErrorClass.ARG
    ) -> None:
        if not null:  # it shares the handles of its parent
            return
        cls._noun, cls._error, cls._numbers = noun, error, count((null.mpich or 0x30000000) + 1)
        cls.table, cls.from_fortran, cls.to_fortran = {}, {}, {}
        is_pointer = either(not null.mpich, bool(null.symbol))
        cls.c_type = c_long if is_pointer else c_int
        KNOWN.append((cls, None, null))

    @classmethod
    def find(cls, handle: int) -> Self | None:
        return cls.table.get(handle)

    @classmethod
    def of(cls, handle: int) -> Self:
        if (found := cls.table.get(handle)) is None:
            why = "is null" if handle == cls.null else "has been freed, or never existed"
            raise MpiError(cls._error, f"the {cls._noun} {why}")
        return found

    @classmethod
    def or_none(cls, handle: int) -> Self | None:
        return None if handle == cls.null else cls.of(handle)

    @classmethod
    def to_free(cls, handle: int) -> Self:
        if (found := cls.of(handle)).predefined:
            raise MpiError(cls._error, f"a predefined {cls._noun} cannot be freed")
        return found

    def predefine(self, known: Known) -> Self:
        self.predefined = True
        KNOWN.append((type(self), self, known))
        return self

    def give(self) -> int:
        """The handle, for the program to use until it frees it."""
        if not self.predefined:
            self.handle = self.handle or next(self._numbers)
            self.references += 1
            self.table[self.handle] = self
        return self.handle

    def release(self) -> int:
        """Return the null handle. Calls under way keep the object itself for as long as they need it."""
        if not self.predefined:
            self.references -= 1
            if not self.references:
                del self.table[self.handle]
        return self.null


def settle_known_handles(address_of: Callable[[str], int]) -> None:
    """Once the doors are loaded, since only then do Open MPI's symbols have addresses."""
    for kind, thing, known in KNOWN:
        number = c_int(known.mpich).value
        handle = either(number, address_of(f"ompi_{known.symbol}") if known.symbol else known.fortran)
        in_fortran = either(number, known.fortran)
        kind.from_fortran[in_fortran], kind.to_fortran[handle] = handle, in_fortran
        if thing is None:
            kind.null = handle
        else:
            thing.handle, kind.table[handle] = handle, thing
