"""torch's collectives as calls of `comm`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from emu.integrations.pytorch import watching
from emu.integrations.pytorch.messages import Messages
from emu.integrations.pytorch.tensors import Assumed, array_of, fill, invented, joined, scaled, tensor_of
from emu.integrations.pytorch.work import EmulatedWork
from emu.runtime.rank.comm import Comm, Handle

Tensors = list[Tensor]
Op = Any  # a ReduceOp, as the dispatcher boxes it


class GroupCalls(Messages):
    """The arguments are the operators'. An outer list has one entry for each device, so here just one."""

    def __init__(
        self, world: Comm, ranks: Sequence[int], name: str, library: str, timeout: timedelta, feedback: bool
    ) -> None:
        comm = world.subgroup(ranks, name=name, keep_order=True, library=library)
        assert comm
        super().__init__(comm, library, timeout)
        self._name = name
        self.options: Any = None  # torch's, of the call that is being made
        self._unwaited: dict[EmulatedWork, None] = {}
        self._feedback, self._backward, self._calls_in_backward = feedback, -1, 0

    def split(self, ranks: Sequence[int], name: str, timeout: timedelta) -> GroupCalls:
        return GroupCalls(
            self.comm, ranks, f"{self._name} {name}", self.library.name, timeout, self._feedback
        )

    def is_idle(self) -> bool:
        return not self._unwaited

    def is_plain(self) -> bool:
        """Whether a call needs nothing but its tensor and its arguments."""
        return not self._feedback and self.seconds(self.timeout) is None

    def shut_down(self) -> None:
        for work in list(self._unwaited):
            work.exception()
        watching.end_unwaited(self._unwaited_messages, self.may_time_out, self.library.is_gloo)
        self.comm.free()

    # Reductions

    def allreduce(self, tensors: Tensors, op: Op, _sparse_indices: Tensor | None = None) -> EmulatedWork:
        if tensors[0].is_sparse:
            return self._sparse_allreduce(tensors[0], op)
        self.library.check_in_place("all_reduce", tensors)
        return self._allreduce([[tensor] for tensor in tensors], op)

    def allreduce_coalesced(self, tensors: Tensors, op: Op) -> EmulatedWork:
        return self._allreduce([tensors], op)

    def _allreduce(self, vectors: list[Tensors], op: Op) -> EmulatedWork:
        name = self.library.operation(op, vectors[0][0].dtype)
        title = self._begin("all_reduce", [tensor for tensors in vectors for tensor in tensors])
        handles = [self._reduce(self.comm.allreduce, each, name, key=self._key(each)) for each in vectors]
        return self._filling(title, handles, vectors)

    def _sparse_allreduce(self, tensor: Tensor, op: Op) -> EmulatedWork:
        """As in Gloo, all ranks gather each other's entries and add them up."""
        if self.library.operation(op, tensor.dtype) != "sum":
            raise RuntimeError("all_reduce of sparse tensors only works with ReduceOp.SUM")
        if not self.library.is_gloo:
            self.library.objects("refuses sparse tensors")
        title, own, comm = self._begin("sparse_all_reduce", [tensor]), tensor.detach().coalesce(), self.comm
        indices, values = array_of(own.indices()).T, array_of(own.values())
        entries = comm.all_gather(np.int64(len(values)), wait=False).wait(self.seconds(self.timeout)).tolist()
        handles = [
            comm.all_gather(array, counts=[n * prod(array.shape[1:]) for n in entries], wait=False)
            for array in (indices, values)
        ]

        def store(*gathered: list[np.ndarray]) -> None:
            places, addends = (
                np.concatenate(blocks).reshape(sum(entries), *array.shape[1:])
                for blocks, array in zip(gathered, (indices, values), strict=True)
            )
            parts = tensor_of(places, torch.int64).t(), tensor_of(addends, tensor.dtype)
            with torch.no_grad():
                tensor.copy_(torch.sparse_coo_tensor(*parts, tensor.shape, check_invariants=True).coalesce())

        return self._work(title, handles, [tensor], store, self._unwaited)

    def reduce(self, tensors: Tensors, op: Op, root: int, _root_tensor: int) -> EmulatedWork:
        name = self.library.operation(op, tensors[0].dtype)
        self.library.check_in_place("reduce", tensors)
        title = self._begin("reduce", tensors)
        return self._filling(title, [self._reduce(self.comm.reduce, tensors, name, root=root)], [tensors])

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], op: Op) -> EmulatedWork:
        counts = self._counts("reduce_scatter", inputs[0], outputs[0], uneven=True)
        if counts and outputs[0].is_complex():
            counts = [2 * count for count in counts]
        return self._reduce_scatter(outputs, inputs, op, counts)

    def reduce_scatter_base(self, output: Tensor, whole: Tensor, op: Op) -> EmulatedWork:
        return self.reduce_scatter_tensor_coalesced([output], [whole], op)

    def reduce_scatter_tensor_coalesced(self, outputs: Tensors, inputs: Tensors, op: Op) -> EmulatedWork:
        for output, whole in zip(outputs, inputs, strict=True):
            self._check_whole("reduce_scatter", whole, output)
        return self._reduce_scatter(outputs, [[whole] for whole in inputs], op, None)

    def _reduce_scatter(
        self, outputs: Tensors, inputs: list[Tensors], op: Op, counts: list[int] | None
    ) -> EmulatedWork:
        name = self.library.operation(op, outputs[0].dtype)
        title = self._begin("reduce_scatter", [tensor for blocks in inputs for tensor in blocks])
        handles = [
            self._reduce(self.comm.reduce_scatter, blocks, name, counts=counts, key=self._key(blocks))
            for blocks in inputs
        ]
        return self._filling(title, handles, [[output] for output in outputs])

    def _reduce(self, call: Callable[..., Handle], tensors: Tensors, op: str, **options: Any) -> Handle:
        values = _summable(tensors)
        if op == "premul":
            values, op = scaled(values, float(self.options.reduceOp.factor)), "sum"
        elif op == "avg" and not self.library.is_gloo and tensors[0].is_floating_point():
            options["divide"] = "before"  # as NCCL does, so that no sum overflows
        return call(values, op=op, wait=False, **options)

    # Calls that move values. They keep their type, so that a table's wire format applies.

    def broadcast(self, tensors: Tensors, root: int, root_tensor: int) -> EmulatedWork:
        self.library.check_in_place("broadcast", tensors)
        title = self._begin("broadcast", tensors)
        handle = self.comm.broadcast(joined([tensors[root_tensor]]), root, wait=False)
        return self._filling(title, [handle] * len(tensors), [[tensor] for tensor in tensors])

    def allgather(self, outputs: list[Tensors], inputs: Tensors) -> EmulatedWork:
        counts = self._counts("all_gather", outputs[0], inputs[0], uneven=not self.library.is_gloo)
        self._check_shapes("all_gather", outputs[0], inputs[0])
        title = self._begin("all_gather", inputs)
        return self._filling(
            title, [self.comm.all_gather(joined(inputs), counts=counts, wait=False)], outputs
        )

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors) -> EmulatedWork:
        for at, own in enumerate(inputs):
            self._counts("all_gather_coalesced", [blocks[at] for blocks in outputs], own)
        title, every = self._begin("all_gather", inputs), [block for blocks in outputs for block in blocks]
        return self._filling(title, [self.comm.all_gather(joined(inputs), wait=False)], [every])

    def allgather_base(self, whole: Tensor, own: Tensor) -> EmulatedWork:
        return self.allgather_into_tensor_coalesced([whole], [own])

    def allgather_into_tensor_coalesced(self, outputs: Tensors, inputs: Tensors) -> EmulatedWork:
        for whole, own in zip(outputs, inputs, strict=True):
            self._check_whole("all_gather", whole, own)
        title = self._begin("all_gather", inputs)
        handles = [self.comm.all_gather(joined([own]), wait=False) for own in inputs]
        return self._filling(title, handles, [[whole] for whole in outputs])

    def gather(self, outputs: list[Tensors], inputs: Tensors, root: int) -> EmulatedWork:
        if outputs:
            self._counts("gather", outputs[0], inputs[0])
            self._check_shapes("gather", outputs[0], inputs[0])
        title = self._begin("gather", inputs)
        return self._filling(title, [self.comm.gather(joined(inputs), root, wait=False)], outputs or [[]])

    def gather_into_tensor(self, whole: Tensor, own: Tensor, root: int) -> EmulatedWork:
        if root == self.comm.rank:
            _check_fits("gather", whole, own, self.comm.size)
        title = self._begin("gather", [own])
        return self._filling(title, [self.comm.gather(joined([own]), root, wait=False)], [[whole]])

    def scatter(self, outputs: Tensors, inputs: list[Tensors], root: int) -> EmulatedWork:
        if inputs:
            self._counts("scatter", inputs[0], outputs[0])
            self._check_shapes("scatter", inputs[0], outputs[0])
            whole = joined(inputs[0])
        else:
            whole = np.empty(self.comm.size * outputs[0].numel(), array_of(outputs[0]).dtype)
        self.library.check_in_place("scatter", outputs)
        self.library.check_types(outputs)
        title = self._begin("scatter", inputs[0] if inputs else [])
        return self._filling(title, [self.comm.scatter(whole, root, wait=False)], [outputs])

    def alltoall_base(
        self, output: Tensor, whole: Tensor, output_rows: list[int], input_rows: list[int]
    ) -> EmulatedWork:
        self.library.check_contiguous("all_to_all_single", [output, whole], ValueError)
        if not (output_rows or input_rows):
            _check_fits("all_to_all_single", output, whole, 1)
            title = self._begin("all_to_all", [whole])
            self._split(whole, [])
            return self._filling(title, [self.comm.all_to_all(joined([whole]), wait=False)], [[output]])
        return self._exchange(
            [output], [whole], self._split(output, output_rows), self._split(whole, input_rows)
        )

    def alltoall(self, outputs: Tensors, inputs: Tensors) -> EmulatedWork:
        if not len(outputs) == len(inputs) == self.comm.size:
            raise ValueError(
                f"all_to_all needs {self.comm.size} tensors each way, not {len(inputs)} and {len(outputs)}"
            )
        self._check_shapes("all_to_all", [*inputs, *outputs], inputs[0])
        return self._exchange(
            outputs, inputs, *([each.numel() for each in side] for side in (outputs, inputs))
        )

    def _exchange(
        self, outputs: Tensors, inputs: Tensors, expected: list[int], sent: list[int]
    ) -> EmulatedWork:
        if len({tensor.dtype for tensor in (*outputs, *inputs)}) > 1:
            raise RuntimeError("the inputs and outputs of all_to_all must have one dtype")

        def store(blocks: list[np.ndarray]) -> None:
            if isinstance(blocks[0], Assumed):  # only the sizes that this rank expects are known
                blocks = [invented(sum(expected), blocks[0].dtype)]
            elif (got := [len(block) for block in blocks]) != expected:
                raise RuntimeError(f"all_to_all expected {expected} elements from the ranks, and got {got}")
            fill(outputs, blocks)

        title = self._begin("all_to_all", inputs)
        handle = self.comm.all_to_all(joined(inputs), counts=sent, wait=False)
        return self._work(title, [handle], outputs, store, self._unwaited)

    def barrier(self, _tensor: Tensor, _devices: list[int]) -> EmulatedWork:
        """As in Gloo, it ends after the group's earlier collectives, whether or not they were waited for."""
        earlier, title = list(self._unwaited), self._begin("barrier", [])

        def finish_earlier(_: None) -> None:
            while earlier:
                earlier.pop(0).wait()

        return self._work(title, [self.comm.barrier(wait=False)], [], finish_earlier, self._unwaited)

    def _begin(self, call: str, inputs: Tensors) -> str:
        self.library.check_types(inputs)
        return self.library.announce(call, inputs)

    def _filling(self, title: str, handles: list[Handle], targets: Sequence[Tensors]) -> EmulatedWork:
        """What each handle returns is spread over its list of tensors."""

        def store(*results: Any) -> None:
            for tensors, values in zip(targets, results, strict=True):
                fill(tensors, values)

        return self._work(
            title, handles, [each for tensors in targets for each in tensors], store, self._unwaited
        )

    def _key(self, tensors: Tensors) -> str:
        """Error feedback tells the calls of a backward pass apart by their order, and others by shape."""
        if not self._feedback:
            return ""
        if (backward := torch._C._current_graph_task_id()) == -1:
            return str([tuple(tensor.shape) for tensor in tensors])
        self._calls_in_backward = self._calls_in_backward + 1 if backward == self._backward else 0
        self._backward = backward
        return f"bucket {self._calls_in_backward}"

    def _split(self, tensor: Tensor, rows: list[int]) -> list[int]:
        """The elements of each rank's block, from its rows."""
        ranks, length = self.comm.size, tensor.shape[0] if tensor.dim() else 1
        rows = rows or [length // ranks] * ranks
        if len(rows) != ranks or sum(rows) != length:
            raise RuntimeError(f"all_to_all_single cannot cut {length} rows into {rows} for {ranks} ranks")
        return [count * prod(tensor.shape[1:]) for count in rows]

    def _counts(self, call: str, blocks: Tensors, own: Tensor, uneven: bool = False) -> list[int] | None:
        """Check a list that has a tensor for each rank. Returns their sizes, if those may and do differ."""
        if len(blocks) != self.comm.size:
            raise ValueError(f"{call} needs a list of {self.comm.size} tensors, not of {len(blocks)}")
        for block in [blocks[self.comm.rank]] if uneven else blocks:
            _check_fits(call, block, own, 1)
        counts = [block.numel() for block in blocks]
        return counts if len(set(counts)) > 1 else None

    def _check_shapes(self, call: str, blocks: Tensors, own: Tensor) -> None:
        if self.library.is_gloo and any(block.shape != own.shape for block in blocks):
            self.library.objects(f"refuses {call} with tensors that differ in shape")

    def _check_whole(self, call: str, whole: Tensor, own: Tensor) -> None:
        _check_fits(call, whole, own, self.comm.size)
        if (
            self.library.is_gloo
            and own.dim()
            and whole.shape != (self.comm.size * own.shape[0], *own.shape[1:])
        ):
            self.library.objects(
                f"refuses {call} unless the whole tensor is the blocks joined along their first axis"
            )


def _check_fits(call: str, tensor: Tensor, own: Tensor, times: int) -> None:
    if (tensor.dtype, tensor.numel()) != (own.dtype, times * own.numel()):
        raise RuntimeError(
            f"{call} needs a tensor with {times * own.numel()} elements of {own.dtype}, "
            f"not {tensor.numel()} of {tensor.dtype}"
        )


def _summable(tensors: Tensors) -> np.ndarray:
    """A complex number is summed as two real ones."""
    flat = joined(tensors)
    return np.ascontiguousarray(flat).view(flat.real.dtype) if flat.dtype.kind == "c" else flat
