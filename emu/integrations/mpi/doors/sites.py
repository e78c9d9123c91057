"""Turns the address that a compiled program called from into its function, file and line."""

from __future__ import annotations

import ctypes
import re
from contextlib import suppress
from ctypes import c_char_p, c_long
from functools import cache
from pathlib import Path
from typing import Any

from emu.integrations.mpi import process

# These only pass a call on: the doors, and the real library's classes for C++ and modules for Fortran.
_GO_BETWEEN = re.compile(r"mpi-\w{16}\.so|libmpi(ch)?(_|fort|cxx).*|libc\.so.*")
_libc = ctypes.CDLL(None)
_sites: dict[int, str] = {}
callers_files: set[str] = set()


class _Place(ctypes.Structure):
    _fields_ = [("file", c_char_p), ("base", c_long), ("symbol", c_char_p), ("address", c_long)]


class _LinkMap(ctypes.Structure):
    _fields_ = [("bias", c_long), ("name", c_char_p)]


def site(frames: int = 0) -> str:
    """Of the call that the rank is in."""
    return _sites.get(process.caller) or _find(process.caller)


def _find(caller: int) -> str:
    if file := file_of(caller)[0]:
        callers_files.add(file)
        _sites[caller] = _described(caller)
        return _sites[caller]
    frames = (c_long * 128)()
    callers = frames[: _libc.backtrace(frames, len(frames))]
    above = callers[callers.index(caller) :] if caller in callers else []
    return next((_sites.get(each) or _find(each) for each in above if file_of(each)[0]), "the program's end")


@cache
def file_of(address: int) -> tuple[str, int]:
    """With the address as that file has it. The name is empty for a go-between."""
    library = ctypes.POINTER(_LinkMap)()
    if not _libc.dladdr1(c_long(address), ctypes.byref(_Place()), ctypes.byref(library), 2):
        return "", 0
    file = Path((library[0].name or b"/proc/self/exe").decode(errors="surrogateescape"))
    if _GO_BETWEEN.fullmatch(file.name):
        return "", 0
    return str(file.resolve() if file.name == "exe" else file), address - library[0].bias - 1


def _described(caller: int) -> str:
    """Reading a large program's lines is slow, so the first rank that does leaves a note for the others."""
    note = Path(f"{process.context.store}-site-{caller:x}")  # forks share their addresses
    with suppress(OSError):
        return str(note.readlink())
    text = describe(*file_of(caller))
    with suppress(OSError):
        note.symlink_to(text)
    return text


def describe(file: str, address: int) -> str:
    """As "solver.c:42 (exchange)"; or as "solver+0x12f0 (exchange)", for a file that has no lines."""
    from emu.integrations.mpi.doors.symbols import function_at, line_at

    line = function = ""
    with suppress(Exception):  # odd debugging data must not end a program that runs
        function = _readable(function_at(file, address))
        line = line_at(file, address)
    place = line or f"{Path(file).name}+{address:#x}"
    return f"{place} ({function})" if function else place


def _readable(symbol: str) -> str:
    """Without what compilers add: C++'s types, Fortran's modules, and marks such as .part.0."""
    symbol = symbol.partition(".")[0]
    demangle: Any = getattr(_libc, "__cxa_demangle", None)
    if symbol.startswith("_Z") and demangle:
        demangle.restype = c_char_p
        name = (demangle(symbol.encode(), None, None, None) or symbol.encode()).decode()
        removed = 1
        while removed:
            name, removed = re.subn(r"<[^<>]*>|\([^()]*\)(::)?|\[abi:\w+\]| const$", "", name)
        return name.rpartition(" ")[2]
    return symbol.rpartition("_MOD_")[2].rstrip("_")
