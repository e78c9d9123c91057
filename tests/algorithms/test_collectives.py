"""Every algorithm of every collective is proved, and an interpreter finds what MPI would leave."""

import json

import numpy as np
import pytest

from emu import CheckError, ScenarioError, broadcast
from emu.checker.proof import prove
from emu.schedule.collectives import COLLECTIVES
from emu.schedule.layout import Layout
from emu.schedule.recording import record
from tests.algorithms.grid import VARIANTS, cases, expected, label
from tests.algorithms.plans import goal, plan
from tests.checker.interpreter import interpret


@pytest.mark.parametrize(("collective", "algorithm"), VARIANTS, ids=label)
def test_any_ranks_lengths_roots_and_counts(collective, algorithm):
    for sizes, table in cases(collective):
        planned = plan(algorithm, sizes, collective=collective, **{"count": None} | table)
        inputs, outputs = interpret(planned.schedule, 0, planned.proof.snapshot)
        for row, (where, values) in zip(outputs, expected(collective, inputs, table), strict=True):
            assert np.array_equal(row[where], values), (sizes, table)


@pytest.mark.parametrize(("collective", "algorithm"), VARIANTS, ids=label)
def test_reported_parameters_repeat_the_schedule(collective, algorithm):
    count = None if collective == "barrier" else 6000
    first = plan(algorithm, [2, 3], count, False, collective=collective)
    reported = {"name": algorithm["name"], **json.loads(json.dumps(first.choice.parameters))}
    again = plan(reported, [2, 3], count, False, {"message_overhead": "1 ms"}, collective=collective)
    assert np.array_equal(first.schedule.count, again.schedule.count)
    assert np.array_equal(first.schedule.peer, again.schedule.peer)


@pytest.mark.parametrize("name", sorted(COLLECTIVES.keys() - {"allreduce", "barrier"}))
def test_another_collectives_schedule_is_not_passed_for_it(name):
    def impostor(world, data):
        broadcast(world, data, 1)

    with pytest.raises(CheckError, match="wrong result"):
        prove(record(impostor, Layout.of([1, 2]), goal(3, 6, name)))


def test_a_users_algorithm_between_nodes_needs_blocks_only_if_they_differ():
    def swap(pair, data):
        halves = data.halves()
        pair.exchange(halves[pair.rank], 1 - pair.rank, halves[1 - pair.rank], 1 - pair.rank)

    algorithm = {"name": "hierarchical", "between": swap}
    assert plan(algorithm, [2, 2], 8, collective="all_gather").proof
    with pytest.raises(ScenarioError, match="needs a parameter `blocks`"):
        plan(algorithm, [1, 3], 8, collective="all_gather")


@pytest.mark.parametrize(
    ("collective", "algorithm", "message"),
    [
        ("allreduce", {"name": "rabenseifner", "fold": "intel"}, '"mpich" or "openmpi"'),
        ("all_gather", {"name": "ring", "chunks": "many"}, '"auto"'),
        ("all_to_all", {"name": "direct", "window": 0}, "1 or more"),
        ("broadcast", {"name": "binomial_tree", "tree": "openmpi", "radix": 3}, "radix of 2"),
        ("broadcast", {"name": "hierarchical", "between": "pairwise"}, 'no algorithm "pairwise"'),
    ],
)
def test_bad_parameters_are_refused(collective, algorithm, message):
    with pytest.raises(ScenarioError, match=message):
        plan(algorithm, [2, 2], 8, collective=collective)
