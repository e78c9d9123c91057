"""Control messages, as msgpack over a stream socket. They are never timed."""

from __future__ import annotations

import socket
import threading
from contextlib import suppress
from typing import Any

import msgpack


class Channel:
    """On a socket that does not block, `send` keeps what is not taken, and `flush` tries again."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.unsent = bytearray()
        self.closed = False
        self._unpacker = msgpack.Unpacker(max_buffer_size=0, strict_map_key=False, read_size=16384)
        self._lock = threading.RLock()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, *message: Any) -> None:
        packed = msgpack.packb(message)
        with self._lock:
            self.unsent += packed
            self.flush()

    def flush(self) -> None:
        try:
            with suppress(BlockingIOError):
                while self.unsent:
                    del self.unsent[: self.socket.send(self.unsent)]
        except (BrokenPipeError, ConnectionResetError):  # the reading side reports the end
            self.unsent.clear()

    def receive(self) -> list[list[Any]]:
        """The messages that one read completes. At the end of the stream, `closed` is set."""
        try:
            data = self.socket.recv(1 << 16)
        except BlockingIOError:
            return []
        except ConnectionResetError:
            data = b""
        self.closed = not data
        self._unpacker.feed(data)
        return list(self._unpacker)
