"""Pairwise: step s sends to rank + s and receives from rank - s.

Blocks wait in scratch memory until their place is free, which costs one pass over the vector.
Each rank sends P-1 messages and n(P-1)/P bytes, in P-1 steps.
"""

import numpy as np

from emu.schedule.group import Group
from emu.schedule.phases import move, others
from emu.schedule.symmetry import Symmetry, shifts
from emu.schedule.views import View
from emu.search.context import Context


def pairwise(group: Group, data: View, counts: np.ndarray) -> None:
    me, arrived, to = group.rank, group.scratch(len(data)), others(group)
    sent, received, kept = data.split(counts[me]), arrived.split(counts[:, me]), data.split(counts[:, me])
    source = to[::-1]
    group.exchange(sent[to], to, received[source], source)
    move(group, kept[me], sent[me], two_passes=True)
    group._put_back(kept[source], received[source])


def symmetry(context: Context) -> Symmetry:
    return shifts(context.layout, granule=context.layout.ranks)
