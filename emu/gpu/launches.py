"""A rank's side of its GPU: what its host launches on the streams, gathered into a few orders for the ledger.

The host never learns when a kernel ends unless it asks, so it runs ahead, as a real one does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from emu.ledger.records import Finding

# The kinds of order. Each is a tuple that starts with its kind, as the methods below write them.
RUN, HOST, MARK, WAIT, ROUTE, STEP, MEMORY, SYNC, QUERY = range(9)
NO_STREAM = -1
_MOST_ORDERS, _MOST_KERNELS = 500, 2000  # held back at once

Order = tuple[Any, ...]


class Mark(NamedTuple):
    """A place in a stream. It is reached when all that was launched there before it has ended."""

    stream: int
    number: int


class Launches:
    """`tell` hands orders to the ledger. With its second argument it waits for the answer to the last."""

    def __init__(self, tell: Callable[[list[Order], bool], Finding | None]) -> None:
        self._tell = tell
        self._orders: list[Order] = []
        self._marks: Counter[int] = Counter()
        self._unsynchronized: set[int] = set()
        # Kernels that follow each other on one stream are one order.
        self._stream, self._kernels = NO_STREAM, 0
        self._first = self._host = self._seconds = self._least = 0.0

    def kernel(self, stream: int, launch: float, seconds: float) -> None:
        if stream != self._stream:
            self._close()
            self._stream, self._first = stream, launch
        self._host += launch
        self._seconds += seconds
        self._least = max(self._least, self._host) + seconds  # when it would end, were the GPU free
        self._kernels += 1
        if self._kernels >= _MOST_KERNELS:
            self.flush()

    def copy(self, stream: int, launch: float, seconds: float) -> None:
        """To or from the host. An engine of its own does that, beside the kernels."""
        self._add(RUN, stream, launch, launch, 0.0, launch + seconds, seconds)
        self._unsynchronized.add(stream)

    def host(self, seconds: float) -> None:
        self._add(HOST, seconds)

    def mark(self, stream: int, timed: bool = False) -> Mark:
        self._marks[stream] += 1
        self._add(MARK, stream, self._marks[stream], timed)
        return Mark(stream, self._marks[stream])

    def wait(self, stream: int, mark: Mark) -> None:
        """What is launched on this stream from now on starts only when the mark has been reached."""
        if mark.stream != stream:
            self._add(WAIT, stream, *mark)
            self._unsynchronized.add(stream)

    def route(self, stream: int) -> None:
        """The rank's next calls go on this stream, or with NO_STREAM are the host's own again."""
        self._add(ROUTE, stream)
        if stream != NO_STREAM:
            self._unsynchronized.add(stream)
        self.flush()

    def step(self, stream: int) -> None:
        """An optimizer's step ends here."""
        self._add(STEP, stream)

    def memory(self, allocated: int, held: int) -> None:
        """Their peaks so far."""
        self._add(MEMORY, allocated, held)

    def synchronize(self, *marks: Mark) -> None:
        """The host waits for these marks, or with none for all streams."""
        if not marks:
            self._close()
            marks = tuple(map(self.mark, sorted(self._unsynchronized)))
            self._unsynchronized.clear()
        self._add(SYNC, tuple(map(tuple, marks)))
        self.flush()

    def time_of(self, mark: Mark | None) -> float | None:
        """When a timed mark was reached, or None if it is still ahead. With no mark, the host's time."""
        self.flush()
        finding = self._tell([(QUERY, *(mark or (NO_STREAM, 0)))], True)
        return None if finding is None or finding.first is None else finding.now

    def flush(self) -> None:
        self._close()
        if self._orders:
            orders, self._orders = self._orders, []
            self._tell(orders, False)

    def _add(self, *order: Any) -> None:
        self._close()
        if len(self._orders) >= _MOST_ORDERS:
            self.flush()
        self._orders.append(order)

    def _close(self) -> None:
        if self._kernels:
            self._orders.append((RUN, self._stream, self._first, self._host, self._seconds, self._least, 0.0))
            self._unsynchronized.add(self._stream)
        self._stream, self._kernels = NO_STREAM, 0
        self._host = self._seconds = self._least = 0.0


def seconds_of(order: Order) -> float:
    """That its kernels need of the GPU."""
    return order[4] if order[0] == RUN else 0.0
