"""One traced rank: runs the script, and writes down what a real rank would tell the ledger."""

from __future__ import annotations

import atexit
import faulthandler
import os
import runpy
import sys
import time
import traceback
from bisect import bisect_right
from collections.abc import Hashable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import torch.utils.data

from emu.errors import EmuError
from emu.gpu import launches
from emu.gpu.tapes import Began, Listened, Tape, TraceOrder, Waited
from emu.integrations.pytorch import hook
from emu.integrations.pytorch.cuda import clocks, device, runtime
from emu.integrations.pytorch.tracing import reading
from emu.integrations.pytorch.tracing.comm import TracedComm
from emu.integrations.pytorch.tracing.shapes import ShapesAlone
from emu.integrations.pytorch.tracing.unknown import Unknown, stopwatch
from emu.ledger.records import Finding, Queued
from emu.runtime.parent.launch import environment
from emu.runtime.rank.host import RankContext
from emu.runtime.rank.sites import call_site

_HELD_EVENTS = 200


class _Enough(BaseException):
    """The optimizer has made its steps."""


class Recorder:
    """It is also the port of the rank's GPU."""

    cpu_cost = 0.0

    def __init__(self, order: TraceOrder, rank: int, pipe: Connection) -> None:
        self.order, self.rank, self._pipe = order, rank, pipe
        self.gpu = order.gpus[rank % len(order.gpus)]
        self.tape, self._calls, self._over = Tape(), 0, False
        self.steps, self._due = 0, 0.0

    def world(self) -> Any:
        self.tape.joined = True
        return TracedComm(self, range(self.order.first_ranks[-1]))

    def warn(self, text: str) -> None:
        if (warning := f"{text} at {call_site()}") not in self.tape.warnings:
            self.tape.warnings.append(warning)

    def note(self, event: Queued | Waited) -> None:
        if self._over:  # the script is being wound up
            raise _Enough
        self.tape.events.append(event)
        if len(self.tape.events) >= _HELD_EVENTS or time.monotonic() > self._due:
            self.send_tape()

    def begin(self, call: Began | Listened) -> Waited:
        self.tape.events.append(call)
        self._calls += 1
        return Waited(self._calls - 1)

    def send_tape(self) -> None:
        self.tape.operators = device.get().mode.count
        self._pipe.send(("tape", self.tape))
        self.tape.events.clear()
        self._due = time.monotonic() + self.order.timeout / 10  # it also shows that the rank makes progress

    def put(self, key: Hashable, value: Any, reader: int | None) -> None:
        self._pipe.send(("put", key, reader, value))

    def get(self, key: Hashable, writer: int) -> Any:
        self.send_tape()
        self._pipe.send(("get", key, writer))
        return self._pipe.recv()

    def step(self) -> None:
        self.steps += 1
        if self.steps == self.order.steps:
            self.end()
            raise _Enough

    def end(self) -> None:
        if not self._over:
            device.get().end()
            self.send_tape()
            self._over = True

    def start(self) -> None:
        pass

    def joined(self) -> bool:
        return True

    def tell(self, orders: list[launches.Order], ask: bool) -> Finding | None:
        """Times are known only afterwards, so a script that asks about a mark is taken to wait for it."""
        if not ask:
            self.note(Queued(orders))
            return None
        self.note(Queued([(launches.SYNC, (orders[0][1:],))]))
        return Finding(Unknown(0.0), 0.0, 0, None)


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
        with suppress(_Enough):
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
    order, port = recorder.order, recorder
    place = (recorder.rank, order.first_ranks[-1], store)
    hook.begin(
        RankContext(recorder.world, *place, False, False, order.strict, recorder.warn, 0.0, os._exit, port)
    )  # type: ignore[arg-type]
    device.get().memory.limit = None  # the row still gives the peak and the time
    runtime.new_mode = lambda gpu: ShapesAlone(gpu, lambda: recorder.steps > 0)
    runtime.after_step, clocks.read = recorder.step, stopwatch
    runtime.start()  # at once, since a script may build its whole model on the CPU
    reading.patch()
    # Workers would hand over their batches in shared memory, which a large tensor does not have.
    loading = torch.utils.data.dataloader
    loading.DataLoader._get_iterator = lambda loader: _in_this_process(loader)  # type: ignore[method-assign]


def _in_this_process(loader: Any) -> Any:
    vars(loader).update(num_workers=0, timeout=0, persistent_workers=False, prefetch_factor=None)
    return torch.utils.data.dataloader._SingleProcessDataLoaderIter(loader)
