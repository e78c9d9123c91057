"""Levels, NICs and binding, against times that are worked out by hand."""

import json
import tracemalloc

import pytest

import emu
from emu.schedule.parts import Parts
from emu.schedule.recording import record
from emu.timing.critical_path import account
from tests.algorithms.plans import goal
from tests.machine.networks import machine
from tests.machine.timed import messages, seconds, timeline

MB = 10**6  # which takes 1 ms at 1 GB/s
FREE = {f"{kind}_overhead": "0 s" for kind in ("sync", "message", "call")}
FREE |= {"library": "none", "latency": "1 ms", "bandwidth": "1 GB/s"}


def node(ranks, *levels, **more):
    return {"nodes": 1, "ranks_per_node": ranks, "levels": list(levels), **FREE, **more}


def ms(*arguments):
    return pytest.approx(1e3 * seconds(*arguments))


def test_a_crossed_socket_link():
    sockets = node(4, {"name": "socket", "count": 2, "link_bandwidth": "2 GB/s", "sync_overhead": "1 ms"})
    assert ms(messages((0, 1)), MB, sockets) == 0.1  # the core's 10 GB/s
    assert ms(messages((0, 2)), MB, sockets) == 1 + 0.5
    assert ms(messages((0, 2), (1, 3)), MB, sockets) == 1 + 1  # they share it
    assert ms(messages((0, 2), (3, 1)), MB, sockets) == 1 + 0.5  # each direction has its own
    assert ms(messages((0, 1)), MB, sockets | {"binding": "cyclic"}) == 1 + 0.5
    slow = [{"kind": "slow", "what": "link", "rank": 0, "level": "socket", "factor": 3}]
    slowed = timeline(messages((0, 2)), MB, sockets, slow)
    parts = {"overhead_s": 1e-3, "link_s": 0.5e-3, "fault_s": 1e-3}
    assert {part: s for part, s in account([slowed], slowed.seconds)[0].items() if s} == pytest.approx(parts)


def test_a_signal_costs_the_outermost_level_that_it_crosses():
    levels = [{"count": 2, "sync_overhead": "4 ms"}, {"count": 2}, {"count": 2, "sync_overhead": "2 ms"}]
    cluster = node(16, *levels, sync_overhead="1 ms")
    assert [round(1e3 * seconds(messages((0, to)), 4, cluster)) for to in (1, 2, 4, 8)] == [1, 2, 2, 4]


def test_gpus_share_their_pcie_switch():
    cluster = node(
        4, {"count": 2, "link_bandwidth": "1 GB/s"}, {"name": "gpu", "count": 2, "link_bandwidth": "1 GB/s"}
    )
    assert ms(messages((0, 1), (2, 3)), MB, cluster) == 1
    assert ms(messages((0, 2), (1, 3)), MB, cluster) == 2 / 0.75  # through the CPU


def test_a_full_numa_memory():
    def copy(world, data):
        world.copy(world.scratch(data.count), data)

    def reduce(world, data):
        world.reduce(world.scratch(data.count), data)

    numa = {"name": "numa", "count": 2, "cores": 4, "memory_bandwidth": "8 GB/s"}
    assert ms(copy, MB, node(4, numa)) == 2 * 2 / 8  # two ranks in each, which read and write
    assert ms(copy, MB, node(4, numa, binding="packed")) == 4 * 2 / 8
    assert ms(reduce, MB, node(4, numa)) == 2 * 3 / 8  # two reads and a write
    assert ms(messages((0, 3)), MB, node(4, numa)) == 1 / 8  # one memory is read, and the other written


@pytest.mark.parametrize(("writer", "expected"), [(0, 0.1 + 1 + 0.1), (1, 0.1 + 0.1 + 1)])
def test_shared_memory_lives_with_its_first_writer(writer, expected):
    def write(world, data):
        shared, other = world.shared("slot", data.count), 1 - world.rank
        if world.rank == writer:
            world.copy(shared, data)
            world.signal(other)
            world.wait(other)
            world.copy(data, shared)
        else:
            world.wait(other)
            world.copy(data, shared)
            world.signal(other)

    assert ms(write, MB, node(2, {"count": 2, "link_bandwidth": "1 GB/s"})) == expected


