"""Which library and transport a call pays for, and that a stated figure replaces theirs."""

import pytest

import emu
from emu.machine.build import build
from emu.machine.software import figures_in_force
from emu.planning.likely import range_of_program
from emu.results import Job
from emu.scenario.model import Scenario
from emu.schedule.collectives import COLLECTIVES
from emu.software.cores import HOST_CORE
from emu.software.libraries import LIBRARIES, ON_GPUS
from emu.software.protocols import NCCL
from emu.software.stack import DELAYS, FIGURES
from emu.software.transports import TRANSPORTS

SOCKETS = {"nodes": 2, "ranks_per_node": 4, "levels": [{"name": "socket", "count": 2}]}
GPUS = {
    "nodes": 2,
    "ranks_per_node": 4,
    "levels": [{"name": "gpu", "count": 4, "link_bandwidth": "300 GB/s"}],
}
PLAIN = {"nodes": 2, "ranks_per_node": 4}
H100 = {"preset": "dgx_h100", "nodes": 2}
CALIBRATED = {"nodes": [2], "ranks_per_node": [4], "sizes": ["4 B", "1 GiB"], "algorithm": "ring"}


def predict(cluster, collective="allreduce", tables=None, **call):
    (run,) = emu.predict({"cluster": cluster, collective: call} | (tables or {}))
    assert run.status == "ok", run.error
    return run


def point(cluster):
    return Scenario.load({"cluster": cluster}).points[0]


@pytest.mark.parametrize(
    ("cluster", "library", "transport", "algorithm"),
    [
        (PLAIN, "none", "tcp", "ring"),
        (PLAIN | {"bandwidth": "40 Gbit/s"}, "none", "infiniband", "ring"),
        (SOCKETS, "mpich", "tcp", "mpich"),
        (GPUS | {"bandwidth": "200 Gbit/s"}, "nccl", "infiniband", "nccl"),
        ({"preset": "isambard", "nodes": 2, "ranks_per_node": 2}, "mpich", "aries", "mpich"),
        (H100 | {"library": "Gloo"}, "gloo", "tcp", "gloo"),
        (H100 | {"library": "none"}, "none", "infiniband", "ring"),
        (PLAIN | {"library": "openmpi", "transport": "EFA"}, "openmpi", "efa", "openmpi"),
    ],
)
def test_the_machines_software(cluster, library, transport, algorithm):
    run = predict(cluster)
    assert (run.library, run.transport, run.algorithm) == (library, transport, algorithm)
    if library == "none":
        assert run.range_s is None
    else:
        assert run.range_s[0] < run.time_s < run.range_s[1]


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_collective_runs_its_librarys_choice(library):
    cluster = (GPUS if library in ON_GPUS else SOCKETS) | {"library": library}
    for collective in COLLECTIVES:
        assert predict(cluster, collective).time_s == predict(cluster, collective, algorithm=library).time_s


def test_a_library_as_the_algorithm_brings_its_costs_unless_the_scenario_names_one():
    named, asked = predict(SOCKETS | {"library": "gloo"}), predict(SOCKETS, algorithm="gloo")
    assert (asked.library, asked.time_s) == ("gloo", named.time_s)
    assert predict(SOCKETS | {"library": "mpich"}, algorithm="gloo").library == "mpich"
    assert predict(SOCKETS, algorithm="nccl").library == "mpich"  # it cannot run there


def test_on_a_plain_cluster_a_library_only_chooses():
    call = {"size": 4, "algorithm": {"name": "openmpi", "algorithm": "recursive_doubling"}}
    assert predict(PLAIN, **call).time_s == predict(PLAIN, size=4, algorithm="recursive_doubling").time_s
    free = PLAIN | {"nodes": 1, "sync_overhead": "0 s"}
    assert predict(free, size=16, algorithm="nccl").time_s < 1e-8


@pytest.mark.parametrize(
    ("cluster", "asked", "chooses", "costs"),
    [
        (PLAIN, "nccl", "nccl", "none"),
        (PLAIN, "mpi", "mpich", "none"),
        (PLAIN | {"library": "none"}, "gloo", "ring", "none"),
        (H100, "gloo", "gloo", "gloo"),
        (H100, None, "nccl", "nccl"),
        (H100 | {"library": "nccl"}, "gloo", "nccl", "nccl"),
        ({"preset": "leonardo", "nodes": 4}, "mpi", "openmpi", "openmpi"),
        ({"preset": "leonardo", "nodes": 4}, "mpich", "mpich", "mpich"),
    ],
)
def test_a_programs_own_library(cluster, asked, chooses, costs):
    settings = point(cluster)
    spec = settings.tables.for_library(settings.call.spec(range(4)), asked)
    assert spec.algorithm.name == chooses
    assert settings.cluster.installed.running(spec.asks_for).stack().library == costs


