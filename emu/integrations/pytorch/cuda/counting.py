"""What an operator does: its bytes, its arithmetic and its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from emu.gpu.prices import Work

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
_WRITE_ONLY = {"zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like", "new_zeros"}
_WRITE_ONLY |= {"new_ones", "new_full", "nll_loss_backward"}
OVERWRITING = {"copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_", "_foreach_copy_"}
OVERWRITING |= {"_foreach_zero_"}
_PICKING = {"embedding", "index", "index_select", "gather", "take", "nll_loss_forward"}
_PLACING = {"index_put_", "_index_put_impl_", "scatter_", "scatter_add_", "index_add_", "index_copy_"}
_TENSORS_A_KERNEL = 36  # the lists of a fused optimizer or a foreach operator are cut to fit its arguments
_FORMATS = {torch.float64: "float64", torch.float16: "float16", torch.bfloat16: "bfloat16"}


def work_of(operator: Any, arguments: Sequence[Any], keywords: dict[str, Any], result: Any) -> Work | None:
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
    unread = [t for each, tensors in changed if each.is_out or name in OVERWRITING for t in tensors]
    read = [tensor for tensor in _tensors(given) if not any(tensor is other for other in unread)]
    if name in _FREE or (written and not any(tensor.numel() for tensor in written)):
        return None
    size = _bytes(read) + _bytes(written)
    if name in _WRITE_ONLY:
        size = _bytes(written)
    elif name in _PICKING:
        size = _bytes(read[1:]) + 2 * _bytes(written)
    elif name in _PLACING:
        size = 3 * _bytes(read[1:])
    elif name.startswith("_fused_") and "grads" in given:  # their schemas say that they change the gradients
        size -= _bytes(_tensors(given["grads"]))
    kernels = 1
    if name.startswith(("_foreach_", "_fused_")) and isinstance(arguments[0], list):
        kernels = -(-len(arguments[0]) // _TENSORS_A_KERNEL)
    operations = _operations(operator, arguments, keywords, result)
    if not operations:
        return Work(size, kernels=kernels)
    if given.get("is_causal"):  # the tiles above the diagonal are skipped
        operations /= 2
    return Work(size, operations, _format(name, read[0].dtype), "attention" in name, kernels)


def _operations(operator: Any, arguments: Sequence[Any], keywords: dict[str, Any], result: Any) -> float:
    from torch.utils.flop_counter import flop_registry

    formula, name = flop_registry.get(operator.overloadpacket), operator.overloadpacket.__name__
    if name in ("_grouped_mm", "_scaled_grouped_mm", "_int_mm"):  # torch counts none of these
        return 2 * arguments[0].numel() * arguments[1].shape[-1]
    if name.startswith("mkldnn_rnn_layer"):  # a layer of an LSTM
        weights, passes = arguments[1].numel() + arguments[2].numel(), 2 if name.endswith("backward") else 1
        return 2 * passes * prod(arguments[0].shape[:-1]) * weights
    keywords = {name: value for name, value in keywords.items() if name != "out"}
    return formula(*arguments, **keywords, out_val=result) if formula else 0


def _format(name: str, dtype: torch.dtype) -> str:
    if dtype.itemsize == 1:
        return "float8"
    if dtype in _FORMATS:
        return _FORMATS[dtype]
    return "float32" if "conv" in name else "float32_ieee"  # by default only cuDNN may use TF32


def _tensors(things: Any) -> list[torch.Tensor]:
    return [thing for thing in tree_leaves(things) if isinstance(thing, torch.Tensor)]


def _bytes(tensors: Sequence[torch.Tensor]) -> int:
    """An axis that a tensor is only stretched along is read once."""
    return sum(
        each.itemsize * prod(length for length, step in zip(each.shape, each.stride(), strict=True) if step)
        for each in tensors
    )
