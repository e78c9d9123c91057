"""Bruck: step s sends all that a rank has to rank - 2^s, and a rotation puts the blocks in order.

Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
Each rank sends ⌈lg P⌉ messages and n(P-1)/P bytes, in ⌈lg P⌉ steps.
"""

from emu.schedule.group import Group
from emu.schedule.symmetry import Symmetry, shifts
from emu.schedule.views import Blocks, View
from emu.search.context import Context


def bruck(group: Group, data: View, blocks: Blocks) -> None:
    me, size, vector = group.rank, group.size, blocks.span(0, group.size)
    rotated, origin = group.scratch(len(vector)), blocks[me].start - vector.start

    def length(count: int) -> int:
        """Of that many blocks, from this rank's on."""
        laps, stop = divmod(me + count, size)
        return laps * len(vector) + blocks[stop].start - vector.start - origin

    group.copy(rotated[: length(1)], blocks[me])
    for step in range((size - 1).bit_length()):
        held = 1 << step
        more = min(held, size - held)
        group.send(rotated[: length(more)], (me - held) % size)
        group.receive(rotated[length(held) : length(held + more)], (me + held) % size)
    after = vector[origin + length(1) :], rotated[length(1) : length(size - me)]
    before = vector[:origin], rotated[length(size - me) :]
    if not (len(before[0]) and len(after[0])):  # the first and the last rank make two copies like all others
        into, source = after if len(after[0]) else before
        after, before = zip(into.split(2), source.split(2), strict=True)
    group.copy(*after)
    group.copy(*before)


def symmetry(context: Context) -> Symmetry:
    return shifts(context.layout, granule=context.layout.ranks)
