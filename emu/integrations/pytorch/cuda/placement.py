"""Where a tensor says that it is, and the ways to move it or to make it on the GPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
import torch.jit._builtins
import torch.utils._device
from torch import Tensor

from emu.integrations.pytorch.cuda import device
from emu.integrations.pytorch.cuda.device import location
from emu.integrations.pytorch.cuda.operators import HOST

_Base: Any = torch._C.TensorBase
_Device, _parse_to = torch.device, torch._C._nn._parse_to
_LIKE = ("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like")
_NEW = ("new_empty", "new_zeros", "new_ones", "new_full", "new_tensor", "new_empty_strided")
_OLD_TYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "Long": torch.int64}
_OLD_TYPES |= {"BFloat16": torch.bfloat16, "Int": torch.int32, "Byte": torch.uint8, "Bool": torch.bool}


def resolved(named: Any) -> torch.device:
    """A device as the operators are to see it: a GPU and the host both have an index."""
    found = _Device("cuda", named) if type(named) is int else _Device(named)
    if found.type != "cuda":
        return HOST if found.type == "cpu" and device.in_use() else found
    torch.cuda._lazy_init()
    gpu = device.get()
    if found.index is None:
        return _Device("cuda", gpu.selected.index)
    if found.index >= gpu.gpu.in_node:
        raise RuntimeError(
            f"CUDA error: invalid device ordinal: a node has {gpu.gpu.in_node} GPUs, not {found}"
        )
    return found


def patch_requests() -> None:
    """The functions that a script may ask for a GPU first with."""
    factories = [each.__name__ for each in torch.utils._device._device_constructors()]
    for name in (*factories, *_LIKE, "normal"):
        plain: Any = getattr(torch, name, None)
        if plain and plain == getattr(torch._C._VariableFunctions, name, None):
            setattr(torch, name, wrapped := _resolving(plain))
            torch.jit._builtins._register_builtin(wrapped, f"aten::{name}")
    for name in _NEW:
        setattr(Tensor, name, _resolving(getattr(_Base, name)))
    for name, dtype in _OLD_TYPES.items():
        setattr(torch.cuda, f"{name}Tensor", _old_type(getattr(torch, f"{name}Tensor"), dtype))
    _set(Tensor, to=_to, cuda=_cuda, pin_memory=_pin_memory, is_pinned=_is_pinned)
    _set(torch._C._nn, _parse_to=_parsed)
    plain_init = torch.utils._device.DeviceContext.__init__

    def init(context: Any, named: Any) -> None:
        found = resolved(named)
        plain_init(context, named if found.type == "cpu" else found)

    _set(torch.utils._device.DeviceContext, __init__=init)
    torch.serialization.register_package(19, lambda _: None, _load)


def patch_answers() -> None:
    """Once there can be tensors on the GPU."""
    _set(
        Tensor,
        device=property(lambda tensor: location(tensor) or _Base.device.__get__(tensor)),
        is_cuda=property(lambda tensor: location(tensor) is not None),
        is_cpu=property(lambda tensor: _Base.is_cpu.__get__(tensor) and not location(tensor)),
        get_device=lambda tensor: where.index if (where := location(tensor)) else -1,
        cpu=lambda tensor, **options: _to(tensor, "cpu", **options),
        record_stream=lambda tensor, stream: None,
        type=_type,
        type_as=lambda tensor, other: _to(tensor, other),
        tolist=_tolist,
        numpy=_numpy,
        _make_wrapper_subclass=staticmethod(_make_wrapper),
    )
    _set(torch.UntypedStorage, resize_=_resize, clone=_clone)
    _set(torch, device=_AnyDevice)


def _set(owner: Any, **attributes: Any) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def _resolving(plain: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(plain)
    def factory(*arguments: Any, **keywords: Any) -> Any:
        if (named := keywords.get("device")) is not None:
            keywords["device"] = resolved(named)
        elif plain is _Base.new_tensor and (where := location(arguments[0])):
            keywords["device"] = where
        pinned = keywords.pop("pin_memory", False)
        made = plain(*arguments, **keywords)
        if pinned:
            made.untyped_storage()._pinned = True
        return made

    return factory


def _parsed(*arguments: Any, **keywords: Any) -> Any:
    if arguments and type(arguments[0]) is int:
        arguments = (resolved(arguments[0]), *arguments[1:])
    elif type(keywords.get("device")) is int:
        keywords["device"] = resolved(keywords["device"])
    elif arguments and isinstance(arguments[0], Tensor):
        arguments = (arguments[0].device, arguments[0].dtype, *arguments[1:])
    return _parse_to(*arguments, **keywords)


def _to(tensor: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    if len(arguments) == 1 and type(arguments[0]) is torch.dtype:
        return _Base.to(tensor, *arguments, **keywords)
    copy = keywords.pop("copy", False)
    named, dtype, non_blocking, memory_format = _parsed(*arguments, **keywords)
    options = {"dtype": dtype, "non_blocking": non_blocking, "copy": copy}
    options["memory_format"] = memory_format or torch.preserve_format
    if named is None:
        return _Base.to(tensor, **options)
    here, there = location(tensor), resolved(named)
    stays = there == here or (there == HOST and not here and not tensor.is_meta)
    return _Base.to(tensor, device=None if stays else there, **options)


def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Tensor:
    return _to(tensor, "cuda" if device is None else device, non_blocking=non_blocking, **options)


def _pin_memory(tensor: Tensor, device: Any = None) -> Tensor:
    if location(tensor):
        raise RuntimeError("cannot pin a tensor on a GPU: only dense CPU tensors can be pinned")
    if not _is_pinned(tensor):
        tensor = tensor.clone()
        tensor.untyped_storage()._pinned = True
    return tensor


def _is_pinned(tensor: Tensor, device: Any = None) -> bool:
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "_pinned")


def _type(tensor: Tensor, dtype: Any = None, *rest: Any, **more: Any) -> Any:
    if dtype is None:
        name = _Base.type(tensor)
        return name.replace("torch.", "torch.cuda.") if location(tensor) else name
    if isinstance(dtype, torch.dtype):
        return _Base.type(tensor, dtype, *rest, **more)
    if isinstance(dtype, str):
        dtype = getattr(torch.cuda if ".cuda." in dtype else torch, dtype.rpartition(".")[2])
    return _to(tensor, "cuda" if dtype.is_cuda else "cpu", dtype.dtype)


def _old_type(on_cpu: Any, dtype: torch.dtype) -> type:
    """Such as `torch.cuda.FloatTensor`."""

    class Kind(type):
        def __instancecheck__(cls, thing: Any) -> bool:
            return isinstance(thing, Tensor) and thing.dtype == dtype and thing.is_cuda

        def __call__(cls, *arguments: Any, device: Any = None) -> Tensor:
            return _cuda(on_cpu(*arguments), device)

    return Kind(on_cpu.__name__, (), {"dtype": dtype, "is_cuda": True, "__module__": "torch.cuda"})


def _tolist(tensor: Tensor) -> Any:
    if location(tensor):
        device.get().transfer(tensor.nbytes)
    return _Base.tolist(tensor)


def _numpy(tensor: Tensor, *, force: bool = False) -> Any:
    if where := location(tensor):
        if not force:
            raise TypeError(f"can't convert {where} device type tensor to numpy. Use Tensor.cpu() first.")
        tensor = _to(tensor, "cpu")
    return _Base.numpy(tensor, force=force)


def _make_wrapper(*arguments: Any, **keywords: Any) -> Tensor:
    if (named := keywords.get("device")) is not None and _Device(named).type == "cuda":
        keywords["device"] = "cpu"
    return _Base._make_wrapper_subclass(*arguments, **keywords)


def _resize(storage: Any, size: int) -> Any:
    """This is how FSDP frees a layer's weights."""
    if storage._on_gpu:
        storage._on_gpu.resize(size)
    return torch._C.StorageBase.resize_(storage, size)


def _clone(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).clone().untyped_storage()


def _load(storage: Any, named: str) -> Any:
    """For `torch.load` with a `map_location`."""
    if not (device.current and named.startswith("cuda")):
        return None
    where = resolved(named)
    device.get().place(storage, where)
    device.get().transfer(storage.nbytes())
    return storage


class _DeviceKind(type):
    def __instancecheck__(cls, thing: Any) -> bool:
        return isinstance(thing, _Device)

    def __call__(cls, *arguments: Any, **keywords: Any) -> torch.device:
        if len(arguments) == 1 and type(arguments[0]) is int:  # C++ would look for an accelerator
            return _Device("cuda", arguments[0])
        return _Device(*arguments, **keywords)


_AnyDevice = _DeviceKind("device", (), {"__module__": "torch"})
