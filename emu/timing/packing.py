"""Hands a named tuple of arrays to compiled code as one block of bytes. Importing this loads Numba.

Numba would otherwise take each array apart at each call, which takes longer than a small call's events.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import typeof, types
from numba.extending import NativeValue, models, register_model, unbox


class Packed(types.NamedTuple):
    """Compiled code sees the tuple, and its caller passes what `pack` made of it."""


register_model(Packed)(models.TupleModel)


@unbox(Packed)
def _unbox(kind: Packed, packed: Any, c: Any) -> NativeValue:
    address = c.builder.bitcast(c.pyapi.bytes_as_string(packed), c.context.get_value_type(kind).as_pointer())
    return NativeValue(c.builder.load(address))


def type_of(arrays: Any) -> Packed:
    return Packed([typeof(array) for array in arrays], type(arrays))


def pack(arrays: Any) -> bytes:
    """In the layout of Numba's arrays, with no owners: the caller keeps the arrays alive."""
    words: list[int] = []
    for array in arrays:
        words += [0, 0, array.size, array.itemsize, array.ctypes.data, *array.shape, *array.strides]
    return np.array(words, np.intp).tobytes()
