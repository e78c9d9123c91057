import json

import pytest

import emu
from tests.machine.networks import GBIT, both_ways, cycle, machine, one_way, predict

HEADER = "a,b,bandwidth_gbps,latency_ms\n"


@pytest.fixture
def load(tmp_path):
    def load(text, **cluster):
        (tmp_path / "wan.csv").write_text(text)
        return machine(links=str(tmp_path / "wan.csv"), **cluster)

    return load


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("a,b,bandwidth,latency\nOslo,Rome,2 Gbit/s,5 ms", {}),
        ("a,b,throughput_mbps,rtt_ms,notes\nOslo,Rome,2000,10,leased", {}),
        ("Links\n\nA;B;Bandwidth (GB/s);Latency [µs]\r\nOslo;Rome;0,25;5000\r\n;;;\r\n", {}),
        ("A,B,BANDWIDTH_GBPS,LATENCY_MS\nOslo,Rome,2,5", {}),
        ("a,b,Bandwidth (Gbit / s),latency_ms\nOslo,Rome,2,5", {}),
        ("a,b,bandwidth_GBps,latency_s\nOslo,Rome,0.25,0.005", {}),
        ("src,dst,bandwidth_gbit_s,latency_ms\nOslo,Rome,2,5\nrome,OSLO,2000 Mbps,5", {}),
        ("a,b,bandwidth_gbps,delay_ms\nOslo,Rome,2,10", {"links_latency": "round-trip"}),
        ("a,b,bandwidth_gbps,delay_ms\nOslo,Rome,2,5", {"links_latency": "one_way"}),
        ("a,b\nOslo,Rome", {"links_bandwidth": "2 Gbit/s", "latency": "5 ms"}),
        (HEADER + "Rome,Oslo,2,5\nRome,Bern,,", {"sites": ["oslo", "Rome"]}),
    ],
)
def test_every_spelling_gives_the_same_graph(load, text, keys):
    graph = load(text, **keys)
    assert graph.node_names == ["Oslo", "Rome"]
    assert sorted(graph.fabric.links) == [
        pytest.approx((*pair, 2 * GBIT, 0.005)) for pair in ((0, 1), (1, 0))
    ]
    assert graph.warnings == []


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (HEADER + "A,B,1,1\nB,C,1,1\nX,Y,1,1", {}, "disconnected: no route joins X, Y to A, B, C"),
        (HEADER + "A,B,1,1\nB,C,1,1", {"sites": ["A", "C"]}, "disconnected"),
        ("src,dst,bandwidth_gbps,rtt_ms\nA,B,1,1\nB,A,1,1\nB,C,1,1", {}, "both ways between C and A, B"),
        (HEADER + "A,B,1,1\n\nb,a,2,1", {}, "row 4: a duplicate link from B to A, which row 2 has"),
        (HEADER + "A,B,1,1\nB,C,1,", {}, 'row 3, column "latency_ms": the cell is empty for B to C'),
        (HEADER + "A,,1,1", {}, 'row 2, column "b": the cell is empty'),
        (HEADER + "A,A,1,1", {}, "row 2: a link from A to itself"),
        (HEADER + "A,B,0,1", {}, "row 2.*above zero"),
        (HEADER + "A,B,1,-1", {}, "row 2.*above zero"),
        (HEADER + "Oslo,B,1,1", {"sites": ["Olso"]}, 'no site "Olso". Did you mean Oslo'),
        (HEADER + "A,B,1,1", {"sites": ["A", "a"]}, "named twice"),
        (HEADER + "A,B,1,1", {"nodes": 3}, "nodes is 3, but the 2 sites"),
        (HEADER + "A,B,1,1", {"nodes_per_site": [1, 2, 3]}, "3 values do not fit 2 sites"),
        (HEADER + "A,B,1,1", {"links_latency": "round_trip"}, "means one_way"),
        (HEADER + "A,B,1,1", {"nodes_per_rack": 1, "uplink_bandwidth": "1 Gbps"}, "do not go together"),
        ("a,b,bandwidth,latency\nA,B,10,1 ms", {}, "has no unit"),
        ("a,b,bandwidth_gbps,delay_ms\nA,B,1,1", {}, "Set links_latency"),
        ("a,b,bandwidth_gbps,latency_ms,rtt_ms\nA,B,1,1,2", {}, "both give the latency"),
        ("a,b,bandwidth_gbps\nA,B,1", {}, "row 2: the link has no latency"),
        ("a,b,rtt_ms\nA,B,1", {}, "row 2: the link has no bandwidth"),
        ("x,y\nOslo,Rome", {}, "no header row with the columns a and b"),
        (
            HEADER + "".join(f"0,{site},1,1\n" for site in range(1, 501)),
            {},
            "501 sites, and the limit is 500",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_files_name_the_row_or_the_sites(load, text, keys, message):
    with pytest.raises(emu.ScenarioError, match=message):
        load(text, **keys)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"nodes": 2, "sites": ["A"]}, "sites needs a graph"),
        ({"links": []}, "must be a CSV, GML, GraphML or topology.conf file"),
        ({"links": "missing.csv"}, "cannot read"),
        ({"links": [{"a": 0, "b": 1, "bandwith": "1 Gbps"}]}, "table 1: unknown key.*Did you mean bandwidth"),
        ({"links": [{"a": 0, "dst": 1}]}, "needs either a and b"),
        ({"links": [{"a": 0, "b": [1]}]}, "b must be a site's name"),
        ({"links": [{"a": 0, "b": 1, "bandwidth": 5, "latency": "1 ms"}]}, "table 1, bandwidth.*no unit"),
        ({"links": both_ways([(0, 1)]) + one_way([(1, 0)])}, "table 2: a duplicate"),
    ],
)
def test_bad_tables(cluster, message):
    with pytest.raises(emu.ScenarioError, match=message):
        predict(cluster)


