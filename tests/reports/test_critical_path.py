import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.scenario.model import Scenario
from emu.sweeps.points import Task, Worker
from emu.timing.critical_path import account, split
from emu.timing.events import ENDED

MS = 1e-3
# A send takes 1 ms for each MB, and so does a reduce.
ROUND = {
    "nodes": 2,
    "bandwidth": "1 GB/s",
    "core_bandwidth": "1 GB/s",
    "latency": "3 ms",
    "message_overhead": "0.1 ms",
}


def timed(cluster, algorithm="ring", size="1 MB", **tables):
    (point,) = Scenario.load(
        {"cluster": cluster, "allreduce": {"algorithm": algorithm, "size": size}, **tables}
    ).points
    with Worker(Task("predict", keep_timelines=True)) as worker:
        run = worker.work(worker.prepare(point))
    assert run.error is None
    return run


def parts(**milliseconds):
    every = dict.fromkeys(("latency", "link", "shared_link", "overhead", "node", "fault"), 0) | milliseconds
    return pytest.approx({f"{name}_s": value * MS for name, value in every.items()})


def test_one_exchange_by_hand():
    run = timed(ROUND, "recursive_doubling")
    assert run.critical_path == parts(overhead=0.1, link=1, latency=3, node=1)


def test_two_ranks_on_a_nic_wait_for_it_as_long_as_they_use_it():
    def across(world, data):
        for group in (world.across_nodes, world.node):
            group.send(data, 1 - group.rank)
            group.receive_reduce(data, 1 - group.rank)

    run = timed(ROUND | {"ranks_per_node": 2, "sync_overhead": "0.2 ms"}, across)
    assert run.critical_path == parts(overhead=0.3, link=1, shared_link=1, latency=3, node=2)


def test_a_lane_that_queues_leads_to_what_held_the_core_or_the_flow():
    def ten_lanes(world, data):
        for tag, block in enumerate(data.split(10)):
            lane = world.lane()
            lane.send(block, 1 - world.rank, tag=tag)
            lane.receive_reduce(block, 1 - world.rank, tag=tag)

    small, large = (
        timed(ROUND | {"core_bandwidth": "2 GB/s"}, ten_lanes, size) for size in ("1 kB", "10 MB")
    )
    assert small.critical_path == parts(overhead=1, link=1e-4, latency=3, node=5e-5)
    assert large.critical_path == parts(overhead=0.1, link=10, latency=3, node=0.5)


@pytest.mark.parametrize(
    ("fault", "lost"),
    [
        ({"kind": "delay", "rank": 1, "by": "7 ms"}, 7),
        ({"kind": "slow", "node": 1, "what": "link", "factor": 5}, 4),
        ({"kind": "slow", "rank": 1, "what": "compute", "factor": 3}, 2),
        ({"kind": "cut", "node": 1, "at": "0.5 ms", "until": "9.5 ms"}, 9),
        ({"kind": "freeze", "rank": 0, "at": "4.5 ms", "until": "10.5 ms"}, 6),
    ],
)
def test_a_fault_gets_the_blame_for_what_it_adds(fault, lost):
    run = timed(ROUND, "recursive_doubling", faults=[fault], run={"iterations": 1})
    assert run.critical_path == parts(overhead=0.1, link=1, latency=3, node=1, fault=lost)
    assert run.limited_by == ("faults" if lost > 3 else "latency")


@pytest.mark.parametrize(
    ("cluster", "size", "limit", "words", "cure"),
    [
        ({"nodes": 8}, "1 KiB", "latency", "latency", {"latency": "5 us"}),
        ({"nodes": 8}, "64 MiB", "bandwidth", "link time", {"bandwidth": "20 Gbit/s"}),
        (
            {"nodes": 8, "message_overhead": "1 ms"},
            "1 KiB",
            "overhead",
            "(message_overhead)",
            {"message_overhead": "0.5 ms"},
        ),
        (
            {"nodes": 2, "ranks_per_node": 4, "bandwidth": "8 Tbit/s"},
            "64 MiB",
            "memory",
            "(core_bandwidth)",
            {"core_bandwidth": "20 GB/s"},
        ),
        (
            {"nodes": 1, "ranks_per_node": 8, "memory_bandwidth": "8 GB/s"},
            "64 MiB",
            "memory",
            "(memory_bandwidth)",
            {"memory_bandwidth": "16 GB/s"},
        ),
    ],
)
def test_the_limit_is_named_and_doubling_it_nearly_halves_the_time(cluster, size, limit, words, cure):
    run = timed(cluster, size=size)
    assert run.limited_by == limit
    assert run.explanation.startswith(f"Limited by {limit}") and words in run.explanation
    assert timed(cluster | cure, size=size).time_s < 0.6 * run.time_s


FAULTS = [
    {"kind": "delay", "rank": 0, "by": "30 us", "at_call": 2},
    {"kind": "slow", "node": 1, "what": "link", "factor": 3, "at": "20 us", "until": "300 us"},
    {"kind": "slow", "rank": 1, "what": "compute", "factor": 5},
    {"kind": "cut", "node": 0, "at": "15 us", "until": "90 us"},
    {"kind": "freeze", "node": 1, "at": "5 us", "until": "70 us"},
]
EXTRAS = [
    {},
    {"jitter": "20 us"},
    {"memory_bandwidth": "12 GB/s", "call_overhead": "3 us"},
    {"bandwidth_variation": 0.5, "variation_period": "17 us"},
    {"nodes_per_rack": 2, "uplink_bandwidth": "4 Gbit/s"},
]


@settings(max_examples=60)
@given(
    sizes=st.lists(st.integers(1, 3), min_size=2, max_size=4),
    algorithm=st.sampled_from(
        ["ring", "direct", "double_binary_tree", "dpml", "fmcc_rt", "parameter_server"]
    ),
    size=st.sampled_from([4, 4000, 100_000]),
    extras=st.sampled_from(EXTRAS),
    faults=st.lists(st.sampled_from(FAULTS), max_size=3),
    iterations=st.integers(1, 4),
)
def test_the_parts_add_up(sizes, algorithm, size, extras, faults, iterations):
    cluster = {"nodes": len(sizes), "ranks_per_node": sizes} | extras
    run = timed(cluster, algorithm, size, faults=faults, run={"iterations": iterations})
    seconds = list(run.critical_path.values())
    assert sum(seconds) == sum(reversed(seconds)) == run.predicted_s
    assert min(seconds) >= 0
    assert faults or not run.critical_path["fault_s"]
    # Before any rounding is put right, too.
    (timeline,) = run.timelines
    causes = split(timeline).values()
    assert math.isclose(sum(causes), timeline.seconds, rel_tol=1e-10)
    assert min(causes) > -1e-10 * timeline.seconds


def test_time_that_no_part_explains_is_not_papered_over():
    (timeline,) = timed(ROUND).timelines
    when = timeline.when.copy()
    when[-1, ENDED] *= 1.1
    damaged = replace(timeline, when=when)
    with pytest.raises(AssertionError):
        account([damaged], damaged.seconds)


def test_a_lone_rank_has_no_limit_and_a_check_has_no_path():
    run = timed({"nodes": 1})
    assert (run.limited_by, sum(run.critical_path.values())) == (None, 0)
    assert emu.check({"cluster": {"nodes": 2}})[0].critical_path is None
