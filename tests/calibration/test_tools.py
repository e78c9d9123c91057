"""Each tool's tables, as people paste them."""

import contextlib
import os
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import emu
from emu.calibration.readers.files import read_file
from emu.calibration.readers.layouts import placed_rows
from emu.calibration.readers.measurements import is_plausible

TIMES = {64: 20.5, 4096: 24.25, 2**20: 130.75, 2**26: 7000.0}
FORCED = "node0:1:1 [0] NCCL INFO NCCL_ALGO set by environment to {}\n"


def found(rows):
    return {row.size: round(row.seconds * 1e6, 2) for row in rows}


def samples(logs):
    return {
        "nccl": logs.nccl(TIMES),
        "old nccl": logs.nccl(TIMES, old=True),
        "osu": logs.osu("Allreduce Latency", TIMES, full=True),
        "intel": logs.intel({"Allreduce": TIMES}),
        "gloo": logs.gloo(TIMES),
        "deepspeed": logs.deepspeed(TIMES),
    }


def each_line(change):
    return lambda text: "".join(change(at, line) + "\n" for at, line in enumerate(text.splitlines()))


PASTES = {
    "clock": each_line(lambda at, line: f"09:59:{at:02}  {line}"),
    "syslog": each_line(lambda at, line: f"Mar {at + 1:2} 10:00:01 n1 job[77]: {line}"),
    "date": each_line(lambda at, line: f"[Mon Mar 9 10:41:{at:02} PM UTC 2026] {line}"),
    "slashes": each_line(lambda at, line: f"2026/03/09 10:41:{at:02},123 - INFO - {line}"),
    "seconds": each_line(lambda at, line: f"[{at * 3.5:8.3f}] {line}"),
    "epoch": each_line(lambda at, line: f"{1772000000 + at} {line}"),
    "container": each_line(lambda at, line: f"2026-03-09T10:41:{at:02}.5+01:00 stdout F {line}"),
    "compose": each_line(lambda at, line: f"worker-1  | {line}"),
    "quoted": each_line(lambda at, line: f"> {line}"),
    "mpirun": each_line(lambda at, line: re.sub(r"^|(?<=\d\.)", "[job@1,0]<stdout>:", line)),
    "mpiexec": each_line(lambda at, line: "[0] " + re.sub(r"(?<=\.\d\d) ", "[0]  ", line, count=1)),
    "no hashes": each_line(lambda at, line: line.replace("#", "")),
    "single spaces": each_line(lambda at, line: " ".join(line.split())),
    "tabs": lambda text: re.sub(" +", "\t", text),
    "html": lambda text: f"<pre>{text.strip()}</pre>",
    "fence": lambda text: f"My time and size, 2 runs:\n```{text.strip()}```",
    "no last line end": str.strip,
}


@pytest.mark.parametrize("paste", PASTES)
def test_every_tool_reads_the_same_however_it_was_pasted(logs, paste):
    for tool, text in samples(logs).items():
        clean = read_file(logs.write(text))
        assert found(clean.rows) == TIMES, tool
        assert read_file(logs.write(PASTES[paste](text))) == clean, tool


def test_each_row_knows_its_library_its_memory_and_whose_time_it_is(logs):
    texts = [*samples(logs).values(), logs.csv([(4, 1, "ring", 64, 1.0)])]
    rows = [read_file(logs.write(text)).rows[0] for text in texts]
    assert [(row.library, row.buffer, row.over_ranks, row.dtype, row.ranks) for row in rows] == [
        *[("nccl", "gpu", "mean", "float32", None)] * 2,
        ("mpi", "host", "mean", "float32", None),
        ("mpi", "host", "mean", "float32", 4),
        ("gloo", "host", "mean", "float32", 4),
        ("nccl", "gpu", "mean", "float16", 4),
        (None, "host", "slowest", "float32", None),
    ]


def test_sizes_given_by_the_block_become_the_whole_vector(logs):
    def sizes(text):
        rows = placed_rows(read_file(logs.write(text)).rows, [2], [2], [])
        return {row.collective: row.size for row in rows}

    blocks, whole = ("Allgather", "Alltoall", "Gather", "Scatter"), ("Bcast", "Reduce", "Reduce_scatter")
    right = dict.fromkeys(("all_gather", "all_to_all", "gather", "scatter"), 256)
    right |= dict.fromkeys(("broadcast", "reduce", "reduce_scatter"), 64)
    assert sizes("".join(logs.osu(f"{name} Latency", {64: 1.0}) for name in blocks + whole)) == right
    tables = {name: {64: 1.0} for name in blocks + whole} | {"Barrier": {0: 2.0}, "Alltoallv": {64: 1.0}}
    assert sizes(logs.intel(tables, year=2018)) == right | {"barrier": 0}
    assert sizes(logs.intel(tables, year=2019)) == right | {"barrier": 0, "reduce_scatter": 256}
    assert sizes(logs.gloo({64: 1.0}, "allgather_ring")) == {"all_gather": 256}
    assert sizes(logs.deepspeed({64: 1.0}, "all_gather")) == {"all_gather": 256}
    assert sizes(logs.deepspeed({64: 1.0}, "all_to_all")) == {"all_to_all": 64}
    assert sizes("# OSU MPI Barrier Latency Test v7.4\n# Avg Latency(us)\n   3.25\n") == {"barrier": 0}


