"""A call that is under way. Blocking, non-blocking and persistent forms all run the same steps.

The steps are a generator. It starts calls of `comm`, yields the handle that it needs next, and is sent that
call's result. As in a real library, it moves on only while the program is inside some MPI call.
"""

from __future__ import annotations

from _thread import RLock
from collections.abc import Callable, Generator, Sequence
from functools import partial
from types import NoneType
from typing import TYPE_CHECKING, Any, NamedTuple

from emu.integrations.mpi import process
from emu.integrations.mpi.checks import calls, variables
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.handles import Known, MpiObject
from emu.integrations.mpi.signatures import (
    FUNCTIONS,
    Ignored,
    Implementation,
    MpiFunction,
    c_name,
)
from emu.integrations.mpi.status import NO_STATUS, MpiStatus, StatusValue

if TYPE_CHECKING:
    from emu.mistakes.buffers import Watch
    from emu.runtime.rank.comm import Handle

Steps = Generator[Any, Any, Any]
_AN_INSTANT = 1e-15  # a timeout of 0 is a poll, which costs time


class Relay(NamedTuple):
    """Yielded in place of a handle when other ranks depend on the steps that follow it."""

    handle: Handle


background: dict[MpiRequest, None] = {}  # requests that must move on while the program waits for others


class MpiRequest(
    MpiObject, null=Known(0x2C000000, "request_null", 0), noun="request", error=ErrorClass.REQUEST
):
    def __init__(
        self, comm: MpiComm, steps: Callable[[], Steps], receives: bool, persistent: bool = False
    ) -> None:
        self.comm, self.receives, self.persistent, self._new_steps = comm, receives, persistent, steps
        self.active = False  # started, and not yet reported to the program as complete
        self.waiting: Handle | None = None
        self.status = NO_STATUS
        self.error: MpiError | None = None
        self.new_watch: Callable[[], Watch | None] = lambda: None
        self.watch: Watch | None = None  # over its buffers, while it is under way
        self._freed = False
        self._lock = RLock()
        if persistent:
            comm.requests.add(self)

    def start(self) -> MpiRequest:
        require(not self.active, ErrorClass.REQUEST, "the request has been started already")
        self._steps, self.error = self._new_steps(), None
        self.watch = self.new_watch()
        self._step(None)
        if self.watch and not self.waiting:
            calls.watches.drop(self.watch)
        if self.error:
            raise self.error
        self.active = True
        return self

    def advance(self, handle: Handle) -> None:
        with self._lock:
            if self.waiting is handle:  # another thread may have come first
                if self.watch and self.watch.overlaps and self.receives:
                    self.watch.sent_at = handle.joined_at()
                result = handle.wait()
                if self.watch:
                    calls.watches.inspect(self.watch)
                self._step(result)
                if self.watch and not self.waiting:
                    calls.watches.end(self.watch, _stored(self.status))

    def cancel(self) -> None:
        if self.receives and (handle := self.waiting) and handle.cancel():
            self.advance(handle)

    def free(self) -> int:
        self._freed = True
        if self.watch:
            calls.watches.drop(self.watch)  # the program may learn of its end in other ways
            self.watch = None
        if self.waiting and self.receives:
            background[self] = None
        elif self not in background:
            if self.waiting:
                self.waiting.abandon()
            self.comm.requests.discard(self)
        return self.release()

    def final_status(self) -> MpiStatus:
        return self.status

    def outcome(self) -> MpiStatus:
        """Of a request that has finished. It is inactive afterwards."""
        self.active = False
        if self.watch and self.watch in calls.watches.open:  # it had finished as soon as it started
            calls.watches.inspect(self.watch)
            calls.watches.end(self.watch)
        if self.error:
            raise self.error
        return self.status

    def _step(self, result: Any) -> None:
        try:
            needed = self._steps.send(result)
        except StopIteration as end:
            needed, self.status = None, end.value or NO_STATUS
        except MpiError as error:
            needed, self.error, error.owner = None, error, self.comm
        self.waiting = needed.handle if isinstance(needed, Relay) else needed
        if isinstance(needed, Relay) or (needed and self._freed):
            background[self] = None
        else:
            background.pop(self, None)
        if needed:
            self.comm.requests.add(self)
        elif self._freed or not self.persistent:
            self.comm.requests.discard(self)


def first_finished(requests: Sequence[MpiRequest], wait: bool = True) -> MpiRequest | None:
    """Move calls on until one of these has finished. Without `wait`, only as far as they can go now."""
    while not (finished := next((request for request in requests if not request.waiting), None)):
        if not _advance_one(requests, None if wait else 0):
            return None
    return finished


def finish(request: MpiRequest) -> None:
    while handle := request.waiting:
        if background:
            _advance_one([request], None)
        else:
            request.advance(handle)


