"""Finds the file that `emu exec` was given, and tells a Python script from a compiled program."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from emu.errors import ScenarioError
from emu.runtime.protocol import Script


def program_named(name: str, arguments: Iterable[object], is_module: bool) -> Script:
    """A bare name that is no file here is looked up in PATH."""
    script = Script(name, tuple(map(str, arguments)), is_module)
    if is_module:
        return script
    path, first_line = Path(name), b""
    with suppress(OSError):  # whoever runs it says so
        path = path if path.is_file() else Path(shutil.which(name) or name)
        if path.is_file():
            with path.open("rb") as file:
                first_line = file.readline(256)
    if first_line.startswith(b"\x7fELF"):
        from emu.integrations.mpi.executable import host_for

        return script._replace(host=host_for(name, path))
    if first_line.startswith(b"#!") and first_line.split()[-1].endswith(b"sh") and path.suffix != ".py":
        raise ScenarioError(
            f"{name} is a shell script. Name the MPI program or the Python script that it starts."
        )
    return script if path == Path(name) else script._replace(name=str(path))
