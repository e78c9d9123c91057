"""Collectives and reductions, in their blocking, non-blocking and persistent forms."""

from functools import reduce

import numpy as np
import pytest

import emu
from tests.integrations.mpi.ranks import fails, in_ranks, program

FORMS = ["blocking", "non-blocking", "persistent"]
COUNTS = [2, 0, 3, 1, 2]
STARTS = [9, 0, 1, 5, 6]  # out of order, with gaps


def caller(comm, form):
    def call(name, *arguments, **keywords):
        if form == "blocking":
            return getattr(comm, name)(*arguments, **keywords)
        if form == "non-blocking":
            return getattr(comm, f"I{name.lower()}")(*arguments, **keywords).Wait()
        request = getattr(comm, f"{name}_init")(*arguments, **keywords)
        request.Start()
        request.Wait()
        return request.Free()

    return call


def shuffled(world):
    """Its ranks are in another order than the cluster's."""
    return world.Split(0, [3, 0, 4, 2, 1][world.rank])


def spread(blocks):
    whole = np.full(11, -1.0)
    for start, block in zip(STARTS, blocks, strict=True):
        whole[start : start + len(block)] = block
    return whole


@pytest.mark.parametrize("form", FORMS)
@in_ranks
def test_even_blocks_reach_their_places(MPI, world, form):
    comm = shuffled(world)
    call, rank, table = caller(comm, form), comm.rank, np.arange(50.0).reshape(5, 5, 2)
    call("Barrier")
    call("Bcast", got := table[rank].copy(), root=3)
    assert (got == table[3]).all()
    call("Gather", table[rank], got := np.zeros_like(table), root=1)
    assert (got == table * (rank == 1)).all()
    call("Scatter", table if rank == 2 else None, got := np.zeros((5, 2)), root=2)
    assert (got == table[rank]).all()
    call("Allgather", table[rank], got := np.zeros_like(table))
    assert (got == table).all()
    call("Alltoall", table[rank], got := np.zeros((5, 2)))
    assert (got == table[:, rank]).all()
    call("Alltoall", MPI.IN_PLACE, got)
    assert (got == table[rank]).all()
    call("Allgather", MPI.IN_PLACE, got := table * (np.arange(5) == rank)[:, None, None])
    assert (got == table).all()


@pytest.mark.parametrize("form", FORMS)
@in_ranks
def test_uneven_blocks_reach_their_places(MPI, world, form):
    comm = shuffled(world)
    call, rank = caller(comm, form), comm.rank
    blocks = [10.0 * owner + np.arange(count) for owner, count in enumerate(COUNTS)]
    whole, layout = spread(blocks), (COUNTS, STARTS)
    own = blocks[rank] if COUNTS[rank] else np.empty(0, "i")  # nothing has no type
    got = np.full(11, -1.0)
    call("Gatherv", own, [got, layout] if rank == 3 else None, root=3)
    assert (got == (whole if rank == 3 else -1)).all()
    call("Allgatherv", own, [got := np.full(11, -1.0), layout])
    assert (got == whole).all()
    call("Scatterv", [whole, layout] if rank == 1 else None, got := np.zeros(COUNTS[rank]), root=1)
    assert (got == blocks[rank]).all()
    call("Alltoallv", [whole + 100 * rank, layout], [got := np.zeros((5, COUNTS[rank])), [COUNTS[rank]] * 5])
    assert (got == blocks[rank] + 100 * np.arange(5)[:, None]).all()

    matrix, rows = np.arange(25.0).reshape(5, 5), np.zeros((5, 1))
    mine, column = matrix + 100 * rank, MPI.DOUBLE.Create_vector(5, 1, 5).Commit()
    sent = [mine, [1] * 5, range(0, 40, 8), [column] * 5]
    call("Alltoallw", sent, [got := np.zeros((5, 5)), [5] * 5, range(0, 200, 40), [MPI.DOUBLE] * 5])
    assert (got == matrix[:, rank] + rows + 100 * np.arange(5)[:, None]).all()


