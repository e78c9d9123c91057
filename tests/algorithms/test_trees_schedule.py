import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.search.trees import pipeline
from tests.algorithms.plans import plan_on
from tests.machine.networks import both_ways, cycle, machine, one_way, random_links
from tests.support import SCENARIOS

CLUSTERS = [
    {"nodes": 1},
    {"nodes": 1, "ranks_per_node": 3},
    {"nodes": 3, "ranks_per_node": [2, 1, 3]},
    {"nodes": 5, "nodes_per_rack": 2, "uplink_bandwidth": "5 Gbit/s"},
    {"links": one_way(cycle(4), ms=0), "ranks_per_node": [1, 2, 1, 1]},
    {"links": random_links(5, 0), "nodes_per_site": [1, 3, 1, 2, 1]},
    {"links": random_links(4, 1, symmetric=False), "nodes_per_site": 2, "bandwidth": "1 Gbit/s"},
    {"links": both_ways(["AB"]), "sites": ["A"], "nodes_per_site": 3},
    {"links": both_ways(["AB"]), "sites": ["A"], "nodes_per_site": 3, "bandwidth": "1 Gbit/s"},
]
ALGORITHMS = [{"name": "mtree"}, {"name": "tree_packing"}, {"name": "ring", "order": "graph"}]


def plan(cluster, algorithm, count, ranks=None):
    return plan_on(machine(**cluster), algorithm, count, ranks)


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm["name"])
@pytest.mark.parametrize("cluster", CLUSTERS)
def test_proved_on_every_kind_of_cluster(cluster, algorithm):
    for count, chunks in ((0, None), (2, None), (10**7, 3)):
        planned = plan(cluster, algorithm | {"chunks": chunks}, count)
        assert planned.proof.same_order_everywhere
        if algorithm["name"] != "ring":
            assert planned.costs.payload.sum() == 2 * (planned.schedule.layout.nodes - 1) * 4 * count


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    st.sets(st.integers(0, 9), min_size=1), st.sampled_from(ALGORITHMS), st.integers(0, 50), st.integers(1, 4)
)
def test_proved_on_any_subgroup(ranks, algorithm, count, chunks):
    cluster = {
        "links": random_links(4, 0, False, density=0),
        "nodes_per_site": [1, 2, 1, 1],
        "ranks_per_node": 2,
    }
    assert plan(cluster, algorithm | {"chunks": chunks}, count, sorted(ranks)).proof.same_order_everywhere


def test_the_proof_needs_the_signals_between_lanes(monkeypatch):
    monkeypatch.setattr(pipeline, "_hand_over", lambda lane, other: None)
    with pytest.raises(emu.EmuError) as caught:
        plan({"links": both_ways(cycle(5))}, "mtree", 100)
    assert caught.value.kind == "wrong_algorithm"


@pytest.mark.parametrize("name", ["mtree", "tree_packing"])
def test_a_results_parameters_give_the_same_plan(name):
    first = plan(CLUSTERS[5], name, 10**4).choice
    assert plan(CLUSTERS[5], {"name": name, **first.parameters}, 10**4).choice.plan == first.plan


def test_the_wan_example_runs_on_real_processes():
    runs = emu.run(SCENARIOS / "wan.toml", {"size": "256 KiB"})
    assert [(run.correct, run.ranks_identical) for run in runs] == [(True, True)] * 5
    assert all(run.time_s >= run.lower_bound_s for run in runs)
    times = [run.time_s for run in emu.predict(SCENARIOS / "wan.toml")]
    assert times == sorted(times, reverse=True)


def test_the_racks_example_shows_the_cost_of_narrow_uplinks():
    times = {}
    for run in emu.predict(SCENARIOS / "racks.toml"):
        times.setdefault(run.algorithm, []).append(run.time_s)
    assert times["ring"][1] == pytest.approx(times["ring"][0])
    assert times["direct"][1] > 2 * times["direct"][0]


def test_trees_are_planned_again_when_a_link_slows_between_calls():
    slow = {"kind": "slow", "what": "link", "factor": 1000, "node": 0, "peer": 1, "at_call": 2}
    tensors = [np.full(100_000, rank, np.float32) for rank in range(4)]
    links = both_ways([(0, 1, 0.2), (1, 2), (2, 3), (3, 0, 0.05)], gbits=0.1, ms=0.1)
    with emu.Cluster(links=links, faults=[slow], clock="virtual", iterations=1) as cluster:
        before, after = (
            cluster.allreduce(tensors, algorithm={"name": "mtree", "trees": 1}) for _ in range(2)
        )
    uses = [["0", "1"] in map(sorted, run.plan["trees"][0]["edges"]) for run in (before, after)]
    assert uses == [True, False]
    assert after.correct and after.time_s < 2.5 * before.time_s
    tables = {"cluster": {"links": links}, "faults": [slow], "run": {"clock": "virtual", "iterations": 2}}
    tables["allreduce"] = {"algorithm": {"name": "mtree", "trees": 1}, "count": 100_000}
    for (run,) in (emu.run(tables), emu.predict(tables)):  # a scenario's iterations are calls too
        assert run.times_s == pytest.approx([before.time_s, after.time_s])


def test_nodes_of_one_site_run_on_the_wall_clock_with_no_link_between_them():
    cluster = {"links": both_ways(["AB"], gbits=0.1), "nodes_per_site": [2, 1]}
    allreduce = {"algorithm": {"name": "tree_packing", "chunks": 2}, "size": "256 KiB"}
    (run,) = emu.run({"cluster": cluster, "allreduce": allreduce, "run": {"dilation": 1, "iterations": 1}})
    assert run.correct and run.clock == "wall" and run.time_s >= run.lower_bound_s
