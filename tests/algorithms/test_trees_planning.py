from itertools import combinations, permutations, product
from math import inf

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import linprog

import emu
from emu.planning.choosing import context_for
from emu.search.registry import Algorithm
from emu.search.trees.candidates import Grower
from emu.search.trees.overlay import Overlay, Tree
from emu.search.trees.packing import optimum
from emu.search.trees.shares import Deadline, select, share
from emu.search.trees.spanning import Arborescences
from emu.timing.conditions import Conditions
from tests.algorithms.plans import plan_on
from tests.machine.networks import (
    GBIT,
    both_ways,
    brute_force_bound,
    cycle,
    machine,
    one_way,
    predict,
    random_links,
)

DRAGONFLY = {
    "name": "dragonfly",
    "nodes_per_switch": 2,
    "switches_per_group": 2,
    "global_bandwidth": "2 Gbps",
}


def overlay_of(graph):
    return Overlay.of_nodes(graph.network(graph.capacity[: graph.links]), graph.layout).for_trees()


def packed(graph):
    """The optimum's rate, once its trees are seen to fit the machine's own links."""
    found = optimum(overlay_of(graph), 1000, 0, Deadline(inf))
    load = sum(
        rate * usage(graph, tree) for tree, rate in zip(found.packing.trees, found.packing.rates, strict=True)
    )
    assert np.all(load <= graph.capacity[: graph.links] * (1 + 1e-9))
    assert found.packing.rate == pytest.approx(found.ceiling, rel=1e-6)
    return found.packing.rate


def usage(graph, tree):
    pairs = [(v, up) for v, up in enumerate(tree.up) if v != up]
    pairs += [(up, v) for v, up in enumerate(tree.down) if v != up]
    assert len(pairs) == 2 * (len(tree.up) - 1)
    hops = graph.fabric.between_nodes(*np.array(pairs).T)[0]
    return np.bincount(hops[hops >= 0], minlength=len(graph.capacity[: graph.links]))


def all_parents(size, root):
    for parents in product(range(size), repeat=size):
        reach = list(range(size))
        for _ in range(size):
            reach = [parents[vertex] for vertex in reach]
        if set(reach) == {root}:
            yield parents


@pytest.mark.parametrize(
    ("links", "rate"),
    [
        (both_ways(combinations(range(6), 2)), 3),
        (both_ways(cycle(6)), 1.2),
        (one_way(cycle(6)), 0.6),
        (both_ways(nx.petersen_graph().edges), 15 / 9),
    ],
)
def test_known_optima(links, rate):
    graph = machine(links=links)
    assert packed(graph) == pytest.approx(rate * GBIT, rel=1e-7)
    assert graph.fabric.best_rate() == pytest.approx(rate * GBIT, rel=1e-7)


def test_the_optimum_equals_a_brute_force_over_partitions():
    for seed in range(15):
        graph = machine(links=random_links(3 + seed % 5, seed, density=seed / 15))
        assert packed(graph) == pytest.approx(brute_force_bound(graph), rel=1e-6)


@pytest.mark.parametrize(("symmetric", "nics"), [(False, None), (False, "0.7 Gbps"), (True, "0.9 Gbps")])
def test_the_optimum_equals_a_program_over_all_trees(symmetric, nics):
    trees = [Tree(root, *pair) for root in range(4) for pair in product(all_parents(4, root), repeat=2)]
    for seed in range(3):
        graph = machine(links=random_links(4, seed, symmetric), bandwidth=nics)
        columns = np.array([usage(graph, tree) for tree in trees]).T
        best = (
            -linprog(-np.ones(len(trees)), A_ub=columns, b_ub=graph.capacity[: graph.links] / GBIT).fun * GBIT
        )
        assert packed(graph) == pytest.approx(best, rel=1e-6)
        assert best * (1 - 1e-6) <= graph.fabric.best_rate() <= best * (1 + 1e-6 if symmetric else 1.2)


def test_under_equal_nics_alone_the_optimum_is_the_rings():
    assert packed(machine(nodes=6, bandwidth="1 Gbit/s")) == pytest.approx(0.6 * GBIT)


def test_arborescences_are_the_cheapest_from_every_root():
    random = np.random.default_rng(0)
    every = [np.array(list(all_parents(5, root))) for root in range(5)]
    for _ in range(40):
        cost = random.integers(0, 6, (5, 5)) * (1.0 - np.eye(5))
        found = Arborescences(cost)
        for root, options in enumerate(every):
            least = cost[options, np.arange(5)].sum(axis=1).min()
            assert list(found.parents(root)) in options.tolist()
            assert cost[found.parents(root), np.arange(5)].sum() == found.costs[root] == least


def test_the_integer_program_picks_the_best_few():
    overlay = overlay_of(machine(links=random_links(6, 3, density=0.8)))
    trees = list(dict.fromkeys(Grower(overlay).candidates(inf, 0.05 * GBIT, 0, single=False)[0]))[:8]
    best = max(share(overlay, list(pair))[0].rate for pair in combinations(trees, 2))
    assert best < 0.9 * share(overlay, trees)[0].rate
    assert select(overlay, trees, 2, 0.0, Deadline(60)).rate == pytest.approx(best, rel=0.005)