def test_topohub_by_name():
    topohub = pytest.importorskip("topohub")
    graph = machine(links="topohub:Polska", links_bandwidth="1 Gbit/s")
    edges = topohub.get("sndlib/polska", use_names=True)["edges"]
    latency = {graph.link_ends(at): link.latency for at, link in enumerate(graph.fabric.links)}
    assert len(latency) == 2 * len(edges)
    assert [latency[e["source"], e["target"]] for e in edges] == pytest.approx(
        [e["dist"] * 5e-6 for e in edges]
    )
    for name, message in (
        ("polksa", "sndlib/polska"),
        ("abilene", "several graphs"),
        ("polska", "links_bandwidth"),
    ):
        with pytest.raises(emu.ScenarioError, match=message):
            predict({"links": f"topohub:{name}"})


def test_names_that_look_alike_are_reported(load):
    (warning,) = load(HEADER + "Oslo,Rome,1,1\nRome,Oslo.,1,1").warnings
    assert '"Oslo" and "Oslo." are taken as two sites' in warning


def test_keys_without_effect_are_reported():
    run = predict({"links": both_ways(cycle(3)), "latency": "1 ms", "links_bandwidth": "1 Gbps"})
    assert [warning.split()[0] for warning in run.warnings] == ["cluster.links_bandwidth", "cluster.latency"]


def test_a_stored_scenario_keeps_its_nics_unlimited():
    first = emu.predict({"cluster": {"links": both_ways(cycle(3), gbits=400)}, "allreduce": {"size": "1 GB"}})
    again = emu.predict(json.loads(first.to_json())["scenario"])
    assert again[0].as_dict() == first[0].as_dict()


@pytest.mark.parametrize(
    ("headings", "unread", "key", "value"),
    [
        ("bandwidth_gbps,avg_rtt_ms", "avg_rtt_ms", "latency", "1 ms"),
        ("Link rate (Gbps),rtt_ms", "Link rate", "links_bandwidth", "1 Gbit/s"),
    ],
)
def test_a_column_that_may_hold_the_missing_figures_is_named(load, headings, unread, key, value):
    text = f"a,b,{headings}\nOslo,Rome,2,10\n"
    with pytest.raises(emu.ScenarioError, match=f'not read: "{unread}'):
        load(text)
    (warning,) = load(text, **{key: value}).warnings
    assert f"every link gets cluster.{key}" in warning and unread in warning


def test_keys_without_effect_are_named(load):
    graph = load("a,b,bandwidth_gbps\nOslo,Rome,2", latency="10 ms", links_latency="round_trip")
    assert "links_latency has no effect" in graph.warnings[0]
    racks = {"nodes_per_rack": 4, "uplink_bandwidth": "1 Mbit/s"}
    assert "uplink_bandwidth has no effect" in machine(nodes=4, **racks).warnings[0]
    assert machine(nodes=5, **racks).warnings == []
