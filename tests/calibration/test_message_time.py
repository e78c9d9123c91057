"""The keys of `[cluster]` that a calibration writes, and the presets."""

import pytest

import emu
from emu.scenario.presets import PRESETS

FREE = {"core_bandwidth": "1 PB/s", "memory_bandwidth": "100 PB/s"}
LINK = {"nodes": 2, "bandwidth": "1 GB/s", "latency": "2 us", **FREE}
TABLE = {"1000 B": "10 us", "3000 B": "30 us", "5000 B": "36 us"}


def swap(size, **cluster):
    """Two nodes swap one message each."""
    return emu.predict(
        {"cluster": LINK | cluster, "allreduce": {"algorithm": "recursive_doubling", "size": size}}
    )[0]


@pytest.mark.parametrize(("size", "us"), [(4, 10), (1000, 10), (2000, 20), (4000, 33), (15000, 66)])
def test_a_message_takes_the_time_of_the_table(size, us):
    run = swap(size, message_time=TABLE)
    assert run.time_s == pytest.approx(us * 1e-6, rel=1e-4)
    assert run.lower_bound_s <= run.time_s
    assert run.warnings == []


def test_the_table_cannot_beat_the_link_and_says_so():
    run = swap(5000, message_time=TABLE, bandwidth="100 MB/s")
    assert run.time_s == pytest.approx(53e-6, rel=1e-4)
    assert run.lower_bound_s <= run.time_s
    assert "they hold" in run.warnings[0]


def test_each_call_pays_its_overhead_once():
    assert swap(1000, call_overhead="7 us").time_s - swap(1000).time_s == pytest.approx(7e-6)


@pytest.mark.parametrize("clock", ["virtual", "wall"])
def test_both_clocks_keep_to_the_table_and_the_call_overhead(clock):
    cluster = LINK | {"message_time": {"4 B": "40 ms", "1 KiB": "60 ms"}, "call_overhead": "50 ms"}
    allreduce = {"algorithm": "recursive_doubling", "size": "1 KiB"}
    run = emu.run({"cluster": cluster, "allreduce": allreduce, "run": {"clock": clock, "iterations": 1}})[0]
    assert run.correct
    assert run.predicted_s == pytest.approx(0.11, rel=1e-4)
    assert run.time_s > 0.105  # a loaded host can only add to it


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (LINK | {"message_time": {"8 B": "1 us"}}, "two sizes or more"),
        (LINK | {"message_time": {"1K": "1 us", "1024": "2 us"}}, "twice"),
        (LINK | {"message_time": {"8": 1, "16": 2}}, "has no unit"),
        ({"nodes": 2, "message_time": TABLE}, "needs bandwidth"),
        ({"nodes": 2, "preset": "leonrdo"}, "Did you mean leonardo"),
    ],
)
def test_bad_keys_are_refused(cluster, message):
    with pytest.raises(emu.ScenarioError, match=message):
        emu.predict({"cluster": cluster})


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_its_values_and_explicit_keys_win(name):
    def time(cluster):
        return emu.predict({"cluster": {"nodes": 2} | cluster})[0].time_s

    values, slow = PRESETS[name].values, {"bandwidth": "1 Gbit/s", "core_bandwidth": "100 MB/s"}
    assert time({"preset": name.upper()}) == time(values) != time({})
    assert time({"preset": name} | slow) == time(values | slow) > time(values)


def test_a_stored_sweep_of_presets_runs_again():
    first = emu.predict({"cluster": {"nodes": 2}, "sweep": {"cluster.preset": ["abci_v", "leonardo"]}})
    assert [run.ranks for run in first] == [8, 2]
    assert [run.time_s for run in emu.predict(first.scenario)] == [run.time_s for run in first]


def test_the_table_is_a_floor_for_each_route_and_a_faster_node_slows_no_other():
    def ring(bandwidth):
        cluster = LINK | {"nodes": 4, "message_time": TABLE, "bandwidth": bandwidth}
        return emu.predict({"cluster": cluster, "allreduce": {"size": 4 * 5000}})[0].time_s

    assert (
        ring(["10 GB/s", "1 GB/s", "1 GB/s", "1 GB/s"])
        == ring("1 GB/s")
        == pytest.approx(6 * 36e-6, rel=1e-4)
    )
