"""A short way for the blocking calls that loops repeat: `all_reduce`, `send` and `recv`.

The way through torch's C++ and its dispatcher takes longer than the call. So once a call has gone that way
and passed every check, the next with the same arguments goes straight to `comm`, if nobody is watching.
"""

from __future__ import annotations

import ctypes
import inspect
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import distributed_c10d as c10d

from emu.errors import EmuError
from emu.integrations.pytorch import watching
from emu.integrations.pytorch.tensors import array_of
from emu.runtime.rank.sites import call_site

if TYPE_CHECKING:
    from emu.integrations.pytorch.collectives import GroupCalls

_MOST_KNOWN = 1024
_OPS = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.PRODUCT: "prod",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
}
_is_compiling, _is_profiling = torch.compiler.is_dynamo_compiling, torch.autograd._profiler_enabled
_dispatch_modes, _function_modes = (
    torch._C._len_torch_dispatch_stack,
    torch._C._is_torch_function_mode_enabled,
)

Way = Callable[[Tensor, np.ndarray], Any]


class _Repeat(NamedTuple):
    calls: GroupCalls
    way: Way
    memory: Any  # the type of a C array as long as the tensor
    dtype: np.dtype


_known: dict[Hashable, _Repeat] = {}
_untimed: AbstractContextManager[Any] = nullcontext()


def forget() -> None:
    """When a group ends, or changes its timeout."""
    global _untimed
    _known.clear()
    _untimed = nullcontext()


def patch() -> None:
    """Only the names that scripts use. torch knows its own functions by their identity."""
    finders: dict[str, Callable[..., Way | None]] = {"all_reduce": _all_reduce, "send": _send, "recv": _recv}
    for name, find in finders.items():
        setattr(dist, name, _shortened(getattr(c10d, name), find))


def _shortened(plain: Callable[..., Any], find: Callable[..., Way | None]) -> Callable[..., Any]:
    signature = inspect.signature(plain)

    @wraps(plain)
    def call(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        if _is_compiling():
            return plain(tensor, *arguments, **keywords)
        with _untimed:
            watched = (
                _dispatch_modes() or _function_modes() or _is_profiling() or c10d._world.pg_coalesce_state
            )
            if watched or type(tensor) is not Tensor or tensor.is_sparse or not tensor.is_contiguous():
                return plain(tensor, *arguments, **keywords)
            try:
                key = (find, tensor.shape, tensor.dtype, arguments, *keywords.items())
                repeat = _known.get(key)
            except TypeError:  # torch will say what is wrong with that argument
                return plain(tensor, *arguments, **keywords)
            address = tensor.data_ptr() if tensor.is_cpu else 0
            if repeat and address and repeat.calls.is_idle() and watching.is_idle():
                repeat.calls.started += 1
                try:
                    return repeat.way(
                        tensor, np.frombuffer(repeat.memory.from_address(address), repeat.dtype)
                    )
                except EmuError as error:
                    raise dist.DistBackendError(str(error)) from None
            result = plain(tensor, *arguments, **keywords)
            if address and not repeat and not keywords.get("async_op"):
                _remember(key, find, signature.bind(tensor, *arguments, **keywords).arguments)
            return result

    return call


def _remember(key: Hashable, find: Callable[..., Way | None], given: dict[str, Any]) -> None:
    global _untimed
    group, tensor = given.pop("group", None) or c10d._world.default_pg, given.pop("tensor")
    calls: GroupCalls | None = getattr(group, "calls", None)
    if not calls or not calls.is_plain() or tensor.is_complex():
        return
    if way := find(calls, group, **given):
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        _known[key] = _Repeat(calls, way, ctypes.c_char * tensor.nbytes, array_of(tensor).dtype)
        _untimed = calls.comm.untimed()


def _all_reduce(
    calls: GroupCalls, _group: Any, op: Any = dist.ReduceOp.SUM, async_op: bool = False
) -> Way | None:
    if async_op or type(op) is not dist.ReduceOp.RedOpType or op not in _OPS:
        return None
    allreduce, name = calls.comm.allreduce, _OPS[op]

    def way(_: Tensor, values: np.ndarray) -> None:
        values[:] = allreduce(values, name)

    return way


def _send(calls: GroupCalls, group: Any, dst: Any = None, tag: int = 0, group_dst: Any = None) -> Way:
    peer = c10d._canonicalize_group_rank(group, dst, group_dst)
    send, own_tag = calls.library.for_message(tag).send, calls.library.tag_of(tag)
    return lambda _, values: send(values, peer, own_tag)


def _recv(calls: GroupCalls, group: Any, src: Any = None, tag: int = 0, group_src: Any = None) -> Way | None:
    if src is None and group_src is None:
        return None
    peer = c10d._canonicalize_group_rank(group, src, group_src)
    receive, own_tag = calls.library.for_message(tag).receive, calls.library.tag_of(tag)

    def way(tensor: Tensor, values: np.ndarray) -> int:
        message = receive(peer, own_tag)
        if message.dtype == values.dtype and message.size == values.size:
            values[:] = message.ravel()
        else:
            calls.deliver(message, tensor, call_site())
        return calls.comm.ranks[peer]

    return way
