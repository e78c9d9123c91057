"""FMCC-RT's counts, each of its mechanisms, and its tuner."""

from itertools import product
from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.algorithms.allreduce.fmcc_rt import _choice
from emu.machine.build import build
from emu.planning.choosing import context_for
from emu.scenario.model import Scenario
from emu.schedule import schedule as ops
from emu.search.fmcc_model import Estimate, Settings
from emu.search.fmcc_tuner import shapes
from emu.timing.conditions import Conditions
from emu.timing.events import ENDED, STARTED
from emu.timing.timer import Timer
from tests.algorithms.plans import plan, tables, traffic

FAST = {"bandwidth": "100 Gbit/s"}


def fmcc(shape, **parameters):
    fixed = {"radix": 2, "slice_size": "4 KiB", "slices_per_chunk": 4, "leaders": 1, "window": 1}
    return {"name": "fmcc_rt", "shape": shape, **fixed, **parameters}


def timed(algorithm, sizes, count, **cluster):
    planned = plan(algorithm, sizes, count, cluster=cluster)
    timer = Timer(plan("ring", sizes, 0, cluster=cluster).costs.machine)
    job = timer.add(planned.costs)
    for rank in range(sum(sizes)):
        timer.start(job, rank, 0.0)
    timer.run()
    return planned.schedule, timer.times(job)


@pytest.mark.parametrize(
    ("shape", "messages", "rounds"),
    [([8, 1, 1], 112, 14), ([2, 2, 2], 40, 6), ([2, 1, 4], 28, 6), ([1, 1, 8], 14, 6)],
)
def test_messages_and_rounds_of_one_chunk(shape, messages, rounds):
    (result,) = emu.predict(tables([2] * 8, fmcc(shape), 64, {"latency": "1 s"}))
    assert (result.network_messages, round(result.time_s)) == (messages, rounds)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(1, 3), min_size=1, max_size=12), st.integers(0, 20_000), st.data())