def test_a_single_tree_is_the_widest():
    for seed in range(5):
        links = random_links(8, seed)
        widest = nx.maximum_spanning_tree(
            nx.Graph((k["a"], k["b"], {"weight": k["bandwidth_gbps"]}) for k in links)
        )
        for name in ("mtree", "tree_packing"):
            plan = predict({"links": links}, {"name": name, "trees": 1, "chunks": 1}).plan
            assert len(plan["trees"]) == 1
            assert plan["rate_GBps"] * 8 == pytest.approx(min(w for *_, w in widest.edges(data="weight")))


def test_mtree_keeps_its_limits():
    links = random_links(8, 1, density=0.8)
    graph = nx.Graph((str(k["a"]), str(k["b"]), {"weight": k["latency_ms"] / 1e3}) for k in links)
    asked = {"name": "mtree", "trees": 3, "max_height": "7 ms", "min_rate": "150 Mbit/s", "chunks": 1}
    plan = predict({"links": links}, asked).plan
    assert 1 < len(plan["trees"]) <= 3
    assert sum(tree["share"] for tree in plan["trees"]) == pytest.approx(1)
    for tree in plan["trees"]:
        edges = graph.edge_subgraph(map(tuple, tree["edges"]))
        assert nx.is_tree(edges) and len(edges) == 8
        assert tree["height_s"] == pytest.approx(nx.eccentricity(edges, tree["root"], weight="weight"))
        assert tree["height_s"] <= 0.007 and tree["share"] * plan["rate_GBps"] * 8000 >= 150 - 1e-6


def test_the_height_search_trades_rate_for_height():
    links = both_ways(
        [*((site, site + 1, 1.0) for site in range(6)), *((0, site, 0.8) for site in range(2, 7))]
    )
    for rho, height, rate in ((1, 0.003, 1.0), (0.75, 0.001, 0.8)):
        plan = predict({"links": links}, {"name": "mtree", "trees": 1, "rho": rho, "chunks": 1}).plan
        assert (plan["trees"][0]["height_s"], plan["rate_GBps"] * 8) == pytest.approx((height, rate))


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        # The diameter, 11 ms, is within twice this height, but no root is.
        ({"name": "mtree", "max_height": "6 ms"}, "From the best root, [AB], [AB] is 10 ms away"),
        ({"name": "mtree", "min_rate": "500 Mbit/s"}, "no tree reaches C over links of min_rate"),
        ({"name": "mtree", "max_height": 3}, "max_height.*no unit"),
        ({"name": "mtree", "rho": 1.5}, "rho must be"),
        ({"name": "mtree", "trees": 0}, "trees must be"),
        ({"name": "tree_packing", "chunks": "many"}, "chunks must be"),
        ({"name": "tree_packing", "time_limit": 5}, "time_limit.*no unit"),
        ({"name": "ring", "order": "best"}, 'order must be "ranks" or "graph"'),
    ],
)
def test_limits_that_cannot_be_met(algorithm, message):
    with pytest.raises(emu.ScenarioError, match=message):
        predict({"links": both_ways([("A", "B", 1, 10), ("B", "C", 0.1, 1)])}, algorithm)


@pytest.mark.parametrize("name", ["mtree", "tree_packing"])
def test_a_solver_out_of_time_says_so_and_still_has_a_plan(name):
    algorithm = {"name": name, "time_limit": "1 ns"}
    (run,) = emu.check({"cluster": {"links": random_links(8, 0)}, "allreduce": {"algorithm": algorithm}})
    assert run.correct and "ran out of time" in run.warnings[0]


@pytest.mark.parametrize("symmetric", [True, False])
def test_tree_packing_comes_within_a_tenth_of_the_bound(symmetric):
    run = predict({"links": random_links(7, 0, symmetric)}, {"name": "tree_packing", "chunks": 50})
    assert 1 <= run.time_s / run.lower_bound_s < 1.1


@pytest.mark.parametrize(
    "cluster",
    [
        {"links": random_links(6, 0, density=0.8), "bandwidth": "1.5 Gbit/s"},
        {"links": random_links(5, 1, symmetric=False), "bandwidth": "1 Gbit/s"},
        {"nodes": 8, "bandwidth": ["2 Gbit/s"] + ["10 Gbit/s"] * 7},
        {"nodes": 12, "nodes_per_rack": 4, "uplink_bandwidth": "5 Gbit/s"},
        {"nodes": 12, "fabric": {"name": "fat_tree", "nodes_per_switch": 4, "oversubscription": 8}},
        {"nodes": 12, "fabric": DRAGONFLY},
        {"bandwidth": "1 Gbit/s", "fabric": {"name": "torus", "shape": [3, 3]}},
    ],
)
def test_tree_packing_nears_the_bound_where_flows_share_links(cluster):
    run = predict(cluster, {"name": "tree_packing", "chunks": 40})
    assert 1 <= run.time_s / run.lower_bound_s < 1.12


