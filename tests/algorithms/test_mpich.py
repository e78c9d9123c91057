"""`mpich` follows MPICH's selection trees, and every schedule that it gives is right."""

import numpy as np
import pytest

from emu import ScenarioError
from emu.algorithms.libraries.mpich import ALGORITHMS
from tests.algorithms.grid import cases, expected
from tests.algorithms.plans import plan, traffic
from tests.checker.interpreter import interpret


@pytest.mark.parametrize(
    ("collective", "name"), [(c, name) for c, names in ALGORITHMS.items() for name in (None, *names)]
)
def test_any_ranks_lengths_roots_and_counts(collective, name):
    algorithm = {"name": "mpich", "algorithm": name, "node_aware": True} if name else "mpich"
    for sizes, table in cases(collective, ([1], [2] * 2, [3, 1, 2])):
        planned = plan(algorithm, sizes, collective=collective, **{"count": None} | table)
        inputs, outputs = interpret(planned.schedule, 0, planned.proof.snapshot)
        for row, (where, values) in zip(outputs, expected(collective, inputs, table), strict=True):
            assert np.array_equal(row[where], values), (sizes, table)


@pytest.mark.parametrize(
    ("collective", "sizes", "size", "algorithm", "node_aware"),
    [
        ("allreduce", [8], 28, "recursive_doubling", False),  # fewer elements than ranks
        ("allreduce", [8], 32, "reduce_scatter_allgather", False),
        ("allreduce", [8, 8], 8, "recursive_doubling", True),
        ("allreduce", [8, 9], 2**20, "reduce_scatter_allgather", True),
        ("all_gather", [4, 4], 2**19 - 32, "recursive_doubling", False),
        ("all_gather", [4, 4], 2**19, "ring", False),
        ("all_gather", [5], 81900, "brucks", False),
        ("all_gather", [5], 81920, "ring", False),
        ("reduce_scatter", [4], 2**19 - 16, "recursive_halving", False),
        ("reduce_scatter", [4], 2**19, "pairwise", False),
        ("all_to_all", [8], 8 * 256, "brucks", False),
        ("all_to_all", [7], 7 * 256, "scattered", False),
        ("all_to_all", [8], 8 * 32768, "scattered", False),
        ("all_to_all", [8], 8 * 32772, "pairwise", False),
        ("broadcast", [2] * 8, 12288, "binomial", True),
        ("broadcast", [2] * 8, 2**18, "scatter_recursive_doubling_allgather", True),
        ("broadcast", [2] * 8, 2**20, "scatter_ring_allgather", False),
        ("broadcast", [3] * 3, 2**14, "scatter_ring_allgather", False),
        ("reduce", [2] * 4, 2048, "binomial", True),
        ("reduce", [2] * 4, 2052, "reduce_scatter_gather", True),
    ],
)
def test_each_side_of_mpichs_thresholds(collective, sizes, size, algorithm, node_aware):
    first = plan("mpich", sizes, size // 4, collective=collective)
    assert first.choice.parameters == {"algorithm": algorithm, "node_aware": node_aware}
    again = plan({"name": "mpich", **first.choice.parameters}, sizes, size // 4, False, collective=collective)
    assert np.array_equal(first.schedule.count, again.schedule.count)


def test_only_leaders_use_the_network_up_to_the_size_given():
    def senders(count):
        return np.count_nonzero(traffic(plan({"name": "mpich", "node_aware": "1 KiB"}, [4, 4], count))[0])

    assert (senders(256), senders(257)) == (2, 8)


@pytest.mark.parametrize(
    ("collective", "size", "chosen"),
    [
        ("allreduce", 2**18, ("reduce_scatter_allgather", True)),
        ("allreduce", 2**18 + 4, ("reduce_scatter_allgather", False)),
        ("broadcast", 2**24, ("tree", True)),
    ],
)
def test_crays_networks_come_with_its_rules(collective, size, chosen):
    planned = plan("mpich", [4] * 3, size // 4, True, {"transport": "slingshot"}, collective=collective)
    assert tuple(planned.choice.parameters.values()) == chosen


@pytest.mark.parametrize("collective", ["allreduce", "broadcast", "reduce", "barrier"])
@pytest.mark.parametrize("sizes", [[7], [6, 1, 3]])
def test_a_node_passes_the_vector_through_cells_of_8_kib(collective, sizes):
    count = None if collective == "barrier" else 5000
    planned = plan({"name": "mpich", "cells": True, "node_aware": True}, sizes, count, collective=collective)
    schedule = planned.schedule
    assert planned.proof
    assert set(schedule.count[(schedule.rank == 5) & (schedule.count < 5000)]) - {0} == (
        {2048, 904} if count else {1}
    )


def test_an_all_to_all_in_place_is_pairwise_at_any_size():
    planned = plan({"name": "mpich", "in_place": True}, [8], 8, collective="all_to_all")
    assert planned.choice.parameters["algorithm"] == "pairwise_sendrecv_replace"


def test_another_collectives_algorithm_is_refused():
    with pytest.raises(ScenarioError, match='"binomial" or "linear"'):
        plan({"name": "mpich", "algorithm": "ring"}, [2], 8, collective="gather")
