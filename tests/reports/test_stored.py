import copy
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import TypeAdapter, ValidationError

import emu
from docs.generate.field_tables import with_field_tables
from emu.reports import comparison, plotting
from emu.reports.export.spreadsheet import as_csv, as_records
from emu.reports.html import page
from emu.reports.messages import messages
from emu.reports.stored import read
from emu.reports.text import pivot
from emu.reports.text.table import as_text
from emu.results import Runs
from emu.results.parts import Amount
from emu.results.runs import ROW_KINDS
from emu.results.stored import about
from tests.reports.contests import tuned
from tests.support import ROOT


def test_the_manual_has_every_field():
    manual = (ROOT / "docs" / "reference" / "results.md").read_text(encoding="utf-8")
    assert with_field_tables(manual) == manual, "run: python -m docs.generate"
    fields = [name for table in (*(kind() for kind in ROW_KINDS), emu.Results()) for name in table.as_dict()]
    assert [name for name in fields if f"`{name}`" not in manual] == []


def test_one_line_adds_a_field_everywhere():
    @dataclass
    class Wider(emu.Result):
        joules: Amount | None = about("The energy that it took.")

    row = Wider(joules=2.5)
    assert Wider.from_dict(row.as_dict()) == row and Wider.from_dict(emu.Result().as_dict()).joules is None
    assert emu.Results([row]).as_dict()["runs"][0]["joules"] == as_records(Runs([row]))[0]["joules"] == 2.5
    with pytest.raises(ValidationError):
        TypeAdapter(Wider).validate_python({"joules": -1})


def test_report_prints_and_draws_what_the_run_did(cli):
    Path("s.toml").write_text("[cluster]\nnodes = 3\n")
    first = cli("predict", "s.toml", "--html", "first.html")
    Path("r.json").write_text(
        cli("predict", "s.toml", "--json", "--html", "first.html").out, encoding="utf-8"
    )
    assert cli("report", "r.json", "--html", "again.html").out == first.out
    assert Path("again.html").read_bytes() == Path("first.html").read_bytes()


def test_report_runs_nothing_that_the_scenario_names(cli, stored, saved, tmp_path):
    (tmp_path / "trap.py").write_text("open('sprung', 'w')\ndef mine(world, data): ...")
    result = stored("run")
    result["scenario"]["allreduce"]["algorithm"] = f"{tmp_path}/trap.py:mine"
    assert cli("report", saved(result), "--html", "r.html").status == 0
    assert not Path("sprung").exists()
    cli("check", "result.json")
    assert Path("sprung").exists()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: "", "is empty"),
        (lambda text: "[cluster]\nnodes = 2", "is not a result"),
        (lambda text: text[:900], "is damaged"),
        (lambda text: '{"traceEvents": []}', "not a result of smp-emu"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "from a newer smp-emu"),
        (lambda text: text.replace('"dilation": null', '"dilation": NaN'), "NaN is not a finite number"),
        (lambda text: text.replace('"dilation": null', '"dilation": "x"'), "damaged at runs[0].dilation"),
        (lambda text: text.replace('"point": {', '"point": {"a": ' + "[" * 99 + "]" * 99 + ","), "nest"),
        (lambda text: '{"a": ' + "[" * 100_000, "is damaged"),
    ],
)
def test_a_bad_file_is_named_as_such(damage, words, cli, stored):
    Path("bad.json").write_text(damage(json.dumps(stored("run"))))
    done = cli("report", "bad.json", "--html", "r.html")
    assert (done.status, done.out) == (2, "")
    assert "bad.json" in done.err and words in done.err
    assert [path.name for path in Path().iterdir()] == ["bad.json"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_that_a_windows_shell_saved_opens(encoding, stored, tmp_path):
    (tmp_path / "r.json").write_text(json.dumps(stored("run"), indent=1), encoding=encoding, newline="\r\n")
    assert read(tmp_path / "r.json") == emu.Results.from_dict(stored("run"))


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 1)):
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("command", ["run", "predict", "exec", "train", "tune"])
def test_any_value_anywhere_is_refused_or_shown_as_text(command, stored, saved, monkeypatch):
    monkeypatch.setattr(plotting, "as_svg", lambda *_: "")  # it gets numbers only, and is slow
    clean = tuned([64, 4096]).as_dict() if command == "tune" else stored(command)
    hostile = "\"'><script>\x1b"
    clean["runs"], clean["scenario"] = clean["runs"][:2], {"cases": [{"label": "x"}]}
    text = json.dumps(clean)
    for *path, last in list(places(clean))[1:]:
        for value in (None, hostile, 0, [], {hostile: hostile}, ...):
            owner = result = json.loads(text)
            for key in path:
                owner = owner[key]
            owner[last] = value
            if value is ...:
                del owner[last]
            with suppress(emu.ScenarioError):
                result = read(saved(result))
                assert "<script" not in page.as_html(result)
                assert "\x1b" not in as_text(result) + "".join(messages(result))
                as_csv(result)
                assert "<script" not in pivot.as_markdown(pivot.pivot(result)).replace("\\<", "")
                assert "\x1b" not in comparison.as_text(
                    comparison.compare(Runs.from_dict(clean), result, comparison.Limits(0, 0, 0))
                )


