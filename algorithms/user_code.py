"""Loads a user's algorithm, and says where it went wrong without a traceback."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from emu.errors import ScenarioError

_OURS = {Path(__file__).parent, Path(__file__).parent.resolve()}


def is_reference(name: str) -> bool:
    """Whether `name` is meant as `file.py:function`."""
    return ":" in name or name.endswith(".py")


def load(reference: str) -> Callable[..., None]:
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise ScenarioError(f'algorithm "{reference}" must name a file and a function, as "mine.py:my_ring"')
    path = Path(file)
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ScenarioError(f"cannot read the algorithm's file {path}: {error.strerror}") from None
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
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))  # as for a script: it may import its neighbours
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(source, str(path), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise explain(error, f"while loading {path.name}") from error
    finally:
        sys.path.remove(str(path.parent))
    return module


def explain(error: BaseException, when: str) -> ScenarioError:
    """Name the exception and the last line outside this package that led to it."""
    if isinstance(error, SyntaxError):
        return ScenarioError(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}")
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if Path(frame.filename).parent not in _OURS]
    theirs = [frame for frame in theirs if "site-packages" not in frame.filename] or theirs or frames
    frame = theirs[-1]
    text = f"{frame.filename}:{frame.lineno}: {type(error).__name__}: {error} ({when})"
    return ScenarioError(f"{text}\n    {frame.line}" if frame.line else text)
