from collections import Counter
from itertools import pairwise, permutations

import networkx as nx
import numpy as np
import pytest

import emu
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

INSTANT = {"message_overhead": "1 ns", "core_bandwidth": "1000 TB/s", "memory_bandwidth": "1000 TB/s"}


def route(graph, source, target):
    hops, latency = graph.fabric.between_nodes(np.array([source]), np.array([target]))
    return [graph.link_name(link) for link in hops[0] if link >= 0], latency[0]


@pytest.mark.parametrize("symmetric", [True, False])
def test_pairs_use_their_own_link_or_else_the_least_latency(symmetric):
    graph = machine(links=random_links(12, 0, symmetric, density=0.2))
    plain = nx.DiGraph((link.source, link.target, {"weight": link.latency}) for link in graph.fabric.links)
    for source, lengths in nx.all_pairs_dijkstra_path_length(plain):
        for target in lengths.keys() - {source}:
            names, latency = route(graph, source, target)
            edges = [tuple(map(int, name.split(" -> "))) for name in names]
            assert nx.has_path(nx.DiGraph(edges), source, target)
            own = plain.get_edge_data(source, target)
            assert latency == pytest.approx(own["weight"] if own else lengths[target])
            assert latency == pytest.approx(sum(plain.edges[edge]["weight"] for edge in edges))


def grid_links(size):
    return both_ways(
        [(a, b) for a, b in nx.convert_node_labels_to_integers(nx.grid_graph([size] * 2, True)).edges]
    )


def test_a_flow_is_spread_evenly_over_paths_that_tie():
    graph = machine(links=grid_links(4))
    plain = nx.Graph((link.source, link.target) for link in graph.fabric.links)
    pairs = list(permutations(range(16), 2))
    routes = graph.fabric.routes(*np.array(pairs).T)[0]
    for flow, pair in enumerate(pairs):
        paths = list(nx.all_shortest_paths(plain, *pair))
        counts = Counter(f"{a} -> {b}" for path in paths for a, b in pairwise(path))
        shares = {graph.link_name(link): share for link, share in routes[flow].items()}
        assert shares == pytest.approx({link: count / len(paths) for link, count in counts.items()})


def test_ties_do_not_slow_a_ring_on_a_torus():
    run = predict({"links": grid_links(4), **INSTANT})
    assert run.time_s == pytest.approx(30 / 16 * 1e9 / GBIT, rel=0.01)


@pytest.mark.parametrize("nics", [{}, {"bandwidth": "5 Gbit/s"}])
def test_sites_with_no_nodes_are_switches(nics):
    # The thin link leads to a switch that has nothing to say, so it is no part of the bound.
    links = both_ways(["AS", "BS", "CS", "DS", ("S", "idle", 1e-3)], ms=0)
    for sizes in ({"s": 0, "idle": 0}, [1, 0, 1, 1, 1, 0]):
        cluster = {"links": links, "nodes_per_site": sizes, **INSTANT, **nics}
        assert list(machine(**cluster).node_names) == list("ABCD")
        for algorithm in ("ring", {"name": "ring", "order": "graph"}, "tree_packing"):
            run = predict(cluster, algorithm)
            assert run.lower_bound_s == pytest.approx(1.5e9 / GBIT)
            assert run.lower_bound_s <= run.time_s < 1.15 * run.lower_bound_s
    for sizes, message in (({"T": 0}, 'no site "T"'), (0, "all sites are")):
        with pytest.raises(emu.ScenarioError, match=message):
            machine(links=links, nodes_per_site=sizes)


def test_nics_count_at_the_ends_of_a_route_only():
    graph = machine(links=both_ways(["AB", "BC"]), nodes_per_site=[2, 1, 1], bandwidth="1 Gbit/s")
    names, latency = route(graph, 1, 3)
    assert (sorted(names), latency) == (["A -> B", "A/1 NIC out", "B -> C", "C NIC in"], 0.002)
    assert route(graph, 0, 1) == (["A/0 NIC out", "A/1 NIC in"], pytest.approx(10e-6))


def test_routed_pairs_share_the_links_on_the_way():
    # On a line of three, each link carries two thirds of the tensor in each of direct's two rounds.
    run = predict({"links": both_ways(["AB", "BC"], ms=0), **INSTANT}, "direct", "3 GB")
    assert run.time_s == pytest.approx(4e9 / GBIT, rel=1e-4)
    assert run.busiest_link["bytes"] == 4e9


