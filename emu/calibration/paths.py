"""What a timed call waited for, from its end back to its start.

While that path stays the longest, the call's time is linear in the cluster's costs. So a fit can try
thousands of clusters on the path, and ask the timer only to confirm the best.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from emu.machine.model import Machine
from emu.schedule.schedule import LOAD
from emu.timing.events import ENDED, GIVE, MOVED, STARTED, TRANSMIT, WORKED
from emu.timing.timeline import Timeline
from emu.timing.waits import walk

# The message sizes at which a fit sets the time. Between them it is linear, as in `message_time`.
KNOTS = np.array([1, *2 ** np.arange(3, 46)], np.float64)
CALLS, MESSAGES, SIGNALS, CORE_BYTES, LINK_BYTES, FLIGHTS = range(6)  # FLIGHTS: one count for each knot


def critical_path(timeline: Timeline, machine: Machine) -> np.ndarray:
    """How much of each cost lies on the path, on equal nodes. Bytes on a shared link count for more."""
    costs, when, schedule = timeline.costs, timeline.when, timeline.costs.schedule
    worked, sent, flights, _ = walk(timeline)
    on_core = float((when[worked, WORKED] - when[worked, STARTED]).sum())
    on_link = float((when[sent, ENDED] - when[sent, MOVED]).sum())
    calls = np.count_nonzero(schedule.kind[worked] == LOAD)
    messages = np.count_nonzero(costs.role[worked] == TRANSMIT)
    signals = np.count_nonzero(
        (costs.role[worked] == GIVE) & (schedule.peer[worked] != schedule.rank[worked])
    )
    settings = machine.settings
    on_core -= calls * settings.call_overhead + messages * settings.message_overhead[0]
    on_core -= signals * settings.sync_overhead[0]
    core_bytes, link_bytes = max(on_core, 0.0) * settings.core_bandwidth[0], on_link * settings.bandwidth[0]
    sizes = costs.payload[np.searchsorted(schedule.network_sends, flights)]
    return np.concatenate((np.array([calls, messages, signals, core_bytes, link_bytes]), on_knots(sizes)))


def on_knots(sizes: np.ndarray) -> np.ndarray:
    """Share each message between the knots on either side of its size."""
    counts = np.zeros(len(KNOTS))
    for size, times in Counter(sizes.tolist()).items():
        below, share = divmod(float(np.interp(size, KNOTS, np.arange(len(KNOTS)))), 1)
        counts[int(below) : int(below) + 2] += times * (1 - share), times * share
    return counts
