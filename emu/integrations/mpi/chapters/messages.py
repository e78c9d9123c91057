"""Point-to-point communication: sends in their four modes, receives and probes."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from emu.integrations.mpi import process
from emu.integrations.mpi.abi import either
from emu.integrations.mpi.buffers import Data, TypedBuffer
from emu.integrations.mpi.checks.calls import Sides, is_clear, watch, watches
from emu.integrations.mpi.checks.types import signature
from emu.integrations.mpi.communicator import PREDEFINED_COMMS, SELF, MpiComm
from emu.integrations.mpi.constants import ANY_SOURCE, ANY_TAG, PROC_NULL, STATUS_IGNORE, TAG_UB, ErrorClass
from emu.integrations.mpi.datatype import Datatype
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.handles import Known, MpiObject
from emu.integrations.mpi.request import (
    MpiRequest,
    Steps,
    advance_background,
    at_once,
    background,
    complete,
    receiving,
    result_of,
    run_checked,
    sending,
)
from emu.integrations.mpi.signatures import (
    Address,
    Count,
    Handles,
    Ignored,
    function,
    in_fortran,
)
from emu.integrations.mpi.status import MpiStatus, StatusValue, write_status

if TYPE_CHECKING:
    from emu.runtime.rank.comm import Handle, Status
    from emu.runtime.rank.prepared import Prepared, PreparedReceive

Came = tuple[int, int, Any]  # a message's source, tag and bytes
_BSEND_OVERHEAD = either(96, 128)
_FROM_NOBODY = MpiStatus(PROC_NULL)
_attached: tuple[int, int] | None = None  # the address and size of the buffer for MPI_Bsend
_matching = threading.Lock()  # no other thread may take a message between its probe and its receive


def _sending(
    data: TypedBuffer, to: int, tag: int, comm: MpiComm, synchronous: bool | None
) -> Prepared | None:
    if not 0 <= tag <= TAG_UB:
        raise MpiError(ErrorClass.TAG, f"a message cannot have the tag {tag}")
    key = (comm, to, data.count, data.datatype, synchronous)
    if (prepared := process.prepared.get(key)) or to == PROC_NULL:
        return prepared
    group = comm.group.stating(signature(data.datatype))
    return process.keep(key, group.prepare_send(data.nbytes, comm.peer(to), synchronous))


def _start_send(
    data: TypedBuffer, to: int, tag: int, comm: MpiComm, synchronous: bool | None
) -> Handle | None:
    prepared = _sending(data, to, tag, comm, synchronous)
    return prepared.start(data.view(), process.site(0), tag) if prepared else None


def _pattern(source: int, tag: int, comm: MpiComm) -> tuple[int | None, int | None]:
    require(0 <= tag <= TAG_UB or tag == ANY_TAG, ErrorClass.TAG, f"a message cannot have the tag {tag}")
    return None if source == ANY_SOURCE else comm.peer(source), None if tag == ANY_TAG else tag


def _receiving(source: int, tag: int, comm: MpiComm, datatype: Datatype | None) -> PreparedReceive | None:
    if (prepared := process.prepared.get(key := (comm, source, tag, datatype))) or source == PROC_NULL:
        return prepared
    group = comm.group.stating(datatype and signature(datatype))
    return process.keep(key, group.prepare_receive(*_pattern(source, tag, comm)))


def _start_receive(source: int, tag: int, comm: MpiComm, datatype: Datatype | None = None) -> Handle | None:
    prepared = _receiving(source, tag, comm, datatype)
    return prepared.start(process.site(0)) if prepared else None


def _finish_receive(handle: Handle | None, data: TypedBuffer, comm: MpiComm) -> Steps:
    if not handle:
        return _FROM_NOBODY
    if (came := (yield handle)) is None:
        return MpiStatus(cancelled=True)
    _deliver(came, data, comm)
    return _status_of(came, comm)


def _deliver(came: Came, data: TypedBuffer, comm: MpiComm) -> None:
    try:
        data.write(came[2])
    except MpiError:
        source, tag, nbytes, _ = _status_of(came, comm)
        if nbytes <= data.nbytes:
            raise
        raise MpiError(
            ErrorClass.TRUNCATE,
            f"the message from rank {source} with tag {tag} has {nbytes:,} bytes, "
            f"and the buffer holds {data.nbytes:,}",
        ) from None


def _status_of(came: Came, comm: MpiComm) -> MpiStatus:
    return MpiStatus(came[0] - comm.first_peer, came[1], len(came[2]))


def _status(found: Status | None, comm: MpiComm) -> MpiStatus:
    assert found
    return MpiStatus(found.source - comm.first_peer, found.tag, found.nbytes)


@sending
def send(data: Data, to: int, tag: int, comm: MpiComm) -> Steps:
    if handle := _start_send(data, to, tag, comm, synchronous=None):  # the eager limit decides
        yield handle


@at_once
def _send(data: Data, to: int, tag: int, comm: MpiComm) -> None:
    if background or (watches.open and not is_clear(data, False)):
        run_checked(send, comm, data, to, tag, comm)
    elif prepared := _sending(data, to, tag, comm, None):
        prepared.run(data.view(), process.site(2), tag)


@sending
def ssend(data: Data, to: int, tag: int, comm: MpiComm) -> Steps:
    if handle := _start_send(data, to, tag, comm, synchronous=True):
        yield handle


@sending
def rsend(data: Data, to: int, tag: int, comm: MpiComm) -> Steps:
    return send(data, to, tag, comm)


@sending
def bsend(data: Data, to: int, tag: int, comm: MpiComm) -> Steps:
    needed, room = data.nbytes + _BSEND_OVERHEAD, _attached[1] if _attached else 0
    if needed > room and to != PROC_NULL:
        raise MpiError(
            ErrorClass.BUFFER, f"it needs an attached buffer of {needed:,} bytes, and has {room:,}"
        )
    if handle := _start_send(data, to, tag, comm, synchronous=False):
        handle.abandon()
    yield from ()


@function
def buffer_attach(address: Address, size: Count) -> None:
    global _attached
    require(not _attached, ErrorClass.BUFFER, "a buffer is attached already")
    _attached = (address, size)


@function
def buffer_detach() -> tuple[Address, Count]:
    global _attached
    detached, _attached = _attached, None
    return detached or (0, 0)


@in_fortran("MPI_Buffer_detach")
def _detach(buffer: Ignored) -> int:
    return buffer_detach()[1]


@receiving
def recv(data: Data, source: int, tag: int, comm: MpiComm) -> Steps:
    return _finish_receive(_start_receive(source, tag, comm, data.datatype), data, comm)


@at_once
def _recv(data: Data, source: int, tag: int, comm: MpiComm, status: Address) -> None:
    prepared = _receiving(source, tag, comm, data.datatype)
    if background or not prepared or (watches.open and not is_clear(data, True)):
        write_status(run_checked(recv, comm, data, source, tag, comm), status)
        return
    _deliver(came := prepared.run(process.site(2)), data, comm)
    if status != STATUS_IGNORE:
        write_status(_status_of(came, comm), status)


@receiving
def sendrecv(
    sent: Data, to: int, send_tag: int, received: Data, source: int, receive_tag: int, comm: MpiComm
) -> Steps:
    if source != PROC_NULL:
        _pattern(source, receive_tag, comm)  # a call with a bad argument sends nothing
    outgoing = _start_send(sent, to, send_tag, comm, synchronous=None)
    incoming = _start_receive(source, receive_tag, comm, received.datatype)
    if outgoing:
        yield outgoing
    return (yield from _finish_receive(incoming, received, comm))


@receiving
def sendrecv_replace(
    data: Data, to: int, send_tag: int, source: int, receive_tag: int, comm: MpiComm
) -> Steps:
    return sendrecv(data, to, send_tag, data, source, receive_tag, comm)


@function
def probe(source: int, tag: int, comm: MpiComm) -> StatusValue:
    if source == PROC_NULL:
        return _FROM_NOBODY
    pattern, patience = _pattern(source, tag, comm), 1e-6
    # The sender may be waiting for our part of a collective. In the end only wait, so that a deadlock shows.
    while advance_background() and (patience := patience * 1.1) < 1e5:
        if found := comm.group.probe(*pattern, timeout=patience):
            return _status(found, comm)
    return _status(comm.group.probe(*pattern), comm)


@function
def iprobe(source: int, tag: int, comm: MpiComm) -> tuple[bool, StatusValue | None]:
    if source == PROC_NULL:
        return True, _FROM_NOBODY
    advance_background()
    found = comm.group.probe(*_pattern(source, tag, comm), wait=False)
    return (True, _status(found, comm)) if found else (False, None)


@dataclass(eq=False)
class MatchedMessage(
    MpiObject, null=Known(0x2C000000, "message_null", 0), noun="message", error=ErrorClass.REQUEST
):
    """One that a probe has taken, so that no other receive can."""

    comm: MpiComm | None
    receive: Handle | None


_NO_MESSAGE = MatchedMessage(None, None).predefine(Known(0x6C000000, "message_no_proc", 1))


def _matched(comm: MpiComm, receive: Handle | None) -> MatchedMessage:
    if not receive:
        return _NO_MESSAGE
    comm.requests.add(message := MatchedMessage(comm, receive))
    return message


@function
def mprobe(source: int, tag: int, comm: MpiComm) -> tuple[MatchedMessage, StatusValue]:
    handle = _start_receive(source, tag, comm)
    status = _status_of(result_of(comm, handle), comm) if handle else _FROM_NOBODY
    return _matched(comm, handle), status


@function
def improbe(source: int, tag: int, comm: MpiComm) -> tuple[bool, MatchedMessage | None, StatusValue | None]:
    with _matching:
        _, status = iprobe(source, tag, comm)
        if not status:
            return False, None, None
        return True, _matched(comm, _start_receive(status.source, status.tag, comm)), status


def _take(data: TypedBuffer, place: Handles[MatchedMessage]) -> tuple[MpiComm, Steps]:
    message = MatchedMessage.of(place[0])
    place[0], comm = message.release(), message.comm or PREDEFINED_COMMS[SELF]
    comm.requests.discard(message)
    return comm, _finish_receive(message.receive, data, comm)


@function
def mrecv(data: Data, place: Handles[MatchedMessage]) -> StatusValue:
    return complete(*_take(data, place))


@function
def imrecv(data: Data, place: Handles[MatchedMessage]) -> MpiRequest:
    comm, steps = _take(data, place)
    request = MpiRequest(comm, lambda: steps, receives=True)
    request.new_watch = lambda: watch("MPI_Imrecv", Sides(written=[data]), 0)
    return request.start()
