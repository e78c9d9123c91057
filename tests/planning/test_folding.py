"""A folded schedule takes the time of the whole one, and nothing is folded that is not alike."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import emu
from emu.machine.build import build
from emu.planning.choosing import make_plan
from emu.scenario.call_spec import CallSpec
from emu.scenario.model import Scenario
from emu.schedule.symmetry import shifts
from emu.search.context import Choice
from emu.search.registry import Algorithm
from emu.timing.conditions import Conditions
from tests.algorithms.grid import VARIANTS, label

SOCKETS = [
    {"name": "socket", "count": 2, "link_bandwidth": "20 GB/s", "memory_bandwidth": "15 GB/s"},
    {"name": "l3", "count": 1, "cache_size": "64 KiB", "cache_bandwidth": "30 GB/s"},
]
MACHINES = [
    {"nodes": 8},
    {"nodes": 6, "ranks_per_node": 3, "memory_bandwidth": "15 GB/s"},
    {"nodes": 12, "ranks_per_node": 2},
    {"nodes": 8, "ranks_per_node": 2, "nodes_per_rack": 2, "uplink_bandwidth": "3 Gbit/s"},
    {"nodes": 8, "nodes_per_rack": 3, "uplink_bandwidth": "3 Gbit/s"},
    {"nodes": 8, "bandwidth": ["10 Gbit/s", "2 Gbit/s"] * 4, "latency": ["5 us"] * 4 + ["9 us"] * 4},
    {"nodes": 8, "bandwidth": ["1 Gbit/s"] + ["10 Gbit/s"] * 7},
    {"nodes": 4, "ranks_per_node": 4, "nics": 2, "levels": SOCKETS},
    {"nodes": 4, "ranks_per_node": 4, "nics": 2, "levels": SOCKETS, "binding": "cyclic"},
]
TREE = {"name": "fat_tree", "nodes_per_switch": 2, "oversubscription": 2, "hop_latency": "1 us"}
FLY = {"name": "dragonfly", "nodes_per_switch": 2, "switches_per_group": 2, "global_bandwidth": "4 Gbit/s"}
MACHINES += [
    {"nodes": 8, "fabric": TREE | {"switches_per_pod": 2, "core_oversubscription": 2}},
    {"nodes": 8, "fabric": TREE | {"nodes_per_switch": 4, "routing": "ecmp"}},
    {"nodes": 4, "ranks_per_node": 2, "nics": 2, "fabric": TREE | {"rails": True}},
    {"nodes": 12, "fabric": FLY | {"global_latency": "3 us"}},
    {"fabric": {"name": "torus", "shape": [4, 4]}},
    {"nodes": 4, "fabric": {"name": "torus", "shape": [4, 3], "placement": [0, 2, 4, 6]}},
]
FMCC = {"name": "fmcc_rt", "slice_size": "18 KiB", "slices_per_chunk": 2, "window": 2}
ALGORITHMS = [
    *(case for case in VARIANTS if case[1].get("chunks") != "auto"),
    ("allreduce", {"name": "ring", "chunks": 2}),
    ("allreduce", {"name": "multi_lane", "between": "rabenseifner"}),
    ("allreduce", FMCC | {"shape": "ring"}),
]


@pytest.fixture(autouse=True)
def small_schedules_fold(monkeypatch):
    monkeypatch.setattr("emu.planning.choosing._FOLDED_ROW", 0)


def both(cluster, collective="allreduce", faults=(), **table):
    scenario = {"cluster": cluster, collective: table, "faults": list(faults)}
    return emu.predict(scenario | {"sweep": {"run.symmetry": ["auto", "off"]}})


def assert_alike(folded, whole):
    assert folded.time_s == pytest.approx(whole.time_s, rel=1e-4)
    assert (folded.network_bytes, folded.network_messages) == (whole.network_bytes, whole.network_messages)
    assert folded.critical_path == pytest.approx(whole.critical_path, abs=0.02 * whole.time_s)
    assert (folded.links or {}).get("used") == (whole.links or {}).get("used")
    assert whole.symmetry == "every rank was timed"


@pytest.mark.parametrize(("collective", "algorithm"), ALGORITHMS, ids=label)
def test_every_declared_symmetry_holds_against_the_whole_schedule(collective, algorithm):
    table = {"algorithm": algorithm} | ({} if collective == "barrier" else {"count": 4608 * 8})
    for cluster in MACHINES:
        point = Scenario.load({"cluster": cluster, collective: table}).points[0]
        machine = build(point.cluster)
        spec = point.call.spec(range(machine.layout.ranks))
        if make_plan(spec, Conditions(machine, (), 0), proved=False, folds=True).schedule.symmetry:
            assert_alike(*both(cluster, collective, **table))


@pytest.mark.parametrize(
    ("cluster", "algorithm", "timed"),
    [
        (MACHINES[0], "ring", "1 of 8"),
        (MACHINES[1], "hierarchical", "1 of 6"),
        (MACHINES[2], "rabenseifner", "3 of 12"),
        (MACHINES[3], "ring", "2 of 8"),
        (MACHINES[3], "recursive_doubling", "1 of 8"),
        (MACHINES[5], "rabenseifner", "4 of 8"),
        (MACHINES[7], "multi_lane", "1 of 4"),
        (MACHINES[9], "rabenseifner", "1 of 8"),
        (MACHINES[12], "ring", "4 of 12"),
        (MACHINES[13], "torus", "1 of 16"),
        (MACHINES[2], FMCC | {"shape": [2, 2, 3]}, "3 of 12"),
    ],
)
def test_as_much_is_folded_as_stays_exact(cluster, algorithm, timed):
    folded, whole = both(cluster, algorithm=algorithm, count=4608 * 8)
    assert folded.symmetry.startswith(f"folded: {timed} nodes")
    assert_alike(folded, whole)


def slow_on_one_node(world, data, node):
    world.compute(1e-3 * (world.node_index == node))
    blocks = data.split(world.size)
    emu.reduce_scatter(world, blocks)
    emu.all_gather(world, blocks)


def tree(world, data):
    emu.reduce(world, data)
    emu.broadcast(world, data)


@pytest.mark.parametrize("write", [tree, *(partial(slow_on_one_node, node=node) for node in (0, 7))])
def test_a_false_symmetry_is_caught(write):
    point = Scenario.load({"cluster": {"nodes": 8}}).points[0]
    machine, honest = build(point.cluster), point.call.spec(range(8))
    claimed = Algorithm.of("ring").settled(Choice(write, symmetry=shifts(machine.layout, 8)))
    spec = CallSpec(honest.goal, honest.precision, claimed, honest.members)
    plan = make_plan(spec, Conditions(machine, (), 0), proved=False, folds=True)
    assert plan.schedule.symmetry is None and "differ" in plan.unfolded_since


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"faults": [{"kind": "slow", "what": "link", "node": 3, "factor": 2}]}, "faults"),
        ({"algorithm": partial(slow_on_one_node, node=5)}, "user's algorithm"),
        ({"count": 1001}, "equal blocks"),
        ({"wire": "int8_block"}, "block format"),
    ],
)
def test_what_cannot_be_folded_is_timed_whole_and_says_why(settings, reason):
    auto, off = both({"nodes": 8}, **settings)
    assert auto.time_s == off.time_s
    assert auto.symmetry.startswith("every rank") and reason in auto.symmetry


def test_a_schedule_too_large_to_time_whole_is_approximate_and_says_so(monkeypatch):
    (exact,) = emu.predict({"cluster": {"nodes": 40}, "allreduce": {"count": 4001}})
    monkeypatch.setattr("emu.planning.choosing.MAX_OPERATIONS", 1000)
    (run,) = emu.predict({"cluster": {"nodes": 40}, "allreduce": {"count": 4001}})
    assert "approximate" in run.warnings[0] and "4,001 elements were timed as 40 equal blocks" in run.symmetry
    assert run.time_s == pytest.approx(exact.time_s, rel=1e-3)
    assert run.network_bytes == exact.network_bytes


def test_a_ring_of_many_thousand_ranks_has_its_closed_form():
    nodes, block = 4000, 1024
    (run,) = emu.predict({"cluster": {"nodes": nodes}, "allreduce": {"size": nodes * block}})
    message = 1e-6 + block / 1.25e9 + 10e-6
    assert run.time_s == pytest.approx((nodes - 1) * (2 * message + block / 10e9))
    assert run.network_messages == 2 * nodes * (nodes - 1) and not run.warnings


def test_moving_nodes_and_moving_them_back():
    symmetry = shifts(build(Scenario.load({"cluster": {"nodes": 12}}).points[0].cluster).layout)
    kept = symmetry.keeping(np.arange(12) % 4 == 1)
    assert kept.nodes.tolist() == [[0, 4, 8], [1, 5, 9], [2, 6, 10], [3, 7, 11]]
    assert kept.moved(np.array([1, 11]), np.array(2)).tolist() == [9, 7]
    assert kept.moved(np.array([9, 7]), np.array(2), -1).tolist() == [1, 11]


def test_a_large_timeline_stays_folded_and_says_so(cli, tmp_path, monkeypatch):
    (tmp_path / "ring.toml").write_text(
        "[cluster]\nnodes = 10\nranks_per_node = 2\n[allreduce]\ncount = 2000"
    )
    for most, tracks in ((10_000, 20), (100, 2)):
        monkeypatch.setattr("emu.planning.choosing._FOLDED_SHOWN", most)
        done = cli("predict", tmp_path / "ring.toml", "--html", "page.html", "--trace", "trace.json")
        page, trace = Path("page.html").read_text(), Path("trace.json").read_text()
        assert done.status == 0 and trace.count('"thread_name"') == tracks and "ring.py:" in trace
        for text in (page, trace, done.err):
            assert ("1 of 10 nodes timed. Their ranks stand for" in text) == (tracks == 2)
    assert 'title="rank 1"' in page and 'title="rank 19"' not in page


@pytest.mark.parametrize(
    ("collective", "algorithm", "timed"),
    [("allreduce", "mpich", "folded: 2 of 16"), ("all_gather", "bruck", "every rank was timed")],
)
def test_nodes_whose_caches_hold_other_data_are_not_folded_together(collective, algorithm, timed):
    socket = {"count": 1, "cache_size": "1 MiB", "cache_bandwidth": "40 GB/s"}
    cluster = {"nodes": 16, "ranks_per_node": 2, "levels": [socket], "library": "none"}
    folded, whole = both(cluster, collective, algorithm=algorithm, size="1 MiB")
    assert folded.symmetry.startswith(timed)
    assert folded.time_s == pytest.approx(whole.time_s, rel=1e-9)
    assert not folded.warnings
