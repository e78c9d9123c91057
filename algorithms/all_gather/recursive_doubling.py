"""Recursive doubling: step s swaps all that a rank has with rank XOR 2^s.

Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
Each rank sends lg P messages and n(P-1)/P bytes, in lg P steps. Other counts than powers of two fold.
"""

from emu.schedule.group import Group
from emu.schedule.phases import all_gather_by_doubling
from emu.schedule.symmetry import Symmetry, xors_after_fold
from emu.schedule.views import Blocks, View
from emu.search.context import Context


def recursive_doubling(group: Group, data: View, blocks: Blocks) -> None:
    all_gather_by_doubling(group, blocks)


def symmetry(context: Context) -> Symmetry | None:
    alike = xors_after_fold(context.layout)
    return alike and alike.in_parts(context.layout.ranks)
