"""What the host allows, and who else uses a Cluster."""

import errno
import os
import threading
import tracemalloc

import numpy as np
import pytest

import emu
from emu.common import host
from emu.runtime.parent import capacity
from emu.runtime.parent.logs import Logs
from tests.support import command, write

MIB = 2**20


@pytest.mark.parametrize(
    ("membership", "top", "limit", "used"),
    [
        ("0::/outer/inner", "", "memory.max", "anon {}\nfile 999999999\nshmem {}"),
        ("7:cpu:/\n4:memory:/outer/inner", "memory", "memory.limit_in_bytes", "total_rss {}\ntotal_shmem {}"),
    ],
)
def test_the_tightest_of_nested_cgroups_counts_with_its_shared_memory(
    tmp_path, monkeypatch, membership, top, limit, used
):
    monkeypatch.setattr(host, "_MEMBERSHIP", write(tmp_path, membership, "cgroup"))
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    (inner := tmp_path / top / "outer" / "inner").mkdir(parents=True)
    for folder, most, own, shared in ((inner, 90, 10, 0), (inner.parent, 100, 50, 30)):
        write(folder, f"{most * MIB}\n", limit)
        write(folder, used.format(own * MIB, shared * MIB), "memory.stat")
    write(tmp_path / top, "max", limit)
    assert host.available_memory() == 20 * MIB
    with pytest.raises(emu.CapacityError, match="20 MiB is available"):
        emu.run({"cluster": {"nodes": 4}})


def test_a_nested_limit_on_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_MEMBERSHIP", write(tmp_path, "0::/outer/inner", "cgroup"))
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    (tmp_path / "outer").mkdir()
    write(tmp_path / "outer", "30", "pids.max")
    write(tmp_path / "outer", "20", "pids.current")
    with pytest.raises(emu.CapacityError, match="the limit leaves 10"):
        emu.run({"cluster": {"nodes": 4}})


@pytest.fixture(scope="module")
def two():
    with emu.Cluster(nodes=2, clock="virtual", iterations=1) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("number", "words"), [(errno.EROFS, "Read-only file system"), (errno.ENOSPC, "is full")]
)
def test_shared_memory_that_cannot_be_had(two, monkeypatch, number, words):
    def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr("emu.runtime.parent.processes.open_segment", refuse)
        with pytest.raises(emu.CapacityError, match=words):
            two.allreduce(size=number * 65536)
    assert two.allreduce(count=1).correct


def test_threads_take_turns_and_a_fork_is_refused(two):
    sums = {}

    def add(value):
        sums[value] = [two.allreduce([np.full(9, value)] * 2).outputs[1][0] for _ in range(5)]

    threads = [threading.Thread(target=add, args=(value,)) for value in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == {value: [2 * value] * 5 for value in (1, 2, 3)}
    if not (child := os.fork()):
        try:
            with two:
                two.barrier()
        except emu.EmuError as error:
            os._exit("fork" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and two.barrier().correct


def test_a_scripts_output_passes_through_in_pieces(tmp_path, monkeypatch):
    logs = Logs(tmp_path, 1, "stdout")
    logs.paths[0][0].write_bytes((b"x" * 9999 + b"\n") * 2000 + b"y" * 20 * MIB)
    with (tmp_path / "echo").open("w") as echo:
        monkeypatch.setattr("sys.stdout", echo)
        tracemalloc.start()
        logs.show(last=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 10 * MIB < logs.paths[0][0].stat().st_size < (tmp_path / "echo").stat().st_size


def test_a_module_runs_in_every_rank_and_may_leave_abruptly(tmp_path):
    write(tmp_path, "[cluster]\nnodes = 2\n[run]\nclock = 'virtual'")
    (tmp_path / "tool").mkdir()
    source = """import os, sys, emu
comm = emu.world()
print(__name__, sys.argv[1:], [comm.broadcast(number).item() for number in range(20)][-1])
os._exit(0)
"""
    write(tmp_path / "tool", source, "__main__.py")
    done = command("exec", "scenario.toml", "-m", "tool", "--json", "-m", cwd=tmp_path)
    assert done.returncode == 0 and "[rank 1] __main__ ['--json', '-m'] 19" in done.stdout
    missing = command("exec", "scenario.toml", "-m", "no_such_tool", cwd=tmp_path)
    assert missing.returncode == 3 and "No module named no_such_tool" in missing.stderr


def test_a_program_whose_ranks_do_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(capacity, "available_memory", lambda: 60 * MIB)
    with pytest.raises(emu.CapacityError, match="60 MiB is available"), emu.Cluster(nodes=16) as cluster:
        cluster.run(lambda comm: comm.rank)


def test_connections_are_refused_before_any_rank_starts(monkeypatch):
    monkeypatch.setattr(capacity, "available_memory", lambda: capacity.memory_of_ranks(130, 8000))
    refusal = pytest.raises(emu.CapacityError, match="memory, with 16,770 more connections")
    with refusal, emu.Cluster(nodes=130) as cluster:
        cluster.all_to_all(count=130, algorithm="direct")


@pytest.mark.parametrize(
    ("run", "clock"),
    [({}, "virtual"), ({"dilation": 2}, "wall"), ({"dilation": 2, "clock": "virtual"}, "virtual")],
)
def test_a_program_gets_the_wall_clock_only_if_it_asks(run, clock):
    with emu.Cluster(nodes=1, **run) as cluster:
        cluster.run(lambda comm: comm.barrier())
        assert (cluster.last_job.clock, bool(cluster.last_job.dilation)) == (clock, clock == "wall")
        assert cluster.barrier().clock == run.get("clock", "wall")
