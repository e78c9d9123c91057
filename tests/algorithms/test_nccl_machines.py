"""`nccl` and `rccl` on meshes and NVLink domains, and what the type and the operation change."""

from collections import Counter
from itertools import pairwise, permutations

import numpy as np
import pytest

import emu
from emu.algorithms.libraries import mesh_rings, rccl_model
from tests.algorithms.grid import cases, expected
from tests.algorithms.plans import plan
from tests.checker.interpreter import interpret

GB, MIB = 1e9, 2**20
DGX_1 = ["01122000", "10210200", "12020010", "21200001", "20000112", "02001021", "00101202", "00012120"]
CUBE = tuple(tuple(map(int, row)) for row in DGX_1)


def gpus(count, rate, nics=1, **level):
    return {
        "levels": [{"name": "gpu", "count": count, "link_bandwidth": f"{rate} GB/s", **level}],
        "nics": nics,
    }


MESH = gpus(4, 300, 4, wiring="mesh")
RACK = gpus(2, 900, 2, nodes_per_switch=2, switch_reduces=True)


def predicted(cluster, collective="allreduce", run=None, errors=False, **table):
    (row,) = emu.predict({"cluster": cluster, collective: table, "run": run or {}}, errors=errors)
    assert row.status == "ok", row.error
    return row


@pytest.mark.parametrize("collective", rccl_model.ALGORITHMS)
@pytest.mark.parametrize(("library", "cluster"), [("rccl", MESH), ("nccl", RACK)])
def test_any_ranks_lengths_roots_and_counts(collective, library, cluster):
    forced = {"allreduce": ["ring", "tree", "nvls_tree" if library == "nccl" else "allpairs"]}
    for name in forced.get(collective, [None]):
        algorithm = {"name": library, "algorithm": name, "channels": 6}
        layouts = ([4], [4] * 3, [3, 4]) if cluster is MESH else ([2] * 2, [2] * 4, [2, 1, 2, 2, 1])
        for sizes, table in cases(collective, layouts):
            planned = plan(
                algorithm, sizes, cluster=cluster, collective=collective, **{"count": None} | table
            )
            inputs, outputs = interpret(planned.schedule, 0, planned.proof.snapshot)
            for row, (where, values) in zip(outputs, expected(collective, inputs, table), strict=True):
                assert np.array_equal(row[where], values), (name, sizes, table)


@pytest.mark.parametrize("count", range(3, 10))
def test_rings_and_paths_load_every_link_of_a_mesh_alike(count):
    links = tuple(tuple(int(one != other) for other in range(count)) for one in range(count))
    every = set(permutations(range(count), 2))
    used = Counter(hop for ring in mesh_rings.rings(links) for hop in pairwise((*ring, ring[0])))
    assert (used.keys(), len({*used.values()})) == (every, 1)
    if count % 2 == 0:
        assert Counter(hop for path in mesh_rings.paths(count) for hop in pairwise(path)) == Counter(every)


def test_the_dgx_1_gets_a_ring_for_each_link_of_a_gpu():
    used = Counter(hop for ring in mesh_rings.rings(CUBE) for hop in pairwise((*ring, ring[0])))
    assert used == {(one, other): n for one, row in enumerate(CUBE) for other, n in enumerate(row) if n}


def test_three_links_for_each_gpu_carry_six_rings_at_half_their_rate():
    cube = tuple(tuple(int((one ^ other).bit_count() == 1) for other in range(8)) for one in range(8))
    used = Counter(hop for ring in mesh_rings.rings(cube) for hop in pairwise((*ring, ring[0])))
    assert list(used.values()) == [2] * 24


@pytest.mark.parametrize("library", ["nccl", "rccl"])
@pytest.mark.parametrize(
    ("collective", "wiring", "ranks", "share"),
    [
        ("allreduce", "mesh", 8, 1),
        ("allreduce", "mesh", 2, 1 / 7),
        ("all_gather", "mesh", 5, 4 / 7),
        ("all_to_all", "mesh", 8, 1),
        ("gather", "mesh", 8, 1),
        ("allreduce", CUBE, 8, 1),
    ],
)
def test_a_long_call_fills_the_links_that_its_gpus_have(library, collective, wiring, ranks, share):
    """It is as fast as on a switch that gives each GPU the sum of those links."""

    def seconds(rate, wiring):
        cluster = gpus(8, rate, wiring=wiring, cores=1) | {"nodes": 1, "ranks_per_node": ranks}
        cluster |= {"binding": "packed", "core_bandwidth": "10 TB/s", "memory_bandwidth": "99 TB/s"}
        return predicted(cluster, collective, algorithm=library, size="8 GiB").time_s

    assert seconds(140, wiring) == pytest.approx(seconds(140 * share, "switch"), rel=0.05)


