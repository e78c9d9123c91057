"""Binomial tree: reduce the whole vector to one root, and broadcast it back.

Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
All ranks together send 2(P-1) messages and 2n(P-1) bytes, in 2⌊lg P⌋ steps.
"""

from functools import partial

from emu.schedule.group import Group
from emu.schedule.phases import broadcast, reduce
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import radix_ranges, whole


def binomial_tree(group: Group, data: View, *, root: int = 0, radix: int = 2) -> None:
    reduce(group, data, root, radix)
    broadcast(group, data, root, radix)


def choose(context: Context, *, root: int = 0, radix: int = 2) -> Choice:
    root = whole("root", root, 0, context.layout.ranks - 1, "the last rank")
    radix = whole("radix", radix, 2)
    return Choice(partial(binomial_tree, root=root, radix=radix), {"root": root, "radix": radix})


ranges = radix_ranges
