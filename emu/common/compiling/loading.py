"""Keeps machine code on disk, and loads it.

Numba only makes the code. Its own cache would need all of Numba loaded, which takes as long as a command.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from emu.common.compiling.arguments import kind_of, pack
from emu.common.host import user_cache
from emu.common.textfiles import write_bytes
from emu.errors import ScenarioError

Loop = Callable[..., Any]
_loaded: dict[Hashable, Loop] = {}
_FAST_CALL = 0x80  # METH_FASTCALL
_NOT_KEPT = (
    "compiled code cannot be kept ({}), so every run compiles it again. "
    "Set NUMBA_CACHE_DIR to a folder that has room."
)


class _Definition(ctypes.Structure):
    """Python's PyMethodDef."""

    _fields_ = [
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    ]


def run_compiled(loop: Loop, *arguments: Any) -> Any:
    return compiled(loop, *arguments)(*map(pack, arguments))


def compiled(loop: Loop, *examples: Any, **options: Any) -> Loop:
    """For arguments of these types, which it takes as `pack` returns them. `options` are Numba's."""
    key = (loop, kinds := tuple(map(kind_of, examples)))
    if key not in _loaded:
        from llvmlite import binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        host = {"cpu": llvm.get_host_cpu_name(), "features": llvm.get_host_cpu_features().flatten()}
        target = llvm.Target.from_default_triple().create_target_machine(**host, opt=3, jit=True)

        def make() -> bytes:
            _say("compiling its inner loops, which takes some seconds the first time")
            from emu.common.compiling.machine_code import machine_code

            return machine_code(loop, examples, options, target)

        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)
        engine.add_object_file(llvm.ObjectFileRef.from_data(_kept(loop, repr((kinds, host)), make)))
        engine.finalize_object()
        _loaded[key] = _built_in(loop.__name__, engine)
    return _loaded[key]


def _built_in(name: str, engine: Any) -> Loop:
    """A call through ctypes would take longer than the events of a small message."""
    definition = _Definition(name.encode(), engine.get_function_address("door"), _FAST_CALL)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    return new(ctypes.addressof(definition), (definition, engine), None)  # which so keeps both alive


@cache
def is_kept(loop: Loop) -> bool:
    """Whether an earlier process has compiled it, so that loading it is likely to take only milliseconds."""
    folder, name, stamp = _place(loop)
    with suppress(OSError):
        return any(file.read_bytes().startswith(stamp) for file in folder.glob(f"{name}.*.o"))
    return False


def _kept(loop: Loop, variant: str, make: Callable[[], bytes]) -> bytes:
    folder, name, stamp = _place(loop)
    file = folder / f"{name}.{sha256(variant.encode()).hexdigest()[:16]}.o"
    with suppress(OSError):
        if (stored := file.read_bytes()).startswith(stamp):
            return stored.removeprefix(stamp)
    made = make()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_bytes(file, stamp + made)
    except (OSError, ScenarioError) as error:
        _say(_NOT_KEPT.format(error))
    return made


def _place(loop: Loop) -> tuple[Path, str, bytes]:
    """The folder, which is where Numba would look; the start of its files' names; and their first bytes."""
    source = Path(loop.__code__.co_filename)
    usual = source.parent / "__pycache__" if os.access(source.parent, os.W_OK) else user_cache()
    stamp = _digest(source.parent) + _digest(Path(__file__).parent)
    return Path(os.environ.get("NUMBA_CACHE_DIR") or usual), f"{source.stem}.{loop.__name__}", stamp


@cache
def _digest(folder: Path) -> bytes:
    sources = sorted(folder.glob("[!.]*.py"))  # an editor's hidden locks may lead nowhere
    return sha256(b"".join(source.read_bytes() for source in sources)).digest()


@cache
def _say(text: str) -> None:
    print(f"emu: {text}", file=sys.stderr, flush=True)
