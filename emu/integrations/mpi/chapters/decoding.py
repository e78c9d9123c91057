"""Telling a program how a datatype was made."""

from __future__ import annotations

from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.datatype import Datatype
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.signatures import Handles, Ignored, Ints, Long, Longs, function


@function
def type_get_envelope(datatype: Datatype) -> tuple[int, int, int, int]:
    combiner, integers, addresses, datatypes = datatype.construction
    return len(integers), len(addresses), len(datatypes), combiner


@function
def type_get_contents(
    datatype: Datatype,
    integers_room: int,
    addresses_room: int,
    types_room: int,
    integers: Ints,
    addresses: Longs,
    handles: Handles[Datatype],
) -> None:
    require(not datatype.predefined, ErrorClass.TYPE, "a predefined datatype has no contents")
    made = datatype.construction
    for values, array in (
        (made.integers[:integers_room], integers),
        (made.addresses[:addresses_room], addresses),
    ):
        for n, value in enumerate(values):
            array[n] = value
    for n, old in enumerate(made.datatypes[:types_room]):
        handles[n] = old.give()


@function
def type_get_envelope_c(datatype: Datatype) -> tuple[Long, Long, Long, Long, int]:
    """A type is described as if it had been made without large counts."""
    integers, addresses, datatypes, combiner = type_get_envelope(datatype)
    return integers, addresses, 0, datatypes, combiner


@function
def type_get_contents_c(
    datatype: Datatype,
    integers_room: Long,
    addresses_room: Long,
    counts_room: Long,
    types_room: Long,
    integers: Ints,
    addresses: Longs,
    counts: Ignored,
    handles: Handles[Datatype],
) -> None:
    type_get_contents(datatype, integers_room, addresses_room, types_room, integers, addresses, handles)
