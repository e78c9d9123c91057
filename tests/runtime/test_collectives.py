"""Every collective from `Cluster` and from `comm`: tables, uneven counts, any order, verification."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu

EXACT = {"clock": "virtual", "compute": "none", "iterations": 1}
TABLE = np.arange(1.0, 33.0).reshape(4, 8)  # row r is rank r's


@pytest.fixture(scope="module")
def four():
    with emu.Cluster(nodes=3, ranks_per_node=[2, 1, 1], verify=True, **EXACT) as cluster:
        yield cluster


def only(root, value):
    return [value if rank == root else None for rank in range(4)]


WANTED = {
    "allreduce": ({}, [TABLE.sum(0)] * 4),
    "reduce": ({"root": 2}, only(2, TABLE.sum(0))),
    "reduce_scatter": ({}, np.split(TABLE.sum(0), 4)),
    "broadcast": ({"root": 3}, [TABLE[3]] * 4),
    "all_gather": ({}, [TABLE] * 4),
    "gather": ({"root": 1}, only(1, TABLE)),
    "scatter": ({"root": 2}, np.split(TABLE[2], 4)),
    "all_to_all": ({}, [block.ravel() for block in np.split(TABLE, 4, axis=1)]),
}


@pytest.mark.parametrize("name", WANTED)
def test_a_method_and_a_rank_program_give_the_same_values_and_time(four, name):
    arguments, wanted = WANTED[name]
    result = getattr(four, name)(list(TABLE), **arguments)
    assert result.correct and result.collective == name
    np.testing.assert_equal(result.outputs, wanted)
    np.testing.assert_equal(four.run(lambda comm: getattr(comm, name)(TABLE[comm.rank], **arguments)), wanted)
    job = four.last_job
    assert (job.correct, job.time_s, job.network_bytes) == (True, result.time_s, result.network_bytes)


def test_a_method_takes_uneven_blocks_and_refuses_those_that_do_not_fit(four):
    blocks = [np.arange(size) for size in (2, 0, 3, 1)]
    np.testing.assert_equal(four.all_gather(blocks).outputs, [np.concatenate(blocks)] * 4)
    assert four.barrier().outputs == [None] * 4 and four.all_to_all(count=100, skew=1.0).correct
    with pytest.raises(emu.MismatchError, match="rank 0 for 4 elements, and it has 8"):
        four.reduce_scatter(list(TABLE), counts=[1, 1, 1, 1])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.permutations(range(4)), st.integers(1, 4), st.lists(st.integers(0, 3), min_size=16, max_size=16))
def test_uneven_counts_in_a_group_of_any_order(four, ranks, size, numbers):
    counts, root = np.reshape(numbers, (4, 4))[:size, :size].tolist(), numbers[0] % size

    def block(source, target):
        return np.arange(counts[source][target]) + 100 * source + 10 * target

    def program(world):
        if not (comm := world.subgroup(ranks[:size], keep_order=True)):
            return None
        me, everyone, column = comm.rank, range(size), [row[0] for row in counts]
        sent, first = (np.concatenate([block(source, to) for to in everyone]) for source in (me, 0))
        known = {"root": root, "counts": column if me == root else ()}
        got = [
            comm.all_to_all(sent, counts=counts[me]),
            comm.all_gather(block(me, 0), counts=column),
            comm.gather(block(me, 0), **known),
            comm.scatter(
                sent if me == root else block(root, me), root, counts=counts[root] if me == root else ()
            ),
            comm.reduce_scatter(first, counts=counts[0]),
            comm.all_gather(me),
            comm.all_to_all(np.arange(size) + 10 * me),
            comm.scatter(np.arange(size) + me, root),
            comm.reduce_scatter(np.arange(size)),
            comm.broadcast(me, root),
        ]
        gathered = [block(source, 0) for source in everyone]
        wanted = [[block(source, me) for source in everyone], gathered, gathered if me == root else None]
        wanted += [block(root, me), size * block(0, me), list(everyone), 10 * np.arange(size) + me]
        np.testing.assert_equal(got, [*wanted, [me + root], [size * me], root])
        return me

    assert [four.run(program)[rank] for rank in ranks[:1]] == [0] and four.last_job.correct


def test_a_block_that_is_not_as_the_roots_counts_say_is_a_mismatch(four):
    with pytest.raises(emu.MismatchError, match=r"(?s)rank 0: gather.*\(1, 1, 1, 1\).*rank 3: gather\(2 el"):
        four.run(lambda comm: comm.gather([0] * (1 + comm.rank // 3), counts=() if comm.rank else [1] * 4))


def test_bitwise_and_logical_operations(four):
    def program(comm):
        bits = np.int16([0b1100 | comm.rank, 3 * (comm.rank < 3)])
        ops = ("band", "bor", "bxor", "land", "lor", "lxor")
        return [comm.allreduce(bits, op).tolist() for op in ops], comm.allreduce(comm.rank < 3, "lxor").item()

    assert four.run(program)[0] == ([[12, 0], [15, 3], [0, 3], [1, 0], [1, 1], [0, 1]], True)


def test_each_collective_has_its_own_table_and_options(four):
    odd = np.float32([1.001] * 8)

    def gathered(comm, **options):
        return comm.all_gather(odd, **options)[3, 0]

    assert four.run(gathered, wire="bfloat16")[0] == odd[0]  # that is the all-reduce's
    ring = four.last_job.network_messages
    assert four.run(gathered, all_gather={"wire": "bfloat16", "algorithm": "direct"})[0] == 1
    assert four.last_job.network_messages != ring
    assert four.run(lambda comm: gathered(comm, wire=None), allgather={"wire": "bfloat16"})[0] == odd[0]
    assert four.run(lambda comm: comm.allreduce(odd, wire=None)[0], wire="bfloat16")[0] == 4 * odd[0]
    with emu.Cluster(nodes=4, all_gather={"wire": "float16"}, **EXACT) as cluster:
        assert cluster.run(gathered)[0] == np.float16(1.001) and cluster.all_gather(count=8).wire == "float16"


@pytest.mark.parametrize("key", ["Op", "ROOT", "Size"])
def test_an_argument_in_another_case_is_refused(four, key):
    def program(comm):
        with pytest.raises(TypeError, match=key):
            comm.reduce([1], **{key: 1})
        return True

    assert all(four.run(program))


def test_verification_names_the_call_that_a_fault_corrupted():
    def program(comm):
        for _ in range(3):
            comm.allreduce(
                np.ones(4), wire={"name": "float16", "error_feedback": True}, rounding="stochastic"
            )

    with emu.Cluster(
        nodes=2, verify=True, faults=[{"kind": "corrupt", "rank": 0, "at_call": 5}], **EXACT
    ) as cluster:
        cluster.run(program)
        with pytest.raises(emu.CheckError, match=r"call 2, allreduce.*test_collectives.py:\d+, is wrong"):
            cluster.run(program)
        assert (cluster.last_job.correct, cluster.last_job.exit_status) == (False, 1)


def test_bytes_that_the_schedule_does_not_have_fail_any_program(four):
    def program(comm):
        from emu.runtime.protocol import Done
        from emu.runtime.rank import lanes

        for _ in range(10):
            comm.allreduce([1])
        lanes.Done = lambda call, *counted: Done(call, *counted[:-1], counted[-1] + 1)
        comm.allreduce([1])

    with pytest.raises(emu.EmuError, match="but the schedule has"):
        four.run(program)


def test_a_key_in_two_spellings_is_refused(four):
    with pytest.raises(emu.ScenarioError, match="op: given twice"):
        four.allreduce(count=1, op="min", Op="max")
    with pytest.raises(emu.ScenarioError, match="wire: given twice"):
        four.run(lambda comm: comm.allreduce([1.0], wire=None, Wire="float16"))
