"""Open MPI's algorithms by their own names, its fixed rules, and what runs where an algorithm cannot."""

from __future__ import annotations

import tomllib
from functools import cache, partial
from pathlib import Path

from emu.algorithms.allreduce.rabenseifner import rabenseifner
from emu.algorithms.allreduce.ring import ring
from emu.algorithms.libraries import methods, trees
from emu.algorithms.libraries import openmpi_han as han
from emu.algorithms.libraries import openmpi_schedules as own
from emu.algorithms.libraries.library import Call, Library, Method, round_a_ring
from emu.algorithms.reduce_scatter.ring import ring as reduce_scatter_ring
from emu.schedule.symmetry import xors_after_fold


def _down(shape: trees.Shape) -> Method:
    return Method(partial(trees.down, shape=shape))


def _up(shape: trees.Shape) -> Method:
    return Method(partial(trees.up, shape=shape))


_THROUGH_A_STAR = Method(partial(own.through_rank_0, shape=trees.star))
ALGORITHMS = {
    "allreduce": {
        "basic_linear": _THROUGH_A_STAR,
        "nonoverlapping": Method(own.reduce_and_broadcast),
        "recursive_doubling": methods.ALLREDUCE_DOUBLING,
        "ring": Method(ring, round_a_ring),
        "segmented_ring": Method(own.segmented_ring, round_a_ring),
        "rabenseifner": Method(partial(rabenseifner, fold="openmpi"), partial(xors_after_fold, halves=True)),
        "han": Method(han.allreduce),
    },
    "all_gather": {
        "linear": Method(own.gather_and_broadcast),
        "bruck": methods.ALL_GATHER_BRUCK,
        "recursive_doubling": methods.ALL_GATHER_DOUBLING,
        "ring": methods.ALL_GATHER_RING,
        "neighbor": Method(own.neighbor_exchange, own.neighbor_symmetry),
        "two_proc": methods.ALL_GATHER_RING,
        "han": Method(han.all_gather),
    },
    "reduce_scatter": {
        "non_overlapping": Method(own.reduce_and_send),
        "basic_linear": Method(own.reduce_and_scatter),
        "recursive_doubling": Method(own.double_and_keep, xors_after_fold),
        "recursive_halving": methods.REDUCE_SCATTER_HALVING,
        "ring": Method(reduce_scatter_ring, round_a_ring),
        "butterfly": Method(own.butterfly),
    },
    "all_to_all": {
        "linear": methods.ALL_TO_ALL_AT_ONCE,
        "pairwise": methods.ALL_TO_ALL_IN_TURN,
        "modified_bruck": methods.ALL_TO_ALL_BRUCK,
        "linear_sync": methods.ALL_TO_ALL_AT_ONCE,  # by default, it has no limit on its requests
        "two_proc": methods.ALL_TO_ALL_IN_TURN,
    },
    "broadcast": {
        "basic_linear": _down(trees.star),
        "chain": _down(trees.line),  # the fixed rules ask for a single chain
        "pipeline": _down(trees.line),
        "split_binary_tree": Method(own.split_binary_tree),
        "binary_tree": _down(trees.binary),
        "binomial": _down(trees.binomial),
        "knomial": _down(trees.knomial),
        "scatter_allgather": methods.BROADCAST_BY_DOUBLING,
        "scatter_allgather_ring": methods.BROADCAST_BY_RING,
        "han": Method(han.broadcast),
    },
    "reduce": {
        "linear": _up(trees.star),
        "chain": _up(trees.line),
        "pipeline": _up(trees.line),
        "binary": _up(trees.binary),
        "binomial": methods.REDUCE_BINOMIAL,
        "in_order_binary": Method(own.reduce_in_order),
        "rabenseifner": methods.REDUCE_RABENSEIFNER,
        "han": Method(han.reduce),
    },
    "gather": {
        "basic_linear": methods.GATHER_LINEAR,
        "binomial": methods.GATHER_BINOMIAL,
        "linear_sync": Method(own.gather_in_turn),
        "han": Method(han.gather),
    },
    "scatter": {
        "basic_linear": methods.SCATTER_LINEAR,
        "binomial": methods.SCATTER_BINOMIAL,
        "linear_nb": methods.SCATTER_LINEAR,
        "han": Method(han.scatter),
    },
    "barrier": {
        "linear": _THROUGH_A_STAR,
        "recursive_doubling": methods.ALLREDUCE_DOUBLING,
        "bruck": methods.DISSEMINATION,
        "tree": Method(partial(own.through_rank_0, shape=partial(trees.knomial, radix=2))),
        "han": Method(han.barrier),
    },
}
_FUNCTIONS = {"all_gather": "allgather", "all_to_all": "alltoall", "broadcast": "bcast"}
_BY_THE_BLOCK = ("allgather", "allgatherv", "alltoall", "gather", "scatter", "reduce_scatter_block")


def function_of(call: Call) -> str:
    """Open MPI's name for the call."""
    name = _FUNCTIONS.get(call.collective, call.collective)
    return f"{name}v" if call.uneven and name != "reduce_scatter" else name


def fixed_rule(call: Call, function: str | None = None) -> str:
    function = function or function_of(call)
    if function in ("gatherv", "scatterv"):
        return "basic_linear"
    rows = _fixed_rules()[function]
    row = rows[max((ranks for ranks in rows if int(ranks) <= call.ranks), key=int, default="2")]
    size = call.block if function in _BY_THE_BLOCK else call.size
    return next(name for least, name in reversed(row) if size >= least)


@cache
def _fixed_rules() -> dict[str, dict[str, list[tuple[int, str]]]]:
    return tomllib.loads(Path(__file__).with_name("openmpi_rules.toml").read_text(encoding="utf-8"))


def _instead(call: Call, name: str) -> str:
    match call.collective, name:
        case "allreduce", "ring" | "segmented_ring" if call.count < call.ranks:
            return "recursive_doubling"
        case "allreduce", "rabenseifner" if call.count < call.power:
            return "basic_linear"
        case "reduce", "rabenseifner" if call.count < call.power:
            return "linear"
        case "all_gather", "recursive_doubling" if call.ranks != call.power:
            return "bruck"
        case "all_gather", "neighbor" if call.ranks % 2:
            return "ring"
        case "broadcast", "scatter_allgather" | "scatter_allgather_ring" if call.count < call.ranks:
            return "basic_linear"
        case "broadcast", "split_binary_tree" if call.count < 2:
            return "chain"
    return name


OPEN_MPI = Library(ALGORITHMS, fixed_rule, _instead)