def test_a_cache_that_a_slice_fits_or_overflows():
    def through(slices):
        def write(world, data):
            slot = world.scratch(data.count // slices)
            for piece in data.split(slices):
                world.copy(slot, piece)
                world.copy(piece, slot)

        return write

    def cache(size):
        return node(1, {"count": 1, "cache_size": size, "cache_bandwidth": "4 GB/s"}, core_bandwidth="1 GB/s")

    assert ms(through(1), 100 * MB, cache(200 * MB)) == 2 * 100 / 4
    assert ms(through(1), 100 * MB, cache(2 * MB)) == 2 * 100
    # Each slice comes from memory, into a slot that is cached from its second use on. It returns in cache.
    assert ms(through(100), 100 * MB, cache(2 * MB)) == 1 + 99 * (1 + 1 / 4) / 2 + 100 / 4


def test_data_in_a_cache_loads_no_memory_and_crosses_a_link_once():
    def read(world, data):
        if world.rank >= 2:
            world.compute(1e-3 * (world.rank - 2))
            world.copy(data, world.peer_view(0, data))

    socket = {"count": 2, "link_bandwidth": "1 GB/s", "memory_bandwidth": "1 MB/s", "cache_size": "1 GB"}
    assert ms(read, MB, node(4, socket)) == 1 + 0.1


def test_ranks_share_one_of_several_nics():
    cluster = {"nodes": 2, "ranks_per_node": 4, "nics": 2, **FREE}
    assert ms(messages((0, 4), (2, 6)), MB, cluster) == 1 + 1
    assert ms(messages((0, 4), (1, 6)), MB, cluster) == 2 + 1  # one way out
    assert ms(messages((0, 4), (2, 5)), MB, cluster) == 2 + 1  # one way in
    slow = [{"kind": "slow", "what": "link", "node": 0, "nic": 1, "factor": 5}]
    assert ms(messages((0, 4)), MB, cluster, slow) == 1 + 1
    assert ms(messages((2, 6)), MB, cluster, slow) == 5 + 1


def test_a_schedule_may_name_the_nics_and_pays_for_the_way_to_them():
    def striped(world, data):
        for nic, half in enumerate(data.split(world.nics)):
            lane = world.via(nic).lane()
            (lane.receive if world.rank else lane.send)(half, 1 - world.rank, nic)

    cluster = {"nodes": 2, "nics": 2, **FREE}
    assert ms(striped, MB, cluster) == 0.5 + 1
    assert ms(striped, MB, cluster | {"levels": [{"count": 2, "link_bandwidth": "250 MB/s"}]}) == 2 + 1


@pytest.mark.parametrize(
    ("binding", "parts", "nics"),
    [
        ("spread", [0, 0, 1, 2, 2, 3], [0, 0, 0, 1, 1, 1]),
        ("packed", [0, 0, 1, 1, 2, 2], [0, 0, 0, 0, 1, 1]),
        ("cyclic", [0, 2, 0, 2, 1, 3], [0, 1, 0, 1, 0, 1]),
    ],
)
def test_binding(binding, parts, nics):
    places = Parts(("socket", "l3"), (2, 2), 2, binding, 2).places(6)
    assert (places.part.tolist(), places.nic.tolist()) == (parts, nics)


def test_an_algorithm_sees_the_levels_even_in_a_subgroup():
    layout = machine(nodes=2, ranks_per_node=4, nics=4, levels=[{"name": "socket", "count": 2}]).layout
    seen = []

    def look(world, data):
        socket, across = world.level("socket"), world.across("socket")
        seen.append((socket.rank, socket.size, across.rank, across.size, world.nic, world.level("nic").size))

    record(look, layout.subset([1, 2, 3, 4]), goal(4, 1))
    assert seen == [(0, 1, 0, 2, 1, 1), (0, 2, 1, 2, 2, 1), (1, 2, 0, 1, 3, 1), (0, 1, 0, 1, 0, 1)]
    with pytest.raises(emu.EmuError, match=r'no level "numa"\. It has "node", "socket", "nic"'):
        record(lambda world, data: world.level("numa"), layout, goal(8, 1))


def test_the_bound_is_tight_inside_a_gpu_node():
    gpus = {"name": "gpu", "count": 8, "cores": 1, "link_bandwidth": "450 GB/s", "memory_bandwidth": "3 TB/s"}
    cluster = {"preset": "dgx_h100", "nodes": 1, "levels": [gpus]}  # without the preset's switch_reduces
    cluster |= {"library": "none", "sync_overhead": "600 ns"}
    (run,) = emu.predict({"cluster": cluster, "allreduce": {"size": "1 GB"}})
    assert run.lower_bound_s == pytest.approx(2 * 7 / 8 * 1e9 / 450e9)
    assert run.time_s == pytest.approx(run.lower_bound_s + 14 * 600e-9)
    assert run.busiest_link["name"].startswith("node 0 gpu ")


def test_encoding_is_priced_by_format():
    def time(**cluster):
        allreduce = {"algorithm": "recursive_doubling", "size": MB, "wire": "bfloat16"}
        return emu.predict({"cluster": {"nodes": 2, **cluster}, "allreduce": allreduce})[0].time_s

    assert time(encode_passes={"bfloat16": 4}) - time() == pytest.approx(3 * MB / 10e9)
    assert time(encode_passes={"topk": 4}) == time()


def test_a_million_nodes_are_built_without_an_object_for_each():
    machine(nodes=2)
    tracemalloc.start()
    built = machine(nodes=10**6, nodes_per_rack=32, uplink_bandwidth="1 TB/s")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert built.link_name(2 * 999_999 + 1) == "node 999999 in"
    assert peak < 120 * MB


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (node(9, {"name": "l3", "count": 2, "cores": 4}), r"9 ranks do not fit .* 8 \(2 l3 × cores = 4\)"),
        (node(2, {"count": 2, "link_bandwidth": 70}), r"levels\[0\].link_bandwidth.*no unit"),
        (node(2, {"count": 2, "link_bandwith": "1 GB/s"}), "Did you mean link_bandwidth"),
        (node(2, {"name": "socket"}), "count: this key is needed"),
        (node(2, {"count": 2}, binding="packed"), "needs `cores`"),
        (node(2, {"count": 2, "cores": 1}, {"count": 2}), "belongs on the innermost"),
        (node(2, {"name": "a", "count": 2}, {"name": "A", "count": 2}), 'two levels are called "a"'),
        (node(2, *[{"count": 2, "memory_bandwidth": "1 GB/s"}] * 2), "memory sits at one level"),
        (node(2, {"count": 2, "cache_bandwidth": "1 GB/s"}), "needs a cache_size"),
        (node(2, {"count": 10**9}), "4,096 innermost parts"),
        ({"nodes": 2, "levels": "socket"}, "must be a list of tables"),
        ({"nodes": 2, "nics": 0}, "cluster.nics"),
        ({"nodes": 2, "encode_passes": {"topkk": 2}}, "Did you mean topk"),
    ],
)
def test_bad_nodes_are_refused_with_the_cause(cluster, message):
    with pytest.raises(emu.ScenarioError, match=message):
        emu.predict({"cluster": cluster})


