"""Sends, receives, probes and requests."""

import threading

import numpy as np
import pytest

import emu
from tests.integrations.mpi.ranks import fails, in_ranks, program


@pytest.mark.parametrize("mode", ["Send", "Ssend", "Bsend", "Rsend"])
@in_ranks
def test_each_mode_in_each_form_fills_the_front_of_a_larger_buffer(MPI, world, mode):
    right, left = (world.rank + 1) % 5, (world.rank - 1) % 5
    MPI.Attach_buffer(room := bytearray(1000))
    sent, status = np.zeros(3), MPI.Status()
    lasting = getattr(world, f"{mode}_init")(sent, right, 7)
    forms = [
        lambda: getattr(world, mode)(sent, right, 7),
        lambda: getattr(world, f"I{mode.lower()}")(sent, right, 7).Wait(),
        *[lambda: (lasting.Start(), lasting.Wait())] * 2,
    ]
    for turn, send in enumerate(forms):
        sent[:], got = 10 * turn + world.rank, np.full(4, -1.0)
        request = world.Irecv(got, left)
        world.Barrier()
        send()
        request.Wait(status)
        assert got.tolist() == [10 * turn + left] * 3 + [-1]
        assert (status.source, status.tag, status.Get_count(MPI.DOUBLE)) == (left, 7, 3)
    assert lasting and not request
    lasting.Free()
    assert len(MPI.Detach_buffer()) == len(room)


def test_wildcards_match_in_the_order_of_emulated_time_and_repeat(cluster):
    def body(MPI, world):
        if world.rank:
            emu.world().compute([0, 3e-3, 1e-3, 4e-3, 2e-3][world.rank])
            return world.send({"from": world.rank}, 0, tag=10 + world.rank)
        status = MPI.Status()
        return [(world.recv(status=status)["from"], status.source, status.tag) for _ in range(4)], MPI.Wtime()

    order, _ = first = cluster.run(program(body))[0]
    assert order == [(rank, rank, 10 + rank) for rank in (2, 4, 1, 3)]
    assert cluster.run(program(body))[0] == first


@in_ranks
def test_probes_see_a_message_and_a_matched_probe_takes_it(MPI, world):
    status = MPI.Status()
    assert not world.Iprobe() and not world.Improbe()
    world.Barrier()
    if world.rank == 4:
        for length in (1, 2, 3):
            world.Send(np.arange(length, dtype="i"), 0, tag=length)
    if world.rank == 0:
        world.Probe(status=status)
        assert (status.source, status.tag, status.Get_count(MPI.INT)) == (4, 1, 1)
        assert status.Get_count(MPI.DOUBLE) == MPI.UNDEFINED
        first = world.Mprobe()
        while not (second := world.Improbe()):
            pass
        for receive, length in (world.Recv, 3), (lambda got: second.Irecv(got).Wait(), 2), (first.Recv, 1):
            receive(got := np.full(3, -1, "i"))
            assert got.tolist() == [*range(length), *[-1] * (3 - length)]


@in_ranks
def test_requests_finish_in_the_order_of_time(MPI, world):
    if world.rank:
        emu.world().compute(1 + (4 - world.rank))
        return world.send(world.rank, 0)
    requests = [world.irecv(source=source) for source in range(1, 5)]
    assert MPI.Request.testany(requests)[:2] == (MPI.UNDEFINED, False)
    assert MPI.Request.Testsome(requests) == [] and not MPI.Request.Testall(requests)
    assert MPI.Request.waitany(requests) == (3, 4)
    emu.world().compute(2.5)
    assert MPI.Request.waitsome(requests) == ([1, 2], [2, 3])
    while not requests[0].Test():
        pass
    assert 4 < MPI.Wtime() < 4.001
    assert MPI.Request.Waitany(requests) == MPI.UNDEFINED and MPI.Request.Waitsome(requests) is None
    return None


@in_ranks
def test_only_synchronous_and_large_sends_wait_for_their_receive(MPI, world):
    MPI.Attach_buffer(bytearray(2**17))
    limit = 64 * 1024
    for send, size, waits in [
        (world.Send, limit, False),
        (world.Send, limit + 1, True),
        (world.Ssend, 1, True),
        (world.Bsend, limit + 1, False),
    ]:
        world.Barrier()
        start = MPI.Wtime()
        if world.rank == 0:
            send(bytes(size), 4)
            assert (MPI.Wtime() - start > 0.9) == waits
        if world.rank == 4:
            emu.world().compute(1)
            world.Recv(bytearray(size), 0)


