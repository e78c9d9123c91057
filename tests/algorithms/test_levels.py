"""The algorithms that know the nodes use their levels and all their NICs."""

import numpy as np
import pytest

from emu.schedule.schedule import SEND, SIGNAL
from tests.algorithms.grid import cases, expected, label
from tests.algorithms.plans import plan
from tests.checker.interpreter import interpret

LEVELS = [{"name": "socket", "count": 2}, {"name": "numa", "count": 2, "cores": 3}]
BUSY = {"name": "fmcc_rt", "slice_size": 16, "slices_per_chunk": 2, "window": 2, "radix": 2, "shape": "ring"}
AWARE = [
    *(
        (name, {"name": "hierarchical"})
        for name in ("allreduce", "all_gather", "reduce_scatter", "broadcast", "reduce")
    ),
    ("all_to_all", {"name": "hierarchical"}),
    ("all_gather", {"name": "hierarchical", "between": "recursive_doubling", "leaders": 1}),
    ("allreduce", {"name": "multi_lane", "between": "hierarchical"}),
    ("allreduce", {"name": "multi_lane"}),
    ("allreduce", {"name": "dpml"}),
    ("allreduce", {"name": "dpml", "leaders": 3}),
    ("allreduce", BUSY | {"leaders": 3}),
]


@pytest.mark.parametrize(("collective", "algorithm"), AWARE, ids=label)
def test_any_binding_nics_and_uneven_nodes(collective, algorithm):
    for binding, nics, sizes in (("cyclic", 2, [8, 8]), ("packed", 4, [5, 3, 7]), ("spread", 3, [4, 6])):
        cluster = {"levels": LEVELS, "binding": binding, "nics": nics}
        for _, table in list(cases(collective, [sizes]))[2:]:
            planned = plan(
                algorithm, sizes, cluster=cluster, collective=collective, **{"count": None} | table
            )
            inputs, outputs = interpret(planned.schedule, 0, planned.proof.snapshot)
            for row, (where, values) in zip(outputs, expected(collective, inputs, table), strict=True):
                assert np.array_equal(row[where], values), (binding, table)


@pytest.mark.parametrize(("collective", "algorithm"), AWARE, ids=label)
def test_every_nic_carries_an_equal_share(collective, algorithm):
    planned = plan(algorithm, [8, 8], 768, False, {"levels": LEVELS, "nics": 4}, collective=collective)
    schedule = planned.schedule
    sends = schedule.network_sends
    nic = np.where(
        schedule.nic[sends] >= 0, schedule.nic[sends], schedule.layout.places.nic[schedule.rank[sends]]
    )
    shares = np.bincount(nic, planned.costs.payload, 4)
    assert shares.min() == shares.max() > 0


@pytest.mark.parametrize("name", ["hierarchical", "multi_lane"])
def test_the_vector_crosses_between_sockets_once_each_way_whatever_the_binding(name):
    schedule = plan(name, [8], 800, cluster={"levels": LEVELS, "binding": "cyclic"}).schedule
    socket = schedule.layout.part_of("socket")
    crossing = (schedule.kind == SEND) & (socket[schedule.rank] != socket[schedule.peer])
    assert schedule.count[crossing].sum() == 2 * 800


@pytest.mark.parametrize("algorithm", [{"name": "dpml", "leaders": 4}, BUSY | {"leaders": 4}], ids=label)
def test_each_numa_domain_has_a_leader_whatever_the_binding(algorithm):
    for binding in ("spread", "cyclic"):
        schedule = plan(algorithm, [8, 8], 768, False, {"levels": LEVELS, "binding": binding}).schedule
        leaders = np.unique(schedule.rank[schedule.network_sends])
        assert len(leaders) == len({*schedule.layout.part_of("numa")[leaders].tolist()}) == 8


def test_fmcc_rts_slices_pass_between_neighbours_whatever_the_binding():
    cluster = {"levels": LEVELS, "binding": "cyclic"}
    schedule = plan(BUSY | {"leaders": 1}, [8], 32, False, cluster).schedule
    socket, on_the_way = schedule.layout.part_of("socket"), schedule.kind == SIGNAL
    leader = schedule.rank[on_the_way] == 0, schedule.peer[on_the_way] == 0
    pairs = np.stack([schedule.rank[on_the_way], schedule.peer[on_the_way]])[:, ~(leader[0] | leader[1])]
    assert len({(one, other) for one, other in pairs.T.tolist() if socket[one] != socket[other]}) == 1


def test_a_subgroup_with_other_places_on_each_node():
    cluster = {"levels": LEVELS, "binding": "cyclic", "nics": 2}
    for name in ("hierarchical", "multi_lane", "dpml"):
        assert plan(name, [6, 6], 50, cluster=cluster, ranks=[1, 2, 3, 6, 8, 11]).proof.same_order_everywhere
