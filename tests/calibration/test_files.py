import pytest

from emu import ScenarioError
from emu.calibration.readers.files import read_file

TIMES = {64: 20.5, 4096: 24.25, 2**20: 130.75, 2**26: 7000.0}
INFO = "node1:25:86 [0] NCCL INFO NET/OFI 4 2 float is not a row"


def found(reading):
    return {row.size: round(row.seconds * 1e6, 2) for row in reading.rows}


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(
    "tag", ["", "[1,0]<stdout>:", " 0: ", "[0] ", "node1: ", "2024-05-01T10:00:00.5Z ", "[n:1,0]<stdout>: "]
)
def test_nccl_rows_in_old_and_new_columns_behind_any_tag(logs, old, tag):
    lines = logs.nccl(TIMES, 3, 2, old=old).splitlines()
    text = "".join(f"{tag}{line}\r\n{tag}{INFO}\r\n" for line in lines)
    reading = read_file(logs.write("\ufeff" + text))
    assert found(reading) == TIMES
    assert {(row.nodes, row.ranks_per_node, row.dtype, row.algorithm) for row in reading.rows} == {
        (3, 2, "float32", None)
    }
    assert reading.warnings == []


@pytest.mark.parametrize(("old", "after"), [(True, " sum"), (False, " -1"), (False, " 0 ")])
def test_a_debug_line_in_the_middle_of_a_row(logs, old, after):
    lines = logs.nccl(TIMES, old=old).split("\n")
    lines = [line if line.startswith("#") else line.replace(after, f"{after}{INFO}\n", 1) for line in lines]
    assert found(read_file(logs.write("\n".join(lines)))) == TIMES


@pytest.mark.parametrize("old", [False, True])
def test_each_of_several_collectives_is_told_by_its_name_or_its_columns(logs, old):
    names = ("all_gather_perf", "all_reduce_perf", "reduce_scatter_perf", "sendrecv_perf")
    reading = read_file(logs.write("".join(logs.nccl(TIMES, old=old, name=name) for name in names)))
    assert [(row.collective, row.size, row.nodes) for row in reading.rows] == [
        (collective, size, 2)
        for collective in ("all_gather", "allreduce", "reduce_scatter")
        for size in TIMES
    ]
    assert reading.skipped == ["sendrecv_perf"]


def test_each_run_in_a_file_keeps_its_own_nodes_and_algorithm(logs):
    forced = "node0:1:1 [0] NCCL INFO NCCL_ALGO set by environment to Tree\n#       size"
    text = logs.nccl(TIMES, 2, 2).replace("#       size", forced) + logs.nccl(TIMES, 4, 1)
    text += "# smp-emu emulated cluster: algorithm rabenseifner, 10 Gbit/s\n" + logs.nccl(TIMES, 8, 1)
    assert {(row.nodes, row.algorithm) for row in read_file(logs.write(text)).rows} == {
        (2, "tree"),
        (4, None),
        (8, "rabenseifner"),
    }


def test_a_shortened_list_of_ranks_is_not_believed(logs):
    lines = [
        line for line in logs.nccl(TIMES, 4, 2).split("\n") if "node2" not in line and "node3" not in line
    ]
    assert {(row.nodes, row.ranks) for row in read_file(logs.write("\n".join(lines))).rows} == {(None, 8)}


@pytest.mark.parametrize("kind", ["new", "old", "osu", "full", "csv"])
def test_a_log_cut_anywhere_gives_only_whole_rows(logs, kind):
    times = TIMES | {2**27: 14000.5, 2**28: 28000.25, 2**29: 56000.75}
    text = {
        "new": logs.nccl(times),
        "old": logs.nccl(times, old=True),
        "osu": logs.osu("Allreduce Latency", times),
        "full": logs.osu("Allreduce Latency", times, full=True),
        "csv": logs.csv([(2, 1, "ring", size, time) for size, time in times.items()]),
    }[kind]
    start = text.rindex("\n", 0, text.index(str(2**29))) + 1
    for end in range(text.index(str(2**29)) + 1, text.index("\n", start)):
        reading = read_file(logs.write(text[:end]))
        assert found(reading).items() <= times.items()
        assert len(reading.rows) >= 6
        assert "cut off" in reading.warnings[0]


def test_failed_checks_are_named(logs):
    texts = [
        logs.nccl(TIMES, wrong=12).replace("1 FAILED", "0 OK"),
        logs.nccl(TIMES, old=True).replace("0 OK", "30 FAILED"),
        logs.osu("Allreduce Latency", TIMES).replace("24.25", "24.25   Fail"),
    ]
    for text in texts:
        with pytest.raises(ScenarioError, match="own check failed"):
            read_file(logs.write(text))