@in_ranks
def test_a_cancelled_receive_takes_nothing_and_a_freed_one_still_arrives(MPI, world):
    status, got = MPI.Status(), np.zeros(1)
    request = world.Irecv(got, tag=1)
    request.Cancel()
    request.Wait(status)
    assert status.Is_cancelled()
    world.Irecv(got, tag=1).Free()
    world.Barrier()
    world.Ssend(np.ones(1), (world.rank + 1) % 5, tag=1)
    emu.world().compute(1)
    world.Barrier()
    assert got[0] == 1


@in_ranks
def test_requests_and_messages_that_are_left_over_do_not_fail_the_job(MPI, world):
    world.isend("never received", (world.rank + 1) % 5, tag=1)
    assert not world.irecv(tag=2).test()[0]
    if world.rank == 0:
        world.isend(bytes(100_000), 4, tag=3)  # it outlives its sender
    if world.rank == 4:
        emu.world().compute(1)
        assert world.recv(tag=3) == bytes(100_000)


@in_ranks
def test_a_freed_communicator_finishes_its_calls(MPI, world):
    copy, got = world.Dup(), np.zeros(1)
    requests = [copy.Irecv(got), copy.Issend(np.ones(1), (world.rank + 1) % 5)]
    copy.Free()
    MPI.Request.Waitall(requests)
    assert got[0] == 1


@in_ranks
def test_an_exchange_in_place_and_with_nobody(MPI, world):
    data, status = np.full(20_000, world.rank), MPI.Status()  # above the eager limit
    last = world.rank == 4
    world.Sendrecv_replace(
        data,
        world.rank - 1 if world.rank else MPI.PROC_NULL,
        0,
        MPI.PROC_NULL if last else world.rank + 1,
        0,
        status,
    )
    assert set(data) == {min(world.rank + 1, 4)}
    assert (status.source, status.count) == ((MPI.PROC_NULL, 0) if last else (world.rank + 1, data.nbytes))


@in_ranks
def test_bad_arguments_raise_their_class_and_the_program_goes_on(MPI, world):
    data, own = np.zeros(4), world.rank
    uncommitted = MPI.DOUBLE.Create_contiguous(2)
    for error_class, text, call in [
        (MPI.ERR_RANK, "MPI_Send: there is no rank 5", lambda: world.Send(data, 5)),
        (MPI.ERR_RANK, "", lambda: world.Send(data, MPI.ANY_SOURCE)),
        (MPI.ERR_RANK, "", lambda: world.Sendrecv(data, own, 0, data.copy(), -7)),
        (MPI.ERR_TAG, "", lambda: world.Isend(data, 0, -1)),
        (MPI.ERR_TYPE, "committed", lambda: world.Send([data, 1, uncommitted], 0)),
        (MPI.ERR_BUFFER, "attached", lambda: world.Bsend(data, 0)),
        (MPI.ERR_BUFFER, "", lambda: world.Send([MPI.BOTTOM, 1, MPI.INT], 0)),
        (MPI.ERR_COMM, "null", lambda: MPI.COMM_NULL.Send(data, 0)),
        (MPI.ERR_REQUEST, "", MPI.Request().Free),
    ]:
        with fails(MPI, error_class, text):
            call()
    small = np.zeros(4)
    world.Send(np.ones(4), own)
    with fails(MPI, MPI.ERR_TRUNCATE, "has 32 bytes, and the buffer holds 16"):
        world.Recv(small[:2], own)
    assert not small[2:].any() and not world.Iprobe()
    requests, statuses = [world.Isend(data, own), world.Irecv(small[:2])], []
    with fails(MPI, MPI.ERR_IN_STATUS, "TRUNCATE"):
        MPI.Request.Waitall(requests, statuses)
    assert [MPI.Get_error_class(status.error) for status in statuses] == [0, MPI.ERR_TRUNCATE]
    assert world.allreduce(1) == 5


@in_ranks
def test_a_generalized_request_is_waited_for_beside_others_and_completed_by_a_thread(MPI, world):
    called, status = [], MPI.Status()
    own = MPI.Grequest.Start(lambda status: status.Set_tag(7), lambda: called.append("free"), called.append)
    never = world.Irecv(np.zeros(1), world.rank)
    own.Cancel()
    assert not own.Test() and called == [False]
    (thread := threading.Timer(0.01, MPI.Grequest(own).Complete)).start()
    assert MPI.Request.Waitany([never, own], status) == 1
    assert status.tag == 7 and called == [False, "free"]
    thread.join()
    never.Cancel()
    never.Wait()
