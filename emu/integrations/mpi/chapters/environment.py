"""Starting and ending, the processor's name, and memory."""

from __future__ import annotations

import threading
from contextlib import suppress

import numpy as np

from emu.errors import EmuError
from emu.integrations.mpi import abi, process
from emu.integrations.mpi.chapters import infos, messages, threads, windows
from emu.integrations.mpi.chapters.attributes import delete_attributes
from emu.integrations.mpi.checks import calls
from emu.integrations.mpi.communicator import PREDEFINED_COMMS, SELF, WORLD, MpiComm
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.request import forget_background
from emu.integrations.mpi.signatures import (
    Address,
    Ignored,
    Long,
    Text,
    function,
    in_fortran,
    named,
)
from emu.integrations.mpi.windows import polling, target
from emu.version import VERSION

_allocated: dict[int, np.ndarray] = {}


def wind_up(is_finalized: bool = False) -> None:
    """At MPI_Finalize, or at the end of a job that did not call it."""
    if process.running:
        for known in (SELF, WORLD):
            delete_attributes(PREDEFINED_COMMS[known])
        for window in target.WINDOWS.values():
            windows.close(window)
        calls.finish_job(PREDEFINED_COMMS[WORLD], is_finalized)
    polling.resume(False)
    process.serve_during_work(None)
    messages.buffer_detach()
    forget_background()
    process.leave_all()


@function
def init(argc: Address, argv: Address) -> None:
    init_thread(argc, argv, 0)


@function
def init_thread(argc: Address, argv: Address, level: int) -> int:
    require(not process.initialized_in_job, ErrorClass.OTHER, "MPI has been initialized already")
    process.initialized = process.running = process.initialized_in_job = True
    process.thread_level, process.main_thread = level, threading.get_ident()
    threads.follow_if_allowed(level)
    infos.describe_environment()
    return level


@in_fortran("MPI_Init")
def _init() -> None:
    init(0, 0)


@in_fortran("MPI_Init_thread")
def _init_thread(level: int) -> int:
    return init_thread(0, 0, level)


@function
def finalize() -> None:
    MpiComm.of(PREDEFINED_COMMS[WORLD].handle)  # which fails unless MPI is running
    wind_up(is_finalized=True)
    process.running = False
    process.forget_answers()
    with suppress(EmuError):  # the job has failed, and has its own report
        process.world.part()  # programs count on the others' files being complete afterwards


@function
def initialized() -> bool:
    return process.initialized


@function
def finalized() -> bool:
    return process.initialized and not process.running


@function
def abort(comm: Ignored, code: int) -> None:
    process.abort(f"called MPI_Abort with error code {code}", code)


@function
def query_thread() -> int:
    return process.thread_level


@function
def is_thread_main() -> bool:
    return threading.get_ident() == process.main_thread


@function
def get_version() -> tuple[int, int]:
    return 3, 1


@function
def get_library_version() -> Text:
    return f"smp-emu {VERSION}, with the binary interface of {abi.TITLES[abi.chosen]}"


@function
def get_processor_name() -> Text:
    return f"node{process.world.node}"


@named("MPI_Pcontrol", gives_value=True)
def _pcontrol() -> int:
    """It is for profilers. The library itself is meant to do nothing."""
    return 0


@named(*(f"MPIX_Query_{kind}_support" for kind in ("cuda", "hip", "rocm", "ze")), gives_value=True)
def _takes_buffers_on_gpus() -> int:
    return 0


@function
def alloc_mem(size: Long, info: Ignored) -> Address:
    require(size >= 0, ErrorClass.ARG, f"the size is {size}")
    block = np.empty(max(size, 1), np.uint8)
    _allocated[block.ctypes.data] = block
    return block.ctypes.data


@function
def free_mem(address: Address) -> None:
    require(_allocated.pop(address, None) is not None, ErrorClass.BASE, "it did not come from MPI_Alloc_mem")
