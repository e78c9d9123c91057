"""What a schedule computes, as a graph of numbered values. The checker fills it in."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Values:
    """Values 0 to ranks - 1 are the inputs; each later one is combine(left, right), on whichever rank."""

    ranks: int
    left: list[int]  # by value; -1 for inputs, otherwise left < right < value
    right: list[int]
    complete: list[bool]  # by value: it holds every input
    crossings: dict[int, list[tuple[int, int]]]  # by value: sorted, disjoint ranges rounded for the wire
    outputs: list[list[tuple[int, int, int]]]  # by rank: (start, stop, value), covering the tensor
    cuts: list[int]  # from 0 to the count; nothing changes between neighbours
