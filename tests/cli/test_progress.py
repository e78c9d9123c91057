"""Long work says what it is doing."""

import os
import pty
import select
import subprocess
import sys

from tests.support import write

# Its recording lasts until the test has seen what it waits for.
PATIENT = """
import sys

def patient(world, data):
    sys.stdin.read()
"""
TABLES = {"cluster": {"nodes": 1}, "allreduce": {"algorithm": "mine.py:patient"}}
IN_PYTHON = [sys.executable, "-c", f"import emu; print(emu.predict({TABLES})[0].status)"]


def seen_until(wanted, words, folder, ends):
    (folder / "mine.py").write_text(PATIENT)
    ours, theirs = ends
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": theirs}
    with subprocess.Popen(words, cwd=folder, env=os.environ | {"TERM": "xterm"}, **pipes) as process:
        seen = b""
        while wanted not in seen and len(seen) < 20_000 and select.select([ours], [], [], 30)[0]:
            seen += os.read(ours, 4096)
        output = process.communicate(timeout=60)[0]
    os.close(ours)
    os.close(theirs)
    return seen, output


def test_a_function_shows_a_bar_on_a_terminal(tmp_path):
    seen, output = seen_until(b"working on: patient", IN_PYTHON, tmp_path, pty.openpty())
    assert b"working on: patient" in seen and output == b"ok\n"


def test_a_command_writes_lines_to_a_log(tmp_path):
    scenario = write(tmp_path, '[cluster]\nnodes = 1\n[allreduce]\nalgorithm = "mine.py:patient"')
    seen, _ = seen_until(b"\n", [sys.executable, "-m", "emu", "predict", scenario], tmp_path, os.pipe())
    assert b"0 of 1 rows done; working on: " in seen and b"\x1b" not in seen


def test_a_function_leaves_a_log_alone(tmp_path):
    (tmp_path / "mine.py").write_text(PATIENT.replace("sys.stdin.read()", "__import__('time').sleep(3.5)"))
    done = subprocess.run(IN_PYTHON, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ok\n", "")
