"""In an executable's own process: makes it the launcher, and then runs it in each rank."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from emu.integrations.mpi import abi, process
from emu.runtime.rank import sites as rank_sites

if TYPE_CHECKING:
    from emu.runtime.rank.host import RankContext

# The instructions rdtsc and rdtscp, each with the shift that follows it
_READING_CYCLES = (bytes.fromhex("0f31 48c1e220"), bytes.fromhex("0f01f9 48c1e220"))
_START: dict[str, int] = {}  # where the program's clocks begin, by the doors' names


def preload(interface: str) -> None:
    """Before the ranks are forked."""
    abi.chosen = abi.asked = interface
    process.is_compiled = True
    import_module("emu.integrations.mpi.library").connect()
    import_module("emu.integrations.mpi.doors.symbols")
    _START.update(emu_epoch=time.time_ns(), emu_boot=time.monotonic_ns())
    # What the program starts must not become a launcher too.
    as_it_was = dict.fromkeys(["EMU_ENVIRONMENT", "EMU_PYTHON", "EMU_PYTHON_CODE"])
    for key, value in (as_it_was | json.loads(os.environ["EMU_ENVIRONMENT"])).items():
        os.environ.pop(key, None)
        if value is not None:
            os.environ[key] = value


def _warn_of_cycle_counters(context: RankContext, files: set[str]) -> None:
    for file in map(Path, sorted(files)):
        with suppress(OSError):
            if any(code in file.read_bytes() for code in _READING_CYCLES):
                context.warn(
                    f"{file.name} takes some timings from this host's cycle counter, and those do not "
                    "describe the cluster. Trust only its other clocks in what it prints"
                )


def run(context: RankContext) -> None:
    """It never returns: the process ends as the program does."""
    from emu.integrations.mpi import library
    from emu.integrations.mpi.doors import sites
    from emu.integrations.mpi.signatures import named

    @named("emu_exit")
    def leave(status: int) -> None:
        ctypes.CDLL(None).fflush(None)
        if not context.rank:
            _warn_of_cycle_counters(context, sites.callers_files)
        if not status & 0xFF:
            with suppress(Exception):  # if the job has failed, the parent knows
                library.end()
        context.finish(status)

    world = context.world()
    world.untimed().__enter__()  # until the program starts
    library.begin(context)
    rank_sites.find_site = process.site = sites.site
    for name, nanoseconds in _START.items():
        library.variable(ctypes.c_long, name).value = nanoseconds
    library.variable(ctypes.c_int, "emu_node").value = world.node
    library.variable(ctypes.c_int, "emu_cores").value = int(os.environ["OMP_NUM_THREADS"])
    library.variable(ctypes.c_double, "emu_rate").value = context.cpu_cost
    for name, value in abi.either(
        {"PMI_RANK": world.rank, "PMI_SIZE": world.size}
        | {"MPI_LOCALRANKID": world.local_rank, "MPI_LOCALNRANKS": world.local_size},
        {"OMPI_COMM_WORLD_RANK": world.rank, "OMPI_COMM_WORLD_SIZE": world.size}
        | {"OMPI_COMM_WORLD_LOCAL_RANK": world.local_rank, "OMPI_COMM_WORLD_LOCAL_SIZE": world.local_size},
    ).items():
        os.environ[name] = str(value)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    run_program = ctypes.CDLL(None).emu_run_program
    world.untimed().depart()
    run_program()
