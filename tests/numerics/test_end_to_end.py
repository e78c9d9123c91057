"""Precision settings on real processes and sockets."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import emu
from emu.numerics.formats import COMPRESSED, FLOATS
from emu.numerics.precision import ROUNDINGS, Precision
from emu.schedule.collectives import COLLECTIVES
from emu.search.registry import names
from tests.numerics.graphs import generated

STUDY = Path(__file__).parents[2] / "scenarios" / "precision-study.toml"
UNEVEN = {"nodes": 3, "ranks_per_node": [2, 1, 2], "clock": "virtual", "iterations": 1}


@pytest.fixture(scope="module")
def cluster():
    with emu.Cluster(**UNEVEN) as started:
        yield started


def normal(ranks, count, dtype="float32", seed=0):
    return generated("normal", Precision.of(dtype), ranks, count, seed)


def scenario(nodes, iterations=1, **allreduce):
    return {
        "cluster": {"nodes": nodes},
        "allreduce": allreduce,
        "run": {"clock": "virtual", "iterations": iterations},
    }


def command(folder, *arguments):
    line = [sys.executable, "-m", "emu", *arguments]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("algorithm", names())
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_all_ranks_hold_the_same_bits(cluster, algorithm, rounding):
    cases = [
        *((dtype, {}) for dtype in FLOATS),
        *(("float32", {"wire": wire}) for wire in (*FLOATS, *COMPRESSED) if wire != "float32"),
        ("bfloat16", {"accumulate": "float32", "op": "avg"}),
        ("float16", {"compensated": True, "op": "avg", "divide": "before", "wire": "mxfp8"}),
        ("float32", {"wire": {"name": "e4m3", "error_feedback": True}, "scale": True, "center": True}),
    ]
    for dtype, settings in cases:
        result = cluster.allreduce(normal(5, 301, dtype), algorithm=algorithm, rounding=rounding, **settings)
        assert result.correct and result.ranks_identical, (dtype, settings, result.warnings)
        assert len({output.tobytes() for output in result.outputs}) == 1


def test_a_seed_repeats_the_bits_and_another_changes_them():
    def bits(seed):
        with emu.Cluster(**UNEVEN, seed=seed) as fresh:
            settings = {"wire": "bfloat16", "rounding": "stochastic"}
            results = [fresh.allreduce(normal(5, 301), algorithm=each, **settings) for each in names()]
        return [result.outputs[0].tobytes() for result in results]

    first = bits(1)
    assert bits(1) == first
    assert not set(bits(2)) & set(first)


def test_a_pass_round_64_ranks_that_drops_one_is_caught():
    def forgetful(world, data):
        """A chain in which rank 17 overwrites its input with the partial sum, then a broadcast."""
        if world.rank > 0:
            (world.receive if world.rank == 17 else world.receive_reduce)(data, world.rank - 1)
        world.send(data, (world.rank + 1) % world.size)
        if world.rank < world.size - 1:
            world.receive(data, (world.rank - 1) % world.size)
        if world.rank < world.size - 2:
            world.send(data, world.rank + 1)

    (run,) = emu.run(scenario(64, algorithm=forgetful, dtype="bfloat16", count=256))
    assert run.exit_status == 1 and not run.correct
    assert "lacks the input of rank 17" in run.error["message"]


def test_one_flipped_bit_in_a_message_is_caught():
    tables = scenario(4, wire=["float32", "bfloat16", "float8_e5m2", *COMPRESSED], count=1000)
    runs = emu.run({**tables, "faults": [{"kind": "corrupt", "rank": 1}]})
    assert [(run.correct, run.exit_status) for run in runs] == [(False, 1)] * (3 + len(COMPRESSED))
    assert all(any("a replay of the schedule gives" in each for each in run.warnings) for run in runs)


def test_every_collective_is_verified_with_a_wire_and_a_flipped_bit_is_caught():
    names = [name for name in COLLECTIVES if name not in ("allreduce", "barrier")]
    tables = {name: {"count": 301, "wire": ["float32", "int8_block"]} for name in names}
    tables["reduce"]["root"] = tables["gather"]["root"] = 2  # so that rank 0 sends in all of them
    tables |= {"cluster": {"nodes": 3}, "run": {"clock": "virtual", "iterations": 1}}
    runs = emu.run(tables, workers=1)
    assert [run.correct for run in runs] == [True] * 2 * len(names)
    assert all((run.relative_error > 1e-3) == (run.wire == "int8_block") for run in runs)
    runs = emu.run({**tables, "faults": [{"kind": "corrupt", "rank": 0}]}, workers=1)
    assert all(run.correct is False and "a replay of the schedule" in " ".join(run.warnings) for run in runs)


@pytest.mark.parametrize("algorithm", [each for each in names() if each not in ("auto", "fmcc_rt")])
def test_a_bfloat16_wire_halves_the_bytes(cluster, algorithm):
    """The two left out tune themselves, and may then choose another schedule."""
    full, half = (cluster.allreduce(normal(5, 4001), algorithm=algorithm, wire=w) for w in ("fp32", "bf16"))
    assert full.network_bytes == 2 * half.network_bytes > 0


def test_scales_and_indices_are_on_the_sockets_and_in_the_prediction():
    tables = scenario(4, algorithm="ring", wire=list(COMPRESSED), count=4000)
    for wire, run, predicted in zip(COMPRESSED, emu.run(tables), emu.predict(tables), strict=True):
        assert run.network_bytes == predicted.network_bytes == 24 * Precision.of(wire=wire).wire_bytes(1000)
        assert run.time_s == predicted.time_s


def test_encoding_and_the_exchange_of_statistics_take_time():
    def predicted(**settings):
        return emu.predict(scenario(4, size="1 MiB", **settings))[0]

    native, encoded = predicted(dtype="bfloat16"), predicted(dtype="bfloat16", wire="float16")
    assert encoded.network_bytes == native.network_bytes and encoded.time_s > native.time_s
    centred = predicted(dtype="bfloat16", center=True)
    assert centred.network_messages > native.network_messages and centred.time_s > native.time_s + 20e-6


def test_at_64_ranks_a_ring_errs_most_and_one_wide_sum_least():
    cases = [
        {"allreduce.algorithm": "ring"},
        {"allreduce.algorithm": "binomial_tree"},
        # The same sum as `direct`, with 126 connections instead of 4,032.
        {
            "allreduce.algorithm": {"name": "parameter_server", "servers": 1},
            "allreduce.accumulate": "float32",
        },
    ]
    runs = emu.run({**scenario(64, dtype="bfloat16", count=8192), "cases": cases})
    assert all(run.correct for run in runs)
    assert [run.relative_error for run in runs] == pytest.approx([9.7e-3, 4.4e-3, 1.6e-3], rel=0.1)


def test_error_feedback_is_kept_across_calls(cluster):
    inputs = normal(5, 400)

    def error_of_the_mean(feedback):
        wire = {"name": "float8_e5m2", "error_feedback": feedback}
        results = [cluster.allreduce(inputs, wire=wire) for _ in range(16)]
        assert all(result.correct for result in results)
        return np.abs(np.mean([each.outputs[0] for each in results], axis=0) - np.sum(inputs, axis=0)).mean()

    assert error_of_the_mean(True) < error_of_the_mean(False) / 8


def test_error_feedback_is_reset_between_timing_iterations():
    wires = [{"name": "topk", "ratio": 0.1, "error_feedback": on} for on in (True, False)]
    fed_back, without = emu.run(scenario(3, iterations=3, wire=wires, count=600))
    assert fed_back.correct and fed_back.error_bound is None
    assert fed_back.relative_error == without.relative_error


def test_a_dtype_that_cannot_hold_the_inputs_is_refused(cluster):
    inputs = [np.full((2, 2), 1e6, np.float32)] * 5
    assert cluster.allreduce(inputs, dtype="bfloat16").outputs[0].shape == (2, 2)
    with pytest.raises(emu.ScenarioError, match="float16 cannot hold"):
        cluster.allreduce(inputs, dtype="float16")


def test_a_users_tensors_give_the_size_and_the_type(tmp_path):
    np.save(tmp_path / "gradients.npy", np.array(normal(4, 60, "bfloat16")).reshape(4, 6, 10))
    np.savez(tmp_path / "gradients.npz", *normal(4, 60, "float16"))
    cases = [
        {"allreduce.data": str(tmp_path / "gradients.npy"), "allreduce.dtype": "bfloat16"},
        {"allreduce.count": 60, "allreduce.dtype": "bfloat16"},
        {"allreduce.data": str(tmp_path / "gradients.npz")},
    ]
    typeless, generated_alike, typed = emu.run({**scenario(4), "cases": cases})
    assert typeless.correct and typeless.relative_error == generated_alike.relative_error > 0
    assert (typed.correct, typed.dtype, typed.count) == (True, "float16", 60)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [('dtype = "int32"\nwire = "bfloat16"', "lossy for int32"), ('data = "few.npy"', "too few tensors")],
)
def test_bad_input_exits_with_2_and_the_cause(tmp_path, lines, cause):
    np.save(tmp_path / "few.npy", np.ones((3, 8)))
    (tmp_path / "bad.toml").write_text(f"[cluster]\nnodes = 4\n[allreduce]\n{lines}\n")
    done = command(tmp_path, "run", "bad.toml")
    assert done.returncode == 2 and cause in " ".join(done.stderr.split()) and "Traceback" not in done.stderr


def test_the_precision_study(tmp_path):
    shrunk = ["--set", "cluster.nodes=4", "--set", "allreduce.count=8192"]
    done = command(tmp_path, "run", str(STUDY), "--json", *shrunk)
    assert done.returncode == 0, done.stderr
    error = {run["label"]: run["relative_error"] for run in json.loads(done.stdout)["runs"]}
    assert (
        error["float32"] < error["float16, scaled"] < error["bfloat16"] < error["int8_block"] < error["sign"]
    )
    assert error["e4m3, scaled"] < error["e4m3"] / 3
