"""`emu exec` and `Cluster.exec`, with scripts that need no torch."""

import json
import signal
import sys

import pytest

import emu
from emu.runtime.parent.logs import KEPT_BYTES
from tests.support import Traced, command, eventually, runs_of, write

SCENARIO = """
[cluster]
nodes = 2
ranks_per_node = [2, 1]
[run]
clock = "virtual"
compute = "none"
"""
KILL = '[[faults]]\nkind = "kill"\nrank = 1\nat_call = 2\n'
CLEAN = """
import sys, emu
comm = emu.world()
try:
    for step in range(3):
        comm.allreduce([1.0])
        print("step", step)
except emu.RankFailedError as error:
    print("lost", error.rank)
    sys.exit(5)
"""
STUBBORN = CLEAN.replace("sys.exit(5)", "import time; time.sleep(600 * comm.rank); sys.exit(5)")


@pytest.fixture
def script(tmp_path):
    return lambda text, name="script.py": write(tmp_path, text, name)


def endings(job):
    return [(rank.ended_by, rank.exit_code) for rank in job.ranks]


def test_a_script_that_never_joins_its_ranks_is_an_error(emu_cluster, script):
    path = script("print('alone')")
    job = emu_cluster(1).exec(path)
    assert job.time_s is None and "nothing was timed" in job.warnings[0]
    with pytest.raises(emu.RankFailedError, match="ran on 2 ranks and never joined them"):
        emu_cluster(2).exec(path)


def test_a_script_sees_what_torchrun_would_show_it(emu_cluster, script, tmp_path, monkeypatch):
    script("VALUE = 42", "beside.py")
    script(
        "import json, os, pickle, random, sys, numpy.random, beside\n"
        "class Own: pass\n"
        "pickle.dumps(Own())\n"
        "names = 'RANK LOCAL_RANK GROUP_RANK WORLD_SIZE LOCAL_WORLD_SIZE'.split()\n"
        "facts = [__name__, __file__, sys.argv, os.getcwd(), beside.VALUE, 'torch' in sys.modules]\n"
        "draws = [random.random(), numpy.random.random()]\n"
        "print(json.dumps([facts, [int(os.environ[name]) for name in names], draws]))\n"
        "import emu; emu.world()"
    )
    monkeypatch.chdir(tmp_path)
    job = emu_cluster(2, ranks_per_node=[2, 1]).exec("script.py", ["--lr", 0.1, "a b"])
    facts, places, draws = zip(*(json.loads(rank.stdout) for rank in job.ranks), strict=True)
    argv = ["script.py", "--lr", "0.1", "a b"]
    assert facts == (["__main__", str(tmp_path / "script.py"), argv, str(tmp_path), 42, False],) * 3
    assert places == ([0, 0, 0, 3, 2], [1, 1, 0, 3, 2], [2, 0, 1, 3, 1])
    assert len({draw for pair in draws for draw in pair}) == 6
    assert endings(job) == [("self", 0)] * 3


def test_a_script_ends_as_it_would_under_python(emu_cluster, script, tmp_path):
    text = """\ufeffimport atexit, os, sys, threading, time, emu\r
atexit.register(print, "at exit")
left_open = open(sys.argv[1], "a")
if not os.fork():
    sys.exit(9)
os.wait()
left_open.write("kept")
threading.Thread(target=lambda: time.sleep(0.1) or print("thread")).start()
emu.world().barrier()
"""
    job = emu_cluster(2).exec(script(text), [tmp_path / "log"])
    assert [rank.stdout for rank in job.ranks] == ["at exit\nthread\nat exit\n"] * 2
    assert (tmp_path / "log").read_text() == "keptkept"


@pytest.mark.parametrize(
    ("ending", "code", "message", "stderr"),
    [
        ("sys.exit(4)", 4, "exited with status 4", ""),
        ("sys.exit('no data')", 1, "exited with status 1", "no data"),
        ("os._exit(6)", 6, "exited with status 6", ""),
        ("1 / 0", 1, 'script.py", line 4, in <module>', "ZeroDivisionError"),
        ("os.kill(os.getpid(), 15)", -15, "SIGTERM", ""),
        ("sys.exit()", 0, "returned early", ""),
    ],
)
def test_a_rank_that_ends_early_is_named(emu_cluster, script, ending, code, message, stderr):
    text = f"import os, sys, emu\ncomm = emu.world()\nif comm.rank == 1:\n    {ending}\ncomm.barrier()"
    job = emu_cluster(2).exec(script(text), check=False)
    assert endings(job) == [("self", 1), ("self", code)]
    assert message in job.error["message"] and "host.py" not in job.error["message"]
    assert stderr in job.ranks[1].stderr
    with pytest.raises(emu.RankFailedError) as caught:
        job.check()
    assert caught.value.rank == 1


