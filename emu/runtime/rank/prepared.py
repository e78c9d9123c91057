"""Calls that are checked once and made many times, on plain bytes: the way in for a library such as MPI.

They read no clock and look at no stack. The caller has entered `untimed`, and names the site.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from emu.ledger.records import Form
from emu.runtime.rank.agent import Agent
from emu.runtime.rank.handle import Handle
from emu.runtime.rank.pending import Pending

_output = attrgetter("output")


class Prepared:
    """A collective or a send. `given` is a flat buffer of bytes, or None on a rank that gives nothing."""

    def __init__(self, agent: Agent, form: Form, terms: Any = None) -> None:
        self._terms = terms
        self._agent, self._series, self._nbytes = agent, agent.series(form), form.elements * form.itemsize

    def run(self, given: Any, site: str, tag: int = 0) -> Any:
        """Return the bytes that a collective leaves on this rank."""
        agent = self._agent
        if given is not None and len(given) != self._nbytes:
            raise self._wrong_size(given)
        with agent.loop:
            pending = agent.post(self._series, site, given, tag, True, self._terms)
            agent.complete(pending)
        return pending.output

    def start(self, given: Any, site: str, tag: int = 0) -> Handle:
        if given is not None and len(given) != self._nbytes:
            raise self._wrong_size(given)
        with self._agent.loop:
            pending = self._agent.post(self._series, site, given, tag, False, self._terms)
            return Handle(self._agent, pending, _output)

    def _wrong_size(self, given: Any) -> ValueError:
        return ValueError(f"the call was prepared for {self._nbytes:,} bytes, and got {len(given):,}")


class PreparedReceive:
    """It gives the message's source, as `ranks` numbers it, its tag and its bytes."""

    def __init__(self, agent: Agent, form: Form, tag: int | None, ranks: Sequence[int], terms: Any) -> None:
        self._terms = terms
        self._agent, self._series, self._tag, self._ranks = agent, agent.series(form), tag, ranks

    def run(self, site: str) -> tuple[int, int, Any]:
        agent = self._agent
        with agent.loop:
            pending = agent.listen(self._series, self._tag, site, True, self._terms)
            agent.complete(pending)
        return self._received(pending)

    def start(self, site: str) -> Handle:
        with self._agent.loop:
            pending = self._agent.listen(self._series, self._tag, site, False, self._terms)
            return Handle(self._agent, pending, self._received)

    def _received(self, pending: Pending) -> tuple[int, int, Any]:
        message = pending.message
        assert message
        # The program of an empty message moves one byte.
        payload = b"" if message.grant and 0 in message.shape else pending.output
        return self._ranks.index(pending.source), message.tag, payload
