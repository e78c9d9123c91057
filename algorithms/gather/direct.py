"""Direct: every rank sends its block to the root.

The root receives P-1 messages and n(P-1)/P bytes, in 1 step.
"""

from emu.schedule.group import Group
from emu.schedule.views import Blocks, View


def direct(group: Group, data: View, root: int, blocks: Blocks) -> None:
    if group.rank != root:
        group.send(blocks[group.rank], root)
        return
    for peer in range(group.size):
        if peer != root:
            group.receive(blocks[peer], peer)
