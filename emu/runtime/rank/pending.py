"""What a rank keeps of its calls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from emu.ledger.records import Finding, Form
from emu.runtime.protocol import UNPACED, Stamp
from emu.runtime.steps import Part


@dataclass(eq=False, slots=True)
class Series:
    """A rank's calls of one form. What they have in common is worked out once."""

    form: Form
    key: int
    line: int = 0  # of a send, or a receive from a named source: the key of its group and its sender
    direct: bool = False  # a message that may go without a grant
    uses: int = 0  # of grants
    gone: Pending | None = None  # stands for each of its blocking sends that are over once they are mailed


class Message(NamedTuple):
    """One that has reached its target. The bytes of one that has a grant are still with its sender."""

    tag: int
    dtype: str
    shape: list[int]
    grant: list[int] | None  # its key and its use
    payload: Any
    sequence: int  # among those of its line; from 1


@dataclass(eq=False, slots=True)
class Pending:
    """A call that this rank has entered. Bytes are whatever has a flat buffer of them."""

    ticket: int
    form: Form
    site: str
    tag: int | None = 0  # a receive's None accepts any
    given: Any = None  # its input's bytes, until they are in place
    done: bool = False
    asks: bool = False  # only the ledger knows when it ends, or which message it gets
    line: int = 0  # of a receive
    source: int = -1  # of a receive, once it is known
    sequence: int = 0  # of the message that the ledger has chosen for it
    ending: Finding | None = None  # once the ledger has said that it is over
    message: Message | None = None
    wanted: bool = True  # whether to copy its output out
    stamp: Stamp = UNPACED  # of its entry, and then of its end
    output: Any = None
    part: Part | None = None
