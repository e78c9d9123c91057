"""`emu calibrate --machine`, on times that the timer made for machines that we know."""

import pytest

import emu
from emu.common.units import parse_rate, parse_time
from emu.software.libraries import LIBRARIES

SIZES = [4**power for power in range(4, 13)]
CALLS = [("allreduce", "ring"), ("allreduce", "recursive_doubling"), ("all_to_all", "pairwise")]


def sockets(link, memory, **more):
    return [{"name": "socket", "count": 2, "link_bandwidth": link, "memory_bandwidth": memory, **more}]


LABELS = {"ranks_per_node": 4, "nics": 2, "bandwidth": "100 Gbit/s", "levels": sockets("40 GB/s", "90 GB/s")}
TRUE = LABELS | {"bandwidth": "60 Gbit/s", "latency": "3 us", "message_overhead": "400 ns"}
TRUE |= {"software": {"all_to_all": {"in_place": False}}}
TRUE |= {"core_bandwidth": "6 GB/s", "levels": sockets("8 GB/s", "90 GB/s", sync_overhead="900 ns")}


def times(scenario, shape, collective, algorithm, sizes=SIZES):
    cluster = scenario["cluster"] | dict(zip(("nodes", "ranks_per_node"), shape, strict=True))
    runs = emu.predict({"cluster": cluster, collective: {"algorithm": algorithm, "size": sizes}})
    return [run.time_s for run in runs]


def measure(logs, cluster, shapes, calls=CALLS, spelt=None, sizes=SIZES):
    lines = ["collective,nodes,ranks_per_node,algorithm,dtype,bytes,time_us"]
    lines += [
        f"{collective},{shape[0]},{shape[1]},{spelt or algorithm},float32,{size},{seconds * 1e6:.4f}"
        for shape in shapes
        for collective, algorithm in calls
        for size, seconds in zip(
            sizes, times({"cluster": cluster}, shape, collective, algorithm, sizes), strict=True
        )
    ]
    return logs.write("\n".join(lines) + "\n", "runs.csv")


def assert_predicts(scenario, true, shape, calls=CALLS, rel=0.05):
    for call in calls:
        assert times(scenario, shape, *call) == pytest.approx(times({"cluster": true}, shape, *call), rel=rel)


def test_a_known_machine_is_recovered_and_carries_to_other_shapes(logs):
    fitted = emu.calibrate(measure(logs, TRUE, [(1, 2), (1, 4), (2, 4)]), machine={"cluster": LABELS})
    cluster = fitted.scenario["cluster"]
    assert (cluster["nics"], [level["count"] for level in cluster["levels"]]) == (2, [2])
    assert (cluster["bandwidth"], cluster["network_share"]) == ("100 Gbit/s", pytest.approx(0.58, rel=0.05))
    reached = parse_rate(cluster["levels"][0]["link_bandwidth"]) / cluster["passes"]
    assert reached == pytest.approx(8e9 / LIBRARIES["mpich"].passes, rel=0.1)
    assert parse_time(cluster["latency"]) == pytest.approx(3e-6, rel=0.15)
    assert cluster["software"] == {"all_to_all": {"in_place": False}}
    assert {"allreduce", "all_to_all"} < fitted.scenario.keys()
    assert_predicts(fitted.scenario, TRUE, (8, 2), rel=0.08)


def test_one_collectives_slow_software_is_not_blamed_on_the_machine(logs):
    true = TRUE | {"software": {"all_to_all": {"in_place": False, "passes": 3, "call_overhead": "20 us"}}}
    fitted = emu.calibrate(measure(logs, true, [(1, 2), (1, 4), (2, 4)]), machine={"cluster": LABELS})
    software = fitted.scenario["cluster"]["software"]["all_to_all"]
    assert (
        parse_time(software["call_overhead"])
        > 15e-6
        > 5 * parse_time(fitted.scenario["cluster"]["call_overhead"])
    )
    assert_predicts(fitted.scenario, true, (4, 4), rel=0.12)


def test_one_algorithms_slow_code_changes_the_winner(logs):
    calls = [("allreduce", "ring"), ("allreduce", "rabenseifner")]
    true = TRUE | {"software": {"allreduce": {"passes_by_algorithm": {"rabenseifner": 4}}}}
    fitted = emu.calibrate(measure(logs, true, [(2, 1), (4, 1)], calls), machine={"cluster": LABELS})
    ring, rabenseifner = (times(fitted.scenario, (8, 1), *call)[-1] for call in calls)
    assert rabenseifner > 1.5 * ring
    assert_predicts(fitted.scenario, true, (8, 1), calls, rel=0.15)


