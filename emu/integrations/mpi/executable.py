"""In the parent: checks that an executable can run on the emulated cluster, and says how to start it."""

from __future__ import annotations

import json
import mmap
import os
import stat
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from emu.errors import ScenarioError
from emu.integrations.mpi import library
from emu.integrations.mpi.abi import TITLES
from emu.integrations.mpi.doors import building, linking
from emu.runtime.protocol import Host

_REBUILD = "Build it with the mpicc or mpif90 of MPICH or Open MPI, against their shared libraries."


def host_for(name: str, path: Path) -> Host:
    """`name` is the program's, as the user wrote it."""
    path = path.resolve()
    _check_file(name, path)
    mpis = _mpis(name, path)
    try:
        if not find_spec("elftools"):
            raise ImportError(f"to run compiled MPI programs, pyelftools is needed: {building.INSTALL}")
        ours, found = linking.stand_ins(path, list(mpis), library.doors())
    except ImportError as error:
        raise ScenarioError(str(error)) from None
    if absent := [needed for needed, where in found.libraries.items() if not where]:
        raise ScenarioError(
            f"{name} needs {', '.join(absent)}, which the system cannot find. "
            "Install that, or add its folder to LD_LIBRARY_PATH."
        )
    environment = linking.preloading([library.doors(), *ours])
    as_it_was = {key: os.environ.get(key) for key in environment}
    environment["LD_PRELOAD"] += f" {_libpython()}"
    environment |= {
        "EMU_ENVIRONMENT": json.dumps(as_it_was),
        # Our library has to come first, and what Python keeps to the end is no leak of the program's.
        "ASAN_OPTIONS": f"verify_asan_link_order=0:detect_leaks=0:{os.environ.get('ASAN_OPTIONS', '')}",
        "GFORTRAN_UNBUFFERED_PRECONNECTED": "y",  # what it printed must outlast a crash
    }
    runner = ("emu.integrations.mpi.program", next(iter(mpis.values())))
    return Host(str(path), environment, runner)


def _check_file(name: str, path: Path) -> None:
    if sys.platform != "linux":
        raise ScenarioError(f"{name} is a compiled program, and those run only on Linux")
    if not os.access(path, os.X_OK):
        raise ScenarioError(f"{name} may not be executed. If it is a program: chmod +x {name}")
    if path.stat().st_mode & (stat.S_ISUID | stat.S_ISGID):
        raise ScenarioError(f"{name} changes its user or group, so it would not load the emulator's MPI")
    if not linking.is_dynamic_executable(path):
        raise ScenarioError(
            f"{name} is not a dynamically linked executable for this machine: it is static, or a library, "
            f"or for another processor. {_REBUILD}"
        )


def _mpis(name: str, path: Path) -> dict[str, str]:
    found = linking.linked(path)
    if len(interfaces := set(found.mpis.values())) > 1:
        raise ScenarioError(f"{name} is linked to two kinds of MPI: {' and '.join(found.mpis)}")
    if interfaces and _mentions(path, b"__libc_start_main"):
        return found.mpis
    if interfaces:
        raise ScenarioError(f"{name} does not start through the C library, so it cannot be made a rank")
    known = " or ".join(f"{title}'s" for title in TITLES.values())
    if others := [
        each for each in found.libraries if "mpi" in each.replace("compi", "") or "simgrid" in each
    ]:
        absent = "" if found.libraries[others[0]] else ", and which the system cannot find"
        raise ScenarioError(
            f"{name} is linked to {others[0]}, which is not known as an MPI with {known} binary interface"
            f"{absent}. {_REBUILD}"
        )
    if _mentions(path, b"MPI_Init") or _mentions(path, b"mpi_init"):
        raise ScenarioError(
            f"{name} has its MPI linked in statically, or from an unknown library. {_REBUILD}"
        )
    if absent_ones := [each for each, where in found.libraries.items() if not where]:
        raise ScenarioError(f"{name} needs {', '.join(absent_ones)}, which the system cannot find")
    raise ScenarioError(
        f"{name} is not an MPI program: it is linked to no MPI library. "
        "Name the MPI program or the Python script itself, with no mpiexec or python before it."
    )


def _mentions(path: Path, text: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(text) >= 0


def _libpython() -> Path:
    """The program runs this very Python, from its shared library. A static Python often has one too."""
    stem = f"libpython{sysconfig.get_config_var('LDVERSION')}.so"
    folders = [sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib")]
    folders.append(Path(sys.base_prefix, "lib", sysconfig.get_config_var("MULTIARCH") or ""))
    for path in (Path(folder, name) for folder in filter(None, folders) for name in (f"{stem}.1.0", stem)):
        if path.is_file() and " " not in str(path):
            return path
    raise ScenarioError(
        f"compiled programs need this Python's shared library, {stem}.1.0, at a path with no space. "
        f"On Debian and Ubuntu it is in the package {stem.removesuffix('.so')}."
    )
