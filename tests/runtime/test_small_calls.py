"""Messages that need no grant, prepared calls, and the clock that a rank keeps by itself."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import emu
from emu.runtime.parent import watch
from emu.runtime.parent.intake import Intake
from emu.runtime.rank import meter
from emu.transports.outbox import LARGEST


@pytest.fixture(scope="module")
def three():
    with emu.Cluster(nodes=2, ranks_per_node=[2, 1], compute="none") as cluster:
        yield cluster


def test_messages_keep_their_order_and_their_time_whichever_way_they_go(three):
    sizes = [0, 9, LARGEST, LARGEST + 1, 5000, *[LARGEST] * 6, 0, 9]  # more than an outbox holds

    def program(comm):
        if comm.rank:
            time.sleep(0.1)
            handles = [comm.receive(0, wait=False) for _ in sizes]
            arrays = [handle.wait() for handle in reversed(handles)][::-1]
            return [(len(array), set(array.tolist()), array.flags.writeable) for array in arrays], comm.now()
        for number, size in enumerate(sizes):
            array = np.full(size, number, np.uint8)
            handles = [comm.send(array, to, wait=False) for to in (1, 2)]
            array[:] = 255
        return handles[0].wait()

    _, near, far = three.run(program)
    assert near[0] == far[0] == [(size, {at} if size else set(), True) for at, size in enumerate(sizes)]
    with emu.Cluster(nodes=2, ranks_per_node=[2, 1], compute="none", verify=True) as all_granted:
        assert all_granted.run(program) == [None, near, far]
        assert all_granted.last_job.network_bytes == three.last_job.network_bytes == sum(sizes) + 2


def test_prepared_calls_meet_plain_ones(three):
    def program(comm):
        group, mine = comm.subgroup([2, 0, 1], keep_order=True), np.full(2, comm.rank + 1.0)
        if comm.rank == 1:
            group.send(mine, 0, tag=7)
            return group.allreduce(mine, "prod").tolist(), group.receive(
                1, like=np.zeros(3, np.uint8)
            ).tobytes()
        product = group.prepare_collective("allreduce", mine.dtype, 2, "prod").start(mine.tobytes(), "a:1")
        if comm.rank == 0:
            with pytest.raises(ValueError, match="prepared for 3 bytes, and got 2"):
                group.prepare_send(3, 2).run(b"ab", "a:2")
            return bytes(product.wait()), group.prepare_send(3, 2).run(b"abc", "a:2")
        source, tag, payload = group.prepare_receive(None, None).run("a:3")
        return source, tag, bytes(payload)

    sixes, twos = np.full(2, 6.0).tobytes(), np.full(2, 2.0).tobytes()
    assert three.run(program) == [(sixes, None), ([6.0, 6.0], b"abc"), (2, 7, twos)]
    assert {"a:1", "a:2", "a:3"} <= {row["site"] for row in three.last_job.profile}


def test_only_the_first_reading_of_the_clock_after_a_wait_is_a_question(three, monkeypatch):
    def program(comm):
        comm.barrier()
        began = comm.now()
        for _ in range(100):
            comm.compute(0.25)
            latest = comm.now()
        return latest - began, comm.await_turn() - latest

    questions, ask = [], Intake._ask
    monkeypatch.setattr(Intake, "_ask", lambda *arguments: questions.append(ask(*arguments)))
    assert three.run(program) == [(pytest.approx(25), 0)] * 3 and len(questions) == 2 * 3


def test_an_abandoned_call_does_not_reach_into_the_next_job(three):
    def leave_one_behind(comm):
        for _ in range(4):
            comm.allreduce([1])
        for _ in range(9 if comm.rank == 2 else 0):  # beyond what it has been granted
            comm.allreduce([100], wait=False).abandon()

    three.run(leave_one_behind)
    assert three.run(lambda comm: [comm.allreduce([1])[0] for _ in range(20)]) == [[3] * 20] * 3


def test_a_group_is_timed_as_its_own_library():
    def program(comm):
        times = []
        for library in (None, "nccl", "gloo"):
            began = comm.now()
            comm.subgroup([0, 1], library=library).subgroup([0, 1]).allreduce(np.ones(9, np.float32))
            times.append(comm.now() - began)
        return times

    with emu.Cluster(nodes=2, preset="dgx_h100", ranks_per_node=1, compute="none") as cluster:
        own, nccl, gloo = cluster.run(program)[0]
    assert own == pytest.approx(nccl) and gloo != pytest.approx(nccl, rel=0.05)


def test_the_meter_counts_what_lies_between_calls_and_no_sleep(monkeypatch):
    clocks = SimpleNamespace(wall=1.0, cpu=1.0)
    monkeypatch.setattr(meter, "monotonic", lambda: clocks.wall)
    monkeypatch.setattr(meter, "thread_time", lambda: clocks.cpu)

    def spend(cpu, asleep=0.0):
        clocks.cpu, clocks.wall = clocks.cpu + cpu, clocks.wall + cpu + asleep

    ours = meter.Meter(on=True)
    for users, asleep in ((1e-6, 0.0), (2e-6, 5.0), (3.0, 0.0)):
        spend(users, asleep)
        with ours:
            spend(100.0)
    left = clocks.cpu + 50
    ours.left_door = lambda: left
    ours.arrive(0.0, clocks.cpu + 0.5)
    ours.depart()
    spend(50.25)
    with ours:
        assert ours.threads.reading.used == pytest.approx(3.75 + 3e-6, abs=1e-9)


@pytest.mark.parametrize("work", [0.9e-6, 4e-6, 20e-6])
def test_microseconds_of_work_between_calls_are_charged_in_full(work):
    def program(comm):
        for _ in range(300):
            comm.barrier()
            until = time.monotonic() + work
            while time.monotonic() < until:
                pass
        comm.barrier()

    with emu.Cluster(nodes=2) as cluster:
        cluster.run(program)
        assert cluster.last_job.compute_s > 0.97 * 300 * work  # the host may stop a rank in a few of them


@pytest.mark.parametrize("asks_first", [False, True])
def test_the_parent_fetches_the_reports_that_a_sleeping_rank_holds(asks_first):
    def program(comm):
        from emu.runtime.rank import progress

        progress._HELD_MS, progress._BATCH = 10**6, 10**6
        if comm.rank:
            time.sleep(0.2 if asks_first else 0)
            comm.receive(0, tag=5)
            for _ in range(100):  # by then it holds its reports again
                comm.send([1], 0, tag=1)
            comm.send([2], 0)
            return comm.receive(0)[0]
        comm.send([0], 1, tag=5)
        time.sleep(0 if asks_first else 0.2)
        comm.send(comm.receive(emu.ANY), 1)
        return sum(comm.receive(1, tag=1)[0] for _ in range(100))

    with emu.Cluster(nodes=1, ranks_per_node=2, timeout="20 s") as cluster:
        assert cluster.run(program) == [100, 2]


@pytest.mark.parametrize(
    "values", [(0.1, 0.2), (np.inf, -np.inf), (np.nan, 1.0), (-0.0, -0.0), (1e308, 1e308)]
)
def test_the_sum_of_one_double_has_numpys_bits(three, values):
    with np.errstate(all="ignore"):
        expected = np.add(*np.array(values)[:, None]).tobytes()

    def program(comm):
        pairs = [comm.subgroup([0, other]) for other in (1, 2)]
        mine = [values[min(comm.rank, 1)]]
        return {pair.allreduce(mine, algorithm="recursive_doubling").tobytes() for pair in pairs if pair}

    assert three.run(program) == [{expected}] * 3


def test_a_rank_far_ahead_is_held_back_only_while_the_ledger_moves(monkeypatch):
    paused, host = [], SimpleNamespace(now=0.0)
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: host.now))
    accounts = [
        SimpleNamespace(rank=rank, events=range(events)) for rank, events in enumerate([0, 10**5, 99])
    ]
    reins = watch.Reins(SimpleNamespace(send=lambda rank, pause: paused.append((host.now, rank))))
    for host.now, played in ((1.0, 1e-3), (1.5, 1e-3), (9.0, 1e-3), (10.0, 2e-3)):
        reins.pull(SimpleNamespace(accounts=accounts, timer=SimpleNamespace(now=played)))
    assert paused == [(1.0, 1), (1.5, 1), (10.0, 1)]


def test_a_deadlock_after_lent_memory_waits_for_no_timeout(monkeypatch):
    def program(comm):
        comm.allreduce(np.ones(2**17), algorithm="ring")
        comm.receive(1 - comm.rank)

    monkeypatch.setattr(watch.Watch, "expired", False)
    with emu.Cluster(nodes=2) as cluster, pytest.raises(emu.DeadlockError):
        cluster.run(program)
