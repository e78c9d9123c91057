"""Runs a user's function or script in a rank's main thread."""

from __future__ import annotations

import atexit
import builtins
import gc
import io
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any, NamedTuple, NoReturn

import cloudpickle

from emu.errors import EmuError
from emu.numerics.data import fill
from emu.runtime.protocol import OneCall, Script
from emu.runtime.rank.agent import Agent
from emu.runtime.rank.comm import Comm
from emu.runtime.rank.cores import give_to_libraries
from emu.runtime.rank.gpu_port import GpuPort
from emu.runtime.rank.member import warn

_agent: Agent | None = None
_exit = os._exit


class RankContext(NamedTuple):
    """What a hook's `begin` is told. Hooks are modules that adapt a library to `comm`."""

    world: Callable[[], Comm]
    rank: int
    size: int
    store: str  # a path that all ranks can reach, and that no other job uses
    measured: bool  # CPU time counts as compute
    feedback: bool  # a wire has error feedback
    strict: bool
    warn: Callable[[str], None]  # as `comm.warn`, without joining
    cpu_cost: float  # emulated seconds for a second of CPU time
    finish: Callable[[int], None]  # reports the exit status of a process that then ends by itself
    gpu: GpuPort | None


def world() -> Comm:
    """In a script under `emu exec`, or in a function under `Cluster.run`: the group of all ranks."""
    if _agent is None:
        raise EmuError("emu.world() works only inside a rank: start the script with `emu exec`")
    with _agent:
        _agent.join()
        return Comm(_agent)


def run_job(agent: Agent) -> None:
    global _agent
    order, first, _agent = agent.order, _agent is None, agent
    with suppress(OSError):
        os.chdir(order.folder)
    sys.path[:] = order.path or sys.path
    os.environ.update(order.environment)
    if first:
        _seed()
    if order.cores > 1:
        give_to_libraries(order.cores)
    hooks, store = [import_module(name) for name in order.hooks], f"{agent.loop.folder}/store-{order.number}"
    place = (agent.loop.rank, sum(order.sizes), store)
    port = GpuPort(agent, order.gpu) if order.gpu else None
    context = RankContext(
        world,
        *place,
        bool(order.cpu_cost),
        order.feedback,
        order.strict,
        partial(warn, agent),
        order.cpu_cost,
        partial(_finish, agent),
        port,
    )
    _open_input(order.stdin if isinstance(order.work, Script) and not agent.loop.rank else os.devnull)
    if isinstance(order.work, Script):
        _run_script(agent, order.work, hooks, context)
    returned = value = trouble = None
    try:
        for hook in hooks:
            hook.begin(context)
        if isinstance(order.work, OneCall):
            _one_call(agent, order.work)
        else:
            function, arguments = cloudpickle.loads(order.work)
            returned = function(world(), *arguments)
        for hook in hooks:
            hook.end()
        with agent.untimed:  # packing the value is not the user's compute
            value = cloudpickle.dumps(returned)
            del returned
    except BaseException as error:
        trouble = _traceback(error)
    _flush(sys.stdout, sys.stderr)
    agent.finish(value, trouble, 1 if trouble else 0, linger=False)


def _one_call(agent: Agent, work: OneCall) -> None:
    with agent:
        if work.recipe:
            fill(agent.loop.segments[work.segment][work.given], *work.recipe)
        agent.join(early=True)
        agent.post(agent.series(work.form), "", None).wanted = False


def _open_input(path: str) -> None:
    if path:
        with Path(path).open("rb") as file:
            os.dup2(file.fileno(), 0)


def _finish(agent: Agent, status: int) -> None:
    """Even `os._exit` must hand over the reports and messages that the rank still holds."""
    agent.unwaited.clear()
    agent.finish(None, None, status & 0xFF, linger=not status)


def _seed() -> None:
    """As in a process of its own: forks would all draw the same numbers. `random` sees to itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _run_script(agent: Agent, script: Script, hooks: list[ModuleType], context: RankContext) -> NoReturn:
    for descriptor, stream, path in zip((1, 2), (sys.stdout, sys.stderr), agent.order.logs, strict=True):
        with Path(path).open("ab") as log:
            os.dup2(log.fileno(), descriptor)
        stream.reconfigure(line_buffering=True, encoding="utf-8")  # type: ignore[union-attr]
    if script.host:
        import_module(script.host.runner[0]).run(context)
    pid = os.getpid()

    def leave(status: int) -> NoReturn:
        if os.getpid() == pid:
            _finish(agent, status)
        _exit(status)

    os._exit = leave
    code, trouble = _execute(script, lambda: [hook.begin(context) for hook in hooks])
    if os.getpid() != pid:  # a fork that the script made is not the rank
        _wind_down()
    elif code:  # tell the others first: a thread of the script's may be waiting for them
        _flush(sys.stdout, sys.stderr)
        agent.finish(None, trouble, code, linger=False)
        _wind_down()
    else:
        _wind_down()
        with agent.untimed, suppress(Exception):  # if the job has failed, the parent knows
            for hook in hooks:
                hook.end()
        agent.finish(None, None, code, linger=True)
    _flush(*(thing for thing in gc.get_objects() if issubclass(type(thing), io.IOBase)))  # files left open
    _exit(code)


def _execute(script: Script, begin: Callable[[], object]) -> tuple[int, str | None]:
    """As `python SCRIPT` or `python -m MODULE`. Return its exit status, and its traceback if it raised."""
    main, path = ModuleType("__main__"), Path(script.name).absolute()
    sys.modules["__main__"], sys.argv[:] = main, [script.name, *script.arguments]
    sys.path.insert(0, str(Path.cwd() if script.is_module else path.resolve().parent))
    try:
        begin()
        if script.is_module:
            runpy._run_module_as_main(script.name)  # type: ignore[attr-defined]
        else:
            loader = SourceFileLoader("__main__", str(path))
            vars(main).update(__file__=str(path), __builtins__=builtins, __loader__=loader, __cached__=None)
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(main))
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            return (ending.code or 0) & 0xFF, None
        print(ending.code, file=sys.stderr)
        return 1, None
    except BaseException as error:
        with suppress(BaseException):
            sys.excepthook(type(error), error.with_traceback(_own_frames(error)), error.__traceback__)
        return 1, _traceback(error)
    return 0, None


def _wind_down() -> None:
    """What the interpreter would do on its way out."""
    with suppress(Exception):
        threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    _flush(sys.stdout, sys.stderr)


def _flush(*streams: Any) -> None:
    for stream in streams:
        with suppress(Exception):
            stream.flush()


def _own_frames(error: BaseException) -> TracebackType | None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    return frames


def _traceback(error: BaseException) -> str:
    return "".join(traceback.format_exception(type(error), error, _own_frames(error))).rstrip()
