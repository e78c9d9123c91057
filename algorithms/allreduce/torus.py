"""Torus: a ring in each dimension in turn, on all 2k ports of a k-dimensional torus at once.

Each of 2k parts of the vector begins with another dimension or direction, so every link is always busy.
On a ring of nodes, each node sends 4p(N-1) messages and 2n(N-1)/N bytes, in 2(N-1) steps.
"""

from collections.abc import Sequence

from emu.algorithms.allreduce.multi_lane import in_lanes
from emu.schedule.grid_phases import in_rings, ports
from emu.schedule.group import Group
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.grids import on_a_grid


def torus(nodes: Group, data: View, *, shape: Sequence[int]) -> None:
    for lane, part, rings in ports(nodes, data, shape):
        in_rings(lane, part, rings)


def choose(context: Context, *, shape: Sequence[int] | None = None) -> Choice:
    return on_a_grid(torus, in_lanes(context), context, shape)