@pytest.mark.parametrize("cluster", [SOCKETS, H100, H100 | {"library": "gloo"}])
@pytest.mark.parametrize(("collective", "size"), [("allreduce", 64), ("all_to_all", "4 MiB")])
def test_stating_the_figures_in_force_changes_nothing(cluster, collective, size):
    stated = {}
    for key, value in figures_in_force(build(point(cluster).cluster).settings).items():
        value = value[0] if isinstance(value, list) else value
        stated[key] = (
            f"{value * 1e9:.9f} ns" if key in DELAYS else value if key in FIGURES else f"{value:.3f} B/s"
        )
    times = [predict(each, collective, size=size).time_s for each in (cluster, cluster | stated)]
    assert times[0] == pytest.approx(times[1], rel=1e-9)


@pytest.mark.parametrize("cluster", [SOCKETS, H100])
@pytest.mark.parametrize("algorithm", [None, "ring"])
@pytest.mark.parametrize("size", [64, "16 MiB"])
def test_a_stated_cost_replaces_the_librarys(cluster, algorithm, size):
    call = {"size": size, "algorithm": algorithm}
    free, slow = (predict(cluster | {"call_overhead": each}, **call).time_s for each in ("0 s", "100 us"))
    assert slow - free == pytest.approx(100e-6)
    assert free < predict(cluster, **call).time_s < slow


@pytest.mark.parametrize("cluster", [SOCKETS, H100])
def test_with_no_delay_stated_above_zero_a_short_call_takes_next_to_none(cluster):
    none = dict.fromkeys(DELAYS, "0 s") | {"latency": "1 ns", "bandwidth": "400 Gbit/s"}
    for collective in ("allreduce", "all_to_all"):
        assert predict(cluster | none, collective, size=64).time_s < 0.5e-6


def test_a_users_algorithm_on_gpus_pays_about_what_nccls_does():
    node = H100 | {"nodes": 1, "ranks_per_node": 4}
    for size in ("1 KiB", "1 MiB", "1 GiB"):
        own, nccl = (predict(node, size=size, algorithm=name).time_s for name in ("ring", "nccl"))
        assert 0.7 < own / nccl < 1.3


def test_a_users_all_to_all_on_gpus_pays_for_its_peers_as_nccls_does():
    call = {"collective": "all_to_all", "size": "64 KiB"}
    own, nccl = (predict(H100 | {"nodes": 4}, algorithm=name, **call).time_s for name in ("direct", "nccl"))
    assert own > 0.8 * nccl


def test_a_transport_costs_an_ideal_cluster_only_where_it_is_named():
    two, tcp = {"nodes": 2, "bandwidth": "1 GB/s"}, TRANSPORTS["tcp"]
    assert predict(two, "broadcast", size="1 MB").time_s == pytest.approx(1e-6 + 1e-3 + 10e-6)
    named = predict(two | {"transport": "tcp"}, "broadcast", size="1 MB")
    assert named.time_s == pytest.approx(tcp.message_overhead + 1e-3 / tcp.network_share + tcp.latency)
    assert named.busiest_link["bytes"] == 10**6


def test_a_long_message_waits_for_its_handshake_and_a_shorter_one_for_a_share():
    def added(size):
        two = {"nodes": 2, "library": "mpich"}
        times = [
            predict(two | {"handshake": each}, "broadcast", size=size).time_s for each in ("8 us", "0 s")
        ]
        return times[0] - times[1]

    assert [added("4 KiB"), added("16 KiB"), added("1 MiB")] == pytest.approx([2e-6, 8e-6, 8e-6])


def test_over_tcp_one_core_cannot_fill_a_fast_nic():
    two = {"nodes": 2, "transport": "tcp", "bandwidth": "400 Gbit/s", "core_bandwidth": "2 GB/s"}
    assert predict(two, "broadcast", size="1 GB").time_s == pytest.approx(0.5, rel=1e-3)


def test_gloo_on_gpus_copies_at_the_rate_of_the_host():
    node = H100 | {"nodes": 1, "ranks_per_node": 2, "library": "gloo", "passes": 1}
    assert predict(node, "broadcast", size="6 GB").time_s == pytest.approx(6e9 / HOST_CORE, rel=0.02)


