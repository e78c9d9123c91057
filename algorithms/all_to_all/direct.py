"""Direct: every rank sends all its blocks, and only then receives.

Each rank sends P-1 messages and n(P-1)/P bytes, in 1 step.
"""

from functools import partial

import numpy as np

from emu.schedule.group import Group
from emu.schedule.phases import move, others, receive_each, send_each
from emu.schedule.symmetry import shifts
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, one_of, whole


def direct(group: Group, data: View, counts: np.ndarray, *, window: int = 1) -> None:
    me, peers = group.rank, others(group)
    sent, kept = data.split(counts[me]), data.split(counts[:, me])
    lanes = [group.lane() for _ in range(min(window, len(peers)))]
    for number, lane in enumerate(lanes):
        send_each(lane, sent[peers[number::window]], peers[number::window])
    group.join(*lanes)  # a block may only be overwritten once it has left
    move(group, kept[me], sent[me])
    receive_each(group, kept[peers[::-1]], peers[::-1])


def choose(context: Context, *, window: int | str = 1) -> Choice:
    """`window`: how many messages a rank has under way at once, or `"all"`."""
    ranks = context.layout.ranks
    window = one_of("window", window, "all") if isinstance(window, str) else whole("window", window)
    write = partial(direct, window=ranks if window == "all" else int(window))
    return Choice(write, {"window": window}, symmetry=shifts(context.layout, granule=ranks))


def ranges(context: Context) -> Ranges:
    return {"window": [window for window in (1, 2, 4, 8) if window < max(context.layout.ranks, 2)]}
