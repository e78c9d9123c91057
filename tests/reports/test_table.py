import csv
import io
import re
import subprocess
import sys

import pytest

import emu
from emu.common.units import show_time
from emu.reports import comparison
from emu.reports.export.spreadsheet import as_csv
from emu.reports.html.page import as_html
from emu.reports.text.table import as_text
from tests.support import SCENARIOS

opened = emu.Results.from_dict


def predicted(**tables):
    return emu.predict({"cluster": {"nodes": 2}} | tables)


def titles(result):
    return re.split(r"  +", as_text(result).split("\n\n")[1].splitlines()[0].strip())


def test_only_settings_that_vary_get_a_column():
    result = predicted(sweep={"cluster.latency": ["1 us", "2 us"], "cluster.nodes": [2]})
    assert titles(result)[:4] == ["#", "algorithm", "latency", "time"]
    assert "allreduce, 1 MiB of float32, sum; predicted without" in as_text(result)


def test_a_label_stands_for_its_case_and_without_one_the_settings_show():
    cases = [{"cluster.latency": "1 us"}, {"cluster.latency": "9 us", "allreduce.algorithm": "direct"}]
    assert "latency" in titles(predicted(cases=cases))
    assert "latency" not in titles(predicted(cases=[case | {"label": n} for n, case in enumerate(cases)]))


def test_a_wall_run_shows_both_times_and_every_doubt(stored):
    result = stored("run")
    for run in result["runs"]:
        run |= {"clock": "wall", "dilation": 50.0, "time_s": 1.5 * run["predicted_s"], "host_bound": False}
    result["runs"][0] |= {"host_bound": True, "extrapolated": True, "range_s": [1e-5, 3e-5], "correct": False}
    result["runs"][0]["parameters"] = {"chosen": "direct"}
    first, result = result["runs"][0], opened(result)
    text, doubts = as_text(result), {"host fell behind", "extrapolated", "likely time"}
    assert {"measured time", "predicted time", "picked", *doubts} <= set(titles(result))
    row = next(line for line in text.splitlines() if line.startswith("1  ring"))
    for cell in (
        show_time(first["time_s"]),
        show_time(first["predicted_s"]),
        "10 us to 30 us",
        "direct",
        "NO",
    ):
        assert cell in row
    assert "the predicted critical path" in text and "50 times slow motion" in text


def test_each_kind_of_row_is_explained(stored):
    assert "The kill fault on rank 1 fired at 1 ms." in as_text(opened(stored("predict")))
    assert "53% compute, 30% communication, 18% waiting" in as_text(opened(stored("exec")))
    assert "Limited by communication" in as_text(opened(stored("train")))
    checked = as_text(opened(stored("check")))
    assert "proved" in checked and "time" not in checked and "Limited" not in checked


def test_a_long_sweep_names_limits_in_a_column():
    text = as_text(predicted(allreduce={"count": [4**power for power in range(13)], "op": ["sum", "max"]}))
    assert "limited by" in text and "Limited by" not in text


def test_the_quickstart_is_narrow_and_loads_no_drawing_library():
    script = (
        "import sys, atexit, emu.cli.main as m;"
        "atexit.register(lambda: print({'matplotlib', 'rich'} & set(sys.modules), file=sys.stderr)); m.main()"
    )
    words = [sys.executable, "-c", script, "predict", SCENARIOS / "quickstart.toml"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert done.stderr.endswith("set()\n")
    assert max(map(len, done.stdout.splitlines())) <= 115
    assert done.stdout.count("Limited by") == 5


def rows(result):
    return list(csv.DictReader(io.StringIO(as_csv(result), newline="")))


def test_csv_has_swept_keys_and_parameters_as_numbers():
    sweep = {
        "cluster.bandwidth": ["10 Gbit/s"],
        "cluster.latency": ["50us"],
        "allreduce.algorithm.chunks": [1, 2],
    }
    result = predicted(allreduce={"algorithm": "ring", "size": ["4M"]}, sweep=sweep)
    first, second = rows(result)
    keys = ("cluster.bandwidth", "cluster.latency", "allreduce.size", "parameters.chunks")
    assert [float(second[key]) for key in keys] == [1.25e9, 50e-6, 4 * 2**20, 2]
    assert float(first["time_s"]) == result[0].time_s
    assert float(first["critical_path.link_s"]) == result[0].critical_path["link_s"]
    assert first["correct"] == ""


@pytest.mark.parametrize("label", ["=1+1", "+x", "-x", "@SUM(A1)", " =x", "\tx"])
def test_csv_defuses_formulas(label):
    assert rows(predicted(cases=[{"label": label}]))[0]["label"] == f"'{label}"


def test_text_stays_in_its_cell_and_cannot_steer_a_terminal():
    label = 'a,"b"\n\x1b[2Jé'
    result = predicted(cases=[{"label": label}])
    assert rows(result)[0]["label"] == label
    assert 'a,"b"\\n\\x1b[2Jé' in as_text(result)


def test_a_failed_row_keeps_its_place_in_csv(stored):
    healthy, killed = rows(opened(stored("predict")))
    assert (healthy["error.kind"], killed["error.kind"], killed["time_s"]) == ("", "rank_failed", "")


def test_collectives_share_their_columns():
    sizes = {"size": [64, 4096]}
    result = predicted(allreduce=sizes | {"algorithm": ["ring", "direct"]}, all_gather=sizes, barrier={})
    assert titles(result)[:5] == ["#", "collective", "algorithm", "size", "time"]
    assert re.search(r"barrier +recursive_doubling +- ", as_text(result))
    assert "gather, 1 MiB of float32, root 1;" in as_text(predicted(gather={"root": 1}))


def test_compare_tells_collectives_with_one_label_apart():
    old, new = predicted(allreduce={}, all_gather={}), predicted(all_gather={})
    verdicts = comparison.compare(old, new, comparison.Limits(0, 0, 0))["runs"]
    assert [(each["name"], each["status"]) for each in verdicts] == [
        ("ring, allreduce", "regressed"),
        ("ring, all_gather", "ok"),
    ]


def test_a_job_shows_its_costliest_lines():
    times = {"compute_s": 0.003, "communication_s": 0.001, "waiting_s": -1e-20}
    job = emu.Job("job.py", profile=[{"site": "<b>.py:5", "call": "allreduce", "calls": 12, **times}])
    result = emu.Results([job], command="exec")
    assert re.split(r"  +", as_text(result).splitlines()[-1]) == [
        "<b>.py:5",
        "allreduce",
        "12",
        "3 ms",
        "0 s",
        "1 ms",
    ]
    assert "<td>&lt;b&gt;.py:5</td>" in as_html(result)
