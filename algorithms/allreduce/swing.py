"""Swing: halves and doubles on all ports of a torus, with partners that swing from side to side.

De Sensi, Bonato, Saam and Hoefler, "Swing: short-cutting rings for higher bandwidth allreduce", NSDI 2024.
Each step takes the next dimension. What is left of a size that is no power of two goes round a ring.
On a ring of nodes, each node sends 4p lg N messages and 2n(N-1)/N bytes, in 2 lg N steps.
"""

from collections.abc import Sequence
from functools import partial

from emu.algorithms.allreduce.multi_lane import in_lanes
from emu.schedule.grid_phases import halve_and_double, in_rings, ports, swing_step
from emu.schedule.group import Group
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.grids import on_a_grid


def swing(nodes: Group, data: View, *, shape: Sequence[int]) -> None:
    for lane, part, rings in ports(nodes, data, shape):
        twos = [len(ring) & -len(ring) for ring in rings]  # the largest power of two that divides each size
        steps = [
            swing_step(ring, nodes.rank, step)
            for step in range(max(twos, default=1).bit_length())
            for ring, two in zip(rings, twos, strict=True)
            if 1 << step < two
        ]
        rest = [ring[ring.index(nodes.rank) % two :: two] for ring, two in zip(rings, twos, strict=True)]
        halve_and_double(lane, part, steps, partial(in_rings, lane, rings=rest))


def choose(context: Context, *, shape: Sequence[int] | None = None) -> Choice:
    return on_a_grid(swing, in_lanes(context), context, shape, by_parity=True)
