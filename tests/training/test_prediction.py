"""Step times, placements and tables of layers, without processes."""

from itertools import combinations, pairwise, permutations
from statistics import fmean

import pytest

import emu
import emu.training.run
from emu.machine.build import build
from emu.reports.sentences import sentence
from emu.scenario.model import Scenario
from emu.timing.conditions import Conditions
from emu.training import models
from emu.training.folding import folded_alike
from emu.training.pipeline import ModelPipeline, Stage
from emu.training.rehearsal import rehearse
from emu.training.setup import set_up
from tests.support import SCENARIOS, write

HEADER = "name,parameters,forward_flops,outputs\n"


def predict(cluster, **train):
    return emu.predict({"cluster": cluster, "train": train}, workers=1)


@pytest.mark.parametrize(
    ("name", "parameters", "multiplies"),
    [("resnet50", 25_557_032, 4.09e9), ("vgg16", 138_357_544, 15.47e9), ("gpt2", 124_439_808, 145.8e9)],
)
def test_shipped_models_have_their_known_sizes(name, parameters, multiplies):
    layers = models.SHIPPED[name]().layers
    assert sum(layer.parameters for layer in layers) == parameters
    assert sum(layer.forward for layer in layers) / 2 == pytest.approx(multiplies, rel=1e-3)


def test_buckets_overlap_the_backward_pass_and_share_the_links(tmp_path):
    # A layer takes 1 s forward and 2 s back. Alone, a ring would take 4 s for its 4 MB.
    table = write(tmp_path, HEADER + "a,1e6,1e12,10\n" * 3, "layers.csv")
    cluster = {"nodes": 2, "flops": "1 TFLOP/s", "bandwidth": "1 MB/s"}
    runs = predict(cluster, model=str(table), batch_size=2, schedule=["sequential", "pipelined"])
    assert [run.step_time_s for run in runs] == pytest.approx([3 + 6 + 12, 3 + 2 + 12], rel=1e-3)


def test_sharded_layers_are_gathered_ahead_and_scattered_behind(tmp_path):
    # A layer takes 1 s forward and 2 s back. Each of the 5 gathers and 3 scatters sends 2 MB, in 0.5 s.
    table = write(tmp_path, HEADER + "a,1e6,1e12,10\n" * 3, "layers.csv")
    cluster = {"nodes": 2, "flops": "1 TFLOP/s", "bandwidth": "4 MB/s"}
    train = {"model": str(table), "batch_size": 2, "parallelism": "sharded"}
    waiting, ahead = predict(cluster, **train, schedule=["sequential", "pipelined"])
    # With prefetch, only the first gather and the last scatter are not hidden.
    assert [waiting.step_time_s, ahead.step_time_s] == pytest.approx([9 + 8 * 0.5, 9 + 2 * 0.5], rel=1e-3)
    assert waiting.network_bytes == ahead.network_bytes == 8 * 2 * 2e6
    # Half of each layer at 12 bytes a parameter; and whole, one or two layers with as many gradients.
    shards, activations = 3 * 0.5e6 * 12, 3 * 10 * 4
    assert [run.memory_bytes - shards - activations for run in (waiting, ahead)] == [2 * 4e6, 4 * 4e6]


def test_sharding_fits_a_model_that_no_rank_could_hold():
    cluster, train = {"nodes": 8, "memory": "2500 MiB"}, {"model": "gpt2", "batch_size": 8}
    with pytest.raises(emu.ScenarioError, match=r"does not fit rank 0.*sharded"):
        predict(cluster, **train)
    assert predict(cluster, **train, parallelism="sharded")[0].status == "ok"


def test_a_pipeline_fills_and_drains(tmp_path):
    table = write(tmp_path, HEADER + "a,0,1e9,1\n" * 4, "layers.csv")
    train = {"model": str(table), "parallelism": "model", "batch_size": 8, "micro_batches": [1, 8]}
    runs = predict({"nodes": 4, "flops": "1 GFLOP/s"}, **train)
    assert [run.step_time_s for run in runs] == pytest.approx([8 * 4 * 3, (8 + 3) * 3], rel=1e-4)
    assert [rank["in_flight"] for rank in runs[1].per_rank] == [4, 3, 2, 1]


