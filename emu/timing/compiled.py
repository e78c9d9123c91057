"""Decides when the event loop is worth compiling, and compiles it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from types import FunctionType

from emu.timing import events

# Loading Numba and the cached loop takes about as long as interpreting this many operations.
WORTH_COMPILING = 40_000
_operations = 0


def note_work(operations: int) -> bool:
    """Count operations over all timers of this process, and say whether to compile from now on."""
    global _operations
    _operations += operations
    return _operations > WORTH_COMPILING


@cache
def advance() -> Callable[[events.Tables, float, bool], int]:
    """`events.advance`, compiled from a second copy of its module, so that the first stays plain Python."""
    import numba

    spec = importlib.util.spec_from_file_location("emu.timing._compiled_events", events.__file__)
    assert spec and spec.loader
    copy = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(copy)
    for name, function in list(vars(copy).items()):
        if isinstance(function, FunctionType) and function.__module__ == spec.name:
            # The loop allocates nothing, so counting references to its tables would be pure cost.
            outer = name == "advance"
            options = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": not outer}
            options |= {"no_cfunc_wrapper": True, "forceinline": not outer}
            try:
                setattr(copy, name, numba.njit(cache=outer, **options)(function))
            except RuntimeError:  # no folder can hold Numba's cache: compile in every process
                setattr(copy, name, numba.njit(**options)(function))
    return copy.advance
