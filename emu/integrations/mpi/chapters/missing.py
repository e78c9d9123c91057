"""What is not emulated. mpi4py needs these functions to exist, and each raises an error with its name."""

from __future__ import annotations

from functools import partial

from emu.integrations.mpi import process
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.errors import MpiError
from emu.integrations.mpi.signatures import FUNCTIONS, MpiFunction, c_name


def _prefixed(prefix: str, names: str) -> list[str]:
    return [prefix + name for name in names.split()]


_TRANSFERS = """{0} {0}_all {0}_all_begin {0}_all_end {0}_at {0}_at_all {0}_at_all_begin
    {0}_at_all_end {0}_ordered {0}_ordered_begin {0}_ordered_end {0}_shared
    i{0} i{0}_all i{0}_at i{0}_at_all i{0}_shared """
MISSING = {
    "one-sided communication": [
        *_prefixed("", "put get accumulate get_accumulate fetch_and_op compare_and_swap"),
        *_prefixed("r", "put get accumulate get_accumulate"),
        *_prefixed(
            "win_",
            """allocate allocate_shared attach call_errhandler complete create create_dynamic
            create_errhandler create_keyval delete_attr detach fence flush flush_all flush_local
            flush_local_all free free_keyval get_attr get_errhandler get_group get_info get_name lock
            lock_all post set_attr set_errhandler set_info set_name shared_query start sync test unlock
            unlock_all wait""",
        ),
    ],
    "parallel file access": [
        "register_datarep",
        *_prefixed("file_", _TRANSFERS.format("read") + _TRANSFERS.format("write")),
        *_prefixed(
            "file_",
            """call_errhandler close create_errhandler delete get_amode get_atomicity get_byte_offset
            get_errhandler get_group get_info get_position get_position_shared get_size get_type_extent
            get_view open preallocate seek seek_shared set_atomicity set_errhandler set_info set_size
            set_view sync""",
        ),
    ],
    "starting or connecting to other processes": [
        *_prefixed("comm_", "spawn spawn_multiple accept connect join"),
        *_prefixed("", "open_port close_port publish_name unpublish_name lookup_name"),
    ],
    "a generalized request": _prefixed("grequest_", "start complete"),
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
