"""Starts the launcher. It imports little, so that a command can call it before its own heavy imports."""

from __future__ import annotations

import atexit
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import TYPE_CHECKING

from emu.mistakes.hashing import hash_seeds
from emu.runtime.commands import python_calling

if TYPE_CHECKING:
    from emu.runtime.protocol import Script

_ENVIRONMENT = {
    # Threads in every rank would swamp the host, and make forking unsafe.
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")},
    "VECLIB_MAXIMUM_THREADS": "1",
    # A thread that spins while it has nothing to do would be charged for it.
    **{"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "0", "KMP_BLOCKTIME": "0"},
    # All ranks share this host's cores, whose number must not decide that of the threads.
    **{"OMP_PROC_BIND": "false", "OMP_DYNAMIC": "false", "MKL_DYNAMIC": "false"},
    # glibc would map and unmap, and so fault in, the buffer of every large message anew.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
}
_LONGEST_FOLDER = 60  # a socket's whole path may have about 100 characters


class Spawned:
    """The launcher's process, and the private folder that holds the cluster's sockets."""

    def __init__(self, script: Script | None, cores: int, seeds: tuple[int, ...]) -> None:
        self.seeds = seeds
        raise_descriptor_limit()
        base = tempfile.gettempdir()
        self.folder = tempfile.mkdtemp(
            prefix="emu-", dir=base if len(os.fsencode(base)) <= _LONGEST_FOLDER else "/tmp"
        )
        self.socket, theirs = socket.socketpair()
        command = python_calling("emu.runtime.rank.launcher", "main", theirs.fileno(), self.folder, *seeds)
        executable, environment = None, os.environ | _ENVIRONMENT
        if seeds:
            environment["PYTHONHASHSEED"] = str(seeds[0])
        if script and script.host:
            environment |= {
                "EMU_PYTHON": command[0],
                "EMU_PYTHON_CODE": command[-1],
                **script.host.environment,
            }
            environment |= {"OMP_NUM_THREADS": str(cores), "MKL_NUM_THREADS": str(cores)}
            executable, command = script.host.path, [script.name, *script.arguments]
        with theirs:
            # A session of its own, so that Ctrl-C reaches only the parent, which then ends it in order.
            self.process = subprocess.Popen(
                command,
                executable=executable,
                stdin=None if sys.__stdin__ else subprocess.DEVNULL,  # only rank 0 of a script keeps it
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,
            )

    def dismiss(self) -> None:
        """The end of its socket tells the launcher to end every rank, and then itself."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # even if a fork of ours holds a copy

    def close(self) -> None:
        self.dismiss()
        self.socket.close()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


_early: list[Spawned] = []


def start_early() -> None:
    """Let a launcher do its imports while this process does its own."""
    _early.append(Spawned(None, 1, hash_seeds()))
    atexit.register(lambda: _early.pop().close() if _early else None)


def spawn(script: Script | None = None, cores: int = 1, *, seeds: tuple[int, ...]) -> Spawned:
    """`seeds` are those of `emu.mistakes.hashing`."""
    is_compiled = script and script.host
    if _early and _early[-1].seeds == seeds and not is_compiled:
        return _early.pop()
    while _early:
        _early[-1].process.kill()
        _early.pop().close()
    return Spawned(script, cores, () if is_compiled else seeds)


def raise_descriptor_limit() -> int:
    """macOS starts at 256. Return the limit that holds afterwards."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65536, 10240):
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= wanted:
            return wanted
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft
