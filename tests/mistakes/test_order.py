"""Deadlocks that buffering hides, and programs that only look like them."""

import numpy as np
import pytest

import emu
from emu.mistakes.terms import Tag


@pytest.fixture(scope="module")
def three():
    with emu.Cluster(3, ranks_per_node=1, compute="none", grace="0.2 s") as cluster:
        yield cluster


def group(comm, library, name=""):
    return comm.subgroup(range(comm.size), library=library, name=name)


def ring(comm, library, rounds=1):
    world = group(comm, library)
    for _ in range(rounds):
        world.send([1], (comm.rank + 1) % 3)
        world.receive((comm.rank - 1) % 3)


def in_turn(comm):
    world = group(comm, "gloo")
    for _ in range(100):
        if comm.rank:
            world.receive(comm.rank - 1)
        world.send([1], (comm.rank + 1) % 3)
        if not comm.rank:
            comm.compute(1)
            world.receive(2)
        world.broadcast([1], 2)


def either_order(comm):
    """Where rank 0's first send waited, rank 1 would take that message first, and all would go on."""
    world = group(comm, "gloo")
    if comm.rank == 0:
        world.send([0], 1)
        world.send([0], 2)
    elif comm.rank == 2:
        world.receive(0)
        world.send([2], 1)
    return [world.receive(emu.ANY)[0] for _ in range(2)] if comm.rank == 1 else None


def polls_its_send(comm):
    world = group(comm, "gloo")
    sending = world.send([1], (comm.rank + 1) % 3, wait=False)
    comm.compute(1)
    assert sending.test()
    sending.wait()
    world.receive((comm.rank - 1) % 3)


def receives_first(comm, is_batched):
    world = group(comm, "nccl").stating(Tag(0, is_batched))
    if comm.rank < 2:
        for handle in world.receive(1 - comm.rank, wait=False), world.send([1], 1 - comm.rank, wait=False):
            handle.wait()


def two_groups(comm, library):
    groups = [group(comm, library, name) for name in "ab"]
    for handle in [each.barrier(wait=False) for each in groups[:: -1 if comm.rank else 1]]:
        handle.wait()


def test_sound_programs_are_quiet(three):
    sound = [(ring, None), (in_turn,), (polls_its_send,), (receives_first, True), (two_groups, "gloo")]
    for function, *arguments in sound:
        three.run(function, *arguments)
        assert three.last_job.warnings == []


def test_a_wildcard_that_would_take_another_message_is_no_deadlock():
    with emu.Cluster(2, ranks_per_node=[1, 2], compute="none", race_window="1 s", seed=1) as cluster:
        assert cluster.run(either_order)[1] == [2, 0] and cluster.last_job.warnings == []


def test_what_only_buffering_saves_gets_one_warning(three):
    three.run(ring, "mpich", 200)
    (warning,) = three.last_job.warnings
    assert warning.count("test_order.py:") == 6 and "not buffered" in warning


@pytest.mark.parametrize(
    ("function", "argument", "text"),
    [
        (ring, "gloo", "on Gloo"),
        (receives_first, False, "batch_isend_irecv"),
        (two_groups, "nccl", "one order"),
    ],
)
def test_what_hangs_on_the_library_is_an_error(three, function, argument, text):
    with pytest.raises(emu.DeadlockError, match=text):
        three.run(function, argument)


def test_a_strict_run_buffers_nothing_and_gives_ranks_their_own_hashes(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)

    def hashes(comm):
        return comm.all_gather(np.int64(hash("loss"))).tolist()

    with emu.Cluster(2, ranks_per_node=[2, 1], strict=True, grace="0.2 s") as cluster:
        first = cluster.run(hashes)[0]
        with pytest.raises(emu.DeadlockError, match="not buffered"):
            cluster.run(ring, None)
        assert len(set(first)) == 3 and cluster.run(hashes)[0] == first  # in new processes
    with emu.Cluster(1, ranks_per_node=1, seed=1) as cluster:
        assert cluster.run(hashes)[0][0] not in first
