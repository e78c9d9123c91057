"""What the ledger tells of a job as it plays it. `emu.mistakes` has the watcher that acts on it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from emu.ledger.accounts import Hold
from emu.ledger.calls import Call, Entry


class Watcher:
    """Most calls are of no interest, so the ledger reads the attributes before it calls a method."""

    wants_all = False  # it must hear of every call, and calls must keep their entries after their end
    wants_libraries: Collection[str] = ()  # whose entries it must always hear of

    def entered(self, entry: Entry, thread: int) -> None:
        """A rank has made a call."""

    def waited(self, rank: int, hold: Hold, entry: Entry | None, call: Call | None) -> None:
        """A hold has ended, with this entry or a probe's message, and a partner may not have come yet."""

    def met(self, one: Entry, other: Entry) -> None:
        """Two entries of one call state different terms."""

    def heard(self, rank: int, said: Any) -> None:
        """The ledger has come to a rank's remark."""
