import numpy as np
import pytest

import emu
from emu.calibration.fit import rivals, sampling, trials
from emu.common.units import parse_rate, parse_time

SIZES = [4**power for power in range(3, 14)]
# A link with a step at 8 KiB, as where a library changes protocol, and slower large messages.
KINKED = {
    "bandwidth": "100 Gbit/s",
    "latency": "1.5 us",
    "message_overhead": "500 ns",
    "message_time": {"8 B": "2 us", "4 KiB": "3 us", "16 KiB": "14 us", "1 MiB": "130 us", "16 MiB": "4 ms"},
}


def errors(scenario, rows):
    runs = (emu.predict(scenario, {"cluster.nodes": row[0], "allreduce.size": row[3]})[0] for row in rows)
    return np.array([run.time_s * 1e6 / row[4] - 1 for run, row in zip(runs, rows, strict=True)])


@pytest.mark.parametrize("noise", [0, 0.03])
@pytest.mark.parametrize(
    ("bandwidth", "nodes", "each", "largest"),
    [("10 Gbit/s", 2, 1, 27), ("100 Gbit/s", 2, 1, 27), ("100 Gbit/s", 4, 2, 27), ("10 Gbit/s", 4, 1, 21)],
)
def test_an_emulated_clusters_bandwidth_comes_back(logs, bandwidth, nodes, each, largest, noise):
    cluster = {"nodes": nodes, "ranks_per_node": each, "bandwidth": bandwidth}
    times = logs.times(cluster, [2**power for power in range(3, largest + 1)])
    random = np.random.default_rng(0)
    times = {size: time * (1 + noise * random.standard_normal()) for size, time in times.items()}
    text = "# smp-emu emulated cluster: algorithm ring\n" + logs.nccl(times, nodes, each)
    scenario = emu.calibrate(logs.write(text)).scenario
    assert parse_rate(scenario["cluster"]["bandwidth"]) == pytest.approx(
        parse_rate(bandwidth), rel=0.005 + 1.5 * noise
    )
    assert parse_time(scenario["cluster"]["latency"]) == pytest.approx(10e-6, rel=0.005 + noise)
    assert "message_time" not in scenario["cluster"]
    assert "core_bandwidth" in scenario["calibration"]["held"]


@pytest.mark.parametrize("counts", [[4], [2, 4]])
def test_a_table_carries_a_ring_to_eight_times_the_nodes_and_a_line_does_not(logs, counts):
    path = logs.write(logs.csv(logs.measured(KINKED, counts, SIZES)))
    larger = logs.measured(KINKED, [32], SIZES)
    found = dict(zip(SIZES, np.abs(errors(emu.calibrate(path).scenario, larger)), strict=True))
    assert found.pop(32 * 8192) < 0.16  # its messages lie on the step, and no row has measured their size
    assert max(found.values()) < 0.07
    assert np.abs(errors(emu.calibrate(path, table=False).scenario, larger)).max() > 0.3


def test_the_residuals_are_those_of_predict_on_the_written_file(logs, tmp_path):
    cluster = KINKED | {"ranks_per_node": 2, "core_bandwidth": "300 GB/s", "memory_bandwidth": "3 TB/s"}
    rows = logs.measured(cluster, [3, 4], SIZES[:9], "double_binary_tree", "tree")
    calibration = emu.calibrate(logs.write(logs.csv(rows)))
    calibration.write(tmp_path / "out.toml")
    record, found = calibration.scenario["calibration"], errors(tmp_path / "out.toml", rows)
    assert (record["algorithm"], record["algorithm_assumed"]) == ("double_binary_tree", False)
    assert [float(line.split()[-2]) for line in record["residuals"]] == pytest.approx(100 * found, abs=0.051)
    assert record["max_error"] == pytest.approx(np.abs(found).max(), abs=1e-4)
    assert record["median_error"] < 0.05


def test_a_run_on_one_node_separates_the_core_from_the_link(logs):
    cluster = {"ranks_per_node": 4, "core_bandwidth": "3 GB/s", "sync_overhead": "600 ns"}
    scenario = emu.calibrate(logs.write(logs.csv(logs.measured(cluster, [1, 2], SIZES)))).scenario
    assert parse_rate(scenario["cluster"]["core_bandwidth"]) == pytest.approx(3e9, rel=0.01)
    assert parse_rate(scenario["cluster"]["bandwidth"]) == pytest.approx(1.25e9, rel=0.01)
    assert "core_bandwidth" not in scenario["calibration"]["held"]


