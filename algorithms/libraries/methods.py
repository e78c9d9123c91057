"""The algorithms that several libraries have in common."""

from __future__ import annotations

from functools import partial

import numpy as np

from emu.algorithms.all_gather import bruck as all_gather_bruck
from emu.algorithms.all_gather import recursive_doubling as all_gather_doubling
from emu.algorithms.all_gather import ring as all_gather_ring
from emu.algorithms.all_to_all import bruck as all_to_all_bruck
from emu.algorithms.allreduce.recursive_doubling import recursive_doubling
from emu.algorithms.barrier.dissemination import dissemination
from emu.algorithms.broadcast.scatter_all_gather import scatter_all_gather
from emu.algorithms.gather import binomial_tree as gather_tree
from emu.algorithms.gather import direct as gather_direct
from emu.algorithms.libraries.library import Method, in_a_cube, round_a_ring
from emu.algorithms.reduce.binomial_tree import binomial_tree
from emu.algorithms.reduce.reduce_scatter_gather import reduce_scatter_gather
from emu.algorithms.reduce_scatter.recursive_halving import recursive_halving
from emu.algorithms.scatter import binomial_tree as scatter_tree
from emu.algorithms.scatter import direct as scatter_direct
from emu.schedule import phases
from emu.schedule.group import Group
from emu.schedule.symmetry import shifts, xors_after_fold
from emu.schedule.views import View


def scattered_all_to_all(group: Group, data: View, counts: np.ndarray, *, at_once: int | None = None) -> None:
    """A rank sends to the next few ranks, or to all, and goes on when as many before it have sent to it."""
    me, to = group.rank, phases.others(group)
    given = group.scratch(int(counts[me].sum()))
    group.stage(given, data[: len(given)])
    sent, kept = given.split(counts[me]), data.split(counts[:, me])
    group.copy(kept[me], sent[me])
    if at_once == 1:  # in one array operation
        group.exchange(sent[to], to, kept[to[::-1]], to[::-1])
        return
    at_once = at_once or group.size
    for first in range(0, len(to), at_once):
        targets, sources = to[first : first + at_once], to[::-1][first : first + at_once]
        phases.send_each(group, sent[targets], targets)
        phases.receive_each(group, kept[sources], sources)


ALLREDUCE_DOUBLING = Method(recursive_doubling, xors_after_fold)
ALL_GATHER_DOUBLING = Method(all_gather_doubling.recursive_doubling, in_a_cube)
ALL_GATHER_BRUCK = Method(all_gather_bruck.bruck, round_a_ring)
ALL_GATHER_RING = Method(all_gather_ring.ring, round_a_ring)
REDUCE_SCATTER_HALVING = Method(recursive_halving, in_a_cube)
ALL_TO_ALL_BRUCK = Method(all_to_all_bruck.bruck, round_a_ring)
ALL_TO_ALL_AT_ONCE = Method(scattered_all_to_all, round_a_ring)
ALL_TO_ALL_IN_TURN = Method(partial(scattered_all_to_all, at_once=1), round_a_ring)
BROADCAST_BY_DOUBLING = Method(partial(scatter_all_gather, all_gather="recursive_doubling"))
BROADCAST_BY_RING = Method(scatter_all_gather)
REDUCE_BINOMIAL = Method(binomial_tree)
REDUCE_RABENSEIFNER = Method(reduce_scatter_gather)
GATHER_BINOMIAL = Method(gather_tree.binomial_tree)
GATHER_LINEAR = Method(gather_direct.direct)
SCATTER_BINOMIAL = Method(scatter_tree.binomial_tree)
SCATTER_LINEAR = Method(scatter_direct.direct)
DISSEMINATION = Method(dissemination, shifts)
