"""Binomial tree: the ranks that hold a partial sum halve at each step.

Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
All ranks together send P-1 messages and n(P-1) bytes, in ⌊lg P⌋ steps.
"""

from functools import partial

from emu.schedule.group import Group
from emu.schedule.phases import reduce
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import radix_ranges, whole


def binomial_tree(group: Group, data: View, root: int, *, radix: int = 2) -> None:
    reduce(group, data, root, radix)


def choose(context: Context, *, radix: int = 2) -> Choice:
    radix = whole("radix", radix, 2)
    return Choice(partial(binomial_tree, radix=radix), {"radix": radix})


ranges = radix_ranges
