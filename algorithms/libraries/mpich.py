"""MPICH's algorithms by their own names, and its rules for choosing among them.

The thresholds are those of maint/tuning/coll/mpir/generic.json and ch4/generic.json in MPICH's source.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from emu.algorithms.allreduce.rabenseifner import rabenseifner
from emu.algorithms.broadcast.binomial_tree import binomial_tree
from emu.algorithms.libraries import methods
from emu.algorithms.libraries.library import Call, Library, Method, round_a_ring
from emu.schedule import phases
from emu.schedule.group import Group
from emu.schedule.layout import Layout
from emu.schedule.symmetry import Symmetry, xors, xors_after_fold
from emu.schedule.views import Blocks, View

_AT_ONCE = 32  # the messages that the scattered all-to-all keeps under way


def pairwise_reduce_scatter(group: Group, data: View, blocks: Blocks) -> None:
    """Step s sends rank + s its block, and adds what rank - s sends."""
    peers = phases.others(group)
    group.exchange(blocks[peers], peers, blocks.repeated(group.rank, len(peers)), peers[::-1], reduce=True)


def pairwise_all_to_all(group: Group, data: View, counts: np.ndarray) -> None:
    """Step s swaps blocks with rank XOR s on a power of two ranks, and otherwise sends to rank + s."""
    if group.size.bit_count() > 1:
        methods.scattered_all_to_all(group, data, counts, at_once=1)
        return
    me, peers = group.rank, group.rank ^ np.arange(1, group.size)
    given = group.scratch(int(counts[me].sum()))
    group.stage(given, data[: len(given)])
    sent, kept = given.split(counts[me]), data.split(counts[:, me])
    group.copy(kept[me], sent[me])
    group.exchange(sent[peers], peers, kept[peers], peers)


def _pairwise_symmetry(layout: Layout) -> Symmetry | None:
    return round_a_ring(layout) if layout.ranks.bit_count() > 1 else xors(layout, layout.ranks)


def sendrecv_replace(group: Group, data: View, counts: np.ndarray) -> None:
    """In place, the pairs swap in their order: (0, 1), (0, 2) and so on. Each packs its block first."""
    me, peers = group.rank, np.delete(np.arange(group.size), group.rank)
    given = group.scratch(int(counts[me].sum()))
    group.copy(given, data[: len(given)])
    sent, kept = given.split(counts[me]), data.split(counts[:, me])
    group.stage(kept[me], sent[me])
    group.exchange(sent[peers], peers, kept[peers], peers)


ALGORITHMS = {
    "allreduce": {
        "recursive_doubling": methods.ALLREDUCE_DOUBLING,
        "reduce_scatter_allgather": Method(rabenseifner, partial(xors_after_fold, halves=True)),
    },
    "all_gather": {
        "recursive_doubling": methods.ALL_GATHER_DOUBLING,
        "brucks": methods.ALL_GATHER_BRUCK,
        "ring": methods.ALL_GATHER_RING,
    },
    "reduce_scatter": {
        "recursive_halving": methods.REDUCE_SCATTER_HALVING,
        "pairwise": Method(pairwise_reduce_scatter, round_a_ring),
    },
    "all_to_all": {
        "brucks": methods.ALL_TO_ALL_BRUCK,
        "scattered": Method(partial(methods.scattered_all_to_all, at_once=_AT_ONCE), round_a_ring),
        "pairwise": Method(pairwise_all_to_all, _pairwise_symmetry),
        "pairwise_sendrecv_replace": Method(sendrecv_replace),
    },
    "broadcast": {
        "binomial": Method(binomial_tree),
        "tree": Method(partial(binomial_tree, radix=4)),
        "scatter_recursive_doubling_allgather": methods.BROADCAST_BY_DOUBLING,
        "scatter_ring_allgather": methods.BROADCAST_BY_RING,
    },
    "reduce": {"binomial": methods.REDUCE_BINOMIAL, "reduce_scatter_gather": methods.REDUCE_RABENSEIFNER},
    "gather": {"binomial": methods.GATHER_BINOMIAL, "linear": methods.GATHER_LINEAR},
    "scatter": {"binomial": methods.SCATTER_BINOMIAL, "linear": methods.SCATTER_LINEAR},
    "barrier": {"dissemination": methods.DISSEMINATION},
}


def rule(call: Call) -> str:
    """Among ranks that MPICH treats as equals."""
    size, ranks, power = call.size, call.ranks, call.power
    match call.collective:
        case "allreduce":
            return "recursive_doubling" if size <= 8 or call.count < power else "reduce_scatter_allgather"
        case "all_gather" if ranks == power:
            return "recursive_doubling" if size < 524288 else "ring"
        case "all_gather":
            return "brucks" if size < 81920 else "ring"
        case "reduce_scatter":
            return "recursive_halving" if size < 524288 else "pairwise"
        case "all_to_all" if not call.uneven and ranks >= 8 and size <= 256 * ranks:
            return "brucks"
        case "all_to_all":
            return "scattered" if call.uneven or size <= 32768 * ranks else "pairwise"
        case "broadcast" if ranks < 8 or size <= 12288:
            return "binomial"
        case "broadcast":
            doubles = ranks == power and size <= 524288
            return "scatter_recursive_doubling_allgather" if doubles else "scatter_ring_allgather"
        case "reduce":
            return "binomial" if size <= 2048 or call.count < power else "reduce_scatter_gather"
        case "gather" | "scatter":
            return "linear" if call.uneven else "binomial"
    return "dissemination"


def is_node_aware(call: Call) -> bool:
    """Whether one leader acts for each node, where there are several nodes and some hold several ranks."""
    if call.collective == "broadcast":
        return call.ranks < 8 or call.size < (524288 if call.ranks == call.power else 12288)
    return True


MPICH = Library(ALGORITHMS, rule)
