"""The process group that torch sees, and the way from its operators to our calls.

As with a real backend, each call goes through torch's dispatcher as an operator of `torch.ops.c10d`. So
dispatch modes count it, traced graphs can repeat it, and tensor subclasses unwrap themselves first.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from emu.errors import EmuError
from emu.integrations.pytorch import repeats, watching
from emu.integrations.pytorch.collectives import GroupCalls
from emu.integrations.pytorch.compiler import not_compiled
from emu.integrations.pytorch.cuda import device
from emu.integrations.pytorch.tensors import lacks
from emu.integrations.pytorch.work import EmulatedWork, torch_error

_KEY = torch._C.DispatchKey.BackendSelect  # just before any device's kernel, and free of torch's own
_finished = threading.local()  # keeps a work alive on its way back through C++
# A group's methods that start a call. Where torch has two names for one, it passes the older to the newer.
_METHODS = (
    *("allreduce", "allreduce_coalesced", "reduce", "reduce_scatter", "broadcast", "barrier", "send", "recv"),
    *("allgather", "allgather_coalesced", "gather", "scatter", "alltoall", "recv_anysource"),
    "all_gather_single _allgather_base",
    "all_gather_single_coalesced allgather_into_tensor_coalesced",
    "reduce_scatter_single _reduce_scatter_base",
    "reduce_scatter_single_coalesced reduce_scatter_tensor_coalesced",
    "all_to_all_single alltoall_base",
    "gather_single",
)


def _lacking(what: str, advice: str = "") -> Callable[..., None]:
    def refuse(*_: Any, **__: Any) -> None:
        raise lacks(what, advice)

    return refuse


class EmulatedGroup(dist.ProcessGroup):
    """The names and arguments are torch's."""

    def __init__(self, calls: GroupCalls, gpu_calls: GroupCalls, store: dist.Store) -> None:
        """`gpu_calls` takes the tensors on a GPU. It is `calls`, unless the script asked for two backends."""
        super().__init__(calls.comm.rank, calls.comm.size)
        self.calls, self.gpu_calls, self._store = calls, gpu_calls, store
        self._every = list(dict.fromkeys((calls, gpu_calls)))
        self._name, self._description, self._splits = "", "", 0
        self.options: Any = None  # of the latest call: the dispatcher hides the factor of PREMUL_SUM

    def split_group(
        self, ranks: list[int], timeout: timedelta, group_name: str, group_desc: str | None = None, **_: Any
    ) -> EmulatedGroup | None:
        self._splits += 1
        if self.rank() not in ranks:
            return None
        parts = [calls.split(ranks, f"split {self._splits}", timeout) for calls in self._every]
        group = EmulatedGroup(parts[0], parts[-1], dist.PrefixStore(f"{group_name}/", self._store))
        group._name, group._description = group_name, group_desc or f"{self._description}:split"
        return group

    merge_remote_group = _lacking("merge_remote_group")
    _start_coalescing = _lacking("_coalescing_manager with a device")

    def shutdown(self) -> None:
        repeats.forget()
        for calls in self._every:
            calls.shut_down()

    def abort(self) -> None:
        repeats.forget()
        for calls in self._every:
            calls.comm.free()

    def set_timeout(self, timeout: timedelta) -> None:
        repeats.forget()
        for calls in self._every:
            calls.timeout = timeout

    def get_group_store(self) -> dist.Store:
        return self._store

    def name(self) -> str:
        return self.calls.library.name

    _get_backend_name = name

    @property
    def _device_types(self) -> list[torch.device]:
        """torch puts objects and barriers on the CPU, if it may. So it may, until the script uses its GPU."""
        only_gpu = device.current and not self.calls.library.is_gloo
        return [torch.device("cuda" if only_gpu and (device.in_use() or self.calls.comm.strict) else "cpu")]

    def _get_backend(self, where: torch.device) -> SimpleNamespace:
        """What torch asks a backend about itself."""
        if where.type != "cpu" and not (where.type == "cuda" and device.current):
            raise RuntimeError(f"No backend type associated with device type {where.type}")
        calls = self.calls if where.type == "cpu" else self.gpu_calls
        needless = ("perform_nocolor_split", "eager_connect_single_device", "_set_sequence_number_for_group")
        return SimpleNamespace(
            **{f"supports_{what}": False for what in ("coalescing", "shrinking", "time_estimate")},
            supports_splitting=where.type == "cuda",
            supports_tensor_alloc=lambda _: False,
            **dict.fromkeys(needless, lambda *_: None),
            **{method: getattr(self, method) for method in ("rank", "size", "set_timeout")},
            name=lambda: calls.library.name,
            options=SimpleNamespace(_timeout=calls.timeout),
        )

    get_backend = _get_backend

    def _get_sequence_number_for_group(self) -> int:
        return self.calls.started

    def getBackendName(self) -> str:
        return "emu"  # given "gloo", DDP's logger would look for the threads of the real one

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def _override(name: str) -> None:
    """With what torch's method does anyway: C++ keeps a work alive only if an override returned it."""
    inherited = getattr(dist.ProcessGroup, name)

    def method(self: EmulatedGroup, *arguments: Any, **keywords: Any) -> Any:
        self.options = arguments[-1] if arguments and "opts" not in keywords else keywords.get("opts")
        with self.calls.comm.untimed():
            return inherited(self, *arguments, **keywords)

    # By this name pybind11 knows that the override is calling, and does not call it again.
    method.__code__ = method.__code__.replace(co_name=name)
    setattr(EmulatedGroup, name, not_compiled(method))


