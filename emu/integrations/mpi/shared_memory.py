"""Memory that all ranks of a communicator map. It has no name, so nothing of it can outlive them."""

from __future__ import annotations

import ctypes
import mmap
import os

import numpy as np

from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.request import result_of

_CLOSE_ON_EXEC = 1


def share(comm: MpiComm, size: int) -> tuple[np.ndarray, int]:
    """Zeroed bytes, and their file descriptor. All ranks must have returned before rank 0 closes its own."""
    descriptor = -1
    if not comm.rank:
        descriptor = ctypes.CDLL(None).memfd_create(b"emu-shared", _CLOSE_ON_EXEC)  # not every Python has it
        os.ftruncate(descriptor, size)
    where = comm.group.broadcast(np.array([os.getpid(), descriptor], np.int32), 0, wait=False)
    pid, theirs = result_of(comm, where).tolist()
    if comm.rank:
        descriptor = os.open(f"/proc/{pid}/fd/{theirs}", os.O_RDWR)
    return np.frombuffer(mmap.mmap(descriptor, size), np.uint8), descriptor
