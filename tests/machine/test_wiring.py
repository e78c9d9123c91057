"""Meshes, matrices, uneven parts, PCIe trees and NVLink domains, against times worked out by hand."""

import pytest

import emu
from emu.machine.description import describe
from emu.reports.text.machine_text import machine_as_text
from emu.schedule.recording import record
from emu.schedule.switch_phases import NodeSwitch
from tests.algorithms.plans import goal
from tests.machine.networks import machine
from tests.machine.test_nodes import MB, ms, node
from tests.machine.timed import messages, seconds, timeline

FAST = {"library": "none", "core_bandwidth": "1 PB/s", "memory_bandwidth": "1 PB/s"}
DGX_1 = [
    [0, 1, 1, 2, 2, 0, 0, 0],
    [1, 0, 2, 1, 0, 2, 0, 0],
    [1, 2, 0, 2, 0, 0, 1, 0],
    [2, 1, 2, 0, 0, 0, 0, 1],
    [2, 0, 0, 0, 0, 1, 1, 2],
    [0, 2, 0, 0, 1, 0, 2, 1],
    [0, 0, 1, 0, 1, 2, 0, 2],
    [0, 0, 0, 1, 2, 1, 2, 0],
]
BRIDGES = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]


def gpus(count, rate, **more):
    return {"name": "gpu", "count": count, "link_bandwidth": rate, **more}


MESH = node(4, gpus(4, "3 GB/s", wiring="mesh"), **FAST)
MATRIX = node(8, gpus(8, "6 GB/s", wiring=DGX_1), **FAST)
NARROW = node(4, {"name": "socket", "count": 1}, gpus(4, ["4 GB/s", "4 GB/s", "2 GB/s", "4 GB/s"]), **FAST)
UNEVEN = node(4, {"name": "numa", "count": 2, "link_bandwidth": "1 GB/s"}, gpus([3, 1], "200 GB/s"), **FAST)
SHARED = node(2, nodes=2, nics=2, nic_slots=[{"nics": [0, 1], "link_bandwidth": "1250 MB/s"}])
PCIE = node(2, {"name": "socket", "count": 1}, gpus(2, "1 GB/s"), nodes=2, **FAST) | {"bandwidth": "9 GB/s"}
RACKS = node(2, gpus(2, "10 GB/s", nodes_per_switch=2, switch_reduces=True), nodes=4, nics=2, **FAST)


def test_two_gpus_of_a_mesh_have_only_their_own_link():
    assert ms(messages((0, 1)), MB, MESH) == 1
    assert ms(messages((0, 1), (2, 3)), MB, MESH) == 1
    (run,) = emu.predict(
        {"cluster": MESH | {"ranks_per_node": 2}, "allreduce": {"size": MB, "algorithm": "ring"}}
    )
    assert (run.time_s, run.lower_bound_s) == pytest.approx((1e-3, 1e-3))
    assert run.busiest_link["name"] == "node 0 gpu 0 → gpu 2"


def test_a_matrix_has_a_rate_for_each_pair_and_relays_by_the_fastest_neighbour():
    assert [ms(messages((0, to)), MB, MATRIX) for to in (1, 3)] == [1, 0.5]
    load = timeline(messages((0, 7)), MB, MATRIX).costs.link_load()
    names = [machine(**MATRIX).link_name(link) for link in load.nonzero()[0]]
    assert names == ["node 0 gpu 0 → gpu 4", "node 0 gpu 4 → gpu 7"]  # by gpu 3, one link would be single
    assert ms(messages((0, 7), (4, 7)), MB, MATRIX) == 1  # the neighbour's link is shared
    built = machine(**MATRIX)
    assert built.network(built.capacity).part_rates()[0, [1, 3, 5, 7]].tolist() == [1e9, 2e9, 1e9, 2e9]


def test_parts_that_no_wires_join_go_by_the_level_above():
    slots = {"name": "slot", "count": 4, "link_bandwidth": "1 GB/s"}
    bridged = node(4, slots, gpus(1, "10 GB/s", wiring=BRIDGES), **FAST)
    assert ms(messages((0, 1)), MB, bridged) == 0.1
    assert ms(messages((0, 2), (1, 3)), MB, bridged) == 1 / 0.75
    (run,) = emu.predict({"cluster": bridged, "allreduce": {"size": 3 * MB}})
    assert run.lower_bound_s == pytest.approx(3e6 / (2 * 0.75e9))  # a pair has two slots to the other
    one_link = node(4, slots | {"count": 1}, gpus(4, "10 GB/s", wiring=BRIDGES), **FAST)
    assert ms(messages((0, 2), (1, 3)), MB, one_link) == 2 / 0.75


