"""How a rank reaches the others: by a signal and shared memory in its node, and by a socket beyond it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from emu.transports.outbox import Outbox
from emu.transports.signals import Signals
from emu.transports.sockets import Endpoint

_STEP, _MESSAGE, _RECALL, _RETURNED, _WAKE = range(5)  # the first field of a record


class PostOffice:
    def __init__(self, rank: int, signals: Signals, outbox: Outbox, endpoint: Endpoint) -> None:
        self.rank, self._signals, self._outbox, self._endpoint = rank, signals, outbox, endpoint
        self._neighbours = signals.pipes
        self.on_message: Callable[..., None] = lambda *_: None  # gets the envelope and the bytes of a message
        outbox.recall = lambda reader: signals.send(reader, (_RECALL, rank))

    def deliver(self, key: tuple[int, int], value: Any) -> None:
        raise NotImplementedError

    def send(
        self, peer: int, call: int, step: int, flags: Any, stamp: Any, payload: Any = None, lend: bool = False
    ) -> None:
        """What a step of the peer's waits for."""
        if peer == self.rank:
            self.deliver((call, step), (None, flags, stamp))
        elif peer in self._neighbours:
            self._signals.send(peer, (_STEP, call, step, flags, stamp))
        else:
            self._endpoint.send(
                peer, (_STEP, call, step, flags, stamp), b"" if payload is None else payload, lend
            )

    def mail(self, peer: int, envelope: tuple[Any, ...], payload: Any) -> bool:
        """A message of users' code. Its bytes are copied at once. False if there is no room for them."""
        if peer not in self._neighbours:
            self._endpoint.send(peer, (_MESSAGE, envelope), payload, False)
        elif peer == self.rank:
            self.on_message(envelope, bytearray(payload))
        else:
            if (start := self._outbox.put(peer, payload)) is None:
                self._read_signals()  # a rank that only sends has had no other reason to
                if (start := self._outbox.put(peer, payload)) is None:
                    return False
            self._signals.send(peer, (_MESSAGE, envelope, start, start + len(payload)))
        return True

    def _wake(self) -> None:
        self._signals.send(self.rank, (_WAKE,))

    def _read_signals(self) -> None:
        for record in self._signals.receive():
            kind = record[0]
            if kind == _MESSAGE:
                self.on_message(record[1], bytearray(self._outbox.memory[record[2] : record[3]]))
            elif kind == _STEP:
                self.deliver((record[1], record[2]), (None, record[3], record[4]))
            elif kind == _RECALL:
                self._signals.send(record[1], (_RETURNED,))
            elif kind == _RETURNED:
                self._outbox.returned()

    def _read_socket(self) -> None:
        for record, payload in self._endpoint.receive():
            if record[0] == _MESSAGE:
                self.on_message(record[1], payload)
            else:
                self.deliver((record[1], record[2]), (payload, record[3], record[4]))
