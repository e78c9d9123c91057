"""Gives torch what its CUDA build has in C++, on which `torch.cuda` and `torch.accelerator` stand."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import psutil
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from emu.gpu.prices import STEP
from emu.integrations.pytorch import watching
from emu.integrations.pytorch.cuda import autocast, clocks, device, kernels, placement, randomness, regions
from emu.integrations.pytorch.cuda.operators import OnGpu
from emu.integrations.pytorch.cuda.streams import Event, Stream
from emu.integrations.pytorch.tensors import lacks

if TYPE_CHECKING:
    from emu.runtime.rank.host import RankContext

_CYCLE = 1 / 1.7e9  # of a GPU's clock, for `torch.cuda._sleep`
_ONLY_HOST = {"use_device": None, "use_cpu": True}
_cuda: Any = torch.cuda

new_mode: Callable[[device.Device], OnGpu] = OnGpu
after_step: Callable[[], None] = lambda: None  # noqa: E731
_first_optimizer: int | None = None


def begin(context: RankContext) -> None:
    global _first_optimizer
    assert context.gpu
    device.current, _first_optimizer = device.Device(context.gpu, context.warn), None
    _cuda._initialized = False
    os.environ.setdefault("DS_ACCELERATOR", "cuda")  # DeepSpeed would ask the driver
    _patch()


def end() -> None:
    if gpu := device.in_use():
        if torch._C._len_torch_dispatch_stack():
            torch._C._pop_torch_dispatch_stack(None)
        gpu.mode = None
        with suppress(torch.distributed.DistBackendError):  # if the job has failed, the parent knows
            gpu.end()


def start() -> None:
    """As CUDA starts when it is first needed: a script that keeps to the CPU is left as it is."""
    gpu = device.get()
    if gpu.mode:
        return
    gpu.port.start()
    _patch_for_tensors()
    gpu.mode, _cuda._initialized = new_mode(gpu), True
    _watch(gpu.mode)


def _watch(mode: OnGpu) -> None:
    """Show this thread's operators to the mode, after any modes of the script's."""
    others = [torch._C._pop_torch_dispatch_stack(None) for _ in range(torch._C._len_torch_dispatch_stack())]
    for each in (mode, *reversed(others)):
        torch._C._push_on_torch_dispatch_stack(each)
    torch._C._set_only_lift_cpu_tensors(True)  # so `torch.tensor` moves its result with an operator


@cache
def _patch() -> None:
    import_module("torch._dynamo")  # first, or it would take this for a CUDA build, and look for all of that
    _patch_devices()
    _patch_memory()
    _patch_the_rest()
    placement.patch_requests()
    autocast.patch()
    regions.patch_compile()
    clocks.patch()
    register_optimizer_step_post_hook(_count_step)


@cache
def _patch_for_tensors() -> None:
    placement.patch_answers()
    kernels.register()
    regions.patch_recurrent()
    torch.compiler.set_stance("force_eager")
    torch.backends.mha.set_fastpath_enabled(False)  # one operator would hide all its products
    plain_bootstrap = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def bootstrap(thread: threading.Thread) -> None:
        if not (gpu := device.in_use()):
            return plain_bootstrap(thread)
        _watch(gpu.mode)
        try:
            return plain_bootstrap(thread)
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    threading.Thread._bootstrap_inner = bootstrap  # type: ignore[attr-defined]
    os.register_at_fork(after_in_child=_leave_to_parent)


def _leave_to_parent() -> None:
    """A DataLoader's worker, for one, has no GPU and no ledger."""
    if gpu := device.in_use():
        gpu.mode = None
        if torch._C._len_torch_dispatch_stack():
            torch._C._pop_torch_dispatch_stack(None)