def test_a_fault_on_a_wired_gpu_hits_all_its_links():
    slow = [{"kind": "slow", "what": "link", "rank": 1, "level": "gpu", "factor": 3}]
    assert [ms(messages(pair), MB, MESH, slow) for pair in ((0, 1), (1, 3), (0, 2))] == [3, 3, 1]


def test_an_algorithm_asks_which_parts_are_joined_and_which_share_a_domain():
    links, domains = [], []
    record(
        lambda world, _: links.append([*map(world.links_to, range(8))]), machine(**MATRIX).layout, goal(8, 1)
    )
    assert links == DGX_1
    layout = machine(**RACKS).layout.subset([1, 2, 3, 7])
    record(lambda world, _: domains.append((world.domain.rank, world.domain.size)), layout, goal(4, 1))
    assert domains == [(0, 3), (1, 3), (2, 3), (0, 1)]


def test_a_gpu_in_a_narrow_slot_holds_a_ring_back_and_is_named():
    assert [ms(messages((0, to)), 3 * MB, NARROW) for to in (1, 2)] == [1, 2]
    (run,) = emu.predict({"cluster": NARROW, "allreduce": {"size": MB, "algorithm": "ring"}})
    assert run.time_s == pytest.approx(1.5e6 / 1.5e9)
    assert run.busiest_link["name"].startswith("node 0 gpu 2 ")
    assert run.doubled["gpu.link_bandwidth"] == pytest.approx(run.time_s / 2)


def test_parts_may_differ_in_number_and_in_memory():
    assert [ms(messages((0, to)), 3 * MB, UNEVEN) for to in (2, 3)] == [0.015, 4]
    numa = {"name": "numa", "count": 2, "memory_bandwidth": ["1 GB/s", "4 GB/s"]}
    assert [ms(messages(pair), MB, node(4, numa)) for pair in ((0, 1), (2, 3))] == [2, 0.5]
    cyclic = machine(**node(8, {"count": 4}, {"count": [3, 1, 3, 1], "cores": 1}, binding="cyclic"))
    assert cyclic.layout.places.part.tolist() == [0, 3, 4, 7, 1, 5, 2, 6]


def test_nics_share_their_pcie_link():
    assert ms(messages((0, 2)), MB, SHARED) == 1 + 1
    assert ms(messages((0, 2), (1, 3)), MB, SHARED) == 2 / 1.25 + 1
    (run,) = emu.predict({"cluster": SHARED, "allreduce": {"size": MB, "algorithm": "multi_lane"}})
    assert run.time_s - run.doubled["nic_slots"] == pytest.approx(1e-3 / 1.25 - 1e-3 / 2)
    assert run.lower_bound_s == pytest.approx(1e-3 / 1.25)


def test_a_nic_in_a_narrow_slot_and_one_behind_a_cpu():
    slot = {"nics": [1], "link_bandwidth": "500 MB/s"}
    assert [ms(messages(pair), MB, SHARED | {"nic_slots": [slot]}) for pair in ((0, 2), (1, 3))] == [2, 3]
    assert ms(messages((1, 3)), 3 * MB, SHARED | {"nic_slots": [slot | {"crosses_cpu": True}]}) == 8 + 1


def test_a_rank_uses_the_nic_that_is_placed_nearest():
    levels = {"name": "socket", "count": 2}, gpus(2, "200 GB/s")
    slots = [{"nics": [0], "beside": [3]}, {"nics": [1, 2], "beside": [0, 1]}]
    assert machine(**node(4, *levels, nics=3, nic_slots=slots)).layout.places.nic.tolist() == [1, 2, 0, 0]


def test_a_gpus_pcie_link_carries_what_it_sends_to_a_nic_too():
    assert ms(messages((0, 2)), 3 * MB, PCIE) == 4 + 1
    assert ms(messages((0, 2), (0, 1)), 3 * MB, PCIE) == 4 + 1 + 3  # the copy starts when the send has left
    assert ms(messages((0, 2), (3, 2)), 3 * MB, PCIE) == 4 + 1 + 4
    assert ms(messages((0, 2), (3, 1)), 3 * MB, PCIE) == 4 + 1


def test_traffic_inside_a_domain_uses_no_nic():
    assert ms(messages((0, 2)), MB, RACKS) == 0.1
    assert ms(messages((0, 2), (1, 2)), MB, RACKS) == 0.2  # they share the link of the GPU that they enter
    assert ms(messages((2, 4)), MB, RACKS) == 1 + 1
    cut = [{"kind": "slow", "what": "link", "node": 0, "factor": 100}]
    assert ms(messages((0, 2)), MB, RACKS, cut) == 0.1


