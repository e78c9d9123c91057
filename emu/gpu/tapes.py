"""What `emu predict` asks of the ranks that it traces, and what they leave behind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from emu.gpu.prices import Gpu
from emu.ledger.records import Form, Pattern, Queued, Remark


class TraceOrder(NamedTuple):
    script: str
    arguments: tuple[str, ...]
    is_module: bool
    first_ranks: tuple[int, ...]  # of each node, and then the number of ranks
    gpus: Sequence[Gpu]  # of each rank, or one for all
    steps: int
    everyone: bool  # no rank may stand for another
    strict: bool
    eager_limit: int | None
    timeout: float


class Began(NamedTuple):
    """The rank enters a collective or a send."""

    form: Form
    site: str
    tag: int = 0
    terms: Any = None


class Listened(NamedTuple):
    pattern: Pattern
    site: str
    terms: Any = None


class Waited(NamedTuple):
    call: int  # among all that the rank has begun or listened for


@dataclass
class Tape:
    events: list[Queued | Began | Listened | Waited | Remark] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    operators: int = 0
    joined: bool = False
    failure: str | None = None  # it follows the rank's name
    traceback: str | None = None
    stdout: str = ""
    stderr: str = ""
