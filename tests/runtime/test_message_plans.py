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


def same_arrays(ours, theirs):
    arrays = {name: value for name, value in vars(theirs).items() if isinstance(value, np.ndarray)}
    return arrays and all(np.array_equal(getattr(ours, name), array) for name, array in arrays.items())


@pytest.mark.parametrize(
    "cluster", [{"ranks_per_node": 4}, {"ranks_per_node": 4, "library": "openmpi"}, {"preset": "dgx_h100"}]
)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(ranks=st.permutations(range(8)), far=st.booleans(), size=st.integers(2, 2**15) | st.integers(2, 2**33))
def test_a_resized_message_is_the_same_to_the_bit(cluster, ranks, far, size):
    conditions = emu.Cluster(nodes=4, **cluster)._conditions
    source, target = ranks[0], ranks[1] + 8 * far
    ours = MessagePlans(Planner(), conditions).plan(CallSpec.message(source, target, 1), size)
    theirs = Planner().plan(CallSpec.message(source, target, size), conditions, proved=True)
    assert ours.spec == theirs.spec and ours.schedule.buffers == theirs.schedule.buffers
    assert same_arrays(ours.schedule, theirs.schedule) and same_arrays(ours.costs, theirs.costs)
    assert play(ours.costs, conditions.fork()).seconds == play(theirs.costs, conditions.fork()).seconds
