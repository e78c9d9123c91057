"""A rank's ZeroMQ endpoint: one socket in, and one out to each peer that it really sends to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgpack
import zmq

_KERNEL_BUFFER = 4 * 2**20  # fewer wake-ups for large messages; the system may grant less
_ENCLOSED = 4096  # bytes that are cheaper to copy into the header than to give a frame of their own


class Endpoint:
    def __init__(self, folder: str, rank: int, ranks: int) -> None:
        self._folder = folder
        self._context = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, min(ranks + 16, int(self._context.get(zmq.SOCKET_LIMIT))))
        self._context.setsockopt(zmq.LINGER, 0)  # the default waits for ever on a dead peer
        self._out: dict[int, zmq.Socket] = {}
        self._pack = msgpack.Packer().pack
        self._inbox = self._context.socket(zmq.PULL)
        self._inbox.setsockopt(zmq.RCVHWM, 0)  # sends are eager: nothing may block or drop them
        self._inbox.setsockopt(zmq.BACKLOG, max(100, ranks))
        self._inbox.bind(self._address(rank))
        self._watched = [(self._inbox, _READABLE)]

    def _address(self, rank: int) -> str:
        return f"ipc://{self._folder}/{rank}"

    def fileno(self) -> int:
        """It turns readable when messages may have come since `receive` last ended."""
        return int(self._inbox.get(zmq.FD))

    def send(self, rank: int, header: Any, payload: Any, lend: bool) -> None:
        """`payload` is a flat buffer of bytes. With `lend` it must not change until it has been received."""
        socket = self._out.get(rank) or self._connect(rank)
        if len(payload) <= _ENCLOSED:
            _send(socket, self._pack((header, payload)))
        else:
            socket.send(self._pack((header, None)), _MORE)
            socket.send(payload, 0, copy=not lend)

    def receive(self) -> Iterator[list[Any]]:
        """Every message that has come, as its header and its payload."""
        try:
            while True:
                message = msgpack.unpackb(self._inbox.recv(_AT_ONCE))
                if message[1] is None:
                    message[1] = self._inbox.recv(copy=False).buffer
                yield message
                if not zmq.zmq_poll(self._watched, 0):
                    return
        except zmq.Again:
            return

    def _connect(self, rank: int) -> zmq.Socket:
        socket = self._out[rank] = self._context.socket(zmq.PUSH)
        socket.setsockopt(zmq.SNDHWM, 0)
        socket.setsockopt(zmq.SNDBUF, _KERNEL_BUFFER)
        socket.setsockopt(zmq.RECONNECT_IVL, 10)
        socket.connect(self._address(rank))
        return socket


# Plain integers: arithmetic on ZeroMQ's enums costs more than a small send.
_MORE, _AT_ONCE, _READABLE = int(zmq.SNDMORE), int(zmq.DONTWAIT), int(zmq.POLLIN)
_send = zmq.backend.Socket.send  # without the options for draft sockets, which take as long
