"""The timer against figures worked out by hand, and against real Open MPI."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from benchmarks.kernel_links import MEASURED, errors
from emu.machine.build import build
from emu.numerics.precision import Precision
from emu.scenario.cluster import ClusterSettings
from emu.schedule.recording import record
from emu.timing import compiled
from emu.timing.events import ENDED, pools
from emu.timing.events.flows import rounded, set_rate
from emu.timing.pricing import price
from emu.timing.sharing import max_min
from emu.timing.timer import Timer
from tests.algorithms.plans import goal, plan_on

N, RATE, LATENCY, OVERHEAD, SYNC, CORE = 2**20, 1.25e9, 10e-6, 1e-6, 200e-9, 10e9


def seconds(algorithm="ring", faults=(), **cluster):
    tables = {"cluster": cluster, "allreduce": {"algorithm": algorithm}, "run": {"iterations": 1}}
    (run,) = emu.predict(tables | {"faults": faults})
    assert run.status == "ok", run
    return run.time_s


def message(size, sharers=1):
    return OVERHEAD + sharers * size / RATE + LATENCY


@pytest.mark.parametrize("nodes", [2, 4, 8])
def test_closed_forms(nodes):
    steps, block = nodes.bit_length() - 1, N / nodes
    assert seconds("ring", nodes=nodes) == pytest.approx((nodes - 1) * (2 * message(block) + block / CORE))
    assert seconds("recursive_doubling", nodes=nodes) == pytest.approx(steps * (message(N) + N / CORE))
    halves = [N / 2 ** (step + 1) for step in range(steps)]
    assert seconds("rabenseifner", nodes=nodes) == pytest.approx(
        sum(2 * message(h) + h / CORE for h in halves)
    )


def test_ranks_of_a_node_share_one_nic():
    inside = 2 * (SYNC + N / CORE)
    expected = inside + message(N, sharers=4) + N / CORE
    assert seconds("recursive_doubling", nodes=2, ranks_per_node=4) == pytest.approx(expected)


def test_ranks_of_a_node_share_its_memory():
    time = seconds("recursive_doubling", nodes=1, ranks_per_node=4, memory_bandwidth="24 GB/s")
    assert time == pytest.approx(2 * (SYNC + N / 2e9))


def test_a_slow_node_limits_both_its_directions():
    time = seconds("recursive_doubling", nodes=2, bandwidth=["10 Gbit/s", "1 Gbit/s"])
    assert time == pytest.approx(message(N, sharers=10) + N / CORE)


def test_messages_of_one_pair_queue_in_order():
    def two_lanes(world, data):
        for tag, half in enumerate(data.split(2)):
            lane = world.lane()
            lane.send(half, 1 - world.rank, tag)
            lane.receive_reduce(half, 1 - world.rank, tag)

    # The second overhead and the first reduction hide behind the link.
    assert seconds(two_lanes, nodes=2) == pytest.approx(message(N) + N / 2 / CORE)


def test_faults_change_the_time_as_by_hand():
    plain = seconds(nodes=4)
    assert seconds(nodes=4, faults=[{"kind": "delay", "rank": 2, "by": "5 ms"}]) == pytest.approx(
        plain + 5e-3
    )
    slow_link = [{"kind": "slow", "what": "link", "node": 0, "factor": 3}]
    assert seconds("recursive_doubling", slow_link, nodes=2) == pytest.approx(message(N, 3) + N / CORE)
    slow_core = [{"kind": "slow", "what": "compute", "rank": 0, "factor": 2, "at": "900 us"}]
    left = message(N) + N / CORE - 900e-6  # it strikes in the middle of the reduction
    assert seconds("recursive_doubling", slow_core, nodes=2) == pytest.approx(900e-6 + 2 * left)
    for kind, at in (("cut", "100 us"), ("freeze", "900 us")):
        pause = [{"kind": kind, "node": 0, "at": at, "until": "3 ms"}]
        lost = 3e-3 - float(at.split()[0]) * 1e-6
        assert seconds("recursive_doubling", pause, nodes=2) == pytest.approx(message(N) + N / CORE + lost)


@pytest.mark.parametrize("name", ["openmpi.csv", "openmpi-more.csv"])
def test_matches_open_mpi_on_kernel_shaped_links(name):
    found = np.abs(errors(MEASURED.with_name(name)))
    assert len(found) == 36
    assert np.median(found) < 0.03
    assert found.mean() < 0.05


def test_max_min_by_hand():
    # The narrow link holds two flows to 1 each, which leaves 9 of the wide one to the third.
    assert max_min([{0: 1, 1: 1}, {0: 1}, {1: 1}, {}], [2.0, 10.0]) == [1, 1, 9, float("inf")]
    # A flow that counts three times leaves a quarter to each. One spread over two links gets twice either.
    assert max_min([{0: 3}, {0: 1}, {1: 0.5, 2: 0.5}], [8.0, 5.0, 6.0]) == [2, 2, 10]
    assert max_min([{0: 1, 1: 3}, {1: 1}], [1.0, 10.0]) == [1, 7]


def costs_of(algorithm, count, **cluster):
    machine = build(ClusterSettings.read(cluster, "cluster"))
    plan = plan_on(machine, algorithm, count, proved=False)
    return machine, plan.costs


def start_all(timer, call, time=0.0):
    for rank in range(call.costs.schedule.layout.ranks):
        timer.start(call, rank, time)


@pytest.mark.parametrize("crowd", [1, 3, pools.CROWD])
@given(st.integers(0, 2**32), st.integers(2, 24), st.integers(1, 60), st.booleans(), st.booleans())
def test_the_timer_shares_as_the_plain_solver_does(crowd, seed, nodes, flows, racks, weighted):
    """Against a fluid model that solves everything anew whenever a flow starts or ends."""
    draw = np.random.default_rng(seed)
    ends = draw.integers([nodes, draw.integers(1, nodes + 1)], size=(flows, 2))
    pairs = sorted({(int(a), int(b)) for a, b in ends if a != b})
    sizes = dict(zip(pairs, (100 * draw.integers(1, 40, len(pairs))).tolist(), strict=True))
    starts = 100.0 * draw.integers(0, 9, nodes)

    def write(world, data):
        for (a, b), size in sizes.items():
            if world.rank == a:
                world.lane().send(data[:size], b)
            if world.rank == b:
                world.lane().receive(world.scratch(size), a)

    cluster = {"nodes": nodes, "bandwidth": [f"{rate} B/s" for rate in draw.integers(1, 5, nodes)]}
    cluster |= {"nodes_per_rack": 3, "uplink_bandwidth": "5 B/s"} if racks else {}
    machine = build(ClusterSettings.read(cluster | {"message_overhead": "1 ns"}, "cluster"))
    schedule = record(write, machine.layout, goal(machine.layout.ranks, 4000))
    sends, timer = schedule.network_sends, Timer(machine)
    costs = price(schedule, machine, Precision(), schedule.count[sends])
    if weighted:
        weights = draw.choice([0.25, 1 / 3, 1, 2, 7], len(costs.routes.weight))
        costs = replace(costs, routes=replace(costs.routes, weight=weights))
    with patch.object(compiled, "note_work", lambda _: False):  # compiled code has its constants built in
        call = timer.add(costs)
    for rank, start in enumerate(starts):
        timer.start(call, rank, start)
    turn, link, rate = 100.0 * draw.integers(30), draw.integers(machine.links), draw.choice([0.01, 0.5, 9.0])
    eager = {"CROWD": crowd, "PATIENCE": 1}
    with patch.multiple(pools, **eager), patch.multiple("emu.timing.events.flows", **eager, rounded=float):
        timer.run(turn)
        timer.set_capacity(link, rate)
        timer.run()

    route = {(schedule.rank[op], schedule.peer[op]): costs.flow(op, message=True)[1] for op in sends}
    left, now, expected = dict(sizes), 0.0, {}
    capacity, moments = machine.capacity.copy(), np.append(starts, turn)
    while left:
        capacity[link] = rate if turn <= now + 1e-9 else capacity[link]
        live = [pair for pair in left if starts[pair[0]] <= now + 1e-9]
        shares = dict(zip(live, max_min([route[pair] for pair in live], capacity), strict=True))
        step = min([left[pair] / shares[pair] for pair in live] + list(moments[moments > now + 1e-9] - now))
        now += step
        left = {pair: size - shares.get(pair, 0) * step for pair, size in left.items()}
        expected |= {pair: now for pair, size in left.items() if size < 1e-6}
        left = {pair: size for pair, size in left.items() if pair not in expected}
    ended = {(schedule.rank[op], schedule.peer[op]): timer.times(call)[op, ENDED] for op in sends}
    assert ended == pytest.approx(expected, rel=1e-8)


@settings(derandomize=True)
@given(st.integers(1, 10**6), st.integers(0, 9), st.integers(1, 64))
def test_a_flows_speed_is_its_rate_without_the_last_bits(figure, power, sharers):
    rate = figure * 10.0**power / sharers
    assert rounded(rate) == pytest.approx(rate, rel=2e-10)
    assert rounded(float(figure)) == figure
    assert rounded(np.nextafter(figure * 10.0**power, 0)) == rounded(figure * 10.0**power)


def test_a_change_on_a_crowded_link_does_not_visit_all_its_flows():
    def write(world, data):
        if world.rank:
            world.send(data[: 100 * world.rank], 0)
        for source in range(1, world.size) if world.rank == 0 else ():
            world.receive(data[: 100 * source], source)

    machine = build(ClusterSettings.read({"nodes": 401, "bandwidth": "1 kB/s"}, "cluster"))
    schedule = record(write, machine.layout, goal(401, 40_000))
    sends, timer = schedule.network_sends, Timer(machine)
    with patch.object(compiled, "note_work", lambda _: False):
        start_all(timer, call := timer.add(price(schedule, machine, Precision(), schedule.count[sends])))
    with patch("emu.timing.events.flows.set_rate", wraps=set_rate) as counted:
        timer.run()
    assert timer.times(call)[sends, ENDED].max() == pytest.approx(schedule.count[sends].sum() / 1000)
    assert counted.call_count < 400 * 400 / 2 / 4


def test_compiled_and_plain_give_the_same_bits(monkeypatch):
    cluster = {"nodes": 5, "ranks_per_node": [1, 3, 2, 4, 2], "memory_bandwidth": "15 GB/s"}
    cluster |= {"nodes_per_rack": 2, "uplink_bandwidth": "7 Gbit/s"}
    machine, costs = costs_of("direct", 100_003, **cluster)
    seen = []
    for compile_it in (False, True):
        monkeypatch.setattr(compiled, "note_work", lambda _, answer=compile_it: answer)
        timer = Timer(machine)
        start_all(timer, call := timer.add(costs))
        timer.run()
        seen.append(timer.times(call).tobytes())
        assert timer.times(call)[:, ENDED].min() >= 0
    assert seen[0] == seen[1]


def test_it_resumes_and_reuses_the_rows_of_finished_calls():
    machine, costs = costs_of("recursive_doubling", N // 4, nodes=2)
    timer = Timer(machine)
    start_all(timer, first := timer.add(costs))
    assert timer.advance(until=1e-4) is None
    start_all(timer, second := timer.add(costs), 1e-4)  # its message queues behind the first one's
    assert [timer.advance(), timer.advance()] == [(first, 0), (first, 1)]
    assert timer.now == pytest.approx(message(N) + N / CORE)
    timer.drop(first)
    assert timer.add(costs).rows == first.rows
    assert timer.advance() == (second, 0)
    assert timer.now == pytest.approx(message(2 * N) + N / CORE)


def test_the_rows_of_finished_calls_join_up():
    machine, small = costs_of("recursive_doubling", 100, nodes=2)
    timer, large = Timer(machine), plan_on(machine, "ring", 100, proved=False).costs
    assert len(small.schedule) < len(large.schedule) <= 3 * len(small.schedule)
    calls = [timer.add(small) for _ in range(4)]
    for at in (0, 2, 1):
        timer.drop(calls[at])
    assert timer.add(large).rows.start == 0
    start_all(timer, calls[3])
    assert timer.advance()[0] is calls[3]


def test_jitter_is_added_to_a_call_that_comes_again():
    machine, costs = costs_of("recursive_doubling", N // 4, nodes=2)
    timer = Timer(machine)
    for jitter in (1e-3, 0.0, 2e-3):
        began, call = timer.now, timer.add(costs, np.full(2, jitter))
        start_all(timer, call)
        timer.run()
        timer.drop(call)
        assert timer.now - began == pytest.approx(message(N) + N / CORE + jitter)
