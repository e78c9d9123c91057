"""What a call states about its bytes, as its partners must too: MPI's types, and the tags that NCCL lacks."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

ANY_BYTES, CHARACTERS = "bytes", "char"
_MOST_COMPARED = 1024  # runs


class Run(NamedTuple):
    """Some numbers of one type, side by side."""

    name: str  # numpy's, or ANY_BYTES or CHARACTERS
    itemsize: int
    nbytes: int


Signature = tuple[Run, ...]  # a buffer repeats it


class Tag(NamedTuple):
    number: int
    is_batched: bool


class Clash(NamedTuple):
    one: str
    other: str
    is_harmful: bool


def is_batched(terms: object) -> bool:
    return isinstance(terms, Tag) and terms.is_batched


@lru_cache(maxsize=1024)
def clash(one: Signature, other: Signature, nbytes: int) -> Clash | None:
    """The worst place among the first bytes at which the two have different types."""
    found, runs, done = None, [one, other], 0
    at, ends = [0, 0], [one[0].nbytes, other[0].nbytes]
    for _ in range(_MOST_COMPARED):
        if done >= nbytes:
            break
        first, second = one[at[0]], other[at[1]]
        if first.name != second.name and ANY_BYTES not in (first.name, second.name):
            found = Clash(first.name, second.name, not _keep_their_values(first, second))
            if found.is_harmful:
                break
        done = min(ends)
        for side in (side for side in (0, 1) if ends[side] == done):
            at[side] = (at[side] + 1) % len(runs[side])
            ends[side] += runs[side][at[side]].nbytes
    return found


def _keep_their_values(one: Run, other: Run) -> bool:
    """Programs use characters for raw bytes, and are careless of an integer's sign."""
    if CHARACTERS in (one.name, other.name):
        return True
    return one.itemsize == other.itemsize and all(
        "int" in run.name or run.name == "bool" for run in (one, other)
    )
