"""`emu tune --openmpi` and `--nccl`. Open MPI, if it is installed, loads the file."""

import csv
import shutil
import subprocess
from collections import Counter

import pytest

import emu
from emu import ScenarioError
from emu.algorithms.libraries.openmpi_algorithms import OPEN_MPI
from emu.schedule.schedule import SEND
from emu.sweeps.tuning_files import TuningFiles
from tests.algorithms.plans import goal, plan
from tests.support import command, write

SIZES = [64, 2**14, 2**22]
PROGRAM = """
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#define IS(name) !strcmp(word[0], name)
#define BOTH in, block, MPI_FLOAT, out, block, MPI_FLOAT
int main(int words, char **word) {
    int ranks, blocks[64];
    MPI_Comm all = MPI_COMM_WORLD;
    MPI_Init(&words, &word);
    MPI_Comm_size(all, &ranks);
    for (word++; *word; word += 2) {
        int count = atoi(word[1]) / 4, block = count / ranks;
        float *in = calloc(count, 4), *out = calloc(count, 4);
        for (int rank = 0; rank < ranks; rank++) blocks[rank] = block;
        if (IS("allreduce")) MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, all);
        if (IS("all_gather")) MPI_Allgather(BOTH, all);
        if (IS("reduce_scatter")) MPI_Reduce_scatter(in, out, blocks, MPI_FLOAT, MPI_SUM, all);
        if (IS("all_to_all")) MPI_Alltoall(BOTH, all);
        if (IS("broadcast")) MPI_Bcast(in, count, MPI_FLOAT, 0, all);
        if (IS("reduce")) MPI_Reduce(in, out, count, MPI_FLOAT, MPI_SUM, 0, all);
        if (IS("gather")) MPI_Gather(BOTH, 0, all);
        if (IS("scatter")) MPI_Scatter(BOTH, 0, all);
    }
    return MPI_Finalize();
}
"""


def read_rules(path):
    """As Open MPI reads it: numbers, with comments skipped. By collective, then ranks, then first size."""
    numbers = (int(word) for line in path.read_text().splitlines() for word in line.split("#")[0].split())

    def table(value):
        return {next(numbers): value() for _ in range(next(numbers))}

    rules = table(lambda: table(lambda: table(lambda: (next(numbers), next(numbers), next(numbers)))))
    assert next(numbers, None) is None
    return rules


def test_each_rows_winner_is_the_rule_that_applies_to_it(tmp_path):
    scenario = {
        "sweep": {"cluster.nodes": [4, 6]},
        **{name: {"size": SIZES} for name in ("allreduce", "all_gather")},
    }
    rows = emu.tune(scenario, openmpi=tmp_path / "rules")
    rules = read_rules(tmp_path / "rules")
    numbers = {
        2: {"recursive_doubling": 3, "ring": 4, "rabenseifner": 6},
        0: {"bruck": 2, "recursive_doubling": 3, "ring": 4},
    }
    for row in rows:
        collective = 2 if row.collective == "allreduce" else 0
        by_size = rules[collective][row.ranks]
        assert list(by_size) == sorted(by_size)
        assert min(by_size) == 0
        applies = by_size[max(size for size in by_size if size <= row.size_bytes)]
        assert applies == (numbers[collective][row.algorithm], 0, 0)
        assert {rival["algorithm"] for rival in row.rivals} <= numbers[collective].keys()
    assert len(rules[2][6]) > 1
    assert 3 not in {rule[0] for rule in rules[0][6].values()}  # which Open MPI runs only on powers of two


@pytest.mark.parametrize(("algorithm", "numbers"), [("recursive_halving", (2, 3)), ("ring", (3, 0))])
def test_reduce_scatter_block_has_numbers_of_its_own(tmp_path, algorithm, numbers):
    emu.tune(
        {"cluster": {"nodes": 4}, "reduce_scatter": {"algorithm": algorithm}}, openmpi=tmp_path / "rules"
    )
    assert read_rules(tmp_path / "rules") == {12 + at: {4: {0: (n, 0, 0)}} for at, n in enumerate(numbers)}


def test_open_mpi_is_never_given_segments_under_two_kibibytes(tmp_path):
    """With messages that cost nothing, smaller ones would always win."""
    cluster = {"nodes": 8, "bandwidth": "100 Mbit/s", "latency": "1 ns", "message_overhead": "1 ns"}
    table = {"algorithm": "chain", "size": "16 KiB"}
    emu.tune({"cluster": cluster, "broadcast": table}, openmpi=tmp_path / "rules")
    (rules,) = read_rules(tmp_path / "rules").values()
    assert rules[8][0][2] == 2048


