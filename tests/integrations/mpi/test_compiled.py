"""Executables in C and Fortran, built for each real MPI that is installed."""

import json
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import emu
from tests.integrations.mpi.ranks import working_compiler
from tests.support import SCENARIOS, Traced, command, runs_of, write

PROGRAMS = Path(__file__).with_name("programs")
MPIS = ["mpich", "openmpi"]
SCENARIO = '[cluster]\nnodes = 2\nranks_per_node = 2\n[run]\ncompute = "none"\ngrace = "1 s"\n'


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built programs")

    @cache
    def built(compiler, source, *flags):
        found = working_compiler(compiler)
        program = folder / f"{Path(source).stem}{len(list(folder.iterdir()))}"
        words = [found, "-O1", "-g", "-w", PROGRAMS / source, "-o", program, *flags]
        subprocess.run(words, check=True, cwd=folder)
        return program

    return built


@pytest.fixture
def tour(build, tmp_path, monkeypatch):
    """Runs a part of tour.c, and returns the job."""
    monkeypatch.chdir(tmp_path)

    def run(part, mpi="mpich", **settings):
        settings = {"compute": "none", "grace": "1 s"} | settings
        with emu.Cluster(2, ranks_per_node=2, **settings) as cluster:
            return cluster.exec(build(f"mpicc.{mpi}", "tour.c", "-fopenmp", "-lm"), [part], check=False)

    return run


def numbers(job, rank):
    job.check()
    return [float(word) for word in job.ranks[rank].stdout.split()]


def line_of(text):
    lines = (PROGRAMS / "tour.c").read_text().splitlines()
    return f"tour.c:{next(n for n, line in enumerate(lines, 1) if text in line)} (main)"


@pytest.mark.parametrize("mpi", MPIS)
def test_a_c_program_gets_right_results_and_every_run_of_a_sweep_its_input(build, tmp_path, mpi):
    program = build(f"mpicc.{mpi}", "tour.c", "-fopenmp", "-lm")
    scenario = write(tmp_path, SCENARIO + '[sweep]\n"cluster.latency" = ["1 us", "2 us"]\n')
    done = command("exec", "--json", scenario, program, "calls", cwd=tmp_path, input="a line\n")
    assert done.returncode == 0, done.stderr
    printed = [[rank["stdout"] for rank in run["per_rank"]] for run in runs_of(done)]
    assert printed == [["read a line\n", "", "", ""]] * 2


@pytest.mark.parametrize("binding", ["HEADER", "MODULE", "F08"])
@pytest.mark.parametrize("mpi", MPIS)
def test_a_fortran_program_gets_right_results(build, tmp_path, monkeypatch, mpi, binding):
    program = build(f"mpif90.{mpi}", "tour.F90", f"-D{binding}", "-fallow-argument-mismatch")
    monkeypatch.chdir(tmp_path)
    with emu.Cluster(2, ranks_per_node=2) as cluster:
        job = cluster.exec(program)
    assert [rank.stdout for rank in job.ranks] == ["node0 5\n"] * 2 + ["node1 5\n"] * 2
    assert np.fromfile("numbers", np.int32).tolist() == [1, 11, 21, 31]
    assert all(line["site"].startswith("tour.F90:") for line in job.profile if line["site"]), job.profile


def test_a_cpp_program_keeps_its_constructors_and_its_names(build):
    with emu.Cluster(3, compute="none") as cluster:
        job = cluster.exec(build("mpicxx.openmpi", "classes.cpp"))
    assert numbers(job, 2) == [3, pytest.approx(0.005, 0.02)]
    assert job.profile[0]["site"] == "classes.cpp:15 (solver::sum)"


@pytest.mark.parametrize("mpi", MPIS)
def test_a_library_that_a_script_loads_joins_the_same_world(build, tmp_path, mpi):
    library = build(f"mpicxx.{mpi}", "classes.cpp", "-shared", "-fPIC")
    script = write(tmp_path, "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).count_ranks())", "load.py")
    with emu.Cluster(3) as cluster:
        assert [rank.stdout for rank in cluster.exec(script, [library]).ranks] == ["3\n"] * 3


def test_a_program_that_was_built_with_the_address_sanitizer_runs(build):
    program = build("mpicc.mpich", SCENARIOS / "heat.c", "-fsanitize=address")
    with emu.Cluster(2) as cluster:
        job = cluster.exec(program, [7, 6, 5])
    assert "2 ranks: residual" in job.ranks[0].stdout and not job.ranks[0].stderr


