"""Each kind of fault is caught, with its rank, its elements and its line."""

import inspect
import math
import re

import pytest

import emu
from emu.checker import clocks, looping
from emu.checker.proof import prove
from emu.numerics.precision import Precision
from tests.algorithms.plans import plan, tables


def swap(world, data):
    world.send(data, 1 - world.rank)
    world.receive_reduce(data, 1 - world.rank)


def loses_an_input(world, data):
    world.send(data, 1 - world.rank)
    world.receive(data, 1 - world.rank)  # here


def doubles_an_input(world, data):
    swap(world, data)
    world.send(data[2:5], 1 - world.rank)
    world.receive_reduce(data[2:5], 1 - world.rank)  # here


def mixes_elements(world, data):
    low, high = data.split(2)
    for sent, received in ((low, high), (high, low)):
        world.send(sent, 1 - world.rank)
        world.receive_reduce(received, 1 - world.rank)  # here


def misplaces_a_sum(world, data):
    swap(world, data)
    if world.rank == 1:
        world.copy(data[:2], data[6:])  # here


def waits_in_a_circle(world, data):
    world.receive_reduce(data, (world.rank - 1) % world.size)  # here
    world.send(data, (world.rank + 1) % world.size)


def sends_one_too_many(world, data):
    swap(world, data)
    if world.rank == 1:
        world.send(data[1:3], 0)  # here


def uses_another_tag(world, data):
    if world.rank == 0:
        world.receive_reduce(data, 1, tag="sum")  # here
    else:
        world.send(data, 0)


def waits_for_nobody(world, data):
    swap(world, data)
    if world.rank == 1:
        world.wait(0)  # here


def sends_too_little(world, data):
    world.send(data[: 8 - world.rank], 1 - world.rank)  # here
    world.receive_reduce(data, 1 - world.rank)


def reads_fresh_scratch(world, data):
    total = world.scratch(8)
    world.copy(total[:5], data[:5])
    world.send(total, 1 - world.rank)  # here
    world.receive_reduce(data, 1 - world.rank)


def races_a_neighbour(world, data):
    slots = world.shared("slots", 16).split(2)
    world.copy(slots[world.rank], data)
    world.reduce(data, slots[1 - world.rank])  # here


def races_its_own_lane(world, data):
    lane = world.lane()
    for half in data.split(2):
        lane.send(half, 1 - world.rank)
        world.receive_reduce(half, 1 - world.rank)  # here


def returns_while_it_is_read(world, data):
    if world.rank == 0:
        world.receive_reduce(data, 1)
        world.signal(1)
    else:
        world.send(data, 0)
        world.wait(0)
        world.copy(data, world.peer_view(0, data))  # here


def reads_another_node(world, data):
    if world.rank == 1:
        world.reduce(data, emu.View(0, 0, 8))  # here


def runs_past_the_end(world, data):
    world.send(emu.View(data.buffer, 4, 8), 1 - world.rank)  # here
    world.receive_reduce(data, 1 - world.rank)


FAULTS = [
    (loses_an_input, [1, 1], 0, r"wrong result: rank 0's data\[0:8\] lacks the input of rank 0"),
    (doubles_an_input, [1, 1], 0, r"rank 0's data\[2:5\] holds the input of ranks 0, 1 twice"),
    (mixes_elements, [1, 1], 0, r"rank 0's data\[0:4\] mixes element"),
    (misplaces_a_sum, [1, 1], 1, r"rank 1's data\[0:2\] holds elements 6:8"),
    (
        waits_in_a_circle,
        [1, 2],
        0,
        r"(?s)cycle:.*rank 0's .*\[0:8\] from rank 2.*rank 2's .*rank 1's .*the first",
    ),
    (sends_one_too_many, [1, 1], 1, r"unmatched message: rank 1's send of data\[1:3\] .* is never received"),
    (uses_another_tag, [1, 1], 0, r"data\[0:8\] from rank 1 with tag 'sum' .* has no matching send"),
    (waits_for_nobody, [2], 1, r"rank 1's wait from rank 0 .* has no matching signal"),
    (sends_too_little, [1, 1], 1, r"size mismatch: rank 1's send of data\[0:7\] .* takes 8"),
    (reads_fresh_scratch, [1, 1], 0, r"unwritten memory: rank 0's send .* reads scratch1\[5:8\]"),
    (races_a_neighbour, [2], 1, r"race on shared 'slots'\[8:16\]: nothing orders rank 0's .* and rank 1's"),
    (races_its_own_lane, [1, 1], None, r"race on rank \d's data\[0:4\]: nothing orders"),
    (returns_while_it_is_read, [2], 1, r"race on rank 0's data\[0:8\]: nothing orders rank 0's return"),
    (reads_another_node, [1, 1], 1, r"rank 1 uses elements 0:8 of a buffer on another node"),
    (runs_past_the_end, [1, 1], 0, r"rank 0 uses elements 4:12 which lie outside"),
]


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if "# here" in line)


