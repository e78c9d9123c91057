"""Whole programs: how they start, how they are timed, and how they end when they are wrong."""

import os
import re
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pytest

import emu
from emu.integrations.mpi.chapters.missing import MISSING
from emu.integrations.mpi.doors import building
from tests.integrations.mpi.ranks import fails, in_ranks, program
from tests.support import ROOT, SCENARIOS, command, runs_of, write

START = "from mpi4py import MPI; import numpy as np; world = MPI.COMM_WORLD\n"


@pytest.fixture
def script(tmp_path):
    """Runs some text on two ranks, and returns the job."""

    def run(text, start=START, **settings):
        path = write(tmp_path, start + textwrap.dedent(text), "program.py")
        with emu.Cluster(2, ranks_per_node=1, clock="virtual", grace="1 s", **settings) as cluster:
            return cluster.exec(path, check=False)

    return run


def test_the_example_needs_no_mpi_and_no_compiler_and_solves_its_equation(tmp_path):
    environment = os.environ | {"PATH": "", "XDG_CACHE_HOME": str(tmp_path), "MPI4PY_MPIABI": "openmpi"}
    example = [SCENARIOS / f"conjugate-gradient.{end}" for end in ("toml", "py")]
    words = ["--json", "--set", "nodes=3", *example, "--grid", 7, 4, 4, "--iterations", 3]
    [run] = runs_of(command("exec", *words, env=environment))
    assert {path.suffix for path in (tmp_path / "smp-emu").iterdir()} == {".so"}

    matrix = np.ones((1, 1))
    for n in (7, 4, 4):
        line = 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
        matrix = np.kron(matrix, np.eye(n)) + np.kron(np.eye(len(matrix)), line)
    ones = np.ones(len(matrix))
    basis = np.stack([ones, matrix @ ones, matrix @ matrix @ ones], axis=1)  # where three steps can reach
    solution = basis @ np.linalg.solve(basis.T @ matrix @ basis, basis.T @ ones)
    residual = np.linalg.norm(ones - matrix @ solution) / np.linalg.norm(ones)
    found = re.match(r"6 ranks: relative residual (\S+)", run["per_rank"][0]["stdout"])
    assert float(found[1]) == pytest.approx(residual, 1e-5)


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        ("world.Barrier() if world.rank else world.Bcast(np.ones(2))", "mismatch", "program.py:2"),
        ("world.Allreduce(MPI.IN_PLACE, np.ones(2 + world.rank))", "mismatch", "program.py:2"),
        ("world.Send(np.ones(9000), 1 - world.rank)\nworld.Recv(np.ones(9000))", "deadlock", "program.py:2"),
        (
            "world.Abort(7) if world.rank else world.recv()",
            "rank_failed",
            "MPI_Abort with error code 7 at program.py:2",
        ),
        ("world.Set_errhandler(MPI.ERRORS_ARE_FATAL)\nworld.send(0, 2)", "rank_failed", "MPI_ERR_RANK"),
        ("MPI.Finalize()\nworld.Barrier()", "rank_failed", "MPI_Finalize has been called"),
        (
            "from mpi4py.futures import MPIPoolExecutor\nMPIPoolExecutor().submit(abs, 1).result()",
            "rank_failed",
            "-m mpi4py.futures",
        ),
    ],
)
def test_a_wrong_program_ends_with_a_report(script, text, kind, words):
    job = script(text)
    assert job.error["kind"] == kind and words in job.error["message"], job.error


def test_a_mismatch_reaches_the_program_with_its_class(script):
    text = """
        try:
            world.Allreduce(MPI.IN_PLACE, np.ones(2 + world.rank))
        except MPI.Exception as error:
            print(error.Get_error_class() == MPI.ERR_NOT_SAME)
    """
    job = script(text)
    assert job.error["kind"] == "mismatch" and [rank.stdout for rank in job.ranks] == ["True\n"] * 2


def test_the_eager_limit_is_the_scenarios(script):
    text = "world.Send(np.ones(9000), 1 - world.rank)\nworld.Recv(np.ones(9000))"
    assert script(text, eager_limit="1 MiB").status == "ok"


