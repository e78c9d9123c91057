"""A loop that is timed in part gives the row of the whole one, or else it is timed whole."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.schedule.layout import Layout
from emu.schedule.recording import record
from emu.schedule.rolled import NotRolledError
from tests.algorithms.plans import goal
from tests.planning.test_folding import SOCKETS, TREE

pytestmark = pytest.mark.usefixtures("small_schedules_are_cut")

SLOW_LEAF = {"nodes": 7, "bandwidth": ["10 Gbit/s"] * 6 + ["9.9 Gbit/s"], "latency": "300 us"}
CLUSTERS = [
    {"nodes": 5},
    SLOW_LEAF,
    {"nodes": 3, "ranks_per_node": 2, "library": "openmpi", "transport": "infiniband"},
    {"nodes": 2, "ranks_per_node": 4, "nics": 2, "levels": SOCKETS},
    {"nodes": 8, "fabric": TREE | {"nodes_per_switch": 4, "routing": "ecmp"}},
]
PIPELINES = [(name, shape) for name in ("broadcast", "reduce") for shape in ("pipeline", "chain")]
NCCL_LOOPS = [
    ("allreduce", "nvls_tree"),
    ("allreduce", "tree"),
    ("all_gather", "ring"),
    ("broadcast", "ring"),
]


@pytest.fixture(scope="module")
def small_schedules_are_cut():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("emu.planning.builder._WORTH_CUTTING", 0)
        yield


def both(cluster, collective, **table):
    return emu.predict({"cluster": cluster, collective: table, "sweep": {"run.symmetry": ["auto", "off"]}})


def in_segments(shape, size):
    return {"name": "openmpi", "algorithm": shape, "segment_size": size}


def assert_alike(short, whole):
    assert "rounds" not in whole.symmetry and short.warnings == whole.warnings
    assert short.time_s == pytest.approx(whole.time_s, rel=1e-3)
    for field in ("operations", "network_messages", "network_bytes"):
        assert getattr(short, field) == getattr(whole, field)
    assert short.critical_path == pytest.approx(whole.critical_path, abs=0.02 * whole.time_s)
    assert short.busiest_link["utilisation"] == pytest.approx(whole.busiest_link["utilisation"], rel=1e-3)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(CLUSTERS),
    st.sampled_from([*PIPELINES, ("broadcast", "binary_tree"), ("reduce", "binary")]),
    st.sampled_from([64, 1024, 16384]),
    st.floats(300, 1500),
)
def test_a_pipeline_takes_the_time_of_all_its_rounds(cluster, pipeline, segment, rounds):
    collective, shape = pipeline
    count = int(rounds * segment / 4)
    assert_alike(*both(cluster, collective, count=count, algorithm=in_segments(shape, segment)))


def test_a_steady_pipeline_is_timed_in_part():
    short, whole = both({"nodes": 5}, "broadcast", size="1000 KiB", algorithm=in_segments("pipeline", 1024))
    assert "40 of 1,000 rounds were timed" in short.symmetry
    assert_alike(short, whole)


def test_a_slow_link_that_latency_hides_at_first_still_sets_the_pace():
    cluster = {"nodes": 8, "bandwidth": ["10 Gbit/s"] * 6 + ["4 Gbit/s", "10 Gbit/s"], "latency": "300 us"}
    assert_alike(*both(cluster, "broadcast", size="4 MiB", algorithm=in_segments("binary_tree", 1024)))


def test_a_vector_that_overflows_a_cache_is_not_priced_as_its_first_rounds_are():
    cluster = CLUSTERS[3] | {"bandwidth": "800 Gbit/s", "latency": "1 ns", "message_overhead": "0 us"}
    short, whole = both(cluster, "reduce", size="1 MiB", algorithm=in_segments("pipeline", 128))
    assert_alike(short, whole)


@pytest.mark.parametrize(
    ("differences", "cut"),
    [
        ({}, True),
        ({"bandwidth": ["10 Gbit/s"] * 399 + ["100 Mbit/s"]}, True),
        ({"latency": (["5 us"] * 99 + ["50 us"]) * 3 + ["5 us"] * 99 + ["51 us"]}, False),
    ],
)
def test_a_ring_is_cut_only_if_no_trial_misses_a_slow_hop(differences, cut):
    short, whole = both({"nodes": 400} | differences, "all_gather", count=400 * 256, algorithm="ring")
    assert ("rounds" in short.symmetry) == cut
    assert_alike(short, whole)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from(["dgx_h100", "dgx_a100", "gb200_nvl72"]),
    st.integers(2, 10),
    st.sampled_from([{}, {"fabric": TREE | {"nodes_per_switch": 2, "routing": "ecmp"}}]),
    st.sampled_from(NCCL_LOOPS),
    st.integers(4, 40),
)
def test_a_rolled_loop_takes_the_time_of_one_that_is_written_out(preset, nodes, fabric, loop, size):
    collective, name = loop
    cluster, algorithm = {"preset": preset, "nodes": nodes} | fabric, {"name": "nccl", "algorithm": name}
    assert_alike(*both(cluster, collective, count=size * nodes * 2**18, algorithm=algorithm))


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    st.integers(20, 44), st.sampled_from(["all_gather", "allreduce"]), st.sampled_from(["none", "openmpi"])
)
def test_a_ring_whose_messages_meet_keeps_every_round_and_element(nodes, collective, library):
    """One element more in some blocks changes its time by per cents."""
    fabric = TREE | {"nodes_per_switch": 4, "routing": "ecmp", "placement": "shuffled"}
    cluster = {"nodes": nodes, "ranks_per_node": 8, "library": library, "fabric": fabric}
    rolled, whole = both(cluster, collective, size="1 GiB", algorithm="ring")
    assert rolled.time_s == (pytest.approx(whole.time_s) if "rounds" in rolled.symmetry else whole.time_s)
    assert_alike(rolled, whole)


def test_a_pipeline_that_is_never_steady_is_timed_whole_past_the_limit_of_operations(monkeypatch):
    cluster, algorithm = {"preset": "dgx_h100", "nodes": 12}, {"name": "nccl", "algorithm": "nvls_tree"}
    scenario = {"cluster": cluster, "allreduce": {"size": "1 GiB", "algorithm": algorithm}}
    (whole,) = emu.predict(scenario | {"run": {"symmetry": "off"}})
    monkeypatch.setattr("emu.planning.builder.MAX_OPERATIONS", whole.operations // 4)
    (rolled,) = emu.predict(scenario)
    assert (rolled.time_s, rolled.operations, rolled.warnings) == (whole.time_s, whole.operations, [])
    assert rolled.critical_path == pytest.approx(whole.critical_path)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    st.sampled_from(["dgx_h100", "dgx_a100", "pcie_8gpu", "marenostrum5_nccl"]),
    st.integers(4, 16),
    st.sampled_from([{}, {"nics": 2}, {"fabric": TREE | {"nodes_per_switch": 4}}]),
    st.sampled_from(["tree", "nvls_tree"]),
)
def test_rails_that_are_alike_give_the_very_bits_of_all_rails(preset, nodes, network, name):
    """These pipelines blow a difference in the last bit up to per cents."""
    algorithm = {"name": "nccl", "algorithm": name}
    one, every = both(
        {"preset": preset, "nodes": nodes} | network, "allreduce", size="1 GiB", algorithm=algorithm
    )
    if one.symmetry.endswith("were timed once"):
        assert one.time_s == every.time_s
    assert_alike(one, every)


@pytest.mark.parametrize(("routing", "lumped"), [("adaptive", True), ("ecmp", False)])
def test_rails_are_timed_once_unless_the_network_tells_them_apart(routing, lumped):
    cluster = {
        "preset": "dgx_h100",
        "nodes": 12,
        "fabric": TREE | {"nodes_per_switch": 4, "routing": routing},
    }
    algorithm = {"name": "nccl", "algorithm": "nvls_tree"}
    (run,) = emu.predict({"cluster": cluster, "allreduce": {"size": "1 GiB", "algorithm": algorithm}})
    assert ("rails that are alike were timed once" in run.symmetry) == lumped


def test_loops_whose_laps_do_not_pair_are_not_rolled():
    def write(world, data):
        for half in [data] if world.rank else data.halves():
            for chunk in world.chunks(half, 1):
                world.receive(chunk, 0) if world.rank else world.send(chunk, 1)

    with pytest.raises(NotRolledError):
        record(write, Layout.of([1, 1]), goal(2, 20), rolls=True)
