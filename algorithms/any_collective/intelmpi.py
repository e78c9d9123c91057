"""Intel MPI: what that library would run, as far as its manual tells.

It is derived from MPICH, and its tuned tables are not published. Its manual lists MPICH's algorithms and
"topology aware" ones. Where it turns from one to another is assumed.
"""

from __future__ import annotations

from emu.algorithms.libraries import mpich
from emu.algorithms.libraries import node_aware as compositions
from emu.algorithms.libraries.library import Call, Library
from emu.search.context import Choice, Context
from emu.search.parameters import flag

_SHORT_SUM = 2048  # bytes, as in the MPICH that it comes from: Thakur, Rabenseifner and Gropp, 2005
_LARGEST_NODE_AWARE = 524288


def _rule(call: Call) -> str:
    if call.collective == "allreduce" and call.size <= _SHORT_SUM:
        return "recursive_doubling"
    return mpich.rule(call)


def _is_node_aware(call: Call) -> bool:
    return call.collective == "broadcast" or call.size <= _LARGEST_NODE_AWARE


INTEL_MPI = Library(mpich.ALGORITHMS, _rule)


def choose(
    context: Context,
    *,
    algorithm: str | None = None,
    node_aware: bool | str | None = None,
    in_place: bool = False,
) -> Choice:
    """The parameters and the names of the algorithms are those of `mpich`."""
    if flag("in_place", in_place) and context.goal.collective.transposes:
        algorithm = "pairwise_sendrecv_replace"
    return compositions.choose(context, INTEL_MPI, _is_node_aware, algorithm, node_aware)


def suits(context: Context) -> bool:
    """Elsewhere, its best algorithms compete under their own names."""
    return context.network.library == "intelmpi"
