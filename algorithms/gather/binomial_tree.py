"""Binomial tree: each rank collects the blocks of its subtree, and passes them up.

The root receives ⌈lg P⌉ messages and n(P-1)/P bytes, in ⌊lg P⌋ steps.
With another root than rank 0, a subtree whose ranks wrap past the last takes a second message.
"""

from emu.schedule.group import Group
from emu.schedule.phases import gather
from emu.schedule.views import Blocks, View


def binomial_tree(group: Group, data: View, root: int, blocks: Blocks) -> None:
    gather(group, blocks, root)
