"""The mistakes of torch programs. Each error costs new ranks, so there is one of each kind."""

import pytest

import emu

torch = pytest.importorskip("torch")
dist = torch.distributed


@pytest.fixture(scope="module")
def cluster():
    with emu.Cluster(3, ranks_per_node=1, compute="none", grace="0.2 s") as cluster:
        yield cluster


def overwritten(comm, sound):
    dist.init_process_group("gloo")
    table = torch.ones(2, 8)
    work = dist.all_reduce(table[0], async_op=True)
    table[int(sound)] /= 3
    work.wait()


def tags(comm, sound):
    dist.init_process_group("nccl")
    if comm.rank < 2:
        call, order = (dist.irecv, (1, 2) if sound else (2, 1)) if comm.rank else (dist.isend, (1, 2))
        for work in [call(torch.ones(1), 1 - comm.rank, tag=tag) for tag in order]:
            work.wait()


def own_group(comm, sound):
    dist.init_process_group("gloo")
    for members in [[0], [1, 2]] if sound else [[1, 2] if comm.rank else [0]]:
        dist.new_group(members)


ERRORS = {
    overwritten: "wrote to a buffer of its allreduce at test_torch.py",
    tags: "rank 1 asks for tag 2 at test_torch.py",
    own_group: "to new_group at test_torch.py",
}


def test_sound_twins_are_quiet(cluster):
    for function in ERRORS:
        cluster.run(function, True)
        assert cluster.last_job.warnings == []


def test_nccl_runs_a_group_s_calls_in_order_and_a_batch_together(cluster):
    def program(comm):
        dist.init_process_group("nccl")
        twice, other, came = torch.ones(1), torch.ones(1), torch.zeros(1)
        [dist.all_reduce(each, async_op=True) for each in (twice, twice, other, came)][-1].wait()
        peers = [(dist.irecv, came, (comm.rank + 1) % 3), (dist.isend, twice, (comm.rank - 1) % 3)]
        for work in dist.batch_isend_irecv([dist.P2POp(*each) for each in peers]):
            work.wait()
        return other.item(), came.item()

    assert cluster.run(program) == [(3, 9)] * 3


@pytest.mark.parametrize("function", ERRORS)
def test_mistakes_are_errors(cluster, function):
    with pytest.raises(emu.EmuError, match=ERRORS[function]):
        cluster.run(function, False)
