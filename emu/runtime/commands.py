"""Starts Pythons of our own."""

from __future__ import annotations

import sys


def python_calling(module: str, function: str, *arguments: object) -> list[str]:
    """The command for a Python that finds our modules and calls one function, without the user's __main__."""
    setup = f"import gc, sys; gc.disable(); sys.path[:] = {list(map(str, sys.path))!a}"
    call = f"from {module} import {function}; gc.enable(); {function}(*{arguments!a})"
    return [sys.executable, "-P", "-c", f"{setup}; {call}"]
