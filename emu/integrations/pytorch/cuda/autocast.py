"""CUDA's autocast, by way of the CPU's. That has the same narrow operators, and fewer that it widens."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.jit._builtins
from torch import Tensor

from emu.integrations.pytorch.cuda.device import location

_IN_FLOAT32: tuple[str, ...] = ("acos", "asin", "cosh", "erfinv", "exp", "expm1", "log", "log10", "log2")
_IN_FLOAT32 += ("log1p", "reciprocal", "rsqrt", "sinh", "tan", "pow.Tensor_Scalar", "pow.Tensor_Tensor")
_IN_FLOAT32 += ("pow.Scalar", "softplus", "layer_norm", "native_layer_norm", "rms_norm", "group_norm")
_IN_FLOAT32 += (
    "cosine_similarity",
    "logsumexp",
    "renorm",
    "dist",
    "upsample_nearest2d",
    "upsample_bilinear2d",
)
# These read narrow operands, and only give float32. Each has the place of its argument `dtype`.
_INTO_FLOAT32 = {"softmax.int": 2, "log_softmax.int": 2, "cumsum": 9, "cumprod": 9, "sum": 9}
_INTO_FLOAT32 |= {"sum.dim_IntList": 9, "linalg_vector_norm": 9}
_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
_is_enabled, _set_enabled = torch.is_autocast_enabled, torch.set_autocast_enabled
_get_dtype, _set_dtype = torch.get_autocast_dtype, torch.set_autocast_dtype
_plain_cross_entropy = torch._C._nn.cross_entropy_loss


class _Asked(threading.local):
    """What the script has set for the CPU. The real state follows CUDA's while that is on."""

    enabled, dtype = False, torch.bfloat16


_for_cpu = _Asked()


def patch() -> None:
    def set_enabled(*arguments: Any) -> None:
        if arguments[0] == "cpu":
            _for_cpu.enabled = arguments[1]
        else:
            _set_enabled(*arguments)
        _follow()

    def set_dtype(kind: str, dtype: torch.dtype) -> None:
        if kind == "cpu":
            _for_cpu.dtype = dtype
        else:
            _set_dtype(kind, dtype)
        _follow()

    def is_enabled(*kind: str) -> bool:
        return _for_cpu.enabled if kind == ("cpu",) else _is_enabled(*kind)

    def get_dtype(kind: str) -> torch.dtype:
        return _for_cpu.dtype if kind == "cpu" else _get_dtype(kind)

    vars(torch).update(set_autocast_enabled=set_enabled, set_autocast_dtype=set_dtype)
    vars(torch).update(is_autocast_enabled=is_enabled, get_autocast_dtype=get_dtype)


def _follow() -> None:
    on_gpu = _is_enabled("cuda")
    if on_gpu:
        _register()
    _set_enabled("cpu", on_gpu or _for_cpu.enabled)
    _set_dtype("cpu", _get_dtype("cuda") if on_gpu else _for_cpu.dtype)


@cache  # which also keeps the registrations alive
def _register() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    for name in (*_IN_FLOAT32, *_INTO_FLOAT32):
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
        library.impl(name, _widening(operator, _INTO_FLOAT32.get(name)), "AutocastCPU")
    vars(torch._C._nn).update(cross_entropy_loss=_cross_entropy)
    torch.jit._builtins._register_builtin(_cross_entropy, "aten::cross_entropy_loss")
    return library


def _cross_entropy(logits: Tensor, *arguments: Any) -> Tensor:
    """The CPU widens the logits first. A GPU widens only their softmax, which saves much memory."""
    if type(logits) is not Tensor or not _is_narrow(logits):
        return _plain_cross_entropy(logits, *arguments)
    whole = torch.ops.aten.cross_entropy_loss.default
    return whole._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, logits, *arguments)


def _widening(operator: Any, dtype_at: int | None) -> Callable[..., Any]:
    def kernel(*arguments: Any, **keywords: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(_KEY):
            if dtype_at is None:
                arguments = tuple(each.float() if _is_narrow(each) else each for each in arguments)
            elif _is_narrow(arguments[0]) and len(arguments) <= dtype_at and not keywords.get("dtype"):
                keywords["dtype"] = torch.float32
            return operator(*arguments, **keywords)

    return kernel


def _is_narrow(thing: Any) -> bool:
    narrow = isinstance(thing, Tensor) and thing.dtype in (torch.float16, torch.bfloat16)
    return narrow and location(thing) is not None and _is_enabled("cuda")
