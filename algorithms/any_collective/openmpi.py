"""Open MPI: what the fixed rules of that library would run for this size and these ranks."""

from __future__ import annotations

import inspect
from functools import partial

from emu.algorithms.libraries.library import Call
from emu.algorithms.libraries.openmpi import OPEN_MPI, fixed_rule
from emu.common.names import plain
from emu.errors import ScenarioError
from emu.search.context import Choice, Context
from emu.search.parameters import elements, flag

_PIPELINES, _STEADY_AFTER = ("pipeline", "binary_tree", "binary", "in_order_binary"), 8  # segments


def choose(
    context: Context,
    *,
    algorithm: str | None = None,
    segment_size: int | str | None = None,
    in_place: bool = False,
    block: bool = False,
) -> Choice:
    """`algorithm` forces one of Open MPI's, or `han`. `block` asks for MPI_Reduce_scatter_block's rules."""
    call, layout, warnings = Call.of(context), context.layout, []
    if flag("in_place", in_place) and call.collective == "all_to_all":
        algorithm = "pairwise"
    if flag("block", block) and algorithm is None and call.collective == "reduce_scatter":
        algorithm = fixed_rule(call, "reduce_scatter_block")
    if plain(str(algorithm)) == "han" and (obstacle := _against_han(context)):
        warnings.append(f"Open MPI does not use han {obstacle}, so its fixed rules chose.")
        algorithm = None
    choice = OPEN_MPI.choose(call, layout, algorithm)
    choice.warnings = warnings
    if segment_size is not None:
        if "segment" not in inspect.signature(choice.write).parameters:
            raise ScenarioError(f"{choice.parameters['algorithm']} has no segments here, so no segment_size")
        segment = elements("segment_size", segment_size, context)
        choice.write = partial(choice.write, segment=segment)
        choice.parameters["segment_size"] = segment * call.item_bytes
        choice.symmetry = None
        if choice.parameters["algorithm"] in _PIPELINES:
            choice.settled = _STEADY_AFTER
    elif choice.parameters["algorithm"] == "han" and not context.goal.collective.has_blocks:
        choice.settled = _STEADY_AFTER + layout.nodes
    return choice


def _against_han(context: Context) -> str:
    layout, goal = context.layout, context.goal
    if "han" not in OPEN_MPI.algorithms[goal.collective.name] or goal.counts is not None:
        return "for this call"
    if not 1 < layout.nodes < layout.ranks:
        return "without several nodes and several ranks in a node"
    if len(set(layout.sizes)) > 1 and goal.collective.name not in ("allreduce", "barrier"):
        return "where the nodes differ in their ranks"
    return ""


def suits(context: Context) -> bool:
    """Elsewhere, its best algorithms compete under their own names."""
    return context.network.library == "openmpi"
