"""Compiles a loop that is written once, in plain Python, when there is enough work to pay for loading Numba.

Such a loop takes only numbers, arrays and named tuples of them. It allocates nothing. It calls functions by
their bare names, and takes them and its constants from its own folder.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from types import FunctionType
from typing import Any, TypeVar

Loop = TypeVar("Loop", bound=Callable[..., Any])

# A loop allocates nothing, so counting references to its arrays would be pure cost.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_NOT_KEPT = (
    "compiled code cannot be kept ({}), so every run compiles it again. "
    "Set NUMBA_CACHE_DIR to a folder that has room."
)


def compiled(loop: Loop) -> Loop:
    """The loop as machine code. Its first call compiles it, or loads it from Numba's cache."""
    return _entry(loop)


@cache
def _entry(loop: FunctionType) -> Any:
    return kept_on_disk(_twin(loop), **_OPTIONS)


def kept_on_disk(function: Callable[..., Any], **options: Any) -> Any:
    """As `numba.njit(cache=True)`, but it says when it compiles, and goes on if the cache cannot be used.

    Numba watches only the function's own file. Here a change anywhere in its folder makes the cache stale.
    """
    import numba
    from numba.core.caching import FunctionCache

    class Cache(FunctionCache):
        def __init__(self, function: Callable[..., Any]) -> None:
            super().__init__(function)
            folder = Path(function.__code__.co_filename).parent
            self._cache_file._source_stamp = (self._cache_file._source_stamp, _digest(folder))

        def load_overload(self, *arguments: Any) -> Any:
            # Numba first imports all that it could compile, scipy's solvers too. That takes longer than
            # the rest of loading, and only code that allocates has a use for it.
            loaded, load = None, super().load_overload if options.get("_nrt", True) else self._load_overload
            with suppress(OSError, EOFError, UnpicklingError):  # as a full disk leaves its files
                loaded = load(*arguments)
            if loaded is None:
                _say("compiling its inner loops, which takes some seconds the first time")
            return loaded

        def save_overload(self, *arguments: Any) -> None:
            try:
                super().save_overload(*arguments)
            except (OSError, EOFError, UnpicklingError) as error:
                _say(_NOT_KEPT.format(f"{self.cache_path}: {getattr(error, 'strerror', 'it is damaged')}"))

    dispatcher = numba.njit(**options)(function)
    try:
        dispatcher._cache = Cache(function)
    except RuntimeError:
        _say(_NOT_KEPT.format("no folder for it can be written"))
    return dispatcher


@cache
def _digest(folder: Path) -> str:
    from hashlib import sha256

    sources = sorted(folder.glob("[!.]*.py"))  # an editor's hidden locks may lead nowhere
    return sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@cache
def _say(text: str) -> None:
    print(f"emu: {text}", file=sys.stderr, flush=True)


def _twin(function: FunctionType) -> FunctionType:
    """A copy whose callees Numba inlines, so that the function itself stays plain Python."""
    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(names.get(name), FunctionType):
            names[name] = _inlined(names[name])
    return FunctionType(function.__code__, names, argdefs=function.__defaults__)


@cache
def _inlined(function: FunctionType) -> Any:
    import numba

    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(_twin(function))
