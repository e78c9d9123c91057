"""Sees each of torch's operators, runs it on the CPU, and launches it on the emulated GPU."""

from __future__ import annotations

import sys
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from emu.integrations.pytorch.compiler import not_compiled
from emu.integrations.pytorch.cuda import kernels, randomness
from emu.integrations.pytorch.cuda.counting import work_of
from emu.integrations.pytorch.cuda.device import Device, location, storage_of, tensors_in
from emu.integrations.pytorch.tensors import lacks

# Every tensor's real device is the CPU, so C++ names that for both places. An index says "the host".
HOST, _CPU = torch.device("cpu", 0), torch.device("cpu")
_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_FAKE = torch._C._TorchDispatchModeKey.FAKE
_NO_DISPATCH = torch._C._disabled_torch_dispatch_impl
_MOST_SIGNATURES = 50_000
_HOST_WORK = 4096  # an operator on fewer of the host's elements is mostly Python, which is free
_PLAIN, _UNSEEN, _MADE_OF_OTHERS = range(3)


@dataclass(slots=True)
class Operator:
    """What is worth working out once about an operator."""

    call: Any
    name: str
    kind: int
    draws: bool
    reads_values: bool  # its result is no tensor, or has a shape that depends on values
    changes: list[tuple[int, str]]  # the places and names of the arguments that it writes to

    @classmethod
    def of(cls, call: Any) -> Operator:
        name, tags = call.overloadpacket.__name__, call.tags
        has_kernel, keys = call.has_kernel_for_dispatch_key, torch._C.DispatchKey
        reshapes = torch.Tag.inplace_view in tags and not name.startswith("resize")
        if call.namespace in ("c10d", "profiler", "prim"):
            kind = _UNSEEN
        elif call.namespace != "aten" or name in kernels.CHOOSERS:
            kind = _MADE_OF_OTHERS
        elif has_kernel(keys.CompositeImplicitAutograd) and not has_kernel(keys.CPU):
            kind = _MADE_OF_OTHERS  # autograd takes these apart, except where it is off
        else:
            is_view = call.is_view and name != "lift_fresh"  # which brings Python's numbers in
            kind = _UNSEEN if is_view or reshapes or name in ("_unsafe_view", "set_") else _PLAIN
        arguments = enumerate(call._schema.arguments)
        changes = [(at, each.name) for at, each in arguments if each.alias_info and each.alias_info.is_write]
        reads = torch.Tag.data_dependent_output in tags or torch.Tag.dynamic_output_shape in tags
        return cls(call, name, kind, torch.Tag.nondeterministic_seeded in tags, reads, changes)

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

    kernels: int = -1  # until it has been priced
    seconds: float = 0.0
    seconds_in_tf32: float = 0.0  # if that differs
    outline: Any = None  # of its result, where shapes alone are followed


