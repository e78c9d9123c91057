"""Builds the libraries of doors, with the package ziglang, and keeps them in the user's cache."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from collections.abc import Iterable
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from emu.common.host import user_cache

INSTALL = 'pip install "smp-emu[mpi]"'
_HERE = Path(__file__).parent
_FLAGS = [
    *("-target", f"{platform.machine()}-linux-none", "-shared", "-nostdlib", "-fPIC", "-O1", "-s", "-w"),
    *("-fno-sanitize=all", "-fno-stack-protector", "-fno-builtin", "-funwind-tables", "-Wl,-z,lazy"),
]


def doors(functions: Iterable[str], variables: Iterable[str]) -> Path:
    """The library with every function that we have, under its names in C and in Fortran."""
    lines = [f"VARIABLE({name})" for name in variables]
    for name in functions:
        if name.startswith("MPI_") and not name.endswith(("c2f", "f2c")):
            plain = name.removeprefix("MPI_").lower()
            lines.append(f"DOOR(mpi_{plain}_) ALIAS(pmpi_{plain}_, mpi_{plain}_)")
            lines.append(f"ALIAS(ompi_{plain}_f, mpi_{plain}_)")  # which Open MPI's mpi_f08 calls
        if not name.startswith("emu_"):
            lines.append(f"DOOR({name}) ALIAS(P{name}, {name})")
    return _built("libemu-doors.so", lines, sorted(_HERE.glob("*.c")))


def stand_in(soname: str, symbols: Iterable[str] = ()) -> Path:
    """A library to load in place of the real MPI. It has the `symbols` that a program needs besides."""
    lines = [f"VARIABLE({name})" if name.startswith("ompi_mpi_") else f"DOOR({name})" for name in symbols]
    return _built(soname, sorted(lines), [])


def _built(soname: str, lines: list[str], files: list[Path]) -> Path:
    """Raises ImportError if it cannot be made."""
    text = "\n".join([(_HERE / "door.h").read_text(), *lines])
    digest = sha256(repr((soname, text, _FLAGS, [file.read_text() for file in files])).encode()).hexdigest()
    cache = user_cache()
    library = cache.absolute() / f"mpi-{digest[:16]}.so"
    try:
        if not library.is_file():
            _compile(soname, text, files, library)
    except OSError as error:
        raise ImportError(
            f"cannot build the emulator's MPI library in {cache}: {error.strerror or error}. "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from None
    return library


def _compile(soname: str, text: str, files: list[Path], library: Path) -> None:
    if not find_spec("ziglang"):
        raise ImportError(f"to run MPI programs on the emulated cluster, ziglang is needed: {INSTALL}")
    library.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="building-", dir=library.parent) as folder:
        Path(folder, "names.c").write_text(text)
        words = ["cc", *_FLAGS, f"-Wl,-soname,{soname}", "names.c", *map(str, files), "-o", "built.so"]
        done = subprocess.run(
            [sys.executable, "-m", "ziglang", *words],
            cwd=folder,
            env=os.environ | {"ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise ImportError(f"ziglang could not build the emulator's MPI library:\n{done.stderr.strip()}")
        Path(folder, "built.so").replace(library)  # whole or not at all, even if several runs race
