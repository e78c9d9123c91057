"""Matches a rank's receives from named sources, without the parent.

Messages from one source keep their order, so the outcome does not depend on time, and the ledger comes to
the same one. A match stands only once the rank has waited for it, since a receive may yet be cancelled.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict

from emu.ledger.records import Pattern
from emu.runtime.protocol import Envelope


class Line:
    """The messages from one source in one group, and the receives that name that source, by ticket."""

    def __init__(self) -> None:
        self.matched: dict[int, Envelope] = {}
        self._envelopes: dict[Envelope, None] = {}
        self._receives: dict[int, Pattern] = {}
        self._unclaimed: OrderedDict[Envelope, None] = OrderedDict()
        self._waiting: OrderedDict[int, Pattern] = OrderedDict()

    def arrive(self, envelope: Envelope) -> None:
        self._envelopes[envelope] = None
        for ticket, pattern in self._waiting.items():
            if pattern.fits(envelope.source, envelope.tag):
                del self._waiting[ticket]
                self.matched[ticket] = envelope
                return
        self._unclaimed[envelope] = None

    def listen(self, ticket: int, pattern: Pattern) -> None:
        self._receives[ticket] = pattern
        for envelope in self._unclaimed:
            if pattern.fits(envelope.source, envelope.tag):
                del self._unclaimed[envelope]
                self.matched[ticket] = envelope
                return
        self._waiting[ticket] = pattern

    def remove(self, ticket: int, taken: Envelope | None) -> None:
        """A receive has taken this message, or has been cancelled."""
        self._receives.pop(ticket, None)
        self._waiting.pop(ticket, None)
        if taken:
            del self._envelopes[taken]
            self._unclaimed.pop(taken, None)
        if self.matched.pop(ticket, taken) != taken:  # each later receive may now get an earlier message
            self.matched.clear()
            self._unclaimed, self._waiting = OrderedDict(self._envelopes), OrderedDict()
            for other, pattern in self._receives.items():
                self.listen(other, pattern)


class Mailbox(defaultdict[tuple[int, int], Line]):
    """Lines, by a group's key and a source."""

    def __init__(self) -> None:
        super().__init__(Line)

    def arrive(self, *fields: int) -> None:
        envelope = Envelope(*fields)
        self[envelope.group_key, envelope.source].arrive(envelope)