def test_a_gpu_all_to_all_pays_for_each_peer_beyond_the_eighth():
    def seconds(nodes):
        rack = {"preset": "gb200_nvl72", "nodes": nodes, "sync_overhead": "1 us"}
        return predict(rack, "all_to_all", size=16 * nodes).time_s

    assert seconds(8) - seconds(4) == pytest.approx(16 * NCCL["p2p", "ll"].peer * 1e-6, rel=0.02)


def test_the_other_makers_library_is_refused_and_nccl_as_the_algorithm_means_rccl():
    amd = {"preset": "mi300x", "nodes": 1}
    for cluster in (H100 | {"library": "rccl"}, amd | {"library": "nccl"}):
        with pytest.raises(emu.ScenarioError, match="does not run on these GPUs"):
            predict(cluster)
    assert predict(amd, algorithm="nccl").library == "rccl"


def test_a_slower_link_does_not_make_an_older_gpu():
    scenario = {"cluster": H100, "allreduce": {"size": ["1 KiB", "256 MiB"]}}
    usual, slow = (emu.predict(scenario, changes) for changes in ({}, {"gpu.link_bandwidth": "225 GB/s"}))
    assert slow[0].critical_path["overhead_s"] == pytest.approx(usual[0].critical_path["overhead_s"])
    assert slow[1].parameters["gpu"] == "hopper" and usual[1].time_s < slow[1].time_s < 2.01 * usual[1].time_s


@pytest.mark.parametrize("cluster", [SOCKETS, GPUS])
def test_real_ranks_pay_what_the_timer_says(cluster):
    tables = {"cluster": cluster | {"ranks_per_node": 2}, "allreduce": {"size": "64 KiB"}}
    (run,) = emu.run(tables | {"run": {"clock": "virtual", "iterations": 1}})
    (predicted,) = emu.predict(tables)
    assert run.correct and (run.time_s, run.range_s) == (predicted.time_s, predicted.range_s)


def test_a_predicted_training_has_a_range():
    (run,) = emu.predict({"cluster": H100, "train": {"model": "vgg16"}})
    assert (run.library, run.algorithm) == ("nccl", "nccl")
    assert run.range_s[0] < 0.85 * run.time_s and run.range_s[1] > 1.4 * run.time_s


def test_waiting_for_a_late_rank_does_not_widen_a_programs_range():
    job = Job(library="mpich", transport="infiniband", nodes=1, predicted_s=1.0)
    job.compute_s, job.waiting_s, job.communication_s = 0.5, 0.499, 0.001
    low, high = range_of_program(job, on_gpus=False)
    assert 0.999 < low < 1 < high < 1.003


def test_a_links_bytes_are_those_that_were_sent():
    run = predict(H100 | {"nodes": 1, "ranks_per_node": 2}, "broadcast", size="64 KiB")
    assert run.parameters["protocol"] == "ll" and run.busiest_link["bytes"] == 65536


def test_an_old_calibration_pays_nothing_on_top():
    old = predict(SOCKETS, tables={"calibration": CALIBRATED})
    assert (old.library, old.time_s) == ("none", predict(SOCKETS | {"library": "none"}).time_s)
    new = predict(SOCKETS | {"library": "mpich"}, tables={"calibration": CALIBRATED})
    assert new.time_s == predict(SOCKETS).time_s


def test_a_result_stores_only_what_was_stated():
    stored = Scenario.load({"cluster": SOCKETS | {"latency": "3 us"}}).filled()
    assert {*FIGURES, "core_bandwidth", "library", "transport"} & stored["cluster"].keys() == {"latency"}
    assert "algorithm" not in stored["allreduce"]
    assert emu.predict(stored)[0].time_s == predict(SOCKETS | {"latency": "3 us"}).time_s


def test_the_heading_names_the_software():
    assert "ideal" in build(point(PLAIN).cluster).heading()
    assert "nccl over infiniband" in build(point(H100).cluster).heading()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"library": "ncl"}, "Did you mean nccl"),
        ({"library": "open-mpi"}, "Did you mean openmpi"),
        ({"transport": "infinband"}, "Did you mean infiniband"),
        ({"library": "nccl"}, "no level called gpu"),
        ({"library": ["mpich", "gloo"]}, r"under \[sweep\]"),
        ({"network_share": 1.2}, "network_share"),
    ],
)
def test_bad_software_is_refused(keys, message):
    with pytest.raises(emu.ScenarioError, match=message):
        predict(SOCKETS | keys)
