"""What the operators of cuBLAS and cuDNN do, apart from streaming their operands once.

The figures are those of an H100.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from emu.gpu.prices import Gpu, Work

_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "addbmm", "_addmm_activation", "_int_mm", "_scaled_mm"}
_PRODUCTS |= {"addmm_", "baddbmm_", "_grouped_mm", "_scaled_grouped_mm"}
_FORMATS = {torch.float64: "float64", torch.float16: "float16", torch.bfloat16: "bfloat16"}
CUBLAS, CUDNN = 30e-6, 90e-6  # the host's seconds to choose a kernel
_TILE, _DEPTH = 128, 32  # the columns of a result that a block of threads makes, and its steps along the sum
# The operations that a kernel does in the time of a byte's detour: for each element of a load, where rows
# do not start at multiples of 16 bytes; and where it must transpose TF32 for Hopper's tensor cores.
_UNALIGNED, _TRANSPOSED = 50, 150
# Detours for each score of attention, forward and backward.
_SOFTMAX, _DROPOUT, _MASK = (0.5, 1.7), (3, 1.8), (1.4, 3.6)
_DIAGONAL = 384  # of each row, the scores that causal attention works out past the diagonal


class Setting(NamedTuple):
    """What decides an operator's kernels, besides its operands."""

    generation: int  # of the GPU
    tf32: bool  # for products of matrices
    tf32_in_cudnn: bool
    compiled: bool  # which pads and arranges the operands as the kernels like them


def setting_now(gpu: Gpu, compiled: bool = False) -> Setting:
    products, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    return Setting(
        gpu.generation, products.fp32_precision == "tf32", convolutions.fp32_precision == "tf32", compiled
    )


def work_of(name: str, given: dict[str, Any], results: list[Tensor], setting: Setting) -> Work | None:
    """None for any other operator."""
    if name in _PRODUCTS:
        operands = [each for key, each in given.items() if isinstance(each, Tensor) and key != "out"]
        first, second = operands[1:3] if "add" in name else operands[:2]
        return _product(first, second, results[0], setting)
    if name in ("convolution", "_convolution", "convolution_backward"):
        return _convolution(given, results, setting)
    if name.startswith("_scaled_dot_product"):
        return _attention(name, given, setting)
    return None


def _format(tensor: Tensor, tf32: bool) -> str:
    if tensor.itemsize == 1:
        return "float8"
    return _FORMATS.get(tensor.dtype, "float32" if tf32 else "float32_ieee")


def _product(first: Tensor, second: Tensor, result: Tensor, setting: Setting) -> Work:
    operations, format = 2 * first.numel() * second.shape[-1], _format(first, setting.tf32)
    detours = 0.0
    if format not in ("float32_ieee", "float64"):  # which do without tensor cores, or wait for little else
        rows = [
            max(each.stride()[-2:]) * each.itemsize for each in (first, second, result) if min(each.shape) > 1
        ]
        if any(row % 16 for row in rows) and not setting.compiled:
            loaded = 2 if first.itemsize == 2 and not any(row % 4 for row in rows) else 1
            detours = operations / (_UNALIGNED * loaded)
        elif format == "float32" and setting.generation >= 9 and first.stride(-1) != 1:
            detours = operations / _TRANSPOSED
    return Work(0, operations, format, detours=detours, planning=CUBLAS)


def _convolution(given: dict[str, Any], results: list[Tensor], setting: Setting) -> Work:
    """Each gradient is a convolution like the forward one."""
    images, weight, groups = given["input"], given["weight"], given["groups"]
    made = given.get("grad_output", results[0])
    wanted = given.get("output_mask", (True, False, given.get("bias") is not None))
    passes, format = sum(wanted[:2]), _format(weight, setting.tf32_in_cudnn)
    places = (images if given["transposed"] else made).numel() // len(weight) * prod(weight.shape[2:])
    operations = 2 * passes * places * len(weight) * weight.shape[1]
    channels_last = setting.compiled or images.stride(1) == 1 or weight.stride(1) == 1 < weight.stride(-1)
    bias = made.nbytes * (1 if "grad_output" in given else 3) if wanted[2] and not setting.compiled else 0
    work = Work(0, 0, format, 2 * passes + bool(bias), bias, CUDNN)
    if groups > 1 and weight.shape[1] == 1:  # depthwise: no product of matrices, and a load for each step
        return work._replace(detours=bias + operations * (0.3 if channels_last else 1 + passes / 2))
    # A tile has whole steps and columns, and multiplies by zeros between the groups that it spans.
    spanned = min(groups, ceil(_TILE * groups / len(weight)))
    padded = 2 * passes * places * _rounded(len(weight), _TILE) * _rounded(weight.shape[1] * spanned, _DEPTH)
    detours, moved = float(bias), images.nbytes + made.nbytes
    if format == "float32" and setting.generation >= 9 and wanted[1]:
        detours += operations / passes / _TRANSPOSED
    work = work._replace(bytes=(passes - 1) * moved / 2, operations=padded, detours=detours)
    if channels_last or format in ("float32_ieee", "float64") or weight.shape[1] < 8:
        return work
    # Tensor cores take the channels last, so each pass copies its operands there and its result back.
    copying = passes * (2 * moved + 3 * (images.numel() + made.numel()))
    return work._replace(kernels=work.kernels + 3 * passes, detours=detours + copying, scratch=moved)


def _rounded(count: int, unit: int) -> int:
    return ceil(count / unit) * unit


def _attention(name: str, given: dict[str, Any], setting: Setting) -> Work:
    query, key, value, backward = given["query"], given["key"], given["value"], name.endswith("backward")
    seen = key.shape[-2]
    if given.get("is_causal"):
        seen = min(seen, (seen + _DIAGONAL) / 2)
    scores = prod(query.shape[:-1]) * seen
    keys, values = (3, 2) if backward else (1, 1)  # the products with each; backward makes the scores again
    operations = 2 * scores * (keys * query.shape[-1] + values * value.shape[-1])
    # Only cuDNN has Hopper's instructions. The efficient kernel takes three products of TF32 for a float32.
    operations *= 2 if setting.generation >= 9 and "cudnn" not in name else 1
    operations *= 1.8 if "efficient" in name else 1
    operations *= 3 if query.itemsize == 4 else 1
    detours = _SOFTMAX[backward]
    detours += _DROPOUT[backward] if given.get("dropout_p") else 0
    detours += _MASK[backward] if given.get("attn_bias") is not None else 0
    summed = 4 * query.numel() if backward else 0  # the gradient of the queries is added up in float32
    kernels, planning = 4 if backward else 2, CUDNN if "cudnn" in name else CUBLAS
    return Work(0, operations, _format(query, True), kernels, scores * detours + 5 * summed, planning, summed)


def recurrent(inputs: Tensor, steps: int, weights: Sequence[Tensor], setting: Setting) -> tuple[Work, Work]:
    """Forward and backward. Each step of a layer has gates, and a product that fetches weights again."""
    matrices, rows = [each for each in weights if each.dim() == 2], prod(inputs.shape[:-1])
    operations = 2 * rows * sum(each.numel() for each in matrices)
    format = "float16" if torch.is_autocast_enabled("cuda") else _format(inputs, setting.tf32_in_cudnn)
    gates = 2 * rows * inputs.itemsize * sum(len(each) for each in matrices)
    again = steps * sum(each.nbytes for each in matrices) / 2
    forward = Work(gates, operations, format, steps * len(matrices), again, CUDNN)
    return forward, forward._replace(bytes=2 * gates, operations=2 * operations)
