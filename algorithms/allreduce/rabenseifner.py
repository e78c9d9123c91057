"""Rabenseifner: reduce-scatter by recursive halving, then all-gather by doubling back.

Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
Each rank sends 2 lg P messages and 2n(P-1)/P bytes, in 2 lg P steps. Other counts than powers of two fold.
"""

from functools import partial

from emu.schedule import phases
from emu.schedule.grid_phases import halve_and_double
from emu.schedule.group import Group
from emu.schedule.symmetry import xors_after_fold
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, one_of

_FOLDS = {"mpich": phases.fold, "openmpi": phases.fold_by_halves}


def rabenseifner(group: Group, data: View, *, fold: str = "mpich") -> None:
    _FOLDS[fold](group, data, _halve_and_double)


def _halve_and_double(group: Group, data: View) -> None:
    bits = [1 << step for step in range(group.size.bit_length() - 1)]
    halve_and_double(group, data, [(group.rank ^ bit, bool(group.rank & bit)) for bit in bits])


def choose(context: Context, *, fold: str | None = None) -> Choice:
    """`fold` is `"mpich"`, the default, or `"openmpi"`."""
    settled = {} if fold is None else {"fold": one_of("fold", fold, *_FOLDS)}
    symmetry = xors_after_fold(context.layout, halves=True)
    return Choice(partial(rabenseifner, fold=settled.get("fold", "mpich")), settled, symmetry=symmetry)


def ranges(context: Context) -> Ranges:
    ranks = context.layout.ranks
    return {"fold": list(_FOLDS)} if ranks & (ranks - 1) else {}
