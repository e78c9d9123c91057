"""The real library that a group stands in for: what it refuses, and what it shows the profiler."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from emu.errors import MismatchError
from emu.integrations.pytorch.tensors import lacks
from emu.mistakes.rule import Claim, Mistake
from emu.mistakes.terms import CHARACTERS, Run, Signature, Tag, clash
from emu.runtime.rank.comm import Comm
from emu.runtime.rank.sites import call_site

_OPS = {"SUM": "sum", "AVG": "avg", "PRODUCT": "prod", "MIN": "min", "MAX": "max", "PREMUL_SUM": "premul"}
_BITWISE = {"BAND": "band", "BOR": "bor", "BXOR": "bxor"}
_GLOO_DTYPES = {"float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"}
_GLOO_DTYPES |= {"complex64", "complex128"}
_NCCL_DTYPES = _GLOO_DTYPES | {"float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"}
_CONTIGUOUS = "Pass a contiguous copy of it."
_OTHER_TYPE = "Convert the tensor, or view it as another type."
_OWN_FRAMES = 16  # at most so many lie between a function of torch.distributed and its operator
DEFAULT_TIMEOUTS = {"gloo": timedelta(minutes=30), "nccl": timedelta(minutes=10)}


class Library:
    """`name` is "gloo" or "nccl"."""

    def __init__(self, name: str, comm: Comm) -> None:
        self.name, self.is_gloo, self.comm = name, name == "gloo", comm

    def objects(self, fault: str, error: type[Exception] = RuntimeError, cure: str = "") -> NoReturn:
        """The call would fail on a real cluster, with that class of error, or would give wrong values."""
        raise error(f"{'Gloo' if self.is_gloo else 'NCCL'} {fault}. {cure or self._other_backend}")

    @property
    def _other_backend(self) -> str:
        return f"Change the call, or use the backend {'nccl' if self.is_gloo else 'gloo'} for it."

    def for_message(self, tag: int) -> Comm:
        """NCCL has no tags: the messages between two ranks meet their receives in order."""
        if self.is_gloo:
            return self.comm
        is_batched = bool(c10d._world.pg_coalesce_state) or is_called_by("batch_isend_irecv")
        return self.comm.stating(Tag(tag, is_batched))

    def tag_of(self, tag: int) -> int:
        return tag if self.is_gloo else 0

    def check_received(self, sent: np.dtype, wanted: np.dtype, site: str) -> None:
        if sent != wanted and (found := clash(_signature(sent), _signature(wanted), 1)):
            text = f"reads a message of {sent} as {wanted} in its recv at {site}, with no conversion."
            self.comm.remark(
                Mistake(text, "Give both tensors the same dtype.", found.is_harmful, MismatchError)
            )

    def check_members(self, name: str) -> None:
        """torch knows a group only by how many came before it, so two groups of one name share a store."""
        cure = "Every rank must call new_group for every group, in one order, even where it is no member."
        members = str(sorted(self.comm.ranks))
        self.comm.remark(Claim(name, "new_group", members, call_site(), cure))

    def check_types(self, tensors: Sequence[torch.Tensor]) -> None:
        for name in {str(tensor.dtype).removeprefix("torch.") for tensor in tensors}:
            if self.is_gloo and name not in _GLOO_DTYPES:
                self.objects(f"refuses a collective on {name} (Invalid scalar type)", cure=_OTHER_TYPE)
            elif not self.is_gloo and name not in _NCCL_DTYPES:
                self.objects(
                    f"refuses {name} (Input tensor data type is not supported)", TypeError, _OTHER_TYPE
                )

    def check_contiguous(self, call: str, tensors: Sequence[torch.Tensor], error: type[Exception]) -> None:
        if not all(tensor.is_contiguous() if self.is_gloo else is_dense(tensor) for tensor in tensors):
            self.objects(f"refuses {call} with a tensor that is not contiguous", error, _CONTIGUOUS)

    def check_in_place(self, call: str, tensors: Sequence[torch.Tensor]) -> None:
        """Gloo takes the tensor's first address and its length, and ignores its strides."""
        if not all(is_dense(tensor) for tensor in tensors if tensor.layout == torch.strided):
            outcome, error = (
                ("gives wrong values for", RuntimeError) if self.is_gloo else ("refuses", ValueError)
            )
            self.objects(
                f"{outcome} {call} with a tensor that has gaps, such as a column", error, _CONTIGUOUS
            )

    def operation(self, boxed: Any, dtype: torch.dtype) -> str:
        """The name that `comm` has for a ReduceOp."""
        name, whole = (
            dist.ReduceOp.RedOpType(boxed.op()).name,
            not (dtype.is_floating_point or dtype.is_complex),
        )
        if name not in _OPS | _BITWISE:
            raise lacks(f"ReduceOp.{name}", f"It has {', '.join(_OPS | _BITWISE)}.")
        if (dtype.is_complex and name not in ("SUM", "AVG")) or (name in _BITWISE and not whole):
            raise RuntimeError(f"Cannot use ReduceOp.{name} with {dtype}")
        if name == "AVG" and dtype == torch.bool:
            raise RuntimeError("Cannot use ReduceOp.AVG with torch.bool")
        if name == "PREMUL_SUM" and (self.is_gloo or whole):
            raise RuntimeError(f"Cannot use ReduceOp.PREMUL_SUM with {'Gloo' if self.is_gloo else dtype}")
        if self.is_gloo and name == "AVG" and whole:
            self.objects("refuses to average integers")
        if not self.is_gloo and name in _BITWISE:
            self.objects(f"refuses ReduceOp.{name}", ValueError)
        return (_OPS | _BITWISE)[name]

    def announce(self, call: str, inputs: Sequence[torch.Tensor]) -> str:
        """Give a running profiler the library's event for this call, and return the event's name."""
        title = f"{self.name}:{'all_reduce' if self.is_gloo and call == 'reduce_scatter' else call}"
        if torch.autograd._profiler_enabled():
            record = torch.autograd._record_function_with_args_enter(title, *inputs)
            ended: Any = torch.futures.Future()
            torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(record, ended)
            # An event is asynchronous if another thread ends it. It ends at once: the host's time is not
            # the cluster's, and the profile may be over before the rank waits.
            thread = threading.Thread(target=ended.set_result, args=(None,), name="emu-profiler")
            thread.start()
            thread.join()
        return title


def is_called_by(*functions: str) -> bool:
    """Of torch.distributed. A backend cannot tell otherwise how a message was posted."""
    frame = sys._getframe(1)
    for _ in range(_OWN_FRAMES):
        if frame.f_code.co_name in functions and frame.f_globals is vars(c10d):
            return True
        frame = frame.f_back or frame
    return False


def _signature(dtype: np.dtype) -> Signature:
    return (Run(CHARACTERS if dtype == np.uint8 else dtype.name, dtype.itemsize, dtype.itemsize),)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill one run of memory, in any order."""
    expected = 1
    for step, length in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if length > 1 and step != expected:
            return not tensor.numel()
        expected *= length
    return True
