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
import traceback
from contextlib import suppress
from importlib import import_module
from typing import Any

from emu.runtime.protocol import Exited, Guard, Preload, Refused, SendSignal, StartRanks, StartSwitch
from emu.runtime.rank.main import serve
from emu.transports.channel import Channel
from emu.transports.memory import unlink
from emu.transports.outbox import Outbox, new_outboxes
from emu.transports.signals import Signals


class Launcher:
    def __init__(self, channel: Channel, folder: str) -> None:
        self.channel, self.folder = channel, folder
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
        try:
            for module, function, *arguments in preload:  # once here, and not in every rank
                getattr(import_module(module), function)(*arguments)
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
        outboxes, group = new_outboxes(len(ranks)), 0
        for rank in ranks:
            pid = os.fork()
            if not pid:
                self._become_rank(rank, everyone, group, pipes, Outbox(outboxes, rank - ranks.start))
            group = group or pid
            with suppress(OSError):  # both sides set the group, so that neither has to wait for the other
                os.setpgid(pid, group)
            self.ranks[pid] = rank
            self.groups.setdefault(group, set()).add(pid)
        for pipe in pipes.values():
            os.close(pipe[0])
            os.close(pipe[1])
        outboxes.close()

    def _become_rank(
        self, rank: int, everyone: int, group: int, pipes: dict[int, tuple[int, int]], outbox: Outbox
    ) -> None:
        try:
            os.setpgid(0, group)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self.channel.socket.close()
            for descriptor in (self.wake, self.waker, *(pipes[peer][0] for peer in pipes if peer != rank)):
                os.close(descriptor)
            serve(
                rank, everyone, self.folder, Signals(pipes[rank][0], {p: pipes[p][1] for p in pipes}), outbox
            )
        except (ConnectionError, FileNotFoundError):  # the parent gave up while the ranks were starting
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def signal(self, rank: int, number: int) -> None:
        for pid in [pid for pid, living in self.ranks.items() if living == rank]:
            os.kill(pid, number)

    def reap(self) -> None:
        while self.ranks:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if pid in self.ranks:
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
        for name in self.segments:
            unlink(name)
        shutil.rmtree(self.folder, ignore_errors=True)


def main(descriptor: int, folder: str) -> None:
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)
    launcher = Launcher(Channel(connection), folder)
    try:
        launcher.run()
    except Exception:
        traceback.print_exc()
    finally:
        launcher.clean_up()
        os._exit(0)
