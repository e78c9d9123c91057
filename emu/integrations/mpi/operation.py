"""The operations of reductions: the predefined ones, and the program's own."""

from __future__ import annotations

from ctypes import CFUNCTYPE, POINTER, c_long
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emu.integrations.mpi import process
from emu.integrations.mpi.buffers import TypedBuffer
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.datatype import Datatype
from emu.integrations.mpi.errors import MpiError
from emu.integrations.mpi.handles import Known, MpiObject

_UserFunction = CFUNCTYPE(None, c_long, c_long, POINTER(c_long), POINTER(c_long))


@dataclass(eq=False)
class MpiOperation(
    MpiObject, null=Known(0x18000000, "mpi_op_null", 0), noun="operation", error=ErrorClass.OP
):
    name: str  # as `comm` has it; empty for the program's own
    apply: Any  # a function of two arrays, or the program's Callback
    kinds: str = ""  # the kinds of numpy type that it is defined for, with "p" for pairs
    commutes: bool = True
    fits: set[Datatype] = field(
        default_factory=set
    )  # the predefined types that it is known to be defined for

    def __str__(self) -> str:
        return f"MPI_{self.name.upper()}" if self.name else "the program's own operation"

    def check(self, datatype: Datatype) -> None:
        element = datatype.element
        if self.name and (element is None or ("p" if element.names else element.kind) not in self.kinds):
            raise MpiError(
                ErrorClass.OP, f"{self} is not defined for {datatype.name or 'this derived datatype'}"
            )
        if datatype.predefined:
            self.fits.add(datatype)

    def unit(self, datatype: Datatype) -> np.dtype | None:
        """The numbers that the scenario's algorithms can reduce these items as, if they can."""
        element = datatype.element
        if not self.name or element is None or element.names or element.char in "gG":
            return None
        if element.kind == "c":  # a sum of complex numbers is two sums
            return np.dtype(element.char.lower()) if self.name == "sum" else None
        return element

    def combine(self, datatype: Datatype, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Two operands and their result, as packed bytes."""
        if len(left) != len(right):
            raise MpiError(
                ErrorClass.TRUNCATE, f"ranks gave {len(left):,} and {len(right):,} bytes to reduce"
            )
        if not len(left):
            return left
        if not self.name:
            return self._call_program(datatype, left, right)
        element = np.dtype(datatype.element)
        with np.errstate(all="ignore"):
            result = self.apply(left.view(element), right.view(element))
        return result.astype(element, copy=False).view(np.uint8)

    def _call_program(self, datatype: Datatype, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Its function expects the operands laid out as the datatype says."""
        count = len(left) // datatype.size
        last = (count - 1) * datatype.extent
        lower = min(0, last) + min(0, datatype.true_lower)
        upper = max(0, last) + max(datatype.extent, datatype.true_upper)
        scratch = [np.zeros(upper - lower, np.uint8) for _ in range(2)]
        first, second = (TypedBuffer(each.ctypes.data - lower, count, datatype) for each in scratch)
        first.write(left)
        second.write(right)
        datatype.give()
        function, handle = _UserFunction(self.apply.address), c_long(self.apply.handle_of(datatype))
        with process.world.timed():
            function(first.address, second.address, c_long(count), handle)
        datatype.release()
        return second.read().copy()


def _located(better: np.ufunc) -> Any:
    def apply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        tie = (left["value"] == right["value"]) & (left["index"] < right["index"])
        return np.where(better(left["value"], right["value"]) | tie, left, right)

    return apply


OPERATIONS: dict[str, MpiOperation] = {}
_IN_FORTRAN = {"minloc": 12, "maxloc": 11}  # Open MPI has these two the other way round
for _number, _row in enumerate(
    [
        ("max", np.maximum, "iuf"),
        ("min", np.minimum, "iuf"),
        ("sum", np.add, "iufc"),
        ("prod", np.multiply, "iufc"),
        ("land", np.logical_and, "iub"),
        ("band", np.bitwise_and, "iu"),
        ("lor", np.logical_or, "iub"),
        ("bor", np.bitwise_or, "iu"),
        ("lxor", np.logical_xor, "iub"),
        ("bxor", np.bitwise_xor, "iu"),
        ("minloc", _located(np.less), "p"),
        ("maxloc", _located(np.greater), "p"),
        ("replace", None, ""),  # these two are only for one-sided communication
        ("no_op", None, ""),
    ]
):
    OPERATIONS[_row[0]] = MpiOperation(*_row, commutes=_row[1] is not None).predefine(
        Known(0x58000001 + _number, f"mpi_op_{_row[0]}", _IN_FORTRAN.get(_row[0], _number + 1))
    )
