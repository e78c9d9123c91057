"""Switches that reduce: SHARP between nodes, and NVLS inside one."""

import ml_dtypes
import numpy as np
import psutil
import pytest

import emu
from tests.algorithms.plans import plan, traffic
from tests.algorithms.test_processes import sums_exactly, whole_numbers
from tests.algorithms.test_torus import FREE_NODES

FAT_TREE = {"name": "fat_tree", "nodes_per_switch": 2}
NETWORKS = {
    "one switch": {},
    "racks": {"nodes_per_rack": 3, "uplink_bandwidth": "30 Gbit/s"},
    "two tiers": {"fabric": FAT_TREE},
    "three tiers": {"fabric": FAT_TREE | {"switches_per_pod": 2, "routing": "ecmp"}},
    "rails": {"nics": 2, "fabric": FAT_TREE | {"rails": True}},
    "dragonfly": {"fabric": {"name": "dragonfly", "nodes_per_switch": 1, "switches_per_group": 3}},
}
GPUS = [{"name": "gpu", "count": 4, "link_bandwidth": "10 GB/s", "switch_reduces": True}]


def predict(algorithm, size, **cluster):
    return emu.predict({"cluster": cluster, "allreduce": {"algorithm": algorithm, "size": size}})


@pytest.mark.parametrize("levels", [{}, {"levels": GPUS}], ids=["plain", "nvls"])
@pytest.mark.parametrize("network", NETWORKS)
def test_it_is_proved_on_every_network_of_switches(network, levels):
    for sizes, count in (([2] * 8, 100), ([1, 3, 2, 4, 1], 7), ([4, 3, 4], 2), ([4], 9)):
        planned = plan({"name": "in_network", "chunks": 3}, sizes, count, cluster=NETWORKS[network] | levels)
        assert planned.proof.same_order_everywhere


def test_a_node_sends_its_vector_once_and_its_switch_sends_it_back():
    messages, sent = traffic(plan({"name": "in_network", "chunks": 5}, [1] * 4, 100))
    assert (messages, sent) == ([5 + 4 * 5, 5, 5, 5], [400 + 4 * 400, 400, 400, 400])


@pytest.mark.parametrize(("network", "steps"), [("one switch", 2), ("racks", 4), ("two tiers", 4)])
def test_each_step_of_the_tree_holds_one_chunk(network, steps):
    [run] = predict(
        {"name": "in_network", "chunks": 16},
        2**28,
        nodes=6,
        latency="1 ns",
        **FREE_NODES,
        **NETWORKS[network],
    )
    # Links between switches are faster than a NIC's, by the nodes that share one.
    inner = (steps - 2) / {"racks": 3}.get(network, 2)
    assert run.time_s == pytest.approx((16 + 1 + inner) * 2**24 / 1.25e9, rel=1e-3)


@pytest.mark.parametrize("network", ["one switch", "racks", "three tiers", "dragonfly"])
def test_long_vectors_take_about_half_a_rings_time(network):
    [run] = predict("in_network", "1 GiB", nodes=32, **NETWORKS[network])
    assert 0.5 < run.time_s / (2 * 2**30 * 31 / 32 / 1.25e9) < 0.56
    assert run.lower_bound_s == pytest.approx(2**30 / 1.25e9)


def test_nvls_sends_a_vector_and_a_block_over_each_link():
    [run] = predict(
        "in_network", "1 GiB", nodes=1, ranks_per_node=4, levels=GPUS, library="none", **FREE_NODES
    )
    assert run.parameters["nvls"] and run.time_s == pytest.approx(1.25 * 2**30 / 10e9, rel=0.02)


@pytest.mark.parametrize(("nodes", "vectors"), [(1, 0), (3, 6)])
def test_what_goes_to_the_switch_inside_a_node_is_no_network_traffic(nodes, vectors):
    cluster = {"nodes": nodes, "ranks_per_node": 4, "levels": GPUS}
    algorithm = {"name": "in_network", "chunks": 1}
    [predicted] = predict(algorithm, 4096, **cluster)
    with emu.Cluster(**cluster, clock="virtual") as running:
        running.run(lambda comm: comm.allreduce(np.ones(1024, np.float32)), algorithm=algorithm)
        job = running.last_job
    for result in (predicted, job):  # each GPU has a quarter of the vector
        assert (result.network_bytes, result.network_messages) == (vectors * 4096, vectors * 4)


def test_the_networks_jitter_does_not_reach_the_switch_inside_a_node():
    def seconds(nodes, **jitter):
        return predict("in_network", 4096, nodes=nodes, ranks_per_node=4, levels=GPUS, **jitter)[0].time_s

    assert seconds(1, jitter="1 ms") == pytest.approx(seconds(1))
    assert seconds(2) + 5e-4 < seconds(2, jitter="1 ms") < seconds(2) + 2e-3  # once up, and once down


def test_auto_takes_it_only_where_the_switches_reduce():
    plain, sharp = (predict("auto", "64 MiB", nodes=4, switches_reduce=said)[0] for said in (False, True))
    assert "in_network" in str(sharp.parameters) and "in_network" not in str(plain.parameters)
    assert sharp.lower_bound_s < sharp.time_s < plain.lower_bound_s


def test_a_torus_has_no_switches():
    with pytest.raises(emu.ScenarioError, match="needs switches between the nodes"):
        predict("in_network", "1 KiB", fabric={"name": "torus", "shape": [2, 2]}, nodes=4)


@pytest.mark.parametrize(
    ("cluster", "switches"),
    [
        ({"nodes": 5, "fabric": FAT_TREE, "clock": "virtual"}, 3 + 1),
        ({"nodes": 2, "ranks_per_node": 2, "nics": 2, "levels": GPUS, "clock": "wall"}, 2 + 2),
    ],
    ids=["sharp", "nvls"],
)
def test_each_switch_is_a_process(cluster, switches):
    def processes():
        return len(psutil.Process().children(recursive=True))

    with emu.Cluster(**cluster, iterations=2) as running:
        tensors = whole_numbers(running.ranks, 301)
        running.allreduce(tensors)
        before = processes()
        assert sums_exactly(running, tensors, {"name": "in_network", "chunks": 3})
        assert processes() == before + switches
        assert running.allreduce(tensors, algorithm="in_network", wire="int8_block").correct
        sums = running.run(
            lambda comm: [comm.allreduce(np.ones(n))[0] for n in (1, 9, 9)], algorithm="in_network"
        )
        assert sums == [[running.ranks] * 3] * running.ranks and processes() == before + switches


def test_a_switch_that_adds_in_float32_rounds_once():
    """In bfloat16, 256 + 1 is 256."""
    tensors = [np.full(9, 1 if rank else 256, ml_dtypes.bfloat16) for rank in range(5)]
    with emu.Cluster(nodes=5, clock="virtual", iterations=1) as running:
        for accumulate, total in (("bfloat16", 256), ("float32", 260)):
            result = running.allreduce(tensors, algorithm="in_network", accumulate=accumulate)
            assert result.correct and all((output == total).all() for output in result.outputs)


def test_one_element_takes_one_latency_since_the_switch_is_half_way():
    cluster = {"nodes": 4, "latency": "10 us", "message_overhead": "1 us", "bandwidth": "4 GB/s"}
    (run,) = emu.predict({"cluster": cluster, "allreduce": {"algorithm": "in_network", "size": "4 B"}})
    assert run.time_s == pytest.approx(1e-6 + 2 * (1e-9 + 5e-6), rel=1e-4)  # the send, then up and down
