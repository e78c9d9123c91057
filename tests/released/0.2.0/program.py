"""A user's program, written against 0.2.0. It uses the names that this release added to `emu`."""

import numpy as np
import pytest

import emu


def first_come(comm: emu.Comm):
    if comm.rank:
        comm.compute(1 / comm.rank)
        return comm.send([comm.rank], to=0)
    status = comm.probe()
    assert isinstance(status, emu.Status) and status.source == comm.size - 1
    return [int(comm.receive(emu.ANY)[0]) for _ in range(1, comm.size)]


def impatient(comm):
    if comm.rank == 1:
        comm.compute("1 s")
        comm.send([1], to=0)
    elif comm.rank == 0:
        handle = comm.receive(1, wait=False)
        with pytest.raises(emu.CallTimeoutError):
            handle.wait(timeout="1 ms")
        handle.wait()


tensors = [np.full(2, rank, np.float32) for rank in range(3)]
with emu.Cluster(nodes=3, clock="virtual", compute="none", all_gather={"algorithm": "bruck"}) as cluster:
    assert cluster.run(first_come)[0] == [2, 1]
    cluster.run(impatient)
    gathered = cluster.all_gather(tensors)
    assert gathered.algorithm == "bruck" and gathered.outputs[1].ravel().tolist() == [0, 0, 1, 1, 2, 2]
    assert cluster.reduce(tensors, root=2).outputs[0] is None
    assert cluster.barrier().time_s > 0

results = emu.tune({"cluster": {"nodes": 4}, "allreduce": {"size": "4 KiB"}})
assert results[0].rivals and results.records()[0]["time_s"] == results[0].time_s
results.write("tuned.md")
