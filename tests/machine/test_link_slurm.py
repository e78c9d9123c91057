"""Slurm's topology.conf as `cluster.links`."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.machine.description import describe
from emu.machine.link_slurm import expand
from tests.machine.networks import machine

CLEAN = "SwitchName=west Nodes=c[08-11]\nSwitchName=east Nodes=c[12-15]\nSwitchName=top Switches=west,east\n"
HOSTS = [f"c{number:02}" for number in range(8, 16)]


@pytest.fixture(scope="module")
def conf(tmp_path_factory):
    def write(text=CLEAN, **keys):
        path = tmp_path_factory.getbasetemp() / "topology.conf"
        path.write_bytes(text.encode())
        return {"links": str(path), **keys}

    return write


@pytest.mark.parametrize(
    ("written", "names"),
    [
        ("a[8-10]", "a8 a9 a10"),
        ("a[098-100,7],login", "a098 a099 a100 a7 login"),
        ("r[1-2]-n[01,03].ib", "r1-n01.ib r1-n03.ib r2-n01.ib r2-n03.ib"),
    ],
)
def test_host_lists(written, names):
    assert expand(written) == names.split()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff# Our fabric\r\n\r\nswitchname = west  NODES=c[08-09],\\\r\nc10,c11 # rack 1\r\n"
        'SwitchName=top\tSwitches="west,east" LinkSpeed=9\r\nSwitchName=east Nodes=c1[2-5]',
        "SwitchName=west Level=0 LinkSpeed=1 Nodes=c[08-11]\n"
        "SwitchName=east Level=0 LinkSpeed=1 Nodes=c[12-15]\n"
        "SwitchName=top Level=1 LinkSpeed=1 Nodes=c[08-15] Switches=west,east\n",
    ],
    ids=["clean", "as people write it", "scontrol"],
)
def test_nodes_hang_under_leaves_and_a_spine(conf, text):
    built = machine(**conf(text, links_bandwidth="1 GB/s"))
    assert (list(built.node_names), built.warnings) == (HOSTS, [])
    assert set(built.capacity[: built.network_links]) == {1e9}
    tiers = [(tier["name"], tier["count"]) for tier in describe(built)["network"]["tiers"]]
    assert tiers == [("node", 8), ("leaf", 2), ("spine", 1)]


@pytest.mark.parametrize(
    ("text", "keys", "oversubscription"),
    [
        (CLEAN, {"links_bandwidth": "1 GB/s"}, 4),
        (CLEAN + "SwitchName=top2 Switches=west,east", {"links_bandwidth": "1 GB/s"}, 2),
        (CLEAN.replace("west,", "west,west2,") + "SwitchName=west2 Nodes=c[08-11]", {}, 1),
    ],
    ids=["one spine", "two spines", "rails and no rates"],
)
def test_it_takes_as_long_as_the_same_fat_tree(conf, text, keys, oversubscription):
    tree = {
        "nodes": 8,
        "fabric": {"name": "fat_tree", "nodes_per_switch": 4, "oversubscription": oversubscription},
    }
    call = {"algorithm": "direct", "size": ["64 B", "64 MiB"]}
    ours, theirs = (
        emu.predict({"cluster": cluster | {"bandwidth": "1 GB/s"}, "all_to_all": call})
        for cluster in (conf(text, **keys), tree)
    )
    assert [run.time_s for run in ours] == pytest.approx([run.time_s for run in theirs])
    assert any("Set cluster.links_bandwidth" in warning for warning in ours[0].warnings) == (not keys)


def test_nics_that_take_the_links_rate_choose_the_transport_and_can_be_bought_faster(conf):
    cluster = conf("SwitchName=only Nodes=c[1-4]", links_bandwidth="50 Gbit/s", library="mpich")
    cluster |= {"core_bandwidth": "1 TB/s", "memory_bandwidth": "10 TB/s"}
    (run,) = emu.predict({"cluster": cluster, "allreduce": {"size": "64 MiB"}})
    assert run.transport == "infiniband"
    assert "with twice the bandwidth" in run.explanation


def test_a_job_has_some_of_the_nodes(conf):
    assert list(machine(**conf(nodes=5)).node_names) == HOSTS[:5]
    assert list(machine(**conf(sites=["c[09,11]", "East"])).node_names) == ["c09", "c11", *HOSTS[4:]]
    assert list(machine(**conf(CLEAN + "SwitchName=island Nodes=far", sites=["top"])).node_names) == HOSTS


@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        ("BlockName=b Nodes=n[1-18]", {}, "line 1: blocks .* nodes_per_switch"),
        ("SwitchName=a Nodes=n[4-1]", {}, "rising range"),
        ("SwitchName=a Nodes=n[1-4", {}, "brackets"),
        ("SwitchName=a Nodes=n1, n2", {}, "no space"),
        ("SwitchName=a Node=n1", {}, "Did you mean nodes"),
        ("SwitchName=a Nodes=n[0-9999]x[0-9999]", {}, "limit"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", {}, "below itself"),
        ("SwitchName=a Switches=b", {}, "no line defines"),
        (CLEAN + "SwitchName=top Nodes=x", {}, "line 4: the switch top is defined twice"),
        (CLEAN + "SwitchName=both Nodes=x Switches=top", {}, "both Nodes and Switches"),
        (CLEAN + "SwitchName=island Nodes=x", {}, "no route joins island"),
        (CLEAN, {"nodes": 9}, "only 8"),
        (CLEAN, {"sites": ["c16"]}, 'no switch "c16"'),
        (CLEAN, {"nodes_per_site": 2}, "says where the nodes are"),
    ],
)
def test_faulty_files_are_refused_with_the_cause(conf, text, keys, words):
    with pytest.raises(emu.EmuError, match=words):
        machine(**conf(text, **keys))


@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text('[]-,=#\\" \n01aé', max_size=3))
def test_a_mangled_file_gives_a_machine_or_a_clear_error(conf, at, length, piece):
    with suppress(emu.ScenarioError):
        names = machine(**conf(CLEAN[:at] + piece + CLEAN[at + length :])).node_names
        assert 0 < len(names) == len(set(names))