@pytest.mark.parametrize("symmetric", [True, False])
def test_the_bound_equals_a_brute_force_over_partitions(symmetric):
    for seed in range(25):
        graph = machine(links=random_links(3 + seed % 5, seed, symmetric, density=seed / 25))
        assert graph.fabric.best_rate() == pytest.approx(brute_force_bound(graph), rel=1e-6)


def test_the_bound_finds_a_cut_between_dense_groups():
    groups = [(first + a, first + b, 1000) for first in (0, 3, 6) for a, b in cycle(3)]
    graph = machine(links=both_ways([*groups, (0, 3, 1e-3), (4, 6, 1e-3), (7, 1, 1e-3)]))
    assert graph.fabric.best_rate() == pytest.approx(1.5e-3 * GBIT)


@pytest.mark.parametrize(
    "cluster",
    [
        {"links": one_way(cycle(4), ms=0)},
        {"links": one_way([*((a, b, 1) for a, b in cycle(4)), *((b, a, 0.01) for a, b in cycle(4))], ms=0)},
        {"links": random_links(5, 1, symmetric=False), "bandwidth": "1 Gbit/s"},
        {"links": random_links(4, 2), "bandwidth": "500 Mbit/s", "nodes_per_site": [2, 1, 3, 1]},
        {"links": both_ways(["AB", "BC"], ms=0), "bandwidth": ["9 Gbit/s", "1 Gbit/s", "9 Gbit/s"]},
        {"nodes": 6, "nodes_per_rack": 2, "uplink_bandwidth": "5 Gbit/s"},
    ],
)
def test_no_algorithm_beats_the_bound_and_the_best_comes_near(cluster):
    trees = [{"name": name, "chunks": 60} for name in ("mtree", "tree_packing")]
    names = ["ring", {"name": "ring", "order": "graph"}, "direct", "rabenseifner", "parameter_server", *trees]
    runs = emu.predict({"cluster": cluster | INSTANT, "allreduce": {"size": "1 GB", "algorithm": names}})
    assert 0.85 < max(run.lower_bound_s / run.time_s for run in runs) <= 1 + 1e-9


def test_a_node_that_outruns_its_best_link_gets_a_warning():
    cluster = {"links": both_ways(cycle(3))}
    assert "NICs are unlimited" in predict(cluster, "tree_packing").warnings[0]
    assert not predict({"links": both_ways(["AB", "BC"])}, "ring").warnings  # B forwards, but sends no more
    assert not predict(cluster | {"bandwidth": "10 Gbit/s"}, "tree_packing").warnings


def test_faults_hit_the_links_of_a_site_or_of_a_pair():
    cluster, slow = {"links": both_ways(cycle(4)), **INSTANT}, {"kind": "slow", "what": "link", "factor": 4}
    usual = predict(cluster).time_s
    for target in ({"node": 1}, {"node": 1, "peer": 2}):
        assert predict(cluster, faults=[slow | target]).time_s == pytest.approx(4 * usual, rel=0.01)
    with pytest.raises(emu.ScenarioError, match="no link joins 0 and its peer, 2"):
        predict(cluster, faults=[slow | {"node": 0, "peer": 2}])
    with pytest.raises(emu.ScenarioError, match="0/0 has no link of its own"):
        predict(cluster | {"nodes_per_site": 2}, faults=[slow | {"node": 0}])


def test_racks_share_their_uplinks():
    cluster = {"nodes": 4, "nodes_per_rack": 2, "uplink_bandwidth": "1 Gbit/s", **INSTANT}
    run = predict(cluster, "direct")  # four quarters leave a rack in each of two rounds
    assert run.time_s == pytest.approx(2e9 / GBIT, rel=1e-4)
    assert run.lower_bound_s == pytest.approx(1e9 / GBIT)
    assert run.busiest_link["name"].startswith("leaf")
    racks = machine(**cluster)
    assert [racks.link_ends(link) for link in (0, 5, 10)] == [
        ("node 0", "leaf 0"),
        ("leaf 1", "node 2"),
        ("leaf 1", "spines"),
    ]
    assert machine(nodes=4).link_ends(6) == ("node 3", "switch")


@pytest.mark.parametrize(
    ("keys", "most"),
    [({"jitter": "5 ms"}, 1.5), ({"bandwidth_variation": 0.5, "variation_period": "10 ms"}, 2)],
)
def test_noise_is_seeded_and_only_slows(keys, most):
    cluster = {"links": both_ways(cycle(3))}
    steady = predict(cluster, size="4 MB").time_s
    first, same, other = (
        predict(cluster | keys, size="4 MB", run={"seed": seed}).times_s for seed in (1, 1, 2)
    )
    assert first == same != other
    assert len(set(first)) == len(first) > 1
    assert all(steady < time < most * steady for time in first + other)
