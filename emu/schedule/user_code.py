"""Loads a user's algorithm, and says where it went wrong without a traceback."""

from __future__ import annotations

import sys
import traceback
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import lru_cache, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from emu.errors import ScenarioError

MAX_FILE_BYTES = 4 * 2**20
_PACKAGE = Path(__file__).parents[1]
_ALGORITHMS = _PACKAGE / "algorithms"  # a symlink, in a checkout
_OURS = (_PACKAGE / "schedule", _PACKAGE / "search", _ALGORITHMS, _ALGORITHMS.resolve())


def is_reference(name: str) -> bool:
    """Whether `name` is meant as `file.py:function` or as an MSCCL file."""
    return ":" in name or name.endswith(".py") or is_msccl(name)


def is_msccl(name: str) -> bool:
    return name.lower().endswith(".xml")


def names_file(name: str) -> bool:
    """Whether `name` begins with a path."""
    return is_msccl(name) or (is_reference(name) and ".py" in name)


def load(reference: str) -> Callable[..., None]:
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise ScenarioError(f'algorithm "{reference}" must name a file and a function, as "mine.py:my_ring"')
    path = Path(file)
    try:
        with path.open("rb") as stream:
            source = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ScenarioError(f"cannot read the algorithm's file {path}: {error.strerror}") from None
    if len(source) > MAX_FILE_BYTES:
        raise ScenarioError(
            f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB, the limit for an algorithm's file"
        )
    if source.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise ScenarioError(f"{path} is saved as UTF-16, which Python cannot run. Save it as UTF-8.")
    module = _run_file(path, source)
    function = getattr(module, name, None)
    if not callable(function):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise ScenarioError(f"{path} has no function {name}. It defines: {', '.join(own) or 'none'}")
    return function


@lru_cache(maxsize=32)
def _run_file(path: Path, source: bytes) -> ModuleType:
    # Keyed by the text, so that an edited file is read anew in a notebook.
    module = ModuleType(f"_emu_algorithm_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # a dataclass looks its module up while it is defined
    sys.path.insert(0, str(path.parent))  # as for a script: it may import its neighbours
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(source, str(path), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise explain(error, f"while loading {path.name}") from error
    finally:
        sys.path.remove(str(path.parent))
        del sys.modules[module.__name__]  # no other process could import it: it must be pickled by value
    return module


def quiet(function: Callable[..., None]) -> Callable[..., None]:
    """A user's function. What it prints must not end up inside a JSON result."""

    @wraps(function)
    def call(*arguments: Any, **parameters: Any) -> None:
        with redirect_stdout(sys.stderr):
            function(*arguments, **parameters)

    return call


def explain(error: BaseException, when: str) -> ScenarioError:
    """Name the exception and the last line outside this package that led to it."""
    if isinstance(error, SyntaxError) and error.filename:
        return ScenarioError(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}")
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, _OURS))]
    theirs = [frame for frame in theirs if "site-packages" not in frame.filename] or theirs or frames
    frame = theirs[-1]
    if frame.filename == __file__:  # no line of the user's had begun to run
        return ScenarioError(f"{type(error).__name__}: {error} ({when})")
    text = f"{frame.filename}:{frame.lineno}: {type(error).__name__}: {error} ({when})"
    return ScenarioError(f"{text}\n    {frame.line}" if frame.line else text)