@pytest.mark.parametrize(("where", "message"), [({"nic": 1}, "from 0 to 0"), ({"level": "gpu"}, "no level")])
def test_a_fault_must_hit_a_link_that_is_there(where, message):
    with pytest.raises(emu.ScenarioError, match=message):
        seconds(messages((0, 1)), MB, {"nodes": 2}, [{"kind": "cut", "node": 0, **where}])


def test_rates_that_change_too_often_are_refused_before_they_are_followed():
    varying = {"nodes": 2, "bandwidth_variation": 0.1, "variation_period": "1 ns", **FREE}
    with pytest.raises(emu.CapacityError, match=r"of 2 ms\. Lengthen cluster\.variation_period to 100 ns"):
        seconds(messages((0, 1)), MB, varying)


def hand_over(world, data):
    """Rank 0 waits, and overwrites its vector; then rank 1 reads that for the second time."""
    theirs = world.peer_view(0, data)
    if world.rank:
        world.copy(data, theirs)
        world.signal(0)
        world.wait(0)
        world.copy(data, theirs)
    else:
        world.wait(1)
        world.copy(data, world.scratch(data.count))
        world.signal(1)


def test_a_write_makes_another_parts_copy_stale_and_is_read_from_the_writers_cache():
    socket = {"count": 2, "link_bandwidth": "1 GB/s", "memory_bandwidth": "1 MB/s", "cache_size": "1 GB"}
    assert ms(hand_over, MB, node(2, socket)) == 1 + 0.1 + 1


def test_the_innermost_cache_that_holds_the_data_sets_the_rate():
    def copy(world, data):
        world.copy(world.scratch(data.count), data)

    outer = {"count": 1, "cache_size": "100 MB", "cache_bandwidth": "20 GB/s"}
    cluster = node(1, outer, {"count": 1, "cache_size": "2 MB", "cache_bandwidth": "50 GB/s"})
    assert [ms(copy, size * MB, cluster) for size in (1, 10, 200)] == [1 / 50, 10 / 20, 200 / 10]


def test_a_reduction_into_another_part_crosses_its_link_both_ways():
    def write(world, data):
        if world.rank == 0:
            world.reduce(world.peer_view(1, data), data)

    load = timeline(write, MB, node(2, {"count": 2, "link_bandwidth": "1 GB/s"})).costs.link_load()
    assert load[load > 0].tolist() == [MB] * 4


