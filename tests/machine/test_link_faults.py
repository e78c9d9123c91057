"""Faults on a link between two switches, with times that are worked out by hand."""

import pytest

import emu
from tests.machine.networks import both_ways

BARE = {"nodes": 8, "bandwidth": "1 GB/s", "latency": "1 ns", "message_overhead": "0 s"}
BARE |= {"core_bandwidth": "1000 TB/s", "memory_bandwidth": "1000 TB/s"}
TREE = {"name": "fat_tree", "nodes_per_switch": 4, "oversubscription": 2}  # 2 spines
AT_ONCE = {"algorithm": {"name": "direct", "window": "all"}, "size": "1 GB"}


def cut(*link, **more):
    return {"kind": "cut", "link": list(link), **more}


def slow(*link, factor=4):
    return {"kind": "slow", "link": list(link), "factor": factor}


def timed(fabric, *faults):
    return emu.predict(
        {
            "cluster": BARE | {"fabric": fabric},
            "all_to_all": AT_ONCE,
            "faults": list(faults),
            "run": {"iterations": 1},
        }
    )[0]


@pytest.mark.parametrize(
    ("routing", "faults", "seconds"),
    [
        ("adaptive", [], 1),  # 4 nodes send half a gigabyte each through 2 GB/s
        ("adaptive", [cut("leaf 0", "spine 1")], 2),
        ("adaptive", [cut("leaf 0", "spine 1"), cut("Spine 1", "leaf 0")], 2),
        ("adaptive", [slow("leaf 0", "spine 1")], 2 / 1.25),
        ("adaptive", [slow("leaf 0", "spine 1"), cut("leaf 0", "spine 0")], 8),
        ("adaptive", [slow("leaf 1", "spines")], 4),
        ("adaptive", [cut("leaf 1", "spines", until="1 s")], 2),
        ("destination", [slow("leaf 0", "spine 1")], 4),
    ],
)
def test_a_fat_tree_loses_what_the_link_carried(routing, faults, seconds):
    assert timed(TREE | {"routing": routing}, *faults).time_s == pytest.approx(seconds, rel=1e-3)


def test_a_link_to_the_core_and_a_global_link_can_be_named():
    pods = TREE | {
        "nodes_per_switch": 2,
        "oversubscription": 1,
        "switches_per_pod": 2,
        "core_oversubscription": 2,
    }
    assert timed(pods, cut("pod 0 spine 1", "core 1")).time_s == pytest.approx(2, rel=1e-3)
    fly = {"name": "dragonfly", "nodes_per_switch": 4, "switches_per_group": 1}
    assert timed(fly, slow("group 0 switch 0", "group 1 switch 0")).time_s == pytest.approx(8, rel=1e-3)


@pytest.mark.parametrize(
    ("routing", "faults"),
    [
        ("destination", [cut("leaf 0", "spine 1")]),
        ("adaptive", [cut("leaf 0", "spine 1"), cut("leaf 0", "spine 0")]),
    ],
)
def test_a_cut_with_no_way_round_stops_the_call(routing, faults):
    run = timed(TREE | {"routing": routing}, *faults)
    assert "the link between leaf 0 and spine 1 was cut" in run.error["message"]


@pytest.mark.parametrize("clock", ["virtual", "wall"])
def test_real_ranks_feel_it_on_both_clocks(clock):
    links = both_ways([("A", "left"), ("left", "right"), ("right", "B")], ms=0.01)
    scenario = {"cluster": {"links": links, "nodes_per_site": {"left": 0, "right": 0}}}
    scenario |= {"allreduce": {"size": "256 KiB", "algorithm": "ring"}, "run": {"clock": clock}}
    (run,) = emu.run(scenario | {"faults": [slow("left", "right", factor=20)]})
    assert run.correct
    assert run.time_s > 0.95 * 2**18 / (1.25e8 / 20)
    assert run.faults == [
        {"kind": "slow", "rank": None, "node": None, "link": ["left", "right"], "fired_at_s": 0}
    ]
    (run,) = emu.run(scenario | {"faults": [cut("left", "right", at_call=1)]}, {"run.timeout": "2 s"})
    assert "the link between left and right was cut" in run.error["message"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (cut("leaf 0", "spine 2"), 'nothing is called "spine 2". Did you mean spine'),
        (cut("leaf 0", "leaf 1"), "no link joins leaf 0 and leaf 1. leaf 0 has links to .* spine 1"),
        (cut("leaf 0"), "two ends"),
        (cut("leaf 0", "spine 1", node=1), "set one of them"),
        (cut("leaf 0", "spine 1", nic=0), "link and nic each choose"),
        (cut("leaf 0", "spine 1") | {"kind": "kill"}, "no use for link"),
        (slow("leaf 0", "spine 1") | {"what": "compute"}, "no use for link"),
    ],
)
def test_a_link_that_is_not_there_is_refused(fault, words):
    with pytest.raises(emu.ScenarioError, match=words):
        timed(TREE, fault)
