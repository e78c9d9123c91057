"""Generalized requests, which stand for work of the program's own.

One waits for an empty message from its own rank, which MPI_Grequest_complete sends. So it can be waited for
beside any other request, and from another thread.
"""

from __future__ import annotations

from ctypes import addressof, c_int, c_long, create_string_buffer
from functools import cache
from typing import Any

import numpy as np

from emu.integrations.mpi import process
from emu.integrations.mpi.chapters.error_handling import call_back
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.errors import MpiError
from emu.integrations.mpi.request import MpiRequest, Steps, finish
from emu.integrations.mpi.signatures import Address, Callback, Long, function, in_fortran
from emu.integrations.mpi.status import NO_STATUS, STATUS_SIZE, MpiStatus, read_status, write_status


@cache
def _alone() -> MpiComm:
    return MpiComm("generalized requests", [process.world.rank])


class GeneralizedRequest(MpiRequest):
    def __init__(self, query: Callback, free: Callback, cancel: Callback, state: c_long) -> None:
        super().__init__(_alone(), self._await_word, receives=True)
        self._callbacks, self._state = {"query": query, "free": free, "cancel": cancel}, state
        self._tag = self.comm.own_tag()
        self._is_complete = False

    def _await_word(self) -> Steps:
        yield self.comm.group.receive(0, self._tag, wait=False)

    def complete(self) -> None:
        if self._is_complete:
            raise MpiError(ErrorClass.REQUEST, "the request is complete already")
        self._is_complete, was_freed = True, self._freed
        self.comm.group.send(np.empty(0, np.uint8), 0, self._tag, synchronous=False)
        finish(self)
        if was_freed:
            self.release()
            self._call("free")

    def cancel(self) -> None:
        self._call("cancel", c_int(self._is_complete))

    def free(self) -> int:
        """The program still needs the handle, if it has yet to complete the request."""
        self._freed = True
        if self._is_complete:
            self.release()
            self._call("free")
        return self.null

    def final_status(self) -> MpiStatus:
        status = create_string_buffer(STATUS_SIZE)
        write_status(NO_STATUS, addressof(status))
        self._call("query", status)
        return read_status(addressof(status))

    def outcome(self) -> MpiStatus:
        self.active = False
        try:
            return self.final_status()
        finally:
            self._call("free")

    def _call(self, name: str, *more: Any) -> None:
        if (callback := self._callbacks[name]).address:
            call_back(callback, f"the request's {name} callback", [self._state, *more])


@function
def grequest_start(query: Callback, free: Callback, cancel: Callback, state: Long) -> MpiRequest:
    return GeneralizedRequest(query, free, cancel, c_long(state)).start()


@in_fortran("MPI_Grequest_start")
def _start(query: Callback, free: Callback, cancel: Callback, state: Address) -> MpiRequest:
    """Its callbacks get the program's own variable."""
    return GeneralizedRequest(query, free, cancel, c_long.from_address(state)).start()


@function
def grequest_complete(request: MpiRequest) -> None:
    if not isinstance(request, GeneralizedRequest):
        raise MpiError(ErrorClass.REQUEST, "it takes only a generalized request")
    request.complete()
