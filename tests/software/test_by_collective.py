"""What a library's software and a NIC's message rate add, worked by hand."""

import pytest

import emu
from emu.scenario.software import WITH_OWN_PASSES
from emu.search.registry import names

WIRE = {"bandwidth": "1 GB/s", "latency": "10 us", "message_overhead": "0 s", "core_bandwidth": "1 GB/s"}


def microseconds(cluster, collective="allreduce", algorithm="recursive_doubling", size=1000):
    (run,) = emu.predict({"cluster": WIRE | cluster, collective: {"algorithm": algorithm, "size": size}})
    assert sum(run.critical_path.values()) == pytest.approx(run.time_s)
    return run.time_s * 1e6


@pytest.mark.parametrize(
    ("software", "expected"),
    [
        ({}, 1 + 10 + 1),  # the bytes, the flight, and the sum
        ({"passes": 3}, 1 + 10 + 3),
        ({"passes": {"100 B": 1, "10000 B": 9}}, 1 + 10 + 3),
        ({"passes": {"10 B": 1, "100 B": 2}}, 1 + 10 + 2),
        ({"passes": 3, "passes_by_algorithm": {"recursive_doubling": 2}}, 1 + 10 + 2),
        ({"passes": 3, "passes_by_algorithm": {"direct": 2}}, 1 + 10 + 3),
        ({"latency_factor": 0.5}, 1 + 5 + 1),
        ({"call_overhead": "7 us"}, 7 + 1 + 10 + 1),
    ],
)
def test_software_between_two_nodes(software, expected):
    assert microseconds({"nodes": 2, "software": {"allreduce": software}}) == pytest.approx(expected)
    assert microseconds({"nodes": 2, "software": {"all_gather": software}}) == pytest.approx(12)


def test_the_sync_factor_scales_signals_alone():
    node = {"nodes": 1, "ranks_per_node": 2, "sync_overhead": "4 us"}
    faster = node | {"software": {"allreduce": {"sync_factor": 0.25}}}
    assert microseconds(node) - microseconds(faster) == pytest.approx(3)


def test_a_plain_message_is_spared_the_broadcasts_software():
    cluster = {"software": {"broadcast": {"latency_factor": 0.1}}}
    assert microseconds(cluster | {"nodes": 2}, "broadcast", "binomial_tree") == pytest.approx(1 + 10)
    assert microseconds(cluster | {"nodes": 4}, "broadcast", "binomial_tree") == pytest.approx(2 * (1 + 1))


def test_ranks_share_their_nics_message_rate():
    cluster = {"nodes": 2, "ranks_per_node": 4}
    assert microseconds(cluster | {"message_gap": "2 us"}) - microseconds(cluster) == pytest.approx(4 * 2)


def test_each_copy_costs_its_overhead():
    # Each of two ranks packs one block, unpacks one, and copies its own.
    call = "all_to_all", "bruck"
    added = microseconds({"nodes": 2, "copy_overhead": "3 us"}, *call) - microseconds({"nodes": 2}, *call)
    assert added == pytest.approx(3 * 3)


def test_an_all_to_all_with_two_buffers_puts_nothing_back():
    call, cluster = ("all_to_all", "pairwise"), {"nodes": 2, "copy_overhead": "3 us"}
    assert microseconds(cluster, *call) == pytest.approx(0.5 + 10 + 3.5)
    assert microseconds(cluster | {"software": {"all_to_all": {"in_place": False}}}, *call) == pytest.approx(
        10.5
    )


def test_the_one_node_factor_spares_calls_between_nodes():
    slower = {"software": {"allreduce": {"one_node_factor": 3}}}
    node = {"nodes": 1, "ranks_per_node": 2}
    everywhere = {"software": {"allreduce": {"passes": 3}}}
    assert microseconds(node | slower) == pytest.approx(microseconds(node | everywhere))
    assert microseconds(node | slower) > microseconds(node)
    assert microseconds({"nodes": 2} | slower) == pytest.approx(12)


@pytest.mark.parametrize("collective", ["allreduce", "all_gather", "reduce_scatter", "all_to_all"])
def test_each_algorithm_that_may_have_its_own_passes_obeys_them(collective):
    node = {"nodes": 1, "ranks_per_node": 4}
    for name in WITH_OWN_PASSES.intersection(names(collective)):
        own, shared = ({"passes_by_algorithm": {name: 3}}, {"passes": 3})
        times = [
            microseconds(node | {"software": {collective: each}}, collective, name)
            for each in (own, shared, {})
        ]
        assert times[0] == times[1] > times[2], name


def test_nccl_chooses_by_the_rated_link():
    def generation(**cluster):
        gpus = {
            "nodes": 1,
            "ranks_per_node": 2,
            "levels": [{"name": "gpu", "count": 2, "link_bandwidth": "300 GB/s"}],
        }
        return emu.predict({"cluster": gpus | cluster, "allreduce": {"algorithm": "nccl"}})[0].parameters[
            "gpu"
        ]

    assert (generation(), generation(rated={"gpu_link_bandwidth": "450 GB/s"})) == ("ampere", "hopper")


@pytest.mark.parametrize(
    ("software", "message"),
    [
        ({"allreduce": {"passes": 0.5}}, "from 1 to"),
        ({"allreduce": {"passes_by_algorithm": {"dierct": 2}}}, "Did you mean direct"),
        ({"alreduce": {}}, "allreduce"),
        ({"allreduce": {"pases": 2}}, "passes"),
        ({"passes": 2}, "a table for each collective"),
    ],
)
def test_bad_software_is_refused(software, message):
    with pytest.raises(emu.ScenarioError, match=message):
        microseconds({"nodes": 2, "software": software})