def test_osu_logs(logs):
    typed = logs.osu("Allreduce Latency", TIMES, full=True).replace("# Size", "# Datatype: MPI_INT.\n# Size")
    text = typed + logs.osu("Latency", {0: 1.0, 8: 1.25}) + logs.osu("Bandwidth", {8: 50.0})
    reading = read_file(logs.write(text + logs.osu("Bi-Directional Bandwidth", {8: 99.0})))
    assert (found(reading), reading.rows[0].dtype, reading.rows[0].nodes) == (TIMES, "int32", None)
    assert [(p.size, p.seconds, p.rate) for p in reading.probes] == [
        (0, 1e-6, None),
        (8, pytest.approx(1.25e-6), None),
        (8, None, 50e6),
    ]


def test_csv_as_a_spreadsheet_saves_it(logs):
    text = "My runs;;;\r\nTime (us);Bytes;Nodes;Algorithm\r\n20,5;64;4;Tree\r\n;;;\r\n24,25;4096;4;Tree\r\n"
    reading = read_file(logs.write(text, "runs.csv"))
    assert found(reading) == {64: 20.5, 4096: 24.25}
    assert (reading.rows[0].nodes, reading.rows[0].algorithm) == (4, "tree")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("Segmentation fault\n", "not the output of nccl-tests"),
        ("bytes,time_us\n8,-1\n", 'row 2, column "time_us"'),
        ("nodes,bytes,time_us\n2.5,8,1\n", "whole number"),
        ("bytes,latency_us,bandwidth_Mbps\n8,1,1\n", "megabits"),
        ("# Size  Avg Latency(us)\n8  1.00\n", "with its title"),
        ("Size,Avg Latency(us)\n8,1.00\n", "look like all-reduces"),
    ],
)
def test_bad_files_are_named(logs, text, message):
    with pytest.raises(ScenarioError, match=message):
        read_file(logs.write(text))


def test_csv_columns_that_tell_rows_apart_are_read_and_the_rest_named(logs):
    text = (
        "nodes,ranks,collective,op,bytes,Time (μs),gpu\n4,32,AllReduce,max,64,10,x\n4,32,allgather,,64,5,x\n"
    )
    reading = read_file(logs.write(text, "runs.csv"))
    assert [(row.ranks_per_node, row.op) for row in reading.rows] == [(8, "max"), (8, "sum")]
    assert [row.collective for row in reading.rows] == ["allreduce", "all_gather"]
    assert reading.notes[0].endswith(': "gpu".')
    for ranks in (2, 30):
        with pytest.raises(ScenarioError, match="ranks of all nodes"):
            read_file(logs.write(f"nodes,ranks,bytes,time_us\n4,{ranks},64,10\n", "runs.csv"))


def test_an_all_reduces_latency_is_not_taken_for_the_links(logs):
    with pytest.raises(ScenarioError, match="look like all-reduces"):
        read_file(logs.write("nodes,bytes,latency_us\n16,64,10\n16,4096,20\n", "runs.csv"))
    assert len(read_file(logs.write("nodes,bytes,latency_us\n2,64,1\n2,4096,2\n", "runs.csv")).probes) == 2


@pytest.mark.parametrize(
    ("heading", "doubted"), [("bandwidth_MBps", False), ("Bandwidth (MB/s)", False), ("bandwidth_mbps", True)]
)
def test_a_rate_that_could_be_bits_gets_a_warning(logs, heading, doubted):
    reading = read_file(logs.write(f"bytes,latency_us,{heading}\n4096,2,100\n", "link.csv"))
    assert reading.probes[0].rate == 100e6
    assert any("taken as megabytes" in warning for warning in reading.warnings) == doubted


def test_a_bench_log_says_what_the_fit_does_not_repeat(logs):
    text = "# smp-emu emulated cluster: algorithm dpml on 2 nodes\n" + logs.nccl(TIMES)
    reading = read_file(logs.write(text))
    assert "parameters of dpml" in reading.notes[0] and not reading.warnings
    narrow = text.replace("#       size", "# Messages travel as bf16.\n#       size")
    assert "messages as bf16" in read_file(logs.write(narrow)).warnings[0]


def test_collectives_stay_apart_when_the_comments_were_stripped(logs):
    text = logs.nccl({64: 1.0, 2**26: 900.0}, name="all_gather_perf") + logs.nccl(TIMES)
    reading = read_file(logs.write("".join(line for line in text.splitlines(True) if line[0] != "#")))
    assert [row.collective for row in reading.rows] == ["all_gather"] * 2 + ["allreduce"] * 4
    assert found(reading) == TIMES


def test_logs_pasted_with_an_indent_or_with_tabs(logs):
    indented = "".join(f"    [1,0]<stdout>:{line}" for line in logs.nccl(TIMES).splitlines(True))
    assert found(read_file(logs.write(indented))) == TIMES
    assert found(read_file(logs.write(logs.osu("Allreduce Latency", TIMES).replace(" ", "\t")))) == TIMES