def check_reductions(MPI, comm, form, op, inputs, combine, datatype=None):
    """`inputs` has eight items for each rank."""
    call, rank = caller(comm, form), comm.rank
    prefixes = [reduce(combine, inputs[: stop + 1]) for stop in range(comm.size)]

    def typed(array):
        return array if datatype is None else [array, datatype]

    def result(name, items=8, **keywords):
        got = np.zeros_like(inputs[0][:items])
        call(name, typed(inputs[rank]), typed(got), op=op, **keywords)
        return got

    assert (result("Allreduce") == prefixes[-1]).all()
    assert (result("Reduce", root=3) == prefixes[-1]).all() or rank != 3
    assert (result("Scan") == prefixes[rank]).all()
    assert (result("Exscan") == prefixes[rank - 1]).all() or rank == 0
    share = np.split(prefixes[-1], np.cumsum(COUNTS))[rank]
    assert (result("Reduce_scatter", COUNTS[rank], recvcounts=COUNTS) == share).all()
    call("Reduce_scatter_block", MPI.IN_PLACE, typed(got := inputs[rank][:5].copy()), op=op)
    assert (got[0] == prefixes[-1][rank]).all()


@pytest.mark.parametrize(
    ("name", "dtype", "combine"),
    [
        ("SUM", "f8", np.add),
        ("SUM", "c8", np.add),
        ("PROD", "c16", np.multiply),
        ("MAX", "longdouble", np.maximum),
        ("MIN", "i2", np.minimum),
        ("BXOR", "u1", np.bitwise_xor),
        ("LOR", "bool", np.logical_or),
        ("LAND", "i4", np.logical_and),
    ],
)
@in_ranks
def test_predefined_operations(MPI, world, name, dtype, combine):
    random = np.random.default_rng(1)
    inputs = random.integers(0, 2 if dtype == "bool" else 7, (5, 8)).astype(dtype)
    inputs = inputs * (1 + 2j) if dtype[0] == "c" else inputs
    if name == "LAND":  # a rank's own operand is its first prefix as it stands
        inputs[0] = inputs[0] != 0
    check_reductions(MPI, shuffled(world), "blocking", getattr(MPI, name), inputs, combine)


@pytest.mark.parametrize("form", FORMS)
@in_ranks
def test_an_operation_that_does_not_commute_keeps_the_order_of_the_ranks(MPI, world, form):
    def multiply(left, right, datatype):
        first, second = (np.frombuffer(each, np.int64).reshape(-1, 2, 2) for each in (left, right))
        second[:] = first @ second

    matrices = np.random.default_rng(2).integers(0, 5, (5, 8, 2, 2))
    op, matrix = MPI.Op.Create(multiply, commute=False), MPI.INT64_T.Create_contiguous(4).Commit()
    check_reductions(MPI, shuffled(world), form, op, matrices, np.matmul, matrix)
    op.Free()


def test_minloc_takes_the_lowest_index_and_says_how_it_ran(cluster):
    def body(MPI, world):
        pairs = np.zeros(2, np.dtype("f8, i4", align=True))
        pairs["f0"], pairs["f1"] = [abs(world.rank - 3), world.rank % 2], 10 - world.rank
        lowest, highest = pairs.copy(), pairs.copy()
        world.Allreduce(MPI.IN_PLACE, [lowest, MPI.DOUBLE_INT], MPI.MINLOC)
        world.Allreduce(MPI.IN_PLACE, [highest, MPI.DOUBLE_INT], MPI.MAXLOC)
        return lowest.tolist(), highest.tolist()

    assert cluster.run(program(body)) == [([(0, 7), (0, 6)], [(3, 10), (1, 7)])] * 5
    assert "MPI_MINLOC on MPI_DOUBLE_INT ran as recursive doubling" in cluster.last_job.warnings[0]
    assert "test_collectives.py:" in cluster.last_job.warnings[0]


@pytest.mark.parametrize("blocked_in", ["recv", "probe", "Barrier"])
@in_ranks
def test_a_non_blocking_scan_moves_on_while_its_rank_waits_for_something_else(MPI, world, blocked_in):
    request = world.Iscan(np.ones(1), got := np.zeros(1))
    if world.rank == 4:  # it needs the later rounds of the others
        request.Wait()
        for other in range(4):
            world.send(None, other)
    if world.rank != 4 or blocked_in == "Barrier":
        getattr(world, blocked_in)()
    request.Wait()
    assert got[0] == world.rank + 1


