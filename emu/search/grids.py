"""Settles an algorithm that sees the nodes as a torus."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from emu.errors import ScenarioError
from emu.schedule.recording import Writer
from emu.schedule.symmetry import grid
from emu.search.context import Choice, Context
from emu.search.parameters import whole


def on_a_grid(
    between: Writer, lanes: tuple[Writer, int], context: Context, shape: Any, by_parity: bool = False
) -> Choice:
    """`between` runs on one rank of each node, inside `multi_lane`'s `lanes`.

    Off a torus, the nodes form one ring. `by_parity` says that it treats even and odd places differently.
    """
    layout = context.layout
    if shape is None:
        shape = context.network.torus if _is_on_a_torus(context) else [layout.nodes]
    sizes = _checked(shape, layout.nodes)
    outer, pieces = lanes
    symmetry = grid(
        layout, sizes, granule=pieces * 2 * max(1, sum(size > 1 for size in sizes)) * layout.nodes
    )
    if by_parity:
        places = np.unravel_index(np.arange(layout.nodes), sizes, order="F")
        odd = [place % 2 * (size % 2 == 0) for place, size in zip(places, sizes, strict=True)]
        symmetry = symmetry.keeping(np.ravel_multi_index(odd, sizes))
    return Choice(partial(outer, between=partial(between, shape=sizes)), {"shape": sizes}, symmetry=symmetry)


def _is_on_a_torus(context: Context) -> bool:
    return context.network.torus is not None and prod(context.network.torus) == context.layout.nodes


def _checked(shape: Any, nodes: int) -> list[int]:
    if isinstance(shape, str) or not isinstance(shape, Sequence) or not 0 < len(shape) <= 20:
        raise ScenarioError(f"shape must list the size of each dimension, as [{nodes}]; not {shape!r}")
    sizes = [whole("each size in shape", size) for size in shape]
    if prod(sizes) != nodes:
        raise ScenarioError(f"shape {sizes} holds {prod(sizes)} nodes, but the call has {nodes}")
    return sizes
