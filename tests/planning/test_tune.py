"""`emu tune`: who competes, who wins, and what the rows say."""

import pytest

import emu
from emu.planning import judging
from tests.support import command, runs_of, write

CLUSTER = {"nodes": 4}


def chain(world, data):
    """Right, and slow."""
    if world.rank:
        world.receive_reduce(data, world.rank - 1)
    if world.rank < world.size - 1:
        world.send(data, world.rank + 1)
    emu.broadcast(world, data, world.size - 1)


def forgetful(world, data):
    emu.broadcast(world, data)


def tune(allreduce, **tables):
    return emu.tune({"cluster": CLUSTER, "allreduce": allreduce, **tables})


def predicted(algorithm, size):
    return emu.predict({"cluster": CLUSTER, "allreduce": {"algorithm": algorithm, "size": size}})[0].time_s


def test_listed_algorithms_alone_compete_and_each_rival_has_its_predicted_time():
    small, large = tune({"algorithm": ["direct", "recursive_doubling", chain], "size": [8, "4 MiB"]})
    assert (small.algorithm, large.algorithm) == ("recursive_doubling", "direct")
    times = {rival["label"]: rival["time_s"] for rival in large.rivals}
    assert times == {
        "direct": predicted("direct", "4 MiB"),
        "recursive_doubling": predicted("recursive_doubling", "4 MiB"),
        "chain": predicted(chain, "4 MiB"),
    }
    assert list(times.values()) == sorted(times.values()) and large.time_s == times["direct"]
    assert large.point == {"allreduce.size": "4 MiB"} and large.explanation and large.correct is None


def test_open_parameters_are_tuned_and_given_ones_are_kept():
    (free,) = tune({"algorithm": "parameter_server", "size": "1 MiB"})
    (fixed,) = tune({"algorithm": {"name": "parameter_server", "servers": 2}, "size": "1 MiB"})
    assert (free.parameters, fixed.parameters) == ({"servers": 4}, {"servers": 2})
    assert free.time_s == predicted({"name": "parameter_server", "servers": 4}, "1 MiB") < fixed.time_s


def test_a_wrong_algorithm_never_wins():
    (run,) = tune({"algorithm": ["ring", forgetful]})
    assert run.error["kind"] == "wrong_algorithm" and run.time_s is None


def test_an_algorithm_that_does_not_fit_is_named_and_the_others_go_on():
    (run,) = tune({"algorithm": ["direct", {"name": "parameter_server", "servers": 9}]})
    assert run.algorithm == "direct" and "servers=9) did not compete" in run.warnings[0]


@pytest.mark.parametrize(("limit", "wire"), [(1e-6, "float32"), (1e-3, "float16"), (0.03, "int8_block")])
def test_the_fastest_wire_that_is_precise_enough_wins_and_a_real_run_agrees(limit, wire):
    allreduce = {"algorithm": "direct", "size": "256 KiB"}
    (run,) = tune(allreduce, expect={"max_relative_error": limit})
    assert (run.wire, run.status) == (wire, "ok")
    (real,) = emu.run({"cluster": CLUSTER, "allreduce": allreduce | {"wire": wire}}, clock="virtual")
    assert real.relative_error <= limit and real.time_s == run.time_s


def test_a_limit_that_nothing_meets_is_unmet():
    (run,) = tune({"algorithm": "ring", "wire": ["bfloat16", "float16"]}, expect={"max_relative_error": 1e-9})
    assert (run.status, run.wire) == ("unmet", "float16")


def test_a_lead_inside_the_calibrations_spread_is_a_tie():
    allreduce = {"algorithm": ["direct", "rabenseifner"], "size": "4 MiB"}
    known = {"nodes": [4], "ranks_per_node": [1], "sizes": [4, "1 GiB"]}
    ties = [tune(allreduce, calibration=known | {"spread": spread})[0].tie for spread in (0.5, 1e-6)]
    assert ties == [True, False]


def test_the_command_tunes_each_collective(tmp_path):
    scenario = write(tmp_path, "[cluster]\nnodes = 3\n[broadcast]\n[all_gather]\n")
    runs = runs_of(command("tune", scenario, "--json", "--set", "size=6 KiB"))
    assert [run["collective"] for run in runs] == ["all_gather", "broadcast"]
    assert all(run["rivals"][0]["time_s"] == run["time_s"] for run in runs)


def test_on_a_large_cluster_a_rough_fold_rules_candidates_out_and_gives_no_time():
    cluster, table = {"nodes": 32, "ranks_per_node": 8}, {"algorithm": "hierarchical", "count": 4099}
    (tuned,) = emu.tune({"cluster": cluster, "allreduce": table})
    table["algorithm"] = {"name": "hierarchical", **tuned.parameters}
    (exact,) = emu.predict({"cluster": cluster, "allreduce": table, "run": {"symmetry": "off"}})
    assert tuned.rivals[0]["time_s"] == pytest.approx(exact.time_s, rel=1e-9)
    assert tuned.rivals[0]["time_s"] < tuned.rivals[1]["time_s"] / 2


def test_the_runner_up_is_timed_even_if_it_is_large_and_cannot_win():
    call = {"algorithm": ["rabenseifner", "direct"], "size": "16 KiB"}
    cluster = {"nodes": 512, "message_overhead": "10 us"}
    (row,) = emu.tune({"cluster": cluster, "allreduce": call}, budget=20_000)
    assert row.algorithm == "rabenseifner" and "direct" in {rival["algorithm"] for rival in row.rivals}


@pytest.mark.parametrize("size", ["4 KiB", "1 MiB"])
def test_giving_up_on_a_candidate_before_its_data_is_followed_changes_no_rival(monkeypatch, size):
    levels = [{"name": "socket", "count": 2, "cache_size": "256 KiB"}]
    cluster = {"nodes": 32, "ranks_per_node": 8, "levels": levels}
    call = {"algorithm": ["rabenseifner", "bine", "direct", "ring"], "size": size}
    given_up, check = [], judging.give_up_early

    def noting(*given):
        given_up.append(True)
        check(*given)
        given_up.pop()

    monkeypatch.setattr("emu.planning.builder.give_up_early", noting)
    (quick,) = emu.tune({"cluster": cluster, "allreduce": call}, budget=60_000)
    monkeypatch.setattr("emu.planning.builder.give_up_early", lambda *given: None)
    (slow,) = emu.tune({"cluster": cluster, "allreduce": call}, budget=60_000)
    assert given_up and quick.rivals == slow.rivals
