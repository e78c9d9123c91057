"""The ways by which a tensor's values leave torch. By none may one in doubt pass for a real one."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from emu.integrations.pytorch.cuda import device
from emu.integrations.pytorch.tensors import Assumed, Invented
from emu.integrations.pytorch.tracing.shapes import MOST_FLOATS, hollow_storage
from emu.integrations.pytorch.tracing.unknown import Unknown, is_read_by_torch, needed, note_guess

_Base: Any = torch._C.TensorBase


def patch() -> None:
    plain = {name: getattr(Tensor, name) for name in ("tolist", "numpy", "__repr__")}
    plain_resize, plain_save = torch.UntypedStorage.resize_, torch.save

    def tolist(tensor: Tensor) -> Any:
        doubt = _doubt(tensor)
        if not doubt or (doubt == Assumed.doubt and is_read_by_torch()):
            return plain["tolist"](tensor)
        if tensor.numel() > MOST_FLOATS:
            raise needed("a long list")
        values = plain["tolist"](tensor.clone())
        return torch.utils._pytree.tree_map(lambda value: Unknown(value, doubt == Assumed.doubt), values)

    def numpy(tensor: Tensor, **options: Any) -> np.ndarray:
        if (doubt := _doubt(tensor)) == Invented.doubt:
            if not tensor.is_floating_point():
                raise needed("an array of whole numbers")
            dtype = plain["numpy"](tensor.new_empty(0)).dtype
            return np.broadcast_to(np.array(np.nan, dtype), tuple(tensor.shape))
        if doubt and not is_read_by_torch():
            note_guess()
        return plain["numpy"](tensor, **options)

    def shown(tensor: Tensor, **options: Any) -> str:
        if _doubt(tensor):
            return f"tensor(unknown, size={tuple(tensor.shape)}, dtype={tensor.dtype})"
        return plain["__repr__"](tensor, **options)

    def resize(storage: Any, size: int) -> Any:
        if not storage._hollow:
            return plain_resize(storage, size)
        for each in (0, size):
            storage._swap_data_ptr_(hollow_storage(each))
        if storage._on_gpu:
            storage._on_gpu.resize(size)
        return storage

    def save(thing: Any, file: Any, *rest: Any, **options: Any) -> None:
        if not _holds_doubt(thing):
            plain_save(thing, file, *rest, **options)
        elif isinstance(file, str | os.PathLike):
            device.get().warn("a prediction has no values to save, so it leaves out torch.save")
        else:
            raise needed("what torch.save writes")

    for name, method in {"tolist": tolist, "numpy": numpy, "__repr__": shown, "item": _item}.items():
        setattr(Tensor, name, method)
    for name, convert in {"bool": bool, "int": int, "index": int, "float": float}.items():
        setattr(Tensor, f"__{name}__", _converting(getattr(Tensor, f"__{name}__"), convert))
    torch.UntypedStorage.resize_, torch.save = resize, save


def _doubt(tensor: Tensor) -> int:
    if hasattr(type(tensor), "__tensor_flatten__"):
        return _doubt(getattr(tensor, tensor.__tensor_flatten__()[0][0]))
    return device.storage_of(tensor)._doubt if tensor.layout == torch.strided else 0


def _item(tensor: Tensor, read: Callable[[Tensor], Any] = _Base.item) -> Any:
    mode = device.get().mode
    mode.doubt_read = 0
    try:
        value, doubt = read(tensor), mode.doubt_read
    finally:
        mode.doubt_read = None
    if not doubt or (doubt == Assumed.doubt and is_read_by_torch()):
        return value
    return Unknown(value, doubt == Assumed.doubt)


def _converting(plain: Callable[[Tensor], Any], convert: Callable[[Any], Any]) -> Callable[[Tensor], Any]:
    return lambda tensor: convert(_item(tensor, plain))


def _holds_doubt(thing: Any) -> bool:
    class Search(pickle.Pickler):
        found = False

        def persistent_id(self, part: Any) -> bool | None:
            if not isinstance(part, Tensor):
                return None
            self.found = self.found or bool(_doubt(part))
            return True

    search = Search(io.BytesIO())
    search.dump(thing)
    return search.found
