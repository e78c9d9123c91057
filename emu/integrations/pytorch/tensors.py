"""Tensors as numpy arrays, with no call of a torch operator: the profiler and tracers would record it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import torch

_is_in_memory = vars(torch._C.TensorBase)["is_cpu"].__get__  # as an emulated GPU's tensors are


class Assumed(np.ndarray):
    """Under `emu predict`: values that are right only if the ranks that were not traced gave the same."""

    doubt = 1


class Invented(Assumed):
    """Under `emu predict`: stand-ins for values that were never computed."""

    doubt = 2


# How much a storage's values are in doubt, and whether it lacks memory for them altogether.
torch.UntypedStorage._doubt, torch.UntypedStorage._hollow = 0, False


def invented(shape: int | tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """It takes no memory. Ones are safe to divide by, and zeros to index with."""
    return np.broadcast_to(np.full((), dtype.kind not in "iub", dtype), shape).view(Invented)


def is_hollow(array: np.ndarray) -> bool:
    return type(array) is Invented and not array.flags.writeable


def lacks(what: str, advice: str = "") -> NotImplementedError:
    return NotImplementedError(f"smp-emu does not support {what}. {advice}".rstrip())


def array_of(tensor: torch.Tensor) -> np.ndarray:
    """The tensor's own memory, with its strides. Do not keep it: FSDP frees and moves tensors' storage.

    `Tensor.numpy` would forbid that for ever.
    """
    if tensor.layout != torch.strided:
        raise lacks("sparse tensors in this call", "Only all_reduce takes them.")
    if not _is_in_memory(tensor):
        raise lacks(f"tensors on {tensor.device.type}", "Keep them on the CPU.")
    dtype, size = _numpy_dtype(tensor.dtype), tensor.itemsize
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), dtype)
    storage: Any = tensor.untyped_storage()
    if not storage.nbytes():
        raise RuntimeError("the storage of a tensor in this call has been freed")
    if storage._hollow:
        return invented(tuple(tensor.shape), dtype)
    interface = {"data": (tensor.data_ptr(), False), "typestr": f"V{size}", "version": 3}
    interface |= {"shape": tuple(tensor.shape), "strides": tuple(size * step for step in tensor.stride())}
    array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor)).view(dtype)
    return array.view((Assumed, Invented)[storage._doubt - 1]) if storage._doubt else array


@cache
def _numpy_dtype(dtype: torch.dtype) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    try:
        return np.dtype(getattr(ml_dtypes, name, name))
    except TypeError:
        raise lacks(f"tensors of {dtype}") from None


def joined(tensors: Sequence[torch.Tensor]) -> np.ndarray:
    """One flat vector of all their values."""
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise ValueError("the tensors of one call must have one dtype")
    flat = [array_of(tensor).reshape(-1) for tensor in tensors]
    return flat[0] if len(flat) == 1 else _concatenated(flat)


def _concatenated(vectors: list[np.ndarray]) -> np.ndarray:
    if any(map(is_hollow, vectors)):
        return invented(sum(map(len, vectors)), vectors[0].dtype)
    return np.concatenate(vectors).view(max(map(type, vectors), key=lambda kind: getattr(kind, "doubt", 0)))


def fill(tensors: Sequence[torch.Tensor], values: np.ndarray | list[np.ndarray] | None) -> None:
    """The reverse of `joined`. `values` is None on the ranks to which a call gives nothing."""
    if values is None:
        return
    flat, start = _concatenated(values) if isinstance(values, list) else values.reshape(-1), 0
    for array in map(array_of, tensors):
        part = flat[start : (start := start + array.size * array.itemsize // flat.itemsize)]
        if not is_hollow(array):
            array[...] = part.view(array.dtype).reshape(array.shape)
    if isinstance(flat, Assumed):
        cast_doubt(tensors, flat.doubt)


def cast_doubt(tensors: Sequence[torch.Tensor], doubt: int) -> None:
    for tensor in tensors:
        storage: Any = tensor.untyped_storage()
        storage._doubt = max(storage._doubt, doubt)


def tensor_of(values: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    fill([tensor := torch.empty(values.shape, dtype=dtype)], values)
    return tensor


def scaled(values: np.ndarray, factor: float) -> np.ndarray:
    return values if is_hollow(values) else values * values.dtype.type(factor)
