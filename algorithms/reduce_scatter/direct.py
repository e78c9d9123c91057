"""Direct: every rank sends block j to rank j, which sums them.

No partial sum ever travels, so a narrow wire format rounds each value once.
Each rank sends P-1 messages and n(P-1)/P bytes, in 1 step.
"""

from emu.schedule.group import Group
from emu.schedule.phases import others, receive_each, send_each
from emu.schedule.symmetry import Symmetry, shifts
from emu.schedule.views import Blocks, View
from emu.search.context import Context


def direct(group: Group, data: View, blocks: Blocks) -> None:
    peers = others(group)
    send_each(group, blocks[peers], peers)
    receive_each(group, blocks.repeated(group.rank, len(peers)), peers[::-1], reduce=True)


def symmetry(context: Context) -> Symmetry:
    return shifts(context.layout, granule=context.layout.ranks)
