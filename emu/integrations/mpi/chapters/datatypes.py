"""Making derived datatypes, and asking about them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from emu.integrations.mpi import process
from emu.integrations.mpi.abi import either
from emu.integrations.mpi.chapters.attributes import copy_attributes, delete_attributes
from emu.integrations.mpi.constants import Combiner, ErrorClass
from emu.integrations.mpi.datatype import Construction, Datatype, joined, placed, resized
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.predefined import PREDEFINED
from emu.integrations.mpi.signatures import (
    Address,
    Count,
    Counts,
    Handles,
    Ints,
    Long,
    Longs,
    function,
    named,
)

_ORDER_C, _ORDER_FORTRAN = either((56, 57), (0, 1))
_BLOCK, _CYCLIC, _NOT_DISTRIBUTED, _DEFAULT_BLOCK = either((121, 122, 123, -49767), (0, 1, 2, -1))
_TYPE_CLASSES = {either(1, 2): "REAL", either(2, 1): "INTEGER", 3: "COMPLEX"}


def _made(
    new: Datatype, combiner: Combiner, integers: Sequence[int], addresses: Sequence[int], *old: Datatype
) -> Datatype:
    new.construction = Construction(combiner, integers, addresses, old)
    return new


def _counted(count: int) -> int:
    require(count >= 0, ErrorClass.COUNT, f"the count is {count}")
    return count


def _in_bytes(items: ArrayLike, old: Datatype) -> np.ndarray:
    return np.asarray(items, np.int64) * old.extent


@function
def type_contiguous(count: Count, old: Datatype) -> Datatype:
    return _made(placed(old, 0, _counted(count)), Combiner.CONTIGUOUS, [count], [], old)


@function
def type_vector(count: Count, length: Count, stride: Count, old: Datatype) -> Datatype:
    new = placed(old, np.arange(_counted(count)) * stride * old.extent, length)
    return _made(new, Combiner.VECTOR, [count, length, stride], [], old)


@function
def type_create_hvector(count: Count, length: Count, stride: Long, old: Datatype) -> Datatype:
    new = placed(old, np.arange(_counted(count)) * stride, length)
    return _made(new, Combiner.HVECTOR, [count, length], [stride], old)


@function
def type_indexed(count: Count, lengths: Counts, starts: Counts, old: Datatype) -> Datatype:
    new = placed(old, _in_bytes(starts[:count], old), lengths[:count])
    return _made(new, Combiner.INDEXED, [count, *lengths[:count], *starts[:count]], [], old)


@function
def type_create_hindexed(count: Count, lengths: Counts, starts: Longs, old: Datatype) -> Datatype:
    new = placed(old, starts[:count], lengths[:count])
    return _made(new, Combiner.HINDEXED, [count, *lengths[:count]], starts[:count], old)


@function
def type_create_indexed_block(count: Count, length: Count, starts: Counts, old: Datatype) -> Datatype:
    new = placed(old, _in_bytes(starts[:count], old), length)
    return _made(new, Combiner.INDEXED_BLOCK, [count, length, *starts[:count]], [], old)


@function
def type_create_hindexed_block(count: Count, length: Count, starts: Longs, old: Datatype) -> Datatype:
    return _made(
        placed(old, starts[:count], length), Combiner.HINDEXED_BLOCK, [count, length], starts[:count], old
    )


@function
def type_create_struct(count: Count, lengths: Counts, starts: Longs, handles: Handles[Datatype]) -> Datatype:
    old = [Datatype.of(handle) for handle in handles[:count]]
    members = list(map(placed, old, starts[:count], lengths[:count]))
    new = joined([each for each, kind in zip(members, old, strict=True) if kind.size or not kind.predefined])
    lowers, uppers = (
        [start for start, kind in zip(starts[:count], old, strict=True) if kind is PREDEFINED[marker]]
        for marker in ("LB", "UB")
    )
    if lowers or uppers:
        lower = min(lowers, default=new.lower)
        new = resized(new, lower, max(uppers, default=new.upper) - lower)
    return _made(new, Combiner.STRUCT, [count, *lengths[:count]], starts[:count], *old)


@function
def type_create_resized(old: Datatype, lower: Long, extent: Long) -> Datatype:
    return _made(resized(old, lower, extent), Combiner.RESIZED, [], [lower, extent], old)


@function
def type_dup(old: Datatype) -> Datatype:
    new = _made(replace(old, parts=[(old, 1)]), Combiner.DUP, [], [], old)
    new.committed = old.committed
    copy_attributes(old, new)
    return new


def _part_of_array(old: Datatype, axes: Sequence[tuple[int, ArrayLike, ArrayLike]], order: int) -> Datatype:
    """Each axis is given as its size, and the starts and lengths of the blocks that are taken from it."""
    require(order in (_ORDER_C, _ORDER_FORTRAN), ErrorClass.ARG, "the order is neither C's nor Fortran's")
    require(axes, ErrorClass.ARG, "the array has no dimensions")
    for size, starts, lengths in reversed(axes) if order == _ORDER_C else axes:
        old = resized(placed(old, _in_bytes(starts, old), lengths), 0, size * old.extent)
    return old


@function
def type_create_subarray(
    count: int, sizes: Counts, lengths: Counts, starts: Counts, order: int, old: Datatype
) -> Datatype:
    axes = list(zip(sizes[:count], starts[:count], lengths[:count], strict=True))
    for size, start, length in axes:
        require(
            0 <= start <= size - length, ErrorClass.ARG, f"{length} items from {start} do not fit in {size}"
        )
    integers = [count, *sizes[:count], *lengths[:count], *starts[:count], order]
    return _made(_part_of_array(old, axes, order), Combiner.SUBARRAY, integers, [], old)


@function
def type_create_darray(
    ranks: int,
    rank: int,
    count: int,
    sizes: Counts,
    ways: Ints,
    blocks: Ints,
    grid: Ints,
    order: int,
    old: Datatype,
) -> Datatype:
    shape = grid[:count]
    fits = min(shape, default=0) > 0 and prod(shape) == ranks and 0 <= rank < ranks
    require(fits, ErrorClass.ARG, f"rank {rank} of {ranks} has no place in a grid of {shape}")
    axes = []
    for axis, at in enumerate(np.unravel_index(rank, shape)):
        size, way, block, parts = sizes[axis], ways[axis], blocks[axis], shape[axis]
        if way == _NOT_DISTRIBUTED or block == _DEFAULT_BLOCK:
            block = 1 if way == _CYCLIC else -(-size // parts)
        covers = way == _CYCLIC or (way in (_BLOCK, _NOT_DISTRIBUTED) and block * parts >= size)
        require(block > 0 and covers, ErrorClass.ARG, f"dimension {axis} cannot be distributed in that way")
        starts = np.arange(at * block, size, parts * block)
        axes.append((size, starts, np.minimum(block, size - starts)))
    integers = [ranks, rank, count, *sizes[:count], *ways[:count], *blocks[:count], *shape, order]
    return _made(_part_of_array(old, axes, order), Combiner.DARRAY, integers, [], old)


@function
def type_commit(handle: Handles[Datatype]) -> None:
    Datatype.of(handle[0]).committed = True


@function
def type_free(handle: Handles[Datatype]) -> None:
    if (datatype := Datatype.to_free(handle[0])).references == 1:
        delete_attributes(datatype)
    handle[0] = datatype.release()
    process.forget_answers()


@function
def type_size(datatype: Datatype) -> Count:
    return datatype.size


@function
def type_size_x(datatype: Datatype) -> Long:
    return datatype.size


@function
def type_get_extent_x(datatype: Datatype) -> tuple[Long, Long]:
    return datatype.lower, datatype.extent


@function
def type_get_extent(datatype: Datatype) -> tuple[Long, Long]:
    return type_get_extent_x(datatype)


@function
def type_get_true_extent_x(datatype: Datatype) -> tuple[Long, Long]:
    return datatype.true_lower, datatype.true_upper - datatype.true_lower


@function
def type_get_true_extent(datatype: Datatype) -> tuple[Long, Long]:
    return type_get_true_extent_x(datatype)


@function
def type_match_size(type_class: int, size: int) -> Datatype:
    if not (found := PREDEFINED.get(f"{_TYPE_CLASSES.get(type_class)}{size}")):
        raise MpiError(ErrorClass.ARG, f"that class has no datatype of {size} bytes")
    return found


@function
def get_address(location: Address) -> Address:
    return location


@named("MPI_Aint_add", gives_value=True)
def _add(address: Long, distance: Long) -> Long:
    return address + distance


@named("MPI_Aint_diff", gives_value=True)
def _subtract(address: Long, other: Long) -> Long:
    return address - other
