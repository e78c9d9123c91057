"""Sees each of torch's operators, runs it on the CPU, and launches it on the emulated GPU."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from emu.integrations.pytorch.compiler import not_compiled
from emu.integrations.pytorch.cuda import randomness
from emu.integrations.pytorch.cuda.counting import work_of
from emu.integrations.pytorch.cuda.device import Device, location, storage_of, tensors_in
from emu.integrations.pytorch.cuda.fusion import Fusion
from emu.integrations.pytorch.cuda.products import setting_now
from emu.integrations.pytorch.cuda.regions import Region, Regions
from emu.integrations.pytorch.cuda.signatures import (
    MADE_OF_OTHERS,
    UNSEEN,
    VIEW,
    Operator,
    Signature,
    outline_of,
)
from emu.integrations.pytorch.tensors import lacks

# Every tensor's real device is the CPU, so C++ names that for both places. An index says "the host".
HOST, _CPU = torch.device("cpu", 0), torch.device("cpu")
_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_FAKE = torch._C._TorchDispatchModeKey.FAKE
_NO_DISPATCH = torch._C._disabled_torch_dispatch_impl
_MOST_SIGNATURES = 50_000
_HOST_WORK = 4096  # an operator on fewer of the host's elements is mostly Python, which is free
# What C++ makes for these, such as the buckets of DDP, is where the model is.
_DDP_CHECKS = "torch.distributed.utils"  # its C++ moves a tensor to the GPU, which here is no move
_FOR_THE_MODEL = ("torch.nn.parallel", _DDP_CHECKS, "torch.autograd", "torch._ops")
# These may take CPU tensors too.
_MAY_MIX = ("copy_", "_foreach_", "_fused_", "index", "_index_put", "_scaled_dot", "_pack_padded")


class OnGpu(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self.count = device, 0
        self.regions, self.fusion = Regions(), Fusion(device)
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
        for kind in types:  # a subclass, such as DTensor, first turns this into operators on plain tensors
            if kind.__torch_dispatch__ is not _NO_DISPATCH:
                return NotImplemented
        if not (operator := self._operators.get(id(call))):
            if isinstance(call, torch._ops.HigherOrderOperator):
                return self._higher_order(call, arguments, keywords)
            operator = self._operators[id(call)] = Operator.of(call)
        if operator.kind == VIEW:
            if self._latest and not self.regions.current():
                self.device.view()
            return call(*arguments, **keywords)
        if self.fusion.is_used and call.namespace != "aten":  # as a collective
            self.fusion.interrupt(tensors_in(arguments), self.regions.current())
        if operator.kind == UNSEEN:
            return call(*arguments, **keywords)
        if operator.kind == MADE_OF_OTHERS:
            return self._look_into(call, arguments, keywords)
        return self._run(operator, arguments, keywords)

    def _run(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """`source` is the GPU that its operands are on, and `where` the one that gets its result."""
        call, tensors = operator.call, list[Tensor]()
        try:
            outline = outline_of(arguments, tensors), *keywords, outline_of(keywords.values(), tensors)
            places = [storage_of(tensor)._on_gpu for tensor in tensors]
        except (NotImplementedError, RuntimeError):
            return self._sparse(call, arguments, keywords)
        source = next((place.where for place in places if place), None)
        where, asked_for = source, keywords.get("device") == HOST or "pin_memory" in keywords
        if "device" in keywords:
            where = self._destination(keywords, source, bool(tensors))
            keywords = _for_cpu(keywords)
        elif not tensors and sys._getframe(2).f_globals.get("__name__") == _DDP_CHECKS:
            where = self._model_place()
        elif operator.name == "copy_" and not places[0]:
            where = None
        signature = self._signatures.get((id(call), outline)) or self._new_signature((id(call), outline))
        self._latest, self.count = where, self.count + 1
        if not (where or source):
            result = self._on_host(operator, signature, arguments, keywords, tensors)
            if asked_for or operator.name == "lift_fresh" or (tensors and storage_of(tensors[0])._on_host):
                for tensor in tensors_in(result):
                    if tensor.layout == torch.strided:
                        storage_of(tensor)._on_host = True
            return result
        if source and not all(places):
            _check_together(operator, tensors, source)
        if operator.draws and keywords.get("generator") is None:
            with randomness.drawing():
                result = self.compute(operator, signature, arguments, keywords, tensors, where)
        else:
            result = self.compute(operator, signature, arguments, keywords, tensors, where)
        region = self.regions.current()
        is_compiled = region and region.fused and (source or not tensors)
        if where and region and is_compiled and self.fusion.absorb(operator, tensors, result, where, region):
            return result
        if self.fusion.is_used:
            self.fusion.interrupt(tensors, region)
        if where:  # the lengths of a packed sequence stay on the host
            for tensor in tensors_in(result[0] if operator.name == "_pack_padded_sequence" else result):
                self.device.place(storage_of(tensor), where)
        if operator.name in ("copy_", "_to_copy") and bool(where) != bool(places[-1]):
            hurried = keywords.get("non_blocking") or (len(arguments) > 2 and arguments[2])
            # What a hurried copy makes on the host is pinned.
            pinned = any(hasattr(storage_of(each), "_pinned") for each in tensors) or (hurried and not where)
            self.device.transfer(result.nbytes, wait=not hurried, pinned=bool(pinned))
        elif operator.name == "_local_scalar_dense":
            self.device.transfer(tensors[0].nbytes)
        elif region and not region.fused:
            if region.owed:
                self.device.run(region.owed)
                region.owed = None
        elif where:
            self._launch(operator, signature, arguments, keywords, result, region)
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
        if where and not tensors:  # before the host has filled what the GPU could not hold
            shape = next((each for each in arguments if isinstance(each, list)), ())
            self.device.memory.check(
                prod(shape) * (keywords.get("dtype") or torch.get_default_dtype()).itemsize
            )
        try:
            return operator.call(*arguments, **keywords)
        except NotImplementedError as error:
            if "Could not run" not in str(error):
                raise
            raise _only_on_gpus(operator.call) from None
        except RuntimeError as error:
            if not (where and (wanted := re.search(r"you tried to allocate (\d+) bytes", str(error)))):
                raise
            self.device.memory.check(int(wanted[1]))
            raise MemoryError(
                "this host, which works out the GPU's values, has no room for that tensor. Run the script "
                "at a smaller size, or follow it with `emu predict`."
            ) from None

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
        region: Region | None,
    ) -> None:
        gpu = self.device.gpu
        may_differ = not signature.setting or (signature.work and signature.work.planning)  # in a library
        if may_differ and (setting := setting_now(gpu, compiled=region is not None)) != signature.setting:
            signature.setting = setting
            signature.work = work = work_of(operator.call, arguments, keywords, result, setting)
            if work:
                signature.seconds, signature.host_seconds = gpu.seconds(work), gpu.host_seconds(work)
        if signature.work:
            self.device.kernel(
                signature.seconds, 0.0 if region and region.replayed else signature.host_seconds
            )
            if signature.work.scratch and self._latest:
                self.device.borrow(signature.work.scratch, self._latest)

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
        caller = sys._getframe(3).f_globals.get("__name__", "")
        return self._model_place() if caller.startswith(_FOR_THE_MODEL) else self._latest

    def _model_place(self) -> torch.device | None:
        in_use = self.device.memory.allocated
        return self._latest or (torch.device("cuda", self.device.selected.index) if in_use else None)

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


def _check_together(operator: Operator, tensors: list[Tensor], where: torch.device) -> None:
    """Only a tensor that the script itself made on the host counts: C++ does not say where it wants one."""
    if not operator.name.startswith(_MAY_MIX) and any(
        each.dim() and storage_of(each)._on_host and not storage_of(each)._on_gpu for each in tensors
    ):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but found at least two devices, {where} and "
            f"cpu, in {operator.name}"
        )


def _for_cpu(keywords: dict[str, Any]) -> dict[str, Any]:
    named = keywords.get("device")
    if named is None or named.type not in ("cuda", "cpu"):
        return keywords
    return {name: value for name, value in keywords.items() if name != "pin_memory"} | {"device": _CPU}


def _only_on_gpus(call: Any) -> NotImplementedError:
    return lacks(
        f"the operator {call._schema.name}", "It has a kernel for GPUs alone, which cannot run here."
    )
