"""Real processes differ in how they hash strings, and so in the order of their sets. Forks do not."""

from __future__ import annotations

import os

_MOST_INTERPRETERS = 8  # each takes its own time to start, and its own memory


def hash_seeds(seed: int = 0, strict: bool = False) -> tuple[int, ...]:
    """Of the first ranks. Those that follow share the first one's. Empty where the user has fixed one."""
    if os.environ.get("PYTHONHASHSEED", "random") not in ("", "random"):
        return ()
    first = 1 + seed % 2**28 * _MOST_INTERPRETERS
    return tuple(range(first, first + (_MOST_INTERPRETERS if strict else 1)))
