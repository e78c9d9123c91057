"""Logs that the timer made for a machine with one defect, with the scatter of a real benchmark."""

import json
import shlex

import numpy as np
import pytest

import emu

SIZES = [256, 2**16, 2**24, 2**25, 2**26]
GPUS = {"preset": "dgx_h100"}
CPUS = {"preset": "isambard"}
SHAPES = {"dgx_h100": [(1, 4), (2, 1), (2, 4), (4, 4)], "isambard": [(1, 4), (2, 1), (4, 4)]}
SLOW_NODE = {"kind": "slow", "node": 0, "what": "link", "factor": 8}
PLANTED = {
    "NICs are down": (GPUS, {"nics": 2}),
    "The NICs are slow": (GPUS, {"bandwidth": "100 Gbit/s"}),
    "fallen back to TCP": (GPUS, {"transport": "tcp", "bandwidth": "25 Gbit/s"}),
    "NVLink is not in use": (GPUS, {"gpu.link_bandwidth": "28 GB/s", "gpu.switch_reduces": False}),
    "narrow PCIe slot": (GPUS, {"nic_slots": [{"nics": [0], "link_bandwidth": "100 Gbit/s"}]}),
    "oversubscribed": (GPUS, {"fabric": {"name": "fat_tree", "nodes_per_switch": 2, "oversubscription": 8}}),
    "One of the nodes is slow": (GPUS, {"faults": [SLOW_NODE]}),
    "its cores are": (CPUS, {"faults": [SLOW_NODE | {"what": "compute"}]}),
}


def log_of(
    path, cluster, changes=None, shapes=None, collective="allreduce", sizes=SIZES, spoil=lambda size: 1
):
    random, lines = np.random.default_rng(0), ["collective,nodes,ranks_per_node,bytes,time_us"]
    for nodes, each in shapes or SHAPES[cluster["preset"]]:
        tables = {"cluster": cluster | {"nodes": nodes, "ranks_per_node": each}, collective: {"size": sizes}}
        for run in emu.predict(tables, {"run.iterations": 1} | (changes or {}), workers=1):
            time = 1e6 * run.time_s * spoil(run.size_bytes) * (1 + 0.03 * random.standard_normal())
            lines.append(f"{collective},{nodes},{each},{run.size_bytes},{time:.3f}")
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.csv"


