"""Each time that an explanation promises comes true when its key is set."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.common.units import parse_rate, parse_time
from emu.machine.build import build, under
from emu.planning.what_if import twice_as_good
from emu.scenario.model import Scenario
from emu.scenario.presets import PRESETS

TREE = {"name": "fat_tree", "nodes_per_switch": 2, "oversubscription": 8}
DRAGONFLY = {"name": "dragonfly", "nodes_per_switch": 1, "switches_per_group": 2}
PLAIN = [
    {},
    {"bandwidth": "25 Gbit/s", "library": "mpich"},  # twice that rate has another transport
    {"latency": ["5 us", "5 us", "9 us", "40 us"], "call_overhead": "30 us"},
    {"nodes_per_rack": 2, "uplink_bandwidth": "1 Gbit/s"},
    {"fabric": TREE},
    {"fabric": DRAGONFLY},
]
SHAPE = {"nodes": 4, "ranks_per_node": 2}


def promises_and_outcomes(cluster, collective, table):
    scenario = {"cluster": cluster, collective: table}
    (row,) = emu.predict(scenario)
    machine = under(build(Scenario.load(scenario).points[0].cluster), None)
    promised = row.doubled or {}
    return promised, {
        key: emu.predict(scenario, {key: twice_as_good(machine, key)})[0].time_s for key in promised
    }


@settings(max_examples=60)
@given(
    cluster=st.sampled_from(PLAIN) | st.sampled_from([{"preset": name} for name in PRESETS]),
    collective=st.sampled_from(["allreduce", "all_gather", "all_to_all", "broadcast"]),
    size=st.sampled_from(["64 B", "64 KiB", "4 MiB"]),
)
def test_a_promised_time_comes_true(cluster, collective, size):
    shape = (
        SHAPE | {"ranks_per_node": 1} if cluster.get("preset") in ("leonardo", "marenostrum5_mpi") else SHAPE
    )
    promised, true = promises_and_outcomes(cluster | shape, collective, {"size": size})
    assert promised == pytest.approx(true, rel=1e-6)


def test_a_levels_own_delay_is_named_and_not_the_nodes():
    cluster = {
        "preset": "archer2",
        "nodes": 1,
        "ranks_per_node": 32,
        "binding": "spread",
        "sync_overhead": "1 ns",
    }
    cluster["levels"] = [{"name": "socket", "count": 2, "sync_overhead": "5 us"}]
    promised, true = promises_and_outcomes(
        cluster, "allreduce", {"size": 8, "algorithm": "recursive_doubling"}
    )
    assert "socket.sync_overhead" in promised and "sync_overhead" not in promised
    assert promised == pytest.approx(true)


def test_twice_as_good_is_half_a_delay_and_twice_a_rate():
    cluster = {"nodes": 4, "latency": "8 us", "bandwidth": "1 GB/s", "fabric": TREE}
    machine = build(Scenario.load({"cluster": cluster}).points[0].cluster)
    assert parse_time(twice_as_good(machine, "latency")) == pytest.approx(4e-6)
    assert parse_rate(twice_as_good(machine, "bandwidth")) == 2e9
    assert twice_as_good(machine, "fabric.oversubscription") == 4


def test_the_sentence_gives_each_time_with_its_change():
    cluster = {"nodes": 2, "bandwidth": "1 GB/s", "latency": "1 ms", "message_overhead": "0 s"}
    (row,) = emu.predict({"cluster": cluster, "broadcast": {"size": 3_000_000, "algorithm": "binomial_tree"}})
    assert (
        "It would take 2.5 ms with twice the bandwidth, or 3.5 ms with half the latency." in row.explanation
    )
