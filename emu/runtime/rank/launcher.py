"""The process that forks the ranks, reports their ends, and cleans up when its parent has gone.

It has done the imports and has no threads, so forks are quick, small and safe.
"""

from __future__ import annotations

import gc
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from emu.runtime.commands import python_calling
from emu.runtime.protocol import Exited, Guard, Preload, Refused, SendSignal, StartRanks, StartSwitch
from emu.runtime.rank.main import serve
from emu.transports.channel import Channel
from emu.transports.memory import unlink
from emu.transports.outbox import Outbox, new_outboxes
from emu.transports.signals import Signals


class Launcher:
    def __init__(self, channel: Channel, folder: str, hash_seeds: tuple[int, ...]) -> None:
        self.channel, self.folder = channel, folder
        self.own_seeds = dict(enumerate(hash_seeds[1:], 1))  # of the ranks that are no plain forks
        self.preload: Preload = []
        self.ranks: dict[int, int] = {}  # living ones, by process id
        self.groups: dict[int, set[int]] = {}  # a node's process group, and the living ranks in it
        self.segments: set[str] = set()
        self.wake, self.waker = os.pipe()
        os.set_blocking(self.waker, False)

    def run(self) -> None:
        signal.set_wakeup_fd(self.waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        handlers: dict[type, Any] = {StartRanks: self.start, SendSignal: self.signal, Guard: self.guard}
        handlers[StartSwitch] = self.start_switch
        poll = select.poll()
        poll.register(self.channel, select.POLLIN)
        poll.register(self.wake, select.POLLIN)
        while not self.channel.closed:
            for descriptor, _ in poll.poll():
                if descriptor == self.wake:
                    os.read(self.wake, 4096)
                    self.reap()
                    continue
                for message in self.channel.receive() or ():
                    handlers[type(message)](*message)

    def guard(self, name: str, guarded: bool) -> None:
        (self.segments.add if guarded else self.segments.discard)(name)

    def start(self, sizes: tuple[int, ...], preload: Preload) -> None:
        self.preload = preload
        try:
            _load(preload)  # once here, and not in every rank
            gc.freeze()  # else each rank's collector would touch, and so copy, every page
            first = 0
            for size in sizes:
                self._start_node(range(first, first + size), sum(sizes))
                first += size
        except OSError as error:
            self.channel.send(Refused(f"{error.strerror or error}", len(self.ranks)))

    def start_switch(self, number: int) -> None:
        try:
            self._start_node(range(number, number + 1), number)
        except OSError as error:
            self.channel.send(Refused(f"{error.strerror or error}", len(self.ranks)))

    def _start_node(self, ranks: range, everyone: int) -> None:
        pipes = {rank: os.pipe() for rank in ranks}
        is_mapped_anew = ranks.start < everyone and any(rank in ranks for rank in self.own_seeds)
        file = _nameless_file(self.folder) if is_mapped_anew else -1
        outboxes, group = new_outboxes(len(ranks), file), 0
        for rank in ranks:
            pid = os.fork()
            if not pid:
                self._become_rank(rank, everyone, group, pipes, Outbox(outboxes, rank - ranks.start), file)
            group = group or pid
            with suppress(OSError):  # both sides set the group, so that neither has to wait for the other
                os.setpgid(pid, group)
            self.ranks[pid] = rank
            self.groups.setdefault(group, set()).add(pid)
        for pipe in pipes.values():
            os.close(pipe[0])
            os.close(pipe[1])
        outboxes.close()
        if is_mapped_anew:
            os.close(file)

    def _become_rank(
        self,
        rank: int,
        everyone: int,
        group: int,
        pipes: dict[int, tuple[int, int]],
        outbox: Outbox,
        file: int,
    ) -> None:
        try:
            os.setpgid(0, group)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self.channel.socket.close()
            for descriptor in (self.wake, self.waker, *(pipes[peer][0] for peer in pipes if peer != rank)):
                os.close(descriptor)
            inbox, others = pipes[rank][0], {peer: pipes[peer][1] for peer in pipes}
            if file >= 0 and rank in self.own_seeds:
                self._start_anew(rank, everyone, file, inbox, others)
            serve(rank, everyone, self.folder, Signals(inbox, others), outbox)
        except (ConnectionError, FileNotFoundError):  # the parent gave up while the ranks were starting
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _start_anew(self, rank: int, everyone: int, file: int, inbox: int, others: dict[int, int]) -> None:
        """Only a new interpreter can have another hash seed."""
        for descriptor in (file, inbox, *others.values()):
            os.set_inheritable(descriptor, True)
        arguments = (rank, everyone, self.folder, file, inbox, others, self.preload)
        command = python_calling(__name__, "resume", *arguments)
        os.execve(command[0], command, os.environ | {"PYTHONHASHSEED": str(self.own_seeds[rank])})

    def signal(self, rank: int, number: int) -> None:
        for pid in [pid for pid, living in self.ranks.items() if living == rank]:
            os.kill(pid, number)

    def reap(self) -> None:
        while self.ranks:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if pid in self.ranks:
                _unregister_openmp(pid)
                self.channel.send(Exited(self.ranks.pop(pid), os.waitstatus_to_exitcode(status)))
            for group in [group for group, pids in self.groups.items() if pid in pids]:
                self.groups[group].remove(pid)
                if not self.groups[group]:  # now, before its number can be given to a stranger
                    self._kill_group(group)

    def _kill_group(self, group: int) -> None:
        del self.groups[group]
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)

    def clean_up(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for group in list(self.groups):
            self._kill_group(group)
        for pid in self.ranks:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)  # in case users' code has left its group
        for pid in self.ranks:
            with suppress(OSError):
                os.waitpid(pid, 0)
        for pid in (*self.ranks, os.getpid()):
            _unregister_openmp(pid)
        for name in self.segments:
            unlink(name)
        shutil.rmtree(self.folder, ignore_errors=True)


def _unregister_openmp(pid: int) -> None:
    """LLVM's and Intel's OpenMP keep a segment for each process, which only an orderly exit removes."""
    unlink(f"__KMP_REGISTERED_LIB_{pid}_{os.getuid()}")


def _load(preload: Preload) -> None:
    for module, function, *arguments in preload:
        getattr(import_module(module), function)(*arguments)


def _nameless_file(folder: str) -> int:
    descriptor, path = tempfile.mkstemp(dir=folder)
    Path(path).unlink()
    return descriptor


def resume(
    rank: int, everyone: int, folder: str, file: int, inbox: int, others: dict[int, int], preload: Preload
) -> None:
    """In a rank that has started anew."""
    del os.environ["PYTHONHASHSEED"]
    for descriptor in (file, inbox, *others.values()):
        os.set_inheritable(descriptor, False)
    _load(preload)
    outbox = Outbox(new_outboxes(len(others), file), rank - min(others))
    with suppress(ConnectionError, FileNotFoundError):  # the parent gave up while the ranks were starting
        serve(rank, everyone, folder, Signals(inbox, others), outbox)


def main(descriptor: int, folder: str, *hash_seeds: int) -> None:
    if hash_seeds:  # it is ours, and not for the processes that users' code starts
        del os.environ["PYTHONHASHSEED"]
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)
    launcher = Launcher(Channel(connection), folder, hash_seeds)
    try:
        launcher.run()
    except Exception:
        traceback.print_exc()
    finally:
        launcher.clean_up()
        os._exit(0)
