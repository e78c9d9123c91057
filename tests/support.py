"""Helpers that tests of several rooms share."""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
SCENARIOS = ROOT / "scenarios"
COMMAND = [sys.executable, "-m", "emu"]


def command(*words, cwd=None, **options):
    """Run `emu`. Whatever goes wrong, it must not show a traceback of its own."""
    done = subprocess.run(
        [*COMMAND, *map(str, words)], cwd=cwd, capture_output=True, text=True, timeout=240, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def runs_of(done):
    return json.loads(done.stdout)["runs"]


def write(folder, text, name="scenario.toml"):
    path = folder / name
    path.write_text(text, encoding="utf-8")
    return path


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return value


class Traced:
    """An `emu` command whose descendants can be found even after it has died."""

    def __init__(self, folder, *words):
        self.mark, self.scratch = uuid.uuid4().hex, Path(f"/tmp/t{uuid.uuid4().hex[:8]}")
        self.scratch.mkdir()
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, words)],
            cwd=folder,
            env=os.environ | {"EMU_TEST_MARK": self.mark, "TMPDIR": str(self.scratch)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def processes(self):
        return [
            process
            for process in psutil.process_iter(["environ", "status"])
            if (process.info["environ"] or {}).get("EMU_TEST_MARK") == self.mark
            and process.info["status"] != psutil.STATUS_ZOMBIE
        ]

    def ranks(self, count):
        """The ranks' processes, in order, once all are up."""

        def started():
            children = psutil.Process(self.process.pid).children()
            ranks = [rank for launcher in children for rank in launcher.children()]
            return len(ranks) == count and all(rank.num_threads() > 3 for rank in ranks) and ranks

        return sorted(eventually(started), key=lambda rank: (rank.create_time(), rank.pid))

    def finish(self):
        """Wait for the end, see that nothing is left, and return standard output and error."""
        output, errors = self.process.communicate(timeout=120)
        eventually(lambda: not self.processes(), 20)
        assert not list(Path("/dev/shm").glob(f"emu-{self.process.pid}-*"))
        self.scratch.rmdir()  # fails unless it is empty
        assert "Traceback" not in errors, errors
        return output, errors


def rank_processes():
    """The ranks of the clusters that this process has up."""
    return [rank for launcher in psutil.Process().children() for rank in launcher.children()]
