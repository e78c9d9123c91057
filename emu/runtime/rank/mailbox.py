"""Matches a rank's receives with its messages, without the parent.

Messages from one source keep their order, so for a receive that names its source the outcome does not depend
on time, and the ledger comes to the same one. Other receives wait for the message that the ledger names.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from emu.runtime.rank.pending import Message, Pending


class Line:
    """The messages from one source in one group, and the receives that wait for them."""

    def __init__(self) -> None:
        self.arrived = 0
        self._unclaimed: deque[Message] = deque()
        self._waiting: deque[Pending] = deque()

    def arrive(self, message: Message) -> None:
        for at, receive in enumerate(self._waiting):
            if fits(receive, message):
                del self._waiting[at]
                receive.message = message
                return
        self._unclaimed.append(message)

    def listen(self, receive: Pending) -> None:
        for at, message in enumerate(self._unclaimed):
            if fits(receive, message):
                del self._unclaimed[at]
                receive.message = message
                return
        self._waiting.append(receive)

    def cancel(self, receive: Pending, others: Iterable[Pending]) -> None:
        """Its message may be here before it is sent in emulated time. Each later receive then moves up."""
        if not receive.message:
            self._waiting.remove(receive)
            return
        later = sorted({*others, *self._waiting}, key=lambda other: other.ticket)
        taken = [each.message for each in (receive, *later) if each.message]
        self._unclaimed = deque(sorted([*taken, *self._unclaimed], key=lambda message: message.sequence))
        self._waiting.clear()
        for other in later:
            other.message = None
            self.listen(other)


def fits(receive: Pending, message: Message) -> bool:
    if receive.sequence:
        return receive.sequence == message.sequence
    return message.tag == receive.tag or (receive.tag is None and message.tag >= 0)