@pytest.mark.parametrize("option", ["--html", "--csv", "--trace"])
def test_an_unwritable_path_is_found_before_the_run(option, cli):
    Path("trap.py").write_text("def mine(world, data):\n    open('ran', 'w')")
    Path("s.toml").write_text('[cluster]\nnodes = 2\n[allreduce]\nalgorithm = "trap.py:mine"')
    done = cli("predict", "s.toml", option, "missing/out")
    assert done.status == 2 and "cannot write missing/out" in done.err
    assert not Path("ran").exists()


def test_a_run_that_is_interrupted_at_once_leaves_an_earlier_report_alone(cli):
    Path("stop.py").write_text("def mine(world, data):\n    raise KeyboardInterrupt")
    Path("s.toml").write_text('[cluster]\nnodes = 2\n[allreduce]\nalgorithm = "stop.py:mine"')
    Path("r.html").write_text("earlier")
    assert cli("predict", "s.toml", "--html", "r.html").status == 130
    assert Path("r.html").read_text() == "earlier"


def test_report_will_not_overwrite_its_input_or_fake_a_trace(cli, stored, saved):
    path = saved(stored("run"))
    assert cli("report", path, "--html", path).status == 2
    assert "emu predict" in cli("report", path, "--trace", "t.json").err


@pytest.mark.parametrize(
    ("command", "change", "options", "verdict"),
    [
        ("run", lambda run: {"time_s": run["time_s"] * 1.05}, [], None),
        ("run", lambda run: {"time_s": run["time_s"] * 0.5, "relative_error": 0}, [], None),
        ("run", lambda run: {"time_s": run["time_s"] * 1.06}, [], "slower by more than 5%"),
        ("run", lambda run: {"time_s": run["time_s"] * 1.06}, ["--max-slowdown", "7%"], None),
        ("run", lambda run: {"relative_error": run["relative_error"] * 3}, [], "relative error"),
        ("run", lambda run: {"status": "wrong", "correct": False}, [], "status ok, now wrong"),
        ("run", lambda run: {"relative_error": None}, [], "no longer has relative_error"),
        ("run", lambda run: {"host_bound": True}, [], "the host fell behind"),
        ("run", lambda run: {"label": "renamed"}, [], "missing"),
        ("train", lambda run: {"accuracy": run["accuracy"] - 0.02}, [], "accuracy"),
        ("train", lambda run: {"accuracy": run["accuracy"] - 0.02}, ["--max-accuracy-drop", "3%"], None),
    ],
)
def test_compare(command, change, options, verdict, cli, stored, saved):
    new = stored(command)
    new["runs"][0] |= change(new["runs"][0])
    new["runs"].reverse()
    files = saved(stored(command), "old.json"), saved(new, "new.json")
    done = cli("compare", *files, *options)
    assert done.status == done.out.count("REGRESSED") == bool(verdict)
    assert not verdict or f"REGRESSED: {verdict}" in done.out
    assert json.loads(cli("compare", *files, *options, "--json").out)["regressions"] == done.status


def test_compare_refuses_what_it_cannot_judge(cli, stored, saved):
    old = saved(stored("run"), "old.json")
    unrelated = cli("compare", old, saved(stored("exec")))
    assert unrelated.status == 2 and "no run in common" in unrelated.err
    ambiguous = cli("compare", old, old, "--max-slowdown", "0.05")
    assert ambiguous.status == 2 and "Write 0.05% or 5%" in ambiguous.err


def test_compare_sees_past_the_checkout_folder_and_warns_of_another_cluster(cli, stored, saved):
    old = stored("exec")
    new = copy.deepcopy(old)
    old["runs"][0]["point"] = {"allreduce.algorithm": "/ci/17/mine.py:ring"}
    new["runs"][0] |= {"point": {"allreduce.algorithm": "/ci/18/mine.py:ring"}, "nodes": 1}
    done = cli("compare", saved(old, "old.json"), saved(new))
    assert done.status == 0 and "nodes was 2 and is 1" in done.err


def test_compare_matches_quantities_however_they_are_spelt(cli, saved):
    old, new = (
        saved(emu.predict({"cluster": {"nodes": 2}}, {"size": sizes}).as_dict(), name)
        for name, sizes in (("old.json", ["1KiB", "4 MiB"]), ("new.json", [1024, "4M"]))
    )
    assert "0 of 2 runs regressed" in cli("compare", old, new).out


@pytest.mark.parametrize(
    "words",
    [
        ["predict", "wan.toml", "--csv", "mine.csv"],
        ["bench", "wan.toml", "--csv", "mine.csv"],
        ["train", "s.toml", "--set", "train.data=mine.csv", "--csv", "mine.csv"],
        ["exec", "s.toml", "--html", "mine.csv", "mine.csv"],
        ["predict", "s.toml", "--csv", "-"],
    ],
)
def test_an_output_never_replaces_an_input(cli, words):
    links = "a,b,bandwidth,latency\nx,y,1 Gbit/s,1 ms\n"
    files = {
        "mine.csv": links,
        "s.toml": "[cluster]\nnodes = 2\n",
        "wan.toml": '[cluster]\nlinks = "mine.csv"\n',
    }
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")
    done = cli(*words)
    assert done.status == 2 and "cannot write" in done.err
    assert Path("mine.csv").read_text(encoding="utf-8") == links
