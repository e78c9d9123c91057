"""Times published rows, and splits each time into the parts that the software's figures multiply."""

from collections import defaultdict
from math import log

import numpy as np
import pandas as pd
from published_machines import Published

from emu.machine.build import build
from emu.planning.bounds import lower_bound
from emu.planning.choosing import make_plan
from emu.planning.likely import spent_on
from emu.scenario.model import Scenario
from emu.schedule.schedule import LOAD, RECEIVE_REDUCE
from emu.software import cores
from emu.timing.conditions import Conditions
from emu.timing.critical_path import account, split
from emu.timing.events import ENDED, GIVE, MOVED, STARTED, WORKED
from emu.timing.timeline import play
from emu.timing.waits import walk

DELAYS = ("call_overhead", "start", "sync", "rendezvous", "hop", "copy_overhead", "message_overhead")
PARTS = (*DELAYS, "handshake", "latency", "gap", "network", "collisions", "link")
PARTS += ("core", "unpacking", "memory")
_HELD_BY = {"link_bandwidth": "link", "core_bandwidth": "core", "memory_bandwidth": "memory"}
_MANY_RANKS = 500


def thinned(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    """About `most` rows, spread evenly over the collectives, the shapes and the sizes."""
    rows = rows.sort_values(["collective", "algorithm", "nodes", "ranks_per_node", "bytes"])
    return rows[np.arange(len(rows)) * 0.6180339887 % 1 < most / len(rows)]


def timed(machine: Published, most: int) -> pd.DataFrame:
    """With the figures that emu.software holds at this moment."""
    rows = thinned(machine.rows, most).reset_index(drop=True)
    found = pd.DataFrame([_time(machine, row) for row in rows.itertuples()])
    about = {"machine": machine.name, "site": machine.site, "defective": machine.defective}
    return pd.concat([rows, found], axis=1).assign(measured=rows.time_us * 1e-6, **about)


def _time(published: Published, row) -> dict:
    scenario, block = published.scenario(row), 4 * row.nodes * row.ranks_per_node
    if block >= 4 * _MANY_RANKS and row.bytes > 100 * block:  # equal blocks fold, and differ by under 1 %
        scenario[row.collective]["size"] = int(row.bytes - row.bytes % block)
    point = Scenario.load(scenario).points[0]
    conditions = Conditions(build(point.cluster), (), 0)
    spec = point.call.spec(range(conditions.machine.layout.ranks))
    costs = make_plan(spec, conditions, proved=False, folds=True).costs
    timeline, software, protocol = play(costs, conditions), costs.machine.software, costs.schedule.protocol
    spent = spent_on(account([timeline], timeline.seconds)[0])
    return {
        "seconds": timeline.seconds,
        "bound": lower_bound(spec, conditions.machine, costs.schedule.uses_switches),
        "rooted": spec.collective.rooted,
        "library": software.library,
        "transport": software.transport,
        "protocol": f"{protocol.pattern} {protocol.name}" if protocol else "",
        "generation": log(costs.machine.core_bandwidth[0] / cores.CORES.rate),
        **{f"on_{name}": seconds for name, seconds in spent._asdict().items()},
        **dict.fromkeys(PARTS, 0.0),
        **_parts(timeline),
    }


def _parts(timeline) -> dict[str, float]:
    costs, when, parts = timeline.costs, timeline.when, defaultdict(float)
    schedule, settings, tariff = costs.schedule, costs.machine.settings, costs.delays.tariff
    worked, sent, arrived, _ = walk(timeline)
    for ops, wanted in ((worked, "core"), (arrived, "flight")):
        for key, place, paying, each in costs.delays.terms(ops):
            if place == wanted and len(paying):
                if key == "sync_overhead":
                    on_core = "start" if schedule.kind[paying[0]] == LOAD else "sync"
                    key = "hop" if place == "flight" else on_core
                parts[key] += float(np.broadcast_to(each, len(paying)).sum())
    if not tariff.protocol:
        signals = ~schedule.crosses[worked] & (costs.role[worked] == GIVE) & (costs.seconds[worked] > 0)
        parts["rendezvous"] = max(parts["sync"] - signals.sum() * settings.sync_overhead[0], 0.0)
        parts["sync"] -= parts["rendezvous"]
    for cause, seconds in split(timeline).items():
        if cause.key == "latency":
            parts["latency"] += seconds
        elif cause.part in ("link_s", "shared_link_s", "node_s"):
            parts[_HELD_BY.get(cause.key.rpartition(".")[2], "network")] += seconds

    messages = np.searchsorted(schedule.network_sends, sent)
    in_gaps = settings.message_gap * settings.bandwidth[0] / np.maximum(costs.link_bytes[messages], 1e-9)
    took = (when[sent, ENDED] - when[sent, MOVED]) * costs.delays.by_nic[messages]
    parts["gap"] = min(float(took @ in_gaps), parts["network"])
    parts["network"] -= parts["gap"]
    if not tariff.protocol:
        parts["collisions"] = parts["network"] * (1 - tariff.network_share / settings.network_share)
        parts["network"] -= parts["collisions"]
        unpacks = worked[(schedule.kind[worked] == RECEIVE_REDUCE) & ~schedule.crosses[worked]]
        took = (when[unpacks, WORKED] - when[unpacks, STARTED] - costs.seconds[unpacks]).sum()
        parts["unpacking"] = min(float(took), parts["core"])
        parts["core"] -= parts["unpacking"]
    return parts
