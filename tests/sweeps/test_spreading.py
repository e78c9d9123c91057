import pytest

import emu
from emu.sweeps.points import Worker
from tests.support import Traced, command, eventually, runs_of, write

SWEEP = "[cluster]\nnodes = 2\n[run]\nclock = 'virtual'\n[sweep]\n'cluster.nodes' = [2, 3, 4]\n"


def figures(runs):
    return [(run["nodes"], run["time_s"], run["correct"], run["relative_error"]) for run in runs]


@pytest.mark.parametrize("function", [emu.predict, emu.run])
def test_other_processes_give_the_same_rows(tmp_path, function, monkeypatch):
    path = write(tmp_path, SWEEP)
    here = function(path, workers=1)
    monkeypatch.delattr(Worker, "work")  # so this process cannot have done it
    assert figures(function(path, workers=2)) == figures(here)


def test_a_real_dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    path = write(tmp_path, SWEEP)
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as dask:
        done = command("run", path, "--json", "--dask", dask.scheduler_address)
        assert dask.scheduler.n_tasks == 3
        measured = command("run", path, "--clock", "wall", "--dask", dask.scheduler_address)
    assert figures(runs_of(done)) == figures(emu.run(path))
    assert measured.returncode == 2 and "--clock virtual" in measured.stderr


def test_a_stopped_sweep_resumes(tmp_path, monkeypatch):
    path, kept, worked, work = write(tmp_path, SWEEP), tmp_path / "kept", [], Worker.work
    whole = emu.predict(path, resume=kept)
    kept.write_text(kept.read_text()[:-20])  # as if killed while it wrote the last point
    monkeypatch.setattr(Worker, "work", lambda self, point: worked.append(point) or work(self, point))
    assert emu.predict(path, resume=kept).as_dict() == whole.as_dict()
    assert [point.machine.layout.nodes for point in worked] == [4]
    emu.predict(path, {"cluster.latency": "1 ms"}, resume=kept)  # other settings are other points
    assert len(worked) == 4
    with pytest.raises(emu.ScenarioError, match="not a file that --resume wrote"):
        emu.predict({"cluster": {"nodes": 2}}, resume=path)
    assert path.read_text() == SWEEP


def test_workers_do_not_outlive_a_killed_parent(tmp_path):
    path = write(tmp_path, SWEEP)
    run = Traced(tmp_path, "run", path, "--workers", "2", "--set", "run.iterations=100000")
    eventually(lambda: len(run.processes()) >= 10)
    run.process.kill()
    assert run.finish()[0] == ""
