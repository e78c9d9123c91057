"""Wakes the ranks of one node through pipes. A pipe also orders memory, which a polled flag would not."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import msgpack


class Signals:
    """A record is a short list, which may be nested. It is written whole, so writers cannot interleave."""

    def __init__(self, inbox: int, pipes: Mapping[int, int]) -> None:
        self.inbox, self.pipes = inbox, pipes
        self.unsent: dict[int, deque[bytes]] = {}  # by pipe: blocking on a full one could deadlock
        self._pack, self._unpacker = msgpack.Packer().pack, msgpack.Unpacker(read_size=4096)
        for descriptor in (inbox, *pipes.values()):
            os.set_blocking(descriptor, False)

    def send(self, rank: int, record: tuple[Any, ...]) -> None:
        pipe, packed = self.pipes[rank], self._pack(record)
        if pipe in self.unsent or not _write(pipe, packed):
            self.unsent.setdefault(pipe, deque()).append(packed)

    def flush(self) -> None:
        for pipe, records in list(self.unsent.items()):
            while records and _write(pipe, records[0]):
                records.popleft()
            if not records:
                del self.unsent[pipe]

    def receive(self) -> Iterable[list[Any]]:
        try:  # noqa: SIM105, which would cost as much as the read
            self._unpacker.feed(os.read(self.inbox, 1 << 14))
        except BlockingIOError:
            pass
        return self._unpacker


def _write(pipe: int, packed: bytes) -> bool:
    try:
        os.write(pipe, packed)
    except BlockingIOError:
        return False
    except BrokenPipeError:  # the rank is dead, which whoever watches the processes will report
        pass
    return True