def test_no_rate_passes_the_stated_one(logs):
    runs = measure(logs, TRUE, [(2, 1), (4, 1)], CALLS[:1])
    fitted = emu.calibrate(runs, machine={"cluster": LABELS | {"bandwidth": "20 Gbit/s"}})
    assert fitted.scenario["cluster"]["bandwidth"] == "20 Gbit/s"
    assert any("bandwidth = 20 Gbit/s" in warning for warning in fitted.warnings)


def test_a_rate_that_is_not_stated_caps_nothing(logs):
    runs = measure(logs, {"bandwidth": "800 Gbit/s"}, [(1, 2), (2, 1), (4, 1)], CALLS[:2])
    cluster = emu.calibrate(runs, machine={"cluster": {"nodes": 2}}).scenario["cluster"]
    assert parse_rate(cluster["bandwidth"]) == pytest.approx(1e11, rel=0.1)


def test_latency_is_read_by_the_distance_between_cores(logs):
    near_and_far = {"same-socket": 0.3, "other-socket": 1.2, "inter-node": 2.5}
    lines = [f"{scope},{size},{time}" for scope, time in near_and_far.items() for size in (1, 8, 64)]
    probes = logs.write("\n".join(["scope,bytes,latency_us", *lines]), "p2p.csv")
    machine = {"cluster": LABELS | {"levels": sockets("40 GB/s", "90 GB/s", cores=2)}}
    cluster = emu.calibrate(probes, machine=machine).scenario["cluster"]
    message = [
        times({"cluster": cluster | {"binding": binding}}, shape, "broadcast", "binomial_tree", [8])[0]
        for shape, binding in (((1, 2), "packed"), ((1, 2), "spread"), ((2, 1), "spread"))
    ]
    assert message == pytest.approx([time * 1e-6 for time in near_and_far.values()], rel=0.1)


def test_a_gpu_preset_is_fitted_to_the_librarys_own_choices(logs):
    true = {"preset": "abci_v_gpu", "link_share": 0.6, "call_overhead": "11 us"}
    calls, written = [("all_gather", "nccl")], logs.folder / "fitted.toml"
    runs = measure(logs, true, [(1, 2), (1, 4)], calls, "auto", [*SIZES, 2**28])
    emu.calibrate(runs, machine="abci_v_gpu").write(written)
    (run,) = emu.predict(written, {"cluster.ranks_per_node": 3, "all_gather.size": 3 * 2**24})
    assert (run.algorithm, run.extrapolated) == ("nccl", False)
    assert [run.time_s] == pytest.approx(times({"cluster": true}, (1, 3), *calls[0], [3 * 2**24]), rel=0.03)
    (changed,) = emu.predict(written, {"cluster.binding": "cyclic"})
    assert any("changed after the fit" in warning for warning in changed.warnings)


def test_open_mpis_names_are_understood(logs):
    linear = {"name": "direct", "window": "all"}
    runs = measure(logs, TRUE, [(4, 1)], [("all_to_all", linear)], "linear")
    assert emu.calibrate(runs, machine={"cluster": LABELS}).scenario["all_to_all"]["algorithm"] == linear


def test_rows_of_an_unknown_algorithm_are_left_out_with_a_note(logs):
    runs = measure(logs, TRUE, [(2, 1)], CALLS[:1])
    runs.write_text(runs.read_text() + "allgather,2,1,sparbit,float32,1024,9\n")
    scenario = emu.calibrate(runs, machine={"cluster": LABELS}).scenario
    assert "all_gather" not in scenario
    assert any("sparbit" in note for note in scenario["calibration"]["notes"])


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ("dgx_h10", "neither a file nor a preset.*dgx_h100"),
        ({"cluster": {"nodes": 2, "bandwidth": ["1 GB/s", "2 GB/s"]}}, "equal nodes"),
        ({"cluster": {"bandwidth": 100}}, "unit"),
        ({"cluster": {"levels": [{"name": "socket", "count": 1, "cores": 2}]}}, "cores"),
    ],
)
def test_a_machine_that_does_not_fit_is_refused(logs, machine, message):
    with pytest.raises(emu.ScenarioError, match=message):
        emu.calibrate(measure(logs, TRUE, [(1, 4)], CALLS[:1]), machine=machine)


def test_parts_that_differ_stay_different(logs):
    rates = ["30 GB/s", "30 GB/s", "8 GB/s", "30 GB/s"]
    labels = {"levels": [{"name": "gpu", "count": 4, "link_bandwidth": rates}]}
    runs = measure(logs, labels | {"link_share": 0.5}, [(1, 2), (1, 4)], [("allreduce", "nccl")], "auto")
    cluster = emu.calibrate(runs, machine={"cluster": labels}).scenario["cluster"]
    assert (cluster["levels"][0]["link_bandwidth"], cluster["link_share"]) == (
        rates,
        pytest.approx(0.5, rel=0.03),
    )