def test_the_bytes_are_the_same_for_all_parameters(sizes, count, data):
    a, b, c = shape = data.draw(st.sampled_from(shapes(len(sizes))))
    algorithm = fmcc(shape, leaders=min(sizes), radix=data.draw(st.integers(2, 4)))
    messages, sent = traffic(plan(algorithm, sizes, count, False))
    assert sum(sent) == 2 * (len(sizes) - 1) * 4 * count
    if count % 4096 >= a * b:  # no piece is empty
        per_chunk = 2 * len(sizes) * (a - 1 + b - 1) + 2 * a * b * (c - 1)
        assert sum(messages) == per_chunk * -(-count // 4096)


def test_a_node_copies_in_only_one_vector():
    schedule = plan(fmcc([1, 1, 1]), [4], 10_000).schedule
    copied_in = (schedule.kind == ops.COPY) & (schedule.source < 4)
    assert schedule.count[copied_in].sum() == 10_000


def test_rotation_keeps_every_core_at_work():
    def reduced_after(rotate):
        schedule, when = timed(fmcc([1, 1, 1], rotate=rotate, slice_size=10**6), [4], 10**6)
        return when[schedule.kind == ops.REDUCE, ENDED].max() / 100e-6  # in passes over one slice

    assert (round(reduced_after(True)), round(reduced_after(False))) == (4, 7)


def test_chunks_go_round_the_leaders():
    messages, _ = traffic(plan(fmcc([2, 1, 1], leaders=2), [3, 4], 5 * 4096))
    assert messages == [6, 4, 0, 6, 4, 0, 0]


@pytest.mark.parametrize(("window", "trips"), [(1, 6), (2, 3), (4, 2), (100, 1)])
def test_the_window_bounds_the_chunks_in_flight(window, trips):
    (result,) = emu.predict(tables([2, 2], fmcc([2, 1, 1], window=window), 6 * 4096, {"latency": "1 s"}))
    assert round(result.time_s) == 2 * trips


def test_a_moving_root_evens_the_load():
    assert traffic(plan(fmcc([1, 1, 4]), [1] * 4, 4 * 4096))[0] == [6, 6, 6, 6]
    assert traffic(plan(fmcc([1, 1, 4], move_root=False), [1] * 4, 4 * 4096))[0] == [8, 4, 8, 4]


@pytest.mark.parametrize("overlap", [True, False])
def test_copying_out_overlaps_the_network_if_asked(overlap):
    schedule, when = timed(fmcc([2, 1, 1], overlap=overlap), [2, 2], 4 * 4096)
    copy_out = (schedule.kind == ops.COPY) & (schedule.buffer == 0)
    arrivals = (schedule.kind == ops.RECEIVE) & (schedule.rank == 0)
    assert (when[copy_out, STARTED].min() < when[arrivals, ENDED].max()) == overlap


def test_given_parameters_are_kept_and_the_rest_tuned():
    asked = {"name": "fmcc_rt", "leaders": 1, "shape": [3, 1, 2], "slice_size": "16 KiB"}
    tuned = plan(asked, [2] * 6, 2**16).choice.parameters
    assert (tuned["leaders"], tuned["shape"], tuned["slice_size"]) == (1, [3, 1, 2], 16384)
    assert plan(asked, [2] * 6, 2**16).choice.parameters == tuned


def test_the_tuner_takes_a_tree_for_latency_and_beats_fixed_settings():
    def predict(algorithm, count):
        return emu.predict(tables([2] * 8, algorithm, count, FAST))[0]

    assert predict("fmcc_rt", 16).parameters["shape"] == [1, 1, 8]
    fixed = [fmcc(shape, slice_size="64 KiB", leaders=2, window=4) for shape in shapes(8)]
    assert predict("fmcc_rt", 2**18).time_s < min(predict(one, 2**18).time_s for one in fixed)


def test_the_tuner_keeps_most_traffic_inside_racks():
    racks = FAST | {"nodes_per_rack": 4, "uplink_bandwidth": "5 Gbit/s"}
    planned = plan("fmcc_rt", [1] * 12, 2**22, False, cluster=racks)
    on_uplinks = planned.costs.link_load()[2 * 12 : 2 * 12 + 2 * 3]
    assert (
        np.max(on_uplinks) < 1.5 * 2**24
    )  # a ring of all twelve would send 1.83 vectors, and 4/3 is the least


def test_at_64_nodes_it_is_twice_as_fast_as_ring_and_hierarchical():
    tuned, *rivals = emu.predict(tables([4] * 64, ["fmcc_rt", "ring", "hierarchical"], 2**18, FAST))
    assert 2 * tuned.time_s < min(rival.time_s for rival in rivals)
    assert tuned.network_bytes == 2 * 63 * 2**20


@pytest.mark.parametrize(("nodes", "in_rack"), [(6, 2), (9, 3)])
def test_the_tuner_sees_that_a_flat_tree_crosses_the_uplinks(nodes, in_rack):
    cluster = {"nodes": nodes, "ranks_per_node": 2, "nodes_per_rack": in_rack, "uplink_bandwidth": "5 Gbit/s"}
    allreduce = {"algorithm": ["fmcc_rt", "ring"], "size": "256 KiB"}
    tuned, ring = emu.predict({"cluster": cluster, "allreduce": allreduce})
    assert tuned.time_s < 0.85 * ring.time_s


@pytest.mark.parametrize(
    ("cluster", "count"),
    [
        ({"nodes": 8, "ranks_per_node": 4}, 2**18),
        ({"nodes": 16, "ranks_per_node": 2, "bandwidth": "100 Gbit/s", "latency": "2 us"}, 2**12),
        ({"nodes": 8, "ranks_per_node": 2, "nodes_per_rack": 4, "uplink_bandwidth": "5 Gbit/s"}, 2**16),
        ({"nodes": 4, "ranks_per_node": 8, "nics": 4, "bandwidth": "25 Gbit/s"}, 2**20),
    ],
    ids=["switch", "short", "racks", "nics"],
)
def test_the_estimate_that_proposes_settings_stays_near_the_timer(cluster, count):
    point = Scenario.load({"cluster": cluster, "allreduce": {"count": count}}).points[0]
    machine = build(point.cluster)
    context = context_for(point.call.spec(range(machine.layout.ranks)), Conditions(machine, (), 0))
    estimate, pairs = Estimate(context), []
    for shape, slices, per_chunk in product(shapes(cluster["nodes"])[::3], (8, 16), (2, 8)):
        leaders = min(cluster["ranks_per_node"], slices // per_chunk)
        settings = Settings(shape, 2, count // slices, per_chunk, leaders, 4, True, True, True)
        timed = context.time(_choice(context, settings), 10**6, inf)
        pairs.append((estimate.seconds(settings), timed))
    guessed, timed = np.array(pairs).T
    assert 0.8 < np.median(guessed / timed) < 1.25
    assert timed[guessed.argmin()] < 1.15 * timed.min()  # what it proposes first is near the best