@in_ranks
def test_objects_travel_through_every_collective(MPI, world):
    word, words = "ab" * world.rank, ["ab" * rank for rank in range(5)]
    assert world.bcast(word, 2) == words[2]
    assert world.gather(word, 4) == (words if world.rank == 4 else None)
    assert world.scatter(words) == word and world.allgather(word) == words
    assert world.alltoall([(world.rank, each) for each in words]) == [(rank, word) for rank in range(5)]
    assert world.allreduce([world.rank]) == [*range(5)] and world.scan(1) == world.rank + 1


def test_an_allreduce_has_the_time_and_the_rounding_of_the_scenarios(cluster):
    values = np.random.default_rng(3).normal(size=(5, 20_000)).astype("f4")

    def body(MPI, world):
        world.Allreduce(values[world.rank], total := np.empty_like(values[0]))
        return total, MPI.Wtime()

    times = set()
    for options in {"algorithm": "ring"}, {"algorithm": "binomial_tree", "wire": "bfloat16"}:
        own = cluster.run(lambda comm: (comm.allreduce(values[comm.rank]), comm.now()), **options)
        for (total, time), (expected, expected_time) in zip(
            cluster.run(program(body), **options), own, strict=True
        ):
            assert (total == expected).all() and time == expected_time
        assert (abs(total - values.sum(axis=0)).max() > 1e-3) == ("wire" in options)
        times.add(time)
    assert len(times) == 2


def test_a_wire_rounds_the_floats_of_a_broadcast_and_nothing_else():
    def body(MPI, world):
        world.Bcast(floats := np.full(64, 1 + 2.0**-12, "f4"))
        world.Bcast(whole := np.full(64, 2**12 + 1, "i4"))
        return floats[0], whole[0], world.bcast(1 + 2.0**-12)

    scenario = {"cluster": {"nodes": 2, "ranks_per_node": 1}, "broadcast": {"wire": "bfloat16"}}
    with emu.Cluster.from_scenario(scenario | {"run": {"clock": "virtual"}}) as cluster:
        assert cluster.run(program(body))[1] == (1, 2**12 + 1, 1 + 2.0**-12)


@in_ranks
def test_bad_arguments_raise_their_class(MPI, world):
    data = np.zeros(5)
    with fails(MPI, MPI.ERR_ROOT, "no rank 5"):
        world.Bcast(data, 5)
    with fails(MPI, MPI.ERR_OP, "MPI_BAND is not defined for MPI_DOUBLE"):
        world.Allreduce(MPI.IN_PLACE, data, MPI.BAND)
    with fails(MPI, MPI.ERR_OP):
        world.Allreduce(MPI.IN_PLACE, data, MPI.OP_NULL)
    with fails(MPI, MPI.ERR_TRUNCATE):
        world.Allgather(np.zeros(2), data)
    with fails(MPI, MPI.ERR_TRUNCATE):
        world.Allgatherv(np.zeros(2), [data, [1] * 5])


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_the_library_has_its_own_rules_for_calls_in_place(library):
    def body(MPI, world):
        values, counts = np.arange(8.0) + 10 * world.rank, [1] * 8
        began = MPI.Wtime()
        world.Alltoall(MPI.IN_PLACE, values)
        ended = MPI.Wtime()
        world.Alltoallv(MPI.IN_PLACE, [values, counts])
        assert values.tolist() == list(range(10 * world.rank, 10 * world.rank + 8))
        return ended - began

    with emu.Cluster(8, compute="none", library=library, latency="1 ms") as cluster:
        assert max(cluster.run(program(body))) >= 7e-3  # one pair after another


def test_open_mpi_reduces_large_equal_blocks_at_one_rank_and_others_in_a_ring():
    def body(MPI, world, function):
        getattr(world, function)(np.ones(2 * 2**14), np.zeros(2**14))

    with emu.Cluster(2, library="openmpi") as cluster:
        for function, blocks in (("Reduce_scatter", 2), ("Reduce_scatter_block", 3)):
            cluster.run(program(body), function)
            assert cluster.last_job.network_bytes // 2**17 == blocks
