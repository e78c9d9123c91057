"""What is worked out only once about an operator, and about its calls on operands of the same shapes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from emu.gpu.prices import Work
from emu.integrations.pytorch.cuda import kernels
from emu.integrations.pytorch.cuda.counting import fuses
from emu.integrations.pytorch.cuda.device import tensors_in
from emu.integrations.pytorch.cuda.products import Setting

PLAIN, UNSEEN, VIEW, MADE_OF_OTHERS = range(4)


@dataclass(slots=True)
class Operator:
    call: Any
    name: str
    kind: int
    draws: bool
    fuses: bool  # under torch.compile
    reads_values: bool  # its result is no tensor, or has a shape that depends on values
    changes: list[tuple[int, str]]  # the places and names of the arguments that it writes to

    @classmethod
    def of(cls, call: Any) -> Operator:
        name, tags = call.overloadpacket.__name__, call.tags
        has_kernel, keys = call.has_kernel_for_dispatch_key, torch._C.DispatchKey
        reshapes = torch.Tag.inplace_view in tags and not name.startswith("resize")
        if call.namespace in ("c10d", "profiler", "prim"):
            kind = UNSEEN
        elif call.namespace != "aten" or name in kernels.CHOOSERS:
            kind = MADE_OF_OTHERS
        elif has_kernel(keys.CompositeImplicitAutograd) and not has_kernel(keys.CPU):
            kind = MADE_OF_OTHERS  # autograd takes these apart, except where it is off
        else:
            is_view = call.is_view and name != "lift_fresh"  # which brings Python's numbers in
            kind = VIEW if is_view or reshapes or name in ("_unsafe_view", "set_") else PLAIN
        arguments = enumerate(call._schema.arguments)
        changes = [(at, each.name) for at, each in arguments if each.alias_info and each.alias_info.is_write]
        reads = torch.Tag.data_dependent_output in tags or torch.Tag.dynamic_output_shape in tags
        return cls(call, name, kind, torch.Tag.nondeterministic_seeded in tags, fuses(call), reads, changes)

    def depends_on_values(self, tensors: Sequence[Tensor]) -> bool:
        if self.name == "index":  # only by a mask
            return any(tensor.dtype in (torch.bool, torch.uint8) for tensor in tensors[1:])
        return self.reads_values

    def changed(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Tensor]:
        found: list[Tensor] = []
        for at, name in self.changes:
            found += tensors_in(arguments[at] if at < len(arguments) else keywords.get(name))
        return found


@dataclass(slots=True)
class Signature:
    """What an operator costs, and gives, for operands of some shapes and types."""

    setting: Setting | None = None  # in which it was last priced
    work: Work | None = None
    seconds: float = 0.0
    host_seconds: float = 0.0
    outline: Any = None  # of its result, where shapes alone are followed


def outline_of(things: Iterable[Any], tensors: list[Tensor]) -> Hashable:
    """All of some arguments but the values of their tensors, which are added to `tensors`."""
    outline: list[Any] = []
    for thing in things:
        if isinstance(thing, Tensor):
            tensors.append(thing)
            outline.append((thing.shape, thing.stride(), thing.dtype, thing.is_meta))
        elif isinstance(thing, list | tuple):
            outline.append(outline_of(thing, tensors))
        else:
            outline.append((type(thing), thing))
    return tuple(outline)
