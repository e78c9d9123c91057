"""Ring: each block travels round the ranks in order.

Each rank sends P-1 messages and n(P-1)/P bytes, in P-1 steps.
"""

from emu.schedule.group import Group
from emu.schedule.phases import all_gather
from emu.schedule.views import Blocks, View
from emu.search.chunks import ring_in_chunks, ring_ranges
from emu.search.context import Choice, Context


def ring(group: Group, data: View, blocks: Blocks, *, chunks: int = 1) -> None:
    for number in range(chunks):
        all_gather(group.lane() if chunks > 1 else group, blocks.chunk(number, chunks))


def choose(context: Context, *, chunks: int | str | None = None) -> Choice:
    return ring_in_chunks(context, chunks, ring)


ranges = ring_ranges
