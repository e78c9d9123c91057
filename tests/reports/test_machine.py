import json
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import emu
from emu.machine.description import describe
from emu.machine.fabric import Resources
from emu.machine.model import Machine
from emu.machine.switched import Switched
from emu.reports.html.machine_drawing import machine_as_html
from emu.reports.stored import read
from emu.reports.text.machine_parts import ranks_in_words
from emu.reports.text.machine_text import machine_as_text
from emu.scenario.model import Scenario
from tests.reports.test_stored import places

SOCKETS = """[cluster]
nodes = 6
ranks_per_node = 8
nics = 2
bandwidth = "100 Gbit/s"
nodes_per_rack = 3
uplink_bandwidth = "400 Gbit/s"
levels = [
  { name = "socket", count = 2, link_bandwidth = "70 GB/s" },
  { name = "numa", count = 2, memory_bandwidth = "45 GB/s" },
]
"""


@pytest.fixture
def show(cli):
    def run(scenario, *words):
        Path("s.toml").write_text(scenario, encoding="utf-8")
        done = cli("show", "s.toml", *words)
        assert done.status == 0, done.err
        return done.out

    return run


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def follows(text, *expected):
    return "\n".join(expected) in "\n".join(lines(text))


def test_racks_parts_nics_and_ranks_are_drawn(show):
    text = show(SOCKETS)
    assert follows(
        text,
        "1 × spines",
        "│ 2 links of 400 Gbit/s each way (uplink_bandwidth)",
        "2 × leaf",
        "│ 12 links of 100 Gbit/s each way (bandwidth)",
        "12 × NIC",
    )
    assert follows(text, "socket 2 70 GB/s -", "numa 4 - 45 GB/s")
    assert follows(text, "└─ socket 1 ranks 4-7 NIC 1", "├─ numa 2 ranks 4-5", "└─ numa 3 ranks 6-7")
    assert follows(show(SOCKETS, "--set", "binding=cyclic"), "└─ socket 1 ranks 1, 3, 5, 7 NIC 1")


def test_a_node_that_differs_is_shown_with_what_differs(show):
    text = show(
        '[cluster]\nnodes = 3\nranks_per_node = 2\nbandwidth = ["10 Gbit/s", "1 Gbit/s", "10 Gbit/s"]'
    )
    assert "node 0 and 1 more like it" in text
    assert lines(text)[-3:] == [
        "node 1 ranks 2-3 NIC 0",
        "",
        "network card (NIC) 1 Gbit/s each way (bandwidth)",
    ]


def test_a_torus_nodes_rate_is_called_that_of_its_links(show):
    text = show('[cluster]\nnodes = 12\nbandwidth = "1 Gbit/s"\nfabric = { name = "torus", shape = [4, 3] }')
    assert follows(text, "all its links together 4 Gbit/s each way (bandwidth)")


def test_a_graph_lists_its_links_and_its_names_stay_text(show):
    Path("links.csv").write_text(
        "from,to,bandwidth,latency\n<i>,B,1 Gbit/s,2 ms\nB,<i>,1 Gbit/s,2 ms\n"
        "B,C,2 Gbit/s,3 ms\nC,B,1 Gbit/s,3 ms\n"
    )
    text = show('[cluster]\nlinks = "links.csv"', "--html", "m.html")
    assert follows(text, "<i> ↔ B 1 Gbit/s 2 ms", "B → C 2 Gbit/s 3 ms", "C → B 1 Gbit/s 3 ms")
    assert "first node to others: 2 ms to 5 ms" in text
    page = Path("m.html").read_text(encoding="utf-8")
    assert "<i>" not in page and page.count("<circle") == 3 and page.count('class="wire"') == 2


def test_any_fabric_is_described_from_the_names_of_its_links():
    class Ring(Switched):
        """Two nodes on each of four routers, which form a ring."""

        def link_ends(self, link):
            at, back = divmod(link, 2)
            ends = (
                (f"node {at}", f"router {at // 2}")
                if at < 8
                else (f"router {at % 4}", f"router {(at + 1) % 4}")
            )
            return ends[::-1] if back else ends

    settings = Scenario.load({"cluster": {"nodes": 8}}).points[0].cluster
    (fabric := Ring(settings)).resources.append(Resources("ring_bandwidth", np.full(8, 5e9)))
    facts = describe(Machine(settings, fabric))
    assert follows(
        machine_as_text(facts),
        "4 × router",
        "↔ joined to each other by 4 links of 40 Gbit/s each way (ring_bandwidth)",
        "│ 8 links of 10 Gbit/s each way (bandwidth)",
        "8 × node",
    )
    assert machine_as_html(facts).count("<circle") == 12


def test_a_large_machine_stays_short(show):
    large = "[cluster]\nnodes = 3000\nranks_per_node = 64\nlevels = [{count = 32}, {count = 32}]"
    assert len(lines(text := show(large, "--html", "m.html"))) < 40 and "3,000 × node" in text
    assert Path("m.html").stat().st_size < 20_000


def test_a_sweep_shows_each_machine_once(show):
    swept = '[allreduce]\nsize = [4, 8]\n[sweep]\n"cluster.nodes" = [1, 2]'
    assert [machine["nodes"] for machine in json.loads(show(swept, "--json"))["machines"]] == [1, 2]


@pytest.mark.parametrize(
    ("ranks", "words"),
    [([], "no rank"), ([0, 1, 2, 8], "ranks 0-2, 8"), (range(1, 99, 2), "ranks 1, 3, ..., 97")],
)
def test_ranks_in_words(ranks, words):
    assert ranks_in_words(list(ranks)) == words


def test_a_report_draws_the_machine_and_no_stored_value_breaks_that(cli, saved):
    Path("s.toml").write_text(SOCKETS.replace("nodes = 6", "nodes = 4"))
    stored = json.loads(cli("predict", "s.toml", "--json", "--html", "r.html").out)
    assert re.search("<h2>Machine</h2>.*socket 1", Path("r.html").read_text(encoding="utf-8"), re.S)
    text, hostile = json.dumps(stored | {"runs": [], "scenario": {}}), "\"'><script>"
    for *path, last in list(places(stored["machines"], ("machines",)))[1:]:
        for value in (None, hostile, 0, 2**40, []):
            owner = result = json.loads(text)
            for key in path:
                owner = owner[key]
            owner[last] = value
            with suppress(emu.ScenarioError):
                assert "<script" not in machine_as_html(read(saved(result)).machines[0])