@pytest.mark.parametrize(("collective", "nodes"), [("allreduce", 2), ("allreduce", 4), ("all_to_all", 2)])
def test_meshes_fill_all_their_nics(collective, nodes):
    row = predicted({"preset": "mi300x", "nodes": nodes}, collective, algorithm="rccl", size="16 GiB")
    most = 8 * 50 if collective == "allreduce" else 50 * 15 / 8
    assert 0.75 * most < row.busbw_GBps < most


@pytest.mark.parametrize(("cluster", "each"), [(MESH, 4), (RACK, 2)])
@pytest.mark.parametrize("collective", ["allreduce", "all_to_all"])
def test_the_declared_symmetry_holds(monkeypatch, cluster, each, collective):
    monkeypatch.setattr("emu.planning.choosing._FOLDED_ROW", 0)
    algorithm = {"name": "nccl", "algorithm": "ring"} if collective == "allreduce" else "nccl"
    cluster = cluster | {"nodes": 6, "ranks_per_node": each}
    folded, whole = (
        predicted(cluster, collective, {"symmetry": symmetry}, algorithm=algorithm, size=12 * MIB)
        for symmetry in ("auto", "off")
    )
    assert folded.symmetry.startswith("folded")
    assert folded.time_s == pytest.approx(whole.time_s, rel=1e-4)


@pytest.mark.parametrize("clock", ["virtual", "wall"])
def test_real_ranks_use_a_meshs_links_at_once(clock):
    scenario = {
        "cluster": gpus(4, 0.03, wiring="mesh") | {"nodes": 1, "ranks_per_node": 4, "library": "none"}
    }
    scenario["all_to_all"] = {"algorithm": "rccl", "size": "4 MiB"}
    (row,) = emu.run(scenario | {"run": {"clock": clock, "iterations": 1}})
    assert row.correct
    assert row.predicted_s < 1.5 * MIB / (0.01 * GB)
    assert clock == "wall" or row.time_s == pytest.approx(row.predicted_s)


def test_an_nvlink_rack_is_one_host_and_uses_no_nic():
    row = predicted({"preset": "gb200_nvl72", "nodes": 18}, algorithm="nccl", size="1 GiB")
    assert (row.parameters["algorithm"], row.parameters["channels"]) == ("nvls", 24)
    slow = predicted(
        {"preset": "gb200_nvl72", "nodes": 18, "bandwidth": "1 MB/s"}, algorithm="nccl", size="1 GiB"
    )
    assert slow.time_s == row.time_s


def test_two_racks_have_a_head_beside_each_of_32_nics():
    row = predicted({"preset": "gb200_nvl72", "nodes": 36}, algorithm="nccl", size="256 MiB")
    assert row.parameters["algorithm"] == "nvls_tree"
    assert row.time_s < 256 * MIB / (16 * 50 * GB) + 1e-3


@pytest.mark.parametrize(
    ("dtype", "op", "algorithm"),
    [
        ("float32", "sum", "nvls"),
        ("bfloat16", "max", "nvls"),
        ("int64", "min", "nvls"),
        ("float32", "avg", "ring"),
        ("float32", "max", "ring"),
        ("int32", "prod", "ring"),
        ("int8", "sum", "ring"),
    ],
)
def test_the_switch_serves_only_some_types_and_operations(dtype, op, algorithm):
    row = predicted({"preset": "dgx_h100", "nodes": 1}, algorithm="nccl", size="64 MiB", dtype=dtype, op=op)
    assert row.parameters["algorithm"] == algorithm


@pytest.mark.parametrize(("nodes", "algorithm"), [(8, "ring"), (9, "tree")])
def test_8_bit_floats_avoid_a_ring_of_more_than_8_ranks(nodes, algorithm):
    cluster = {"preset": "dgx_h100", "nodes": nodes, "ranks_per_node": 1}
    usual, narrow = (
        predicted(cluster, algorithm="nccl", size="64 MiB", dtype=dtype) for dtype in ("int8", "float8_e4m3")
    )
    assert (usual.parameters["algorithm"], narrow.parameters["algorithm"]) == ("ring", algorithm)


def test_the_switch_rounds_16_bit_floats_once_at_no_cost():
    cluster, call = {"preset": "dgx_h100", "nodes": 1}, {"name": "nccl", "algorithm": "nvls"}
    narrow, wide = (
        predicted(cluster, errors=True, algorithm=call, size="1 MiB", dtype=dtype)
        for dtype in ("bfloat16", "float32")
    )
    assert narrow.time_s == pytest.approx(wide.time_s)
    assert narrow.relative_error == pytest.approx(1.7e-3, rel=0.1)


