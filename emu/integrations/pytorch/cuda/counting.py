"""What an operator does: its bytes, its arithmetic and its kernels. The figures are those of an H100."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from emu.gpu.prices import Work
from emu.integrations.pytorch.cuda import products
from emu.integrations.pytorch.cuda.products import Setting

# Operators by what they touch, where that is not simply each operand and each result.
_FREE = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FREE |= {
    "resize_",
    "resize_as_",
    "set_",
    "record_stream",
    "is_pinned",
    "is_same_size",
    "_has_same_storage_numel",
}
WRITE_ONLY = {"zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like", "new_zeros"}
WRITE_ONLY |= {"new_ones", "new_full", "nll_loss_backward"}
OVERWRITING = {"copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_", "_foreach_copy_"}
OVERWRITING |= {"_foreach_zero_"}
_PICKING = {"embedding", "index", "index_select", "gather", "take", "nll_loss_forward"}
_PLACING = {"index_put_", "_index_put_impl_", "scatter_", "scatter_add_", "index_add_", "index_copy_"}
_FUSED: tuple[str, ...] = (
    "_to_copy",
    "clone",
    "cat",
    "stack",
    "native_",
    "_fused_rms",
    "_softmax",
    "_log_softmax",
    "nll_loss",
)
_FUSED += (
    "masked_fill",
    "slice_backward",
    "select_backward",
    "constant_pad",
    "zeros",
    "ones",
    "full",
    "tril",
    "triu",
)
_FUSED += ("max_pool2d", "avg_pool2d", "upsample_", "silu", "gelu", "hardtanh", "hardswish", "leaky_relu")
# The lists of a fused optimizer or a foreach operator are cut to fit a kernel's arguments.
_TENSORS_A_KERNEL, _ELEMENTS_A_KERNEL = 36, 320 * 2**16
_FOR_A_LISTED_TENSOR, _FOR_A_NEW_TENSOR = 0.5e-6, 2e-6  # of the host's seconds
_ADDRESSING, _TRANSPOSING = 3.5, 19  # detours for each element that cannot be loaded with its neighbours
_SECTOR = 32  # the fewest bytes that a load takes from memory
_LONGEST_ROW = 4096  # that softmax keeps on the chip between its passes
_LONE_BLOCK = 1400  # detours for each element of a channel, where a single block of threads has them all


class _Passes(NamedTuple):
    """Of an operator that does more than stream its operands once."""

    kernels: int
    traffic: float  # as a multiple of its operands and results
    detours: float  # for each element of the largest of those


_ONE_PASS = _Passes(1, 1, 0)
_PASSES = {
    "native_layer_norm": _Passes(1, 1, 2.5),
    "native_layer_norm_backward": _Passes(2, 2.2, 2),
    "_fused_rms_norm": _Passes(1, 1, 0.7),
    "_fused_rms_norm_backward": _Passes(2, 2, 2),
    "native_batch_norm": _Passes(3, 1, 10),
    "native_batch_norm_backward": _Passes(3, 1, 8),
    "native_group_norm": _Passes(3, 1, 13),
    "native_group_norm_backward": _Passes(3, 1, 19),
    "_softmax": _Passes(1, 1, 1),
    "_log_softmax": _Passes(1, 1, 1),
    "_softmax_backward_data": _Passes(2, 1.8, 0),
    "_log_softmax_backward_data": _Passes(1, 1.3, 0),
    "masked_fill": _Passes(2, 2, 3.5),
    "slice_backward": _Passes(2, 1.7, 2),
    "select_backward": _Passes(2, 1, 0),
    "constant_pad_nd": _Passes(2, 1, 3.5),
    "max_pool2d_with_indices": _Passes(1, 1, 5),
    "max_pool2d_with_indices_backward": _Passes(2, 1, 20),
    "upsample_nearest2d": _Passes(1, 1, 11),
    "upsample_nearest2d_backward": _Passes(1, 1, 7),
    "embedding_dense_backward": _Passes(20, 2.5, 6),
    "index_put": _Passes(15, 1, 7),
    "scatter": _Passes(2, 1.4, 3.5),
    "sum": _Passes(2, 1.1, 1),
    "cumsum": _Passes(1, 1, 12),
    "sort": _Passes(5, 8, 0),
    "topk": _Passes(16, 8, 11),
    "_fused_adam_": _Passes(1, 1, 5),
    "_fused_adamw_": _Passes(1, 1, 5),
}


def work_of(
    operator: Any, arguments: Sequence[Any], keywords: dict[str, Any], result: Any, setting: Setting
) -> Work | None:
    """None if it starts no kernel."""
    name = operator.overloadpacket.__name__
    given = {each.name: value for each, value in zip(operator._schema.arguments, arguments, strict=False)}
    given |= keywords
    changed = [
        (each, _tensors(given.get(each.name)))
        for each in operator._schema.arguments
        if each.alias_info and each.alias_info.is_write
    ]
    written = [tensor for _, tensors in changed for tensor in tensors] or _tensors(result)
    unread = {id(t) for each, tensors in changed if each.is_out or name in OVERWRITING for t in tensors}
    read = list({id(tensor): tensor for tensor in _tensors(given) if id(tensor) not in unread}.values())
    if name in _FREE or (written and not any(tensor.numel() for tensor in written)):
        return None
    size = bytes_of(read) + bytes_of(written)
    if name in WRITE_ONLY:
        return Work(bytes_of(written))
    if name in _PICKING:
        return Work(bytes_of(read[1:]) + 2 * bytes_of(written))
    if name in _PLACING:
        return Work(3 * bytes_of(read[1:]))
    if product := products.work_of(name, given, written, setting):
        return product._replace(bytes=product.bytes + size)
    if name.startswith(("_foreach_", "_fused_")) and isinstance(arguments[0], list):
        if "grads" in given:  # their schemas say that they change the gradients
            size -= bytes_of(_tensors(given["grads"]))
        return _on_lists(name, arguments[0], size, made=0 if changed else len(written))
    return _streaming(name, read, written, size, is_pointwise=torch.Tag.pointwise in operator.tags)


def _on_lists(name: str, first: list[Tensor], size: int, made: int) -> Work:
    elements = sum(tensor.numel() for tensor in first)
    return Work(
        size,
        kernels=max(ceil(len(first) / _TENSORS_A_KERNEL), ceil(elements / _ELEMENTS_A_KERNEL)),
        detours=elements * _PASSES.get(name, _ONE_PASS).detours,
        planning=len(first) * _FOR_A_LISTED_TENSOR + made * _FOR_A_NEW_TENSOR,
    )


def _streaming(name: str, read: list[Tensor], written: list[Tensor], size: int, is_pointwise: bool) -> Work:
    kernels, traffic, detours = _PASSES.get(name, _ONE_PASS)
    elements, scratch = max((tensor.numel() for tensor in (*read, *written)), default=0), 0
    if (
        written
        and name not in _PASSES
        and (is_pointwise or name in ("_to_copy", "copy_", "clone", "cat", "stack"))
    ):
        detours = _addressing(name, [tensor for tensor in read if tensor.numel() > 1], written[0])
    elif name in ("_softmax", "_log_softmax") and read[0].dim() and read[0].shape[-1] > _LONGEST_ROW:
        traffic = 1.5
    elif name == "_softmax_backward_data":
        scratch = read[0].nbytes
    elif name.startswith("native_batch_norm") and read[0].stride(1) != 1 and read[0].dim() > 2:
        passes = 2.5 if name.endswith("backward") else 1
        # cuDNN has no such kernel for bfloat16, and torch's own is slower.
        slowness = 1.6 if read[0].dtype == torch.bfloat16 else 1
        traffic, detours = slowness**2, passes * slowness * _LONE_BLOCK / read[0].shape[1]
    return Work(traffic * size, kernels=kernels, detours=detours * elements, scratch=scratch)


def _addressing(name: str, operands: list[Tensor], result: Tensor) -> float:
    """A kernel loads several elements at once only if all its tensors are dense, and laid out alike."""
    if name in ("cat", "stack"):
        return 0 if all(each.is_contiguous() for each in operands) else 3 * _ADDRESSING
    layout = _layout(result)
    if axes := [at for at, length in enumerate(result.shape) if length > 1]:
        along = min(axes, key=result.stride)
        if any(
            each.shape == result.shape and each.stride(along) * each.itemsize >= _SECTOR for each in operands
        ):
            return _TRANSPOSING
    is_dense = sum((length - 1) * step for length, step in layout) < result.numel()
    if not is_dense or any(_layout(each) != layout for each in operands):
        return _ADDRESSING
    only_narrows = name in ("_to_copy", "copy_") and result.dtype in (torch.bfloat16, torch.float16)
    casts = len({each.dtype for each in (*operands, result)} - {torch.bool}) > 1
    return _ADDRESSING if casts and not only_narrows else 0


def _layout(tensor: Tensor) -> list[tuple[int, int]]:
    return [(length, step) for length, step in zip(tensor.shape, tensor.stride(), strict=True) if length > 1]


def _tensors(things: Any) -> list[Tensor]:
    return [thing for thing in tree_leaves(things) if isinstance(thing, Tensor)]


def bytes_of(tensors: Sequence[Tensor]) -> int:
    """An axis that a tensor is only stretched along is read once."""
    return sum(
        each.itemsize * prod(length for length, step in zip(each.shape, each.stride(), strict=True) if step)
        for each in tensors
    )


def fuses(operator: Any) -> bool:
    """Whether torch.compile makes it a part of a kernel of its own."""
    name = operator.overloadpacket.__name__
    streams = torch.Tag.pointwise in operator.tags or torch.Tag.reduction in operator.tags
    return streams or name in WRITE_ONLY or name.startswith(_FUSED)
