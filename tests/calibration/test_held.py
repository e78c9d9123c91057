"""A fit invents no hardware, and compares like with like."""

import os
import subprocess
import sys
import tomllib

import pytest

import emu
from emu.common.units import parse_rate, parse_time

SIZES = [4**power for power in range(4, 14)]
FLAT = {8: 36.4, 32: 36.1, 128: 36.3, 256: 35.8}


def gpus(nodes, each, nic):
    level = {"name": "gpu", "count": each, "link_bandwidth": "450 GB/s"}
    return {"nodes": nodes, "ranks_per_node": each, "nics": each, "bandwidth": nic, "levels": [level]}


def test_a_gpu_log_gives_the_links_own_rate(logs):
    times = logs.times(gpus(4, 1, "100 Gbit/s"), SIZES, "nccl")
    cluster = emu.calibrate(logs.write(logs.nccl(times, 4, 1))).scenario["cluster"]
    assert parse_rate(cluster["bandwidth"]) == pytest.approx(12.5e9, rel=0.1)
    assert (cluster["library"], cluster["transport"]) == ("nccl", "infiniband")


@pytest.mark.parametrize("tool", ["nccl", "Allreduce Latency", "Latency", "Bandwidth"])
def test_a_short_sweep_leaves_the_bandwidth_at_its_default_and_predictions_say_so(logs, tool):
    figures = {size: size / 2 for size in FLAT} if tool == "Bandwidth" else FLAT
    calibration = emu.calibrate(
        logs.write(logs.nccl(FLAT) if tool == "nccl" else logs.osu(tool, figures)), nodes=2
    )
    scenario = calibration.scenario
    assert (scenario["cluster"]["bandwidth"], scenario["calibration"]["held_at"]["bandwidth"]) == (
        "10 Gbit/s",
    ) * 2
    assert "do not show the bandwidth" in calibration.warnings[0]

    def leans(**overrides):
        run = emu.predict(scenario, overrides)[0]
        said = any("leans on cluster.bandwidth" in warning for warning in run.warnings)
        assert (run.range_s is None) == said or tool == "Bandwidth"  # that one holds the latency too
        return said

    assert [leans(size="64 MiB"), leans(size=64), leans(size="64 MiB", bandwidth="25 Gbit/s")] == [
        True,
        False,
        False,
    ]


def test_a_short_sweep_that_beats_the_default_promises_nothing_of_large_sizes(logs):
    calibration = emu.calibrate(logs.write(logs.nccl({size * 128: 9.0 for size in FLAT})))
    assert "up to 32 KiB, do not show the bandwidth" in calibration.warnings[0]
    assert emu.predict(calibration.scenario, {"size": "64 MiB"})[0].range_s is None


def test_large_sizes_alone_leave_the_latency_at_its_default(logs):
    rows = [(2, 1, "ring", size, size / 1000) for size in (2**24, 2**25, 2**26)]
    scenario = emu.calibrate(logs.write(logs.csv(rows))).scenario
    assert scenario["calibration"]["held_at"]["latency"] == "10 us"
    assert "leans on cluster.latency" in emu.predict(scenario, {"size": 64})[0].warnings[0]
    assert emu.predict(scenario, {"size": 2**25})[0].warnings == []


def test_a_short_sweep_on_one_node_leaves_the_core_at_its_default(logs):
    assert (
        emu.calibrate(logs.write(logs.nccl(FLAT, 1, 4))).scenario["calibration"]["held_at"]["core_bandwidth"]
        == "1 TB/s"
    )


def test_a_mean_over_ranks_is_compared_with_the_timers_mean(logs):
    # In a tree of four with a latency L, the root ends after 2 L, its children after 3 L, the last after 4 L.
    text = "nodes,algorithm,over_ranks,bytes,time_us\n4,binomial_tree,{0},4,{1}\n4,binomial_tree,{0},8,{1}\n"
    for over_ranks, microseconds in (("mean", 3000), ("slowest", 4000)):
        cluster = emu.calibrate(logs.write(text.format(over_ranks, microseconds))).scenario["cluster"]
        assert parse_time(cluster["latency"]) == pytest.approx(1e-3, rel=0.01)


def test_tests_that_the_fit_has_no_use_for_are_named(logs):
    put = logs.write("# OSU MPI_Put Latency Test\n# Size Latency (us)\n8 1.00\n", "put")
    with pytest.raises(emu.ScenarioError, match=r"no row that can be timed\. Left out: OSU's MPI_Put"):
        emu.calibrate(put)
    notes = emu.calibrate([put, logs.write(logs.nccl(FLAT))]).scenario["calibration"]["notes"]
    assert any("MPI_Put" in note for note in notes)


def test_standard_output_gets_valid_toml_whatever_the_file_is_called(logs):
    path = logs.write(logs.osu("Allreduce Latency", FLAT), os.fsdecode(b"m\xe9sure.log"))
    command = [sys.executable, "-m", "emu", "calibrate", path, "--nodes", "2", "-o", "/dev/stdout"]
    scenario = tomllib.loads(subprocess.run(command, capture_output=True, check=True).stdout.decode())
    assert scenario["calibration"]["sources"][0].endswith("m\\xe9sure.log")


@pytest.mark.parametrize("form", ["log", "csv"])
def test_a_lone_gpu_does_not_get_all_the_nics_of_its_node(logs, form):
    cluster, sizes = gpus(2, 8, "400 Gbit/s"), [2**24, 2**26, 2**28, 2**30]
    times = logs.times(cluster, sizes, "nccl")
    rows = [(2, 8, "auto", size, time) for size, time in times.items()]
    scenario = emu.calibrate(logs.write(logs.nccl(times, 2, 8) if form == "log" else logs.csv(rows))).scenario
    (run,) = emu.predict(scenario, {"ranks_per_node": 1, "size": 2**30})
    truth = logs.times(cluster | {"ranks_per_node": 1}, [2**30], "nccl")[2**30] * 1e-6
    assert run.time_s == pytest.approx(truth, rel=0.4) and run.range_s[0] < truth < run.range_s[1]
    assert "how many NICs" in run.warnings[-1]