def test_a_domain_of_two_nodes_is_as_fast_as_one_node_with_all_their_gpus():
    def times(library, nodes, **level):
        cluster = {"library": library, "nodes": nodes, "ranks_per_node": 8 // nodes}
        cluster["levels"] = [gpus(8 // nodes, "900 GB/s", **level)]
        table = {"size": ["1 KiB", "64 MiB"], "algorithm": ["ring", "direct", "rabenseifner"]}
        return [run.time_s for run in emu.predict({"cluster": cluster, "allreduce": table})]

    for library in ("none", "nccl"):
        assert times(library, 2, nodes_per_switch=2) == pytest.approx(times(library, 1))


def test_a_librarys_share_of_a_link_is_not_lost_again_at_a_cpu():
    cluster = NARROW | {"library": "mpich", "link_share": 0.8, "ranks_per_node": 2}
    sent = timeline(messages((0, 1)), 3 * MB, cluster)
    assert sent.seconds == pytest.approx(
        timeline(messages((0, 1)), 3 * MB, cluster | {"link_share": 1}).seconds
    )
    assert sent.costs.bytes_sent().max() == pytest.approx(3 * MB)


@pytest.mark.parametrize("levels", [[], [{"count": 1, "memory_bandwidth": "1500 MB/s"}]])
def test_a_message_between_nodes_loads_the_memories_at_its_ends(levels):
    def time(pairs, transport):
        free = {"handshake": "0 s", "message_gap": "0 s", "network_share": 1, "transport": transport}
        memory = {} if levels else {"memory_bandwidth": "1500 MB/s"}
        return ms(messages(*pairs), 3 * MB, node(2, *levels, nodes=2, **memory, **free))

    assert time([(0, 2)], "infiniband") == 3 + 1  # the NIC reads it once, which the memory keeps up with
    assert time([(0, 2), (3, 1)], "infiniband") == 4 + 1  # each memory is both read and written
    assert time([(0, 2)], "tcp") == 6 + 1  # the kernel copies it as well


def through_the_switch(group, data):
    blocks, switch = data.split(group.size), NodeSwitch(group, group.size)
    switch.reduce_scatter(group, group, blocks)
    switch.all_gather(group, group, blocks)


def test_a_domains_switch_adds_for_all_its_nodes_and_no_others():
    assert (
        ms(lambda world, data: through_the_switch(world.domain, data), 4 * MB, RACKS) == 0.4 + 0.1 + 0.1 + 0.4
    )
    with pytest.raises(emu.ScenarioError, match="does not join their nodes"):
        seconds(through_the_switch, MB, RACKS)
    with pytest.raises(emu.ScenarioError, match="gpu is wired without one"):
        seconds(through_the_switch, MB, MESH)


@pytest.mark.parametrize("nodes", [2, 3])
def test_real_ranks_sum_in_their_domains_switch(nodes):
    table = {"algorithm": {"name": "in_network", "chunks": 2}, "count": 1001, "wire": ["float32", "bfloat16"]}
    exact, narrow = emu.run({"cluster": RACKS | {"nodes": nodes}, "allreduce": table}, {"clock": "virtual"})
    assert exact.correct and narrow.correct and narrow.ranks_identical
    assert exact.parameters["nvls"] and narrow.time_s < exact.time_s


@pytest.mark.parametrize(("nodes", "bound"), [(2, 1e6 / 10e9), (4, 1e6 / 4e9)])
def test_the_bound_knows_the_domains(nodes, bound):
    (run,) = emu.predict(
        {"cluster": RACKS | {"nodes": nodes}, "allreduce": {"size": MB, "algorithm": "ring"}}
    )
    assert run.lower_bound_s == pytest.approx(bound)


@pytest.mark.parametrize("algorithm", ["ring", "rabenseifner", "multi_lane"])
@pytest.mark.parametrize(
    "cluster",
    [
        MESH,
        MATRIX,
        NARROW,
        UNEVEN,
        SHARED,
        PCIE,
        RACKS,
        *(RACKS | {"levels": [gpus(2, "10 GB/s", nodes_per_switch=n)]} for n in (3, 4, 18)),
    ],
)
def test_folded_and_full_times_agree(cluster, algorithm, monkeypatch):
    monkeypatch.setattr("emu.planning.choosing._FOLDED_ROW", 0)
    scenario = {"cluster": cluster | {"nodes": 8}, "allreduce": {"count": 2**16, "algorithm": algorithm}}
    folded, whole = emu.predict(scenario, {"sweep.symmetry": ["auto", "off"]})
    assert folded.time_s == pytest.approx(whole.time_s, rel=1e-6)
    assert folded.time_s >= folded.lower_bound_s
    is_regular = not cluster["levels"] or cluster["levels"][0].get("nodes_per_switch") != 3
    assert folded.symmetry.startswith("folded") == is_regular


@pytest.mark.parametrize(
    ("cluster", "expected"), [(MESH | {"ranks_per_node": 2}, 0.1), (RACKS | {"nodes": 2}, 0.06)]
)
def test_the_wall_clock_waits_for_these_links(cluster, expected):
    levels = [cluster["levels"][0] | {"link_bandwidth": "30 kB/s" if cluster["nodes"] == 1 else "25 kB/s"}]
    scenario = {"cluster": cluster | {"levels": levels}, "allreduce": {"algorithm": "ring", "count": 250}}
    (run,) = emu.run(scenario | {"run": {"dilation": 1, "iterations": 1}})
    assert run.correct
    assert run.predicted_s == pytest.approx(expected, rel=0.01)
    assert run.time_s > 0.95 * expected  # a loaded host can only add to it


@pytest.mark.parametrize(
    ("cluster", "shown"),
    [
        (MESH, "a mesh, 1 GB/s for a pair"),
        (MATRIX, "gpu 0  -  1  1  2  2  -  -  -"),
        (NARROW, "gpu 2  rank 2 link 2 GB/s"),
        (NARROW, "a CPU, at 3/4 of the link"),
        (UNEVEN, "numa 1 rank 3 └─ gpu 3"),
        (SHARED, "PCIe link of NIC 0, 1  1.25 GB/s each way"),
        (RACKS, "a switch for 2 nodes that can add"),
    ],
)
def test_show_draws_them(cluster, shown):
    assert " ".join(shown.split()) in " ".join(machine_as_text(describe(machine(**cluster))).split())


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ([gpus(2, "1 GB/s", wiring=[[0, 1], [1]])], "not square: it has 2 rows, and row 1 has 1"),
        ([gpus(3, "1 GB/s", wiring=[[0, 1], [1, 0]])], "has 2 rows, and needs one for each part: 3"),
        ([gpus(2, "1 GB/s", wiring=[[0, 1], [2, 0]])], "not symmetric"),
        ([gpus(2, "1 GB/s", wiring=[[1, 1], [1, 0]])], "diagonal"),
        ([gpus(2, "1 GB/s", wiring=[[0, -1], [-1, 0]])], "number of links"),
        ([gpus(3, "1 GB/s", wiring=[[0, 0, 0], [0, 0, 1], [0, 1, 0]])], "leaves gpu 0 cut off"),
        ([{"count": 1}, gpus(4, "1 GB/s", wiring=BRIDGES)], "leaves gpu 2, 3 cut off"),
        ([gpus(2, "1 GB/s", wiring="mess")], "Did you mean mesh"),
        ([gpus(2, None, wiring="mesh")], "needs link_bandwidth"),
        ([gpus(200, "1 GB/s", wiring="mesh")], "limit is 128"),
        ([gpus(2, "1 GB/s", wiring="mesh", switch_reduces=True)], "switch_reduces needs a switch"),
        ([gpus(2, "1 GB/s", wiring="mesh", nodes_per_switch=2)], "nodes_per_switch needs a switch"),
        ([{"count": 1}, gpus(2, "1 GB/s", nodes_per_switch=2)], "belongs on the outermost"),
        ([{"name": "numa", "count": 4}, gpus([3, 1], "1 GB/s")], "lists 2 values.*4 of numa"),
        ([gpus([], "1 GB/s")], "lists 0 values.*one node"),
        ([{"count": 2}, gpus([2, 0], "1 GB/s")], "greater than or equal to 1"),
        ([gpus(3, ["1 GB/s"] * 2)], "lists 2 values.*3 parts"),
        ([gpus(2, ["1 GB/s", 2])], "no unit"),
    ],
)
def test_bad_levels_are_refused_with_the_cause(levels, message):
    with pytest.raises(emu.ScenarioError, match=message):
        emu.predict({"cluster": node(1, *levels)})


@pytest.mark.parametrize(
    ("slots", "message"),
    [
        ([{"nics": [3]}], "names NIC 3, but nics = 3"),
        ([{"nics": 0, "beside": [0, 2]}], "consecutive parts from 0 to 3"),
        ([{"nics": 0, "beside": 0}, {"nics": 0, "beside": 1}], "beside both"),
        ([{"nics": nics, "link_bandwidth": "1 GB/s"} for nics in ([0, 1], [1, 2])], "PCIe is a tree"),
        ("x16", "list of tables"),
    ],
)
def test_bad_slots_are_refused_with_the_cause(slots, message):
    with pytest.raises(emu.ScenarioError, match=message):
        emu.predict({"cluster": MESH | {"nics": 3, "nic_slots": slots}})
