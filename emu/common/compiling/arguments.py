"""How a compiled loop takes its arguments, and which of them need code of their own."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np


def pack(argument: Any) -> Any:
    """Arrays become bytes in Numba's layout, with no owners: the caller keeps the arrays alive."""
    if isinstance(argument, tuple):
        return b"".join(map(pack, argument))
    if not isinstance(argument, np.ndarray):
        return argument
    words = (0, 0, argument.size, argument.itemsize, argument.ctypes.data, *argument.shape, *argument.strides)
    return np.array(words, np.intp).tobytes()


def are_tables(argument: Any) -> bool:
    """A named tuple with `are_tables` makes promises, for much faster code. Its arrays are contiguous,
    keep their widths and do not overlap, and the loop reaches only single cells, counted from the start."""
    return getattr(argument, "are_tables", False)


def kind_of(argument: Any) -> Hashable:
    if are_tables(argument):
        return tuple((kind_of(table), table.shape[1:]) for table in argument)
    if isinstance(argument, tuple):
        return tuple(map(kind_of, argument))
    if isinstance(argument, np.ndarray):
        order = "C" if argument.flags.c_contiguous else "F" if argument.flags.f_contiguous else "any"
        return argument.dtype.str, argument.ndim, order
    return np.dtype(type(argument)).name
