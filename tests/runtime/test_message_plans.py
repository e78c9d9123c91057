"""A message's plan is made from that of one byte, and must be the one that the planner would give."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.ledger.messages import MessagePlans
from emu.planning.planner import Planner
from emu.scenario.call_spec import CallSpec
from emu.timing.timeline import play

WITH_A_STEP = {"8 B": "20 us", "3 kB": "24 us", "3.1 kB": "39 us"}
sizes = st.integers(1, 32).flatmap(lambda power: st.integers(2**power, 2 ** (power + 1)))


def same_arrays(ours, theirs):
    arrays = {name: value for name, value in vars(theirs).items() if isinstance(value, np.ndarray)}
    return arrays and all(
        np.allclose(getattr(ours, name), array, rtol=1e-12, atol=0) for name, array in arrays.items()
    )


@pytest.mark.parametrize(
    "cluster",
    [
        {"ranks_per_node": 4},
        {"ranks_per_node": 4, "library": "openmpi"},
        {"ranks_per_node": 4, "bandwidth": "10 Gbit/s", "latency": "5 us", "message_time": WITH_A_STEP},
        {"preset": "dgx_h100"},
        {"preset": "archer2"},
    ],
)
@settings(max_examples=40, deadline=None, derandomize=True)
@given(ranks=st.permutations(range(8)), far=st.booleans(), size=sizes)
def test_a_resized_message_is_the_same_but_for_rounding(cluster, ranks, far, size):
    conditions = emu.Cluster(nodes=4, **cluster)._conditions
    source, target = ranks[0], ranks[1] + conditions.machine.layout.ranks // 2 * far
    ours = MessagePlans(Planner(), conditions).plan(CallSpec.message(source, target, 1), size)
    theirs = Planner().plan(CallSpec.message(source, target, size), conditions, proved=True)
    assert ours.spec == theirs.spec and ours.schedule.buffers == theirs.schedule.buffers
    assert same_arrays(ours.schedule, theirs.schedule) and same_arrays(ours.costs, theirs.costs)
    assert same_arrays(ours.costs.routes, theirs.costs.routes)
    times = [play(plan.costs, conditions.fork()).seconds for plan in (ours, theirs)]
    assert times[0] == pytest.approx(times[1], rel=1e-12)
