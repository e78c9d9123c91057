"""`openmpi`, `intelmpi` and `gloo` follow their rules, and every schedule that they give is right."""

import numpy as np
import pytest

from emu import ScenarioError
from emu.algorithms.any_collective.gloo import GLOO
from emu.algorithms.libraries import trees
from emu.algorithms.libraries.openmpi import OPEN_MPI
from tests.algorithms.grid import cases, expected, label
from tests.algorithms.plans import plan, traffic
from tests.checker.interpreter import interpret

EVERY = [
    *(
        (c, {"name": "openmpi", "algorithm": name})
        for c, names in OPEN_MPI.algorithms.items()
        for name in names
    ),
    *((c, {"name": name}) for c in GLOO.algorithms for name in ("openmpi", "intelmpi", "gloo")),
]


@pytest.mark.parametrize(("collective", "algorithm"), EVERY, ids=label)
def test_any_ranks_lengths_roots_and_counts(collective, algorithm):
    for sizes, table in cases(collective, ([1], [2] * 3, [4, 1, 2])):
        planned = plan(algorithm, sizes, collective=collective, **{"count": None} | table)
        inputs, outputs = interpret(planned.schedule, 0, planned.proof.snapshot)
        for row, (where, values) in zip(outputs, expected(collective, inputs, table), strict=True):
            assert np.array_equal(row[where], values), (sizes, table)


@pytest.mark.parametrize(
    ("collective", "algorithm"),
    [
        *((collective, {"algorithm": "han"}) for collective in ("allreduce", "broadcast", "reduce")),
        ("allreduce", {"algorithm": "segmented_ring", "segment_size": "4 KiB"}),
        ("broadcast", {"algorithm": "split_binary_tree", "segment_size": "20 KiB"}),
        ("broadcast", {"algorithm": "knomial", "segment_size": "20 KiB"}),
        ("reduce", {"algorithm": "in_order_binary", "segment_size": "20 KiB"}),
    ],
    ids=label,
)
def test_vectors_of_several_segments_are_proved(collective, algorithm):
    root = {} if collective == "allreduce" else {"root": 3}
    segmented, short = (
        plan({"name": "openmpi", **algorithm}, [2] * 6, count, collective=collective, **root)
        for count in (50_001, 501)
    )
    assert segmented.proof and sum(traffic(segmented)[0]) > 2 * sum(traffic(short)[0])


@pytest.mark.parametrize(
    ("collective", "ranks", "size", "algorithm"),
    [
        ("allreduce", 8, 8188, "recursive_doubling"),
        ("allreduce", 8, 8192, "rabenseifner"),
        ("allreduce", 32, 64, "recursive_doubling"),  # the rule's ring needs an element for each rank
        ("allreduce", 128, 2**16, "nonoverlapping"),
        ("all_gather", 16, 2**24, "recursive_doubling"),
        ("all_gather", 12, 2**24, "bruck"),  # in place of recursive doubling
        ("all_gather", 32, 32 * 1020, "recursive_doubling"),  # the rules count one block
        ("all_gather", 32, 32 * 1024, "neighbor"),
        ("all_gather", 33, 33 * 1024, "ring"),
        ("reduce_scatter", 32, 2048, "butterfly"),  # these count the whole vector
        ("reduce_scatter", 32, 2**19, "ring"),
        ("all_to_all", 16, 16 * 508, "modified_bruck"),
        ("all_to_all", 16, 16 * 512, "linear_sync"),
        ("broadcast", 64, 2**24, "knomial"),
        ("broadcast", 16, 2**20, "scatter_allgather"),
        ("reduce", 8, 4096, "binary"),
        ("reduce", 64, 2**24, "binomial"),
        ("gather", 4, 4 * 2**18, "linear_sync"),
        ("scatter", 64, 64 * 512, "linear_nb"),
    ],
)
def test_open_mpis_fixed_rules(collective, ranks, size, algorithm):
    planned = plan("openmpi", [ranks], size // 4, False, collective=collective)
    assert planned.choice.parameters == {"algorithm": algorithm}


def test_reduce_scatter_block_has_rules_of_its_own():
    planned = plan({"name": "openmpi", "block": True}, [32], 2**19, False, collective="reduce_scatter")
    assert planned.choice.parameters == {"algorithm": "basic_linear"}


def test_han_keeps_all_but_a_leader_off_the_network():
    planned = plan({"name": "openmpi", "algorithm": "han"}, [4] * 3, 100, collective="broadcast", root=6)
    assert np.flatnonzero(traffic(planned)[0]).tolist() == [6]
    alone = plan({"name": "openmpi", "algorithm": "han"}, [4], 100)
    assert "does not use han" in alone.choice.warnings[0]


def test_a_segment_size_needs_an_algorithm_with_segments():
    with pytest.raises(ScenarioError, match="rabenseifner has no segments"):
        plan({"name": "openmpi", "algorithm": "rabenseifner", "segment_size": 1024}, [4], 100)


@pytest.mark.parametrize(
    "shape", [trees.star, trees.line, trees.binary, trees.binomial, trees.knomial, trees.in_order_binary]
)
def test_every_rank_is_the_child_of_its_parent(shape):
    for size in range(1, 40):
        places = [shape(at, size) for at in range(size)]
        edges = sorted((child, at) for at, place in enumerate(places) for child in place.children)
        assert edges == [(at, places[at].parent) for at in range(1, size)]


def test_gloos_reduce_scatter_moves_as_much_as_its_allreduce():
    sent = [
        traffic(plan("gloo", [1] * 4, 800, collective=name))[1] for name in ("reduce_scatter", "allreduce")
    ]
    assert sent == [[2 * 3 * 200 * 4] * 4] * 2