def test_a_message_crosses_the_links_between_its_memory_and_its_nic():
    def write(world, data):
        if world.rank == 0:
            world.send(world.peer_view(1, data), 3)
        if world.rank == 3:
            world.receive(data, 0)

    cluster = node(2, {"count": 2, "link_bandwidth": "250 MB/s"}, nodes=2, nics=2)
    assert ms(write, MB, cluster) == 4 + 1
    assert ms(messages((1, 3)), MB, cluster) == 1 + 1


def test_a_copy_is_put_down_to_what_held_it_back_for_longest():
    def write(world, data):
        part = data[: data.count * (9 if world.rank else 10) // 10]
        world.copy(world.scratch(part.count), part)

    # Both share the memory for 1.8 ms, and rank 0 then has a tenth left, which its core holds back.
    shared = timeline(write, MB, node(2, core_bandwidth="800 MB/s", memory_bandwidth="2 GB/s"))
    assert shared.seconds == pytest.approx(1.8e-3 + 0.125e-3)
    assert "(memory_bandwidth)" in account([shared], shared.seconds)[2]


def test_the_arbiter_is_given_the_rates_that_faults_leave():
    slow = [{"kind": "slow", "what": "compute", "rank": 1, "factor": 4}]
    conditions = timeline(messages((0, 1)), MB, node(2), slow).conditions
    assert conditions.rates(0.0).tolist() == [1e9, 1e9, 10e9, 2.5e9, 250e9]


def test_a_rank_that_waits_for_a_writer_is_not_the_first_writer():
    def write(world, data):
        shared = world.shared("slot", data.count)
        if world.rank:
            world.copy(world.scratch(data.count), data)
            world.copy(shared, data)
            world.signal(0)
        else:
            world.wait(1)
            world.copy(shared, data)

    assert ms(write, MB, node(2, {"count": 2, "link_bandwidth": "1 GB/s"})) == 0.1 + 0.1 + 1
    assert timeline(write, MB, node(2, {"count": 2, "link_bandwidth": "1 GB/s"})).when[-1].max() < 0.3e-3


def test_no_data_moves_between_ranks_for_free():
    with pytest.raises(emu.EmuError, match="own memory"):
        seconds(lambda world, data: world.stage(data, world.peer_view(1 - world.rank, data)), MB, node(2))


def test_a_trace_names_each_messages_nic_and_what_held_each_copy_back(cli, tmp_path):
    (tmp_path / "gpus.toml").write_text('[cluster]\npreset = "dgx_h100"\nnodes = 2\nranks_per_node = 2\n')
    assert cli("predict", "gpus.toml", "--trace", "trace.json").status == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    seen = {
        (each["name"], each["args"].get("nic"), each["args"].get("held back by"))
        for each in events
        if each["ph"] == "X"
    }
    assert {("send", 1, "bandwidth"), ("receive", None, "gpu.link_bandwidth")} <= seen


def test_the_wall_clock_waits_for_a_link_inside_the_node():
    cluster = node(2, {"count": 2, "link_bandwidth": "10 kB/s"})
    allreduce = {"algorithm": "recursive_doubling", "size": "1 kB"}
    (run,) = emu.run({"cluster": cluster, "allreduce": allreduce, "run": {"dilation": 1, "iterations": 1}})
    assert run.correct
    assert run.predicted_s == pytest.approx(0.1)
    assert run.time_s > 0.095  # a loaded host can only add to it


def test_halving_a_delay_that_a_library_brings_gains_half_of_its_time():
    scenario = {
        "cluster": {"preset": "dgx_h100", "nodes": 1},
        "allreduce": {"algorithm": "nccl", "size": 1024},
    }
    (run,) = emu.predict(scenario)
    for key, part in (("call_overhead", "overhead_s"), ("sync_overhead", "latency_s")):
        assert run.time_s - run.doubled[key] == pytest.approx(run.critical_path[part] / 2, rel=0.02)


def test_one_key_of_a_presets_level_is_set_and_swept():
    scenario = {
        "cluster": {"preset": "dgx_h100", "nodes": 1, "library": "none"},
        "allreduce": {"size": "1 GB"},
    }
    (usual,) = emu.predict(scenario)
    slow, same = emu.predict(scenario, {"sweep.gpu.link_bandwidth": ["1 GB/s", "450 GB/s"]})
    assert same.time_s == usual.time_s
    assert slow.time_s == pytest.approx(2 * 7 / 8, rel=0.01)
    with pytest.raises(emu.ScenarioError, match="Did you mean gpu"):
        emu.predict(scenario, {"cluster.levels.gpus.count": 4})
    with pytest.raises(emu.ScenarioError, match=r"Did you mean allreduce\.count"):
        emu.predict(scenario, {"alreduce.count": 4})
