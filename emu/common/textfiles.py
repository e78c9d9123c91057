"""Reads text as people save it, and writes files whole or not at all."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from emu.common.units import show_size
from emu.errors import ScenarioError

_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252", "latin_1"]
_FENCED = re.compile(r"```\w*(\n.*\n)```\s*", re.S)  # copied from Markdown; the lines keep their numbers


def read_text(path: Path, limit: int) -> str:
    """The text of a file of at most `limit` bytes, without a byte-order mark and with plain line ends."""
    from charset_normalizer import from_bytes  # ranks import this module, and read no file

    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise ScenarioError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > limit:
        raise ScenarioError(f"{path} is larger than the limit of {show_size(limit)} for this kind of file")
    # Tables and logs are no prose, so no sample is judged by its looks: the first valid encoding wins.
    match = from_bytes(raw, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if match is None or "\0" in (text := str(match)):
        raise ScenarioError(f"{path} is not a text file. Save it as UTF-8.")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    pasted = _FENCED.fullmatch(text)
    return pasted[1] if pasted else text


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """The one guard for outputs: each can be written, and none would replace another or an input."""
    taken = [path.resolve() for path in inputs]
    for path in outputs:
        if str(path) == "-":
            raise ScenarioError('cannot write "-": name a file, or /dev/stdout')
        if any(_is_same_file(path, other) for other in taken):
            raise ScenarioError(f"cannot write {path}: this command already uses that file")
        if path.resolve().suffix == ".py" and path.is_file():  # no scenario names what its code imports
            raise ScenarioError(f"cannot write {path}: it is Python code, which this command may import")
        taken.append(path.resolve())
        check_writable(path)


def _is_same_file(path: Path, resolved: Path) -> bool:
    """Some file systems ignore letter case, so two names may stand for one file."""
    return path.resolve() == resolved or (path.is_file() and resolved.is_file() and path.samefile(resolved))


def check_writable(path: Path) -> None:
    """Find a bad output path before the work, not after it."""
    if path.is_dir():
        raise ScenarioError(f"cannot write {path}: it is a folder")
    if descriptor_of(path) is not None or _is_device(path):
        return
    draft = _draft(path)
    try:
        draft.touch()
        draft.unlink()
    except OSError as error:
        raise ScenarioError(f"cannot write {path}: {error.strerror}") from None


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, data: bytes) -> None:
    """Replace a file in one step. A pipe, a device, or a file that our output goes to is added to instead."""
    try:
        if (descriptor := descriptor_of(path)) is not None:
            sys.stdout.flush()
            # Opened afresh, the file would have two positions, which write over each other.
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif _is_device(path):
            path.write_bytes(data)
        else:
            _replace(path, data)
    except OSError as error:
        raise ScenarioError(f"cannot write {path}: {error.strerror}") from None


def descriptor_of(path: Path) -> int | None:
    """The open descriptor that a path stands for, as /dev/stdout and /dev/fd/3 do."""
    numbered = path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve()
    for descriptor in [int(path.name)] if numbered else [1, 2]:
        with suppress(OSError, OverflowError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def printable_name(text: str) -> str:
    """Text that holds a file's name. The system allows bytes in a name that no TOML file can hold."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _replace(path: Path, data: bytes) -> None:
    draft = _draft(path)
    try:
        draft.write_bytes(data)
        draft.replace(path.resolve())
    finally:
        draft.unlink(missing_ok=True)


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _draft(path: Path) -> Path:
    return path.resolve().with_name(f".{path.name[:200]}.{os.getpid()}.part")
