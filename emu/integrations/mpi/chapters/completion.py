"""Starting, testing and waiting for requests, and reading the status of one that has finished."""

from __future__ import annotations

from collections.abc import Sequence

from emu.integrations.mpi.constants import STATUS_IGNORE, UNDEFINED, ErrorClass
from emu.integrations.mpi.datatype import Datatype
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.request import MpiRequest, finish, first_finished
from emu.integrations.mpi.signatures import (
    Address,
    Count,
    Handles,
    Indices,
    Ints,
    Long,
    function,
)
from emu.integrations.mpi.status import (
    NO_STATUS,
    STATUS_SIZE,
    MpiStatus,
    StatusValue,
    read_status,
    write_error,
    write_status,
)

Requests = Handles[MpiRequest]


def _active(count: int, handles: Requests) -> dict[MpiRequest, int]:
    """The requests that are under way, each with its position."""
    given = {
        MpiRequest.of(handle): n for n, handle in enumerate(handles[:count]) if handle != MpiRequest.null
    }
    return {request: position for request, position in given.items() if request.active}


def _retire(handles: Requests, position: int) -> MpiStatus:
    """Report a finished request to the program. Only a persistent one keeps its handle."""
    if not ((request := MpiRequest.or_none(handles[position])) and request.active):
        return NO_STATUS
    if not request.persistent:
        handles[position] = request.release()
    return request.outcome()


def _retire_several(handles: Requests, positions: Sequence[int], statuses: Address) -> None:
    failure = None
    for n, position in enumerate(positions):
        status, code = NO_STATUS, 0
        try:
            status = _retire(handles, position)
        except MpiError as error:
            code = error.code(f"request {position}")
            if not failure:
                failure = MpiError(
                    ErrorClass.IN_STATUS, f"request {position}: MPI_ERR_{error.error_class.name}: {error}"
                )
                failure.owner = error.owner
        if statuses != STATUS_IGNORE:
            write_status(status, statuses + n * STATUS_SIZE)
            write_error(code, statuses + n * STATUS_SIZE)
    if failure:
        raise failure


def _any(count: int, handles: Requests, index: Indices, wait: bool) -> MpiStatus | None:
    index[0] = UNDEFINED
    if not (active := _active(count, handles)):
        return NO_STATUS
    if not (request := first_finished(list(active), wait)):
        return None
    index[0] = active[request]
    return _retire(handles, active[request])


def _some(count: int, handles: Requests, done: Ints, indices: Indices, statuses: Address, wait: bool) -> None:
    active, positions = _active(count, handles), list[int]()
    done[0] = 0 if active else UNDEFINED
    while active and (request := first_finished(list(active), wait and not positions)):
        positions.append(active.pop(request))
    for n, position in enumerate(sorted(positions)):
        indices[n], done[0] = position, n + 1
    _retire_several(handles, sorted(positions), statuses)


@function
def wait(handle: Requests) -> StatusValue:
    if request := MpiRequest.table.get(handle[0]):
        finish(request)
    return _retire(handle, 0)


@function
def test(handle: Requests) -> tuple[bool, StatusValue | None]:
    if (active := _active(1, handle)) and not first_finished(list(active), wait=False):
        return False, None
    return True, _retire(handle, 0)


@function
def waitany(count: int, handles: Requests, index: Indices) -> StatusValue | None:
    return _any(count, handles, index, wait=True)


@function
def testany(count: int, handles: Requests, index: Indices) -> tuple[bool, StatusValue | None]:
    status = _any(count, handles, index, wait=False)
    return status is not None, status


@function
def waitall(count: int, handles: Requests, statuses: Address) -> None:
    for request in _active(count, handles):
        finish(request)
    _retire_several(handles, range(count), statuses)


@function
def testall(count: int, handles: Requests, flag: Ints, statuses: Address) -> None:
    flag[0] = all(first_finished([request], wait=False) for request in _active(count, handles))
    if flag[0]:
        _retire_several(handles, range(count), statuses)


@function
def waitsome(count: int, handles: Requests, done: Ints, indices: Indices, statuses: Address) -> None:
    _some(count, handles, done, indices, statuses, wait=True)


@function
def testsome(count: int, handles: Requests, done: Ints, indices: Indices, statuses: Address) -> None:
    _some(count, handles, done, indices, statuses, wait=False)


@function
def request_get_status(request: MpiRequest | None) -> tuple[bool, StatusValue | None]:
    if not (request and request.active):
        return True, NO_STATUS
    return (True, request.final_status()) if first_finished([request], wait=False) else (False, None)


@function
def request_free(handle: Requests) -> None:
    handle[0] = MpiRequest.of(handle[0]).free()


@function
def cancel(handle: Requests) -> None:
    MpiRequest.of(handle[0]).cancel()


@function
def start(handle: Requests) -> None:
    startall(1, handle)


@function
def startall(count: int, handles: Requests) -> None:
    for request in map(MpiRequest.of, handles[:count]):
        require(request.persistent, ErrorClass.REQUEST, "only a persistent request can be started")
        request.start()


@function
def get_count(status: StatusValue, datatype: Datatype) -> Count:
    count, rest = divmod(status.nbytes, datatype.size) if datatype.size else (0, status.nbytes)
    return UNDEFINED if rest else count


@function
def get_elements_x(status: StatusValue, datatype: Datatype) -> Long:
    numbers = datatype.numbers_in(status.nbytes)
    return UNDEFINED if numbers is None else numbers


@function
def get_elements(status: StatusValue, datatype: Datatype) -> Count:
    return get_elements_x(status, datatype)


@function
def test_cancelled(status: StatusValue) -> bool:
    return status.cancelled


@function
def status_set_cancelled(status: Address, cancelled: bool) -> None:
    write_status(read_status(status)._replace(cancelled=cancelled), status)


@function
def status_set_elements_x(status: Address, datatype: Datatype, count: Long) -> None:
    nbytes = count * datatype.size // (datatype.numbers_in(datatype.size) or 1)
    write_status(read_status(status)._replace(nbytes=nbytes), status)


@function
def status_set_elements(status: Address, datatype: Datatype, count: Count) -> None:
    status_set_elements_x(status, datatype, count)
