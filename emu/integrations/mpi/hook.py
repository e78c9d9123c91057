"""Gives our library to each compiled module that a script imports and that is linked to an MPI.

mpi4py is one such module, and so are those of petsc4py and of a parallel h5py. Other scripts load none of it.
"""

from __future__ import annotations

import ctypes
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from emu.integrations.mpi import abi
from emu.integrations.mpi.doors.needs import mpis_of

if TYPE_CHECKING:
    from emu.runtime.rank.host import RankContext

_LIBRARY = "emu.integrations.mpi.library"
_HAND_OVER_HANDLES = ("h5py", "petsc4py", "netCDF4")  # they take mpi4py's, so it must have their interface
_STANDARD_MODULES = sysconfig.get_config_var("DESTSHARED") or "/lib-dynload/"
_create, _execute = ExtensionFileLoader.create_module, ExtensionFileLoader.exec_module
_open = vars(ctypes)["_dlopen"]
_context: RankContext | None = None
_loaded: set[Path] = set()  # our libraries
_served: set[str] = set()  # modules' files
_has_begun = False


def preload_for(code: bytes, measured: bool) -> list[list[Any]]:
    return [[__name__, "preload"]] if b"mpi4py" in code else []


def preload() -> None:
    """Load the library once, and not in every rank."""
    with suppress(ImportError):  # a rank's own import will say what is wrong
        package = PathFinder.find_spec("mpi4py")
        if spec := package and _Mpi4pyFinder.find_spec("mpi4py.MPI", package.submodule_search_locations):
            _serve(str(spec.origin))


def begin(context: RankContext) -> None:
    global _context
    _context = context
    if _has_begun:
        with context.world().untimed():
            import_module(_LIBRARY).begin(context)
    elif _Mpi4pyFinder not in sys.meta_path:
        sys.meta_path[:] = [_Mpi4pyFinder, *sys.meta_path, _AbsenceFinder]
        if sys.platform == "linux":
            loader: Any = ExtensionFileLoader
            loader.create_module, loader.exec_module = _create_module, _execute_module
            vars(ctypes)["_dlopen"] = _open_library


def end() -> None:
    if _has_begun:
        import_module(_LIBRARY).end()


def _create_module(loader: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
    with _prepared_for(str(spec.origin), is_mpi4py=spec.name == "mpi4py.MPI"):
        return _create(loader, spec)


def _open_library(name: str | None, mode: int) -> int:
    """For ctypes, through which LAMMPS, for one, reaches its library."""
    if not name or mode & os.RTLD_NOLOAD:
        return _open(name, mode)
    with _prepared_for(os.fspath(name)) if "/" in os.fspath(name) else nullcontext():
        handle = _open(name, mode)
    if not _has_begun and hasattr(ctypes.CDLL(None, handle=handle), "PMPI_Comm_rank"):
        raise OSError(
            f"{name} has loaded a real MPI library. Import mpi4py's MPI first, or give its whole path"
        )
    return handle


@contextmanager
def _prepared_for(file: str, is_mpi4py: bool = False) -> Iterator[None]:
    global _has_begun
    if file.startswith(_STANDARD_MODULES) or not (file in _served or mpis_of(file)):
        yield
        return
    assert _context
    with _context.world().untimed():
        _serve(file)
        if not _has_begun:
            _has_begun = True
            abi.asked = abi.asked if is_mpi4py else abi.chosen  # mpi4py is built for any MPI
            import_module(_LIBRARY).begin(_context)
        yield


def _execute_module(loader: ExtensionFileLoader, module: ModuleType) -> None:
    block: AbstractContextManager[None] = nullcontext()
    if _context and loader.path in _served:
        block = _context.world().untimed()
    with block:
        _execute(loader, module)


def _serve(file: str) -> None:
    """Load what this module needs in place of its MPI."""
    from emu.integrations.mpi.doors import linking

    if file in _served:
        return
    mpis = mpis_of(file)
    if not _loaded:
        if hasattr(ctypes.CDLL(None), "MPI_Init"):
            raise ImportError("another MPI library is loaded, perhaps by LD_PRELOAD, so ours cannot be")
        abi.chosen = next(iter(mpis.values()), abi.chosen)
    for interface in set(mpis.values()) - {abi.chosen}:
        raise ImportError(
            f"{file} was built for {abi.TITLES[interface]}, and an earlier module "
            f"for {abi.TITLES[abi.chosen]}. If that was mpi4py, set MPI4PY_MPIABI={interface}"
        )
    library = import_module(_LIBRARY)
    is_first = not _loaded
    for path in [library.doors(), *linking.stand_ins(Path(file), list(mpis), library.doors())[0]]:
        try:
            _open(str(path), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise ImportError(
                f"cannot load the emulator's MPI library: {error}. "
                "Delete that file, or set XDG_CACHE_HOME to a folder that programs may run from."
            ) from None
        _loaded.add(path)
    if is_first:
        library.connect()
        import_module("emu.integrations.mpi.chapters.clock").count_sleep()
    _served.add(file)


def _interface_for_mpi4py() -> str:
    if _loaded:
        return abi.chosen
    if (asked := os.environ.get("MPI4PY_MPIABI", "").lower()) in abi.TITLES:
        return asked
    for package in filter(None, map(PathFinder.find_spec, _HAND_OVER_HANDLES)):
        for folder in package.submodule_search_locations or ():
            for file in Path(folder).rglob("*.so"):
                for interface in mpis_of(str(file)).values():
                    return interface
    return abi.MPICH


class _Mpi4pyFinder:
    """The wheel has one module for each interface, and would choose by the libraries that are installed."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "mpi4py.MPI":
            return None
        for stem in (f"MPI.{_interface_for_mpi4py()}", "MPI") if sys.platform == "linux" else ():
            for file in (Path(folder, stem + end) for folder in path for end in EXTENSION_SUFFIXES):
                if file.is_file() and (str(file) in _served or mpis_of(str(file))):
                    return spec_from_file_location(name, file)
        raise ImportError(
            "the emulated cluster needs Linux, and an mpi4py for MPICH or Open MPI, such as its own wheel: "
            "pip install --force-reinstall --only-binary mpi4py mpi4py"
        )


class _AbsenceFinder:
    """Comes last, to say what to install."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> None:
        looking = sys._getframe(2).f_globals["__name__"] == "importlib.util"  # which must get None
        if name == "mpi4py" and not looking:
            install = import_module("emu.integrations.mpi.doors.building").INSTALL
            raise ModuleNotFoundError(f"No module named 'mpi4py'. To run MPI programs: {install}", name=name)
