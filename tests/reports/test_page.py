import json
from pathlib import Path

import pytest

import emu
from emu.reports import charts
from emu.reports.html.page import as_html
from tests.reports.browser import CHROMIUM, Browser

HOSTILE = "</title><script>console.error(1)</script><img src=x.png> $\\frac$ " + "w" * 90


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def test_the_browser_notices_errors_and_requests(browser, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="missing.png"><script>nothing()</script>')
    complaints, requests = browser.open(tmp_path / "bad.html", 800)
    assert "nothing is not defined" in json.dumps(complaints)
    assert requests == [(tmp_path / "missing.png").as_uri()]


@pytest.mark.parametrize(
    ("command", "captions"),
    [
        (
            "run",
            ["Bus bandwidth against size", "Time against size", "Relative error against time", "Network"],
        ),
        ("predict", ["Timeline", "Network", "Trees"]),
        ("exec", ["Timeline", "Network"]),
        ("train", ["Test accuracy against time", "Test loss against time"]),
    ],
)
def test_a_page_opens_offline_wide_and_narrow(command, captions, browser, stored, tmp_path):
    result = json.loads(json.dumps(stored(command)).replace('"Oslo"', json.dumps(HOSTILE)))
    for run in result["runs"]:
        run["label"], run["warnings"] = HOSTILE, [HOSTILE]
    (page := tmp_path / "report.html").write_text(as_html(emu.Results.from_dict(result)), encoding="utf-8")
    for width in (1280, 360):
        assert browser.open(page, width) == ([], [])
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
    assert browser.evaluate("document.querySelectorAll('script, img').length") == 0
    assert HOSTILE in browser.evaluate("document.querySelector('tbody').textContent")
    drawn = browser.evaluate(
        "[...document.querySelectorAll('figure')].filter(f => f.querySelector('svg')?.clientWidth > 150)"
        ".map(f => f.firstChild.firstChild.textContent.trim())"
    )
    assert set(captions) <= set(drawn)


def test_1024_ranks_make_a_small_page_and_a_small_result(cli):
    Path("s.toml").write_text(
        '[cluster]\nnodes = 512\nranks_per_node = 2\n[allreduce]\nalgorithm = "binomial_tree"'
    )
    done = cli("predict", "s.toml", "--json", "--html", "r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    assert len(page) < 100_000 and len(done.out) < 50_000
    assert "16 of 1,024 ranks and the busiest 8 of 1,024 links" in page


def test_the_strips_show_what_the_timer_saw(cli):
    """1 ms of sending, 2 ms in flight, 1 ms of reducing; node 1 fills a third of its NIC."""
    Path("s.toml").write_text(
        '[cluster]\nnodes = 2\nbandwidth = ["1 GB/s", "3 GB/s"]\ncore_bandwidth = "1 GB/s"\n'
        'latency = "2 ms"\nmessage_overhead = "1 ns"\n'
        '[allreduce]\nalgorithm = "recursive_doubling"\nsize = "1 MB"'
    )
    (run,) = json.loads(cli("predict", "s.toml", "--json", "--html", "r.html").out)["runs"]
    first, last = "9" * 60 + "0" * 180, "0" * 180 + "9" * 60
    assert run["activity"]["ranks"][0] == {"rank": 0, "send": first, "work": last}
    loads = {link["name"]: link["load"] for link in run["activity"]["links"]}
    assert (loads["node 0 out"], loads["node 1 out"]) == (first, first.replace("9", "3"))
    assert ["node 0", "switch", 0.25] in run["links"]["busiest"]


def test_charts_have_a_line_for_each_rival_and_a_panel_for_each_node_count():
    algorithms = ["ring", "direct", "rabenseifner"]
    tables = {
        "allreduce": {"algorithm": algorithms, "size": [64, 4096]},
        "sweep": {"cluster.nodes": [2, 3, 4]},
    }
    results = emu.predict(tables)
    found = {chart.title: chart.series for chart in charts.charts(results)}
    panel = found["Time against size, 3 nodes"]
    assert list(panel) == algorithms
    assert panel["ring"] == [(r.size_bytes, r.time_s) for r in results if (r.label, r.nodes) == ("ring", 3)]
    assert len(found["Bus bandwidth against nodes"]) == 6
