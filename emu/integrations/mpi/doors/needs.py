"""Tells quickly whether a compiled module brings in an MPI. It is asked of each that a rank imports."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_DYNAMIC, _NEEDED = 6, 1  # ELF's numbers for a section, and for its entries that name a library


def mpis_of(file: str) -> dict[str, str]:
    """Asking the loader takes a process, so only a file that may bring in an MPI is asked about."""
    if all("mpi" not in name and _is_loaded(name) for name in _needed_by(file)):
        return {}
    return import_module("emu.integrations.mpi.doors.linking").linked(Path(file)).mpis


def _needed_by(file: str) -> list[str]:
    with suppress(OSError, ValueError, IndexError, struct.error):  # then loading it says what is wrong
        with Path(file).open("rb") as opened:
            data = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        start, count = struct.unpack_from("=40xQ12xH", data)
        sections = list(struct.iter_unpack("=4xI16xQQI20x", data[start : start + 64 * count]))
        for _, at, size, link in (each for each in sections if each[0] == _DYNAMIC):
            entries, names = struct.iter_unpack("=qQ", data[at : at + size]), sections[link][1]
            starts = [names + value for tag, value in entries if tag == _NEEDED]
            return [os.fsdecode(data[each : data.find(b"\0", each)]) for each in starts]
    return []


def _is_loaded(name: str) -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL(name, os.RTLD_NOLOAD))
    return False
