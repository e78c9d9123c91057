"""Every operation stays inside memory that its rank can reach."""

from __future__ import annotations

import numpy as np

from emu.checker.ordering import fail
from emu.schedule.schedule import COPY, RECEIVE_REDUCE, REDUCE, Schedule


def check_reach(schedule: Schedule) -> None:
    """A view kept from another rank's call, or made by hand, could move data without a message."""
    kind, buffers = schedule.kind, schedule.buffers
    nodes, lengths = np.array([(buffer.node, buffer.count) for buffer in buffers]).T
    local = (kind == COPY) | (kind == REDUCE)
    for chosen, numbers, starts in (
        (local | (kind <= RECEIVE_REDUCE), schedule.buffer, schedule.start),
        (local, schedule.source, schedule.source_start),
    ):
        ops = np.flatnonzero(chosen)
        number, start, count = numbers[ops], starts[ops], schedule.count[ops]
        known = (number >= 0) & (number < len(buffers))
        number = number * known
        outside = ~known | (start < 0) | (count < 0) | (start + count > lengths[number])
        foreign = nodes[number] != schedule.layout.node_of[schedule.rank[ops]]
        for at in np.flatnonzero(outside | foreign)[:1]:
            op, place = int(ops[at]), f"elements {start[at]}:{start[at] + count[at]}"
            fault = "which lie outside their buffer" if outside[at] else "of a buffer on another node"
            raise fail(
                schedule,
                op,
                f"unreachable memory: rank {schedule.layout.cluster_ranks[schedule.rank[op]]} uses {place} "
                f"{fault}, at {schedule.sites[schedule.site[op]]}. Cut views from this call's own `data`, "
                "`scratch` or `shared`, and keep none from one rank's call to the next.",
            )
