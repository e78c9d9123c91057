"""Puts, gets and atomic operations on a window."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np

from emu.integrations.mpi.buffers import BUFFER, COUNT, Data, TypedBuffer
from emu.integrations.mpi.chapters.epochs import await_post
from emu.integrations.mpi.checks import accesses as checks
from emu.integrations.mpi.constants import PROC_NULL, ErrorClass
from emu.integrations.mpi.datatype import Datatype
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.operation import OPERATIONS, MpiOperation
from emu.integrations.mpi.predefined import BYTE, PREDEFINED
from emu.integrations.mpi.request import MpiRequest, Steps
from emu.integrations.mpi.signatures import (
    FUNCTIONS,
    Address,
    Argument,
    CValue,
    Implementation,
    Long,
    MpiFunction,
    c_name,
    function,
)
from emu.integrations.mpi.windows import origin
from emu.integrations.mpi.windows.requests import NO_BYTES, Access, Action
from emu.integrations.mpi.windows.window import Flavor, Opened, Window
from emu.mistakes.windows import POSTED, UNDER_LOCK

_NOTHING = TypedBuffer(0, 0, BYTE)
_BY_ELEMENT = {each.element: each for each in PREDEFINED.values() if each.size}


class Remote(NamedTuple):
    rank: int
    displacement: int
    shape: TypedBuffer  # at address 0

    @classmethod
    def of(cls, rank: int, displacement: int, count: int, datatype: int) -> Remote:
        return cls(rank, displacement, _NOTHING if rank == PROC_NULL else TypedBuffer.of(0, count, datatype))


def _operand(op: MpiOperation, *buffer: int) -> TypedBuffer:
    return _NOTHING if op is OPERATIONS["no_op"] else TypedBuffer.of(*buffer)


There = Annotated[Remote, CValue((Argument.INT, Argument.LONG, COUNT, Datatype), Remote.of)]
Operand = Annotated[TypedBuffer, CValue(BUFFER, _operand, ("op",))]


def _place(window: Window, there: Remote) -> TypedBuffer:
    """In the target's addresses."""
    piece, shape = window.pieces[window.comm.peer(there.rank)], there.shape
    if not window.epoch:
        raise MpiError(
            ErrorClass.RMA_SYNC, "it is outside any epoch: it needs a fence, a start or a lock first"
        )
    if window.epoch in (Opened.START, Opened.LOCK) and there.rank not in window.reachable:
        raise MpiError(
            ErrorClass.RMA_SYNC, f"the epoch of {window.epoch.value} does not reach rank {there.rank}"
        )
    start = there.displacement * piece.unit
    if shape.nbytes and window.flavor is not Flavor.DYNAMIC:
        require(there.displacement >= 0, ErrorClass.DISP, f"the displacement is {there.displacement}")
        lower, upper = (start + bound for bound in shape.bounds())
        if lower < 0 or upper > piece.size:
            raise MpiError(
                ErrorClass.RMA_RANGE,
                f"bytes {lower:,} to {upper:,} are outside rank {there.rank}'s window of {piece.size:,}",
            )
    return TypedBuffer(piece.address + start, shape.count, shape.datatype)


def _no_steps() -> Steps:
    yield from ()


def _access(
    window: Window,
    there: Remote,
    access: Access,
    given: TypedBuffer | None = None,
    into: TypedBuffer | None = None,
    expected: np.ndarray = NO_BYTES,
) -> MpiRequest:
    if there.rank == PROC_NULL:
        return MpiRequest(window.comm, _no_steps, receives=False).start()
    place = _place(window, there)
    data = given.read() if given else NO_BYTES
    for nbytes, room in ((len(data), place.nbytes), (place.nbytes, into.nbytes if into else place.nbytes)):
        if nbytes > room:
            raise MpiError(ErrorClass.TRUNCATE, f"{nbytes:,} bytes are to go to a buffer of {room:,}")
    await_post(window, there.rank)
    data = np.concatenate([data, expected]) if len(expected) else data
    request = origin.send(window, there.rank, access._replace(place=place), data, into)
    epoch = {Opened.FENCE: window.fences, Opened.START: POSTED}.get(window.epoch or Opened.LOCK, UNDER_LOCK)
    alone = there.rank in window.locked_alone
    is_atomic = access.action in (Action.ACCUMULATE, Action.SWAP)
    request.watch = checks.accessed(window.comm, epoch, alone, there.rank, place, is_atomic, given, into)
    return request


def _also_with_request(implementation: Implementation) -> Implementation:
    """`put` becomes MPI_Put and MPI_Rput."""

    def without_request() -> MpiFunction:
        return MpiFunction(implementation, MpiFunction.of(implementation).parameters)

    def with_request() -> MpiFunction:
        return MpiFunction.of(implementation)._replace(run=under_lock)

    def under_lock(*arguments: Any) -> MpiRequest:
        is_fenced = arguments[-1].epoch is Opened.FENCE
        require(not is_fenced, ErrorClass.RMA_SYNC, "an access with a request needs a lock, and not a fence")
        return implementation(*arguments)

    FUNCTIONS[c_name(implementation.__name__)] = without_request
    FUNCTIONS[c_name(f"r{implementation.__name__}")] = with_request
    return implementation


@_also_with_request
def put(data: Data, there: There, window: Window) -> MpiRequest:
    return _access(window, there, Access(Action.PUT), data)


@_also_with_request
def get(data: Data, there: There, window: Window) -> MpiRequest:
    return _access(window, there, Access(Action.GET), into=data)


def _accumulation(op: MpiOperation, there: Remote) -> Access:
    require(op.predefined, ErrorClass.OP, "it takes only a predefined operation")
    if not (op.apply and there.shape.nbytes):
        return Access(Action.ACCUMULATE, op=op)
    op.check(there.shape.datatype)
    return Access(Action.ACCUMULATE, basic=_BY_ELEMENT[there.shape.datatype.element], op=op)


@_also_with_request
def accumulate(data: Data, there: There, op: MpiOperation, window: Window) -> MpiRequest:
    require(op is not OPERATIONS["no_op"], ErrorClass.OP, "MPI_NO_OP is only for calls that fetch")
    return _access(window, there, _accumulation(op, there), data)


@_also_with_request
def get_accumulate(data: Operand, result: Data, there: There, op: MpiOperation, window: Window) -> MpiRequest:
    return _access(window, there, _accumulation(op, there), data, result)


@function
def fetch_and_op(
    data: Address, result: Address, datatype: Datatype, rank: int, at: Long, op: MpiOperation, window: Window
) -> None:
    operand, there = _operand(op, data, 1, datatype.handle), Remote.of(rank, at, 1, datatype.handle)
    get_accumulate(operand, TypedBuffer(result, 1, datatype), there, op, window)


@function
def compare_and_swap(
    new: Address, expected: Address, result: Address, datatype: Datatype, rank: int, at: Long, window: Window
) -> None:
    require(datatype.predefined, ErrorClass.TYPE, "it takes only a predefined datatype")
    given, compared, into = (TypedBuffer(address, 1, datatype) for address in (new, expected, result))
    there = Remote.of(rank, at, 1, datatype.handle)
    _access(window, there, Access(Action.SWAP), given, into, compared.read())
