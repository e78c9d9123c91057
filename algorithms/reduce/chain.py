"""Chain: the sum passes through all ranks in order and ends at the root, pipelined in S chunks.

All ranks together send S(P-1) messages and n(P-1) bytes, in P-1 steps.
"""

from emu.schedule.group import Group
from emu.schedule.phases import relay
from emu.schedule.views import View
from emu.search.chunks import chain_in_chunks, chain_ranges
from emu.search.context import Choice, Context


def chain(group: Group, data: View, root: int, *, chunks: int = 1) -> None:
    before, after = (group.rank - 1) % group.size, (group.rank + 1) % group.size
    source, to = None if before == root else before, None if group.rank == root else after
    relay(group, data.split(chunks), source, to, reduce=True)


def choose(context: Context, *, chunks: int | None = None) -> Choice:
    return chain_in_chunks(context, chunks, chain)


ranges = chain_ranges
