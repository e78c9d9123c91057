"""Runs a user's function or script in a rank's main thread."""

from __future__ import annotations

import atexit
import os
import random
import runpy
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from emu.errors import EmuError
from emu.runtime.jobs.agent import Agent
from emu.runtime.jobs.comm import Comm

_agent: Agent | None = None
_FRAMEWORK = (__file__, "<frozen runpy>")


def world() -> Comm:
    """In a script under `emu exec`, or in a function under `Cluster.run`: the group of all ranks."""
    if _agent is None:
        raise EmuError("emu.world() works only inside a rank: start the script with `emu exec`")
    _agent.join()
    return Comm(_agent)


def run_job(agent: Agent, job: dict[str, Any]) -> None:
    global _agent
    _agent = agent
    with suppress(OSError):
        os.chdir(job["folder"])
    sys.path[:] = job["path"]
    if "script" in job:
        _run_script(agent, job)
        return
    value = trouble = None
    try:
        function, arguments = cloudpickle.loads(job["function"])
        value = cloudpickle.dumps(function(world(), *arguments))
    except BaseException as error:
        trouble = _traceback(error)
    _flush()
    agent.finish(value, trouble, 1 if trouble else 0, linger=False)


def _run_script(agent: Agent, job: dict[str, Any]) -> None:
    for descriptor, stream, path in zip((1, 2), (sys.stdout, sys.stderr), job["logs"], strict=True):
        with Path(path).open("ab") as log:
            os.dup2(log.fileno(), descriptor)
        stream.reconfigure(line_buffering=True, encoding="utf-8")  # type: ignore[union-attr]
    os.environ.update(job["environment"])
    sys.argv[:] = [job["script"], *job["arguments"]]
    sys.path.insert(0, str(Path(job["script"]).resolve().parent))
    random.seed()  # as in a process of its own: a fork would draw the same numbers on every rank
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    code, trouble = 0, None
    try:
        runpy.run_path(job["script"], run_name="__main__")
    except SystemExit as ending:
        code = ending.code & 0xFF if isinstance(ending.code, int) else int(ending.code is not None)
        if not isinstance(ending.code, int | None):
            print(ending.code, file=sys.stderr)
    except BaseException as error:
        code, trouble = 1, _traceback(error)
        print(trouble, file=sys.stderr)
    _flush()
    if not code:
        _wind_down()
    agent.finish(None, trouble, code, linger=not code)
    if code:  # the others have been told first: a thread of ours may be waiting for them
        _wind_down()
    os._exit(code)


def _wind_down() -> None:
    """What the interpreter would do on its way out."""
    with suppress(Exception):
        threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def _traceback(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename in _FRAMEWORK:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
