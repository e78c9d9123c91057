"""The shipped scenarios about algorithms."""

from pathlib import Path

import emu

SCENARIOS = Path(__file__).parents[2] / "scenarios"


def test_the_study_has_its_rivals_and_one_ablation_for_each_mechanism():
    results = emu.predict(SCENARIOS / "fmcc-study.toml", {"cluster.nodes": 4, "allreduce.size": "4 KiB"})
    assert [result.status for result in results] == ["ok"] * 13
    ablated = {result.label: result for result in results[5:]}
    assert ablated["ring only"].parameters["shape"] == [4, 1, 1]
    assert ablated["tree only"].parameters["shape"] == [1, 1, 4]
    assert ablated["ring only"].time_s > results[0].time_s
    assert {result.network_bytes for result in ablated.values()} == {2 * 3 * 4096}


def test_the_users_example_is_proved_and_its_ring_ties_with_ours():
    assert [result.correct for result in emu.check(SCENARIOS / "my-algorithm.toml")] == [True] * 4
    mine, torus, ring, _ = emu.predict(SCENARIOS / "my-algorithm.toml")
    assert torus.time_s < mine.time_s == ring.time_s
