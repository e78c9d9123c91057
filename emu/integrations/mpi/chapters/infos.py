"""Info objects. They keep the program's hints, and the library acts on none of them."""

from __future__ import annotations

from collections.abc import Mapping

from emu.integrations.mpi import process
from emu.integrations.mpi.constants import MAX_INFO_KEY, MAX_INFO_VALUE, ErrorClass
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.handles import Known, MpiObject
from emu.integrations.mpi.signatures import (
    Handles,
    Ignored,
    Ints,
    Room,
    function,
    in_fortran,
    shortened,
)


class MpiInfo(
    MpiObject, null=Known(0x1C000000, "mpi_info_null", 0), noun="info object", error=ErrorClass.INFO
):
    def __init__(self, hints: Mapping[str, str]) -> None:
        self.hints = dict(hints)


ENVIRONMENT = MpiInfo({}).predefine(Known(0x5C000001, "mpi_info_env", 1))


def describe_environment() -> None:
    ENVIRONMENT.hints["maxprocs"] = str(process.world.size)


def _checked(key: str) -> str:
    require(
        0 < len(key.encode()) <= MAX_INFO_KEY, ErrorClass.INFO_KEY, f"a key has 1 to {MAX_INFO_KEY} bytes"
    )
    return key


@function
def info_create() -> MpiInfo:
    return MpiInfo({})


@function
def info_create_env(argc: int, argv: Ignored) -> MpiInfo:
    describe_environment()  # this may come before MPI_Init
    return MpiInfo(ENVIRONMENT.hints)


@in_fortran("MPI_Info_create_env")
def _create_env() -> MpiInfo:
    return info_create_env(0, 0)


@function
def info_dup(info: MpiInfo) -> MpiInfo:
    return MpiInfo(info.hints)


@function
def info_free(handle: Handles[MpiInfo]) -> None:
    handle[0] = MpiInfo.to_free(handle[0]).release()


@function
def info_set(info: MpiInfo, key: str, value: str) -> None:
    fits = len(value.encode()) <= MAX_INFO_VALUE
    require(fits, ErrorClass.INFO_VALUE, f"a value has at most {MAX_INFO_VALUE} bytes")
    info.hints[_checked(key)] = value


@function
def info_delete(info: MpiInfo, key: str) -> None:
    require(
        info.hints.pop(_checked(key), None) is not None, ErrorClass.INFO_NOKEY, f"there is no key {key!r}"
    )


@function
def info_get(info: MpiInfo, key: str, length: int, write: Room) -> bool:
    if _checked(key) in info.hints:
        write(shortened(info.hints[key], length + 1))
    return key in info.hints


@function
def info_get_string(info: MpiInfo, key: str, room: Ints, write: Room) -> bool:
    if _checked(key) in info.hints:
        if room[0]:
            write(shortened(info.hints[key], room[0]))
        room[0] = len(info.hints[key].encode()) + 1
    return key in info.hints


@in_fortran("MPI_Info_get_string")
def _get_string(info: MpiInfo, key: str, room: Ints, write: Room) -> bool:
    """Its texts have no zero at their ends."""
    length, room[0] = room[0], len(info.hints.get(key, "").encode()) or room[0]
    return info_get(info, key, length, write) if length else key in info.hints


@function
def info_get_valuelen(info: MpiInfo, key: str) -> tuple[int, bool]:
    return len(info.hints.get(_checked(key), "").encode()), key in info.hints


@function
def info_get_nkeys(info: MpiInfo) -> int:
    return len(info.hints)


@function
def info_get_nthkey(info: MpiInfo, n: int) -> str:
    require(0 <= n < len(info.hints), ErrorClass.ARG, f"there is no key {n} among {len(info.hints)}")
    return list(info.hints)[n]
