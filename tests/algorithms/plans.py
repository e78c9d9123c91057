"""Plans one call without a scenario file or a process."""

import numpy as np

from emu.machine.build import build
from emu.planning.choosing import make_plan
from emu.scenario.collectives import CallTables
from emu.scenario.model import Scenario
from emu.schedule.collectives import COLLECTIVES, Goal
from emu.timing.conditions import Conditions

BUILT_IN = (
    *("ring", "recursive_doubling", "rabenseifner", "binomial_tree", "double_binary_tree", "direct"),
    *("parameter_server", "hierarchical", "dpml", "multi_lane", "fmcc_rt", "auto"),
)


def tables(sizes, algorithm="ring", count=100, cluster=None, **allreduce):
    return {
        "cluster": {"nodes": len(sizes), "ranks_per_node": list(sizes), **(cluster or {})},
        "allreduce": {"algorithm": algorithm, "count": count, **allreduce},
    }


def plan_on(machine, algorithm, count, ranks=None, collective="allreduce", proved=True, **table):
    table |= {} if count is None else {"count": count}
    settings = CallTables({collective: {"algorithm": algorithm, **table}})[collective]
    spec = settings.spec(range(machine.layout.ranks) if ranks is None else tuple(ranks))
    return make_plan(spec, Conditions(machine, (), 0), proved=proved)


def plan(algorithm, sizes, count, proved=True, cluster=None, **settings):
    machine = build(Scenario.load(tables(sizes, cluster=cluster)).points[0].cluster)
    return plan_on(machine, algorithm, count, proved=proved, **settings)


def goal(ranks, count, collective="allreduce", root=0):
    return Goal(COLLECTIVES[collective], ranks, count, root)


def traffic(planned, by_node=False):
    """Messages and bytes that each rank, or each node, sends to other nodes."""
    schedule = planned.schedule
    senders, layout = schedule.rank[schedule.network_sends], schedule.layout
    senders, parties = (layout.node_of[senders], layout.nodes) if by_node else (senders, layout.ranks)
    sent = np.bincount(senders, planned.costs.payload, parties).astype(int)
    return np.bincount(senders, minlength=parties).tolist(), sent.tolist()
