"""What is not emulated. mpi4py needs these functions to exist, and each raises an error with its name."""

from __future__ import annotations

from functools import partial

from emu.integrations.mpi import process
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.errors import MpiError
from emu.integrations.mpi.signatures import FUNCTIONS, MpiFunction, c_name


def _prefixed(prefix: str, names: str) -> list[str]:
    return [prefix + name for name in names.split()]


MISSING = {
    "a data representation of your own": ["register_datarep"],
    "starting or connecting to other processes": [
        *_prefixed("comm_", "spawn spawn_multiple accept connect join"),
        *_prefixed("", "open_port close_port publish_name unpublish_name lookup_name"),
    ],
}


def refuse(name: str, what: str = "") -> None:
    if process.is_compiled or not what:  # few programs look at an error code
        process.abort(f"called {name}, which is not emulated{f' ({what})' if what else ''},")
    if process.called_by_futures():  # an error would end only its thread, and the program would wait for ever
        process.abort(
            "cannot spawn workers. Use the ranks that exist, with `emu exec SCENARIO -m mpi4py.futures "
            "SCRIPT` or MPICommExecutor. MPIPoolExecutor called MPI_Comm_spawn"
        )
    raise MpiError(ErrorClass.UNSUPPORTED_OPERATION, f"{what} is not emulated")


for _what, _names in MISSING.items():
    for _name in _names:
        FUNCTIONS[c_name(_name)] = partial(MpiFunction, partial(refuse, c_name(_name), _what), {})