def test_the_example_solves_its_equation(build, tmp_path):
    plate = np.zeros((9, 6))
    plate[0] = 100
    for _ in range(5):
        inside = (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]) / 4
        change, plate[1:-1, 1:-1] = (inside - plate[1:-1, 1:-1]).sum(), inside
    program = build("mpicc.openmpi", SCENARIOS / "heat.c")
    path = {"PATH": str(program.parent), "XDG_CACHE_HOME": str(tmp_path / "a cache")}
    words = ["--json", "--set", "nodes=2", SCENARIOS / "heat.toml", program.name, 7, 6, 5]
    [run] = runs_of(command("exec", *words, env=path))
    assert f"4 ranks: residual {change:.6e}" in run["per_rank"][0]["stdout"]


def test_the_programs_own_clocks_give_the_scenarios_figures(tour):
    job = tour("clocks", latency="1 ms", bandwidth="1 MB/s")
    latency, rate, *elapsed = numbers(job, 0)
    assert (latency, rate) == (pytest.approx(1e-3, 0.003), pytest.approx(1e6, 0.002))
    assert elapsed == [pytest.approx(0.02 + 8 * 2**20 / 1e6 + 0.02, 0.002)] * 4


@pytest.mark.parametrize(("cores", "seconds"), [(1, 0.2), (2, 0.1), (8, 0.05)])
def test_threads_share_the_ranks_cores(tour, cores, seconds):
    job = tour("threads", "openmpi", compute="measured", cores_per_rank=cores)
    threads, elapsed = numbers(job, 3)
    assert threads == cores and seconds * 0.99 <= elapsed < seconds * 1.4


def test_a_rank_that_polls_a_flag_waits_until_it_is_set(tour):
    job = tour("flags")
    assert numbers(job, 1) == [pytest.approx(round * 0.005 + 0.0002, abs=0.00021) for round in (1, 2, 3)]
    assert ["spins on a shared window" in text and "tour.c:" in text for text in job.warnings] == [True]


@pytest.mark.parametrize(
    ("part", "kind", "words"),
    [
        ("deadlock", "deadlock", line_of("PART(deadlock)")),
        ("mismatch", "mismatch", line_of("PART(mismatch)")),
        ("fatal", "rank_failed", "rank 1 (node 0) had a fatal MPI error (MPI_ERR_RANK in MPI_Send"),
        (
            "abort",
            "rank_failed",
            f"rank 2 (node 1) called MPI_Abort with error code 42 at {line_of('(abort)')}",
        ),
        ("unknown", "rank_failed", "called MPI_T_finalize, which is not emulated"),
    ],
)
def test_a_wrong_program_ends_with_a_report(tour, part, kind, words):
    job = tour(part)
    assert job.error["kind"] == kind and words in job.error["message"], job.error


def test_a_crash_names_the_rank_and_the_signal_and_leaves_nothing(build, tmp_path):
    program = build("mpicc.mpich", "tour.c", "-fopenmp", "-lm")
    output, _ = Traced(tmp_path, "exec", "--json", write(tmp_path, SCENARIO), program, "crash").finish()
    [run] = json.loads(output)["runs"]
    assert "rank 3 (node 1) was killed by SIGSEGV" in run["error"]["message"]
    assert run["per_rank"][3]["stdout"] == "last words\n"


def test_what_cannot_run_as_ranks_is_refused_by_name(build, tmp_path):
    main, mpi = "int main(void) { return 0; }", "int MPI_Init(void) { return 0; }"
    calling = write(tmp_path, "int MPI_Init(void); int main(void) { return MPI_Init(); }", "calling.c")
    strange, gone = (
        build("cc", write(tmp_path, mpi, "mpi.c"), "-shared", f"-Wl,-soname,{name}")
        for name in ("libmpi.so.99", "libgone.so.1")
    )
    script = write(tmp_path, "#!/bin/sh\nexec ./solver\n", "start")
    with emu.Cluster(2) as cluster:
        for program, words in {
            build("cc", write(tmp_path, main, "plain.c")): "not an MPI program",
            build("cc", tmp_path / "plain.c", "-static"): "it is static",
            build("cc", calling, tmp_path / "mpi.c"): "has its MPI linked in statically",
            build("cc", calling, strange): "libmpi.so.99, which is not known",
            build("mpicc.mpich", SCENARIOS / "heat.c", "-Wl,--no-as-needed", gone): "needs libgone.so.1",
            script: "is a shell script",
        }.items():
            with pytest.raises(emu.ScenarioError, match=words):
                cluster.exec(program)
