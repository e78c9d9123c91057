"""No output replaces a file that the run reads or resumes from, on the command line or in Python."""

from pathlib import Path

import numpy as np
import pytest

import emu

ALGORITHM = """
import emu

def mine(world, data):
    emu.reduce(world, data)
    emu.broadcast(world, data)
"""
SCENARIO = """
[cluster]
links = "links.csv"

[allreduce]
data = "tensors.npy"
algorithm = { name = "hierarchical", between = "mine.py:mine" }
"""
INPUTS = ("scenario.toml", "links.csv", "tensors.npy", "mine.py", "rows.jsonl")


@pytest.fixture
def untouched(tmp_path, monkeypatch):
    """A scenario with files of every kind, which must all be the same when the test ends."""
    monkeypatch.chdir(tmp_path)
    Path("scenario.toml").write_text(SCENARIO)
    Path("links.csv").write_text("a,b,bandwidth,latency\nOslo,Rome,1 Gbit/s,20 ms\n")
    Path("mine.py").write_text(ALGORITHM)
    Path("neighbour.py").write_text("RADIX = 2\n")
    Path("melt.in").write_text("run 10\n")
    np.save("tensors.npy", np.ones((2, 4), np.float32))
    emu.predict("scenario.toml", resume="rows.jsonl")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    yield
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize(
    ("command", "flag"), [("predict", "--trace"), ("check", "--csv"), ("tune", "--html")]
)
def test_a_command_refuses_to_replace_an_input(command, flag, name, untouched, cli):
    done = cli(command, "scenario.toml", "--resume", "rows.jsonl", flag, name)
    assert done.status == 2 and f"cannot write {name}: this command already uses that file" in done.err


def test_another_name_of_an_input_is_that_input(untouched, cli):
    Path("soft.csv").symlink_to("links.csv")
    Path("hard.csv").hardlink_to("links.csv")
    assert [cli("predict", "scenario.toml", "--csv", name).status for name in ("soft.csv", "hard.csv")] == [
        2,
        2,
    ]


def test_code_that_the_run_might_import_is_never_replaced(untouched, cli):
    assert "it is Python code" in cli("predict", "scenario.toml", "--trace", "neighbour.py").err


@pytest.mark.parametrize("argument", ["melt.in", "--input=melt.in"])
def test_a_file_among_a_programs_arguments_is_an_input(argument, untouched, cli):
    done = cli("exec", "scenario.toml", "--csv", "melt.in", "neighbour.py", argument)
    assert done.status == 2 and "already uses that file" in done.err


def test_python_has_the_same_guard(untouched, monkeypatch):
    with pytest.raises(emu.ScenarioError, match="already uses that file"):
        emu.predict("scenario.toml", resume="links.csv")
    with pytest.raises(emu.ScenarioError, match="already uses that file"):
        emu.tune({"cluster": {"links": "links.csv"}}, openmpi="links.csv")
    results, links = emu.predict("scenario.toml"), Path("links.csv").absolute()
    results.write("other.csv")
    with monkeypatch.context() as elsewhere, pytest.raises(emu.ScenarioError, match="already uses that file"):
        elsewhere.chdir("..")
        results.write(links)