def test_bad_scripts_and_arguments(emu_cluster, script, tmp_path):
    cluster = emu_cluster(1)
    with pytest.raises(emu.ScenarioError, match="cannot read the script"):
        cluster.exec(tmp_path / "absent.py")
    with pytest.raises(emu.ScenarioError, match="arguments are a list"):
        cluster.exec(script(""), "--epochs 1")
    with pytest.raises(emu.RankFailedError, match="SyntaxError"):
        cluster.exec(script("def ("))
    with pytest.raises(emu.EmuError, match="only inside a rank"):
        emu.world()


def test_long_output_keeps_its_end(emu_cluster, script):
    text = f"import os\nos.write(1, b'x' * {3 * KEPT_BYTES} + b'\\xff end')"
    output = emu_cluster(1).exec(script(text)).ranks[0].stdout
    assert output.startswith("[the first 2,097,157 bytes are left out]\n") and output.endswith("x\ufffd end")


@pytest.mark.parametrize("clock", ["virtual", "wall"])
@pytest.mark.parametrize(("kind", "failure"), [("kill", "rank_failed"), ("freeze", "timeout")])
def test_code_that_fails_cleanly_is_told_from_code_that_does_not(emu_cluster, script, clock, kind, failure):
    fault = {"kind": kind, "rank": 1, "at_call": 2}
    cluster = emu_cluster(3, faults=[fault], clock=clock, dilation=1, timeout="1 s", grace="1 s")
    job = cluster.exec(script(STUBBORN), check=False)
    assert endings(job) == [("self", 5), ("fault", -9), ("emu", -9)]
    assert (job.error["kind"], job.error["rank"]) == (failure, 1)
    assert job.ranks[1].stdout == "step 0\n"
    assert all(job.ranks[rank].stdout.endswith("lost 1\n") for rank in (0, 2))
    with pytest.raises(AssertionError, match=r"ranks \[2\] did not end by themselves"):
        emu.assert_correct(job)


def test_output_is_tagged_and_all_after_the_script_is_its_own(script, tmp_path):
    text = "import sys, emu\nprint(sys.argv[1:])\nprint('unfinished', end='', file=sys.stderr)\n"
    path, words = script(text + "emu.world().barrier()"), ["--json", "--help", "--", "--set", "x"]
    done = command("exec", "--clock", "virtual", write(tmp_path, SCENARIO), "--set=run.seed=1", path, *words)
    assert done.returncode == 0
    for rank in range(3):
        assert f"[rank {rank}] {words}\n" in done.stdout
        assert f"[rank {rank}] unfinished\n" in done.stderr
    assert all(word in done.stdout for word in ("compute", "communication", "waiting"))


def test_json_stands_alone_and_splits_the_time(script, tmp_path):
    text = "import emu\ncomm = emu.world()\nprint('hello')\ncomm.compute(comm.rank)\ncomm.barrier()"
    done = command("exec", "--json", write(tmp_path, SCENARIO + '[expect]\nmax_time = "1 s"'), script(text))
    (run,) = runs_of(done)
    assert (done.returncode, run["status"]) == (1, "unmet")
    assert "[rank 2] hello" in done.stderr and run["per_rank"][2]["stdout"] == "hello\n"
    assert [(rank["compute_s"], rank["waiting_s"]) for rank in run["per_rank"]] == [(0, 2), (1, 1), (2, 0)]


@pytest.mark.parametrize(
    ("tables", "status", "code"),
    [
        (KILL, "failed", 3),
        (KILL + '[expect]\nfailure = "rank_failed"\nfailed_rank = 1', "expected_failure", 0),
        (KILL + '[expect]\nfailure = "rank_failed"\nfailed_rank = 2', "unmet", 1),
        ('[expect]\nfailure = "rank_failed"', "unmet", 1),
        (KILL.replace("2", "9"), "unmet", 1),
    ],
    ids=["unexpected", "expected", "other rank", "no failure", "never fired"],
)
def test_expect_names_the_failure(script, tmp_path, tables, status, code):
    done = command("exec", "--json", write(tmp_path, SCENARIO + tables), script(CLEAN))
    assert (runs_of(done)[0]["status"], done.returncode) == (status, code)


@pytest.mark.parametrize(("ending", "code"), [(None, 0), (signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_nothing_is_left_behind(script, tmp_path, ending, code):
    text = f"""
import pathlib, subprocess, time, emu
subprocess.Popen([{sys.executable!r}, "-c", "import time; time.sleep(600)"])
emu.world().allreduce([1.0])
pathlib.Path("running").touch()
time.sleep({600 if ending else 0})
"""
    traced = Traced(tmp_path, "exec", write(tmp_path, SCENARIO), script(text))
    eventually((tmp_path / "running").exists)
    if ending:
        traced.process.send_signal(ending)
    traced.finish()
    assert traced.process.returncode == code


def test_init_writes_the_example_with_its_script(tmp_path):
    assert "emu exec scenario.toml ddp.py" in command("init", "ddp", cwd=tmp_path).stderr
    assert "DistributedDataParallel" in (tmp_path / "ddp.py").read_text()
