"""`comm`: what a rank's code calls. Its messages are here, and its collectives and groups in its bases."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from operator import index
from typing import Any

import numpy as np

from emu.errors import MismatchError
from emu.ledger.records import RECEIVE, SEND, Form, Pattern
from emu.numerics.formats import numpy_dtype
from emu.runtime.rank.agent import Pending
from emu.runtime.rank.collectives import Collectives
from emu.runtime.rank.handle import Handle, Status, call_site, seconds_of
from emu.runtime.rank.member import movable

__all__ = ["ANY", "Comm", "Handle", "Status"]

ANY = None


class Comm(Collectives):
    """A group of ranks, seen from one of them. Every member must make the same collectives in one order.

    Each call returns a new array. With `wait=False` it returns a Handle at once, and has taken a copy
    of its input. Peers and roots are numbered within the group.
    """

    def send(
        self, tensor: Any, to: int, tag: int = 0, *, wait: bool = True, synchronous: bool | None = None
    ) -> Any:
        """Returns when the last byte has left. A synchronous send starts only once a receive has matched it.

        By default, the sends above the eager limit are the synchronous ones.
        """
        with self._agent:
            array, limit = np.asarray(tensor), self._eager_limit
            large = synchronous is None and limit is not None and array.nbytes > limit
            held = bool(synchronous) or (large and not self._only_warn)
            form = Form(
                *(SEND, self._group, movable(array.dtype, SEND), array.itemsize, array.size),
                shape=array.shape,
                source=self._agent.loop.rank,
                target=self.ranks[self._peer(to)],
                held=held,
                should_be_held=large and not held,
                repeatable=not held,
            )
            return self._call(form, array, lambda _: None, wait, _tag(tag))

    def receive(
        self,
        source: int | None = ANY,
        tag: int | None = 0,
        *,
        like: Any = None,
        into: Any = None,
        wait: bool = True,
    ) -> Any:
        """The next tensor that `source` sends with this tag. Either may be `emu.ANY`.

        If it is not as `like`, that is a mismatch. With `into`, its bytes go to the front of that array.
        """
        with self._agent:
            if into is not None and not (isinstance(into, np.ndarray) and into.flags.writeable):
                raise TypeError("receive with `into` needs a writable numpy array")
            expected = None
            if like is not None:
                like = np.asarray(like)
                expected = Form(RECEIVE, self._group, movable(like.dtype, RECEIVE), like.itemsize, like.size)

            def finish(pending: Pending) -> np.ndarray:
                assert pending.form and pending.output is not None
                handle.status = status = self._status(pending.form, pending.tag)
                message = pending.output[: status.nbytes]
                if into is None:
                    return message.view(status.dtype).reshape(status.shape)
                return self._fill(into, message, pending)

            pending = self._agent.listen(self._pattern(source, tag), expected, call_site(ours=1))
            handle = Handle(self._agent, pending, finish)
            return handle._complete() if wait else handle

    def probe(
        self,
        source: int | None = ANY,
        tag: int | None = ANY,
        *,
        wait: bool = True,
        timeout: float | str | None = None,
    ) -> Status | None:
        """The message that a receive would get, without taking it. None if it has not come in time."""
        with self._agent:
            limit = 0.0 if not wait else None if timeout is None else seconds_of(timeout, "timeout")
            found = self._agent.ask((), self._pattern(source, tag), limit, call_site()).message
            return self._status(*found[:2]) if found else None

    def wait_any(self, handles: Iterable[Handle], timeout: float | str | None = None) -> int | None:
        """Which of these calls finishes first. None if none has after `timeout`."""
        with self._agent:
            if not (handles := list(handles)):
                raise ValueError("wait_any needs at least one handle")
            return handles[0]._first(handles, timeout)

    def _pattern(self, source: int | None, tag: int | None) -> Pattern:
        sender = None if source is ANY else self.ranks[self._peer(source)]
        return Pattern(self._group, sender, None if tag is ANY else _tag(tag))

    def _status(self, form: Form, tag: int) -> Status:
        return Status(self.ranks.index(form.source), tag, _dtype(form.dtype), form.shape or ())

    def _fill(self, into: np.ndarray, message: np.ndarray, pending: Pending) -> np.ndarray:
        if len(message) > into.nbytes:
            raise MismatchError(
                f"the receive at {pending.site} has room for {into.nbytes:,} bytes, "
                f"and its message has {len(message):,}",
                self._agent.loop.rank,
            )
        dense = into if into.flags.c_contiguous else into.copy()
        dense.reshape(-1).view(np.uint8)[: len(message)] = message
        if dense is not into:
            into[...] = dense
        return into


def _tag(tag: int) -> int:
    if not -(2**63) <= index(tag) < 2**63:
        raise ValueError(f"a tag must fit in 64 bits, and {tag} does not")
    return index(tag)


@cache
def _dtype(name: str) -> np.dtype:
    if name.startswith(("bfloat", "float8")):
        numpy_dtype("bfloat16")  # importing ml_dtypes teaches numpy their names
    return np.dtype(name)
