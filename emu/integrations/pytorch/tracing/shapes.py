"""Operators on shapes alone. Large ones are priced and skipped, and their results have no memory.

Small ones run, so that counters, masks and tokens stay right. What they make of skipped values is in doubt.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.utils._pytree import tree_map_only

from emu.integrations.pytorch.cuda.counting import OVERWRITING
from emu.integrations.pytorch.cuda.device import Device, storage_of, tensors_in
from emu.integrations.pytorch.cuda.operators import OnGpu
from emu.integrations.pytorch.cuda.signatures import Operator, Signature
from emu.integrations.pytorch.tensors import Invented, cast_doubt, lacks
from emu.integrations.pytorch.tracing.unknown import is_read_by_torch, needed, note_guess

# The most elements that are computed: of floats, and of whole numbers on a GPU and on the host.
MOST_FLOATS, _MOST_ON_GPU, _MOST_ON_HOST = 2**16, 2**22, 2**26
_CPU, _INVENTED = torch.device("cpu"), Invented.doubt
_SHAPED_LIKE = ("new_", "empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like")
_next_address = 2**60  # nothing is mapped there, so whatever reads a hollow tensor fails loudly


class _Output(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype
    size: int  # in bytes
    operand: int | None  # which of the operands it is, if any


class _Outline(NamedTuple):
    result: Any  # with an _Output for each tensor
    floats: int  # the elements of the largest tensor that is written
    others: int


class ShapesAlone(OnGpu):
    def __init__(self, device: Device, is_training: Callable[[], bool]) -> None:
        super().__init__(device)
        self._is_training = is_training
        self.doubt_read: int | None = None  # while `reading` has a value read: the doubt about it

    def compute(
        self,
        operator: Operator,
        signature: Signature,
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        tensors: list[Tensor],
        where: torch.device | None,
    ) -> Any:
        named, storages = keywords.get("device"), [storage_of(tensor) for tensor in tensors]
        if named.type == "meta" if named else any(tensor.is_meta for tensor in tensors):
            return operator.call(*arguments, **keywords)
        if operator.name == "lift_fresh":
            return _lifted(arguments[0])
        if operator.name.startswith(_SHAPED_LIKE):
            storages = []
        doubt = max([each._doubt for each in storages], default=0)
        hollow = any(each._hollow for each in storages)
        if from_unknown := any(map(_is_unknown, arguments)):
            arguments, doubt = [1.0 if _is_unknown(each) else each for each in arguments], _INVENTED
        if operator.reads_values and operator.depends_on_values(tensors):
            if operator.name == "index" and not any(each._doubt for each in storages[1:]):
                arguments, signature = (arguments[0], _without_masks(arguments[1])), Signature()
                tensors = tensors_in(arguments)
            elif doubt:
                return self._read(operator, arguments, keywords, doubt, hollow)
            else:
                return operator.call(*arguments, **keywords)
        if signature.outline is None:
            signature.outline = _outline(operator, arguments, keywords, tensors, hollow)
        outline, most = signature.outline, _MOST_ON_GPU if where else _MOST_ON_HOST
        changed = operator.changed(arguments, keywords) if operator.changes else []
        if operator.name.startswith("_amp_foreach"):  # GradScaler is taken to meet no overflow
            return None
        if hollow or outline.floats > MOST_FLOATS or outline.others > most:
            if not where and max(outline.floats, outline.others) > MOST_FLOATS and self._is_training():
                self.device.warn("a prediction does not time work on large CPU tensors, such as that")
            cast_doubt(changed, _INVENTED)
            return _skipped(outline.result, tensors, most, operator.name == "all")
        result = super().compute(operator, signature, arguments, keywords, tensors, where)
        overwrites = operator.name in OVERWRITING and len(changed) == 1 and not from_unknown
        if overwrites and changed[0].nbytes == storages[0].nbytes():  # its old values no longer matter
            storages[0]._doubt = max([each._doubt for each in storages[1:]], default=0)
        elif doubt:
            cast_doubt([*tensors_in(result), *changed], doubt)
        return result

    def _read(
        self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any], doubt: int, hollow: bool
    ) -> Any:
        """An operator that turns values in doubt into a number or a shape."""
        scalar, compares = operator.name == "_local_scalar_dense", operator.name in ("equal", "allclose")
        if doubt == _INVENTED and not (scalar or compares):
            raise needed(f"the shape that {operator.name} gives")
        floating = arguments[0].is_floating_point()
        value = (1.0 if floating else 0) if hollow else operator.call(*arguments, **keywords)
        if scalar and self.doubt_read is not None:
            self.doubt_read = doubt
        elif scalar and floating:
            return math.nan
        elif doubt == _INVENTED or not is_read_by_torch():
            note_guess()
        cast_doubt(tensors_in(value), doubt)
        return True if compares and doubt == _INVENTED else value


def _is_unknown(argument: Any) -> bool:
    """A number that was not computed comes back into torch as NaN."""
    return type(argument) is float and math.isnan(argument)


def _lifted(tensor: Tensor) -> Tensor:
    if tensor.is_floating_point() and tensor.numel() <= MOST_FLOATS and tensor.isnan().any():
        tensor = tensor.nan_to_num(1.0)  # a copy, since its memory may be an array's
        cast_doubt([tensor], _INVENTED)
    return tensor


def hollow_storage(size: int) -> Any:
    global _next_address
    storage: Any = torch._C._construct_storage_from_data_pointer(_next_address if size else 0, _CPU, size)
    storage._hollow, storage._doubt = True, _INVENTED
    _next_address += -(-size // 512) * 512
    return storage


def _outline(
    operator: Operator,
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    tensors: list[Tensor],
    hollow: bool,
) -> _Outline:
    """What the operator gives, as its meta kernel has it."""
    twins = {
        id(each): torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device="meta")
        for each in tensors
    }
    arguments, keywords = tree_map_only(Tensor, lambda each: twins[id(each)], (arguments, keywords))
    changed = operator.changed(arguments, keywords)
    if operator.name.endswith("_") and not operator.name.startswith("resize"):
        result = changed[0] if operator.call._schema.returns else None
    else:
        try:
            result = operator.call(
                *arguments, **keywords | ({"device": "meta"} if "device" in keywords else {})
            )
        except NotImplementedError:
            if hollow:
                raise lacks(
                    f"{operator.call} in a prediction", "torch cannot tell the shape of its result."
                ) from None
            return _Outline(None, 0, 0)
    if operator.name == "convolution" and result is not None:  # its meta kernel forgets channels_last
        for layout in {suggest_memory_format(each) for each in arguments[:2]} - {torch.contiguous_format}:
            result = result.contiguous(memory_format=layout)
    operands = [id(twins[id(each)]) for each in tensors]

    def described(each: Tensor) -> _Output:
        size = each.itemsize * (
            1 + sum((n - 1) * step for n, step in zip(each.shape, each.stride(), strict=True))
        )
        operand = operands.index(id(each)) if id(each) in operands else None
        return _Output(each.shape, each.stride(), each.dtype, size if each.numel() else 0, operand)

    written = [*changed, *tensors_in(result)]
    floats, others = (
        max((each.numel() for each in written if each.is_floating_point() == floating), default=0)
        for floating in (True, False)
    )
    return _Outline(tree_map_only(Tensor, described, result), floats, others)


def _skipped(output: Any, operands: list[Tensor], most: int, truth: bool) -> Any:
    """A small result gets stand-ins that are safe to divide by or to index with, and that pass a check."""
    if not isinstance(output, _Output):
        is_many = isinstance(output, tuple | list)
        return type(output)([_skipped(each, operands, most, truth) for each in output]) if is_many else output
    shape, stride, dtype, size, operand = output
    tensor = torch._C._VariableFunctions.empty(0, dtype=dtype) if operand is None else operands[operand]
    if operand is not None and tensor.shape == shape:
        return tensor
    if shape.numel() > (MOST_FLOATS if dtype.is_floating_point else most):
        return tensor.set_(hollow_storage(size), 0, shape, stride)
    tensor.set_(torch.UntypedStorage(size), 0, shape, stride).fill_(dtype.is_floating_point or truth)
    cast_doubt([tensor], _INVENTED)
    return tensor


def _without_masks(indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    plain: list[Tensor | None] = []
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        plain += index.nonzero(as_tuple=True) if index is not None and is_mask else [index]
    return plain
