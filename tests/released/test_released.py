"""The two promises to the users of each release: their files still open, and their programs still work."""

import json
import shutil
import subprocess
import sys

import pytest

import emu
from emu.reports.stored import read
from tests.released.record import COMMANDS, HERE, JOURNALS, arguments

STORED = [(version, name) for version, names in COMMANDS.items() for name in names]
EXPORTED = {
    "0.1.0": """Blocks CapacityError CheckError Cluster Comm DeadlockError EmuError Group Handle Job
        MismatchError RankFailedError RankTimeoutError Result Results ScenarioError View __version__
        all_gather assert_correct broadcast calibrate check fold predict reduce reduce_scatter run train
        world""",
    "0.2.0": "ANY CallTimeoutError Status tune",
    "0.3.0": "MistakeError diagnose",
}


def result_file(version, name):
    return HERE / version / "results" / f"{name}.json"


def holds(old, new):
    """Whether `new` has all that `old` has. Tables may have gained keys."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and holds(old[key], new[key]) for key in old)
    if isinstance(old, list):
        return isinstance(new, list) and len(old) == len(new) and all(map(holds, old, new))
    return old == new


@pytest.mark.parametrize(("version", "name"), STORED)
def test_a_stored_result_opens_whole(version, name, cli):
    path = result_file(version, name)
    stored = json.loads(path.read_text())
    assert stored["emu_version"] == version and holds(stored, read(path).as_dict())
    done = cli("report", path, "--csv", "rows.csv")
    assert done.status == 0 and all(run["label"] in done.out for run in stored["runs"])
    assert cli("compare", path, path, "--max-slowdown", "0").status == 0


@pytest.mark.parametrize(("version", "name"), STORED)
def test_a_command_still_runs_its_scenario(version, name, cli, monkeypatch):
    if name == "exec":
        pytest.importorskip("torch" if version == "0.1.0" else "ziglang")
    monkeypatch.chdir(HERE / version / "scenarios")
    done = cli(*arguments(version, name))
    assert done.status == 0, done.err
    before, now = json.loads(result_file(version, name).read_text()), json.loads(done.out)
    for old, new in zip(before["runs"], now["runs"], strict=True):
        assert old.keys() <= new.keys() and old["point"].keys() == new["point"].keys()
        assert all(new.get(key) == old.get(key) for key in ("status", "correct", "nodes", "ranks"))


@pytest.mark.parametrize(
    ("version", "name"),
    [("0.1.0", "predict-racks"), ("0.1.0", "bench"), ("0.2.0", "predict-gpus"), ("0.2.0", "run")],
)
def test_a_stored_result_runs_again_as_a_scenario(version, name):
    path = result_file(version, name)
    assert [run.status for run in emu.predict(path)] == ["ok"] * len(read(path))


@pytest.mark.parametrize("version", JOURNALS)
def test_a_journal_opens_and_gives_every_point(version, tmp_path):
    original = HERE / version / "journal.jsonl"
    journal = shutil.copy(original, tmp_path / "journal.jsonl")
    results = emu.predict(HERE / version / "scenarios" / JOURNALS[version]["predict"], resume=journal)
    kept, lines = original.read_text().splitlines(), journal.read_text().splitlines()
    assert lines[: len(kept)] == kept
    added = lines[len(kept) :]
    assert bool(added) == (version != emu.__version__)  # a release trusts only its own rows
    rows = [json.loads(line)["row"] for line in added or kept[1 : 1 + len(results)]]
    assert rows == [run.as_dict() for run in results]


@pytest.mark.parametrize("version", EXPORTED)
def test_a_program_that_uses_every_public_name_runs(version, tmp_path):
    program = HERE / version / "program.py"
    assert [name for name in EXPORTED[version].split() if f"emu.{name}" not in program.read_text()] == []
    done = subprocess.run([sys.executable, program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