@pytest.mark.parametrize("algorithm", ["ring", "recursive_doubling"])
def test_several_node_counts_show_which_algorithm_ran(logs, algorithm):
    path = logs.write(logs.csv(logs.measured({}, [2, 4, 8], SIZES[:9:2], algorithm, "auto")))
    scenario = emu.calibrate(path).scenario
    assert scenario["allreduce"]["algorithm"] == algorithm
    assert f"Assumed {algorithm}" in scenario["calibration"]["notes"][0]


@pytest.mark.parametrize("algorithm", ["ring", "recursive_doubling"])
def test_a_rival_that_wins_on_a_few_rows_is_fitted_to_them_all(logs, monkeypatch, algorithm):
    monkeypatch.setattr(rivals, "ROUGH", 0)
    rows = logs.measured(KINKED, [2, 4, 16], SIZES, algorithm, "auto")
    scenario = emu.calibrate(logs.write(logs.csv(rows), "runs.csv")).scenario
    record = scenario["calibration"]
    assert (record["algorithm"], len(record["residuals"])) == (algorithm, len(rows))
    assert np.median(np.abs(errors(scenario, rows))) == pytest.approx(record["median_error"], abs=1e-3)


def test_an_outlier_does_not_bend_the_fit(logs):
    rows = logs.measured({}, [2, 4, 8], SIZES)
    spoilt = [(*row[:4], row[4] * (5 if at == 27 else 1)) for at, row in enumerate(rows)]
    assert np.abs(errors(emu.calibrate(logs.write(logs.csv(spoilt))).scenario, rows)).max() < 0.1


def test_huge_runs_are_timed_at_a_few_sizes_and_fitted_at_all(logs, monkeypatch):
    monkeypatch.setattr(sampling, "EFFORT_A_ROW", trials.THOROUGH // 4)
    rows = logs.measured({"bandwidth": "25 Gbit/s"}, [4], SIZES)
    scenario = emu.calibrate(logs.write(logs.csv(rows))).scenario
    estimated = [line for line in scenario["calibration"]["residuals"] if "estimated" in line]
    assert len(estimated) == 8 and np.abs(errors(scenario, rows)).max() < 0.01
    assert any("the timer saw 3 of the 11 rows" in note for note in scenario["calibration"]["notes"])


def test_latency_and_bandwidth_logs_give_the_link(logs):
    sizes = [2**power for power in range(23)]
    alone = {size: 2 + size / 5000 + 6 * (size > 8192) for size in sizes}
    latency = logs.write(logs.osu("Latency", alone), "latency.log")
    stream = logs.write(
        logs.osu("Bandwidth", {size: size / max(0.25, size / 1e4) for size in sizes}), "bw.log"
    )
    scenario = emu.calibrate([latency, stream]).scenario
    assert parse_rate(scenario["cluster"]["bandwidth"]) == pytest.approx(1e10, rel=0.015)
    assert parse_time(scenario["cluster"]["message_overhead"]) == pytest.approx(250e-9, rel=0.015)
    swap = {"allreduce.algorithm": "recursive_doubling", "allreduce.size": 2**14}
    run = emu.predict(scenario, swap)[0]
    assert run.time_s == pytest.approx(alone[2**14] * 1e-6 + 2**14 / 10e9, rel=0.005)
    lone = {"size": sizes[6:], "algorithm": "binomial_tree"}
    times = [row.time_s * 1e6 for row in emu.predict({"cluster": scenario["cluster"], "broadcast": lone})]
    assert times == pytest.approx([alone[size] for size in sizes[6:]], rel=0.02)  # on both sides of the step
    assert run.extrapolated
    assert "latency" in emu.calibrate(stream).scenario["calibration"]["held"]

    truth = scenario["cluster"] | {"core_bandwidth": "2 GB/s"}
    rows = logs.measured(truth, [4], SIZES)
    both = emu.calibrate([latency, stream, logs.write(logs.csv(rows), "rows.csv")]).scenario
    assert parse_rate(both["cluster"]["bandwidth"]) == pytest.approx(1e10, rel=0.015)
    assert np.abs(errors(both, logs.measured(truth, [16], SIZES))).max() < 0.02
