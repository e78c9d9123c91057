"""A rank's progress loop. It owns the sockets and the lanes, and sleeps in one poll.

A thread that waits for a call runs the loop itself, since waking another would cost more than a small
call. While users' code is busy elsewhere, a thread of our own stands in.
"""

from __future__ import annotations

import heapq
import os
import select
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import inf
from os import _exit  # a script finds another under that name
from typing import Any

import numpy as np

from emu.numerics.arithmetic import warm_up
from emu.runtime.protocol import (
    UNPACED,
    Abort,
    Attach,
    Attached,
    Load,
    Nudge,
    Passed,
    Pause,
    Ping,
    Pong,
    Pulse,
    Stamp,
)
from emu.runtime.rank.post_office import PostOffice
from emu.runtime.steps import Part
from emu.transports.channel import Channel
from emu.transports.clock import Clock, shared_bytes, shared_number
from emu.transports.memory import open_segment
from emu.transports.outbox import Outbox
from emu.transports.signals import Signals
from emu.transports.sockets import Endpoint

# A lane yields a deadline to sleep until, or a key under which something will be delivered to it.
Lane = Generator[float | tuple[int, int], Any, Any]

# Waking a core takes longer than a small call, so a rank that has its own sleeps only after so long.
_AWAKE = 100e-6
_PULSE = 0.1  # seconds between signs of life, while a call advances or is paced
# Reports go to the parent when there are so many, or when it asks, or when nothing happens for so long.
_BATCH, _HELD_MS = 128, 20
_URGENT = 32  # after any rank has needed an answer, each sends so many reports without holding them


@dataclass
class Core:
    """A rank's lanes take turns on its one core, first come, first served."""

    busy: bool = False
    queue: deque[tuple[int, int]] = field(default_factory=deque)
    free_since: Stamp = UNPACED


@dataclass(slots=True)
class Duty:
    """Of the thread that stands in."""

    off: bool = True
    on: threading.Event = field(default_factory=threading.Event)
    at_once: threading.Event = field(default_factory=threading.Event)
    report_work: Callable[[], None] = lambda: None  # of users' code that is still running


