"""Which rows are taken, what is said about them, and the command."""

import json
import subprocess
import sys
import tomllib

import pytest

import emu
from emu.common.units import parse_rate
from emu.software.libraries import LIBRARIES

SIZES = [64, 4096, 2**16, 2**20, 2**22]
TIMES = {size: 40 + size / 1000 for size in SIZES}


def command(*words, folder):
    return subprocess.run([sys.executable, "-m", "emu", *words], cwd=folder, capture_output=True, text=True)


def rows(name, nodes=4, slower=1):
    return [(nodes, 1, name, size, time * slower) for size, time in TIMES.items()]


def test_from_a_log_to_a_prediction_and_a_run(logs, tmp_path):
    name = 'my "run"\n[cluster].log'
    logs.write(logs.nccl(TIMES), name)
    done = command(
        "calibrate", name, "--assume-algorithm", "Tree", "-o", "out.toml", "--json", folder=tmp_path
    )
    assert done.returncode == 0, done.stderr
    scenario = tomllib.loads((tmp_path / "out.toml").read_text())
    assert json.loads(done.stdout) == scenario
    assert scenario["calibration"]["sources"] == [name]
    assert "note: Assumed double_binary_tree" in done.stderr

    far = command("predict", "out.toml", "--set", "cluster.nodes=16", "--json", folder=tmp_path)
    result = json.loads(far.stdout)
    assert (result["runs"][0]["ranks"], result["runs"][0]["extrapolated"]) == (32, True)
    assert emu.predict(result["scenario"])[0].range_s == result["runs"][0]["range_s"]
    run = emu.run(tmp_path / "out.toml", {"run.clock": "virtual"})[0]
    assert (run.correct, run.extrapolated) == (True, False)


@pytest.mark.parametrize("output", ["out.toml", "run.log"])
def test_bad_input_exits_2_and_writes_nothing(logs, tmp_path, output):
    path = logs.write(text := logs.nccl(TIMES, wrong=3))
    done = command("calibrate", "run.log", "-o", output, folder=tmp_path)
    assert (done.returncode, done.stdout, done.stderr[:6]) == (2, "", "error:")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], text)


def test_of_several_algorithms_all_are_fitted_unless_one_is_picked(logs):
    path = logs.write(logs.csv(rows("auto") + rows("tree", slower=2) + rows("ring", slower=3)))
    record = emu.calibrate(path, assume_algorithm="direct").scenario["calibration"]
    assert (record["algorithm"], len(record["residuals"])) == ("direct", 15)
    assert record["algorithms"] == {"allreduce": ["direct", "double_binary_tree", "ring"]}
    record = emu.calibrate(path, algorithm="tree").scenario["calibration"]
    assert (record["algorithm"], "measured 80.13 us" in record["residuals"][0]) == (
        "double_binary_tree",
        True,
    )


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_librarys_name_says_what_ran_and_is_written(logs, library):
    scenario = emu.calibrate(logs.write(logs.csv(rows("auto"))), assume_algorithm=library).scenario
    (run,) = emu.predict(scenario)
    assert (scenario["cluster"]["library"], run.library, run.algorithm) == (library,) * 3
    assert not run.extrapolated and run.time_s == pytest.approx(TIMES[2**20] * 1e-6, rel=0.35)


def test_flags_supply_the_nodes_of_each_log(logs):
    paths = [logs.write(logs.osu("Allreduce Latency", TIMES), name) for name in ("a.log", "b.log")]
    with pytest.raises(emu.ScenarioError, match=r"a.log does not say how many nodes ran. Add --nodes"):
        emu.calibrate(paths)
    record = emu.calibrate(paths, nodes=[2, 4], assume_algorithm="ring").scenario["calibration"]
    assert (record["nodes"], record["ranks_per_node"]) == ([2, 4], [1])
    assert "Assumed one rank per node" in " ".join(record["notes"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ring", {"algorithm": "rign"}, "Did you mean ring"),
        ("auto", {"assume_algorithm": "auto"}, "not auto"),
        ("auto", {"assume_algorithm": "bruck"}, "no algorithm"),
        ("sparbit", {}, "not built in"),
        ("ring", {"nodes": 64}, "says 4"),
        ("ring", {"nodes": 0}, "whole number"),
        ("ring", {"buffer": "gpu"}, "--buffer"),
    ],
)
def test_flags_that_do_not_fit_the_rows_are_refused(logs, name, options, message):
    with pytest.raises(emu.ScenarioError, match=message):
        emu.calibrate(logs.write(logs.csv(rows(name))), **options)


