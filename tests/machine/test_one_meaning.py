"""Keys that could be read in two ways have one meaning, and what earlier releases wrote keeps its own."""

import json

import pytest

import emu
from tests.machine.timed import messages, seconds, timeline

RING = {"size": "64 MiB", "algorithm": "ring"}
TABLE = {"nodes": 6, "bandwidth": "1 GB/s", "latency": "20 us", "message_overhead": "10 us"}
TABLE["message_time"] = {"64 B": "35 us", "100 kB": "200 us"}
# What 0.2.0 predicted for RING on one node of 16 ranks with a memory_bandwidth of 20 GB/s.
OLD_SECONDS = 0.1007
OLD_CLUSTER = {"nodes": 1, "ranks_per_node": 16, "memory_bandwidth": "20 GB/s"}


@pytest.mark.parametrize(("verb", "loads"), [("copy", 2), ("reduce", 3)])
def test_a_nodes_memory_counts_reads_and_writes_as_a_levels_does(verb, loads):
    def work(world, data):
        getattr(world, verb)(world.scratch(data.count), data)

    memory = {"memory_bandwidth": "8 GB/s"}
    for form in (
        memory,
        {"levels": [{"count": 1} | memory]},
        {"levels": [{"count": 1, "cache_size": 1}]} | memory,
    ):
        cluster = {"nodes": 1, "ranks_per_node": 4} | form
        assert seconds(work, 10**6, cluster) == pytest.approx(4 * loads * 1e6 / 8e9)


def stored(path, version, scenario):
    path.write_text(json.dumps({"emu_version": version, "scenario": scenario, "runs": []}))
    return path


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_an_earlier_result_runs_again_with_its_time(version, tmp_path):
    swept = {"cluster.memory_bandwidth": ["20 GB/s", "10 GB/s"]}
    cases = [{"cluster.memory_bandwidth": "10 GB/s"}]
    for more, factors in (({}, [1]), ({"sweep": swept}, [1, 2]), ({"cases": cases}, [2])):
        runs = emu.predict(
            stored(tmp_path / "old.json", version, {"cluster": OLD_CLUSTER, "allreduce": RING} | more)
        )
        assert [run.time_s / OLD_SECONDS for run in runs] == pytest.approx(factors, rel=0.04)


def test_an_earlier_calibration_is_migrated_once_and_a_setting_never(tmp_path):
    calibration = {"nodes": [1], "ranks_per_node": [16], "sizes": [8, 2**30]}
    scenario = {"cluster": OLD_CLUSTER, "allreduce": RING, "calibration": calibration}
    runs = emu.predict(stored(tmp_path / "old.json", "0.2.0", scenario))
    assert runs[0].time_s == pytest.approx(OLD_SECONDS, rel=0.04)
    again = stored(tmp_path / "new.json", emu.__version__, runs.scenario)
    assert emu.predict(again)[0].time_s == emu.predict(scenario)[0].time_s == runs[0].time_s
    assert emu.predict(scenario, {"memory_bandwidth": "50 GB/s"})[0].time_s == runs[0].time_s


def test_an_earlier_calibration_does_not_lose_a_quarter_of_its_pcie_links_again():
    levels = [{"name": "pair", "count": 2, "link_bandwidth": "1 GB/s"}, {"name": "gpu", "count": 1}]
    scenario = {"cluster": {"nodes": 1, "ranks_per_node": 2, "levels": levels}, "allreduce": RING}
    calibration = {"nodes": [1], "ranks_per_node": [2], "sizes": [8, 2**30]}
    assert emu.predict(scenario | {"calibration": calibration})[0].time_s == pytest.approx(
        2**26 / 1e9, rel=0.01
    )


@pytest.mark.parametrize(("overhead", "alone"), [("1 us", 200e-6), ("25 us", 200e-6), ("90 us", 210e-6)])
def test_under_a_table_all_nodes_have_one_flight(overhead, alone):
    changed = TABLE | {"message_overhead": [overhead] + ["10 us"] * 5}
    odd, usual = (timeline(messages(pair), 10**5, changed) for pair in ((0, 1), (2, 3)))
    assert (odd.seconds, usual.seconds) == pytest.approx((alone, 200e-6))
    assert odd.costs.latency == pytest.approx(usual.costs.latency)


@pytest.mark.parametrize("node", range(6))
def test_under_a_table_a_node_with_less_overhead_slows_no_call(node):
    def time(overheads):
        call = {"size": "128 KiB", "algorithm": "rabenseifner"}
        return emu.predict({"cluster": TABLE | {"message_overhead": overheads}, "allreduce": call})[0].time_s

    assert time(["1 us" if each == node else "10 us" for each in range(6)]) <= time("10 us")
