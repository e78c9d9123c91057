"""Hierarchical: reduce to one leader in each node, all-reduce between the leaders, broadcast.

Only leaders use the network: with N nodes, a ring between them sends 2(N-1)n bytes in all.
"""

from emu.algorithms.group import Group
from emu.algorithms.phases import broadcast, reduce
from emu.algorithms.recording import Writer
from emu.algorithms.ring import ring
from emu.algorithms.views import View


def hierarchical(world: Group, data: View, *, between: Writer = ring) -> None:
    reduce(world.node, data)
    if world.node.rank == 0:
        between(world.across_nodes, data)
    broadcast(world.node, data)
