"""Rabenseifner: reduce-scatter by recursive halving, then all-gather by doubling back.

Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
With P ranks (a power of two; others fold) and n bytes, each rank sends 2 lg P messages and 2n(P-1)/P bytes.
"""

from emu.algorithms.group import Group
from emu.algorithms.phases import fold
from emu.algorithms.views import View


def rabenseifner(group: Group, data: View) -> None:
    fold(group, data, _halve_and_double)


def _halve_and_double(group: Group, data: View) -> None:
    steps, kept = [], data
    for step in range(group.size.bit_length() - 1):
        partner = group.rank ^ (1 << step)
        low, high = kept.split(2)
        kept, given = (low, high) if group.rank < partner else (high, low)
        group.send(given, partner)
        group.receive_reduce(kept, partner)
        steps.append((partner, kept, given))
    for partner, kept, given in reversed(steps):
        group.send(kept, partner)
        group.receive(given, partner)
