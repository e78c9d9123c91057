"""Where operators are not a kernel each: in what torch.compile fuses, and in cuDNN's recurrent layers.

They still run one by one. An operator of `backward` belongs to the region in which its node was made.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import torch
import torch.jit._builtins
from torch.utils._pytree import tree_leaves

from emu.gpu.prices import Work
from emu.integrations.pytorch.cuda import device, products
from emu.integrations.pytorch.cuda.device import location, tensors_in

_WITH_GRAPHS = ("reduce-overhead", "max-autotune")
_MOST_KEPT = 100_000


@dataclass(slots=True)
class Region:
    fused: bool = False  # else one price stands for all its operators
    replayed: bool = False  # as a CUDA graph, with no work for the host
    owed: Work | None = None  # that price for `backward`, until its first operator pays it


class Regions:
    def __init__(self) -> None:
        self._open: Region | None = None
        self._closed: list[tuple[range, Region]] = []  # with the numbers of their nodes

    def current(self) -> Region | None:
        if self._open or not self._closed or not (node := torch._C._current_autograd_node()):
            return self._open
        number = node._sequence_nr()
        nodes, region = self._closed[bisect_right(self._closed, number, key=lambda each: each[0].start) - 1]
        return region if number in nodes else None

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        """Going backward, a region within another counts as a part of that one."""
        outer, first = self._open, torch._C._autograd._get_sequence_nr()
        self._open = region
        try:
            yield
        finally:
            self._open = outer
            if not outer and (nodes := range(first, torch._C._autograd._get_sequence_nr())):
                self._closed.append((nodes, region))
                if len(self._closed) > 2 * _MOST_KEPT:
                    del self._closed[:_MOST_KEPT]


def patch_compile() -> None:
    torch.compile = _fusing(torch.compile)


def patch_recurrent() -> None:
    torch.backends.cudnn.is_acceptable = lambda tensor: False  # which would warn that this build lacks it
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        setattr(torch._VF, name, layers := _recurrent(getattr(torch._VF, name)))
        torch.jit._builtins._register_builtin(layers, f"aten::{name}")


def _fusing(plain: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(plain)
    def compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return partial(compile, **options)
        fuses = options.get("backend") in (None, "inductor") and not options.get("disable")
        region = Region(fused=True, replayed=options.get("mode") in _WITH_GRAPHS)
        if device.in_use():
            options |= {"backend": "eager", "mode": None, "options": None}
        compiled = plain(model, **options)
        if not fuses:
            return compiled
        if isinstance(compiled, torch.nn.Module):
            compiled.forward = _fused(compiled.forward, region)
            return compiled
        return _fused(compiled, region)

    return compile


def _fused(function: Callable[..., Any], region: Region) -> Callable[..., Any]:
    @wraps(function)
    def fused(*arguments: Any, **keywords: Any) -> Any:
        if not (gpu := device.in_use()):
            return function(*arguments, **keywords)
        with gpu.mode.regions.inside(region):
            result = function(*arguments, **keywords)
        gpu.mode.fusion.write(tensors_in(tree_leaves(result)), region)
        return result

    return fused


def _recurrent(plain: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(plain)
    def layers(inputs: torch.Tensor, *rest: Any) -> Any:
        if not ((gpu := device.in_use()) and location(inputs)):
            return plain(inputs, *rest)
        is_packed = isinstance(rest[2], list | tuple)
        weights = rest[2] if is_packed else rest[1]
        steps = len(rest[0]) if is_packed else inputs.shape[1 if rest[-1] else 0]
        forward, backward = products.recurrent(inputs, steps, weights, products.setting_now(gpu.gpu))
        with gpu.mode.regions.inside(region := Region()):
            result = plain(inputs, *rest)
        gpu.run(forward)
        region.owed = backward
        return result

    return layers
