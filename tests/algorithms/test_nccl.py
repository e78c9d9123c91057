"""`nccl` chooses as NCCL's model does, its schedules are right, and their times can be worked by hand."""

import numpy as np
import pytest

import emu
from emu import ScenarioError
from emu.algorithms.libraries.nccl_model import ALGORITHMS
from tests.algorithms.grid import cases, expected
from tests.algorithms.plans import plan
from tests.checker.interpreter import interpret

GPU = {"name": "gpu", "count": 4, "link_bandwidth": "450 GB/s", "switch_reduces": True}
GPUS = {"levels": [GPU], "nics": 4}
US, GB, MIB = 1e-6, 1e9, 2**20


def on_dgx(collective, size, nodes=1, ranks=8, preset="dgx_h100", cluster=None, run=None, **forced):
    cluster = {"preset": preset, "nodes": nodes, "ranks_per_node": ranks, **(cluster or {})}
    call = {"algorithm": {"name": "nccl", **forced}, "size": size}
    return emu.predict({"cluster": cluster, collective: call, "run": run or {}})[0]


@pytest.mark.parametrize(("collective", "name"), [(c, name) for c in ALGORITHMS for name in ALGORITHMS[c]])
def test_any_ranks_lengths_roots_and_counts(collective, name):
    algorithm = {"name": "nccl", "algorithm": name, "channels": 4}
    for sizes, table in cases(collective, ([1], [3], [1] * 3, [4, 4], [3, 2, 4])):
        planned = plan(algorithm, sizes, cluster=GPUS, collective=collective, **{"count": None} | table)
        inputs, outputs = interpret(planned.schedule, 0, planned.proof.snapshot)
        for row, (where, values) in zip(outputs, expected(collective, inputs, table), strict=True):
            assert np.array_equal(row[where], values), (sizes, table)


@pytest.mark.parametrize(
    ("collective", "name"), [("allreduce", "tree"), ("broadcast", "ring"), ("reduce", "ring")]
)
def test_pipelines_of_several_chunks_are_proved(collective, name):
    algorithm = {"name": "nccl", "algorithm": name, "protocol": "LL", "channels": 2}
    assert plan(algorithm, [2, 3, 2], 7001, cluster=GPUS, collective=collective).proof


@pytest.mark.parametrize("sizes", [[3], [4], [4, 4], [3, 4, 3], [4] * 5])
def test_the_switch_adds_in_several_chunks(sizes):
    name = "nvls_tree" if sizes[1:] else "nvls"
    planned = plan({"name": "nccl", "algorithm": name, "channels": 1}, sizes, 100_003, cluster=GPUS)
    assert planned.proof
    assert planned.choice.parameters["algorithm"] == name
    assert planned.choice.write.__wrapped__.keywords["chunk"] < 100_003


def test_nvls_by_hand():
    """A GPU's link carries the vector up once, and its own block once more. Its launch hides the hops."""
    size, rate = 2**32, 450 * 0.8 * 0.85 * GB
    run = on_dgx("allreduce", size, cluster={"link_share": 0.8})
    assert run.time_s == pytest.approx(25 * US + size * 9 / 8 / rate, rel=0.04)


@pytest.mark.parametrize(("preset", "ranks"), [("dgx_a100", 8), ("dgx_h100", 2), ("marenostrum5_gpu", 4)])
def test_nvls_needs_a_switch_that_adds_and_three_gpus(preset, ranks):
    run = on_dgx("allreduce", 2**30, 1, ranks, preset, algorithm="nvls")
    assert run.parameters["algorithm"] == "ring"
    assert "no nvls" in run.warnings[0]


@pytest.mark.parametrize(
    ("collective", "size", "nodes", "ranks", "chosen"),
    [
        ("allreduce", 1024, 1, 4, ("ring", "ll", 1)),
        ("allreduce", 2**16, 1, 4, ("ring", "ll", 4)),
        ("allreduce", 4 * MIB, 1, 4, ("ring", "ll128", 24)),
        ("allreduce", 64 * MIB, 1, 4, ("ring", "simple", 24)),
        ("allreduce", 64 * MIB, 1, 8, ("nvls", "simple", 16)),
        ("allreduce", 64 * MIB, 2, 8, ("nvls_tree", "simple", 16)),
        ("allreduce", 1024, 8, 2, ("tree", "ll", 1)),
        ("all_gather", 2**30, 2, 8, ("ring", "simple", 16)),
        ("all_gather", MIB, 16, 1, ("pat", "simple", 4)),
        ("all_to_all", 4 * 2**14, 1, 4, ("p2p", "ll", 3)),
        ("all_to_all", 4 * 2**15, 1, 4, ("p2p", "simple", 24)),
    ],
)
def test_what_is_chosen_and_that_its_parameters_repeat_it(collective, size, nodes, ranks, chosen):
    first = on_dgx(collective, size, nodes, ranks)
    assert tuple(first.parameters.values()) == (*chosen, "hopper")
    assert on_dgx(collective, size, nodes, ranks, **first.parameters).time_s == first.time_s


@pytest.mark.parametrize(("ranks", "channels", "rate"), [(1, None, 48), (4, None, 4 * 48), (4, 2, 2 * 38.7)])
def test_a_long_ring_gets_the_nic_of_each_gpu_in_use(ranks, channels, rate):
    run = on_dgx("all_gather", 2**33, 3, ranks, channels=channels)
    assert 0.85 * rate * GB < run.busbw_GBps * GB <= rate * GB


@pytest.mark.parametrize("collective", ["allreduce", "reduce_scatter", "all_to_all"])
def test_the_declared_symmetry_holds(collective):
    folded, whole = (
        on_dgx(
            collective,
            9 * MIB,
            3,
            4,
            run={"symmetry": symmetry},
            algorithm="p2p" if collective == "all_to_all" else "ring",
        )
        for symmetry in ("auto", "off")
    )
    assert folded.time_s == pytest.approx(whole.time_s, rel=1e-4)


@pytest.mark.parametrize(("name", "ranks"), [("tree", 2), ("nvls_tree", 3)])
def test_real_ranks_get_the_predicted_time_and_the_right_sums(name, ranks):
    call = {"algorithm": {"name": "nccl", "algorithm": name}, "size": "64 KiB"}
    scenario = {"cluster": {"preset": "dgx_h100", "nodes": 2, "ranks_per_node": ranks}, "allreduce": call}
    (run,) = emu.run(scenario | {"run": {"clock": "virtual"}})
    assert run.correct
    assert run.parameters["algorithm"] == name
    assert run.time_s == pytest.approx(emu.predict(scenario)[0].time_s)


def test_what_nccl_would_not_do_is_said():
    assert "no tree" in on_dgx("all_gather", 1024, algorithm="tree").warnings[0]
    assert not plan("nccl", [2], 8).choice.warnings
    assert not on_dgx("all_gather", 1024).warnings
    with pytest.raises(ScenarioError, match="p2p cannot use the protocol ll128"):
        on_dgx("all_to_all", 1024, protocol="LL128")
    with pytest.raises(ScenarioError, match="channels must be at most 64"):
        on_dgx("allreduce", 1024, channels=65)
