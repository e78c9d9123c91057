"""Reduce-scatter and gather: each rank sums a block, and a binomial tree brings them to the root.

Rabenseifner's reduce, as Thakur, Rabenseifner and Gropp describe it for MPICH, 2005.
With recursive halving, the root receives 2 lg P messages and 2n(P-1)/P bytes, in 2 lg P steps.
"""

from functools import partial

from emu.schedule import phases
from emu.schedule.group import Group
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, one_of

_SCATTERS = {"recursive_halving": phases.reduce_scatter_by_halving, "ring": phases.reduce_scatter}


def reduce_scatter_gather(
    group: Group, data: View, root: int, *, reduce_scatter: str = "recursive_halving"
) -> None:
    blocks = data.split(group.size)
    _SCATTERS[reduce_scatter](group, blocks)
    phases.gather(group, blocks, root)


def choose(context: Context, *, reduce_scatter: str = "recursive_halving") -> Choice:
    how = one_of("reduce_scatter", reduce_scatter, *_SCATTERS)
    return Choice(partial(reduce_scatter_gather, reduce_scatter=how), {"reduce_scatter": how})


def ranges(context: Context) -> Ranges:
    return {"reduce_scatter": list(_SCATTERS)}