class Progress(PostOffice):
    """Use it inside `with`, which holds its lock."""

    def __init__(
        self,
        rank: int,
        ranks: int,
        folder: str,
        channel: Channel,
        signals: Signals,
        outbox: Outbox,
        endpoint: Endpoint,
    ) -> None:
        super().__init__(rank, signals, outbox, endpoint)
        self.folder, self.channel = folder, channel
        self.clock, self.core = Clock(folder), Core()
        self.segments: dict[str, np.ndarray] = {}
        self.parts: dict[int, Part] = {}
        self.running: dict[int, Any] = {}  # the Lanes of each call
        self.reports: list[Any] = []  # for the parent
        self.paced, self._has_a_core = False, ranks <= (os.cpu_count() or 1)
        self.duty = Duty()
        self.patience = -1  # in milliseconds, for a poll with nothing to report
        self.handlers: dict[type, Callable[..., None]] = {
            Attach: self._attach,
            Load: self._load,
            Passed: lambda call, step, *when: self.deliver((call, step), when),
            Nudge: self.flush,
            Pause: time.sleep,
            Ping: self._answer_ping,
        }
        self._readers = {
            endpoint.fileno(): self._read_socket,
            signals.inbox: self._read_signals,
            channel.fileno(): self._read_channel,
        }
        self._poller = self._new_poller()
        self._asked, self._seen_asked, self._urgent = shared_number(folder, "asked"), 0.0, 0
        # A byte that tells the parent of reports held in a sleep. Switches, which report nothing, share one.
        self._holding = memoryview(shared_bytes(folder, "holding", ranks + 1))[min(rank, ranks) :]
        self._ready: deque[tuple[Lane, Any]] = deque()
        self._parked: dict[tuple[int, int], Lane] = {}
        self._delivered: dict[tuple[int, int], Any] = {}  # before anything waited for it
        self._sleeping: list[tuple[float, int, Lane]] = []
        self._order, self._pulse_due = count(), 0.0
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        self._polling, self.polls, self._followers = False, 0, 0
        self.visits = self.inside = 0  # by users' threads: ever, and now

    def __enter__(self) -> None:
        self.lock.acquire()
        self.visits += 1
        self.inside += 1

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        try:
            self.inside -= 1
            if self._ready or self._sleeping:
                self._advance()
            if self._polling:
                self._rouse()
            elif (
                self._urgent
                or len(self.reports) >= _BATCH
                or self._asked[0] != self._seen_asked
                or self.paced
            ):
                self._flush_early()
            if self.duty.off and not self.inside:
                self.duty.off = False
                self.duty.on.set()
            if self._signals.unsent or (self.paced and self.running):
                self.duty.at_once.set()
        finally:
            self.lock.release()

    def run_until(self, done: Callable[[], Any]) -> None:
        if self._ready or self._sleeping:
            self._advance()
        if self._polling and not done():
            self._rouse()
        while not done():
            if self._polling:  # another thread does
                self._followers += 1
                try:
                    self._changed.wait()
                finally:
                    self._followers -= 1
            else:
                self._poll()

    def flush(self) -> None:
        if self.reports:
            reports, self.reports = self.reports, []
            self._holding[0] = 0
            self.channel.send(*reports)

    def hurry(self) -> None:
        """This rank needs the parent, whose answer may depend on what other ranks have yet to report."""
        self._asked[0] = time.monotonic()

    def _flush_early(self) -> None:
        if self._asked[0] != self._seen_asked:
            self._seen_asked, self._urgent = self._asked[0], _URGENT
        if self.reports:
            self._urgent = max(self._urgent - 1, 0)
            self.flush()

    def _rouse(self) -> None:
        """The thread that polls knows nothing of what this one has done."""
        self.flush()
        self._wake()

    def _new_poller(self, full_pipes: Sequence[int] = ()) -> select.poll:
        poller = select.poll()
        for descriptor in self._readers:
            poller.register(descriptor, select.POLLIN)
        for descriptor in full_pipes:
            poller.register(descriptor, select.POLLOUT)
        return poller

    def _poll(self) -> None:
        if self.reports:  # before the look at `asked`, so that either we or the parent see the other's word
            self._holding[0] = 1
        if self._urgent or self._asked[0] != self._seen_asked or self.paced:
            self._flush_early()
        poller, left, patience = self._poller, inf, self.patience
        if self.reports and not 0 <= patience < _HELD_MS:
            patience = _HELD_MS
        if self._signals.unsent:
            self._signals.flush()
            poller = self._new_poller(list(self._signals.unsent))
        if self._sleeping and (left := self._sleeping[0][0] - self.clock.now()) < inf:
            patience = int(max(0.0, min(left, _PULSE)) * 1000)
        self._polling = True
        self.polls += 1
        self.lock.release()
        try:
            if 0 < left < 0.001:  # finer than a poll can time
                time.sleep(left)
            lingers = self._has_a_core and self.inside and not self.paced
            ready = (lingers and _poll_awake(poller)) or poller.poll(patience)
        finally:
            self.lock.acquire()
            self._polling = False
            if self._followers:
                self._changed.notify_all()
        if not ready:
            self.flush()
        self._advance(ready)

    def _advance(self, sources: Sequence[tuple[int, int]] = ()) -> None:
        ready, sleeping, delivered = self._ready, self._sleeping, self._delivered
        try:
            for source, _ in sources:
                (self._readers.get(source) or self._signals.flush)()
            if not (ready or sleeping):
                return
            if (now := time.monotonic()) > self._pulse_due and (ready or sleeping[0][0] < inf):
                self._pulse_due = now + _PULSE
                self.reports.append(Pulse())
                self.flush()
            while ready or (sleeping and sleeping[0][0] <= self.clock.now()):
                lane, value = ready.popleft() if ready else (heapq.heappop(sleeping)[2], None)
                try:
                    wanted = lane.send(value)
                    while wanted in delivered:
                        wanted = lane.send(delivered.pop(wanted))
                except StopIteration:
                    continue
                if isinstance(wanted, tuple):
                    self._parked[wanted] = lane
                else:
                    heapq.heappush(sleeping, (wanted, next(self._order), lane))
        except Exception:
            self.channel.send(Abort(f"failed in its progress loop:\n{traceback.format_exc()}"))
            _exit(1)

    def _read_channel(self) -> None:
        for message in self.channel.receive() or ():
            self.handlers[type(message)](*message)
        if self.channel.closed:  # the parent has gone: end this node, with whatever users' code started
            os.killpg(0, signal.SIGKILL)

    def spawn(self, lane: Lane) -> None:
        self._ready.append((lane, None))

    def deliver(self, key: tuple[int, int], value: Any) -> None:
        if lane := self._parked.pop(key, None):
            self._ready.append((lane, value))
        else:
            self._delivered[key] = value

    def _attach(self, name: str, size: int) -> None:
        if not size:
            del self.segments[name]
            return
        self.segments[name] = open_segment(name, size)
        self.channel.send(Attached(name))

    def _load(self, program: int, part: Part | None) -> None:
        if part is None:
            del self.parts[program]
            return
        warm_up(part.precision, (part.tensor.stop - part.tensor.start) // part.precision.item_bytes)
        self.parts[program] = part

    def _answer_ping(self) -> None:
        peers = {self.running[call].part.steps[step].peer for call, step in self._parked} - {self.rank}
        self.reports.append(Pong(sorted(peers), sum(map(_is_users, threading.enumerate())) > 1))
        self.flush()


def _poll_awake(poller: select.poll) -> list[tuple[int, int]]:
    due = time.monotonic() + _AWAKE
    while True:
        os.sched_yield()
        if (ready := poller.poll(0)) or time.monotonic() > due:
            return ready


def _is_users(thread: threading.Thread) -> bool:
    """ZeroMQ starts one of its own to take back the memory that it was lent."""
    ours = thread.name.startswith("emu-") or type(thread).__module__.startswith("zmq.")
    return thread.is_alive() and not ours
