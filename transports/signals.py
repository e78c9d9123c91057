"""Wakes the ranks of one node through pipes. A pipe also orders memory, which a polled flag would not."""

from __future__ import annotations

import os
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from select import PIPE_BUF

# Call, operation, flags, and the two numbers of a time stamp.
_RECORD = struct.Struct("<qiidd")
_ATOMIC = PIPE_BUF // _RECORD.size * _RECORD.size  # writers cannot interleave within this


class Signals:
    def __init__(self, inbox: int, outboxes: Mapping[int, int]) -> None:
        self.inbox, self._outboxes = inbox, outboxes
        self._unsent: dict[int, bytearray] = defaultdict(bytearray)
        for descriptor in (inbox, *outboxes.values()):
            os.set_blocking(descriptor, False)

    def send(self, rank: int, call: int, op: int, flags: int, due: float, lost: float) -> None:
        self._unsent[rank] += _RECORD.pack(call, op, flags, due, lost)

    def flush(self) -> list[int]:
        """Write what the pipes take, and return those that are full: blocking on one could deadlock."""
        for rank, unsent in list(self._unsent.items()):
            try:
                while unsent:
                    del unsent[: os.write(self._outboxes[rank], unsent[:_ATOMIC])]
            except BlockingIOError:
                continue
            except BrokenPipeError:  # the rank is dead, which whoever watches the processes will report
                pass
            del self._unsent[rank]
        return [self._outboxes[rank] for rank in self._unsent]

    def receive(self) -> Iterator[tuple[int, int, int, float, float]]:
        try:
            return _RECORD.iter_unpack(os.read(self.inbox, 2048 * _RECORD.size))
        except BlockingIOError:
            return iter(())