def _count_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Of several optimizers, the one that steps first marks the steps."""
    global _first_optimizer
    if gpu := device.in_use():
        _first_optimizer = _first_optimizer or id(optimizer)
        if id(optimizer) == _first_optimizer:
            gpu.launches.host(STEP / gpu.gpu.speed)
            gpu.launches.step(gpu.selected.stream)
            after_step()


def _define(**functions: Any) -> None:
    vars(torch._C).update(functions)


def _patch_devices() -> None:
    def exchange(index: int) -> int:
        if index < 0:
            return -1
        selected = device.get().selected
        before, selected.index = selected.index, placement.resolved(index).index
        return before

    def stream(_index: int) -> tuple[int, int, int]:
        return device.get().selected.stream, device.get().selected.index, 1

    def select(stream_id: int, **_: int) -> None:
        device.get().selected.stream = stream_id

    def synchronize(_index: int = 0) -> None:
        start()
        watching.finish_on_gpu()
        device.get().launches.synchronize()

    def sleep(cycles: int) -> None:
        start()
        device.get().kernel(cycles * _CYCLE, device.get().gpu.launch)

    def count() -> int:
        return device.get().gpu.in_node

    accelerator = torch.device("cuda")
    _define(_cuda_getDeviceCount=count, _cuda_getDevice=lambda: device.get().selected.index)
    _define(_cuda_setDevice=exchange, _cuda_synchronize=synchronize, _cuda_setStream=select)
    _define(_cuda_getCurrentStream=stream, _cuda_getDefaultStream=lambda index: (0, index, 1))
    _define(_cuda_sleep=sleep)
    _define(_get_accelerator=lambda: accelerator, _accelerator_getAccelerator=lambda: accelerator)
    _define(_accelerator_getDeviceIndex=torch._C._cuda_getDevice, _accelerator_setDeviceIndex=exchange)
    _define(_accelerator_exchangeDevice=exchange, _accelerator_maybeExchangeDevice=exchange)
    _define(_accelerator_getStream=_cuda.current_stream, _accelerator_setStream=_cuda.set_stream)
    _define(_accelerator_synchronizeDevice=synchronize)
    vars(_cuda).update(_is_compiled=lambda: True, _nvml_based_avail=lambda: False, device_count=count)
    vars(_cuda).update(_lazy_init=start, _exchange_device=exchange, _maybe_exchange_device=exchange)
    vars(_cuda).update(_get_device_properties=_properties, Stream=Stream, Event=Event)
    vars(_cuda.streams).update(Stream=Stream, Event=Event)
    vars(torch).update(Stream=_either(torch.Stream, Stream), Event=_either(torch.Event, Event))
    _cuda.default_generators = (randomness.generator,) * count()
    for module in (_cuda, _cuda.random):
        module._lazy_call = lambda action, **_: action()
    vars(_cuda.random).update(_lazy_init=start, device_count=count, current_device=torch._C._cuda_getDevice)
    torch.Generator = _generator_kind(torch.Generator)
    torch.get_device_module.cache_clear()


def _properties(index: int) -> SimpleNamespace:
    major = device.get().gpu.generation  # by which scripts choose their formats
    return SimpleNamespace(
        name="smp-emu GPU",
        major=major,
        minor=0,
        total_memory=_capacity(),
        multi_processor_count={7: 80, 8: 108, 9: 132}[major],
        max_threads_per_multi_processor=2048,
        warp_size=32,
        uuid=f"GPU-{index}",
    )


def _capacity() -> int:
    return device.get().gpu.memory or psutil.virtual_memory().total


def _patch_memory() -> None:
    def statistics(_index: int) -> dict[str, Any]:
        memory = device.get().memory
        used = {"all": {"current": memory.allocated, "peak": memory.peak}}
        sizes = {f"{kind}_bytes": used for kind in ("allocated", "active", "requested")}
        sizes["reserved_bytes"] = {"all": {"current": memory.cache.reserved, "peak": memory.cache.peak}}
        return sizes | {"num_alloc_retries": 0, "num_ooms": 0}

    def reset_peak(_index: int) -> None:
        memory = device.get().memory
        memory.peak, memory.cache.peak = memory.allocated, memory.cache.reserved

    def free_and_total(_index: Any = None) -> tuple[int, int]:
        return max(_capacity() - device.get().memory.cache.reserved, 0), _capacity()

    def empty_cache() -> None:
        device.get().memory.cache.empty()

    _define(_cuda_memoryStats=statistics, _accelerator_getDeviceStats=statistics)
    _define(_cuda_resetPeakMemoryStats=reset_peak, _accelerator_resetPeakStats=reset_peak)
    _define(_accelerator_getMemoryInfo=free_and_total, _accelerator_isAllocatorInitialized=lambda: True)
    for name in (
        "cuda_resetAccumulatedMemoryStats",
        "cuda_ipc_collect",
        "host_emptyCache",
    ):
        _define(**{f"_{name}": _nothing})
    _define(
        _cuda_emptyCache=empty_cache,
        _accelerator_emptyCache=empty_cache,
        _accelerator_resetAccumulatedStats=_nothing,
    )
    _define(_cuda_getAllocatorBackend=lambda: "native")
    profiler = {"cudaProfilerStart": lambda: 0, "cudaProfilerStop": lambda: 0}
    _cuda._cudart = SimpleNamespace(
        cudaMemGetInfo=free_and_total, cudaError=SimpleNamespace(success=0), **profiler
    )
    _cuda.memory._lazy_init = start
    _cuda.memory_summary = lambda *_, **__: f"{device.get().memory.allocated:,} bytes are in use."


def _patch_the_rest() -> None:
    ranges = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    _cuda.nvtx._nvtx = SimpleNamespace(**dict.fromkeys(ranges, _nothing))
    _cuda.graphs._cuda_isCurrentStreamCapturing = lambda: False
    _define(_cuda_getArchFlags=lambda: f"sm_{_properties(0).major}0")
    _cuda.CUDAGraph.__new__ = staticmethod(_refusing("CUDA graphs", "Run the script without them."))
    profile: Any = torch.autograd.profiler.profile
    plain_init = profile.__init__
    # It sees only the host: its events for a GPU would come from the driver.
    profile.__init__ = lambda *arguments, **options: plain_init(*arguments, **options | _ONLY_HOST)
    _cuda._compile_kernel = _refusing("custom CUDA kernels", "Use torch's own operators.")


def _nothing(*_: Any) -> None:
    return None


def _refusing(what: str, advice: str) -> Callable[..., None]:
    def refuse(*_: Any, **__: Any) -> None:
        raise lacks(what, advice)

    return refuse


def _either(plain: type, ours: type) -> type:
    """`torch.Stream` or `torch.Event`, which serve every kind of device."""

    class Kind(type):
        def __instancecheck__(cls, thing: Any) -> bool:
            return isinstance(thing, plain | ours)

        def __call__(cls, device: Any = "cuda", **options: Any) -> Any:
            is_gpu = device is None or type(device) is int or torch.device(device).type == "cuda"
            return ours(**options) if is_gpu else plain(device, **options)

    return Kind(plain.__name__, (), {"__module__": "torch"})


def _generator_kind(plain: Any) -> type:
    """Operators take only the CPU's generators, so a script's own for the GPU is one of those."""

    class Kind(type):
        def __instancecheck__(cls, thing: Any) -> bool:
            return isinstance(thing, plain | randomness.GpuGenerator)

        def __call__(cls, device: Any = "cpu") -> Any:
            return plain()

    return Kind("Generator", (), {"__module__": "torch"})
