"""Receives from any source, probes, polls, timeouts and the rest of what an MPI program needs of `comm`."""

import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu

EXACT = {"clock": "virtual", "compute": "none"}
TRIP = 1e-6 + 8 / 1.25e9 + 10e-6  # of eight bytes between nodes: overhead, bytes and latency


@pytest.fixture(scope="module")
def three():
    with emu.Cluster(nodes=3, **EXACT) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def four():
    with emu.Cluster(nodes=2, ranks_per_node=2, **EXACT) as cluster:
        yield cluster


def sources(comm, delays, naps=(0, 0, 0)):
    time.sleep(naps[comm.rank])
    if comm.rank:
        comm.compute(delays[comm.rank - 1])
        return comm.send([comm.rank], 0)
    return [(int(comm.receive(emu.ANY)[0]), comm.now()) for _ in delays]


def test_any_source_goes_by_emulated_time_and_not_by_the_host(three):
    late_on_the_host = three.run(sources, [2e-3, 1e-3], (0, 0, 0.05))[0]
    assert late_on_the_host == [(2, pytest.approx(1e-3 + TRIP)), (1, pytest.approx(2e-3 + TRIP))]
    assert [source for source, _ in three.run(sources, [0, 0], (0, 0.05, 0))[0]] == [1, 2]


def test_a_seed_varies_near_ties_only():
    firsts = {}
    for seed in (0, 5):
        with emu.Cluster(nodes=3, race_window="5 us", seed=seed, **EXACT) as cluster:
            firsts[seed] = [cluster.run(sources, delays)[0][0][0] for delays in ([0, 0], [20e-6, 0])]
    assert {near for near, _ in firsts.values()} == {1, 2} and {far for _, far in firsts.values()} == {2}


def test_probes_and_polls(three):
    def look(comm):
        if comm.rank == 1:
            comm.compute(0.5)
            comm.send(np.zeros((1, 2), np.float32), 0, tag=7)
        if comm.rank:
            return None
        early, cost, polls = comm.probe(wait=False), comm.now(), 1
        while not (status := comm.probe(wait=False)):
            polls += 1
        return early, cost, status, polls, comm.now(), comm.receive(status.source, status.tag).shape

    early, cost, status, polls, found, shape = three.run(look)[0]
    assert (early, cost, found) == (None, pytest.approx(1e-6), pytest.approx(0.5 + TRIP))
    assert status == (1, 7, np.float32, (1, 2)) and status.nbytes == 8 and shape == (1, 2) and polls < 1000


def test_wait_any_timeouts_and_cancel(three):
    def program(comm):
        if comm.rank:
            comm.compute(3 - comm.rank)
            return comm.send([comm.rank], 0)
        handles = [comm.receive(source, wait=False) for source in (1, 2)]
        never = comm.receive(emu.ANY, tag=9, wait=False)
        with pytest.raises(emu.CallTimeoutError):
            handles[0].wait(timeout="250 ms")
        seen = [comm.now(), handles[1].test(), comm.wait_any(handles), comm.now()]
        return [*seen, handles[1].cancel(), never.cancel(), never.wait(), handles[0].wait()[0]]

    assert three.run(program)[0] == [0.25, False, 1, pytest.approx(1 + TRIP), False, True, None, 1]


def test_a_cancelled_receive_leaves_its_message_to_the_next(three):
    def program(comm):
        if comm.rank == 1:  # at once on the host, and late in emulated time
            comm.compute(1)
            comm.send([5], 0)
        if comm.rank == 0:
            handle = comm.receive(1, wait=False)
            time.sleep(0.05)
            return handle.cancel(), comm.receive(1)[0]
        return None

    assert three.run(program)[0] == (True, 5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.data())
def test_matching_follows_the_order_of_sends_and_of_receives(four, data):
    tags = data.draw(st.lists(st.integers(0, 2), min_size=1, max_size=8))
    sender, left, receives, wanted = data.draw(st.sampled_from([0, 1, 2])), dict(enumerate(tags)), [], []
    while left:
        tag = data.draw(st.sampled_from([emu.ANY, *sorted(set(left.values()))]))
        receives.append((data.draw(st.sampled_from([sender, sender, emu.ANY])), tag))
        wanted.append(number := next(number for number in left if tag in (emu.ANY, left[number])))
        del left[number]
    order, late = data.draw(st.permutations(range(len(tags)))), data.draw(st.sampled_from([0, sender]))

    def program(comm):
        comm.compute(1e-3 * (comm.rank == late))
        for number, tag in enumerate(tags if comm.rank == sender else ()):
            comm.send([number], 0, tag, wait=False)
        handles = [comm.receive(*receive, wait=False) for receive in (() if comm.rank else receives)]
        got = {at: int(handles[at].wait()[0]) for at in order if handles}
        return [got[at] for at in sorted(got)]

    assert four.run(program)[0] == wanted


def test_a_synchronous_send_starts_when_its_receive_does(three):
    def program(comm):
        if comm.rank == 0:
            comm.send(np.zeros(125_000, np.uint8), 1, synchronous=True)
        if comm.rank == 1:
            comm.compute(1)
            comm.receive(comm.probe().source)
        return comm.now()

    assert three.run(program)[:2] == pytest.approx([1 + 101e-6, 1 + 111e-6], abs=1e-9)


