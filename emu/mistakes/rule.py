"""When a mistake is an error, and when only a warning."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from emu.errors import EmuError, MistakeError


class Mistake(NamedTuple):
    """`text` follows the rank's number, and has the user's line. `cure` is a sentence or two."""

    text: str
    cure: str
    is_harmful: bool  # the real library refuses it, hangs, or may give wrong values
    error: type[EmuError] = MistakeError

    def is_error(self, strict: bool) -> bool:
        return self.is_harmful or strict


class Claim(NamedTuple):
    """An argument that all ranks must give alike, of a call that they make without a message."""

    subject: Hashable  # the same on all of them
    call: str
    value: str
    site: str
    cure: str


class Verdicts:
    """A job's. A warning is given once, for the first rank that earns it."""

    def __init__(self, strict: bool, warnings: dict[str, None]) -> None:
        self.strict, self._warnings, self._given = strict, warnings, set[Mistake]()

    def judge(self, rank: int, mistake: Mistake) -> None:
        if mistake in self._given:
            return
        said = f"rank {rank} {mistake.text} {mistake.cure}"
        if mistake.is_error(self.strict):
            raise mistake.error(said, rank)
        self._given.add(mistake)
        self._warnings[f"{said} run.strict makes this an error."] = None