@pytest.mark.parametrize(
    "cluster",
    [
        {"nodes": 3, "flops": ["1 GFLOP/s", "3 GFLOP/s", "1 GFLOP/s"], "bandwidth": "300 Mbit/s"},
        {"nodes": 2, "ranks_per_node": [1, 2], "flops": "2 GFLOP/s", "memory": ["160 KiB", "90 KiB"]},
    ],
)
def test_optimal_is_the_best_that_the_timer_gives_any_placement(cluster):
    train = {"parallelism": "model", "placement": "optimal", "hidden": [64, 96, 16, 64]}
    (point,) = Scenario.load({"cluster": cluster, "train": train}).points
    setup = set_up(point, machine := build(point.cluster), training=False)
    pipeline, times = ModelPipeline(setup.workload), []

    def timed(roles):
        return rehearse(roles, setup.workload.recipe, Conditions(machine, (), 0), 2).step_time

    for count in (1, 2, 3):
        for cuts in combinations(range(1, 5), count - 1):
            for ranks in permutations(range(3), count):
                runs = [range(*ends) for ends in pairwise([0, *cuts, 5])]
                stages = list(map(Stage, ranks, runs))
                if all(map(pipeline.fits, stages)):
                    times.append(timed(pipeline.roles(stages)))
                    assert pipeline.least_time(stages) <= times[-1] * (1 + 1e-9)
    assert timed(setup.roles) == pytest.approx(min(times)) and min(times) < 0.9 * max(times)


@pytest.mark.parametrize("bandwidth", ["1 Gbit/s", "100 Gbit/s"])
def test_greedy_beats_random_and_is_near_the_optimum(bandwidth):
    cluster = {"nodes": 3, "flops": ["2 TFLOP/s", "8 TFLOP/s", "4 TFLOP/s"], "bandwidth": bandwidth}
    scenario = {"cluster": cluster, "train": {"model": "VGG-16", "parallelism": "model"}}
    greedy, optimal = emu.predict(scenario, {"train.placement": ["greedy", "optimal"]}, workers=1)
    drawn = emu.predict(
        scenario | {"sweep": {"run.seed": [0, 1, 2, 3]}}, {"train.placement": "random"}, workers=1
    )
    assert optimal.time_s <= greedy.time_s * (1 + 1e-9) < 1.15 * optimal.time_s
    assert greedy.time_s < fmean(run.time_s for run in drawn)


def test_bfloat16_frees_memory_for_more_micro_batches():
    train = {
        "model": "gpt2",
        "parallelism": "model",
        "placement": "even",
        "batch_size": 16,
        "micro_batches": 16,
    }
    wide, narrow = predict({"nodes": 4, "memory": "1200 MiB"}, **train, precision=["float32", "bfloat16"])
    assert wide.per_rank[0]["in_flight"] < narrow.per_rank[0]["in_flight"]
    assert narrow.time_s < 0.7 * wide.time_s
    assert max(wide.memory_bytes, narrow.memory_bytes) <= 1200 * 2**20


def test_adaptive_batches_stay_within_memory():
    cluster = {"nodes": 2, "flops": ["9 TFLOP/s", "1 TFLOP/s"], "memory": "4 GiB"}
    (run,) = predict(cluster, model="resnet50", batches="adaptive")
    assert [rank["samples"] for rank in run.per_rank] == [47, 17]


def test_the_large_models_scenario():
    runs = emu.predict(SCENARIOS / "train-large-models.toml", {"cluster.nodes": 8}, workers=1)
    times = {(run.model, run.schedule): run.time_s for run in runs}
    assert all(times[model, "pipelined"] < times[model, "sequential"] for model in models.SHIPPED)


MODEL = {"parallelism": "model", "model": "gpt2", "batch_size": 4}


@pytest.mark.parametrize(
    ("cluster", "train", "cause"),
    [
        ({"nodes": 65}, {}, "a batch of 64 is too small for 65 ranks"),
        ({}, {"batch_size": 2000}, "more than the 1438 training samples"),
        ({}, MODEL | {"batch_size": 3}, "too small for 4 micro_batches"),
        ({"memory": "100 KiB"}, {}, "does not fit rank 0"),
        ({"memory": "100 MiB"}, MODEL, "fits no placement: layer embedding alone"),
        ({"memory": "600 MiB"}, MODEL, "fits no placement: it needs"),
        ({"memory": "710 MiB"}, MODEL, "fits no placement: its layers cannot be cut"),
        ({"memory": "900 MiB"}, MODEL | {"placement": "even"}, "fits no even placement"),
        ({"nodes": 64}, MODEL | {"model": "resnet50", "placement": "optimal"}, "for small cases"),
        ({}, {"model": "resnet"}, "resnet50"),
        ({}, {"hidden": [8, 0]}, "train.hidden"),
        ({}, {"learning_rate": True}, "train.learning_rate"),
        ({}, {"target_accuracy": 95}, "train.target_accuracy"),
    ],
)
def test_bad_settings_are_refused(cluster, train, cause):
    with pytest.raises(emu.ScenarioError, match=cause):
        predict({"nodes": 4} | cluster, **train)


