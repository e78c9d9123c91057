"""Gloo: what PyTorch's backend for CPUs runs, which is one algorithm for each collective at every size.

Its rings keep two segments under way, so they are written as two rings of half blocks.
"""

from __future__ import annotations

from functools import partial

from emu.algorithms.all_gather.ring import ring as all_gather_ring
from emu.algorithms.allreduce.ring import ring
from emu.algorithms.gather.direct import direct as gather
from emu.algorithms.libraries import methods, trees
from emu.algorithms.libraries.library import Call, Library, Method, round_a_ring
from emu.schedule import phases
from emu.schedule.group import Group
from emu.schedule.views import Blocks, View
from emu.search.context import Choice, Context

_UNDER_WAY = 2


def allreduce(group: Group, data: View) -> None:
    for half in data.split(_UNDER_WAY):
        ring(group.lane(), half)


def reduce_scatter(group: Group, data: View, blocks: Blocks) -> None:
    """PyTorch sums the whole vector on every rank, and each keeps its block."""
    allreduce(group, data)


def reduce(group: Group, data: View, root: int) -> None:
    blocks, lanes = data.split(group.size), [group.lane() for _ in range(_UNDER_WAY)]
    for number, lane in enumerate(lanes):
        phases.reduce_scatter(lane, blocks.chunk(number, _UNDER_WAY))
    group.join(*lanes)
    gather(group, data, root, blocks)


_in_halves = partial(round_a_ring, chunks=_UNDER_WAY)
_ALGORITHMS = {
    "allreduce": {"ring": Method(allreduce, _in_halves)},
    "all_gather": {"ring": Method(partial(all_gather_ring, chunks=_UNDER_WAY), round_a_ring)},
    "reduce_scatter": {"ring": Method(reduce_scatter, _in_halves)},
    "all_to_all": {"linear": methods.ALL_TO_ALL_AT_ONCE},
    "broadcast": {"binomial": Method(partial(trees.down, shape=trees.binomial))},
    "reduce": {"ring": Method(reduce)},
    "gather": {"linear": methods.GATHER_LINEAR},
    "scatter": {"linear": methods.SCATTER_LINEAR},
    "barrier": {"dissemination": methods.DISSEMINATION},
}
GLOO = Library(_ALGORITHMS, lambda call: next(iter(_ALGORITHMS[call.collective])))


def choose(context: Context, *, algorithm: str | None = None) -> Choice:
    return GLOO.choose(Call.of(context), context.layout, algorithm)


def suits(context: Context) -> bool:
    """Elsewhere, its best algorithms compete under their own names."""
    return context.network.library == "gloo"
