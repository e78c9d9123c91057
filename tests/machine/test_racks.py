"""Racks are a short way to write a fat tree of two tiers, so every command must answer alike for both."""

import json
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.machine.description import describe
from tests.machine.networks import machine

ALGORITHMS = ["ring", "direct", "in_network", "fmcc_rt", {"name": "ring", "order": "graph"}]
FIGURES = ("time_s", "lower_bound_s", "step_time_s", "network_bytes", "link_s", "shared_link_s")
CHOICES = ("status", "correct", "algorithm", "parameters", "limited_by", "per_rank")


def spellings(cluster, in_rack, oversubscription):
    rate = in_rack * cluster.get("nics", 1) * 2**30 / oversubscription
    cluster = cluster | {"bandwidth": f"{2**30} B/s"}
    tree = {"name": "fat_tree", "nodes_per_switch": in_rack, "oversubscription": oversubscription}
    racks = {"nodes_per_rack": in_rack, "uplink_bandwidth": f"{rate} B/s"}
    return cluster | racks, cluster | {"fabric": tree}


@st.composite
def twins(draw):
    few, nodes = st.integers(1, 2), draw(st.integers(2, 5))
    speeds = st.lists(st.sampled_from(["1 TFLOP/s", "10 GFLOP/s"]), min_size=nodes, max_size=nodes)
    cluster = {"nodes": nodes, "ranks_per_node": draw(few), "nics": draw(few), "flops": draw(speeds)}
    return spellings(cluster, draw(st.integers(1, 3)), draw(st.sampled_from([1, 2, 64])))


def answers(rows):
    return [{key: row.get(key) for key in (*FIGURES, *CHOICES, "busiest_link")} for row in rows]


def assert_alike(command, pair, **tables):
    racks, tree = (answers(command({"cluster": cluster, **tables})) for cluster in pair)
    assert racks == tree
    assert {row["status"] for row in racks} == {"ok"}


@settings(max_examples=6)
@given(twins())
def test_commands_that_start_no_process_agree(pair):
    call = {"size": "1 MiB", "algorithm": ALGORITHMS}
    assert_alike(emu.predict, pair, allreduce=call)
    assert_alike(emu.check, pair, allreduce=call)
    assert_alike(lambda scenario: emu.tune(scenario, budget=2000), pair, broadcast={"size": "1 MiB"})
    assert_alike(emu.predict, pair, train={"model": "mlp", "parallelism": "model", "placement": "optimal"})
    racks, tree = (json.dumps(describe(machine(**cluster)) | {"warnings": []}) for cluster in pair)
    assert racks.replace("uplink_bandwidth", "fabric.oversubscription") == tree


def test_commands_that_start_processes_agree(cli):
    pair, run = spellings({"nodes": 3}, 2, 8), {"clock": "virtual", "compute": "none"}
    assert_alike(emu.run, pair, allreduce={"size": "64 KiB"}, run=run)
    assert_alike(emu.train, pair, train={"model": "mlp", "epochs": 1}, run=run)
    Path("rank.py").write_text("import emu, numpy\nemu.world().allreduce(numpy.ones(4096))\n")
    printed = []
    for cluster in pair:
        Path("s.toml").write_text(tomli_w.dumps({"cluster": cluster, "run": run}))
        job = cli("exec", "--json", "s.toml", "rank.py")
        bench = cli("bench", "s.toml", "-b", "1M", "-e", "1M")
        assert job.status == bench.status == 0
        printed.append((answers(json.loads(job.out)["runs"]), bench.out))
    assert printed[0] == printed[1]


@pytest.mark.parametrize(
    "network",
    [
        spellings({}, 2, 200)[0],
        spellings({}, 2, 200)[1],
        {"fabric": {"name": "dragonfly", "nodes_per_switch": 2, "local_bandwidth": "10 MB/s"}},
        {"bandwidth": "10 MB/s", "levels": [{"count": 1, "link_bandwidth": "1 GB/s", "nodes_per_switch": 2}]},
    ],
    ids=["racks", "fat tree", "dragonfly", "nvlink domains"],
)
def test_the_optimal_placement_finds_two_fast_nodes_on_one_switch(network):
    cluster = {
        "nodes": 4,
        "bandwidth": "1 GB/s",
        "flops": ["1 TFLOP/s", "1 GFLOP/s", "1 TFLOP/s", "1 TFLOP/s"],
    }
    train = {"model": "vgg16", "parallelism": "model", "placement": "optimal"}
    (run,) = emu.predict({"cluster": cluster | network, "train": train})
    assert {layer["rank"] for layer in run.layers} == {2, 3}


def test_racks_may_have_uplinks_faster_than_their_nodes():
    built = machine(nodes=4, nodes_per_rack=2, uplink_bandwidth="40 Gbit/s")
    assert "fat tree of 2 leaves at 0.5:1" in built.heading()