def test_a_program_may_start_and_end_mpi_itself_and_use_futures(script):
    text = """
        assert not MPI.Is_initialized()
        MPI.Init_thread()
        from mpi4py.futures import MPICommExecutor
        with MPICommExecutor() as pool:
            if pool:
                print(list(pool.map(abs, [-1, -2, -3])))
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: print("ended")), 1)
        MPI.Finalize()
        assert MPI.Is_finalized()
    """
    job = script(text, "import mpi4py; mpi4py.rc.initialize = False\n" + START)
    job.check()
    assert [rank.stdout for rank in job.ranks] == ["[1, 2, 3]\nended\n", "ended\n"]
    assert not job.warnings and not any("threading" in line["site"] for line in job.profile)


def test_the_main_threads_sleep_passes_emulated_time(script):
    text = """
        import threading, time
        if world.rank:
            (thread := threading.Thread(target=time.sleep, args=[0.01])).start()
            sleep(0.07)
            thread.join()
            world.send(MPI.Wtime(), 0)
        else:
            polls = 1
            while not world.iprobe():
                polls += 1
                time.sleep(0.02)
            print(polls, world.recv())
    """
    job = script(text, "from time import sleep\n" + START, compute="none")
    assert job.ranks[0].stdout == "5 0.07\n", job.error


def test_a_kill_reaches_a_sleeping_rank_at_its_next_mpi_call(script):
    text = """
        import time
        time.sleep(0.02)
        try:
            world.Barrier()
        except MPI.Exception as error:
            print(error)
    """
    job = script(text, compute="none", faults=[{"kind": "kill", "rank": 1, "at": "10 ms"}])
    assert "rank 1 (node 1) was killed" in job.ranks[0].stdout and job.ranks[0].exit_code == 0


def test_pytest_runs_in_every_rank_without_a_warning(tmp_path):
    write(tmp_path, START + "def test_sum():\n    assert world.allreduce(1) == 2\n", "test_sum.py")
    scenario = write(tmp_path, "[cluster]\nnodes = 2\n[run]\nclock = 'virtual'\n")
    words = ["-m", "pytest", "-q", "-W", "error", "-p", "no:hypothesispytest", "test_sum.py"]
    [run] = runs_of(command("exec", "--json", scenario, *words, cwd=tmp_path))
    assert ["1 passed" in rank["stdout"] for rank in run["per_rank"]] == [True, True]


@pytest.mark.parametrize("absent", ["mpi4py", "ziglang"])
def test_without_the_extra_the_import_says_what_to_install(script, absent, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    text = f"""
        import importlib.machinery as machinery, importlib.util
        find = machinery.PathFinder.find_spec
        machinery.PathFinder.find_spec = lambda name, *rest: None if name == "{absent}" else find(name, *rest)
        assert importlib.util.find_spec("{absent}") is None
        importlib.import_module("mpi" "4py.MPI")
    """
    # The launcher would build the library before the script hides anything, if the script named mpi4py.
    job = script(text.replace('"mpi4py"', '"mpi" "4py"'), start="")
    assert job.status == "failed" and 'pip install "smp-emu[mpi]"' in job.error["message"]


def test_a_cache_that_cannot_be_written_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(write(tmp_path, "", "a file")))
    with pytest.raises(ImportError, match=r"a file/smp-emu: Not a directory. Set XDG_CACHE_HOME"):
        building.stand_in("libmpi.so.12")


