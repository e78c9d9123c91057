"""Writes down what a real rank would tell the ledger, and sends that tape to the tracer."""

from __future__ import annotations

import time
from collections.abc import Hashable
from multiprocessing.connection import Connection
from typing import Any

from emu.gpu import launches
from emu.gpu.tapes import Began, Listened, Tape, TraceOrder, Waited
from emu.integrations.pytorch.cuda import device
from emu.integrations.pytorch.tracing.unknown import Unknown
from emu.ledger.records import Finding, Queued
from emu.runtime.rank.sites import call_site

_HELD_EVENTS = 200


class Enough(BaseException):
    """The optimizer has made its steps."""


class Recorder:
    """It is also the port of the rank's GPU."""

    cpu_cost = 0.0

    def __init__(self, order: TraceOrder, rank: int, pipe: Connection) -> None:
        self.order, self.rank, self._pipe = order, rank, pipe
        self.gpu = order.gpus[rank % len(order.gpus)]
        self.tape, self._calls, self._over = Tape(), 0, False
        self.steps, self._due = 0, 0.0

    def warn(self, text: str) -> None:
        if (warning := f"{text} at {call_site()}") not in self.tape.warnings:
            self.tape.warnings.append(warning)

    def note(self, event: Queued | Waited) -> None:
        if self._over:  # the script is being wound up
            raise Enough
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
            raise Enough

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
