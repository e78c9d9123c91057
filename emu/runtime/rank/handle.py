"""What users' code holds of a call that is under way."""

from __future__ import annotations

from collections.abc import Callable
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from emu.common.units import parse_time, show_time
from emu.errors import CallTimeoutError
from emu.runtime.rank.agent import Agent
from emu.runtime.rank.pending import Pending
from emu.runtime.rank.sites import call_site


class Status(NamedTuple):
    """A message's sender, its tag, and the array that was sent."""

    source: int
    tag: int
    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


class Handle:
    """A call that is under way."""

    def __init__(self, agent: Agent, pending: Pending, finish: Callable[[Pending], Any]) -> None:
        self._agent, self._finish = agent, finish
        self._pending: Pending | None = pending
        self._result: Any = None
        self._claimed = False  # by a thread that waits for it
        self.status: Status | None = None  # of a receive that has been waited for

    def wait(self, timeout: float | str | None = None) -> Any:
        """Hold the rank until the call has finished, and return what the blocking form would.

        After `timeout` of emulated time it raises CallTimeoutError, and the call stays under way.
        """
        with self._agent:
            if timeout is not None and self._first([self], timeout) is None:
                limit = show_time(seconds_of(timeout, "timeout"))
                waits = self._agent.explain(self._pending) if self._pending else ""
                raise CallTimeoutError(
                    f"the call did not finish within {limit}:\n{waits}", self._agent.loop.rank
                )
            return self._complete()

    def test(self) -> bool:
        """Whether the call has finished. A no costs a little emulated time."""
        with self._agent:
            return self._first([self], 0.0) is not None

    def compute_until_done(self, seconds: float) -> float | None:
        """Pass emulated time as work. If the call finishes first, stop and return what is left."""
        with self._agent:
            if not self._pending:
                return seconds
            finding = self._agent.compute_until(self._pending.ticket, seconds)
            return None if finding.first is None else finding.work_left

    def joined_at(self) -> float:
        """Wait for the call, which stays under way, and return when the last of its ranks entered it."""
        with self._agent:
            return self._agent.ask([self._pending.ticket], None, None, "").joined_at if self._pending else 0.0

    def cancel(self) -> bool:
        """Withdraw a receive that no message has matched yet, and say whether that worked."""
        with self._agent:
            if not self._pending or self._claimed or not self._agent.cancel(self._pending):
                return False
            self._pending = None
            return True

    def abandon(self) -> None:
        """Never wait for it. The call goes on, and does not keep this rank from ending."""
        with self._agent:
            if self._pending and not self._claimed:
                self._agent.abandon(self._pending)
                self._pending = None

    def _complete(self) -> Any:
        if self._claimed:
            self._agent.loop.run_until(lambda: not self._claimed)
        if pending := self._pending:
            self._claimed = True
            try:
                self._agent.wait(pending)
            finally:
                self._claimed = False
            self._pending = None
            self._result = self._finish(pending)
        return self._result

    def _first(self, handles: list[Handle], timeout: float | str | None) -> int | None:
        limit = None if timeout is None else seconds_of(timeout, "timeout")
        for at, handle in enumerate(handles):
            if not handle._pending:
                return at
        return self._agent.first(
            [handle._pending for handle in handles if handle._pending], limit, call_site()
        )


def seconds_of(duration: float | str, what: str) -> float:
    seconds = parse_time(duration, zero=True) if isinstance(duration, str) else float(duration)
    if not (isfinite(seconds) and seconds >= 0):
        raise ValueError(f"{what} takes a duration of zero or more, not {duration!r}")
    return seconds
