"""Recursive doubling: step s swaps the whole vector with rank XOR 2^s.

Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
Each rank sends lg P messages and n lg P bytes, in lg P steps. Other counts than powers of two fold.
"""

from emu.schedule import phases
from emu.schedule.group import Group
from emu.schedule.symmetry import xors_after_fold
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import one_of


def recursive_doubling(group: Group, data: View) -> None:
    phases.fold(group, data, phases.double)


def choose(context: Context, *, fold: str | None = None) -> Choice:
    """`fold` is `"mpich"` or `"openmpi"`. In this algorithm, both libraries fold in the same way."""
    settled = {} if fold is None else {"fold": one_of("fold", fold, "mpich", "openmpi")}
    return Choice(recursive_doubling, settled, symmetry=xors_after_fold(context.layout))
