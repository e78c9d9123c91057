"""However a run ends, it names the cause and leaves nothing behind."""

import json
import os
import resource
import signal
from pathlib import Path

import pytest

import emu
from emu.runtime.parent import capacity
from tests.support import SCENARIOS, Traced, command, eventually, runs_of, write

SLOW = """
[cluster]
nodes = 2
ranks_per_node = 2
[allreduce]
size = [64, "1 MiB"]
[run]
dilation = 1
iterations = 1
timeout = "2 s"
[[cases]]
"cluster.bandwidth" = "50 kB/s"
"""


def slow_run(tmp_path, *more):
    """A run whose first point is over at once, and whose second would take half a minute."""
    run = Traced(tmp_path, "run", write(tmp_path, SLOW), "--json", "--resume", "kept", *more)
    ranks = run.ranks(4)
    eventually(lambda: (tmp_path / "kept").read_text().count("\n") == 2)
    return run, ranks


def test_two_runs_at_once(tmp_path):
    both = [Traced(tmp_path, "run", SCENARIOS / "starter.toml", "--json", "--clock", "virtual") for _ in "ab"]
    first, second = (json.loads(run.finish()[0])["runs"][0] for run in both)
    assert first["correct"] and second["correct"] and first["time_s"] == second["time_s"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_finished_points(tmp_path, number):
    run, _ = slow_run(tmp_path, "--csv", "rows.csv")
    run.process.send_signal(number)
    stored = json.loads(run.finish()[0])
    assert run.process.returncode == 130 and stored["interrupted"]
    assert [row["size_bytes"] for row in stored["runs"]] == [64]
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 2


def test_nothing_outlives_a_killed_parent(tmp_path):
    run, ranks = slow_run(tmp_path)
    ranks[0].suspend()  # it cannot notice by itself
    run.process.kill()
    assert run.finish()[0] == ""


def test_a_killed_rank_is_named(tmp_path):
    run, ranks = slow_run(tmp_path)
    ranks[3].kill()
    output, errors = run.finish()
    assert run.process.returncode == 3 and "rank 3 (node 1) was killed by SIGKILL" in errors
    assert [row["status"] for row in json.loads(output)["runs"]] == ["ok", "failed"]


def test_a_stopped_rank_is_named_at_the_timeout(tmp_path):
    text = "[cluster]\nnodes = 3\n[run]\nclock = 'virtual'\niterations = 100000\ntimeout = '1 s'"
    run = Traced(tmp_path, "run", write(tmp_path, text))
    ranks = run.ranks(3)
    eventually(lambda: sum(ranks[1].cpu_times()[:2]) > 0.1)
    ranks[1].suspend()
    assert "rank 1 (node 1) is stopped" in run.finish()[1] and run.process.returncode == 3


def test_a_failed_point_keeps_its_row_and_the_others_go_on():
    cases = [{"faults": [{"kind": "kill", "rank": 1, "at": "100 us"}]}, {}]
    failed, fine = emu.run({"cluster": {"nodes": 2}, "run": {"clock": "virtual"}, "cases": cases})
    assert (failed.exit_status, failed.error["rank"], failed.time_s) == (3, 1, None)
    assert fine.correct


def test_what_cannot_fit_is_refused_with_the_cure(monkeypatch):
    with pytest.raises(emu.CapacityError, match=r"needs .* TiB of memory, and .* available.*emu predict"):
        emu.run({"cluster": {"nodes": 64}, "allreduce": {"size": "64 GiB"}})
    monkeypatch.setattr(capacity, "free_space", lambda: 32 * 2**20)
    with pytest.raises(emu.CapacityError, match=r"64 MiB of shared memory.*32 MiB free.*--shm-size=80m"):
        emu.run({"cluster": {"nodes": 4}, "allreduce": {"size": "16 MiB"}})


def test_the_first_scenarios_fit_a_small_container(monkeypatch):
    asked, check = [], capacity.check_memory
    monkeypatch.setattr(
        "emu.runtime.parent.placement.check_memory", lambda *sizes: asked.append(sizes) or check(*sizes)
    )
    for name in ("quickstart", "starter"):
        assert all(run.correct for run in emu.run(SCENARIOS / f"{name}.toml", {"run.clock": "virtual"}))
    assert 4 * 2**20 <= max(shared for shared, _ in asked) < 24e6


def test_descriptors():
    def few():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    quickstart = ("run", SCENARIOS / "quickstart.toml", "--clock", "virtual", "--json")
    assert all(run["correct"] for run in runs_of(command(*quickstart, preexec_fn=few)))
    refused = command(*quickstart, "--set", "cluster.nodes=100", preexec_fn=few)
    assert refused.returncode == 2 and "limit is 256" in refused.stderr and "ulimit -n" in refused.stderr


def test_the_segment_that_an_openmp_runtime_made_for_a_rank_is_removed():
    def register(comm):
        path = Path(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}")
        path.write_bytes(b"as LLVM's OpenMP does")
        return path

    with emu.Cluster(nodes=2) as cluster:
        paths = cluster.run(register)
        assert all(path.exists() for path in paths)
    assert not any(path.exists() for path in paths)
