"""A user's program, written against the first release. It uses every name that `emu` exported then."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

import emu

FOUR = {"nodes": 2, "ranks_per_node": 2}
VIRTUAL = {"clock": "virtual", "iterations": 1}


def two_level(world: emu.Group, data: emu.View, *, radix=2):
    emu.reduce(world.node, data, radix=radix)
    if world.node.rank == 0:
        blocks = data.split(world.across_nodes.size)
        assert isinstance(blocks, emu.Blocks) and isinstance(blocks[0], emu.View)
        emu.reduce_scatter(world.across_nodes, blocks)
        emu.all_gather(world.across_nodes, blocks)
    emu.broadcast(world.node, data, radix=radix)


def through_the_root(group, data):
    emu.reduce(group, data)
    emu.broadcast(group, data)


def folded(world, data):
    emu.fold(world, data, through_the_root)


def forgetful(world, data):
    emu.reduce(world, data)


def algorithms():
    proved = emu.check({"cluster": {"nodes": 3}, "allreduce": {"algorithm": [two_level, folded, forgetful]}})
    assert isinstance(proved, emu.Results) and isinstance(proved, list) and proved.exit_status == 1
    assert [run.correct for run in proved] == [True, True, False]
    failed = proved[2]
    assert failed.error["kind"] == failed["error"]["kind"] == emu.CheckError.kind
    assert failed.error == {
        "kind": "wrong_algorithm",
        "rank": failed.error["rank"],
        "message": failed.error["message"],
    }


def scenarios():
    scenario = {
        "cluster": FOUR,
        "allreduce": {"size": "4 KiB"},
        "run": VIRTUAL,
        "expect": {"max_time": "1 s"},
    }
    (predicted,), ran = (
        emu.predict(scenario, {"algorithm": "ring"}, workers=1),
        emu.run(scenario, clock="virtual"),
    )
    assert isinstance(predicted, emu.Result) and predicted["time_s"] == ran.runs[0].time_s
    assert json.loads(ran.to_json()) == ran.as_dict() and ran.as_dict()["runs"] == [ran[0].as_dict()]
    assert ran[0].expectations == [
        {"key": "max_time", "expected": 1.0, "actual": ran[0].time_s, "status": "met"}
    ]
    assert predicted.busiest_link["name"] == "node 0 out" and predicted.links["busiest"][0][:2] == [
        "node 0",
        "switch",
    ]
    assert sum(predicted.critical_path.values()) == predicted.predicted_s
    assert predicted.precision["wire"]["name"] == "float32" and ran.scenario["cluster"]["nodes"] == 2
    emu.assert_correct(ran, max_time="1 s", max_relative_error=1e-6)
    with pytest.raises(AssertionError):
        emu.assert_correct(ran, max_time="1 ns")
    (trained,) = emu.train({"cluster": {"nodes": 2}, "train": {"hidden": [8], "epochs": 1}, "run": VIRTUAL})
    assert trained.curve[-1]["accuracy"] == trained.accuracy and trained.weights[0].shape == (65, 8)
    assert trained.per_rank[1]["rank"] == 1 and trained.layers[0]["name"] == "dense1"
    with pytest.raises(emu.ScenarioError):
        emu.predict({"cluster": {"nodez": 2}})
    with pytest.raises(emu.CapacityError):
        emu.run({"cluster": {"nodes": 64}, "allreduce": {"size": "512 GiB"}})


def every_call(comm: emu.Comm):
    mine, size = np.full(4, comm.rank, np.float32), comm.size
    handle = comm.allreduce(mine, op="max", wait=False)
    assert isinstance(comm, emu.Comm) and isinstance(handle, emu.Handle) and (handle.wait() == 3).all()
    comm.compute("1 ms")
    comm.barrier()
    assert comm.now() > 1e-3 and (comm.broadcast(mine, root=2) == 2).all()
    assert (
        comm.all_gather(mine).sum() == 24
        and comm.reduce_scatter(mine).sum() == comm.all_to_all(mine).sum() == 6
    )
    reduced, gathered = comm.reduce(mine, root=1), comm.gather(mine, root=1)
    assert comm.rank != 1 or reduced.sum() == gathered.sum() == 24
    assert comm.scatter(np.arange(4), root=0).sum() == comm.rank
    sent = comm.send(mine, (comm.rank + 1) % size, tag=7, wait=False)
    left = comm.receive((comm.rank - 1) % size, tag=7)
    sent.wait()
    pair = comm.subgroup([0, 1])
    return float(left[0]), pair and pair.size


def clusters(folder):
    script = folder / "script.py"
    script.write_text("import emu, numpy\nprint(emu.world().allreduce(numpy.ones(1))[0])\n")
    with emu.Cluster(compute="none", **FOUR, **VIRTUAL) as cluster:
        result = cluster.allreduce(
            [np.full((2, 3), rank, np.float32) for rank in range(4)], algorithm=two_level
        )
        assert result.correct and (result.outputs[3] == 6).all() and (cluster.nodes, cluster.ranks) == (2, 4)
        assert cluster.run(every_call) == [(3, 2), (0, 2), (1, None), (2, None)]
        job = cluster.exec(script)
        assert isinstance(job, emu.Job) and job is cluster.last_job and job["ranks"] is job.ranks
        assert [(rank.stdout, rank.exit_code) for rank in job.ranks] == [("4.0\n", 0)] * 4
        assert job.as_dict()["ranks"] == 4 and job.as_dict()["per_rank"][3]["node"] == 1
        with pytest.raises(emu.MismatchError):
            cluster.run(lambda comm: comm.allreduce(np.ones(1 + comm.rank)))
        with pytest.raises(emu.DeadlockError):
            cluster.run(lambda comm: comm.receive((comm.rank + 1) % 4))
        with pytest.raises(emu.RankFailedError) as caught:
            cluster.run(lambda comm: 1 / (comm.rank - 2))
        assert caught.value.rank == cluster.last_job.error["rank"] == 2
    assert issubclass(emu.RankTimeoutError, emu.RankFailedError) and issubclass(emu.CheckError, emu.EmuError)


def calibration(folder):
    rows = [(256, 63.1), (16384, 81.4), (1048576, 1390), (67108864, 85200)]
    lines = [
        "nodes,ranks_per_node,algorithm,dtype,bytes,time_us",
        *(f"4,1,ring,float32,{a},{b}" for a, b in rows),
    ]
    (folder / "measured.csv").write_text("\n".join(lines))
    fitted = emu.calibrate(folder / "measured.csv", table=False)
    fitted.write(folder / "fitted.toml")
    (run,) = emu.predict(folder / "fitted.toml", {"allreduce.size": "64 MiB"})
    assert fitted.scenario["cluster"]["nodes"] == 4 and run.time_s == pytest.approx(0.0852, rel=0.1)


if __name__ == "__main__":
    assert emu.__version__
    algorithms()
    scenarios()
    with tempfile.TemporaryDirectory() as name:
        clusters(Path(name))
        calibration(Path(name))
