"""What a fault that stops a run comes to, in the same words for a prediction and for real ranks."""

from __future__ import annotations

import numpy as np

from emu.common.units import show_time
from emu.errors import RankFailedError, RankTimeoutError
from emu.machine.model import Machine
from emu.timing.conditions import Planted
from emu.timing.events import ENDED
from emu.timing.timeline import Timeline


def failure(planted: Planted, machine: Machine, where: str, timeline: Timeline | None) -> RankFailedError:
    """`where` says what the fault's first rank was doing, and `timeline` how far that call had come."""
    rank = planted.ranks[0]
    node, moment = machine.layout.node_of[rank], f"at {show_time(planted.start)}, {where}"
    if planted.fault.kind == "cut":
        ends = planted.fault.link
        link = f"the link between {' and '.join(ends)}" if ends else f"node {node}'s link"
        return RankTimeoutError(f"{link} was cut {moment}, and a call can never finish.", rank)
    if timeline:
        costs, ended = timeline.costs, timeline.when[:, ENDED] >= 0
        reached = np.roll(ended & ~costs.schedule.ends_lane, 1)
        if len(stuck := np.flatnonzero(reached & ~ended & (costs.rank == rank))):
            moment += f", during {costs.schedule.describe(int(stuck[-1]))}"
    if planted.fault.kind == "freeze":
        return RankTimeoutError(f"rank {rank} (node {node}) was frozen by SIGSTOP {moment}.", rank)
    return RankFailedError(f"rank {rank} (node {node}) was killed by SIGKILL {moment}.", rank)
