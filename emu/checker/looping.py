"""Runs the checker's loops: as plain Python for small schedules, and compiled for large ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from emu.common.compiling import is_kept, run_compiled

# Loading the compiled loops takes about as long as interpreting so many steps of them.
# Compiling them takes seconds, but only once.
WORTH_LOADING, WORTH_COMPILING = 30_000, 300_000
_steps = 0


def run(loop: Callable[..., int], steps: int, *arguments: Any) -> int:
    """`steps` is about how many operations the loop will visit. They add up over the life of the process."""
    global _steps
    _steps += steps
    if _steps > WORTH_COMPILING or (_steps > WORTH_LOADING and is_kept(loop)):
        return run_compiled(loop, *arguments)
    return loop(*map(_for_python, arguments))


def _for_python(argument: Any) -> Any:
    """Python reads a memoryview several times faster than an array."""
    if isinstance(argument, tuple):
        return type(argument)(*map(_for_python, argument))
    return argument.data if isinstance(argument, np.ndarray) else argument