def test_mixed_clusters_are_named(logs):
    slow = {size: 2 * time for size, time in TIMES.items()}
    first = logs.write(logs.nccl(TIMES), "first.log")
    for text in (logs.nccl(TIMES, 4, device="A100"), logs.nccl(slow), logs.osu("Allreduce Latency", TIMES)):
        with pytest.raises(emu.ScenarioError, match="mix clusters"):
            emu.calibrate([first, logs.write(text)])
    assert emu.calibrate([first, logs.write(logs.nccl(TIMES))]).warnings == []
    apart = [logs.write(logs.csv(rows("ring", n, slower)), f"{n}.csv") for n, slower in ((4, 5), (8, 1))]
    assert "mix clusters" in emu.calibrate(apart).warnings[0]


def test_results_say_what_is_extrapolated(logs):
    scenario = emu.calibrate(logs.write(logs.csv(logs.measured({}, [2, 8], SIZES)))).scenario

    def predict(**overrides):
        run = emu.predict(scenario, overrides)[0]
        assert run.range_s[0] < run.time_s < run.range_s[1]
        assert run.extrapolated == bool(run.warnings)
        return run.range_s[1] / run.time_s, " ".join(run.warnings)

    assert predict(nodes=4) == (pytest.approx(1.1), "")
    assert 1.1 < predict(nodes=16)[0] < predict(nodes=64)[0]
    assert "16 nodes, where 2 to 8 were measured" in predict(nodes=16)[1]
    assert "8 MiB a rank, where 64 B to 4 MiB were measured" in predict(size="8 MiB")[1]
    assert "2 ranks per node" in predict(ranks_per_node=2)[1]
    assert "direct, where the fit saw ring" in predict(algorithm="direct")[1]
    assert "float16, where float32" in predict(wire="float16")[1]
    tree = {"name": "fat_tree", "nodes_per_switch": 2, "oversubscription": 2}
    changes = {
        "bandwidth": "20 Gbit/s",
        "fabric": tree,
        "switches_reduce": True,
        "nics": 2,
        "library": "mpich",
    }
    for key, value in changes.items():
        assert "[cluster] was changed" in predict(**{f"cluster.{key}": value})[1]
    assert predict(**{"cluster.flops": "1 TFLOP/s"})[1] == ""
    plain = emu.predict({"cluster": {"nodes": 2}})[0]
    assert (plain.extrapolated, plain.range_s) == (None, None)


def test_one_node_says_nothing_of_the_network(logs):
    scenario = emu.calibrate(logs.write(logs.nccl(TIMES, 1, 4))).scenario
    assert {"bandwidth", "latency"} <= set(scenario["calibration"]["held"])
    run = emu.predict(scenario, {"cluster.nodes": 2})[0]
    assert (run.extrapolated, run.range_s) == (True, None)


@pytest.mark.parametrize(("gbit", "each", "latency"), [(10, "1", "10us"), (400, "8", "2us")])
def test_the_table_of_emu_bench_reads_back(logs, tmp_path, gbit, each, latency):
    cluster = ("--bandwidth", f"{gbit}Gbps", "--ranks-per-node", each, "--latency", latency)
    done = command("bench", "-b", "8", "-e", "8M", "-f", "4", "-c", "0", *cluster, folder=tmp_path)
    scenario = emu.calibrate(logs.write(done.stdout)).scenario
    assert parse_rate(scenario["cluster"]["bandwidth"]) == pytest.approx(gbit * 1e9 / 8, rel=0.01)
    assert (scenario["allreduce"]["algorithm"], scenario["calibration"]["algorithm_assumed"]) == (
        "ring",
        False,
    )


def test_a_log_that_names_no_algorithm_joins_those_that_name_the_assumed_one(logs):
    named, silent = (logs.nccl(logs.times({"nodes": n}, [256, 2**14, 2**22]), n, 1) for n in (2, 4))
    forced = "node0:1:1 [0] NCCL INFO NCCL_ALGO set by environment to Ring\n"
    files = [logs.write(forced + named, "two.log"), logs.write(silent, "four.log")]
    assert emu.calibrate(files, assume_algorithm="ring").scenario["calibration"]["nodes"] == [2, 4]
    record = emu.calibrate(files, algorithm="ring").scenario["calibration"]
    assert record["nodes"] == [2]


def test_two_nodes_do_not_show_the_network_beyond_one_switch(logs):
    path = logs.write(
        logs.csv(logs.measured({}, [2], SIZES) + logs.measured({"ranks_per_node": 4}, [1], SIZES))
    )
    scenario = emu.calibrate(path).scenario
    near, far = (emu.predict(scenario, {"nodes": nodes})[0] for nodes in (32, 33))
    assert near.range_s[1] / near.time_s == pytest.approx(near.time_s / near.range_s[0])
    assert far.range_s[1] / far.time_s > 1.3 * near.range_s[1] / near.time_s
    assert "2 nodes do not show the network beyond one switch" in far.warnings[0]
    assert "8 ranks, where at most 4" in emu.predict(scenario, {"ranks_per_node": 4})[0].warnings[0]
