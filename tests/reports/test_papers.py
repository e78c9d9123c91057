"""What goes into a paper or a notebook: --plot, --table and records."""

import re
import xml.etree.ElementTree as ElementTree
from html import unescape
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import emu
from emu.common.units import show_time
from emu.reports import charts
from emu.reports.text import pivot
from tests.reports.contests import tuned

ODD = r"_a $\frac$ <b>|*x* & 50% [y](z) #1 ~^--`"
ALGORITHMS = ["ring", "recursive_doubling"]


def predicted(nodes=4, **tables):
    return emu.predict({"cluster": {"nodes": nodes}} | tables)


@pytest.fixture(scope="module")
def by_size():
    algorithms = ["ring", {"name": "recursive_doubling", "label": ODD}]
    return predicted(allreduce={"algorithm": algorithms, "size": ["1 KiB", "4 MiB"]})


def cells(html):
    rows = re.findall(r"<tr.*?</tr>", html, re.S)
    return [list(map(unescape, re.findall(r"<t[hd](?: [^>]*)?>(.*?)</t[hd]>", row))) for row in rows]


def rendered(results):
    return cells(MarkdownIt("gfm-like", {"linkify": False}).render(pivot.as_markdown(pivot.pivot(results))))


def test_markdown_has_algorithms_across_sizes_down_and_the_fastest_in_bold(by_size):
    ring, other = (
        {run.size_bytes: show_time(run.time_s) for run in by_size if (run.label == ODD) == odd}
        for odd in (0, 1)
    )
    assert rendered(by_size) == [
        ["size", "ring", ODD],
        ["1 KiB", ring[1024], f"<strong>{other[1024]}</strong>"],
        ["4 MiB", f"<strong>{ring[2**22]}</strong>", other[2**22]],
    ]


def test_a_time_that_cannot_be_trusted_is_marked_and_never_the_best(by_size):
    results = by_size.as_stored()
    min(results, key=lambda run: run.time_s).status = "wrong"
    assert "strong" not in str(row := rendered(results)[1]) and row[2].endswith("us (wrong)")


def test_no_row_is_lost_when_nothing_tells_two_apart(by_size):
    twice = emu.Results([*by_size, *by_size], by_size.scenario, "predict")
    assert [row[0] for row in rendered(twice)] == ["size", "1 KiB", "1 KiB", "4 MiB", "4 MiB"]


def test_one_algorithm_is_laid_out_by_its_two_sweeps_and_one_sweep_keeps_its_columns():
    results = predicted(allreduce={"size": [64, 4096]}, sweep={"cluster.nodes": [2, 3]})
    assert rendered(results)[0] == ["size", "2 nodes", "3 nodes"]
    assert rendered(predicted(allreduce={"algorithm": ALGORITHMS}))[0][:3] == [
        "algorithm",
        "time",
        "bus bandwidth",
    ]


def test_latex_has_no_live_character_from_a_label(by_size):
    titles = pivot.as_latex(pivot.pivot(by_size)).splitlines()[4]
    assert titles.split(" & ")[2] == (
        r"\_a \$\textbackslash{}frac\$ \textless{}b\textgreater{}\textbar{}{*}x{*} \& 50\% {[}y](z) \#1 "
        r"\textasciitilde{}\textasciicircum{}-{}-{`} \\"
    )


@pytest.mark.parametrize(
    ("tables", "titles"),
    [
        ({"allreduce": {"algorithm": ALGORITHMS}}, []),
        ({"allreduce": {"size": [64, 4096]}}, ["Time against size", "Bus bandwidth against size"]),
        ({"barrier": {}, "sweep": {"cluster.latency": ["1 us", "1 ms"]}}, ["Time against latency"]),
        (
            {"all_gather": {"size": [64, 4096]}, "reduce": {"size": [64, 4096]}},
            ["Time against size, all_gather", "Time against size, reduce"],
        ),
    ],
)
def test_the_axes_are_what_was_swept(tables, titles):
    assert [chart.title for chart in charts.main_charts(predicted(**tables))] == titles


def test_a_parameter_makes_one_line_and_ranks_follow_nodes():
    results = predicted(sweep={"allreduce.algorithm.chunks": [1, 2, 4]})
    assert charts.main_charts(results)[0].series == {"ring": [(2**n, results[n].time_s) for n in range(3)]}
    results = predicted(cluster={"ranks_per_node": 2}, sweep={"cluster.nodes": [2, 4]})
    assert [list(chart.series) for chart in charts.main_charts(results)] == [["ring"], ["ring"]]


@pytest.mark.parametrize("kind", ["lines", "bars", "map"])
def test_a_label_is_drawn_as_it_is_written(kind, by_size, tmp_path):
    bars = emu.Results([run for run in by_size if run.size_bytes == 1024])
    results = {"lines": by_size, "bars": bars, "map": tuned([64, 4096], times={ODD: lambda *_: 1.0})}[kind]
    results.write(tmp_path / "figure.svg")
    ElementTree.parse(tmp_path / "figure.svg")
    drawn = (tmp_path / "figure.svg").read_text(
        encoding="utf-8"
    )  # a comment stands before each text's outlines
    assert r"<!-- _a $\frac$ &lt;b&gt;" in drawn


def test_the_options_write_their_files_and_refuse_other_kinds_before_the_run(cli):
    Path("s.toml").write_text("[cluster]\nnodes = 2\n")
    Path("r.json").write_text(cli("predict", "s.toml", "--plot", "a.PDF", "--table", "a.tex", "--json").out)
    assert cli("report", "r.json", "--plot", "b.pdf", "--table", "b.md").status == 0
    assert (
        Path("a.PDF").read_bytes() == Path("b.pdf").read_bytes()
        and b"/Type3" not in Path("b.pdf").read_bytes()
    )
    assert "\\toprule" in Path("a.tex").read_text(encoding="utf-8") and "| ring" in Path("b.md").read_text(
        encoding="utf-8"
    )
    for option in ("--plot", "--table"):
        done = cli("predict", "s.toml", option, "c.docx")
        assert (done.status, done.out) == (2, "") and "its name must end in" in done.err


def test_pandas_takes_the_records_and_the_results(by_size):
    import pandas

    frame = pandas.DataFrame(by_size.records())
    assert (
        frame.pivot(index="allreduce.size", columns="label", values="time_s").loc[1024, "ring"]
        == by_size[0].time_s
    )
    assert frame["critical_path.link_s"].dtype == float
    assert list(pandas.DataFrame(by_size)["time_s"]) == [run.time_s for run in by_size]


def test_a_notebook_shows_the_commands_table(by_size):
    table = cells(by_size._repr_html_())
    assert table[0][:4] == ["#", "algorithm", "size", "time"] and ODD in [row[1] for row in table]
    assert "<b>" not in by_size._repr_html_() and emu.Results()._repr_html_()


def test_with_nothing_to_plot_the_rows_still_decide_the_exit_code(cli):
    Path("s.toml").write_text('[cluster]\nnodes = 2\n[[faults]]\nkind = "kill"\nrank = 0\n')
    done = cli("predict", "s.toml", "--plot", "a.png", "--table", "a.md")
    assert done.status == 3 and "a.png: It was not written" in done.err
    assert not Path("a.png").exists() and "failed" in Path("a.md").read_text(encoding="utf-8")