def test_fair_shares_by_hand():
    # Node 0's NIC of 1 feeds two flows, which leaves 4 - 0.5 of node 2's to the flow from node 1.
    overlay = overlay_of(machine(nodes=3, bandwidth=["1 Gbit/s", "9 Gbit/s", "4 Gbit/s"]))
    fair = overlay.fairly_shared(~np.eye(3, dtype=bool))
    assert sorted(fair.capacity / 2 / GBIT) == pytest.approx([0.5, 0.5, 3.5])  # each holds both directions


def test_trees_with_few_chunks_say_how_many_would_be_faster(monkeypatch):
    monkeypatch.setattr("emu.search.trees.choice._SHARINGS", 1)
    cluster = {"nodes": 12, "nodes_per_rack": 4, "uplink_bandwidth": "5 Gbit/s"}
    quick = predict(cluster, "mtree")
    advised = predict(cluster, {"name": "mtree", "chunks": int(quick.warnings[0].split()[-3])})
    assert advised.time_s < 0.8 * quick.time_s and not advised.warnings


def test_a_tiny_tensor_takes_the_lowest_tree():
    links = both_ways([(0, 1, 9, 30), (1, 2, 9, 30), (2, 3, 9, 30), *((4, site, 1, 5) for site in range(4))])
    assert predict({"links": links}, "tree_packing", 400).time_s == pytest.approx(0.010, rel=0.01)


@pytest.mark.parametrize("name", ["mtree", "tree_packing"])
def test_planners_go_round_a_link_that_has_slowed(name):
    slow = {"kind": "slow", "what": "link", "factor": 1000, "node": 0, "peer": 1}
    run = predict({"links": both_ways(cycle(4))}, {"name": name, "chunks": 50}, faults=[slow])
    assert run.time_s == pytest.approx(1e9 / GBIT, rel=0.15)


def test_the_ordered_ring_is_the_best_of_all_orders():
    links = random_links(5, 4, symmetric=False)
    cluster = {"links": [link | {"latency_ms": link["latency_ms"] / 1000} for link in links]}
    runs = [predict(cluster | {"sites": [0, *rest]}) for rest in permutations(range(1, 5))]
    ordered = predict(cluster, {"name": "ring", "order": "graph"})
    assert ordered.time_s == pytest.approx(min(run.time_s for run in runs), rel=0.02)
    assert (runs[0].parameters, runs[0].plan) == ({}, None)


def test_the_ordered_ring_finds_a_hidden_cycle():
    order = np.random.default_rng(0).permutation(14).tolist()
    fast = {frozenset((order[a], order[b])) for a, b in cycle(14)}
    links = both_ways((a, b, 1 if {a, b} in fast else 0.1) for a, b in combinations(range(14), 2))
    ring = predict({"links": links}, {"name": "ring", "order": "graph"}).plan["ring"]
    assert {frozenset((int(ring[a]), int(ring[b]))) for a, b in cycle(14)} == fast


def test_a_handful_of_trees_stands_in_only_where_it_keeps_the_rate(monkeypatch):
    monkeypatch.setattr("emu.search.trees.choice._SHARINGS", 1)  # so that any packing is too crowded

    def trees(cluster, **given):
        allreduce = {"algorithm": {"name": "tree_packing", **given}, "size": "64 MiB"}
        return len(emu.predict({"cluster": cluster, "allreduce": allreduce})[0].plan["trees"])

    assert trees({"nodes": 8}) <= 4 < trees({"nodes": 8}, trees=100)
    links = [{"a": a, "b": b, "bandwidth": "1 Gbit/s", "rtt": "0 s"} for a, b in combinations(range(16), 2)]
    assert trees({"links": links}) > 4


@pytest.mark.parametrize(
    ("cluster", "planned"),
    [
        ({"nodes": 72}, True),
        ({"nodes": 80}, False),
        ({"nodes": 80, "latency": "100 us"}, True),
        ({"nodes": 80, "fabric": {"name": "fat_tree", "nodes_per_switch": 8, "oversubscription": 8}}, False),
        ({"nodes": 80, "fabric": {"name": "fat_tree", "nodes_per_switch": 8, "oversubscription": 9}}, True),
        ({"nodes": 80, "bandwidth": ["1 Gbit/s"] + ["10 Gbit/s"] * 79}, True),
        ({"fabric": {"name": "torus", "shape": [8, 10]}}, True),
    ],
)
def test_a_search_plans_trees_for_many_nodes_only_where_they_can_win(cluster, planned):
    built = machine(**cluster)
    context = context_for(plan_on(built, "ring", 1, proved=False).spec, Conditions(built, (), 0))
    assert [Algorithm.of(name).suits(context) for name in ("mtree", "tree_packing")] == [planned] * 2
