"""Finds the line of users' code that made a call."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType

# Whose a file is. The first of these that the stack has, at its innermost frame, is the site.
_USERS, _INSTALLED, _LIBRARIES, _OURS = range(4)
_OUR_FOLDERS = tuple(f"{Path(__file__).parents[2] / name}/" for name in ("runtime", "integrations", "gpu"))
_PASSING_ON = ("contextlib.py", "threading.py", "<frozen runpy>")
_LIBRARY_NAMES = ("torch", "mpi4py", "typing_extensions.py")
_OUTERMOST = str(Path(__file__).with_name("main.py"))  # beyond it lies only the launcher
_MOST_KEPT = 10_000

find_site: Callable[[], str] | None = None  # for a compiled program, which has no frames
_owners: dict[str, int] = {}  # by file
_passed_over: set[str] = set()  # our own files
_sites: dict[tuple[int, int], tuple[str, CodeType]] = {}  # the code is kept, so that its id stays its own


def call_site(ours: int = 0) -> str:
    """The search passes over so many callers that are known to be `ours`."""
    if find_site:
        return find_site()
    frame = sys._getframe(1 + ours)
    if known := _sites.get((id(frame.f_code), frame.f_lasti)):
        return known[0]
    while frame.f_code.co_filename in _passed_over and frame.f_back:
        frame = frame.f_back
    if _owners.get(frame.f_code.co_filename) != _USERS:
        frame = _nearest_to_user(frame)
    code = frame.f_code
    if known := _sites.get(place := (id(code), frame.f_lasti)):
        return known[0]
    if code.co_filename in _passed_over:  # as when a package cleans up at the script's end
        return "no line of the script"
    site = f"{os.path.basename(code.co_filename)}:{frame.f_lineno}"  # noqa: PTH119
    if len(_sites) > _MOST_KEPT:
        _sites.clear()
    if _owners.get(code.co_filename) == _USERS:  # a library's line gives way to a caller of the user's
        _sites[place] = site, code
    return site


def _nearest_to_user(innermost: FrameType) -> FrameType:
    best, best_owner = innermost, _OURS
    frame: FrameType | None = innermost
    while frame and (file := frame.f_code.co_filename) != _OUTERMOST:
        if (owner := _owners.get(file)) is None:
            owner = _owners[file] = _owner_of(file)
            if file.startswith(_OUR_FOLDERS):
                _passed_over.add(file)
        if owner == _USERS:
            return frame
        if owner < best_owner:
            best, best_owner = frame, owner
        frame = frame.f_back
    return best


def _owner_of(file: str) -> int:
    path = Path(file)
    in_stdlib = file.startswith((f"{sysconfig.get_path('stdlib')}/", "<frozen "))
    if file.startswith(_OUR_FOLDERS) or (in_stdlib and path.name in _PASSING_ON):
        return _OURS
    for at, folder in enumerate(path.parts[:-1]):
        if folder in ("site-packages", "dist-packages"):
            return _LIBRARIES if path.parts[at + 1] in _LIBRARY_NAMES else _INSTALLED
    checkouts = (getattr(sys.modules.get(name), "__path__", ()) for name in _LIBRARY_NAMES)
    if in_stdlib or any(path.is_relative_to(folder) for folders in checkouts for folder in folders):
        return _LIBRARIES
    return _USERS
