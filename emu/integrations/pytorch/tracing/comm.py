"""The part of `comm` that torch's groups use, for a traced rank: each call is written down, and none is made.

Messages and broadcasts of whole numbers steer scripts, so those really come from their senders. For any other
result the rank's own values stand in for all ranks', and it is marked as in doubt.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from typing import Any

import numpy as np

from emu.common.shipping import pack
from emu.gpu.tapes import Began, Listened, Waited
from emu.integrations.pytorch.tensors import Assumed, Invented, invented, is_hollow, lacks
from emu.integrations.pytorch.tracing.recorder import Recorder
from emu.ledger.records import SEND, Communicator, Form, Pattern, Remark
from emu.runtime.rank.sites import call_site

Counts = Sequence[int] | None
_MOST_GATHERED = 2**26  # elements


class TracedHandle:
    status = None

    def __init__(self, recorder: Recorder, waited: Waited, result: Callable[[], Any]) -> None:
        self._recorder, self._result = recorder, result
        self._waited: Waited | None = waited

    def wait(self, timeout: float | None = None) -> Any:
        if self._waited:
            self._recorder.note(self._waited)
            self._waited = None
        return self._result()

    def test(self) -> bool:
        """Times are known only afterwards, so a script that asks is taken to wait."""
        return True

    def abandon(self) -> None:
        self._waited = None


class TracedComm:
    def __init__(
        self, recorder: Recorder, ranks: Sequence[int], name: str = "", library: str | None = None
    ) -> None:
        self._recorder, self.ranks, self._ascending = recorder, ranks, sorted(ranks)
        self.rank, self.size = ranks.index(recorder.rank), len(ranks)
        self.strict, self.warn = recorder.order.strict, recorder.warn
        everyone = self.size == recorder.order.first_ranks[-1]
        self._group = Communicator(None if everyone else tuple(self._ascending), name, library)
        self._made: Counter[Hashable] = Counter()
        self._terms: Any = None

    def subgroup(
        self, ranks: Iterable[int], *, name: str = "", library: str | None = None, **_: Any
    ) -> TracedComm:
        return TracedComm(self._recorder, tuple(self.ranks[rank] for rank in ranks), name, library)

    def untimed(self) -> AbstractContextManager[None]:
        return nullcontext()

    def stating(self, terms: Any) -> TracedComm:
        group = copy(self)
        group._terms = terms
        return group

    def remark(self, said: Any) -> None:
        self._recorder.tape.events.append(Remark(said))

    def free(self) -> None:
        pass

    def now(self) -> float:
        return 0.0

    def allreduce(self, array: np.ndarray, op: str, **options: Any) -> Any:
        result = self._reduced(array, op)
        return self._call("allreduce", array, lambda: result, op=op, shape=array.shape, **options)

    def reduce(self, array: np.ndarray, op: str, root: int, **options: Any) -> Any:
        result = self._reduced(array, op) if root == self.rank else None
        return self._call("reduce", array, lambda: result, op=op, root=root, **options)

    def reduce_scatter(self, array: np.ndarray, op: str, counts: Counts = None, **options: Any) -> Any:
        result = self._reduced(self._own_block(array, counts), op)
        return self._call("reduce_scatter", array, lambda: result, op=op, counts=counts, **options)

    def all_gather(self, array: np.ndarray, counts: Counts = None, **options: Any) -> Any:
        result = self._repeated(array, counts)
        return self._call("all_gather", array, lambda: result, counts=counts, **options)

    def gather(self, array: np.ndarray, root: int, **options: Any) -> Any:
        result = self._repeated(array, None) if root == self.rank else None
        return self._call("gather", array, lambda: result, root=root, **options)

    def all_to_all(self, array: np.ndarray, counts: Counts = None, **options: Any) -> Any:
        result = self._repeated(self._own_block(array, counts), counts)
        return self._call("all_to_all", array, lambda: [result], counts=counts, **options)

    def broadcast(self, array: np.ndarray, root: int, **options: Any) -> Any:
        return self._call("broadcast", array, self._from_root(array, root), root=root, **options)

    def scatter(self, array: np.ndarray, root: int, **options: Any) -> Any:
        whole = self._from_root(array, root)
        return self._call("scatter", array, lambda: self._own_block(whole(), None), root=root, **options)

    def barrier(self, **options: Any) -> Any:
        return self._call("barrier", np.empty(0, np.uint8), lambda: None, **options)

    def send(
        self, array: np.ndarray, to: int, tag: int, *, wait: bool = True, synchronous: bool | None = None
    ) -> Any:
        order, source, target = self._recorder.order, self._recorder.rank, self.ranks[to]
        held = synchronous is None and order.eager_limit is not None and array.nbytes > order.eager_limit
        form = Form(SEND, self._group, array.dtype.name, array.itemsize, array.size, shape=array.shape)
        form = form._replace(source=source, target=target, held=held, buffered=synchronous is False)
        self._recorder.put(self._next(source, target, tag), _packed(array), target)
        return self._begin(Began(form, call_site(), tag, self._terms), lambda: None, wait)

    def receive(self, source: int | None, tag: int, *, wait: bool = True) -> Any:
        if source is None:
            raise lacks("a recv from any source in a prediction", "Name its source, or use `emu exec`.")
        sender = self.ranks[source]
        key = self._next(sender, self._recorder.rank, tag)
        listened = Listened(Pattern(self._group, sender, tag), call_site(), self._terms)
        return self._begin(listened, lambda: _unpacked(self._recorder.get(key, sender)), wait)

    def _call(
        self, name: str, array: np.ndarray, result: Callable[[], Any], wait: bool = True, **fields: Any
    ) -> Any:
        if (root := fields.get("root")) is not None:
            fields["root"] = self._ascending.index(self.ranks[root])
        if counts := fields.get("counts"):
            fields["counts"] = tuple(counts[self.ranks.index(rank)] for rank in self._ascending)
        if options := {key: fields.pop(key) for key in list(fields) if key not in Form._fields}:
            shown = ", ".join(f"{key}={value}" for key, value in sorted(options.items()))
            fields |= {"options": shown, "packed_options": pack(options)}
        form = Form(
            name, self._group, array.dtype.name, array.itemsize, sum(counts or [array.size]), **fields
        )
        return self._begin(Began(form, call_site()), result, wait)

    def _begin(self, call: Began | Listened, result: Callable[[], Any], wait: bool) -> Any:
        handle = TracedHandle(self._recorder, self._recorder.begin(call), result)
        return handle.wait() if wait else handle

    def _next(self, *line: Hashable) -> Hashable:
        self._made[line] += 1
        return self._group, line, self._made[line]

    def _from_root(self, array: np.ndarray, root: int) -> Callable[[], np.ndarray]:
        key, steers = self._next("root"), array.dtype.kind in "iub"
        if root == self.rank:
            if steers:
                self._recorder.put(key, _packed(array), None)
            return lambda: array
        if steers:
            return lambda: _unpacked(self._recorder.get(key, self.ranks[root]))
        return lambda: invented(array.size, array.dtype)

    def _own_block(self, array: np.ndarray, counts: Counts) -> np.ndarray:
        counts = counts or [array.size // self.size] * self.size
        return array[sum(counts[: self.rank]) :][: counts[self.rank]]

    def _reduced(self, array: np.ndarray, op: str) -> np.ndarray:
        if is_hollow(array):
            return array
        adds = op == "sum" and array.dtype.kind in "iu"
        return self._doubted(array * array.dtype.type(self.size) if adds else array.copy())

    def _repeated(self, array: np.ndarray, counts: Counts) -> np.ndarray:
        size = sum(counts) if counts else array.size * self.size
        if (
            is_hollow(array)
            or counts
            or size > _MOST_GATHERED
            or (array.dtype.kind not in "iub" and self.size > 1)
        ):
            return invented(size, array.dtype)
        return self._doubted(np.tile(array, self.size))

    def _doubted(self, array: np.ndarray) -> np.ndarray:
        if self.size == 1 or isinstance(array, Invented):
            return array
        return array.view(Assumed if array.dtype.kind in "iub" else Invented)


def _packed(array: np.ndarray) -> Any:
    return (array.size, array.dtype) if is_hollow(array) else array


def _unpacked(message: Any) -> np.ndarray:
    return invented(*message) if isinstance(message, tuple) else message.copy()
