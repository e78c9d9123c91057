"""`emu predict --errors`."""

import json

import numpy as np
import pytest

import emu
from emu.numerics.data import generate
from emu.numerics.verify import expect
from emu.planning import rounding
from emu.planning.rounding import sample_errors
from emu.schedule.collectives import COLLECTIVES
from tests.algorithms.plans import plan, tables

WIRES = ["float32", "bfloat16", "float8_e4m3", "int8_block", "mxfp8", "nvfp4", "topk", "sign"]


def replay_of_everything(planned):
    goal, precision = planned.spec.goal, planned.precision
    inputs = [np.zeros(goal.elements, np.float32) for _ in range(goal.ranks)]
    for rank, data in enumerate(inputs):
        given = goal.given(rank)
        data[given.start : given.stop] = generate("normal", "float32", len(given), 0, rank, goal.ranks)
    expected = expect(planned.proof.values(precision), inputs, precision, 0, 0)
    return expected.judge(expected.outputs)


@pytest.mark.parametrize("name", [name for name in COLLECTIVES if name != "barrier"])
@pytest.mark.parametrize("wire", WIRES)
def test_a_sample_stands_for_the_whole(name, wire):
    planned = plan(COLLECTIVES[name].default, [2, 1, 2], 40_003, collective=name, wire=wire)
    truth = replay_of_everything(planned)
    whole, part = (sample_errors(planned, "normal", 0, terms) for terms in (2**25, 2**17))
    assert whole.relative_error == pytest.approx(truth.relative_error)
    assert whole.max_abs_error == truth.max_abs_error and "has all" in whole.warnings[0]
    assert part.relative_error == pytest.approx(truth.relative_error, rel=0.1)
    assert part.elements < whole.elements and "estimates from a sample" in part.warnings[0]


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(("name", "algorithm"), [("allreduce", "ring"), ("all_gather", "ring")])
def test_a_schedule_too_large_to_follow_is_sampled_on_fewer_blocks(monkeypatch, name, algorithm, wire):
    planned = plan(algorithm, [1] * 24, 24 * 200, collective=name, wire=wire)
    monkeypatch.setattr(rounding, "_WHOLE_SCHEDULE", 1000)
    sampled = sample_errors(planned, "normal", 0)
    assert "fewer blocks" in sampled.warnings[0]
    assert sampled.relative_error == pytest.approx(replay_of_everything(planned).relative_error, rel=0.1)


def test_the_prediction_has_a_real_runs_errors_and_no_verdict():
    scenario = tables([2, 1], count=5000, wire=["bfloat16", "mxfp8"], op="avg", data="heavy_tailed")
    scenario["run"] = {"clock": "virtual", "iterations": 1}
    for real, predicted in zip(emu.run(scenario), emu.predict(scenario, errors=True), strict=True):
        assert predicted.relative_error == pytest.approx(real.relative_error)
        assert (predicted.correct, predicted.errors_sampled, real.errors_sampled) == (None, 5000, None)
    assert emu.predict(scenario)[0].relative_error is None


def test_a_files_sample_reaches_its_end(tmp_path):
    tensors = np.ones((2, 100_000), np.float32)
    tensors[:, 90_000:] = 1e5
    np.save(tmp_path / "late.npy", tensors)
    planned = plan("ring", [1, 1], 100_000, wire="float16")
    sampled = sample_errors(planned, tmp_path / "late.npy", 0, terms=2**16)
    assert (
        sampled.overflows and sampled.elements < 10_000 and "does not fit in float16" in sampled.warnings[1]
    )


def test_the_flag_feeds_expect_and_is_not_resumed_from_a_run_without_it(cli, tmp_path):
    (tmp_path / "s.toml").write_text(
        '[cluster]\nnodes = 4\n[allreduce]\nwire = "e5m2"\ncount = 999\n[expect]\nmax_relative_error = 0.01\n'
    )
    arguments = ["predict", str(tmp_path / "s.toml"), "--json", "--resume", str(tmp_path / "journal")]
    for flags, status in (([], "ok"), (["--errors"], "unmet")):
        assert json.loads(cli(*arguments, *flags).out)["runs"][0]["status"] == status
