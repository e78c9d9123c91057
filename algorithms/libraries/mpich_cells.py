"""MPICH's reduction and broadcast inside a node, which pass the vector through cells of shared memory."""

from __future__ import annotations

from functools import partial

from emu.algorithms.libraries import trees
from emu.algorithms.libraries.library import Calls, Library, Method
from emu.schedule.group import Group
from emu.schedule.recording import Writer
from emu.schedule.views import View

_CELL_BYTES, _FAN_IN = 8192, 4


def reduce(node: Group, data: View, root: int, *, calls: Calls) -> None:
    trees.up(node, data, root, shape=_four_children, segment=_CELL_BYTES // calls.item_bytes)


def broadcast(node: Group, data: View, root: int, *, calls: Calls) -> None:
    """The root fills a cell, and all others copy from it.

    Up to 64 of them watch one flag. Here its news spreads down a tree, as a line does from cache to cache.
    """
    (parent, children), cells = trees.place_in(node, _four_children, root), node.shared("cells", len(data))
    for piece in node.chunks(data, _CELL_BYTES // calls.item_bytes):
        cell = cells[piece.start - data.start :][: len(piece)]
        if parent is None:
            node.copy(cell, piece)
        else:
            node.wait(parent, "cell")
        for child in children:
            node.signal(child, "cell")
        if parent is not None:
            node.copy(piece, cell)


def _four_children(at: int, size: int) -> trees.Place:
    first = at * _FAN_IN + 1
    return trees.Place((at - 1) // _FAN_IN if at else None, list(range(first, min(first + _FAN_IN, size))))


# In a barrier the ranks only report here, and a broadcast then releases them.
_INSIDE: dict[str, Writer] = {"reduce": reduce, "broadcast": broadcast, "barrier": partial(reduce, root=0)}
CELLS = Library({name: {"cells": Method(write)} for name, write in _INSIDE.items()}, lambda call: "cells")
