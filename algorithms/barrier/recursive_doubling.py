"""Recursive doubling: step s swaps a byte with rank XOR 2^s.

Each rank sends lg P messages and lg P bytes, in lg P steps. Other counts than powers of two fold.
"""

from emu.schedule.group import Group
from emu.schedule.phases import double, fold
from emu.schedule.symmetry import Symmetry, xors_after_fold
from emu.schedule.views import View
from emu.search.context import Context


def recursive_doubling(group: Group, data: View) -> None:
    fold(group, data, double)


def symmetry(context: Context) -> Symmetry | None:
    return xors_after_fold(context.layout)