@pytest.mark.parametrize("defect", PLANTED)
def test_a_planted_defect_is_among_the_first_three_causes(log, defect):
    cluster, changes = PLANTED[defect]
    found = emu.diagnose({"cluster": cluster}, log_of(log, cluster, changes))
    assert found.exit_status == 1 and any(defect in cause["text"] for cause in found.causes[:3])
    last = found[-1]
    shape = {"nodes": last.nodes, "ranks_per_node": last.ranks // last.nodes, "size": last.size_bytes}
    (run,) = emu.predict({"cluster": cluster}, shape | found.causes[0]["set"])
    assert run.time_s == pytest.approx(last.measured_s, rel=0.2)


def test_a_switch_that_does_not_reduce_is_found_even_inside_the_range(log):
    log_of(log, GPUS, {"gpu.switch_reduces": False}, [(1, 8)], sizes=[4**power for power in range(5, 17)])
    assert "NVLS is not in use" in emu.diagnose({"cluster": GPUS}, log).causes[0]["text"]


def test_a_bad_binding_is_found(log):
    cluster = {"preset": "archer2", "binding": "spread"}  # packed, 16 ranks share one of the eight memories
    log_of(log, cluster, {"binding": "packed"}, [(1, 16)], sizes=[256, 2**23, 2**24, 2**25])
    causes = emu.diagnose({"cluster": cluster}, log).causes
    assert {"cluster.binding": "packed"} in [cause["set"] for cause in causes[:3]]


@pytest.mark.parametrize(("cluster", "shapes"), [(GPUS, None), (CPUS, None), ({"nodes": 2}, [(4, 2)])])
def test_a_sound_machine_has_no_causes(log, cluster, shapes):
    found = emu.diagnose({"cluster": cluster}, log_of(log, cluster, shapes=shapes))
    assert (found.exit_status, found.causes) == (0, [])
    assert [run.time_s for run in found] == pytest.approx([run.measured_s for run in found], rel=0.15)


def test_causes_that_one_sweep_cannot_tell_apart_name_the_runs_that_would(log):
    found = emu.diagnose(
        {"cluster": GPUS}, log_of(log, GPUS, {"nics": 2}, [(2, 8)], "all_gather", [2**28, 2**29, 2**30])
    )
    assert any("explain it alike" in finding for finding in found.findings)
    assert all("If so, " in cause["text"] for cause in found.causes)


def test_one_stray_size_passes_and_a_cliff_is_named(log):
    sizes = [2**power for power in range(10, 22)]
    log_of(log, CPUS, shapes=[(2, 4)], sizes=sizes, spoil=lambda size: 5 if size == 2**14 else 1)
    assert emu.diagnose({"cluster": CPUS}, log).exit_status == 0
    log_of(log, CPUS, shapes=[(2, 4)], sizes=sizes, spoil=lambda size: 9 if 2**14 <= size <= 2**16 else 1)
    found = emu.diagnose({"cluster": CPUS}, log)
    assert [run.size_bytes for run in found if run.status == "unmet"] == [2**14, 2**15, 2**16]
    assert "falls short from 16 KiB to 64 KiB" in found.findings[0]
    assert "cliff between 8 KiB and 16 KiB" in found.findings[1]


def test_silent_rows_ran_the_scenarios_algorithm(log):
    log_of(log, CPUS, {"algorithm": "ring"}, [(8, 1)], sizes=[64, 256, 1024])
    assert emu.diagnose({"cluster": CPUS}, log).exit_status == 1
    assert emu.diagnose({"cluster": CPUS, "allreduce": {"algorithm": "ring"}}, log).exit_status == 0
    assert emu.diagnose({"cluster": CPUS}, log, assume_algorithm="ring").exit_status == 0


def test_a_log_of_messages_shows_a_slow_nic(log):
    rows = [f"{2**power},{min(2**power / 0.4, 2400):.1f}" for power in range(23)]
    log.write_text("\n".join(["bytes,bandwidth_MBps", *rows]))
    found = emu.diagnose({"cluster": CPUS}, log)
    assert found.exit_status == 1 and "The NICs are slow" in found.causes[0]["text"]


def test_the_command_prints_settings_that_work_and_writes_reports(log, cli, tmp_path):
    (scenario := tmp_path / "h100.toml").write_text('[cluster]\npreset = "dgx_h100"\nnodes = 2\n')
    log_of(log, GPUS, {"nics": 2}, [(2, 8)])
    done = cli(
        "diagnose", scenario, log, "--json", "--plot", tmp_path / "a.svg", "--html", tmp_path / "a.html"
    )
    stored = json.loads(done.out)
    assert done.status == 1 and {"text", "set"} <= stored["causes"][0].keys()
    assert "most to expect" in (tmp_path / "a.html").read_text() and (tmp_path / "a.svg").exists()
    (tmp_path / "a.json").write_text(done.out)
    paragraphs = cli("report", tmp_path / "a.json").out.split("\n\n")[-len(stored["causes"]) :]
    for paragraph, cause in zip(paragraphs, stored["causes"], strict=True):
        settings = shlex.split(paragraph[paragraph.index("--set") :])
        run = json.loads(cli("predict", scenario, *settings, "--json").out)["runs"][0]
        assert run["time_s"] == emu.predict(scenario, cause["set"])[0].time_s
    assert cli("diagnose", scenario, log, "--csv", log).status == 2


@pytest.mark.parametrize(
    ("cluster", "row", "message"),
    [
        (GPUS, "allreduce,2,16,auto", "log.csv has 2 × 16 ranks.*room for 8"),
        ({"levels": [{"name": "gpu", "count": 4}]}, "allreduce,2,8,auto", "has only 4 GPUs"),
        (CPUS, "allreduce,2,8,sparbit", "no row that can be timed.*sparbit"),
    ],
)
def test_a_log_that_cannot_be_of_this_machine_is_refused(log, cluster, row, message):
    log.write_text(f"collective,nodes,ranks_per_node,algorithm,bytes,time_us\n{row},1024,50\n")
    with pytest.raises(emu.ScenarioError, match=message):
        emu.diagnose({"cluster": cluster}, log)
