"""The shapes of the libraries' trees, and a vector's way up or down one."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from emu.schedule.group import Group
from emu.schedule.views import View


class Place(NamedTuple):
    parent: int | None
    children: list[int]


# From a rank's distance from the root and the number of ranks, to its neighbours' distances.
Shape = Callable[[int, int], Place]


def star(at: int, size: int) -> Place:
    return Place(0, []) if at else Place(None, list(range(1, size)))


def line(at: int, size: int) -> Place:
    return Place(at - 1 if at else None, list(range(at + 1, min(at + 2, size))))


def binary(at: int, size: int) -> Place:
    """Level by level. A rank's children are one and two widths of its level further on."""
    width = 1 << ((at + 1).bit_length() - 1)
    children = [child for child in (at + width, at + 2 * width) if child < size]
    if not at:
        return Place(None, children)
    half = width // 2
    return Place(half - 1 + (at + 1) % half, children)


def binomial(at: int, size: int) -> Place:
    """A rank's parent is its own number less the highest bit."""
    children = [at + (1 << bit) for bit in range(at.bit_length(), (size - 1 - at).bit_length())]
    return Place(at - (1 << at.bit_length() - 1) if at else None, children)


def knomial(at: int, size: int, radix: int = 4) -> Place:
    """A rank's parent is its own number less the lowest digit. The largest subtrees come first."""
    step, children = 1, list[int]()
    while step < size and at % (step * radix) == 0:
        children[:0] = range(at + step, min(at + step * radix, size), step)
        step *= radix
    return Place(at - at % (step * radix) if at else None, children)


def in_order_binary(at: int, size: int) -> Place:
    """Every subtree is a run of neighbouring ranks, with its first on top."""
    top, stop, parent = 0, size, None
    while True:
        second = stop - (stop - top) // 2
        if top == at:
            return Place(parent, sorted({child for child in (top + 1, second) if child < stop}))
        parent = top
        top, stop = (second, stop) if at >= second else (top + 1, second)


def place_in(group: Group, shape: Shape, root: int) -> Place:
    size = group.size
    parent, children = shape((group.rank - root) % size, size)
    return Place(None if parent is None else (parent + root) % size, [(at + root) % size for at in children])


def send_at_once(group: Group, data: View, targets: list[int]) -> None:
    """Messages to other nodes share the NIC, so none arrives early. In a node, the receivers copy."""
    first = group.rank - group.node.rank if len(targets) > 1 else 0
    local = range(first, first + group.node.size) if len(targets) > 1 else range(group.size)
    lanes = []
    for target in targets:
        if target in local:
            group.send(data, target)
        else:
            lanes.append(group.lane())
            lanes[-1].send(data, target)
    group.join(*lanes)


def down(group: Group, data: View, root: int, *, shape: Shape, segment: int | None = None) -> None:
    """A broadcast, in segments of that many elements."""
    parent, children = place_in(group, shape, root)
    for piece in group.chunks(data, segment) if segment else [data]:
        if parent is not None:
            group.receive(piece, parent)
        send_at_once(group, piece, children)


def up(group: Group, data: View, root: int, *, shape: Shape, segment: int | None = None) -> None:
    """A reduction, in segments of that many elements."""
    parent, children = place_in(group, shape, root)
    for piece in group.chunks(data, segment) if segment else [data]:
        for child in children:
            group.receive_reduce(piece, child)
        if parent is not None:
            group.send(piece, parent)


def follow(lane: Group, follower: Group, tag: Hashable) -> None:
    """Hold one lane of this rank until another has come as far as it is now."""
    lane.signal(lane.rank, tag)
    follower.wait(follower.rank, tag)
