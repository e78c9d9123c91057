"""Direct: the root sends every rank its block.

The root sends P-1 messages and n(P-1)/P bytes, in 1 step.
"""

from emu.schedule.group import Group
from emu.schedule.views import Blocks, View


def direct(group: Group, data: View, root: int, blocks: Blocks) -> None:
    if group.rank != root:
        group.receive(blocks[group.rank], root)
        return
    for peer in range(group.size):
        if peer != root:
            group.send(blocks[peer], peer)
