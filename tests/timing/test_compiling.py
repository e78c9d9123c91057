"""What the user is told when loops are compiled, and when they cannot be kept."""

import os
import subprocess
import sys

from tests.support import ROOT

PROGRAM = """
import resource, signal, sys
from emu.common.compiling import run_compiled

def double(number):
    return 2 * number

if "full" in sys.argv:  # no file may grow, as on a full disk
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(run_compiled(double, 21))
assert ("numba" in sys.modules) != ("kept" in sys.argv)
"""
LOOP = """
from emu.common.compiling import run_compiled
from part import scaled

def loop(number):
    return scaled(number) + 1

print(run_compiled(loop, 20))
"""


def test_compiling_is_announced_once_and_a_full_disk_is_no_error(tmp_path):
    def errors(*words):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-B", tmp_path / "program.py", *words]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stdout) == (0, "42\n"), done.stderr
        return done.stderr

    (tmp_path / "program.py").write_text(PROGRAM)
    assert "cannot be kept" in errors("full")
    assert errors() == "emu: compiling its inner loops, which takes some seconds the first time\n"
    assert errors("kept") == ""


def test_a_loop_is_compiled_again_when_a_module_that_it_calls_changes(tmp_path):
    def answer():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-B", tmp_path / "program.py"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return int(done.stdout), "compiling" in done.stderr

    (tmp_path / "program.py").write_text(LOOP)
    (tmp_path / "part.py").write_text("def scaled(number): return 2 * number")
    assert [answer(), answer()] == [(41, True), (41, False)]
    (tmp_path / "part.py").write_text("def scaled(number): return 3 * number")
    assert answer() == (61, True)
