"""Servers of GPUs from NCCL's and RCCL's XML and from nvidia-smi, in small files of our own."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.common.units import parse_rate
from emu.scenario.node_files import gpu_models
from emu.scenario.presets import PRESETS
from tests.machine.networks import machine

GB = 1e9


def pci(bus, kind, inside="", speed=16, width=16, device=""):
    link = f'link_speed="{speed}.0 GT/s PCIe" link_width="{width}"'
    return f'<pci busid="0000:{bus:02x}:00.0" class="{kind}" {link} device="{device}">{inside}</pci>'


def gpu(dev, peers=(), links=1, tag="nvlink", more="", model='sm="80"', **slot):
    wires = "".join(
        f'<{tag} target="0000:{peer:02X}:00.0" count="{links}" tclass="0x030200"/>' for peer in peers
    )
    return pci(dev, "0x030200", f'<gpu dev="{dev}" {model}>{wires}{more}</gpu>', **slot)


def mesh(count, **keys):
    return "".join(gpu(dev, set(range(count)) - {dev}, **keys) for dev in range(count))


def nic(bus, megabits=200_000, **slot):
    return pci(bus, "0x020700", f'<nic><net name="ib{bus}" speed="{megabits}"/></nic>', **slot)


def switch(*below, **slot):
    return pci(255, "0x060400", "".join(below), **slot)


def system(*domains):
    return "<system>" + "".join(f"<cpu>{domain}</cpu>" for domain in domains) + "</system>"


def matrix(*rows, nics=0):
    names = [f"GPU{at}" for at in range(len(rows))] + [f"NIC{at}" for at in range(nics)]
    lines = ["\t" + "\t".join([*names, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"])]
    return "\n".join(lines + ["\t".join([f"GPU{at}", *row.split()]) for at, row in enumerate(rows)]) + "\n"


ON_SWITCH = '<nvlink target="fffffff:ffff:ff" count="12" tclass="0x068000"/>'
SWITCHED = "".join(gpu(dev, more=ON_SWITCH) for dev in range(4))
BRIDGED = matrix(
    "X NV12 SYS SYS PIX SYS 0-7 0 N/A",
    "NV12 X SYS SYS PIX SYS 0-7 0 N/A",
    "SYS SYS X NV12 SYS NODE 8-15 1 N/A",
    "SYS SYS NV12 X SYS NODE 8-15 1 N/A",
    nics=2,
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(text, **cluster):
        path = tmp_path_factory.getbasetemp() / "server"
        path.write_text(text, "utf-8")
        return {"nodes": 1, "node_file": str(path), **cluster}

    return save


def shape(cluster):
    return [
        (each.name, each.count, each.link_bandwidth, each.wiring)
        for each in machine(**cluster).settings.levels
    ]


def rate(cluster, source, target):
    """In GB/s, of one long message on the bare hardware."""
    bare = {"library": "none", "core_bandwidth": "1000 TB/s", "ranks_per_node": 4}
    return 1e3 / sum(machine(**bare | cluster).message_alone(source, target, 1e12))


def notes(cluster):
    return " ".join(machine(**cluster).warnings)


def test_two_gpus_of_a_mesh_have_only_their_own_links(saved):
    cluster = saved(system(mesh(4, links=4)))
    assert shape(cluster) == [("gpu", 4, 300 * GB, "mesh")]
    assert rate(cluster, 0, 1) == pytest.approx(100, rel=0.01)


@pytest.mark.parametrize(("gcn", "link"), [("gfx942:xnack-", 48), ("940", 48), ("910", 36), ("908", 24)])
def test_xgmi_has_the_rate_that_rccl_expects(saved, gcn, link):
    cluster = saved(system(mesh(4, tag="xgmi", model=f'sm="304" gcn="{gcn}"')), ranks_per_node=4)
    assert shape(cluster) == [("gpu", 4, 3 * link * GB, "mesh")]
    (run,) = emu.predict({"cluster": cluster, "allreduce": {"size": "1 GiB"}})
    assert run.library == "rccl"
    assert run.time_s > 1.5 * 2**30 / (3 * link * GB)


def test_links_that_do_not_join_all_gpus_leave_the_rest_to_pcie(saved):
    cluster = saved(system("".join(gpu(dev, [(dev + 2) % 4], 12) for dev in range(4))))
    assert rate(cluster, 0, 2) == pytest.approx(300, rel=0.01)
    assert rate(cluster, 0, 1) == pytest.approx(0.75 * 31.5, rel=0.01)


def test_a_ring_of_links_is_a_matrix(saved):
    ring = saved(system("".join(gpu(dev, [(dev + 1) % 4, (dev - 1) % 4], 2) for dev in range(4))))
    assert shape(ring) == [("gpu", 4, 100 * GB, ((0, 2, 0, 2), (2, 0, 2, 0), (0, 2, 0, 2), (2, 0, 2, 0)))]


@pytest.mark.parametrize(
    ("device", "link", "reduces", "memory"),
    [
        ("0x20b0", 300, False, 40),
        ("0x2335", 450, True, 140),
        ("0x2324", 200, True, 80),
        ("0x26b9", 15.8, False, 45),
    ],
)
def test_the_device_number_tells_the_model_whatever_the_age_of_pcie(saved, device, link, reduces, memory):
    cluster = saved(system("".join(pci(bus, "0x030200", speed=8, device=device) for bus in range(8))))
    settings = machine(**cluster).settings
    assert (settings.levels[-1].link_bandwidth, settings.levels[-1].switch_reduces) == (link * GB, reduces)
    assert settings.memory == [memory * 2**30]
    assert "taken for" not in notes(cluster)


def test_eight_v100_with_no_links_listed_are_wired_as_a_dgx_1(saved):
    ((_, _, link, wiring),) = shape(
        saved(system("".join(pci(bus, "0x030200", device="0x1db1") for bus in range(8))))
    )
    assert (link, wiring[0], wiring[5]) == (150 * GB, (0, 1, 1, 2, 2, 0, 0, 0), (0, 2, 0, 0, 1, 0, 2, 1))


def test_a_dump_of_several_hosts_is_one_nvlink_domain(saved):
    text = (
        system(SWITCHED, SWITCHED)
        .replace("<cpu>", '<cpu host_hash="1">', 1)
        .replace("<cpu>", '<cpu host_hash="2">')
    )
    (level,) = machine(**saved(text)).settings.levels
    assert (level.count, level.nodes_per_switch) == (4, 2)


def test_a_narrow_slot_slows_its_gpu_and_is_named(saved):
    cluster = saved(system("".join(gpu(dev, width=4 if dev == 2 else 16) for dev in range(4))))
    assert rate(cluster, 0, 2) == pytest.approx(rate(cluster, 0, 1) / 4, rel=0.01)
    assert "narrow slot: GPU 2 (0000:02:00.0) at 7.88 GB/s" in notes(cluster)


def test_domains_and_switches_may_hold_unlike_numbers_of_gpus(saved):
    cluster = saved(system(switch(gpu(0), gpu(1), width=8) + gpu(2), "", gpu(3)))
    assert [level[:2] for level in shape(cluster)] == [("socket", 2), ("switch", [2, 1]), ("gpu", [2, 1, 1])]
    rates = [rate(cluster, *pair) for pair in ((0, 1), (1, 2), (2, 3))]
    assert rates == pytest.approx([31.5, 0.75 * 15.8, 0.75 * 31.5], rel=0.01)


@pytest.mark.parametrize(
    ("inside", "together", "words"),
    [
        (SWITCHED + nic(8) + nic(9), 2 * 0.75 * 31.5, ""),
        (switch(SWITCHED, nic(8), nic(9)), 50, ""),
        (SWITCHED + switch(nic(8), nic(9)), 0.75 * 31.5, "ib8 + ib9 behind 31.5 GB/s"),
        (SWITCHED + nic(8) + nic(9).replace("09:00.0", "08:00.1"), 0.75 * 31.5, "ib8 + ib9 behind"),
        (switch(SWITCHED, nic(8, width=4), nic(9, width=4)), 2 * 7.88, "ib8 behind 7.88 GB/s"),
        (switch(SWITCHED) + nic(8) + nic(9), 0.75 * 31.5, ""),
        (
            switch(SWITCHED, nic(8), nic(9), nic(10, 25_000)) + nic(11),
            50,
            "left out, for their rate or their",
        ),
        (switch(SWITCHED, nic(8, 2 * 10**8), nic(9, 2 * 10**8)), 50, "200 Tbit/s for ib8, which no NIC has"),
    ],
    ids=["own slots", "near", "one link", "two ports", "narrow", "gpus on one link", "storage", "absurd"],
)
def test_nics_carry_what_their_pcie_links_let_through(saved, inside, together, words):
    cluster = saved(system(inside), nodes=2, ranks_per_node=4, library="none")
    call = {"algorithm": {"name": "direct", "window": "all"}, "size": "8 GB"}
    (run,) = emu.predict({"cluster": cluster, "all_to_all": call})
    assert 16 / run.time_s == pytest.approx(together, rel=0.05)
    assert words in notes(cluster)


def test_the_loopback_interface_is_no_nic(saved):
    cluster = saved(system(SWITCHED + '<nic><net name="lo" speed="10000"/></nic>'))
    assert "bandwidth = 200 Gbit/s" in notes(cluster)


def test_other_nics_than_the_files_do_not_get_its_slots(saved):
    assert machine(**saved(system(SWITCHED + switch(nic(8), nic(9))), nics=1)).settings.nic_slots is None


@pytest.mark.parametrize(
    ("gpus", "links", "link", "wiring"),
    [
        (4, 6, 450, "mesh"),
        (4, 4, 300, "mesh"),
        (4, 12, 300, "switch"),
        (8, 18, 450, "switch"),
        (16, 6, 150, "switch"),
    ],
)
def test_nvidia_smi_tells_a_mesh_from_a_switch(saved, gpus, links, link, wiring):
    cluster = saved(
        matrix(*(f"NV{links} " * at + "X" + f" NV{links}" * (gpus - 1 - at) for at in range(gpus)))
    )
    assert shape(cluster) == [("gpu", gpus, link * GB, wiring)]
    assert f"gpu.link_bandwidth = {link} GB/s" in notes(cluster)
    assert "gpu.link_bandwidth" not in notes(
        cluster | {"levels": [{"name": "gpu", "link_bandwidth": "1 TB/s"}]}
    )


def test_nvidia_smi_gives_the_pcie_tree_and_a_nic_for_each_gpu_at_most(saved):
    rows = (
        "X PIX NODE SYS PXB PXB PXB SYS",
        "PIX X NODE SYS PXB PXB PXB SYS",
        "NODE NODE X SYS NODE NODE NODE SYS",
    )
    cluster = saved(matrix(*rows, "SYS SYS SYS X SYS SYS SYS PHB", nics=4))
    assert [level[:2] for level in shape(cluster)] == [
        ("socket", 2),
        ("switch", [2, 1]),
        ("switch2", 1),
        ("gpu", [2, 1, 1]),
    ]
    assert [slot.beside for slot in machine(**cluster).settings.nic_slots] == [[0, 1], [0, 1], [3]]


@pytest.mark.parametrize(
    "text",
    [
        BRIDGED.expandtabs().strip().replace("\n", "\r\n"),
        "$ nvidia-smi topo -m\n" + BRIDGED.replace("GPU0", "\x1b[4mGPU0", 1).replace("ID\n", "ID\x1b[0m\n"),
        BRIDGED.replace("GPU0", "[4mGPU0", 1)
        + "NIC0\tPIX\tPIX\n\nLegend:\n  X    = Self\n  NV#  = a bonded set\n",
        BRIDGED.replace("NIC", "mlx5_").replace("SYS\tNODE", "SYSNODE"),
        "".join(f"| {line.replace(chr(9), ' | ')} |\n" for line in BRIDGED.splitlines()).replace(
            "\n", "\n|---|:-:|\n", 1
        ),
        f"<details>GPU0 and GPU1 are slow:\n```\n{BRIDGED}```\n</details>",
        BRIDGED.replace("\tPIX", "\nPIX").replace("\tNIC0", "\nNIC0").lower(),
    ],
    ids=["spaces", "colours", "legend", "old names, lost tabs", "table", "fenced", "wrapped"],
)
def test_nvidia_smi_reads_alike_however_it_was_pasted(saved, text):
    clean = machine(**saved(BRIDGED)).settings
    assert [level.name for level in clean.levels] == ["socket", "switch", "slot", "gpu"]
    assert machine(**saved(text)).settings.model_dump() == clean.model_dump()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BRIDGED.partition("\n")[2], "lacks the first line"),
        (BRIDGED.rpartition("GPU3")[0], "a column for GPU3, but no row"),
        (BRIDGED.replace("X\tNV12", "X", 1), "6 columns, but the row of GPU0 has 5"),
        (BRIDGED.replace("NV12", "NV4", 1), "NV4 from GPU0 to GPU1, but NV12 back"),
        (matrix("X OK", "OK X"), 'and then "OK"'),
        ("SwitchName=a Nodes=b", "has no matrix of GPUs"),
    ],
)
def test_a_damaged_matrix_is_refused_with_the_cause(saved, text, words):
    with pytest.raises(emu.ScenarioError, match=words):
        machine(**saved(text))


@given(
    st.sampled_from([BRIDGED, system(switch(mesh(2), nic(8)), gpu(2, more=ON_SWITCH) + nic(9))]),
    st.integers(0, 2000),
    st.integers(0, 6),
    st.sampled_from(["", "0", "-", "99999", "X", "NV0", "\n", " ", "GPU1", "inf"]),
)
def test_a_mangled_file_gives_a_machine_or_a_clear_error(saved, text, at, length, piece):
    at %= len(text)
    with suppress(emu.ScenarioError):
        assert machine(**saved(text[:at] + piece + text[at + length :])).capacity.min() > 0


@pytest.mark.parametrize(
    ("preset", "name"),
    [
        *(
            ("dgx_a100", "A100 SXM 80 GB"),
            ("dgx_h100", "H100 SXM"),
            ("hgx_h200", "H200 SXM"),
            ("dgx_b200", "B200"),
        ),
        *(("gb200_nvl72", "GB200"), ("mi300x", "MI300X"), ("mi355x", "MI355X"), ("pcie_8gpu", "L40S")),
    ],
)
def test_a_file_and_a_preset_agree_on_a_gpu(preset, name):
    values, model = PRESETS[preset].values, gpu_models.named(name)
    assert (values["flops"], values["memory"]) == (model.flops, f"{model.memory_gib} GiB")
    assert parse_rate(values["levels"][-1]["memory_bandwidth"]) == model.memory_rate * GB
