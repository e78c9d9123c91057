"""The error that the chapters raise, and the codes that carry its message through C to the program."""

from __future__ import annotations

from itertools import count
from typing import Any

from emu.integrations.mpi.abi import either
from emu.integrations.mpi.constants import ErrorClass

# As in MPICH, a code's low bits are its class. The bits above them say which message it has.
# Open MPI's codes are its classes, and programs compare them so. There each keeps its latest message.
_CLASSES, _KEPT_MESSAGES = 128, 4096
_serials = count()
known_codes: dict[int, tuple[int, str]] = {0: (0, "no error")}  # each one's class and message
known_codes |= {number: (number, f"MPI error class {number}") for number in range(1, _CLASSES)}
known_codes |= {each.value: (each.value, f"MPI_ERR_{each.name}") for each in ErrorClass}


class MpiError(Exception):
    def __init__(self, error_class: ErrorClass, message: str) -> None:
        super().__init__(message)
        self.error_class = error_class
        self.owner: Any = None  # whose error handler is to be told, if the call itself names none

    def code(self, function: str) -> int:
        """A new code, whose message names the function."""
        code = self.error_class + either(_CLASSES * (1 + next(_serials) % _KEPT_MESSAGES), 0)
        known_codes[code] = (self.error_class, f"MPI_ERR_{self.error_class.name} in {function}: {self}")
        return code


def require(condition: object, error_class: ErrorClass, message: str) -> None:
    if not condition:
        raise MpiError(error_class, message)