@pytest.mark.parametrize("nodes", [1, 2])
def test_real_ranks_get_the_switchs_float32_sums(nodes):
    call = {
        "algorithm": {"name": "nccl", "algorithm": "nvls_tree" if nodes > 1 else "nvls"},
        "size": "64 KiB",
    }
    cluster = {"preset": "dgx_h100", "nodes": nodes, "ranks_per_node": 4}
    scenario = {"cluster": cluster, "allreduce": call | {"dtype": "bfloat16"}, "run": {"clock": "virtual"}}
    (row,) = emu.run(scenario)
    assert row.correct
    assert row.relative_error < 1.9e-3 * nodes
    assert row.time_s == pytest.approx(emu.predict(scenario)[0].time_s)


def test_sends_between_nodes_speak_simple_and_grow_with_their_size():
    rows = [
        predicted({"preset": "dgx_h100", "nodes": 4}, "all_to_all", algorithm="nccl", size=2**power)
        for power in (10, 19, 20, 22)
    ]
    assert {row.parameters["protocol"] for row in rows} == {"simple"}
    assert sorted(rows, key=lambda row: row.time_s) == rows


@pytest.mark.parametrize(
    ("nodes", "size", "chosen"),
    [
        (1, 2**16, ("allpairs", "ll")),
        (1, 2**22, ("allpairs", "simple")),
        (1, 2**26, ("ring", "simple")),
        (4, 2**14, ("tree", "ll")),
        (4, 2**26, ("tree", "simple")),
        (4, 2**32, ("ring", "simple")),
    ],
)
def test_rccls_choices(nodes, size, chosen):
    planned = plan("rccl", [8] * nodes, size // 4, size < 2**20, {"preset": "mi300x"})
    assert tuple(planned.choice.parameters.values())[:2] == chosen


def test_rccls_tree_shortens_its_chunks_to_fill_the_pipeline():
    """With whole chunks, each of the 15 links on the way would carry all of a rail's 2 MiB in turn."""
    tree = {"name": "rccl", "algorithm": "tree", "protocol": "simple"}
    row = predicted({"preset": "mi300x", "nodes": 2}, "allreduce", algorithm=tree, size="16 MiB")
    assert row.time_s < 15 * 2 * 2**20 / 48e9 / 2


@pytest.mark.parametrize("collective", ["allreduce", "all_gather", "broadcast"])
def test_one_channel_on_a_mesh_is_as_fast_as_on_a_switch(collective):
    """Its rate is a share of the one link that it uses, and not of all that a GPU has."""
    gpu = {"name": "gpu", "count": 4, "link_bandwidth": "150 GB/s"}
    mesh, switch = (
        predicted({"nodes": 1, "ranks_per_node": 4, "levels": [level]}, collective, size="4 KiB").time_s
        for level in (gpu | {"wiring": "mesh"}, gpu)
    )
    assert mesh == pytest.approx(switch, rel=0.02)


@pytest.mark.parametrize("gpus", [3, 5, 6, 7])
def test_an_all_to_all_fills_the_nics_of_any_number_of_gpus(gpus):
    cluster = {"preset": "dgx_h100", "nodes": 2, "ranks_per_node": gpus}
    row = predicted(cluster, "all_to_all", size="210 MiB")
    assert row.time_s == pytest.approx(105 * 2**20 / (0.96 * 50e9), rel=0.03)


@pytest.mark.parametrize(
    ("preset", "collective"),
    [("dgx_h100", name) for name in ("all_to_all", "gather", "scatter", "allreduce", "all_gather")]
    + [("mi300x", "all_to_all")],
)
def test_four_slow_nics_for_each_gpu_do_as_well_as_one_fast_one(preset, collective):
    one, four = (
        predicted({"preset": preset, "nodes": 3, "nics": nics, "bandwidth": rate}, collective, size="6 GiB")
        for nics, rate in ((8, "400 Gbit/s"), (32, "100 Gbit/s"))
    )
    assert four.time_s == pytest.approx(one.time_s, rel=0.1)


@pytest.mark.parametrize("collective", ["all_to_all", "gather", "scatter"])
def test_stripes_over_several_nics_are_right(collective):
    cluster = {"nodes": 2, "ranks_per_node": 2, "nics": 6, "levels": [{"name": "gpu", "count": 2}]}
    (row,) = emu.check({"cluster": cluster, collective: {"count": 4 * 50_001}})
    assert row.correct and row.network_messages == 3 * (8 if collective == "all_to_all" else 2)


def test_an_all_to_all_between_two_racks_fills_every_nic():
    row = predicted({"preset": "gb200_nvl72", "nodes": 36}, "all_to_all", size="1152 MiB")
    assert row.time_s == pytest.approx(576 * 2**20 / (0.96 * 50e9), rel=0.03)
