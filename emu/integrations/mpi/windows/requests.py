"""What an origin sends to a target: a header of 28 bytes, the layout of scattered bytes, and any data."""

from __future__ import annotations

import zlib
from enum import IntEnum
from functools import lru_cache
from struct import Struct
from typing import NamedTuple

import numpy as np

from emu.integrations.mpi.buffers import TypedBuffer
from emu.integrations.mpi.datatype import Datatype, placed
from emu.integrations.mpi.operation import OPERATIONS, MpiOperation
from emu.integrations.mpi.predefined import BYTE, PREDEFINED

_HEADER = Struct("=6sBBBxHqq")
_BASIC = list(PREDEFINED.values())
NO_REPLY, NO_BYTES = 0, np.empty(0, np.uint8)


class Action(IntEnum):
    PUT = 0
    GET = 1
    ACCUMULATE = 2  # with a reply, it also fetches what was there
    SWAP = 3
    FLUSH = 4
    LOCK_SHARED = 5
    LOCK_ALONE = 6
    UNLOCK = 7


class Access(NamedTuple):
    """What an origin does to a target's memory."""

    action: Action
    place: TypedBuffer = TypedBuffer(0, 0, BYTE)
    basic: Datatype = BYTE  # the numbers that an accumulation works on
    op: MpiOperation = OPERATIONS["replace"]


def encoded(window_key: bytes, reply_tag: int, access: Access, data: np.ndarray) -> np.ndarray:
    place = access.place
    address, layout = place.address + place.datatype.true_lower, b""
    if place.nbytes and not place.datatype.dense:
        address, layout = place.address, _layout(place.datatype, place.count)
    op, basic = list(OPERATIONS.values()).index(access.op), _BASIC.index(access.basic)
    length = -len(layout) or place.nbytes
    header = _HEADER.pack(window_key, access.action, op, basic, reply_tag, address, length)
    return np.concatenate([np.frombuffer(header + layout, np.uint8), data])


def decoded(message: np.ndarray) -> tuple[bytes, int, Access, np.ndarray]:
    window_key, action, op, basic, reply_tag, address, length = _HEADER.unpack_from(message.data)
    data, place = message[_HEADER.size :], TypedBuffer(address, length, BYTE)
    if length < 0:
        data, place = data[-length:], TypedBuffer(address, 1, _laid_out(data[:-length].tobytes()))
    return (
        window_key,
        reply_tag,
        Access(Action(action), place, _BASIC[basic], [*OPERATIONS.values()][op]),
        data,
    )


@lru_cache(maxsize=64)
def _layout(datatype: Datatype, count: int) -> bytes:
    """Compressed, so that a regular one takes few bytes, as a real library's description of it does."""
    whole = placed(datatype, 0, count)
    return zlib.compress(np.concatenate([np.diff(whole.offsets, prepend=0), whole.lengths]).tobytes())


@lru_cache(maxsize=64)
def _laid_out(layout: bytes) -> Datatype:
    steps, lengths = np.frombuffer(zlib.decompress(layout), np.int64).reshape(2, -1)
    return Datatype(steps.cumsum(), lengths, 0, 0)
