"""The fused operators that a GPU runs, on the CPU. Their pieces would cost far more time and memory."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor

from emu.integrations.pytorch.cuda import device, randomness
from emu.integrations.pytorch.cuda.device import location

aten: Any = torch.ops.aten
_WIDEST_HEAD = 256  # of flash attention and cuDNN
CHOOSERS = ("scaled_dot_product_attention", "dropout")  # they call other operators on a GPU than on the CPU


@cache  # which also keeps the registrations alive
def register() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    for name, kernel in zip(CHOOSERS, (_attention, _dropout), strict=True):
        for key in ("AutogradCPU", "CPU"):
            library.impl(name, kernel, key)
    for name, kernel in {
        "_fused_rms_norm": _rms_norm,
        "_fused_rms_norm_backward": _rms_norm_backward,
        "_scaled_dot_product_cudnn_attention": _cudnn,
        "_scaled_dot_product_cudnn_attention_backward": _cudnn_backward,
        "_scaled_dot_product_flash_attention": _flash,
        "_scaled_dot_product_flash_attention_backward": _flash_backward,
        "_scaled_dot_product_efficient_attention": _efficient,
        "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
    }.items():
        library.impl(name, kernel, "CPU")
    return library


def _rms_norm(*arguments: Any) -> Any:
    return aten._fused_rms_norm.default._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments)


def _rms_norm_backward(*arguments: Any) -> Any:
    from torch._decomp import decompositions

    return decompositions._fused_rms_norm_backward(*arguments)


def _dropout(tensor: Tensor, share: float, training: bool) -> Tensor:
    if location(tensor) and training and 0 < share < 1 and tensor.numel():
        return aten.native_dropout(tensor, share, training)[0]
    return aten.dropout.default._op_dk(
        torch._C.DispatchKey.CompositeImplicitAutograd, tensor, share, training
    )


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    **options: Any,
) -> Tensor:
    """Chooses as on a GPU, among the kernels that the script allows."""
    scale, allowed = options.get("scale"), torch.backends.cuda
    if not location(query) or (causal and mask is not None):
        plain, whole = (
            aten.scaled_dot_product_attention.default,
            torch._C.DispatchKey.CompositeImplicitAutograd,
        )
        return plain._op_dk(whole, query, key, value, mask, dropout, causal, **options)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill_(~mask, -torch.inf)
    fused = (
        query.dim() == key.dim() == 4
        and query.dtype != torch.float64
        and all(each.stride(-1) == 1 for each in (query, key, value, mask) if each is not None)
    )
    if fused and (key.shape[1] == query.shape[1] or options.get("enable_gqa")):
        narrow = query.itemsize == 2 and query.shape[-1] <= _WIDEST_HEAD
        flash = allowed.flash_sdp_enabled() and narrow and mask is None and value.shape[-1] == query.shape[-1]
        efficient = allowed.mem_efficient_sdp_enabled() and key.shape[1] == query.shape[1]
        cudnn = allowed.cudnn_sdp_enabled() and narrow and not (mask is not None and mask.requires_grad)
        operands = (query, key, value, mask if mask is None else mask.expand(*query.shape[:3], key.shape[2]))
        if cudnn and (device.get().gpu.generation >= 9 or not (flash or efficient)):
            return aten._scaled_dot_product_cudnn_attention(*operands, True, dropout, causal, scale=scale)[0]
        if flash:
            return aten._scaled_dot_product_flash_attention(*operands[:3], dropout, causal, scale=scale)[0]
        if efficient:
            return aten._scaled_dot_product_efficient_attention(
                *operands, True, dropout, causal, scale=scale
            )[0]
    return aten._scaled_dot_product_attention_math(query, key, value, mask, dropout, causal, **options)[0]


class _Scores:
    """Attention as the textbook has it, in float32."""

    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bias: Tensor | None,
        causal: bool,
        scale: float | None,
    ) -> None:
        self.copies = query.shape[1] // key.shape[1]
        self.scale = query.shape[-1] ** -0.5 if scale is None else scale
        self.query = query.float()
        self.key, self.value = (each.float().repeat_interleave(self.copies, 1) for each in (key, value))
        self.scores = self.query @ self.key.mT * self.scale
        if bias is not None:
            self.scores += bias
        if causal:
            self.scores.masked_fill_(torch.ones(self.scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)

    def weights(self, logarithm: Tensor) -> Tensor:
        """A row that is masked whole has none."""
        rows = logarithm[..., : self.scores.shape[-2], None]
        return (self.scores - rows.masked_fill(rows.isneginf(), 0.0)).exp()

    def kept(self, dropout: float, seed: Tensor) -> Tensor | float:
        if not dropout:
            return 1.0
        with randomness.drawing(int(seed.flatten()[0])):
            return torch.empty_like(self.scores).bernoulli_(1 - dropout) / (1 - dropout)

    def summed(self, gradient: Tensor, like: Tensor) -> Tensor:
        """Over the heads that share a key and a value."""
        return torch.empty_like(like).copy_(gradient.unflatten(1, (-1, self.copies)).sum(2))


def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    _with_logarithm: bool,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    scores, seed = _Scores(query, key, value, bias, causal, scale), torch.randint(2**31, ())
    logarithm = scores.scores.logsumexp(-1)
    values = (scores.weights(logarithm) * scores.kept(dropout, seed)) @ scores.value
    result = values.to(query.dtype).transpose(1, 2).contiguous().transpose(1, 2)
    return result, logarithm, seed, torch.zeros_like(seed)


def _efficient_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    result: Tensor,
    logarithm: Tensor,
    seed: Tensor,
    _offset: Tensor,
    dropout: float,
    wanted: list[bool],
    causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    scores, gradient = _Scores(query, key, value, bias, causal, scale), gradient.float()
    weights, kept = scores.weights(logarithm), scores.kept(dropout, seed)
    of_scores = weights * (gradient @ scores.value.mT * kept - (gradient * result).sum(-1, keepdim=True))
    return (
        torch.empty_like(query).copy_(of_scores @ scores.key * scores.scale),
        scores.summed(of_scores.mT @ scores.query * scores.scale, key),
        scores.summed((weights * kept).mT @ gradient, value),
        of_scores.to(bias.dtype) if bias is not None and wanted[3] else None,
    )


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    _debug: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    result, logarithm, seed, offset = _efficient(query, key, value, None, True, dropout, causal, scale=scale)
    lengths = query.shape[2], key.shape[2]
    return (
        torch.empty_like(query).copy_(result),
        logarithm,
        None,
        None,
        *lengths,
        seed,
        offset,
        query.new_empty(0),
    )


def _flash_backward(*arguments: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    gradient, query, key, value, result, logarithm, *_lengths, dropout, causal, seed, offset = arguments
    saved = (query, key, value, None, result, logarithm, seed, offset)
    return _efficient_backward(gradient, *saved, dropout, [False] * 4, causal, scale=scale)[:3]


def _cudnn(*arguments: Any, scale: float | None = None) -> tuple[Any, ...]:
    query, key = arguments[:2]
    result, logarithm, seed, offset = _efficient(*arguments[:7], scale=scale)
    if result.shape == query.shape:
        result = torch.empty_like(query).copy_(result)
    return result, logarithm[..., None], None, None, query.shape[2], key.shape[2], seed, offset, None


def _cudnn_backward(*arguments: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    gradient, query, key, value, result, logarithm, seed, offset, bias, *_lengths, dropout, causal = arguments
    saved = (query, key, value, bias, result, logarithm[..., 0], seed, offset)
    return _efficient_backward(gradient, *saved, dropout, [False] * 4, causal, scale=scale)[:3]
