"""What MPI knows of this rank. mpi4py can be imported only once, so this outlives a job of `Cluster.run`."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from emu.errors import EmuError
from emu.integrations.mpi import abi
from emu.runtime.rank.sites import call_site

if TYPE_CHECKING:
    from emu.runtime.rank.comm import Comm
    from emu.runtime.rank.host import RankContext

_MOST_PREPARED = 4096
Prepared = TypeVar("Prepared")

context: RankContext
world: Comm
pid = 0  # a fork that the program makes is not the rank
initialized = running = False  # it runs from MPI_Init to MPI_Finalize
is_compiled = False  # the program is an executable, and not a script
caller = 0  # the address that the latest call came from
initialized_in_job = False  # a program that calls MPI_Init itself may do so in each job
thread_level = main_thread = 0
# Every call begins and ends with these. The first takes the CPU clock at the ends of the work before it.
arrive: Callable[[float, float], None]
depart: Callable[[], None]
take_turn: Callable[[], None] | None = None  # while calls must end in the order of emulated time
site: Callable[[int], str] = call_site  # takes the number of our own frames
prepared: dict[Hashable, Any] = {}  # calls that have been checked once, by their arguments
_readers: list[Any] = []
_before: Callable[[float], None] | None = None
_serves = False
_groups: dict[tuple[str, tuple[int, ...]], Comm] = {}


def begin(new_context: RankContext) -> None:
    global context, world, pid, running, initialized_in_job
    context, world, pid = new_context, new_context.world(), os.getpid()
    running, initialized_in_job = initialized, False
    surround_calls(None, None)
    serve_during_work(None)


def surround_calls(before: Callable[[float], None] | None, after: Callable[[], None] | None) -> None:
    """`before` is told of the work that each call follows."""
    global _before, take_turn
    _before, take_turn = before, after
    _connect_ends()


def serve_during_work(serve: Callable[[float], float] | None) -> None:
    global _serves
    _serves = bool(serve)
    world.serve_during_work(serve)
    _connect_ends()


def _connect_ends() -> None:
    global arrive, depart
    meter, before, serves, after = world.untimed(), _before, _serves, take_turn

    def arrive_slowly(left: float, entered: float) -> None:
        if before:
            before(entered - left)
        meter.arrive(left, entered)
        if serves:
            with suppress(EmuError):  # the job has failed, which is for the call itself to say
                world.pass_work()

    def depart_slowly() -> None:
        try:
            if after:
                after()
        finally:
            meter.depart()

    arrive = arrive_slowly if before or serves else meter.arrive
    depart = depart_slowly if after else meter.depart


def keep(key: Hashable, call: Prepared) -> Prepared:
    if len(prepared) > _MOST_PREPARED:
        prepared.clear()
    prepared[key] = call
    return call


def remembered(read: Callable[..., Prepared]) -> Callable[..., Prepared]:
    """For what is read from a call's arguments, which a loop repeats. `forget_answers` drops it."""
    _readers.append(cached := lru_cache(_MOST_PREPARED)(read))
    return cached


def place() -> object:
    """In the program, of the call that the rank is in."""
    if is_compiled:
        return caller
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("emu."):
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def abort(text: str, status: int = 1) -> NoReturn:
    ctypes.CDLL(None).fflush(None)
    world.abort(text, status)


def forget_answers() -> None:
    """Those that we and the doors keep about communicators, datatypes and operations."""
    for reader in _readers:
        reader.cache_clear()
    ctypes.c_long.in_dll(ctypes.pythonapi, "emu_era").value += 1


def called_by_futures() -> bool:
    """Whether mpi4py.futures made this call for its own purposes, and not a task that it runs."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    return next((name for name in modules if not name.startswith("emu.")), "").startswith("mpi4py.futures")


def warn_of_messages(what: str, instead: str) -> None:
    if not called_by_futures():  # whose handshakes are none of the program's business
        world.warn(f"{what} ran as {instead}, not as the scenario's algorithm")


def group(name: str, ranks: tuple[int, ...]) -> Comm:
    """The running job's group for a communicator, which an earlier job may have made."""
    if (found := _groups.get((name, ranks))) is None:
        found = world.subgroup(ranks, name=name, keep_order=True, library=abi.asked)
        assert found
        _groups[name, ranks] = found
    return found


def leave(name: str, ranks: tuple[int, ...]) -> None:
    if found := _groups.pop((name, ranks), None):
        found.free()
        prepared.clear()


def leave_all() -> None:
    """As with a real library, requests that nobody waited for do not hold up the end."""
    prepared.clear()
    while _groups:
        _groups.popitem()[1].free()
