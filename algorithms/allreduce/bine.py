"""Bine: halves and doubles as Rabenseifner's does, with partners that are a third nearer round the ranks.

De Sensi et al., "Bine trees: enhancing collective operations by optimizing communication locality", SC 2025.
Each rank sends 2 lg P messages and 2n(P-1)/P bytes, in 2 lg P steps. Other counts than powers of two fold.
"""

import numpy as np

from emu.schedule.grid_phases import halve_and_double, swing_step
from emu.schedule.group import Group
from emu.schedule.phases import fold
from emu.schedule.symmetry import Symmetry, shifts
from emu.schedule.views import View
from emu.search.context import Context


def bine(group: Group, data: View) -> None:
    fold(group, data, _butterfly)


def _butterfly(group: Group, data: View) -> None:
    steps = range(group.size.bit_length() - 1)
    halve_and_double(group, data, [swing_step(range(group.size), group.rank, step) for step in steps])


def symmetry(context: Context) -> Symmetry | None:
    """A shift by an even number of ranks."""
    layout = context.layout
    if layout.ranks.bit_count() > 1:
        return None
    return shifts(layout, layout.ranks).keeping(np.array(layout.first[:-1]) % 2)