@pytest.mark.parametrize(("algorithm", "sizes", "rank", "text"), FAULTS, ids=[f[0].__name__ for f in FAULTS])
def test_a_planted_fault_is_named(algorithm, sizes, rank, text):
    with pytest.raises(emu.CheckError, match=text) as caught:
        plan(algorithm, sizes, 8)
    assert f"test_faults.py:{marked_line(algorithm)}" in str(caught.value)
    assert caught.value.rank == rank or (rank is None and f"rank {caught.value.rank}'s" in str(caught.value))


def test_the_same_code_without_a_fault_is_proved():
    assert emu.check(tables([1, 1], swap, 8))[0].correct is True


def test_an_algorithm_that_does_nothing_is_wrong():
    with pytest.raises(emu.CheckError, match="lacks the input of ranks 1, 2; nothing writes it"):
        plan(lambda world, data: None, [3], 8)


def test_a_fault_inside_a_phase_names_the_callers_line():
    def twice(world, data):
        for _ in range(2):
            emu.reduce(world, data)  # here
        emu.broadcast(world, data)

    with pytest.raises(emu.CheckError, match=re.escape(f"test_faults.py:{marked_line(twice)} (reduce)")):
        plan(twice, [1, 1], 8)


def test_a_block_in_the_wrong_place_names_whose_it_is_and_whose_belongs_there():
    def keeps_the_order(world, data):
        other = data.split(2)[1 - world.rank]
        world.send(data.split(2)[world.rank], 1 - world.rank)
        world.receive(other, 1 - world.rank)

    with pytest.raises(emu.CheckError, match=r"data\[4:8\] holds elements 4:8 of rank 1, not 0:4 of rank 1"):
        plan(keeps_the_order, [1, 1], 8, collective="all_to_all")


def test_compiled_and_plain_loops_give_the_same_proof(monkeypatch):
    schedule, facts = plan("fmcc_rt", [3, 3, 3], 500, False).schedule, []
    monkeypatch.setattr(clocks, "FEW_LANES", 0)
    for threshold in (math.inf, 0):
        monkeypatch.setattr(looping, "WORTH_LOADING", threshold)
        monkeypatch.setattr(looping, "WORTH_COMPILING", threshold)
        proof = prove(schedule)
        facts.append((proof.values(Precision.of(wire="mxfp8")), proof.snapshot.tolist()))
        with pytest.raises(emu.CheckError, match="twice"):
            plan(doubles_an_input, [1, 1], 8)
    assert facts[0] == facts[1]


def test_a_sum_with_the_right_number_of_terms_can_still_be_wrong():
    def counts_rank_1_for_rank_2(world, data):
        for _ in range(2):
            if world.rank == 0:
                world.receive_reduce(data, 1)
            elif world.rank == 1:
                world.send(data, 0)

    with pytest.raises(emu.CheckError, match="holds the input of rank 1 twice"):
        plan(counts_rank_1_for_rank_2, [1, 1, 1], 8, collective="reduce")


def test_a_subgroups_fault_names_the_clusters_rank():
    with pytest.raises(emu.CheckError, match="rank 3's send") as caught:
        plan(sends_one_too_many, [2, 2], 8, ranks=[1, 3])
    assert caught.value.rank == 3


def test_a_deadlock_is_a_deadlock_error():
    with pytest.raises(emu.DeadlockError, match="4 more"):
        plan(waits_in_a_circle, [12], 8)


@pytest.mark.parametrize("command", [emu.check, emu.predict])
def test_a_wrong_algorithm_gets_no_time(command):
    results = command(tables([1, 1], loses_an_input, 8))
    assert (results.exit_status, results[0].error["kind"], results[0].time_s) == (1, "wrong_algorithm", None)


def test_different_orders_of_addition_get_a_warning():
    def everyone_for_itself(world, data):
        others = [rank for rank in range(world.size) if rank != world.rank]
        for peer in others:
            world.send(data, peer)
        for peer in others:
            world.receive_reduce(data, peer)

    (result,) = emu.check(tables([1, 1, 1], everyone_for_itself, 8))
    assert result.correct and "different orders" in result.warnings[0]


def test_races_are_judged_alike_when_lanes_are_taken_in_batches(monkeypatch):
    whole = plan("double_binary_tree", [2, 3, 2], 20).proof.snapshot
    monkeypatch.setattr(clocks, "LANES_AT_ONCE", 2)
    monkeypatch.setattr(clocks, "FEW_LANES", 0)
    assert (plan("double_binary_tree", [2, 3, 2], 20).proof.snapshot == whole).all()
    with pytest.raises(emu.CheckError, match="race"):
        plan(races_its_own_lane, [1, 1], 8)
