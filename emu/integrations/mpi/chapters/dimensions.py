"""MPI_Dims_create. The libraries choose different grids, and a program's traffic follows from its grid."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from math import isqrt, prod

from emu.integrations.mpi.abi import either
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.signatures import Ints, function


@lru_cache(maxsize=1024)
def _divisors(number: int) -> list[int]:
    small = [n for n in range(1, isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def _grids(number: int, count: int, shortest: int, longest: int) -> Iterator[list[int]]:
    """Each way to write `number` as `count` sides that do not grow, and lie between these lengths."""
    if not count:
        yield []
        return
    for first in _divisors(number):
        if shortest <= first <= longest and first * shortest ** (count - 1) <= number <= first**count:
            yield from ([first, *rest] for rest in _grids(number // first, count - 1, shortest, first))


def grid_of_mpich(number: int, count: int) -> list[int]:
    """The longest side and the shortest are as close as can be; then the short sides are longest."""
    best = next(_grids(number, count, 1, number))  # its longest side is as short as can be
    for shortest in (side for side in _divisors(number) if side >= best[-1] and side**count <= number):
        rivals = _grids(number, count, shortest, shortest + best[0] - best[-1])
        best = min([best, *rivals], key=lambda grid: (grid[0] - grid[-1], [-side for side in grid[::-1]]))
    return best


def grid_of_open_mpi(number: int, count: int) -> list[int]:
    """Each prime factor, from the largest down, goes to the side that is shortest so far."""
    primes, grid = [], [1] * count
    while number > 1:
        primes.append(_divisors(number)[1])
        number //= primes[-1]
    for prime in reversed(primes):
        grid[grid.index(min(grid))] *= prime
    return sorted(grid, reverse=True)


@function
def dims_create(ranks: int, count: int, dims: Ints) -> None:
    given = dims[:count]
    free, fixed = [axis for axis, size in enumerate(given) if not size], prod(filter(None, given))
    fits = ranks > 0 and min(given, default=0) >= 0 and ranks % fixed == 0 and (free or ranks == fixed)
    require(fits, ErrorClass.DIMS, f"{ranks} ranks do not fit the dimensions {given}")
    if free:
        grid = either(grid_of_mpich, grid_of_open_mpi)(ranks // fixed, len(free))
        for axis, size in zip(free, grid, strict=True):
            dims[axis] = size
