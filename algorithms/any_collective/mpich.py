"""MPICH: what that library would run for this size and these ranks."""

from __future__ import annotations

from emu.algorithms.libraries import cray_mpich
from emu.algorithms.libraries import node_aware as compositions
from emu.algorithms.libraries.mpich import MPICH, is_node_aware
from emu.algorithms.libraries.mpich_cells import CELLS
from emu.search.context import Choice, Context
from emu.search.parameters import flag


def choose(
    context: Context,
    *,
    algorithm: str | None = None,
    node_aware: bool | str | None = None,
    cells: bool = False,
    in_place: bool = False,
) -> Choice:
    """`algorithm` forces one of MPICH's. `node_aware` is true, false, or the largest size that is."""
    if flag("in_place", in_place) and context.goal.collective.transposes:
        algorithm = "pairwise_sendrecv_replace"
    library, usually = MPICH, is_node_aware
    if context.network.transport in cray_mpich.TRANSPORTS:
        library, usually = cray_mpich.CRAY_MPICH, cray_mpich.is_node_aware
    inside = CELLS if flag("cells", cells) else None
    choice = compositions.choose(context, library, usually, algorithm, node_aware, inside)
    if cells:
        choice.parameters["cells"] = True
    return choice


def suits(context: Context) -> bool:
    """On more ranks, the rings inside its nodes would spend a search's budget on what seldom wins."""
    return context.layout.ranks <= 256 and context.network.library in ("none", "mpich")