class OnGpu(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self.count = device, 0
        self._operators: dict[int, Operator] = {}
        self._signatures: dict[Hashable, Signature] = {}
        self._latest: torch.device | None = None  # where the operator before ran

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # its way of doing so would import the compiler

    @not_compiled
    def __torch_dispatch__(self, call: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if torch._C._get_dispatch_mode(_FAKE):  # DTensor is working out a shape
            return call(*arguments, **_for_cpu(keywords))
        for kind in types:
            if (
                kind.__torch_dispatch__ is not _NO_DISPATCH
            ):  # it first makes operators on plain tensors of this
                return NotImplemented
        if not (operator := self._operators.get(id(call))):
            if isinstance(call, torch._ops.HigherOrderOperator):
                return self._higher_order(call, arguments, keywords)
            operator = self._operators[id(call)] = Operator.of(call)
        if operator.kind == _UNSEEN:
            return call(*arguments, **keywords)
        if operator.kind == _MADE_OF_OTHERS:
            return self._look_into(call, arguments, keywords)
        tensors: list[Tensor] = []
        try:
            outline = _outline(arguments, tensors), *keywords, _outline(keywords.values(), tensors)
            places = [storage_of(tensor)._on_gpu for tensor in tensors]
        except (NotImplementedError, RuntimeError):
            return self._sparse(call, arguments, keywords)
        source = next((place.where for place in places if place), None)
        where = source
        if "device" in keywords:
            where = self._destination(keywords, source, bool(tensors))
            keywords = _for_cpu(keywords)
        elif operator.name == "copy_" and not places[0]:
            where = None
        signature = self._signatures.get((id(call), outline)) or self._new_signature((id(call), outline))
        self._latest, self.count = where, self.count + 1
        if not (where or source):
            return self._on_host(operator, signature, arguments, keywords, tensors)
        if operator.draws and keywords.get("generator") is None:
            with randomness.drawing():
                result = self.compute(operator, signature, arguments, keywords, tensors, where)
        else:
            result = self.compute(operator, signature, arguments, keywords, tensors, where)
        if where:
            for tensor in tensors_in(result):
                self.device.place(storage_of(tensor), where)
        if operator.name in ("copy_", "_to_copy") and bool(where) != bool(places[-1]):
            hurried = keywords.get("non_blocking") or (len(arguments) > 2 and arguments[2])
            self.device.transfer(result.nbytes, wait=not hurried)
        elif operator.name == "_local_scalar_dense":
            self.device.transfer(tensors[0].nbytes)
        elif where:
            self._launch(operator, signature, arguments, keywords, result)
            if operator.reads_values and operator.depends_on_values(tensors):
                self.device.synchronize_stream()
        return result

    def compute(
        self,
        operator: Operator,
        signature: Signature,
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        tensors: list[Tensor],
        where: torch.device | None,
    ) -> Any:
        try:
            return operator.call(*arguments, **keywords)
        except NotImplementedError as error:
            if "Could not run" not in str(error):
                raise
            raise _only_on_gpus(operator.call) from None

    def _on_host(
        self,
        operator: Operator,
        signature: Signature,
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        tensors: list[Tensor],
    ) -> Any:
        began = time.thread_time()
        result = self.compute(operator, signature, arguments, keywords, tensors, None)
        if self.device.port.cpu_cost and any(
            tensor.numel() >= _HOST_WORK and not tensor.is_meta for tensor in (*tensors, *tensors_in(result))
        ):
            self.device.launches.host((time.thread_time() - began) * self.device.port.cpu_cost)
        return result

    def _launch(
        self,
        operator: Operator,
        signature: Signature,
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        result: Any,
    ) -> None:
        if signature.kernels < 0:
            gpu, work = self.device.gpu, work_of(operator.call, arguments, keywords, result)
            signature.kernels = work.kernels if work else 0
            signature.seconds = gpu.seconds(work) if work else 0.0
            if work and work.format == "float32_ieee":
                signature.seconds_in_tf32 = gpu.seconds(work._replace(format="float32"))
        if signature.seconds_in_tf32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
            self.device.kernel(signature.seconds_in_tf32, signature.kernels)
        elif signature.kernels:
            self.device.kernel(signature.seconds, signature.kernels)

    def _destination(self, keywords: dict[str, Any], source: Any, has_operands: bool) -> torch.device | None:
        """Python's functions always say whether to pin. C++ does not, when it copies a tensor's options."""
        named = keywords["device"]
        if named is not None and named.type == "cuda":
            return named if named.index is not None else torch.device("cuda", self.device.selected.index)
        if named != _CPU:
            return None if named else source
        if has_operands:
            return source
        if "pin_memory" in keywords:
            return None
        caller = sys._getframe(2).f_globals.get("__name__", "")
        if (
            caller.startswith(("torch.nn.parallel", "torch.autograd", "torch._ops"))
            and self.device.memory.allocated
        ):
            return self._latest or torch.device("cuda", self.device.selected.index)
        return self._latest

    def _look_into(self, call: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Such an operator pays for those that it calls."""
        if tensors := tensors_in(arguments):
            self._latest = next(filter(None, map(location, tensors)), None)
        try:
            with self._watching():
                return call.redispatch(_ON_CPU, *arguments, **keywords)
        except NotImplementedError as error:
            if f"Could not run '{call._schema.name}" not in str(error):
                raise
            raise _only_on_gpus(call) from None

    def _sparse(self, call: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if any(map(location, tensors_in(arguments))):
            raise lacks("sparse or nested tensors on a GPU", "Keep them on the CPU.")
        return call(*arguments, **keywords)

    def _higher_order(self, call: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Such as DTensor's way to draw random numbers, which has a kernel for GPUs in Python."""
        if not (kernel := call.py_kernels.get(torch._C.DispatchKey.CUDA)):
            raise lacks(f"{call.name()} in a GPU script", "It needs a compiled kernel.")
        with self._watching():
            return kernel(*arguments, **keywords)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """While it handles an operator, torch shows a mode no others unless it asks."""
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def _new_signature(self, key: Hashable) -> Signature:
        if len(self._signatures) >= _MOST_SIGNATURES:
            self._signatures.clear()
        self._signatures[key] = signature = Signature()
        return signature


def _outline(things: Iterable[Any], tensors: list[Tensor]) -> Hashable:
    """All of some arguments but the values of their tensors, which are added to `tensors`."""
    outline: list[Hashable] = []
    for thing in things:
        if isinstance(thing, Tensor):
            tensors.append(thing)
            outline.append((thing.shape, thing.stride(), thing.dtype, thing.is_meta))
        elif isinstance(thing, list | tuple):
            outline.append(_outline(thing, tensors))
        else:
            outline.append((type(thing), thing))
    return tuple(outline)


def _for_cpu(keywords: dict[str, Any]) -> dict[str, Any]:
    named = keywords.get("device")
    if named is None or named.type not in ("cuda", "cpu"):
        return keywords
    return {name: value for name, value in keywords.items() if name != "pin_memory"} | {"device": _CPU}


def _only_on_gpus(call: Any) -> NotImplementedError:
    return lacks(
        f"the operator {call._schema.name}", "It has a kernel for GPUs alone, which cannot run here."
    )
