"""Scripts that start their own ranks, and scripts that a real library would not run."""

import json

import pytest

import emu
from tests.support import write

pytest.importorskip("torch")

SPAWNING = """
import json, os, sys, tempfile
import torch, torch.distributed as dist, torch.multiprocessing as mp

def total(rank, size):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=size)
    dist.all_reduce(value := torch.tensor([rank + 1.0]))
    return value.item()

def to_files(rank, size, folder):
    open(f"{folder}/{rank}", "w").write(str(total(rank, size)))

def to_shared(rank, size, tensor, queue):
    tensor[rank] = total(rank, size)
    queue.put(os.environ["SET_LATER"])

def by_node(local_rank):
    print(local_rank, total(int(os.environ["RANK"]), 3))

if __name__ == "__main__":
    if sys.argv[1] == "by node":
        sys.exit(mp.spawn(by_node, nprocs=int(os.environ["LOCAL_WORLD_SIZE"])))
    try:
        mp.spawn(total, (4,), nprocs=4)
    except RuntimeError as error:
        assert "starts 4 processes that call init_process_group, and the cluster has 3" in str(error)
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(to_files, (3, folder), nprocs=3)
        seen = [open(f"{folder}/{rank}").read() for rank in range(3)]
    os.environ["SET_LATER"] = "yes"
    tensor, queue = torch.zeros(3).share_memory_(), mp.get_context("spawn").SimpleQueue()
    processes = [mp.Process(target=to_shared, args=(rank, 3, tensor, queue)) for rank in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    print(json.dumps([seen, tensor.tolist(), [queue.get() for _ in processes]]))
"""


def test_a_script_that_starts_its_own_ranks_is_one_world_on_the_cluster(emu_cluster, tmp_path):
    cluster, script = emu_cluster(2, ranks_per_node=[2, 1]), write(tmp_path, SPAWNING, "spawning.py")
    job = cluster.exec(script, ["all"])
    assert json.loads(job.ranks[0].stdout) == [["6.0"] * 3, [6] * 3, ["yes"] * 3]
    assert [rank.stdout for rank in job.ranks[1:]] == ["", ""]  # only the parent goes on with the script
    assert job.network_bytes > 0
    assert [rank.stdout for rank in cluster.exec(script, ["by node"]).ranks] == [
        "0 6.0\n",
        "1 6.0\n",
        "0 6.0\n",
    ]


STRAY = """
import sys, torch.distributed as dist, torch.multiprocessing as mp

class Worker(mp.get_context(sys.argv[1]).Process):
    def run(self):
        dist.init_process_group("gloo", rank=0, world_size=1)

if __name__ == "__main__":
    (worker := Worker()).start()
    worker.join()
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_cannot_make_a_world_of_its_own_unnoticed(emu_cluster, tmp_path, method):
    job = emu_cluster(1).exec(write(tmp_path, STRAY, "stray.py"), [method], check=False)
    assert isinstance(job.exception, emu.RankFailedError)
    assert job.ranks[0].stderr.rstrip().endswith("call the function directly with RANK and WORLD_SIZE.")


FAULTY = """import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
peer, table = 1 - dist.get_rank(), torch.ones(2, 2)
for attempt in (
    lambda: dist.all_reduce(torch.ones(1, dtype=torch.int64), dist.ReduceOp.AVG),
    lambda: [work.wait() for work in (dist.isend(table.t(), peer), dist.irecv(table, peer))],
    lambda: dist.all_reduce(table[:, 0]),
    lambda: dist.broadcast(torch.ones(1, dtype=torch.int16), 0),
    lambda: dist.all_gather_single(torch.ones(2, 2, 2), table),
    lambda: (dist.send(table, peer), dist.recv(table, peer)),
):
    try:
        attempt()
    except (RuntimeError, ValueError) as error:
        print(repr(str(error)))
"""
FAULTS = ["average integers", "not contiguous", "wrong values", "int16", "first axis"]


def test_what_gloo_refuses_raises(emu_cluster, tmp_path):
    job = emu_cluster(2).exec(write(tmp_path, FAULTY, "faulty.py"), check=False)
    for fault, text in zip(FAULTS, job.ranks[0].stdout.splitlines()[: len(FAULTS)], strict=True):
        assert fault in text
    assert isinstance(job.exception, emu.DeadlockError) and "faulty.py:10" in str(job.exception)


def test_a_strict_run_refuses_to_bypass_the_cluster(emu_cluster, tmp_path):
    text = "import torch.distributed as dist\ndist.rpc.init_rpc('alone', rank=0, world_size=1)"
    job = emu_cluster(1, strict=True).exec(write(tmp_path, text, "rpc.py"), check=False)
    assert "would bypass the emulated cluster" in str(job.exception)


RESUMING = """
import os, sys, emu, torch, torch.distributed as dist
dist.init_process_group("gloo")
first, weight = torch.load(sys.argv[1]) if os.path.exists(sys.argv[1]) else (0, torch.zeros(1))
for step in range(first, 5):
    emu.world().compute("1 s")
    dist.all_reduce(gradient := torch.tensor([step + 1.0]))
    weight += gradient
    if dist.get_rank() == 0 and step % 2:
        torch.save((step + 1, weight), sys.argv[1])
print(os.environ["TORCHELASTIC_RESTART_COUNT"], first, weight.item())
"""


def test_a_script_goes_on_from_its_checkpoint_after_a_kill(emu_cluster, tmp_path):
    cluster = emu_cluster(2, faults=[{"kind": "kill", "rank": 1, "at": "3.5 s"}], max_restarts=1)
    job = cluster.exec(write(tmp_path, RESUMING, "resuming.py"), [tmp_path / "checkpoint.pt"])
    assert [rank.stdout for rank in job.ranks] == ["1 2 30.0\n"] * 2
    assert job.restarts == 1 and job.time_s == pytest.approx(3.5 + 3, abs=0.01)
