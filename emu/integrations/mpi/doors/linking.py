"""Asks the system's loader which MPI a file is linked to, and what it needs of it. None of its code runs."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from emu.integrations.mpi.abi import MPICH, OPEN_MPI
from emu.integrations.mpi.doors import building

_SONAMES = {  # a wheel's own copy has a hash in its name
    MPICH: re.compile(r"libmpi(ch)?(_(cray|gnu|intel|nvidia|amd|aocc)\w*)?(-[0-9a-f]{8})?\.so\.12(\.\d+)*"),
    OPEN_MPI: re.compile(r"libmpi(-[0-9a-f]{8})?\.so\.[24]0(\.\d+)*"),
}
_OF_MPI = re.compile(r"P?MPI\w*_\w+|p?mpi_\w+|(ompix?|OMPI|opal|orte|mca)_\w+")


class Linked(NamedTuple):
    libraries: dict[str, str]  # each one's path, by its name; empty if it was not found
    undefined: set[str]  # symbols

    @property
    def mpis(self) -> dict[str, str]:
        """The libraries that we can stand in for, each with its binary interface."""
        return {
            name: interface
            for name in self.libraries
            for interface, pattern in _SONAMES.items()
            if pattern.fullmatch(name)
        }


@cache
def _loader() -> str:
    return re.findall(r"/.*/ld-[^/\s]*\.so[^/\s]*", Path("/proc/self/maps").read_text())[0]


def is_dynamic_executable(path: Path) -> bool:
    return not subprocess.run([_loader(), "--verify", path], capture_output=True).returncode


def preloading(libraries: Sequence[Path]) -> dict[str, str]:
    """The environment that loads ours first. LD_PRELOAD cannot hold a path with a space, so it has names."""
    preloaded = [os.environ.get("LD_PRELOAD"), *(library.name for library in libraries)]
    folders = [os.environ.get("LD_LIBRARY_PATH"), str(libraries[0].parent)]
    return {
        "LD_PRELOAD": " ".join(filter(None, preloaded)),
        "LD_LIBRARY_PATH": ":".join(filter(None, folders)),
    }


def linked(path: Path, ours: Sequence[Path] = ()) -> Linked:
    """As `ldd` sees it. With `ours` loaded first, it also looks for every symbol."""
    environment = os.environ | {"LD_TRACE_LOADED_OBJECTS": "1"}
    if ours:
        environment |= preloading(ours) | {"LD_WARN": "1", "LD_BIND_NOW": "1"}
    if ".so" in path.suffixes:  # a module may count on the search path of Python's executable, as conda's do
        folders = [environment.get("LD_LIBRARY_PATH"), f"{sys.base_prefix}/lib"]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    done = subprocess.run([_loader(), path], env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    listing = os.fsdecode(done.stdout + done.stderr)
    libraries = dict(re.findall(r"^\t(\S+) => (?:not found|(.*) \(0x\w+\))$", listing, re.MULTILINE))
    return Linked(libraries, set(re.findall(r"undefined symbol: (\w+)", listing)))


def stand_ins(path: Path, sonames: Sequence[str], doors: Path) -> tuple[list[Path], Linked]:
    """The libraries to load after the doors, and how the file is linked then."""
    empty = [building.stand_in(soname) for soname in sonames]
    found = linked(path, [doors, *empty])
    if lacking := set(filter(_OF_MPI.fullmatch, found.undefined)):
        return [building.stand_in(sonames[0], lacking), *empty[1:]], found
    return empty, found
