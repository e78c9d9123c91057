"""`comm`: what a rank's code calls. Its messages are here, and its collectives and groups in its bases."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from math import prod
from operator import index
from typing import Any

import numpy as np

from emu.errors import MismatchError
from emu.ledger.records import RECEIVE, SEND, Form, Pattern
from emu.numerics.formats import numpy_dtype
from emu.runtime.rank.collectives import Collectives, nothing
from emu.runtime.rank.handle import Handle, Status, seconds_of
from emu.runtime.rank.member import movable
from emu.runtime.rank.pending import Pending
from emu.runtime.rank.prepared import Prepared, PreparedReceive
from emu.runtime.rank.sites import call_site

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
            array = np.asarray(tensor)
            arguments = (SEND, index(to), synchronous, array.dtype, array.shape)
            if (series := self._known.get(arguments)) is None:
                series = self._known[arguments] = self._agent.series(self._send_form(*arguments[1:]))
            return self._call(series, array, nothing, wait, _tag(tag))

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
            like = None if like is None else np.asarray(like)
            source = ANY if source is ANY else index(source)
            arguments = (RECEIVE, source) if like is None else (RECEIVE, source, like.dtype, like.size)
            if (series := self._known.get(arguments)) is None:
                series = self._known[arguments] = self._agent.series(self._receive_form(source, like))
            pending = self._agent.listen(
                series, None if tag is ANY else _tag(tag), call_site(1), wait, self._terms
            )
            if wait:
                self._agent.complete(pending)
                return self._received(pending, into)

            def finish(pending: Pending) -> np.ndarray:
                assert pending.message
                tag, dtype, shape, *_ = pending.message
                handle.status = Status(self.ranks.index(pending.source), tag, _dtype(dtype), tuple(shape))
                return self._received(pending, into)

            handle = Handle(self._agent, pending, finish)
            return handle

    def prepare_send(self, nbytes: int, to: int, synchronous: bool | None = None) -> Prepared:
        with self._agent:
            return Prepared(
                self._agent, self._send_form(to, synchronous, np.dtype(np.uint8), (nbytes,)), self._terms
            )

    def prepare_receive(self, source: int | None, tag: int | None) -> PreparedReceive:
        with self._agent:
            form = self._receive_form(source, None)
            return PreparedReceive(
                self._agent, form, None if tag is ANY else _tag(tag), self.ranks, self._terms
            )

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
            if not found:
                return None
            sender, its_tag, _, dtype, shape = found
            return Status(self.ranks.index(sender), its_tag, _dtype(dtype), shape)

    def wait_any(self, handles: Iterable[Handle], timeout: float | str | None = None) -> int | None:
        """Which of these calls finishes first. None if none has after `timeout`."""
        with self._agent:
            if not (handles := list(handles)):
                raise ValueError("wait_any needs at least one handle")
            return handles[0]._first(handles, timeout)

    def _send_form(self, to: int, synchronous: bool | None, dtype: np.dtype, shape: tuple[int, ...]) -> Form:
        limit = self._eager_limit
        large = synchronous is None and limit is not None and prod(shape) * dtype.itemsize > limit
        held = bool(synchronous) or large
        return Form(
            *(SEND, self._group, movable(dtype, SEND), dtype.itemsize, prod(shape)),
            shape=shape,
            source=self._agent.loop.rank,
            target=self.ranks[self._peer(to)],
            held=held,
            buffered=synchronous is not None and not synchronous,
            repeatable=not held,
        )

    def _receive_form(self, source: int | None, like: np.ndarray | None) -> Form:
        form = Form(RECEIVE, self._group, source=-1 if source is ANY else self.ranks[self._peer(source)])
        if like is None:
            return form
        return form._replace(dtype=movable(like.dtype, RECEIVE), itemsize=like.itemsize, elements=like.size)

    def _pattern(self, source: int | None, tag: int | None) -> Pattern:
        sender = None if source is ANY else self.ranks[self._peer(source)]
        return Pattern(self._group, sender, None if tag is ANY else _tag(tag))

    def _received(self, pending: Pending, into: np.ndarray | None) -> np.ndarray:
        assert pending.message
        writable = bytearray(pending.output) if isinstance(pending.output, bytes) else pending.output
        array = np.ndarray(pending.message.shape, _dtype(pending.message.dtype), writable)
        return array if into is None else self._fill(into, array.reshape(-1).view(np.uint8), pending)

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
    if not -(2**63) <= (tag := index(tag)) < 2**63:
        raise ValueError(f"a tag must fit in 64 bits, and {tag} does not")
    return tag


@cache
def _dtype(name: str) -> np.dtype:
    if name.startswith(("bfloat", "float8")):
        numpy_dtype("bfloat16")  # importing ml_dtypes teaches numpy their names
    return np.dtype(name)
