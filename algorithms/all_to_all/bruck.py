"""Bruck: step s packs the blocks whose remaining way has bit s set, and sends them to rank + 2^s.

Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
Each rank sends lg P messages and n lg P/2 bytes, in lg P steps. It runs on any number of ranks.
"""

import numpy as np

from emu.schedule.group import Group
from emu.schedule.phases import move
from emu.schedule.symmetry import Symmetry, shifts
from emu.schedule.views import View
from emu.search.context import Context


def bruck(group: Group, data: View, counts: np.ndarray) -> None:
    me, size = group.rank, group.size
    sent, kept, ways = data.split(counts[me]), data.split(counts[:, me]), np.arange(size)
    held = list(sent[(me + ways) % size])  # by the length of a block's whole way
    for step in range((size - 1).bit_length()):
        hop = 1 << step
        moving = ways[ways & hop > 0]
        lengths = [len(held[way]) for way in moving]
        packed = group.scratch(sum(lengths))
        for way, place in zip(moving, packed.split(lengths), strict=True):
            group.copy(place, held[way])
        origins = (me - moving % (2 * hop)) % size
        arriving = counts[origins, (origins + moving) % size]
        arrived = group.scratch(int(arriving.sum()))
        group.exchange(packed, (me + hop) % size, arrived, (me - hop) % size)
        for way, block in zip(moving, arrived.split(arriving), strict=True):
            held[way] = block
    move(group, kept[me], sent[me])
    for way in range(1, size):
        group.copy(kept[(me - way) % size], held[way])


def symmetry(context: Context) -> Symmetry:
    return shifts(context.layout, granule=context.layout.ranks)
