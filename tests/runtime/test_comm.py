"""Users' functions in the ranks."""

import time

import numpy as np
import pytest

import emu

N, RATE, LATENCY, OVERHEAD, CORE = 2**20, 1.25e9, 10e-6, 1e-6, 10e9
SWAP = OVERHEAD + N / RATE + LATENCY + N / CORE  # recursive doubling on two nodes


@pytest.fixture(scope="module")
def five():
    with emu.Cluster(nodes=2, ranks_per_node=[3, 2], clock="virtual", compute="none") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def two():
    with emu.Cluster(nodes=2, clock="virtual", compute="none", algorithm="recursive_doubling") as cluster:
        yield cluster


def test_every_collective(five):
    table = np.arange(50.0).reshape(5, 10)  # row r is rank r's

    def calls(comm):
        mine = table[comm.rank]
        comm.barrier()
        return {
            "place": (comm.rank, comm.node, comm.local_rank, comm.size),
            "allreduce": comm.allreduce(mine, op="max"),
            "reduce": comm.reduce(mine, root=3),
            "reduce_scatter": comm.reduce_scatter(mine),
            "all_gather": comm.all_gather(mine),
            "gather": comm.gather(mine, root=1),
            "scatter": comm.scatter(mine, root=4),
            "broadcast": comm.broadcast(mine, root=2),
            "all_to_all": comm.all_to_all(mine),
            "any": comm.allreduce(np.array([comm.rank == 2, False]), op="max"),
        }

    for rank, got in enumerate(five.run(calls)):
        part = slice(2 * rank, 2 * rank + 2)
        wanted = {
            "place": (rank, rank // 3, rank % 3, 5),
            "allreduce": table[4],
            "reduce": table.sum(0) if rank == 3 else None,
            "reduce_scatter": table.sum(0)[part],
            "all_gather": table,
            "gather": table if rank == 1 else None,
            "scatter": table[4, part],
            "broadcast": table[2],
            "all_to_all": table[:, part].ravel(),
            "any": [True, False],
        }
        np.testing.assert_equal(got, wanted)


def test_messages_and_subgroups(five):
    def calls(comm):
        right, left = (comm.rank + 1) % 5, (comm.rank - 1) % 5
        for tag in (1, 2):
            comm.send(np.full((2, tag), comm.rank, np.int16), right, tag)
        second, first = comm.receive(left, tag=2), comm.receive(left, tag=1)
        group = comm.subgroup([4, 1, 2])
        return first, second.shape, group and (group.rank, group.allreduce([comm.rank])[0])

    values = five.run(calls)
    np.testing.assert_array_equal(values[0][0], np.full((2, 1), 4, np.int16), strict=True)
    assert [value[1:] for value in values] == [((2, 2), sub) for sub in (None, (0, 7), (1, 7), None, (2, 7))]


def test_strided_in_place(two):
    def first_column(comm):
        matrix = np.array([[1.0, 9.0], [2.0, 9.0]])
        comm.allreduce(matrix[:, 0], inplace=True)
        return matrix.tolist()

    assert two.run(first_column) == [[[2, 9], [4, 9]]] * 2


def test_back_to_back_calls_with_new_shapes(five):
    def many(comm):
        shapes = [(0,), (1, 0, 2), (), *((size, 3) for size in range(1, 150))]
        handles = [comm.allreduce(np.full(shape, comm.rank + 1), wait=False) for shape in shapes]
        return all(np.array_equal(h.wait(), np.full(s, 15)) for h, s in zip(handles, shapes, strict=True))

    assert five.run(many) == [True] * 5


def test_precision_applies_only_to_float_sums(two):
    def calls(comm):
        odd = np.float32([1.001])
        return comm.allreduce(odd)[0], comm.allreduce(odd, op="max")[0], comm.allreduce([1001])[0]

    assert two.run(calls, wire="bfloat16")[0] == (2.0, np.float32(1.001), 2002)


def test_error_feedback_is_kept_for_each_key(two):
    def totals(comm):
        tensors = {"a": np.float32([1.001, 3]), "b": np.float32([-7, 0.3003])}
        return [sum(comm.allreduce(tensors[key], key=key) for _ in range(100)) for key in tensors]

    sums, again = (two.run(totals, wire={"name": "bfloat16", "error_feedback": True}) for _ in "ab")
    np.testing.assert_array_equal(sums, again)  # a job starts without remainders
    np.testing.assert_allclose(sums[0], [[200.2, 600], [-1400, 60.06]], atol=0.02)
    np.testing.assert_array_equal(sums[0], sums[1])


def test_a_late_rank_is_waiting_and_overlap_hides_communication(two):
    def step(comm):
        comm.compute(f"{comm.rank * 5} ms")
        comm.allreduce(np.ones(N // 4, np.float32))
        late = comm.now()
        hidden = comm.allreduce(np.ones(N // 4, np.float32), wait=False)
        comm.compute(0.01)
        hidden.wait()
        return late, comm.now()

    assert two.run(step)[0] == pytest.approx((5e-3 + SWAP, 15e-3 + SWAP))
    first = two.last_job.ranks[0]
    assert (first.compute_s, first.waiting_s, first.communication_s) == pytest.approx((0.01, 5e-3, SWAP))


def test_calls_that_overlap_share_the_links(two):
    def both(comm):
        for handle in [comm.allreduce(np.ones(N // 4, np.float32), wait=False) for _ in "ab"]:
            handle.wait()
        return comm.now()

    assert two.run(both) == pytest.approx([SWAP + N / RATE] * 2)


def test_times_do_not_depend_on_the_host(five):
    def racing(comm, seed):
        noise = np.random.default_rng([seed, comm.rank])
        for size in range(1, 8):
            time.sleep(noise.random() * 0.004)
            handle = comm.allreduce(np.ones(size * 999), wait=False)
            comm.broadcast(np.ones(5000), root=size % 5)
            handle.wait()
        return comm.now()

    assert five.run(racing, 1) == five.run(racing, 2)


def test_measured_compute_is_cpu_time_over_the_speed():
    def burn(comm):
        start = time.thread_time()
        time.sleep(0.2)
        while time.thread_time() < start + 0.1:
            pass
        return comm.now()

    with emu.Cluster(nodes=2, cpu_speed=[1, 4], clock="virtual") as cluster:
        assert cluster.run(burn) == pytest.approx([0.1, 0.025], rel=0.3)


def test_packing_a_value_is_not_compute():
    class SlowToPack:
        def __reduce__(self):
            start = time.thread_time()
            while time.thread_time() < start + 0.2:
                pass
            return int, ()

    with emu.Cluster(nodes=1, clock="virtual") as cluster:
        assert cluster.run(lambda comm: SlowToPack()) == [0]
        assert cluster.last_job.compute_s < 0.1


def test_the_default_operation_is_the_clusters(two):
    assert two.run(lambda comm: comm.allreduce([1.0, comm.rank]).tolist(), op="avg") == [[1, 0.5]] * 2
    with pytest.raises(emu.ScenarioError, match="size"):
        two.run(lambda comm: None, size=8)


def test_time_goes_on_after_a_failure():
    faults = [{"kind": "slow", "what": "compute", "rank": 0, "factor": 2, "until": "2 ms"}]
    faults.append({"kind": "kill", "rank": 0, "at": "5 ms"})
    with emu.Cluster(nodes=1, clock="virtual", compute="none", faults=faults) as cluster:
        with pytest.raises(emu.RankFailedError):
            cluster.run(lambda comm: comm.compute("1 s"))
        assert cluster.run(lambda comm: comm.compute("1 ms") or comm.now()) == [pytest.approx(1e-3)]


def test_waiting_for_a_time_that_never_comes():
    def poll(comm):
        while comm.now() < 1:
            pass

    settings = {"clock": "virtual", "compute": "none", "timeout": "0.5 s"}
    with emu.Cluster(nodes=1, **settings) as cluster, pytest.raises(emu.RankTimeoutError):
        cluster.run(poll)


def test_on_the_wall_clock():
    def step(comm):
        comm.compute("20 ms")
        return comm.allreduce(np.ones(25_000, np.float32))[0], comm.now()

    with emu.Cluster(nodes=2, bandwidth="1 MB/s", clock="wall", compute="none") as cluster:
        (total, now), _ = cluster.run(step)
        job = cluster.last_job
    assert total == 2 and job.predicted_s == pytest.approx(0.12, rel=0.01) and now > 0.119
    assert job.time_s < 1.1 * job.predicted_s or job.host_bound


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (
            lambda comm: comm.allreduce(np.ones(409_598 if comm.rank else 409_600)),
            emu.MismatchError,
            ["rank 0: allreduce(409600", "rank 1: allreduce(409598", "test_comm.py:"],
        ),
        (lambda comm: comm.allreduce(np.ones(2, "if"[comm.rank])), emu.MismatchError, ["int32", "float32"]),
        (
            lambda comm: comm.allreduce([1], ["min", "max"][comm.rank]),
            emu.MismatchError,
            ["op min", "op max"],
        ),
        (
            lambda comm: [comm.allreduce(np.ones(size)) for size in (3, 8)[comm.rank :]],
            emu.MismatchError,
            ["call 1", "3 elements", "8 elements"],
        ),
        (lambda comm: comm.rank or comm.barrier(), emu.RankFailedError, ["rank 1 returned early", "barrier"]),
        (
            lambda comm: comm.receive(1 - comm.rank),
            emu.DeadlockError,
            ["rank 0 is in receive", "rank 1 is in"],
        ),
        (
            lambda comm: comm.barrier(1 // (1 - comm.rank)) if comm.rank else comm.barrier(),
            emu.RankFailedError,
            ["rank 1 (node 1) raised", "ZeroDivisionError", "test_comm.py"],
        ),
        (lambda comm: comm.allreduce([1.0], wire="int8"), emu.ScenarioError, ["int8_block"]),
    ],
)
def test_what_would_hang_is_an_error(two, function, error, words):
    with pytest.raises(error) as caught:
        two.run(function)
    for word in words:
        assert word in str(caught.value)


def test_a_rank_that_sleeps_is_named_and_then_stopped():
    with emu.Cluster(nodes=3, clock="virtual", timeout="1 s", grace="1 s") as cluster:
        with pytest.raises(emu.RankTimeoutError) as caught:
            cluster.run(lambda comm: time.sleep(600) if comm.rank == 1 else comm.barrier())
        assert caught.value.rank == 1
        assert [rank.ended_by for rank in cluster.last_job.ranks] == ["self", "emu", "self"]
        assert cluster.run(lambda comm: comm.rank) == [0, 1, 2]


def test_a_rank_that_has_read_the_clock_and_works_holds_up_no_other(tmp_path):
    """Each works until the other has read its clock too, which the ledger must therefore let it do."""

    def program(comm):
        comm.barrier()
        began, cpu = comm.now(), time.thread_time()
        (tmp_path / str(comm.rank)).touch()
        while not (tmp_path / str(1 - comm.rank)).exists():
            pass
        return comm.now() - began, time.thread_time() - cpu

    with emu.Cluster(2, clock="virtual", compute="measured", timeout="20 s") as cluster:
        for charged, used in cluster.run(program):
            assert charged <= used
