"""An open file, and the view through which a rank sees it. The bytes are in a real file of this host's."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from emu.integrations.mpi.communicator import ERRORS_RETURN, ErrorHandler, MpiComm
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.datatype import Datatype
from emu.integrations.mpi.errors import MpiError
from emu.integrations.mpi.handles import Known, MpiObject
from emu.integrations.mpi.predefined import BYTE
from emu.integrations.mpi.status import MpiStatus

CREATE, READ_ONLY, WRITE_ONLY, READ_WRITE, DELETE_ON_CLOSE, EXCLUSIVE, APPEND = 1, 2, 4, 8, 16, 64, 128
SEQUENTIAL = 256
_CLASSES = {
    errno.ENOENT: ErrorClass.NO_SUCH_FILE,
    errno.EEXIST: ErrorClass.FILE_EXISTS,
    errno.EACCES: ErrorClass.ACCESS,
    errno.EPERM: ErrorClass.ACCESS,
    errno.EROFS: ErrorClass.READ_ONLY,
    errno.ENOSPC: ErrorClass.NO_SPACE,
    errno.EDQUOT: ErrorClass.QUOTA,
    **dict.fromkeys([errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP], ErrorClass.BAD_FILE),
}


@dataclass(frozen=True)
class View:
    """From `start` on, the file is tiled with `pattern`. A rank sees only the bytes that the tiles cover."""

    start: int = 0
    item: Datatype = BYTE  # what offsets count
    pattern: Datatype = BYTE
    representation: str = "native"

    @cached_property
    def _before(self) -> np.ndarray:
        """How many bytes of a tile come before each of its runs."""
        return self.pattern.lengths.cumsum() - self.pattern.lengths

    def runs(self, first: int, nbytes: int) -> Iterator[tuple[int, int]]:
        """Where some of the bytes that it shows lie in the file, as starts and lengths."""
        pattern = self.pattern
        if not nbytes:
            return iter(())
        if not pattern.size:
            raise MpiError(ErrorClass.IO, "the view shows nothing of the file")
        if pattern.dense:
            return iter([(self.start + pattern.true_lower + first, nbytes)])
        numbers = np.arange(self._run_of(first), self._run_of(first + nbytes - 1) + 1)
        tiles, runs = np.divmod(numbers, len(pattern.lengths))
        seen = tiles * pattern.size + self._before[runs]
        lower, upper = np.maximum(seen, first), np.minimum(seen + pattern.lengths[runs], first + nbytes)
        starts = self.start + tiles * pattern.extent + pattern.offsets[runs] + lower - seen
        return zip(starts.tolist(), (upper - lower).tolist(), strict=True)

    def _run_of(self, byte: int) -> int:
        tile, rest = divmod(byte, self.pattern.size)
        return tile * len(self._before) + int(np.searchsorted(self._before, rest, "right")) - 1

    def items_before(self, end: int) -> int:
        """How many items begin in a file of that size."""
        pattern = self.pattern
        if not (pattern.size and pattern.extent):
            return 0
        tiles = max((end - self.start - pattern.true_lower) // pattern.extent, 0)
        rest = np.clip(end - self.start - tiles * pattern.extent - pattern.offsets, 0, pattern.lengths)
        return -(-(tiles * pattern.size + int(rest.sum())) // self.item.size)


@dataclass
class NoFile:
    """MPI_FILE_NULL has an error handler: the one for opening a file, and the first of each file."""

    error_handler: ErrorHandler = ERRORS_RETURN
    to_fortran: dict[int, int] = field(default_factory=dict)

    @property
    def handle(self) -> int:
        return MpiFile.null


NO_FILE = NoFile()


@dataclass(eq=False)
class MpiFile(MpiObject, null=Known(0, "mpi_file_null", 0), noun="file", error=ErrorClass.FILE):
    comm: MpiComm  # its own
    path: str
    mode: int
    descriptor: int
    shared_position: np.ndarray  # one number, which all its ranks map
    lock: int  # the descriptor of that
    hints: dict[str, str]
    error_handler: ErrorHandler
    view: View = field(default_factory=View)
    position: int = 0
    is_atomic: bool = False
    begun: MpiStatus | None = None  # of a split collective that has yet to be ended

    @classmethod
    def find(cls, handle: int) -> Self | Any:
        return super().find(handle) or NO_FILE

    @contextmanager
    def alone(self) -> Iterator[None]:
        fcntl.lockf(self.lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self.lock, fcntl.LOCK_UN)

    def read(self, offset: int, into: np.ndarray) -> int:
        """Return how many bytes there were."""
        done = 0
        for start, length in self.view.runs(offset * self.view.item.size, len(into)):
            stop = done + length
            while done < stop:
                if not (got := os.preadv(self.descriptor, [into[done:stop].data], start)):
                    return done
                done, start = done + got, start + got
        return done

    def write(self, offset: int, data: np.ndarray) -> None:
        done = 0
        for start, length in self.view.runs(offset * self.view.item.size, len(data)):
            stop = done + length
            while done < stop:
                put = os.pwrite(self.descriptor, data[done:stop].data, start)
                done, start = done + put, start + put


@contextmanager
def failing_as_mpi(path: str) -> Iterator[None]:
    """Also for calls that name no open file, whose errors are for the handler of MPI_FILE_NULL."""
    try:
        try:
            yield
        except OSError as error:
            raise MpiError(
                _CLASSES.get(error.errno or 0, ErrorClass.IO), f"{path}: {error.strerror}"
            ) from None
    except MpiError as error:
        error.owner = NO_FILE
        raise