def test_a_table_cannot_be_trained():
    with pytest.raises(emu.ScenarioError, match="emu predict"):
        emu.train({"cluster": {"nodes": 2}, "train": {"model": "gpt2"}})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,parameters\na,1", "forward_flops"),
        (HEADER + "a,-1,1,1", "row 2.*whole number"),
        (HEADER + "a,1,1", "row 2.*empty"),
        (HEADER + "a,1,0,1", "no layer computes"),
        (HEADER + "a,1,1,1\nTotal,1,1,1", "row 3.*one more layer"),
    ],
)
def test_bad_tables_are_refused(tmp_path, text, cause):
    with pytest.raises(emu.ScenarioError, match=cause):
        predict({"nodes": 2}, model=str(write(tmp_path, text, "layers.csv")))


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ({"train.placement": "greedy"}, 'placement changes nothing here: it needs parallelism = "model"'),
        ({"train.parallelism": "model", "train.batches": "adaptive"}, "train.batches changes nothing"),
        ({"train.update": "kahan"}, 'it needs precision = "bfloat16" or "trainbf"'),
        ({"allreduce.dtype": "bf16"}, "use train.precision"),
        ({"cluster.cpu_speed": [1, 2]}, "cluster.flops"),
        ({"train.parallelism": ["data", "model"], "train.placement": "even"}, None),
        ({"train.parallelism": "model"}, None),
    ],
)
def test_a_setting_without_bearing_is_named(overrides, said):
    runs = emu.predict({"cluster": {"nodes": 2}, "train": {"model": "resnet50"}}, overrides, workers=1)
    again = emu.predict(runs.as_dict()["scenario"], workers=1)
    assert [said in text for run in runs for text in run.warnings] == ([True] if said else [])
    assert said or not any(run.warnings for run in again)


@pytest.mark.parametrize(("own", "warned"), [({}, True), ({"flops": "200 TFLOP/s"}, False)])
def test_a_presets_peak_is_not_passed_off_as_a_trainings_speed(own, warned):
    (run,) = predict({"preset": "isambard", "nodes": 1} | own, model="resnet50", batch_size=64)
    assert any("the peak of isambard" in text for text in run.warnings) == warned


def test_a_gpu_pays_the_price_of_its_operators_in_their_format():
    def compute(cluster, **train):
        gpu = {"preset": "dgx_h100", "nodes": 1, "ranks_per_node": 1} | cluster
        (run,) = predict(gpu, model="gpt2", batch_size=8, **train)
        return run.compute_s

    wide, narrow = compute({}), compute({}, precision="mixed")
    assert narrow == pytest.approx(0.0449, rel=0.15) and 1.5 < wide / narrow < 2  # as on a real H100
    assert compute({"gpu_speed": 2}) == pytest.approx(wide / 2)
    stated = compute({}, precision="mixed", bfloat16_speedup=4)
    table = {"float32": "495 TFLOP/s", "bfloat16": "1980 TFLOP/s"}
    assert stated == pytest.approx(compute({"flops": table}, precision="mixed")) and stated < narrow


@pytest.mark.parametrize(
    ("flops", "said"),
    [({"bfloat": "1 TFLOP/s"}, "bfloat16"), ({}, "needs a format"), ({"float32": 3}, "unit"), ("3", "unit")],
)
def test_a_bad_table_of_rates_is_refused(flops, said):
    with pytest.raises(emu.ScenarioError, match=said):
        predict({"nodes": 1, "flops": flops}, model="gpt2")


def test_ranks_without_layers_are_not_what_limits_a_run():
    (run,) = predict({"nodes": 4, "bandwidth": "1 Mbit/s"}, model="resnet50", parallelism="model")
    assert sentence(run).startswith("Limited by compute: 1 of the 4 ranks got layers")


