import json
import subprocess
import sys

import pytest

import emu
from docs.generate.commands_page import commands_page
from tests.support import ROOT, SCENARIOS, command, runs_of, write

FIELDS = """label point algorithm parameters nodes ranks size_bytes count op seed dtype wire accumulate
    clock status error warnings times_s time_s predicted_s lower_bound_s algbw_GBps busbw_GBps network_bytes
    network_messages correct ranks_identical max_abs_error relative_error dilation host_bound host_s"""


def test_init_then_run(tmp_path):
    assert command("init", cwd=tmp_path).returncode == 0
    done = command("run", "scenario.toml", "--json", "--set", "cluster.ranks_per_node=2", cwd=tmp_path)
    (run,) = runs_of(done)
    assert done.returncode == 0 and run.keys() >= set(FIELDS.split())
    assert (run["correct"], run["network_bytes"], run["network_messages"]) == (True, 7340032, 56)
    assert run["busbw_GBps"] == pytest.approx(2**20 / run["time_s"] / 1e9 * 14 / 8)
    assert run["lower_bound_s"] == pytest.approx(1.5 * 2**20 / 1.25e9)


def test_init_never_overwrites(tmp_path):
    mine = write(tmp_path, "mine")
    done = command("init", cwd=tmp_path)
    assert done.returncode == 2 and "exists" in done.stderr and mine.read_text() == "mine"


def test_init_brings_the_files_that_an_example_needs(tmp_path):
    assert command("init", "my-algorithm", cwd=tmp_path).returncode == 0
    assert command("check", "scenario.toml", cwd=tmp_path).returncode == 0


def test_list():
    listing = json.loads(command("list", "--json").stdout)
    assert {"ring", "fmcc_rt", "mtree", "auto"} <= {entry["name"] for entry in listing["algorithms"]}
    assert {entry["name"] for entry in listing["examples"]} == {
        path.stem for path in SCENARIOS.glob("*.toml")
    }
    assert listing["collectives"]["allreduce"] == listing["algorithms"] and len(listing["collectives"]) == 9
    assert listing["collectives"]["all_to_all"][0].keys() == {"name", "description", "parameters"}
    assert "bfloat16" in command("list").stdout


def test_predict_measures_nothing_and_says_so():
    done = command("predict", SCENARIOS / "quickstart.toml", "--json")
    assert {(run["correct"], run["host_s"], run["dilation"]) for run in runs_of(done)} == {(None, None, None)}
    assert "unchecked" in done.stderr and done.returncode == 0


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--set", "expect.max_time=1us"], 1, "unmet"),
        (["--set", "cluster.bandwidth=10"], 2, "cluster.bandwidth"),
        (["--set", "nonsense"], 2, "KEY=VALUE"),
        (["--clock", "sundial"], 2, "virtual"),
        (["--csv", "nowhere/rows.csv"], 2, "cannot write"),
        (["--set", "faults=[{kind='kill', rank=1}]"], 3, "rank 1"),
    ],
)
def test_exit_statuses(tmp_path, words, status, said):
    done = command("run", SCENARIOS / "starter.toml", "--set", "run.clock=virtual", *words, cwd=tmp_path)
    assert done.returncode == status and said in done.stderr


def test_a_missing_file():
    done = command("run", "absent.toml")
    assert done.returncode == 2 and "absent.toml" in done.stderr


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_imports_stay_light():
    assert not loaded_by("import emu") & {"numpy", "pydantic", "zmq"}
    run = "import emu; assert emu.run({'cluster': {'nodes': 2}, 'run': {'clock': 'virtual'}})[0].correct"
    assert not loaded_by(run) & {"numba", "ml_dtypes", "scipy", "networkx", "matplotlib", "torch"}


def test_a_small_prediction_loads_only_what_it_needs():
    loaded = loaded_by("import emu; emu.predict({'cluster': {'nodes': 2}})")
    assert not loaded & {
        "llvmlite",
        "psutil",
        "rich",
        "zmq",
        "numpy.ma",
        "emu.scenario.fabric",
        "emu.checker",
    }


def test_every_public_name_exists():
    assert [name for name in emu.__all__ if not hasattr(emu, name)] == []


def test_the_page_of_commands_is_fresh():
    page = (ROOT / "docs" / "reference" / "commands.md").read_text(encoding="utf-8")
    assert page == commands_page(), "run: python -m docs.generate"
    assert "|  |" not in page, "an argument has no help"
