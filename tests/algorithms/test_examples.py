"""The shipped scenarios about algorithms."""

import tomllib
from pathlib import Path

import emu

SCENARIOS = Path(__file__).parents[2] / "scenarios"


def test_the_study_has_its_rivals_and_one_ablation_for_each_mechanism():
    study = tomllib.loads((SCENARIOS / "fmcc-study.toml").read_text())
    long, _, short = (case["allreduce.algorithm"] for case in study["cases"][-3:])
    small = {"cluster.ranks_per_node": 16, "allreduce.size": "64 KiB"}
    race = emu.predict(study | {"cases": study["cases"][:1]}, small)
    assert {result.label for result in race if result.status == "ok"} >= {"fmcc_rt", "mpich", "openmpi"}
    assert {result.library for result in race} == {"mpich"}
    changed = {key for line in long + short for key in line if line[key] != long[0].get(key)}
    assert changed >= {"rotate", "slice_size", "leaders", "window", "shape", "overlap", "move_root"}
    ablated = emu.predict(study | {"cases": [{"cluster.nodes": 4, "allreduce.algorithm": long}]}, small)
    assert {result.network_bytes for result in ablated} == {2 * 3 * 2**16}


def test_the_users_example_is_proved_and_its_ring_ties_with_ours():
    assert [result.correct for result in emu.check(SCENARIOS / "my-algorithm.toml")] == [True] * 4
    mine, torus, ring, _ = emu.predict(SCENARIOS / "my-algorithm.toml")
    assert torus.time_s < mine.time_s == ring.time_s