@pytest.mark.parametrize(
    ("cluster", "parallelism", "folds"),
    [
        ({"preset": "dgx_h100", "nodes": 5}, "sharded", True),
        ({"nodes": 12, "ranks_per_node": 3}, "data", True),
        (
            {"nodes": 12, "ranks_per_node": 3, "nodes_per_rack": 4, "uplink_bandwidth": "1 GB/s"},
            "sharded",
            True,
        ),
        ({"nodes": 12, "ranks_per_node": 3, "flops": ["1 TFLOP/s"] * 11 + ["0.5 TFLOP/s"]}, "sharded", False),
    ],
)
def test_one_node_plays_for_all_that_are_alike(tmp_path, monkeypatch, cluster, parallelism, folds):
    planned = []
    monkeypatch.setattr(
        "emu.training.step_plans.folded_alike",
        lambda *given: planned.append(folded_alike(*given)) or planned[-1],
    )
    table = write(tmp_path, HEADER + "a,57600000,1e8,10\n" * 3, "layers.csv")
    train = {"model": str(table), "batch_size": 360, "parallelism": parallelism}
    scenario = {"cluster": cluster, "train": train, "sweep": {"run.symmetry": ["auto", "off"]}}
    folded, whole = emu.predict(scenario, workers=1)
    assert any(planned) == folds
    assert folded.communication_s > 0.2 * folded.time_s and folded.network_bytes == whole.network_bytes
    assert folded.time_s == pytest.approx(whole.time_s, rel=1e-3)
    for ours, theirs in zip(folded.per_rank, whole.per_rank, strict=True):
        assert ours["communication_s"] == pytest.approx(theirs["communication_s"], rel=1e-3)


RAILS = {"name": "fat_tree", "nodes_per_switch": 2, "oversubscription": 2}


@pytest.mark.parametrize(
    ("cluster", "gather", "playing"),
    [
        ({"preset": "dgx_h100", "nodes": 6, "fabric": RAILS}, "nccl", 16),  # the small layer takes one rail
        ({"nodes": 12, "ranks_per_node": 4, "fabric": RAILS}, "direct", 8),  # it alone would fold further
        ({"nodes": 16, "ranks_per_node": 3}, "bruck", 3),
        ({"nodes": 16, "ranks_per_node": 4}, "recursive_doubling", 64),  # an XOR beside the ring's shift
    ],
)
def test_calls_that_fold_differently_share_what_they_can(tmp_path, monkeypatch, cluster, gather, playing):
    seen, rehearse = [], emu.training.run.rehearse
    monkeypatch.setattr("emu.training.run.rehearse", lambda *given: seen.append(rehearse(*given)) or seen[-1])
    table = write(tmp_path, HEADER + "a,5760000,1e7,10\nb,960,1e5,10\n" * 2, "layers.csv")
    train = {"model": str(table), "batch_size": 192, "parallelism": "sharded"}
    scenario = {"cluster": cluster, "train": train, "all_gather": {"algorithm": gather}}
    folded, whole = emu.predict(scenario | {"sweep": {"run.symmetry": ["auto", "off"]}}, workers=1)
    assert sum(account.compute > 0 for account in seen[0].ledger.accounts) == playing
    assert folded.time_s == pytest.approx(whole.time_s, rel=1e-3)
    assert folded.communication_s > 0.2 * folded.time_s and folded.network_bytes == whole.network_bytes


def test_a_step_that_would_not_fit_in_memory_is_refused_before_it_is_planned(monkeypatch):
    monkeypatch.setattr("emu.training.step_plans.available_memory", lambda: 2**30)
    monkeypatch.delattr("emu.training.step_plans.make_plan")
    with pytest.raises(emu.CapacityError, match="equal shares"):
        predict({"nodes": 1024}, model="gpt2", batch_size=1500)


def test_gpus_load_their_samples_at_the_rate_of_their_link_unless_told(cli, tmp_path):
    (tmp_path / "s.toml").write_text(
        '[cluster]\npreset = "dgx_h100"\nnodes = 1\n[train]\nmodel = "resnet50"\nbatch_size = 1024\n'
    )
    assert "Limited by compute" in cli("predict", tmp_path / "s.toml").out
    starved = cli("predict", tmp_path / "s.toml", "--set", "load_bandwidth=100MB/s")
    assert "Limited by loading samples (train.load_bandwidth)" in starved.out