def both_send_first(comm, size):
    if comm.rank < 2:
        comm.send(np.zeros(size, np.uint8), 1 - comm.rank)
        comm.receive(1 - comm.rank)


def test_the_eager_limit():
    with emu.Cluster(nodes=2, eager_limit="1 KiB", **EXACT) as cluster:
        cluster.run(both_send_first, 1024)
        with pytest.raises(emu.DeadlockError, match=r"(?s)rank 0 is in send.*test_messages.py.*eager limit"):
            cluster.run(both_send_first, 1025)
    with emu.Cluster(nodes=2, strict=True, **EXACT) as cluster, pytest.raises(emu.DeadlockError):
        cluster.run(both_send_first, 1)


def test_buffers_empty_messages_and_sends_to_self(three):
    def program(comm):
        for values in ([1.0, 2.0], [1.0] * 5):
            comm.send(values, comm.rank)
        matrix = np.zeros((4, 2))
        comm.receive(comm.rank, into=matrix[:, 1])
        with pytest.raises(emu.MismatchError, match="room for 32 bytes"):
            comm.receive(comm.rank, into=np.zeros(4))
        held = comm.send([], comm.rank, wait=False, synchronous=True)
        before = held.test()
        comm.receive(emu.ANY)
        held.wait()
        comm.send([], (comm.rank + 1) % 3, tag=1)
        return (
            matrix[:, 1].tolist(),
            before,
            comm.receive((comm.rank - 1) % 3, tag=1).size,
            comm.now() > 11e-6,
        )

    assert three.run(program) == [([1, 2, 0, 0], False, 0, True)] * 3


def test_each_group_has_its_own_tags_and_a_freed_one_may_drop_messages(three):
    def program(comm, free):
        old, new = (comm.subgroup(range(3), name=name) for name in ("old", "new"))
        if comm.rank == 0:
            old.send([1], 1)
            new.send([2], 1)
        if free:
            old.free()
        return comm.rank == 1 and new.receive(emu.ANY, emu.ANY)[0]

    assert three.run(program, True)[1] == 2
    with pytest.raises(emu.RankFailedError, match=r"rank 1 returned early.*send.*of old"):
        three.run(program, False)


def test_a_wrong_like_is_a_mismatch_even_when_the_message_was_granted_ahead(three):
    def program(comm):
        for size in [2] * 20 + [3]:
            if comm.rank == 0:
                comm.send(np.ones(2), 1)
            elif comm.rank == 1:
                assert comm.receive(0, like=np.ones(size)).size == size

    with pytest.raises(emu.MismatchError, match=r"(?s)message 21.*2 elements.*3 elements"):
        three.run(program)


def test_threads_of_a_rank_wait_side_by_side(three):
    def program(comm):
        got, other = [], comm.subgroup(range(3), name="other")
        threads = [
            threading.Thread(target=lambda: got.append(comm.receive((comm.rank - 1) % 3)[0])),
            threading.Thread(target=lambda: got.append(sum(other.allreduce([1])[0] for _ in range(50)))),
        ]
        for thread in threads:
            thread.start()
        total = sum(comm.allreduce([2])[0] for _ in range(50))
        time.sleep(0.2)  # all ranks are now held in a receive, and it is no deadlock
        comm.send([comm.rank], (comm.rank + 1) % 3)
        for thread in threads:
            thread.join()
        return total, sorted(got)

    assert three.run(program) == [(300, [source, 150]) for source in (2, 0, 1)]


def test_a_rank_that_sleeps_does_not_stop_time(three, tmp_path):
    def program(comm):
        if comm.rank == 0:
            while not (tmp_path / "done").exists():
                time.sleep(0.02)
        elif comm.rank == 1:
            comm.send([1], 2)
        else:
            comm.receive(emu.ANY)
            late = comm.receive(0, wait=False)
            with pytest.raises(emu.CallTimeoutError):
                late.wait(timeout=0.6)
            late.abandon()
            (tmp_path / "done").touch()

    three.run(program)
    assert "rank 0 slept" in three.last_job.warnings[0]


def test_a_timeout_meets_a_frozen_rank():
    def program(comm):
        handle = comm.barrier(wait=False)
        try:
            handle.wait(timeout=2)
        except emu.CallTimeoutError:
            handle.abandon()
            return comm.now()

    with emu.Cluster(nodes=2, faults=[{"kind": "freeze", "rank": 1, "at_call": 1}], **EXACT) as cluster:
        with pytest.raises(emu.RankTimeoutError, match="frozen"):
            cluster.run(program)
        assert cluster.last_job.ranks[0].value == 2


def test_the_wall_clock_matches_as_the_virtual_one():
    def program(comm):
        if comm.rank:
            comm.compute(0.06 / comm.rank)
            return comm.send([comm.rank], 0, synchronous=comm.rank == 1)
        return comm.probe(timeout=0.01), [int(comm.receive(emu.ANY)[0]) for _ in "ab"], comm.now() > 0.06

    with emu.Cluster(nodes=3, compute="none", dilation=1) as cluster:
        assert cluster.run(program)[0] == (None, [2, 1], True)