def _is_for_gpu(group: EmulatedGroup, method: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    """On a machine with GPUs. Any other call is the host's, and comes after what the host has launched."""
    gpu, library = device.in_use(), group.calls.library
    on_gpu = gpu and any(map(device.location, device.tensors_in(arguments)))
    if method in (GroupCalls.barrier, GroupCalls.monitored_barrier):
        if gpu and not library.is_gloo:
            gpu.synchronize_stream()
    elif on_gpu:
        return True
    elif not library.is_gloo and group.calls.comm.strict:
        library.objects("refuses tensors on the CPU", cure="Move them to the GPU.")
    if gpu:
        gpu.launches.flush()
    return False


def _on_stream(calls: GroupCalls, method: Callable[..., Any], arguments: tuple[Any, ...]) -> EmulatedWork:
    """A group's collectives take turns on one stream. Each direction between two ranks has its own."""
    gpu, is_message = device.get(), method in (GroupCalls.send, GroupCalls.recv)
    with gpu.calls_on((calls, method, arguments[1]) if is_message else calls) as stream:
        work = method(calls, *arguments)
    work.end_at(gpu.launches.mark(stream))
    return work


def _kernel(operator: Any, method: Callable[..., Any]) -> Callable[..., Any]:
    names, returns = [each.name for each in operator._schema.arguments], len(operator._schema.returns)
    at = names.index("process_group")
    end = names.index("async_op") if "async_op" in names else len(names)

    @not_compiled
    def kernel(keys: Any, *arguments: Any) -> Any:
        group = dist.ProcessGroup.unbox(arguments[at])
        if not isinstance(group, EmulatedGroup) or keys.has(torch._C.DispatchKey.Meta):
            return operator.redispatch(keys.remove(_KEY), *arguments)
        own = (*arguments[:at], *arguments[at + 1 : end])
        on_gpu = device.current and _is_for_gpu(group, method, own)
        calls = group.gpu_calls if on_gpu else group.calls
        calls.options, group.options = group.options, None
        given = dict(zip(names, arguments, strict=False))  # defaults are left out
        watch = work = None
        try:
            with calls.comm.untimed():
                watch = watching.before_call(calls.library, method.__name__, given)
                work = _on_stream(calls, method, own) if on_gpu else method(calls, *own)
        except EmuError as error:
            raise torch_error(error, calls.library.name, calls.seconds(calls.timeout)) from None
        finally:
            watching.after_call(calls.library, method.__name__, watch, work)
        if not returns:
            return None
        assert work
        if given.get("timeout", -1) > 0 and not on_gpu:
            work.patience = calls.seconds(timedelta(milliseconds=given["timeout"]))
        if not given.get("async_op", True):  # a traced graph has no wait of its own
            _finished.work = work
            work.wait()
        return (arguments[0], work.boxed()) if returns == 2 else work.boxed()

    return kernel


@cache  # which also keeps the registrations alive
def take_operators() -> torch.library.Library:
    for names in _METHODS:
        if name := next((name for name in names.split() if hasattr(dist.ProcessGroup, name)), None):
            _override(name)
    library = torch.library.Library("c10d", "IMPL")
    for full_name in torch._C._dispatch_get_all_op_names():
        space, _, name = full_name.partition("::")
        if space == "c10d" and (method := getattr(GroupCalls, name.strip("_"), None)):
            library.impl(
                name, _kernel(getattr(torch.ops.c10d, name).default, method), _KEY.name, with_keyset=True
            )
    return library
