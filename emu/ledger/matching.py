"""Matches the messages to one rank, in one group, with its receives, in emulated time."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator

from emu.ledger.calls import Call, Entry
from emu.ledger.records import Pattern


class Inbox:
    """A receive from a named source gets its message as soon as that is sent: time cannot change which.

    An open receive chooses among those that have arrived, earliest first.
    The messages of one source arrive in order.
    """

    def __init__(self) -> None:
        self.unmatched: dict[int, OrderedDict[Call, None]] = defaultdict(OrderedDict)  # by source
        self._receives: OrderedDict[Entry, None] = OrderedDict()
        self._on_the_way: dict[int, deque[Call]] = defaultdict(deque)
        self._early: set[Call] = set()  # they wait for an earlier message from their source
        self._arrived: OrderedDict[Call, None] = OrderedDict()

    def send(self, message: Call) -> Entry | None:
        """Return the receive that takes it at once, if any."""
        if receive := self._taker(message, open=False):
            return receive
        self.unmatched[message.form.source][message] = None
        self._on_the_way[message.form.source].append(message)
        return None

    def arrive(self, message: Call) -> Iterator[tuple[Call, Entry]]:
        """The matches that follow. Call it for each message that `send` left unmatched."""
        self._early.add(message)
        queue, unmatched = self._on_the_way[message.form.source], self.unmatched[message.form.source]
        while queue and queue[0] in self._early:
            self._early.remove(message := queue.popleft())
            if message in unmatched and (receive := self._taker(message, open=True)):
                del unmatched[message]
                yield message, receive
            elif message in unmatched:
                self._arrived[message] = None

    def listen(self, receive: Entry) -> Call | None:
        """Return the message that it takes at once, if any."""
        assert receive.pattern
        source = receive.pattern.source
        messages = self._arrived if receive.open or source is None else self.unmatched[source]
        if message := _first(messages, receive.pattern) if messages else None:
            del self.unmatched[message.form.source][message]
            self._arrived.pop(message, None)
        else:
            self._receives[receive] = None
        return message

    def probe(self, pattern: Pattern) -> Call | None:
        return _first(self._arrived, pattern)

    def cancel(self, receive: Entry) -> bool:
        return self._receives.pop(receive, True) is None

    def _taker(self, message: Call, open: bool) -> Entry | None:
        for receive in self._receives:
            if (
                receive.open == open
                and receive.pattern
                and receive.pattern.fits(message.form.source, message.tag)
            ):
                del self._receives[receive]
                return receive
        return None


def _first(messages: Iterable[Call], pattern: Pattern) -> Call | None:
    for message in messages:
        if pattern.fits(message.form.source, message.tag):
            return message
    return None
