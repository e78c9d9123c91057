"""The parent's side of a set of living ranks: their channels, their memory, their ends."""

from __future__ import annotations

import os
import secrets
import selectors
import signal
import socket
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import count, repeat
from typing import Any

from emu.errors import CapacityError, EmuError, RankFailedError, RankTimeoutError
from emu.runtime.parent.capacity import Connections, check_ranks
from emu.runtime.parent.spawn import Spawned
from emu.runtime.protocol import (
    Attach,
    Attached,
    Exited,
    Guard,
    Nudge,
    Preload,
    Ready,
    Refused,
    SendSignal,
    StartRanks,
    StartSwitch,
)
from emu.schedule.layout import Layout
from emu.transports.channel import Channel
from emu.transports.clock import Clock, shared_bytes, shared_number
from emu.transports.memory import Arena, Segment, open_segment, unlink

Report = tuple[int, Any]  # a rank, and what it said
_HOUSEKEEPING = {Ready, Attached, Exited, Refused}
_START_UP_LIMIT = 120.0
_STARTED_AHEAD = 128  # more ranks than this wait for their schedule, which may yet be refused


class RankProcesses:
    def __init__(self, spawned: Spawned, layout: Layout) -> None:
        self.layout, self._spawned = layout, spawned
        self.folder = spawned.folder
        self.clock = Clock(self.folder)
        self._asked, self._seen_asked = shared_number(self.folder, "asked"), 0.0
        self._holding = shared_bytes(self.folder, "holding", layout.ranks + 1)
        self.pids: dict[int, int] = {}
        self.hosts: dict[int, int] = {}  # the rank that hosts each switch's process
        self._switches: dict[tuple[int, int], int] = {}
        self.exits: dict[int, int] = {}  # exit codes; minus a signal's number
        self.arenas = [
            Arena(partial(self._create, n), partial(self._discard, n)) for n in range(layout.nodes)
        ]
        self._connections = Connections(layout)
        self.numbers = count(1)  # of jobs, calls and programs
        self._launcher = Channel(spawned.socket)
        self._preload: Preload | None = None
        self._channels: dict[int, Channel] = {}
        self._backlogged: set[Channel] = set()
        self._reports: deque[Report] = deque()
        self._unattached: dict[str, int] = {}  # segments that some ranks have yet to open
        self._listener = socket.socket(socket.AF_UNIX)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._launcher, selectors.EVENT_READ, -1)

    def launch(self, preload: Preload) -> None:
        """Ask for the ranks. They start while the caller goes on; `await_ready` waits for them."""
        check_ranks(self.layout)
        self._listener.bind(f"{self.folder}/control")
        self._listener.listen(self.layout.ranks)
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._preload = preload
        if self.layout.ranks <= _STARTED_AHEAD:
            self._start()

    def _start(self) -> None:
        if self._preload is not None:
            self._launcher.send(StartRanks(self.layout.sizes, self._preload))
            self._preload = None

    def await_ready(self) -> None:
        self._start()
        while len(self._channels) < self.layout.ranks + len(self.hosts):
            before, deadline = len(self._channels), time.monotonic() + _START_UP_LIMIT
            while len(self._channels) == before:
                self._read(1.0)
                if self.exits:
                    raise self.death(next(iter(self.exits)), "while starting")
                if time.monotonic() > deadline:
                    missing = min({*range(self.layout.ranks), *self.hosts} - self._channels.keys())
                    raise RankTimeoutError(f"{self.name(missing)} did not start.", missing)

    def connect(self, pairs: Iterable[tuple[int, int]]) -> None:
        """These ranks are about to send to those. Refuse that if the host has no room for it."""
        self._connections.add(pairs, unstarted=self.layout.ranks - len(self.pids))

    def switch(self, host: int, which: int) -> int:
        """The number of the process for a switch that this rank hosts. It starts when first asked for."""
        if (host, which) not in self._switches:
            number = self._switches[host, which] = self.layout.ranks + len(self.hosts)
            self.hosts[number] = host
            self._start()
            self._launcher.send(StartSwitch(number))
        return self._switches[host, which]

    def send(self, rank: int, message: Any) -> None:
        channel = self._channels[rank]
        if not channel.closed:
            channel.send(message)
            if channel.unsent and channel not in self._backlogged:
                self._backlogged.add(channel)
                self._selector.modify(channel, selectors.EVENT_READ | selectors.EVENT_WRITE, rank)

    def signal(self, rank: int, number: int) -> None:
        self._launcher.send(SendSignal(rank, int(number)))

    def poll(self, timeout: float) -> list[Report]:
        """What the ranks have said, waiting up to `timeout` for something. A rank's end is Exited."""
        self._read(0 if self._reports else max(timeout, 0))
        reports = list(self._reports)
        self._reports.clear()
        return reports

    def nudge(self, anyway: bool) -> None:
        """If some rank has needed the parent since last time, wake those that sleep on their reports."""
        if not anyway and self._asked[0] == self._seen_asked:
            return
        self._seen_asked, rank = self._asked[0], -1
        while (rank := self._holding.find(b"\1", rank + 1, self.layout.ranks)) >= 0:
            self._holding[rank] = 0
            self.send(rank, Nudge())

    def put_back(self, reports: list[Report]) -> None:
        self._reports.extendleft(reversed(reports))

    def _read(self, timeout: float) -> None:
        if 0 < timeout < 0.001:  # finer than a poll can time
            time.sleep(timeout)
        for key, mask in self._selector.select(int(timeout * 1000) / 1000):
            channel = key.fileobj
            if not isinstance(channel, Channel):
                connection = self._listener.accept()[0]
                connection.setblocking(False)
                self._selector.register(Channel(connection), selectors.EVENT_READ, -1)
                continue
            if mask & selectors.EVENT_WRITE:
                channel.flush()
                if not channel.unsent and not channel.closed:
                    self._backlogged.discard(channel)
                    self._selector.modify(channel, selectors.EVENT_READ, key.data)
            if mask & selectors.EVENT_READ and not channel.closed:
                self._take(channel, key.data)

    def _take(self, channel: Channel, rank: int) -> bool:
        messages = channel.receive()
        if messages and _HOUSEKEEPING.isdisjoint(map(type, messages)):
            self._reports += zip(repeat(rank), messages)
            return True
        for message in messages or ():
            kind = type(message)
            if kind not in _HOUSEKEEPING:
                self._reports.append((rank, message))
            elif kind is Ready:
                rank = message.rank
                self._channels[rank] = channel
                if rank not in self.hosts:
                    self.pids[rank] = message.pid
                self._selector.modify(channel, selectors.EVENT_READ, rank)
            elif kind is Attached:
                self._attached(message.segment)
            elif kind is Exited:
                self._exited(*message)
            else:
                raise CapacityError(
                    f"the system would start only {message.started} of {self.layout.ranks} ranks: "
                    f"{message.reason}. Raise its limits (ulimit -u, ulimit -n), use fewer ranks, "
                    "or use `emu predict`."
                )
        if channel.closed:
            self._selector.unregister(channel)
            if channel is self._launcher:
                raise EmuError("the process that looks after the ranks has died.")
        return messages is not None

    def _exited(self, rank: int, code: int) -> None:
        channel = self._channels.get(rank)
        while channel and not channel.closed and self._take(channel, rank):  # its last words come first
            pass
        self.exits[rank] = code
        if rank in self.hosts:
            raise RankFailedError(str(self.death(rank, "")), self.hosts[rank])
        self._reports.append((rank, Exited(rank, code)))

    def name(self, rank: int) -> str:
        if rank in self.hosts:
            return f"the process of a switch above {self.name(self.hosts[rank])}"
        return f"rank {rank} (node {self.layout.node_of[rank]})"

    def death(self, rank: int, when: str) -> RankFailedError:
        code = self.exits[rank]
        how = f"exited with status {code}"
        if code < 0:
            how = f"was killed by signal {-code}"
            with suppress(ValueError):
                how = f"was killed by {signal.Signals(-code).name}"
        return RankFailedError(f"{self.name(rank)} {how} {when}".rstrip() + ".", rank)

    # A segment has a name only until all ranks of its node have opened it. Meanwhile the launcher knows
    # the name too, in case this process is killed.

    def _create(self, node: int, size: int) -> Segment:
        name, ranks = f"emu-{os.getpid()}-{secrets.token_hex(6)}", self.layout.ranks_of(node)
        self._launcher.send(Guard(name, True))
        self._unattached[name] = len(ranks)
        segment = Segment(name, open_segment(name, size, create=True))
        for rank in ranks:
            self.send(rank, Attach(name, size))
        return segment

    def _attached(self, name: str) -> None:
        self._unattached[name] -= 1
        if not self._unattached[name]:
            unlink(name)
            del self._unattached[name]
            self._launcher.send(Guard(name, False))

    def _discard(self, node: int, segment: Segment) -> None:
        for rank in self.layout.ranks_of(node):
            self.send(rank, Attach(segment.name, 0))

    def close(self) -> None:
        try:
            self._spawned.dismiss()
            for arena in self.arenas:  # unmapping takes a while, and so do the ranks' ends
                arena.segments.clear()
            self._spawned.close()
        finally:
            for key in list(self._selector.get_map().values()):
                if isinstance(key.fileobj, Channel):
                    key.fileobj.socket.close()
            for channel in self._channels.values():
                channel.socket.close()  # a rank that outlived the launcher ends at this
            self._selector.close()
            self._listener.close()
            for name in self._unattached:
                unlink(name)