def test_builds_that_race_leave_one_whole_library(monkeypatch, tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ThreadPoolExecutor(3) as pool:
        built = set(pool.map(building.stand_in, ["libmpi.so.12"] * 3))
    assert built == set((tmp_path / "smp-emu").iterdir())
    subprocess.run([sys.executable, "-c", f"import ctypes; ctypes.CDLL('{built.pop()}')"], check=True)


@in_ranks
def test_what_is_not_emulated_raises_by_name(MPI, world):
    for name, call in {
        "MPI_Open_port": MPI.Open_port,
        "MPI_Comm_spawn": lambda: world.Spawn("worker"),
    }.items():
        with fails(MPI, MPI.ERR_UNSUPPORTED_OPERATION, name):
            call()


def test_the_manual_lists_what_is_not_emulated():
    page = (ROOT / "docs" / "reference" / "mpi.md").read_text().lower()
    assert [what for what in MISSING if what.removeprefix("a ").lower() not in page] == []


def test_ranks_serve_one_job_after_another(cluster):
    def body(MPI, world):
        kept = vars(MPI).setdefault("kept", [])
        kept += [] if kept else [world.Dup()]
        start, total = MPI.Wtime(), world.allreduce(1)
        seconds = MPI.Wtime() - start
        assert total == kept[0].allgather(5)[0]
        MPI.Finalize()
        return seconds

    times = [cluster.run(program(body)) for _ in range(3)]
    assert times[1] == times[2]


def test_a_loop_that_waits_on_the_clock_ends_although_compute_is_free(cluster):
    def body(MPI, world):
        for _ in range(1100 * (world.rank == 1)):
            assert MPI.Wtime() - MPI.Wtime() == 0
        while world.rank == 0 and MPI.Wtime() < 1e-3:
            pass
        return MPI.Wtime()

    assert cluster.run(program(body))[:2] == [pytest.approx(1e-3, 0.003), 0]
    assert "MPI_Wtime" in cluster.last_job.warnings[0]


def test_the_programs_cpu_time_counts_and_the_librarys_does_not():
    def body(MPI, world):
        def slow(left, right, datatype):
            end = time.thread_time() + 0.05
            while time.thread_time() < end:
                pass

        op, data = MPI.Op.Create(slow), np.zeros(1)
        start, cpu = MPI.Wtime(), time.thread_time()
        MPI.BYTE.Create_vector(3_000_000, 1, 2)
        middle, cpu = MPI.Wtime(), time.thread_time() - cpu
        op.Reduce_local(np.zeros(1), data)
        return (middle - start) / cpu, MPI.Wtime() - middle

    with emu.Cluster(1, ranks_per_node=1, clock="virtual", compute="measured") as cluster:
        [(share, seconds)] = cluster.run(program(body))
    assert share < 0.2 and seconds >= 0.05


def test_finalize_returns_once_every_rank_has_come_or_ended(tmp_path):
    text = """
import os, sys, time
from mpi4py import MPI
if (rank := MPI.COMM_WORLD.rank) == 2:
    sys.exit()
if rank == 1:
    time.sleep(0.2)
    open(sys.argv[1], "w").close()
MPI.Finalize()
print(os.path.exists(sys.argv[1]))
"""
    with emu.Cluster(3, compute="none") as cluster:
        job = cluster.exec(write(tmp_path, text, "last.py"), [tmp_path / "written"])
    assert [rank.stdout for rank in job.ranks] == ["True\n", "True\n", ""]
    assert job.time_s == job.ranks[0].waiting_s == pytest.approx(0.2)


def test_a_long_sleep_counts_once_while_another_rank_polls():
    def body(MPI, world):
        if world.rank:
            time.sleep(1.5)
            world.send(None, 0)
        while not (world.rank or world.iprobe()):
            pass
        return world.rank or world.recv() or MPI.Wtime()

    with emu.Cluster(2, compute="none") as cluster:
        assert cluster.run(program(body))[0] == pytest.approx(1.5, abs=0.002)
        assert not cluster.last_job.warnings


@pytest.mark.parametrize(("cores", "seconds"), [(2, 0.1), (4, 0.05)])
def test_the_threads_of_a_scripts_library_share_the_ranks_cores(cores, seconds):
    def work():
        until = time.thread_time() + 0.05
        while time.thread_time() < until:
            sum(range(10_000))

    def body(MPI, world):
        began, pool = MPI.Wtime(), [threading.Thread(target=work) for _ in range(4)]
        for step in ("start", "join"):
            for thread in pool:
                getattr(thread, step)()
        return os.environ["OMP_NUM_THREADS"], MPI.Wtime() - began

    with emu.Cluster(1, cores_per_rank=cores) as cluster:
        [(threads, elapsed)] = cluster.run(program(body))
    assert threads == str(cores) and seconds * 0.99 <= elapsed < seconds * 1.4
