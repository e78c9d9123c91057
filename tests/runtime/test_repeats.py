"""Calls that come again need no word from the parent, and lose none of its checks."""

import os
import signal
import sys
import time

import numpy as np
import pytest

import emu
from emu.ledger.traffic import Traffic
from emu.runtime.rank import mailbox
from emu.runtime.rank.pending import Message, Pending

EXACT = {"clock": "virtual", "compute": "none"}


@pytest.fixture(scope="module")
def three():
    with emu.Cluster(nodes=2, ranks_per_node=[2, 1], **EXACT) as cluster:
        yield cluster


def round_of_calls(comm, number):
    comm.send([number], (comm.rank + 1) % 3, tag=number)
    passed = comm.receive((comm.rank - 1) % 3, tag=number)[0]
    return passed + comm.allreduce([number])[0] + comm.broadcast([number * comm.rank], root=2)[0]


def test_ranks_go_on_while_the_parent_is_busy_elsewhere(three, tmp_path):
    def program(comm):
        totals = [round_of_calls(comm, number) for number in range(70)]
        comm.now()
        comm.barrier()
        if comm.rank == 0:
            os.kill(parent, signal.SIGUSR1)
        while not (tmp_path / "away").exists():
            time.sleep(0.01)
        totals += [round_of_calls(comm, number) for number in range(70, 90)]
        (tmp_path / str(comm.rank)).touch()
        return totals

    def stay_away(*_):
        (tmp_path / "away").touch()
        deadline = time.monotonic() + 30
        while len(list(tmp_path.iterdir())) < 4:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    parent, before = os.getpid(), signal.signal(signal.SIGUSR1, stay_away)
    try:
        assert three.run(program) == [[6 * number for number in range(90)]] * 3
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert three.last_job.calls == 90 * 5 + 1


def test_their_time_is_that_of_calls_which_are_granted_one_by_one(three):
    def program(comm):
        for number in range(40):
            comm.compute(1e-6 * ((number * comm.rank) % 5))
            round_of_calls(comm, number)
        return comm.now()

    never = [{"kind": "kill", "rank": 0, "at": "100 s"}]
    with emu.Cluster(nodes=2, ranks_per_node=[2, 1], faults=never, **EXACT) as watched:
        assert three.run(program) == watched.run(program)


def test_a_root_that_runs_ahead_does_not_overwrite_what_others_have_yet_to_read(three):
    def program(comm):
        time.sleep(0.2 * comm.rank)
        return [comm.broadcast(np.full(3000, number))[-1] for number in range(300)]

    assert three.run(program) == [list(range(300))] * 3


@pytest.mark.parametrize(
    ("last", "error", "words"),
    [
        (lambda comm: comm.barrier() if comm.rank else comm.allreduce([1]), emu.MismatchError, "call 61"),
        (lambda comm: comm.rank == 1 or comm.barrier(), emu.RankFailedError, "rank 1 returned early"),
        (lambda comm: comm.barrier() if comm.rank else comm.receive(1), emu.DeadlockError, "rank 0 did not"),
        (lambda comm: comm.barrier() if comm.rank else os.abort(), emu.RankFailedError, "rank 0 .* SIGABRT"),
        (
            lambda comm: comm.barrier() if comm.rank else comm.abort("gave up", 0),
            emu.RankFailedError,
            "gave up at",
        ),
    ],
)
def test_what_goes_wrong_after_many_calls_is_caught(three, last, error, words):
    def program(comm):
        for _ in range(30):
            comm.allreduce([1])
            comm.barrier()
        last(comm)

    with pytest.raises(error, match=words):
        three.run(program)


@pytest.mark.parametrize("options", [{}, {"wire": {"name": "bfloat16", "error_feedback": True}}])
def test_the_work_for_a_call_does_not_grow_with_the_number_outstanding(three, options):
    def program(comm, at_once):
        for handle in [comm.allreduce([1.0], wait=False, **options) for _ in range(at_once)]:
            handle.wait()

    def lines_for_a_call(at_once):
        def count(frame, event, argument):
            lines.append(event)
            return count

        lines, before = [], sys.gettrace()
        sys.settrace(
            lambda frame, *rest: count(frame, *rest) if "/runtime/" in frame.f_code.co_filename else None
        )
        try:
            three.run(program, at_once)
        finally:
            sys.settrace(before)
        return len(lines) / at_once

    assert lines_for_a_call(400) < 1.5 * lines_for_a_call(50)


def test_the_profile_adds_up_by_line(three):
    def program(comm):
        for _ in range(3):
            comm.compute(0.01 * (comm.rank == 0))
            comm.barrier()
        comm.allreduce(np.ones(10_000))
        comm.compute(0.002)

    three.run(program)
    job, line = three.last_job, program.__code__.co_firstlineno
    barrier, end, allreduce = job.profile
    assert (barrier["site"], barrier["call"], barrier["calls"]) == (
        f"test_repeats.py:{line + 3}",
        "barrier",
        9,
    )
    assert (barrier["compute_s"], barrier["waiting_s"]) == pytest.approx((0.01, 0.02), rel=0.01)
    assert (end["compute_s"], allreduce["call"], allreduce["compute_s"]) == (
        pytest.approx(0.002),
        "allreduce",
        0,
    )
    for part in ("compute_s", "communication_s", "waiting_s"):
        assert sum(row[part] for row in job.profile) == pytest.approx(job[part])


def test_matching_does_not_start_afresh_for_each_receive(monkeypatch):
    comparisons, line, fits = [], mailbox.Line(), mailbox.fits
    monkeypatch.setattr(mailbox, "fits", lambda *pair: comparisons.append(pair) or fits(*pair))
    receives = [Pending(tag, None, "", tag) for tag in range(100)]
    for receive in receives:
        line.listen(receive)
    for tag in range(100):
        line.arrive(Message(tag, "", [], None, b"", tag + 1))
    assert [receive.message.tag for receive in receives] == list(range(100)) and len(comparisons) == 100


def test_equal_iterations_are_timed_once_and_each_is_run_and_counted(monkeypatch):
    played, end = [], Traffic.end
    monkeypatch.setattr(Traffic, "end", lambda *arguments: played.append(end(*arguments)))
    outputs = {}
    for iterations in (1, 3):
        rounded = {"wire": "bfloat16", "rounding": "stochastic"}  # its bits go by the number of the call
        with emu.Cluster(nodes=2, clock="virtual", iterations=iterations, **rounded) as cluster:
            first, second = (cluster.allreduce(count=100) for _ in range(2))
        assert second.correct and second.times_s == [first.predicted_s] * iterations
        assert not np.array_equal(first.outputs, second.outputs)
        outputs[iterations] = second.outputs
    assert np.array_equal(outputs[1], outputs[3]) and len(played) == 2 * 2 * 2  # clusters, calls, ranks
