"""How full each resource on a flow's route was, so that a fit knows which would hold it back next."""

from __future__ import annotations

import numpy as np

from emu.timing.events import ENDED, MOVED, STARTED, WORKED
from emu.timing.timeline import Timeline


def fullness(timeline: Timeline, flows: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """For each flow at its moment, by `machine.keys`: how full the fullest such resource on its route is.

    Each copy and each message is taken to move at its mean rate throughout.
    """
    costs, when = timeline.costs, timeline.when
    machine, routes = costs.machine, costs.shared_routes
    sends, works = costs.schedule.network_sends, np.flatnonzero(costs.memory)
    began = np.concatenate((when[sends, MOVED], when[works, STARTED] + costs.seconds[works]))
    ended = np.concatenate((when[sends, ENDED], when[works, WORKED]))
    sizes = np.concatenate((costs.link_bytes, costs.memory[works]))
    flow = np.concatenate((costs.pair, costs.work_flow[works]))
    full = np.zeros((len(flows), len(machine.keys)))
    for at, (own, moment) in enumerate(zip(flows.tolist(), moments.tolist(), strict=True)):
        moving = np.flatnonzero((began <= moment) & (moment < ended))
        load = routes.take(flow[moving]).load(sizes[moving] / (ended - began)[moving], len(machine.capacity))
        crossed = routes.resource[routes.first[own] : routes.first[own + 1]]
        np.maximum.at(full[at], machine.key_of[crossed], load[crossed] / machine.capacity[crossed])
    return np.minimum(full, 1)
