"""Replaces the functions through which torch opens a TCP port and builds a Gloo or NCCL group.

torch looks them up at each call, so it does not matter how or when a script imported its functions.
"""

from __future__ import annotations

import atexit
import sys
import weakref
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from emu.errors import EmuError
from emu.integrations.pytorch import children, hook, repeats, watching, work
from emu.integrations.pytorch.collectives import GroupCalls
from emu.integrations.pytorch.cuda import device
from emu.integrations.pytorch.group import EmulatedGroup, take_operators
from emu.integrations.pytorch.library import DEFAULT_TIMEOUTS
from emu.integrations.pytorch.spawn import Spawner
from emu.integrations.pytorch.tensors import lacks

_BACKEND, _CUDA = "emu", "emu.integrations.pytorch.cuda.runtime"
_new_group = c10d._new_process_group_helper
_worlds = 0  # how often this job has called init_process_group


def begin() -> None:
    """For each job of a rank, and in each process that multiprocessing starts from it."""
    global _worlds
    _apply()
    _worlds = 0
    if hook.current and hook.current.gpu:
        import_module(_CUDA).begin(hook.current)
        _offer_nccl()
    if hook.current:
        children.begin(hook.current, Spawner(hook.current, _destroy_groups))


def end() -> None:
    children.end()
    _destroy_groups()
    if device.current:
        import_module(_CUDA).end()


@cache
def _offer_nccl() -> None:
    """Scripts for GPUs ask whether it is there, and set options for it that change nothing here."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream, self.config = is_high_priority_stream, SimpleNamespace()
            self._timeout = DEFAULT_TIMEOUTS["nccl"]

    stand_in = type("ProcessGroupNCCL", (), {"Options": Options})
    vars(c10d).update(_NCCL_AVAILABLE=True, ProcessGroupNCCL=stand_in)
    vars(dist).update(ProcessGroupNCCL=stand_in)


def _destroy_groups() -> bool:
    """Returns whether the job has had any."""
    work.forget()
    repeats.forget()
    try:
        if dist.is_initialized():
            dist.destroy_process_group()
    finally:
        watching.forget()
    return _worlds > 0


@cache
def _apply() -> None:
    dist.Backend.register_backend(_BACKEND, _create, extended_api=True, devices=["cpu"])
    vars(c10d).update(
        _new_process_group_helper=_new_emulated_group, default_pg_nccl_timeout=DEFAULT_TIMEOUTS["nccl"]
    )
    vars(sys.modules["torch.distributed.rendezvous"])["_create_c10d_store"] = _store
    _report_bypass(dist.ProcessGroupGloo, "__init__", "a ProcessGroupGloo that a script builds itself")
    if rpc := sys.modules.get("torch.distributed.rpc"):
        _report_bypass(rpc, "_init_rpc_backend", "torch.distributed.rpc")
    # torch logs NCCL's version with every error of such a group, which must not replace that error.
    vars(torch._C).update(_nccl_version=lambda: 2 << 32 | 29 << 16 | 2, _nccl_version_suffix=lambda: b"")
    if not torch.cuda._is_compiled():  # a machine with GPUs replaces these again
        vars(torch.cuda).update(_lazy_init=_refuse_gpu)
        vars(torch._C).update(_cuda_setDevice=_refuse_gpu)
    take_operators()
    repeats.patch()
    work.patch_futures()
    work.patch_reducer()
    children.patch()
    atexit.register(_excuse_messages)


def _refuse_gpu(*_: Any) -> None:
    raise AssertionError(  # torch's own class for this
        'the script asks for a GPU, and this cluster has none. Set cluster.preset, as "dgx_h100", '
        "or add a level named gpu."
    )


def _report_bypass(owner: Any, name: str, what: str) -> None:
    plain: Callable[..., Any] = getattr(owner, name)

    @wraps(plain)
    def reporting(*arguments: Any, **keywords: Any) -> Any:
        for_rpc = sys._getframe(1).f_globals["__name__"].endswith("rpc.backend_registry")  # said already
        if (rank := hook.current) and not for_rpc:
            text = f"{what} bypasses the emulated cluster, so its messages are neither timed nor counted"
            if rank.strict:
                raise lacks(f"{what} under run.strict", "It would bypass the emulated cluster.")
            rank.warn(text)
        return plain(*arguments, **keywords)

    setattr(owner, name, reporting)


def _excuse_messages() -> None:
    """A script that has caught a timeout ends with messages under way, and that is no further fault."""
    for group in c10d._world.pg_map:
        if isinstance(group, EmulatedGroup) and children.is_rank() and group.calls.may_time_out:
            group.abort()


def _store(*_: Any, **__: Any) -> Any:
    return dist.FileStore(children.require_rank().store, -1)


def _new_emulated_group(size: int, rank: int, ranks: list[int], backend: str, *rest: Any, **more: Any) -> Any:
    if backend == "fake":  # torch's own stand-in, which never communicates
        return _new_group(size, rank, ranks, backend, *rest, **more)
    default = "cpu:gloo,cuda:nccl" if device.current else "cpu:gloo"
    devices = c10d.BackendConfig(dist.Backend(default if backend == "undefined" else backend))
    named = devices.get_device_backend_map()
    kinds = ("cpu", "cuda") if device.current or "cpu" not in named else ("cpu",)
    libraries = list(dict.fromkeys(str(named[kind]) for kind in kinds if kind in named))
    if not libraries or set(libraries) - DEFAULT_TIMEOUTS.keys():
        raise lacks(f"the backend {backend}", 'Use "gloo" or "nccl".')
    more["backend_options"] = libraries  # torch hands them on to `_create`
    group, store = _new_group(size, rank, ranks, dist.Backend(_BACKEND), *rest, **more)
    if isinstance(group, EmulatedGroup):  # it answers to the name that the script asked for
        c10d._world.pg_map[group] = (backend, store)
        c10d._world.pg_backend_config[group] = str(devices)
        group.bound_device_id = more.get("device_id")
        if group.bound_device_id:
            torch.cuda.init()
    return group, store


def _skip_teardown() -> None:
    """At exit torch unregisters its operators. In a fork that takes up to 0.1 s, none of it the script's."""
    for finalizer, info in list(vars(weakref.finalize)["_registry"].items()):
        if getattr(info.func, "__module__", None) == "torch.library":
            finalizer.atexit = False


def _create(options: Any, libraries: list[str]) -> EmulatedGroup:
    global _worlds
    rank, members = children.require_rank(), options.global_ranks_in_group
    if not members and (options.group_rank, options.group_size) != (rank.rank, rank.size):
        raise dist.DistBackendError(
            f"init_process_group was told rank {options.group_rank} of {options.group_size}, but this is "
            f"rank {rank.rank} of {rank.size}. Take them from RANK and WORLD_SIZE, or change [cluster]."
        )
    if rank.measured:  # before time starts, or seconds of importing would count as compute
        import_module("torch._dynamo")
        _skip_teardown()
    _worlds += not members
    try:
        world = rank.world()
        # torch numbers its groups anew in each world, and an old group's messages must not reach a new one.
        name = f"torch {_worlds}.{options.group_id}"
        names, ranks = (name, f"{name} on GPUs"), members or range(world.size)
        calls = [
            GroupCalls(world, ranks, own, library, options.timeout, rank.feedback)
            for own, library in zip(names, libraries, strict=False)
        ]
        calls[0].library.check_members(name)
    except EmuError as error:
        raise dist.DistBackendError(str(error)) from None
    return EmulatedGroup(calls[0], calls[-1], options.store)