def test_the_smaller_tables_of_an_intel_job_fill_one_node_after_another(logs):
    text = "".join(logs.intel({"Allreduce": TIMES}, ranks, 8 - ranks) for ranks in (2, 4, 8))
    reading = read_file(logs.write(logs.intel({"PingPong": TIMES}, 2, 6) + text))
    assert {(row.nodes, row.ranks_per_node) for row in placed_rows(reading.rows, [2], [], [])} == {
        (1, 2),
        (1, 4),
        (2, 4),
    }
    assert not reading.probes  # its two ranks may have shared a node


@pytest.mark.parametrize(
    ("value", "algorithm"),
    [
        ("AllReduce:Ring", "ring"),
        ("tree;allreduce:ring;broadcast:tree", "ring"),
        ("allgather:ring", None),
        ("ring;allreduce:ring,tree", None),
        ("^tree", None),
        ("Tree;allgather:ring", "tree"),
    ],
)
def test_nccl_algo_counts_for_its_own_collective(logs, value, algorithm):
    assert read_file(logs.write(FORCED.format(value) + logs.nccl(TIMES))).rows[0].algorithm == algorithm


def test_columns_are_found_by_their_headings(logs):
    head = "size count type redop root time algbw busbw #wrong i_min algo\n"
    text = (
        head
        + "64 16 float sum -1 20.5 0.00 0.00 0 9.0 TREE\n4096 1024 float sum -1 24.25 0.17 0.25 0 9.0 RING\n"
    )
    markdown = "".join(f"| {' | '.join(line.split())} |\n" for line in text.splitlines())
    for paste in (
        text,
        markdown.replace("|\n", "|\n|--:|--:|\n", 1).replace("time", "**out-of-place time (us)**"),
    ):
        reading = read_file(logs.write(paste))
        assert (found(reading.rows), reading.warnings) == ({64: 20.5, 4096: 24.25}, [])
        assert [row.algorithm for row in reading.rows] == ["tree", "ring"]
    with pytest.raises(emu.ScenarioError, match="line 3: the benchmark's own check failed"):
        read_file(logs.write(text.replace("0.25 0", "0.25 7")))
    with pytest.raises(emu.ScenarioError, match=r"cputime.*without -C 1"):
        read_file(logs.write(text.replace("time", "cputime")))


def test_a_cputime_column_is_caught_without_its_header(logs):
    with pytest.raises(emu.ScenarioError, match="cputime"):
        read_file(logs.write("1048576 262144 float sum -1 4.17 1.95 2.92 0 4.24 1.95 2.93 0\n"))


def test_the_json_of_nccl_tests(logs):
    reading = read_file(logs.write(logs.nccl_json(TIMES)))
    assert (found(reading.rows), reading.warnings) == (TIMES, [])
    assert {(row.nodes, row.ranks_per_node, row.algorithm) for row in reading.rows} == {(2, 2, "tree")}
    assert "secret" not in repr(reading)


@pytest.mark.parametrize(
    ("title", "buffers"),
    [
        ("MPI-ROCM Latency Test", ["gpu"]),
        ("NCCL-CUDA Latency Test", ["gpu"]),
        ("MPI-CUDA Latency Test\n# Send Buffer on HOST (H) and Receive Buffer on HOST (H)", ["host"]),
        ("MPI_Get-CUDA latency Test", []),
        ("One Sided MPI_Put Latency Test", []),
        ("OpenSHMEM Put Test", []),
        ("MPI Multi-threaded Latency Test", []),
    ],
)
def test_osu_titles(logs, title, buffers):
    reading = read_file(logs.write(f"# OSU {title}\n# Size  Latency (us)\n8  1.50\n"))
    assert ([probe.buffer for probe in reading.probes], len(reading.skipped)) == (buffers, 1 - len(buffers))


def test_messages_between_cores_keep_their_scope(logs):
    reading = read_file(logs.write("scope,bytes,latency_us\nsame-l3,1,0.3\ninter-node,1,2\n"))
    assert [probe.scope for probe in reading.probes] == ["same_l3", "inter_node"]


PIECES = ["", "\n", " ", "#", "-", "0", "9" * 30, "nan", "inf", "N/A", "1e999", ",", '"', "٣", "²", ".", "|"]
PIECES += [
    " time ",
    " size ",
    " ms ",
    "\nnThread\n",
    "\n# OSU MPI Latency Test\n",
    FORCED.format(":;"),
    "(",
    "x",
]


@settings(
    max_examples=int(os.environ.get("EMU_FUZZ", 200)),
    deadline=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)
@given(
    kind=st.integers(0, 9),
    edits=st.lists(
        st.tuples(st.integers(0, 1500), st.integers(0, 40), st.sampled_from(PIECES) | st.text(max_size=5)),
        max_size=6,
    ),
)
def test_a_mangled_file_gives_sane_rows_or_a_clear_error(logs, kind, edits):
    text = [
        *samples(logs).values(),
        logs.nccl_json(TIMES),
        logs.osu("Latency", TIMES) + logs.osu("Bandwidth", TIMES),
        logs.csv([(2, 1, "ring", size, time) for size, time in TIMES.items()]),
        "scope,buffer,pairs,bytes,latency_us,bandwidth_MBps\ninter-node,host,1,0,1.5,\ninter-node,gpu,4,8,2,9\n",
    ][kind]
    for where, length, piece in edits:
        at = where % (len(text) + 1)
        text = text[:at] + piece + text[at + length :]
    with contextlib.suppress(emu.ScenarioError):
        reading = read_file(logs.write(text))
        assert all(row.size > 0 and is_plausible(row.size, row.seconds) for row in reading.rows)
        assert all(0 < (probe.seconds or probe.rate) < 1e30 for probe in reading.probes)
