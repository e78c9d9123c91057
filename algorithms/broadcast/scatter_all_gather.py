"""Scatter and all-gather: a binomial tree gives each rank a block, and then all gather them.

Van de Geijn's broadcast, as Thakur, Rabenseifner and Gropp describe it for MPICH, 2005.
With a ring, the root sends lg P+P-1 messages and 2n(P-1)/P bytes, in lg P+P-1 steps.
"""

from functools import partial

from emu.schedule import phases
from emu.schedule.group import Group
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, one_of

_GATHERS = {"ring": phases.all_gather, "recursive_doubling": phases.all_gather_by_doubling}


def scatter_all_gather(group: Group, data: View, root: int, *, all_gather: str = "ring") -> None:
    group, blocks = group.starting_at(root), data.split(group.size)
    phases.scatter(group, blocks)
    _GATHERS[all_gather](group, blocks)


def choose(context: Context, *, all_gather: str = "ring") -> Choice:
    all_gather = one_of("all_gather", all_gather, *_GATHERS)
    return Choice(partial(scatter_all_gather, all_gather=all_gather), {"all_gather": all_gather})


def ranges(context: Context) -> Ranges:
    return {"all_gather": list(_GATHERS)}