@pytest.mark.skipif(not (shutil.which("ompi_info") and shutil.which("mpicc")), reason="needs Open MPI")
@pytest.mark.parametrize(("ranks", "turn"), [(4, 0), (4, 2), (4, 1), (6, 0), (6, 1), (6, 2)])
def test_open_mpi_sends_the_messages_of_the_schedules_that_were_timed(tmp_path, ranks, turn):
    """Every algorithm is named in some turn, with another for the next size, so that the boundary counts."""
    cases, sent = [], Counter()
    for name in OPEN_MPI.keys() - {"barrier"}:
        algorithms = [each for each in OPEN_MPI[name].algorithms if each.runs(goal(ranks, 100))]
        for step, size in enumerate((1920, 4800)):
            ours = algorithms[(turn + step) % len(algorithms)].ours
            cases.append((name, size, ours | ({"chunks": 4} if ours["name"] == "chain" else {})))
    rows = [
        row
        for name, size, algorithm in cases
        for row in emu.tune(
            {"cluster": {"nodes": ranks}, name: {"size": size, "algorithm": algorithm}},
            openmpi=tmp_path / "one",
        )
    ]
    TuningFiles.of(openmpi=tmp_path / "rules").write(rows)
    for name, size, algorithm in cases:
        schedule = plan(algorithm, [1] * ranks, size // 4, False, collective=name).schedule
        way = -1 if (name, algorithm["name"]) == ("reduce", "chain") else 1  # Open MPI's runs the other way
        if algorithm.get("window"):  # Open MPI counts no persistent request, so this one must show nothing
            continue
        for op in (schedule.kind == SEND).nonzero()[0]:
            pair = way * int(schedule.rank[op]) % ranks, way * int(schedule.peer[op]) % ranks
            sent.update({(*pair, "bytes"): 4 * schedule.count[op], (*pair, "messages"): 1})

    subprocess.run(["mpicc", "-x", "c", "-", "-o", tmp_path / "calls"], input=PROGRAM, text=True, check=True)
    settings = {
        **{"btl": "self,vader", "mpi_yield_when_idle": 1, "coll": "^han,hcoll,ucc"},
        **{"coll_tuned_use_dynamic_rules": 1, "coll_tuned_dynamic_rules_filename": tmp_path / "rules"},
        **{
            "pml_monitoring_enable": 2,
            "pml_monitoring_enable_output": 3,
            "pml_monitoring_filename": tmp_path / "seen",
        },
    }
    words = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", ranks]
    words += [word for setting in settings.items() for word in ("--mca", *setting)]
    words += [tmp_path / "calls", *(word for case in cases for word in case[:2])]
    subprocess.run(list(map(str, words)), stdin=subprocess.DEVNULL, check=True, timeout=120)
    seen = Counter()
    for line in (line for path in tmp_path.glob("seen.*") for line in path.read_text().splitlines()):
        kind, *fields = line.split() or [""]
        if kind == "I" and fields[0] != fields[1]:
            pair = int(fields[0]), int(fields[1])
            seen.update({(*pair, "bytes"): int(fields[2]), (*pair, "messages"): int(fields[4])})
    assert seen == sent


def test_nccls_table_covers_every_size_once_and_states_the_channels(tmp_path):
    cluster = {"preset": "dgx_a100", "ranks_per_node": 2}
    scenario = {
        "cluster": cluster,
        "sweep": {"cluster.nodes": [1, 2]},
        "allreduce": {"size": SIZES},
        "all_gather": {"size": 2**26},
        "all_to_all": {},
    }
    rows = emu.tune(scenario, nccl=tmp_path / "table")
    table = list(csv.reader(line for line in (tmp_path / "table").read_text().splitlines() if line[0] != "#"))
    assert {line[0] for line in table} == {"allreduce", "allgather"}
    for row in (row for row in rows if row.collective != "all_to_all"):
        shape = [row.collective.replace("_", ""), str(row.nodes), str(row.ranks), "-1", "-1"]
        own = [line for line in table if [line[0], *line[6:]] == shape]
        assert [int(line[1]) for line in own] == [0, *(int(line[2]) + 1 for line in own[:-1])]
        (applies,) = (line for line in own if int(line[1]) <= row.size_bytes <= int(line[2]))
        assert applies[3:6] == [str(row.parameters[key]) for key in ("algorithm", "protocol", "channels")]
        usual = {
            "cluster": cluster | {"nodes": row.nodes},
            row.collective: {"algorithm": "nccl", "size": row.size_bytes},
        }
        assert row.time_s <= emu.predict(usual)[0].time_s


def test_listed_algorithms_that_the_library_lacks_are_named(tmp_path):
    scenario = {"cluster": {"nodes": 2}, "allreduce": {"algorithm": ["direct", "ring"]}}
    (row,) = emu.tune(scenario, openmpi=tmp_path / "rules")
    assert row.algorithm == "ring"
    assert "direct did not compete: not in Open MPI" in row.warnings[0]


@pytest.mark.parametrize(
    ("library", "tables", "message"),
    [
        ("openmpi", {"sweep": {"cluster.latency": ["1 us", "10 ms"]}}, "two winners.*each cluster.latency"),
        ("openmpi", {"allreduce": {"algorithm": "direct"}}, "does not have direct"),
        ("openmpi", {"allreduce": {"wire": "bfloat16"}}, "leave out wire"),
        ("openmpi", {"allreduce": {}, "gather": {"counts": [1, 2, 3, 4]}}, "would have gaps"),
        ("nccl", {"all_to_all": {}}, "asks a tuner only about"),
    ],
)
def test_what_a_file_cannot_say_is_refused_and_the_old_file_stays(tmp_path, library, tables, message):
    (tmp_path / "old").write_text("kept")
    with pytest.raises(ScenarioError, match=message):
        emu.tune({"cluster": {"nodes": 4}, **tables}, **{library: tmp_path / "old"})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_the_command_writes_both_files_says_how_to_load_them_and_spares_its_input(tmp_path):
    text = '[cluster]\npreset = "dgx_h100"\nnodes = 1\nranks_per_node = 2\n[broadcast]\nsize = [8, 4096]\n'
    scenario = write(tmp_path, text)
    done = command("tune", scenario, "--openmpi", "rules", "--nccl", "table", cwd=tmp_path)
    assert done.returncode == 0
    assert f"coll_tuned_dynamic_rules_filename {tmp_path / 'rules'}" in done.stderr
    assert f"NCCL_TUNER_CONFIG_FILE={tmp_path / 'table'}" in done.stderr
    assert read_rules(tmp_path / "rules").keys() == {7}
    assert "\nbroadcast,0," in (tmp_path / "table").read_text()
    assert "already uses that file" in command("tune", scenario, "--openmpi", scenario).stderr
    assert scenario.read_text() == text