def advance_background(at_no_cost: bool = False) -> bool:
    """Move on what other ranks may be waiting for, as far as it can go now. Return whether any is left."""
    while background and _advance_one((), _AN_INSTANT if at_no_cost else 0):
        pass
    return bool(background)


def wait_until(done: Callable[[], bool]) -> None:
    """For something that the background brings about."""
    while not done():
        _advance_one((), None)


def forget_background() -> None:
    background.clear()


def _advance_one(requests: Sequence[MpiRequest], timeout: float | None) -> bool:
    watched = [(each, handle) for each in dict.fromkeys([*requests, *background]) if (handle := each.waiting)]
    if any(not request.waiting for request in requests) or not watched:  # another thread has finished it
        return True
    chosen: int | None = 0
    if len(watched) > 1 or timeout is not None:
        chosen = process.world.wait_any([handle for _, handle in watched], timeout)
    if chosen is not None:
        request, handle = watched[chosen]
        request.advance(handle)
    return chosen is not None


def complete(comm: MpiComm, steps: Steps) -> MpiStatus:
    """Run steps to their end."""
    if background:
        finish(request := MpiRequest(comm, lambda: steps, receives=False).start())
        return request.outcome()
    try:
        needed = next(steps)
        while True:
            needed = steps.send((needed.handle if type(needed) is Relay else needed).wait())
    except StopIteration as end:
        return end.value or NO_STATUS
    except MpiError as error:
        error.owner = comm
        raise


def result_of(comm: MpiComm, handle: Handle) -> Any:
    """`handle.wait()`, during which the background moves on."""
    complete(comm, (each for each in [handle]))
    return handle.wait()


def _stored(status: MpiStatus) -> int | None:
    """Only a message may leave part of its buffer as it was."""
    return None if status is NO_STATUS else status.nbytes


def run_checked(steps: Callable[..., Steps], comm: MpiComm, *arguments: Any) -> MpiStatus:
    """The blocking form of a call."""
    watch = calls.begin(steps.__name__, c_name(steps.__name__), comm, arguments, blocks=True)
    if not (watch and watch.overlaps):
        status = complete(comm, steps(*arguments))
        if watch and watch.is_read_early:
            watch.ended_at = process.world.now()
        return status
    calls.watches.inspect(watch)
    status = complete(comm, steps(*arguments))
    calls.watches.end(watch, _stored(status))
    return status


def _blocking(steps: Callable[..., Steps], receives: bool) -> MpiFunction:
    parameters = MpiFunction.of(steps).parameters
    comm_at = list(parameters).index("comm")

    def run(*arguments: Any) -> MpiStatus:
        return run_checked(steps, arguments[comm_at], *arguments)

    return MpiFunction(run, parameters, StatusValue if receives else NoneType)


def _with_request(steps: Callable[..., Steps], receives: bool, persistent: bool, hints: bool) -> MpiFunction:
    parameters = MpiFunction.of(steps).parameters
    comm_at, count, name = list(parameters).index("comm"), len(parameters), steps.__name__
    title = c_name(f"{name}_init" if persistent else f"i{name}")

    def run(*arguments: Any) -> MpiRequest:
        request = MpiRequest(arguments[comm_at], partial(steps, *arguments[:count]), receives, persistent)
        request.new_watch = partial(calls.begin, name, title, request.comm, arguments[:count], False)
        return request if persistent else request.start()

    return MpiFunction(run, parameters | ({"info": Ignored} if hints else {}), MpiRequest)


def _three_forms(steps: Implementation, receives: bool, hints: bool) -> Implementation:
    name = steps.__name__
    FUNCTIONS[c_name(name)] = partial(_blocking, steps, receives)
    FUNCTIONS[c_name(f"i{name}")] = partial(_with_request, steps, receives, False, False)
    if not name.startswith("sendrecv"):
        FUNCTIONS[c_name(f"{name}_init")] = partial(_with_request, steps, receives, True, hints)
    return steps


# Each of these offers some steps three times: `send` becomes MPI_Send, MPI_Isend and MPI_Send_init.


def sending(steps: Implementation) -> Implementation:
    return _three_forms(steps, receives=False, hints=False)


def receiving(steps: Implementation) -> Implementation:
    """The steps return a status."""
    return _three_forms(steps, receives=True, hints=False)


def collective(steps: Implementation) -> Implementation:
    return _three_forms(steps, receives=False, hints=True)


def at_once(implementation: Implementation) -> Implementation:
    """`_send` replaces the blocking form of `send`, for speed. It uses that if other calls have a say."""
    name = c_name(implementation.__name__.removeprefix("_"))
    plain = FUNCTIONS[name]
    FUNCTIONS[name] = lambda: plain() if variables.are_known() else MpiFunction.of(implementation)
    return implementation
