"""One-sided communication: its results, its order in emulated time, and its time."""

import time

import numpy as np
import pytest

import emu
from tests.integrations.mpi.ranks import fails, in_ranks, program


@pytest.mark.parametrize("epoch", ["fence", "post", "lock", "lock_all"])
@in_ranks
def test_puts_gets_and_accumulations_arrive_in_each_kind_of_epoch(MPI, world, epoch):
    rank, size = world.rank, world.size
    left, right = (rank - 1) % size, (rank + 1) % size
    memory, got = np.full((4, 3), float(rank)), np.zeros(3)
    window, column = MPI.Win.Create(memory, 8, comm=world), MPI.DOUBLE.Create_vector(3, 1, 3).Commit()
    begin, end = {
        "fence": (window.Fence, window.Fence),
        "post": (
            lambda: (window.Start(world.group.Incl([right])), window.Post(world.group.Incl([left]))),
            lambda: (window.Complete(), window.Wait()),
        ),
        "lock": (lambda: window.Lock(right), lambda: window.Unlock(right)),
        "lock_all": (window.Lock_all, window.Unlock_all),
    }[epoch]
    begin()
    window.Put(np.arange(3.0), right, (0, 1, column))
    window.Accumulate(np.full(3, 10.0), right, (1, 1, column), MPI.SUM)
    window.Get(got, right, 9)
    window.Put(got, MPI.PROC_NULL)
    end()
    assert got.tolist() == [right] * 3
    window.Free()
    assert memory.tolist() == [[n, rank + 10, rank] for n in range(3)] + [[rank] * 3]


@in_ranks
def test_atomics_and_locks_serve_ranks_in_the_order_of_emulated_time(MPI, world):
    window, one, got = MPI.Win.Allocate(24, 8, comm=world), np.ones(1, int), np.zeros(3, int)
    emu.world().compute((world.size - world.rank) * 1e-3 if world.rank else 0)
    window.Lock(0, MPI.LOCK_SHARED)
    window.Fetch_and_op(one, got[:1], 0, 0)
    window.Compare_and_swap(np.array([world.rank + 7]), np.zeros(1, int), got[1:2], 0, 1)
    window.Unlock(0)
    assert got[:2].tolist() == ([world.size - world.rank, 7] if world.rank else [0, 0])
    world.Barrier()
    window.Lock(0, MPI.LOCK_EXCLUSIVE)  # without which this would lose updates
    window.Rget(got[2:], 0, 2).Wait()
    window.Put(got[2:] + 1, 0, 2)
    window.Unlock(0)
    assert sorted(world.allgather(int(got[2]))) == list(range(world.size))
    window.Free()


@in_ranks
def test_a_dynamic_window_reaches_what_is_attached(MPI, world):
    window, memory = MPI.Win.Create_dynamic(comm=world), np.zeros(world.size)
    window.Attach(memory)
    address = world.bcast(MPI.Get_address(memory))
    window.Fence()
    window.Put(np.array([world.rank + 1.0]), 0, address + 8 * world.rank)
    window.Fence()
    assert world.rank or memory.tolist() == [1, 2, 3, 4, 5]
    window.Free()


@in_ranks
def test_a_script_that_spins_on_a_shared_flag_sees_it_when_it_is_set(MPI, world):
    with fails(MPI, MPI.ERR_RMA_SHARED, "2 nodes"):
        MPI.Win.Allocate_shared(8, comm=world)
    node = world.Split_type(MPI.COMM_TYPE_SHARED)
    window = MPI.Win.Allocate_shared(8, 8, comm=node)
    flags, began = np.frombuffer(window.Shared_query(0)[0], int), MPI.Wtime()
    if not node.rank:
        time.sleep(0.001)
        flags[0] = 1
    while not flags[0]:
        pass
    assert MPI.Wtime() - began == pytest.approx(0.001, 0.05)
    window.Free()


@in_ranks
def test_an_access_outside_its_epoch_or_its_window_is_refused(MPI, world):
    window, data = MPI.Win.Allocate(16, 8, comm=world), np.zeros(2)
    with fails(MPI, MPI.ERR_RMA_SYNC, "outside any epoch"):
        window.Put(data, 0)
    with fails(MPI, MPI.ERR_RMA_SYNC, "needs MPI_Win_lock"):
        window.Flush(0)
    window.Lock(1, MPI.LOCK_SHARED)
    with fails(MPI, MPI.ERR_RMA_SYNC, "does not reach rank 0"):
        window.Get(data, 0)
    with fails(MPI, MPI.ERR_RMA_RANGE, "bytes 8 to 24 are outside rank 1's window of 16"):
        window.Get(data, 1, 1)
    with fails(MPI, MPI.ERR_RMA_SYNC, "still open"):
        window.Fence()
    window.Unlock(1)
    window.Free()


@pytest.mark.parametrize(
    ("library", "transport", "when_busy"),
    [("mpich", "infiniband", 3.02), ("openmpi", "infiniband", 1.02), ("openmpi", "tcp", 3.02)],
)
def test_a_put_takes_its_bytes_and_a_round_trip_and_may_wait_for_a_busy_target(library, transport, when_busy):
    def body(MPI, world):
        window, data, times = MPI.Win.Allocate(10**6, comm=world), np.zeros(10**6, np.uint8), []
        for busy in (0, 3):
            world.Barrier()
            began = MPI.Wtime()
            if world.rank:
                emu.world().compute(busy)
            else:
                window.Lock(1, assertion=MPI.MODE_NOCHECK)
                window.Put(data, 1)
                window.Unlock(1)
            times.append(MPI.Wtime() - began)
        return times  # the end of the job must wait for a window that was never freed

    network = {"bandwidth": "1 MB/s", "latency": "10 ms", "network_share": 1, "transport": transport}
    with emu.Cluster(2, library=library, compute="none", **network) as cluster:
        for _ in range(2):
            origin, target = cluster.run(program(body))
            assert origin == pytest.approx([1.02, when_busy], abs=2e-3)
            assert target == pytest.approx([0, 3])


@pytest.mark.parametrize("slowdown", [1, 2])
def test_measured_work_of_a_passive_target_is_charged_whole_and_holds_nobody_up(slowdown):
    def body(MPI, world):
        window, one, count = MPI.Win.Allocate(8, comm=world), np.ones(1, int), np.zeros(1, int)
        window.Lock_all()
        world.Barrier()
        began, until = MPI.Wtime(), time.thread_time() + 0.1
        while not world.rank and time.thread_time() < until:
            pass
        for _ in range(5 * world.rank):
            time.sleep(0.002)
            window.Fetch_and_op(one, count, 0)
            window.Flush(0)
        window.Unlock_all()
        return MPI.Wtime() - began

    faults = [{"kind": "slow", "what": "compute", "rank": 0, "factor": slowdown}] if slowdown > 1 else []
    with emu.Cluster(1, ranks_per_node=2, library="openmpi", faults=faults) as cluster:
        target, origin = cluster.run(program(body))
    assert origin < 0.05 and 0.099 * slowdown < target < 0.13 * slowdown


@in_ranks
def test_ranks_may_put_equal_long_doubles_whatever_pads_them(MPI, world):
    window, value = MPI.Win.Allocate(16, comm=world), np.ones(1, np.longdouble)
    if np.finfo(np.longdouble).nmant == 63:
        value.view(np.uint8)[-1] = world.rank
    window.Fence()
    window.Put(value, 0)
    window.Fence()
    assert world.rank or np.frombuffer(window.tomemory(), np.longdouble) == 1
    window.Free()
