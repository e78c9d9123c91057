"""hwloc's and NCCL's XML, in small files of our own."""

import pytest

import emu
from tests.machine.networks import machine


def hwloc(cores=(2, 2, 2, 2), version=2):
    """Two sockets of two NUMA domains, each with one cache; and two InfiniBand cards."""
    domains, first = [], 0
    for count in cores:
        cpuset, inside = f'cpuset="{(2**count - 1) << first:#x}"', range(first, first := first + count)
        kind = 'type="L3Cache"' if version == 2 else 'type="Cache" depth="3"'
        cache = f'<object {kind} {cpuset} cache_size="4096">'
        cache += "".join(f'<object type="Core" cpuset="{1 << core:#x}"/>' for core in inside) + "</object>"
        domains.append((f'<object type="NUMANode" {cpuset}/>{cache}', sum(1 << core for core in inside)))
    kind, card = (
        "Package" if version == 2 else "Socket",
        '<object type="PCIDev" pci_type="0207 [15b3:1017]"/>',
    )
    sockets = "\n".join(
        f'<object type="{kind}" cpuset="{one[1] | other[1]:#x}">{one[0]}{other[0]}{card}</object>'
        for one, other in (domains[:2], domains[2:])
    )
    head = '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "hwloc2.dtd">\n'
    return f"{head}<topology>\n{sockets}\n</topology>\n"


def nccl(gpu="", nic=""):
    """Two sockets, each with a PCIe 4 switch over two GPUs and a NIC."""
    link = 'link_speed="16.0 GT/s PCIe" link_width="16"'
    devices = f'<pci class="0x030200" {link}>{gpu}</pci>' * 2 + f'<pci class="0x020700" {link}>{nic}</pci>'
    socket = f'<cpu><pci class="0x060400" {link}>{devices}</pci></cpu>'
    return f'<system version="1">{socket * 2}</system>'


@pytest.fixture
def read(tmp_path):
    def build(text, encoding="utf-8", **cluster):
        (tmp_path / "node.xml").write_bytes(text.encode(encoding))
        return machine(nodes=1, node_file=str(tmp_path / "node.xml"), **cluster)

    return build


def shape(built):
    return [(level.name, level.count, level.link_bandwidth) for level in built.settings.levels]


@pytest.mark.parametrize(("version", "encoding"), [(2, "utf-8"), (1, "utf-8-sig"), (2, "utf-16")])
def test_hwloc_gives_the_parts_and_says_what_it_assumed(read, version, encoding):
    built = read(hwloc(version=version).replace("\n", "\r\n"), encoding)
    assert shape(built) == [("socket", 2, 50e9), ("numa", 2, None), ("l3", 1, None)]
    cache = built.settings.levels[-1]
    assert (cache.cores, cache.cache_size, built.settings.nics) == (2, 4096, 2)
    assert "socket.link_bandwidth = 50 GB/s, numa.memory_bandwidth = 100 GB/s" in built.warnings[0]


def test_hwloc_gives_domains_with_unlike_numbers_of_cores(read):
    built = read(hwloc(cores=(2, 2, 2, 1)), ranks_per_node=7, binding="packed")
    assert [level[:2] for level in shape(built)] == [
        ("socket", 2),
        ("numa", 2),
        ("l3", 1),
        ("core", [2, 2, 2, 1]),
    ]


@pytest.mark.parametrize(("version", "rdma", "other"), [("2.0", 3, 2), ("3.0", 48, 3)])
def test_hwloc_counts_rdma_ports_and_sees_the_link_that_two_share(read, version, rdma, other):
    def port(bus, driver, inside=""):
        pci = f'pci_type="0200 [15b3:1017]" pci_busid="0000:{bus}" pci_link_speed="7.88"'
        return f'<object type="PCIDev" {pci}>{inside}<object type="OSDev" osdev_type="{driver}"/></object>'

    virtual = port("05:00.2", rdma, '<info name="PCIDevice" value="ConnectX-5 Virtual Function"/>')
    ports = port("05:00.0", rdma) + port("05:00.1", rdma) + virtual + port("06:00.0", other)
    card, text = '<object type="PCIDev" pci_type="0207 [15b3:1017]"/>', hwloc()
    text = (
        text.replace(card, "", 1)
        .replace(card, ports)
        .replace("<topology>", f'<topology version="{version}">')
    )
    settings = read(text).settings
    assert (settings.nics, settings.bandwidth) == (2, [7e9])
    assert [(slot.nics, slot.beside, slot.link_bandwidth) for slot in settings.nic_slots] == [
        ([0], [2, 3], None),
        ([1], [2, 3], None),
        ([0, 1], None, 7.88e9),
    ]


def test_stated_figures_win_and_are_no_longer_called_assumed(read):
    built = read(hwloc(), levels=[{"name": "socket", "link_bandwidth": "7 GB/s"}], bandwidth="1 GB/s")
    assert shape(built)[:2] == [("socket", 2, 7e9), ("numa", 2, None)]
    assert built.settings.bandwidth == [1e9]
    assert "assumed: numa.memory_bandwidth = 100 GB/s, l3.cache_bandwidth = 30 GB/s. " in built.warnings[0]


def test_nccl_gives_gpus_on_nvlink_or_under_pcie(read):
    written = read(nccl())
    assert (shape(written), written.settings.nics) == ([("gpu", 4, 300e9)], 2)
    assert "taken for A100 SXM 80 GB by the age of their PCIe" in written.warnings[0]
    assert "gpu.link_bandwidth = 300 GB/s" in written.warnings[0]
    dumped = read(nccl('<gpu sm="90"><nvlink count="18" tclass="0x068000"/></gpu>', '<net speed="400000"/>'))
    assert (shape(dumped), dumped.settings.bandwidth) == ([("gpu", 4, 450e9)], [50e9])
    assert "link_bandwidth" not in dumped.warnings[0]
    assert shape(read(nccl('<gpu sm="89"/>'))) == [
        ("socket", 2, 50e9),
        ("switch", 1, 31.5e9),
        ("gpu", 2, 31.5e9),
    ]


def test_the_file_is_found_beside_its_scenario_and_its_result_runs_again(tmp_path):
    (tmp_path / "node.xml").write_text(nccl())
    (tmp_path / "s.toml").write_text('[cluster]\nnodes = 2\nranks_per_node = 4\nnode_file = "node.xml"\n')
    first = emu.predict(tmp_path / "s.toml")
    assert "are assumed" in first[0].warnings[0]
    assert emu.predict(first.scenario)[0].time_s == first[0].time_s


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<algo name="ring"/>', "XML of another kind: it begins with <algo>"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><system>&b;</system>', "entities"),
        (hwloc()[:300], "not valid XML"),
        ("", "not valid XML"),
        ("<system/>", "lists no GPUs"),
        ("<topology/>", "lists no cores"),
        (nccl('<gpu sm="90"><nvlink count="-1"/></gpu>'), "is no number"),
        (hwloc().replace("4096", "many"), "is no number"),
        ("<system>" + " " * 2**23 + "</system>", "larger than the limit"),
    ],
    ids=range(9),
)
def test_bad_files_are_refused_with_the_cause(read, text, message):
    with pytest.raises(emu.ScenarioError, match=message):
        read(text)
