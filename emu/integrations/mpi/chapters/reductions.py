"""The collectives that reduce. They run the scenario's algorithms wherever `comm` has the operation."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated

import numpy as np

from emu.integrations.mpi import by_messages, process
from emu.integrations.mpi.buffers import ADDRESS, COUNT, TypedBuffer
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.constants import IN_PLACE, PROC_NULL, ErrorClass
from emu.integrations.mpi.datatype import Datatype
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.operation import MpiOperation
from emu.integrations.mpi.request import Steps, at_once, background, collective, run_checked
from emu.integrations.mpi.signatures import (
    ArrayOf,
    Callback,
    CValue,
    Handles,
    function,
)


@dataclass(slots=True)
class Reduction:
    sent: TypedBuffer
    received: TypedBuffer
    op: MpiOperation
    is_in_place: bool
    counts: Sequence[int] = ()  # in a reduce-scatter, each rank's share

    @staticmethod
    @process.remembered
    def of(sent: int, received: int, count: int, datatype: int, op: int) -> Reduction:
        result, operation = TypedBuffer.of(received, count, datatype), MpiOperation.of(op)
        if result.datatype not in operation.fits:
            operation.check(result.datatype)
        if sent == IN_PLACE:
            return Reduction(result, result, operation, True)
        return Reduction(TypedBuffer(sent, count, result.datatype), result, operation, False)

    @classmethod
    def scattered(
        cls, comm: MpiComm, sent: int, received: int, counts: Sequence[int], *rest: int
    ) -> Reduction:
        shares = [counts] * comm.size if isinstance(counts, int) else counts[: comm.size]
        require(min(shares) >= 0, ErrorClass.COUNT, f"a count is {min(shares)}")
        whole = cls.of(sent, received, sum(shares), *rest)
        return cls(whole.sent, whole.received.part(0, shares[comm.rank]), whole.op, whole.is_in_place, shares)

    def unit(self, comm: MpiComm, instead: str) -> np.dtype | None:
        """What to give the scenario's algorithm. If it cannot do this reduction, tell the user what does."""
        unit = None if comm.remote else self.op.unit(self.sent.datatype)
        if unit is None and comm.size + len(comm.remote) > 1:
            what = f"with {self.op} on {self.sent.datatype.name or 'a derived datatype'}"
            what, instead = ("on an intercommunicator", "direct messages") if comm.remote else (what, instead)
            process.warn_of_messages(f"a reduction {what}", instead)
        return unit

    def combine(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.op.combine(self.sent.datatype, left, right)

    def operand(self) -> np.ndarray:
        return self.sent.read().copy()

    def directly(self, comm: MpiComm, outgoing: Sequence[tuple[int, np.ndarray]], receives: bool) -> Steps:
        """Each operand goes straight to the rank that wants the result."""
        came = yield from by_messages.exchange(comm, outgoing, range(comm.peers) if receives else ())
        return functools.reduce(self.combine, came) if receives else None

    def deliver(self, result: np.ndarray | None) -> None:
        if result is not None:
            self.received.write(result)


_LOGICAL = ("land", "lor", "lxor")  # their operands have to be made 0 or 1 first
_EVEN = (ADDRESS, ADDRESS, COUNT, Datatype, MpiOperation)
_UNEVEN = (ADDRESS, ADDRESS, ArrayOf(COUNT), Datatype, MpiOperation)
Whole = Annotated[Reduction, CValue(_EVEN, Reduction.of)]
EvenShares = Annotated[Reduction, CValue(_EVEN, Reduction.scattered, ("comm",))]
Shares = Annotated[Reduction, CValue(_UNEVEN, Reduction.scattered, ("comm",))]


@collective
def reduce(call: Whole, root: int, comm: MpiComm) -> Steps:
    is_root = comm.is_root(root)
    if (unit := call.unit(comm, "a binomial tree")) is not None:
        result = yield comm.group.reduce(call.sent.read().view(unit), root, call.op.name, wait=False)
    elif comm.remote:
        outgoing = [] if is_root or root == PROC_NULL else [(root, call.operand())]
        result = yield from call.directly(comm, outgoing, is_root)
    else:
        result = yield from by_messages.reduce(comm, call.operand(), call.combine, root)
    call.deliver(result)


@collective
def allreduce(call: Whole, comm: MpiComm) -> Steps:
    if (unit := call.unit(comm, "recursive doubling")) is not None:
        result = yield comm.group.allreduce(call.sent.read().view(unit), call.op.name, wait=False)
    elif comm.remote:
        result = yield from call.directly(comm, list(enumerate([call.operand()] * comm.peers)), True)
    else:
        result = yield from by_messages.allreduce(comm, call.operand(), call.combine)
    call.deliver(result)


@at_once
def _allreduce(call: Whole, comm: MpiComm) -> None:
    sent, op = call.sent, call.op
    key = (comm, op, sent.datatype, sent.count)
    if not (prepared := process.prepared.get(key)) and not (comm.remote or op.name in _LOGICAL):  # noqa: SIM102
        if (unit := op.unit(sent.datatype)) is not None:
            count = sent.nbytes // unit.itemsize
            prepared = process.keep(key, comm.group.prepare_collective("allreduce", unit, count, op.name))
    may_overlap = abs(sent.address - call.received.address) < sent.count * sent.datatype.extent
    if background or not prepared or (may_overlap and not call.is_in_place):
        run_checked(allreduce, comm, call, comm)
    else:
        call.received.write(prepared.run(sent.view(), process.site(2)))


@collective
def reduce_scatter(call: Shares, comm: MpiComm) -> Steps:
    return _reduce_scatter(call, comm, "")


def _reduce_scatter(call: Reduction, comm: MpiComm, variant: str) -> Steps:
    sizes = [count * call.sent.datatype.size for count in call.counts]
    cuts = list(accumulate(sizes[:-1]))
    if (unit := call.unit(comm, "direct messages")) is not None:
        counts = [size // unit.itemsize for size in sizes]
        result = yield comm.group.reduce_scatter(
            call.sent.read().view(unit), call.op.name, counts=counts, wait=False, variant=variant
        )
    elif comm.remote:  # only the other group knows how it shares out the result
        whole = yield from call.directly(comm, list(enumerate([call.operand()] * comm.peers)), True)
        result = np.split(whole, cuts)[comm.rank]
    else:
        result = yield from call.directly(comm, list(enumerate(np.split(call.operand(), cuts))), True)
    call.deliver(result)


@collective
def reduce_scatter_block(call: EvenShares, comm: MpiComm) -> Steps:
    return _reduce_scatter(call, comm, "block")


@collective
def scan(call: Whole, comm: MpiComm) -> Steps:
    comm.require_one_group()
    call.deliver((yield from by_messages.scan(comm, call.operand(), call.combine, inclusive=True)))


@collective
def exscan(call: Whole, comm: MpiComm) -> Steps:
    comm.require_one_group()
    call.deliver((yield from by_messages.scan(comm, call.operand(), call.combine, inclusive=False)))


@function
def op_create(callback: Callback, commutes: bool) -> MpiOperation:
    return MpiOperation("", callback, commutes=commutes)


@function
def op_free(handle: Handles[MpiOperation]) -> None:
    handle[0] = MpiOperation.to_free(handle[0]).release()
    process.forget_answers()


@function
def op_commutative(op: MpiOperation) -> bool:
    return op.commutes


@function
def reduce_local(call: Whole) -> None:
    apart = call.sent.address != call.received.address
    require(apart or not call.sent.nbytes, ErrorClass.BUFFER, "the two buffers are the same")
    call.deliver(call.combine(call.sent.read(), call.received.read()))
