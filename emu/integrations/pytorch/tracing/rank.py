"""One traced rank: runs the script with shapes alone, until its optimizer has made enough steps."""

from __future__ import annotations

import atexit
import faulthandler
import os
import runpy
import sys
import traceback
from bisect import bisect_right
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import torch.utils.data

from emu.errors import EmuError
from emu.gpu.tapes import TraceOrder
from emu.integrations.pytorch import hook
from emu.integrations.pytorch.cuda import clocks, device, runtime
from emu.integrations.pytorch.tracing import reading
from emu.integrations.pytorch.tracing.comm import TracedComm
from emu.integrations.pytorch.tracing.recorder import Enough, Recorder
from emu.integrations.pytorch.tracing.shapes import ShapesAlone
from emu.integrations.pytorch.tracing.unknown import stopwatch
from emu.runtime.parent.launch import environment
from emu.runtime.rank.host import RankContext


def run_rank(order: TraceOrder, rank: int, pipe: Connection, folder: Path) -> None:
    _redirect(folder, rank)
    node = bisect_right(order.first_ranks, rank) - 1
    os.environ.update(environment(rank, node, order.first_ranks, 0, 0))
    recorder, path = Recorder(order, rank, pipe), Path(order.script).absolute()
    _begin(recorder, str(folder / "store"))
    sys.argv[:] = [order.script, *order.arguments]
    sys.path.insert(0, str(Path.cwd() if order.is_module else path.resolve().parent))
    tape = recorder.tape
    try:
        with suppress(Enough):
            try:
                if order.is_module:
                    runpy.run_module(order.script, run_name="__main__", alter_sys=True)
                else:
                    runpy.run_path(str(path), run_name="__main__")
            except SystemExit as ending:
                if ending.code:
                    raise
            recorder.end()
    except SystemExit as ending:
        tape.failure = (
            f"exited with status {ending.code}." if isinstance(ending.code, int) else f"exited: {ending.code}"
        )
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        tape.traceback = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        tape.failure = (
            str(error) if isinstance(error, EmuError) else f"raised an exception:\n{tape.traceback}"
        )
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    if tape.failure:
        recorder.send_tape()
    with suppress(BaseException):
        atexit._run_exitfuncs()


def _redirect(folder: Path, rank: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        with (folder / f"{rank}.{name}").open("ab") as log:
            os.dup2(log.fileno(), descriptor)
        getattr(sys, name).reconfigure(line_buffering=True, encoding="utf-8")
    faulthandler.enable(all_threads=False)


def _begin(recorder: Recorder, store: str) -> None:
    order = recorder.order

    def world() -> Any:
        recorder.tape.joined = True
        return TracedComm(recorder, range(order.first_ranks[-1]))

    place = (recorder.rank, order.first_ranks[-1], store)
    hook.begin(RankContext(world, *place, False, False, order.strict, recorder.warn, 0.0, os._exit, recorder))  # type: ignore[arg-type]
    device.get().memory.limit = None  # the row still gives the peak and the time
    runtime.new_mode = lambda gpu: ShapesAlone(gpu, lambda: recorder.steps > 0)
    runtime.after_step, clocks.read = recorder.step, stopwatch
    runtime.start()  # at once, since a script may build its whole model on the CPU
    reading.patch()
    # Workers would hand over their batches in shared memory, which a large tensor does not have.
    loading = torch.utils.data.dataloader
    loading.DataLoader._get_iterator = _in_this_process


def _in_this_process(loader: Any) -> Any:
    vars(loader).update(num_workers=0, timeout=0, persistent_workers=False, prefetch_factor=None)
    return torch.utils.data.dataloader._SingleProcessDataLoaderIter(loader)
