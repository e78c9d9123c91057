"""The mistakes of MPI programs. A body that takes `sound` has a sound twin, which must stay quiet."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import emu
from tests.integrations.mpi.ranks import fails, program, working_compiler

LARGE = 20_000  # doubles: past every eager limit


def send_overwritten(MPI, world, sound, length=LARGE):
    data = np.ones(length)
    if world.rank:
        world.Recv(data, 0)
        return
    (request := world.Send_init(data, 1)).Start()
    data[:] = 1 if sound else 2  # the same bytes harm nobody
    request.Wait()


def short_send_overwritten(MPI, world, sound):
    send_overwritten(MPI, world, sound, length=4)


def collective_overwritten(MPI, world, sound):
    data = np.ones((2, 4))
    request = world.Iallreduce(MPI.IN_PLACE, data[0])
    data[int(sound)] = 7
    request.Wait()


def file_overwritten(MPI, world, sound):
    with TemporaryDirectory() as folder:
        file, data = MPI.File.Open(MPI.COMM_SELF, f"{folder}/a", MPI.MODE_CREATE | MPI.MODE_RDWR), np.ones(4)
        request = file.Iwrite_at(0, data)
        data[0] = 1 if sound else 2
        request.Wait()
        file.Iread_at(0, data).Wait()
        file.Close()


def two_receives_in_one_buffer(MPI, world, sound):
    room = np.zeros(4)
    if world.rank:
        MPI.Request.Waitall([world.Irecv(room, 0) for _ in range(2)])
    for part in () if world.rank else range(2):
        world.Send(np.full(4, 1.0 if sound else float(part)), 1)


def halo_columns(MPI, world, sound):
    table, column = np.full((4, 4), float(world.rank)).ravel(), MPI.DOUBLE.Create_vector(4, 1, 4).Commit()
    request = world.Irecv([table[1 if sound else 0 :], 1, column], 1 - world.rank)
    world.Send([table, 1, column], 1 - world.rank)
    request.Wait()


def answer_into_the_question(MPI, world, sound):
    question = np.ones(1)
    if world.rank:
        world.Recv(question, 0)
        world.Send(question + 1, 0)
    else:
        request = world.Irecv(np.zeros(1) if sound else question, 1)
        world.Send(question, 1)
        request.Wait()


def written_beyond_the_message(MPI, world, sound):
    table, column = np.zeros(16), MPI.DOUBLE.Create_vector(4, 1, 4).Commit()
    request = world.Irecv([table, 1, column], 1 - world.rank)
    table[13 if sound else 12] = 1
    world.Send(np.ones(2), 1 - world.rank)
    request.Wait()


def fields_of_other_types(MPI, world, sound):
    fields = [MPI.INT64_T, MPI.DOUBLE] if sound or world.rank else [MPI.DOUBLE, MPI.LONG]
    record = MPI.Datatype.Create_struct([1, 1], [0, 8], fields).Commit()
    world.Bcast([np.zeros(4), 2, record], 0)


def unsigned_for_signed(MPI, world, sound):
    if world.rank:
        world.Recv([np.zeros(2, np.uint32), MPI.BYTE if sound else MPI.UNSIGNED], 0)
    else:
        world.Send(np.zeros(2, np.int32), 1)


def both_send_first(MPI, world, sound, length=4096):
    data, other = np.zeros(length), 1 - world.rank
    for call in (world.Recv, world.Send) if sound and world.rank else (world.Send, world.Recv):
        call(data, other)


def both_send_little_first(MPI, world, sound):
    both_send_first(MPI, world, sound, length=1)


def never_received(MPI, world, sound):
    if world.rank == 0:
        world.send("lost", 1)
    elif sound:
        world.recv()


def never_completed(MPI, world, sound):
    request = world.Ibarrier()
    if sound or world.rank:
        request.Wait()


def grids(MPI, world, sound):
    world.Create_cart([1, 2] if sound or world.rank else [2, 1])
    world.Create(world.group.Incl([world.rank]))  # groups that share no rank may differ


def two_puts(MPI, world, sound):
    window, data = MPI.Win.Allocate(16, 8, comm=world), np.full(1, 1.0 if sound else world.rank)
    window.Fence()
    window.Put(data, 0, 0)
    window.Put(data, 1, world.rank)
    window.Fence()
    window.Get(np.zeros(0), 0)
    window.Accumulate(data, 0, 0)
    window.Fence()
    window.Free()


def puts_under_locks(MPI, world, sound):
    window, data = MPI.Win.Allocate(8, comm=world), np.full(1, float(world.rank))
    world.Barrier()
    window.Lock(0, MPI.LOCK_EXCLUSIVE if sound else MPI.LOCK_SHARED)
    window.Put(data, 0)
    if not sound:
        world.Barrier()
    window.Unlock(0)
    window.Free()


def puts_after_one_post(MPI, world, sound):
    window, data = MPI.Win.Allocate(16, 8, comm=world), np.full(1, float(world.rank))
    for turn in range(2):
        window.Post(world.group)
        window.Start(world.group)
        window.Put(data, 0, (world.rank + turn) % 2 if sound else 0)
        window.Complete()
        window.Wait()
    window.Free()


ERRORS = {
    send_overwritten: "rank 0 wrote to a buffer of its MPI_Send_init at test_mistakes.py",
    collective_overwritten: "wrote to a buffer of its MPI_Iallreduce",
    file_overwritten: "wrote to a buffer of its MPI_File_iwrite_at",
    two_receives_in_one_buffer: "rank 1 has overlapping buffers in its MPI_Irecv",
    halo_columns: "has overlapping buffers in its MPI_Send",
    fields_of_other_types: "converts nothing",
    both_send_first: "would deadlock on MPICH",
    grids: "to MPI_Cart_create",
    two_puts: "reach the same bytes in one epoch in rank 0's window",
    puts_after_one_post: "reach the same bytes in one epoch",
    puts_under_locks: "reach the same bytes in one epoch in rank 0's window",
}
WARNINGS = {
    written_beyond_the_message: "wrote to a buffer of its MPI_Irecv",
    answer_into_the_question: "has overlapping buffers in its MPI_Send",
    short_send_overwritten: "wrote to a buffer",
    unsigned_for_signed: "has uint32 in its receive",
    both_send_little_first: "would deadlock where sends are not buffered",
    never_received: "was never received",
    never_completed: "rank 0 never completed its MPI_Ibarrier",
}


def node(**settings):
    return emu.Cluster(1, ranks_per_node=2, compute="none", grace="0.2 s", **settings)


@pytest.mark.parametrize("body", ERRORS)
def test_what_goes_wrong_on_the_real_library_is_an_error(body):
    with node() as cluster, pytest.raises(emu.EmuError, match=ERRORS[body]) as caught:
        cluster.run(program(body), False)
    assert "test_mistakes.py:" in str(caught.value)


def test_what_only_the_standard_forbids_is_a_warning():
    with node() as cluster:
        for body, text in WARNINGS.items():
            cluster.run(program(body), False)
            (warning,) = cluster.last_job.warnings
            assert text in warning and "test_mistakes.py:" in warning


def test_a_strict_run_passes_the_sound_twins_and_fails_on_a_warning():
    with node(strict=True) as cluster:
        for body in ERRORS | WARNINGS:
            cluster.run(program(body), True)
            assert cluster.last_job.warnings == []
        with pytest.raises(emu.MistakeError, match="never completed"):
            cluster.run(program(never_completed), False)


def test_the_eager_limit_is_larger_between_nodes():
    with emu.Cluster(2, ranks_per_node=1, compute="none") as cluster:
        cluster.run(program(both_send_first), False)
        assert "not buffered" in cluster.last_job.warnings[0]


def test_each_library_judges_aliased_buffers():
    def body(MPI, world, is_refused):
        sizes = np.zeros(2)
        with fails(MPI, MPI.ERR_BUFFER, "MPI_IN_PLACE"):
            world.Allreduce(sizes, sizes)
        if is_refused:
            with fails(MPI, MPI.ERR_BUFFER, "MPI_IN_PLACE"):
                world.Allgather(sizes[world.rank :][:1], sizes)
        else:
            world.Allgather(sizes[world.rank :][:1], sizes)

    for library in ("mpich", "openmpi"):
        with node(library=library) as cluster:
            cluster.run(program(body), library == "mpich")
            assert len(cluster.last_job.warnings) == (library == "openmpi")


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    compiler = working_compiler("mpicc.openmpi")
    source, built = Path(__file__).with_name("programs") / "variables.c", tmp_path_factory.mktemp("c") / "a"
    subprocess.run([compiler, "-g", "-w", source, "-o", built], check=True)
    return built


@pytest.mark.parametrize(
    ("part", "text"),
    [
        ("sound", None),
        ("local", "20 bytes of the variable four, which has only 16"),
        ("static", "the variable table, which holds float64, as MPI_LONG"),
        ("unfinished", "ended without MPI_Finalize"),
    ],
)
def test_a_strict_run_holds_buffers_against_their_variables(variables, part, text):
    with node(strict=True) as cluster:
        job = cluster.exec(variables, [part], check=False)
    assert text in str(job.exception) if text else job.status == "ok"
