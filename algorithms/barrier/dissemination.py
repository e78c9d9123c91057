"""Dissemination: step s tells the rank about 2^s further on, so no count of ranks needs a fold.

The distances are P halved again and again, and rounded so that each rank hears of every other exactly once.
Each rank sends ⌈lg P⌉ messages and ⌈lg P⌉ bytes, in ⌈lg P⌉ steps.
"""

from emu.schedule.group import Group
from emu.schedule.symmetry import Symmetry, shifts
from emu.schedule.views import View
from emu.search.context import Context


def dissemination(group: Group, data: View) -> None:
    me, size = group.rank, group.size
    heard, news, known = group.scratch(len(data)), group.scratch(len(data)), 1  # `heard` is without this rank
    for halvings in reversed(range((size - 1).bit_length())):
        goal = -(-size // (1 << halvings))
        told, distance = (data, known) if goal == 2 * known else (heard, known - 1)
        group.exchange(told, (me + distance) % size, news, (me - distance) % size)
        (group.reduce if known > 1 else group.copy)(heard, news)
        group.reduce(data, news)
        known = goal


def symmetry(context: Context) -> Symmetry:
    return shifts(context.layout)
