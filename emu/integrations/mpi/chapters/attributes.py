"""Caching: values that a program keeps on a communicator, a datatype or a window, and their names."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import addressof, c_int, c_long
from dataclasses import dataclass
from functools import partial
from types import NoneType
from typing import Any
from weakref import WeakKeyDictionary

from emu.integrations.mpi import process
from emu.integrations.mpi.chapters.error_handling import call_back, last_used_code
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.constants import ANY_SOURCE, MAX_OBJECT_NAME, PROC_NULL, TAG_UB, ErrorClass
from emu.integrations.mpi.datatype import Datatype
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.handles import Known, MpiObject
from emu.integrations.mpi.signatures import (
    FUNCTIONS,
    IN_FORTRAN,
    Callback,
    Handles,
    Ignored,
    Long,
    MpiFunction,
    OldLong,
    Text,
    named,
    shortened,
)

Owner = Any  # it has `attributes` and a `name`
_NO_CALLBACK = Callback(0, False)


@dataclass(eq=False)
class AttributeKey(MpiObject, null=Known(0x24000000, "", -1), noun="attribute key", error=ErrorClass.KEYVAL):
    copy: Callback = _NO_CALLBACK
    delete: Callback = _NO_CALLBACK
    state: int = 0
    value_of: Callable[[Owner], int] | None = None  # for a predefined one
    is_address: bool = False  # C gets a predefined value itself, and not a pointer to it
    is_freed: bool = False


def built_in(
    kind: type[MpiObject], known: Known, value_of: Callable[[Any], int], is_address: bool = False
) -> None:
    """An attribute that every object of this kind has."""
    in_fortran = known._replace(mpich=known.mpich + 1)  # MPICH has another number for it there
    for each in (in_fortran, known):
        _owners[AttributeKey(value_of=value_of, is_address=is_address).predefine(each)] = kind


_cells: WeakKeyDictionary[Owner, dict[AttributeKey, c_long]] = WeakKeyDictionary()  # that C gets pointers to
_owners: dict[AttributeKey, type[MpiObject]] = {}
for _number, _value in enumerate(
    [
        lambda comm: TAG_UB,
        lambda comm: PROC_NULL,  # the host
        lambda comm: ANY_SOURCE,  # every rank can read and write files
        lambda comm: 1,  # the clock is global
        lambda comm: process.world.size,  # the size of the universe
        lambda comm: last_used_code(),
        lambda comm: 0,  # the number of the application
    ]
):
    built_in(MpiComm, Known(0x64400001 + 2 * _number, "", (0, 1, 2, 3, 6, 5, 4)[_number]), _value)


def _call(key: AttributeKey, callback: Callback, owner: Owner, values: list[int], *results: Any) -> None:
    given = [c_long(value) for value in (callback.handle_of(owner), key.handle, *values)]
    what = f"an attribute's {'copy' if results else 'delete'} callback"
    call_back(callback, what, given, results)


def copy_attributes(old: Owner, new: Owner) -> None:
    for key, value in list(old.attributes.items()):
        copied, keep = c_long(), c_int()
        if key.copy.address:
            _call(key, key.copy, old, [key.state, value], copied, keep)
        if keep:
            _keep_value(new, key, copied.value)


def delete_attributes(owner: Owner) -> None:
    for key in reversed(list(owner.attributes)):
        _delete(owner, key)


def _delete(owner: Owner, key: AttributeKey) -> None:
    require(not key.predefined, ErrorClass.KEYVAL, "a predefined attribute cannot be changed")
    if key in owner.attributes and key.delete.address:
        _call(key, key.delete, owner, [owner.attributes[key], key.state])
    if owner.attributes.pop(key, None) is not None:
        key.release()


def _set(owner: Owner, key: AttributeKey, value: int) -> None:
    _delete(owner, key)
    _keep_value(owner, key, value)


def _keep_value(owner: Owner, key: AttributeKey, value: int) -> None:
    """A key that the program frees lasts as long as any attribute has it."""
    owner.attributes[key] = value
    key.give()


def _get_in_fortran(owner: Owner, key: AttributeKey) -> tuple[int, bool]:
    if key.value_of and isinstance(owner, _owners[key]):
        return key.value_of(owner), True
    return owner.attributes.get(key, 0), key in owner.attributes


def _get(owner: Owner, key: AttributeKey, place: Any) -> bool:
    value, found = _get_in_fortran(owner, key)
    if found and key.value_of and not key.is_address:
        cell = _cells.setdefault(owner, {}).setdefault(key, c_long())
        cell.value, value = value, addressof(cell)
    if found:  # programs count on their variable staying as it is otherwise
        c_long.from_address(place).value = value
    return found


def _create_key(copy: Callback, delete: Callback, handle: Handles[AttributeKey], state: int) -> None:
    handle[0] = AttributeKey(copy, delete, state).give()


def _free_key(handle: Handles[AttributeKey]) -> None:
    key = AttributeKey.to_free(handle[0])
    handle[0] = key.null if key.is_freed else key.release()  # libraries free it again in their callbacks
    key.is_freed = True


def _set_name(owner: Owner, name: str) -> None:
    owner.name = shortened(name, MAX_OBJECT_NAME)


def _offer(names: list[str], owner: dict[str, Any], number: Any) -> None:
    create, free, put, get, delete = names
    keyed = owner | {"key": AttributeKey}
    callbacks = {"copy": Callback, "delete": Callback, "handle": Handles[AttributeKey], "state": number}
    FUNCTIONS[create] = partial(MpiFunction, _create_key, callbacks)
    FUNCTIONS[free] = partial(MpiFunction.of, _free_key)
    FUNCTIONS[put] = partial(MpiFunction, _set, keyed | {"value": number})
    FUNCTIONS[get] = partial(MpiFunction, _get, keyed | {"place": Ignored}, bool)
    IN_FORTRAN[get] = partial(MpiFunction, _get_in_fortran, keyed, tuple[number, bool])
    FUNCTIONS[delete] = partial(MpiFunction, _delete, keyed)


def offer_caching(prefix: str, parameter: str, kind: type[MpiObject]) -> None:
    """The same functions for each kind: MPI_Comm_set_attr, MPI_Type_set_attr and so on."""
    ends = ("create_keyval", "free_keyval", "set_attr", "get_attr", "delete_attr")
    _offer([f"MPI_{prefix}_{end}" for end in ends], {parameter: kind}, Long)
    null_name = f"MPI_{'DATATYPE' if kind is Datatype else prefix.upper()}_NULL"
    FUNCTIONS[f"MPI_{prefix}_set_name"] = partial(
        MpiFunction, _set_name, {parameter: kind, "name": str}, NoneType
    )
    FUNCTIONS[f"MPI_{prefix}_get_name"] = partial(
        MpiFunction, lambda owner: owner.name if owner else null_name, {parameter: kind | None}, Text
    )
    # MPICH's mpi_f08 calls these
    FUNCTIONS[f"MPII_{prefix}_get_attr"] = IN_FORTRAN[f"MPI_{prefix}_get_attr"]
    FUNCTIONS[f"MPII_{prefix}_set_attr"] = FUNCTIONS[f"MPI_{prefix}_set_attr"]


offer_caching("Comm", "comm", MpiComm)
offer_caching("Type", "datatype", Datatype)
_offer(
    ["MPI_Keyval_create", "MPI_Keyval_free", "MPI_Attr_put", "MPI_Attr_get", "MPI_Attr_delete"],
    {"comm": MpiComm},
    OldLong,
)


@named("MPII_Keyval_set_proxy")
def _set_language(key: AttributeKey) -> None:
    """MPICH's mpi_f08 says so that the callbacks are Fortran's. It has passed the state by its address."""
    key.state = c_long.from_address(key.state).value
    key.copy, key.delete = Callback(key.copy.address, True), Callback(key.delete.address, True)
