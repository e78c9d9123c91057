"""Control messages between our own processes, as named tuples over a stream socket. They are never timed."""

from __future__ import annotations

import pickle
import socket
from operator import itemgetter
from typing import Any

_HEADER = 8  # bytes that give a list's length
_plain = itemgetter(slice(None))


class _Numbers(dict[type, int]):
    def __missing__(self, kind: type) -> int:
        self[kind] = len(self)
        return self[kind]


class Channel:
    """On a socket that does not block, `send` keeps what is not taken, and `flush` tries again."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.unsent = bytearray()
        self.closed = False
        self._unread = bytearray()
        self._numbers, self._told = _Numbers(), 0  # of the types that have been sent
        self._types: list[type] = []  # that have been received

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, *messages: Any) -> None:
        # Plain tuples pickle several times faster than named ones, so each type is sent once, and numbered.
        numbers = bytes(map(self._numbers.__getitem__, map(type, messages)))
        new = list(self._numbers)[self._told :] if len(self._numbers) > self._told else ()
        packed = pickle.dumps((new, numbers, *map(_plain, messages)), pickle.HIGHEST_PROTOCOL)
        self._told += len(new)
        self.unsent += len(packed).to_bytes(_HEADER) + packed
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except (BrokenPipeError, ConnectionResetError):  # the reading side reports the end
            self.unsent.clear()

    def receive(self) -> list[Any] | None:
        """The messages that one read completes; None if there was nothing to read. The end sets `closed`."""
        try:
            data = self.socket.recv(1 << 16)
        except BlockingIOError:
            return None
        except ConnectionResetError:
            data = b""
        self.closed = not data
        messages: list[Any] = []
        unread = self._unread
        unread += data
        while unread and len(unread) >= (end := _HEADER + int.from_bytes(unread[:_HEADER])):
            new, numbers, *rows = pickle.loads(unread[_HEADER:end])
            self._types += new
            messages += map(tuple.__new__, map(self._types.__getitem__, numbers), rows)
            del unread[:end]
        return messages
