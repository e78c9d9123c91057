"""What a rank tells the ledger of its calls, and what it is told in return."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

SEND, RECEIVE = "send", "receive"


class Communicator(NamedTuple):
    members: tuple[int, ...] | None = None  # the cluster's ranks, ascending; None for all
    name: str = ""
    library: str | None = None  # that the program asks for


class Form(NamedTuple):
    """What a rank asks for in a call. Calls of one form differ only in their values and their tags."""

    name: str  # a collective's, SEND or RECEIVE
    group: Communicator
    dtype: str = ""
    itemsize: int = 1
    elements: int = 0  # in the rank's tensor; or the sum of `counts`, where all ranks give the same
    op: str = ""
    root: int | None = None  # among the members
    counts: tuple[int, ...] | None = None  # empty: only the root knows them
    shape: tuple[int, ...] | None = None
    key: str = ""  # tells tensors apart for error feedback
    variant: str = ""  # a parameter of the library's choice that this call turns on, such as "in_place"
    options: str = ""  # as shown
    packed_options: bytes = b""
    source: int = -1  # of a message, as the cluster numbers ranks
    target: int = -1
    held: bool = False  # a message that leaves only once a receive has matched it
    buffered: bool = False  # a message that no library would hold
    repeatable: bool = True  # all members are sure to give it one key, so that it can be granted ahead

    def carries_the_same(self, other: Form) -> bool:
        return (self.dtype, self.elements) == (other.dtype, other.elements)


class Pattern(NamedTuple):
    """The messages that a receive or a probe accepts. None is any; negative tags must be named."""

    group: Communicator
    source: int | None
    tag: int | None

    def fits(self, source: int, tag: int) -> bool:
        return self.source in (None, source) and (tag >= 0 if self.tag is None else tag == self.tag)


class Finding(NamedTuple):
    """The ledger's answer to Ask."""

    now: float
    waited: float
    first: int | None  # which of the calls has ended; 0 for a probe that found a message; None at the timeout
    # The source, tag, sequence, dtype and shape of what was received or found; plain, to pickle quickly.
    message: tuple[int, int, int, str, tuple[int, ...]] | None
    joined_at: float = 0.0  # when the last rank entered the call that has ended
    work_left: float = 0.0  # of a rank that computed while it waited


class Compute(NamedTuple):
    seconds: float


class Queued(NamedTuple):
    """What a rank has launched on its GPU. Only `emu.gpu.ledger` reads it."""

    orders: Sequence[tuple[Any, ...]]
    ticket: int | None = None  # if the last order is a question


class Remark(NamedTuple):
    """For the ledger's watcher."""

    said: Any
    ends_job: bool = False  # so the rank waits to hear of that


class Switch(NamedTuple):
    """What follows comes from another of the rank's threads."""

    thread: int


class Parting(NamedTuple):
    """The rank will make no more calls, and waits until no other will."""

    ticket: int
    site: str


class Finish(NamedTuple):
    ticket: int
    value: bytes | None
    traceback: str | None
    code: int
    now: float
    late: float
