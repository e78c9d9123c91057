"""The real Open MPI under our rules: its values are right, and it sends the messages that were timed."""

import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import emu
from emu.algorithms.libraries.library import Call
from emu.algorithms.libraries.openmpi_numbers import COMMUTATIVE, FUNCTIONS
from emu.algorithms.libraries.openmpi_offers import offers, own_choice
from emu.schedule.collectives import COLLECTIVES
from emu.schedule.schedule import SEND
from tests.algorithms.plans import plan

MPICC, MPIEXEC = (shutil.which(f"{name}.openmpi") for name in ("mpicc", "mpiexec"))
pytestmark = pytest.mark.skipif(not (MPICC and MPIEXEC), reason="needs mpicc.openmpi and mpiexec.openmpi")

MONITORED = sorted(FUNCTIONS.keys() - {"barrier", "reduce_scatter_block"})
COUNTS = (0, 1, 3, 8, 61, 8192)
ONE_OF_EACH = """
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
        if (IS("allgather")) MPI_Allgather(BOTH, all);
        if (IS("reduce_scatter")) MPI_Reduce_scatter(in, out, blocks, MPI_FLOAT, MPI_SUM, all);
        if (IS("alltoall")) MPI_Alltoall(BOTH, all);
        if (IS("bcast")) MPI_Bcast(in, count, MPI_FLOAT, 0, all);
        if (IS("reduce")) MPI_Reduce(in, out, count, MPI_FLOAT, MPI_SUM, 0, all);
        if (IS("gather")) MPI_Gather(BOTH, 0, all);
        if (IS("scatter")) MPI_Scatter(BOTH, 0, all);
    }
    return MPI_Finalize();
}
"""
# Of the rules that version 0.2.0 wrote for two abci_v nodes, those for reduce and for scatter.
OLD_REDUCE, OLD_SCATTER = "1  11 1 8 2  0 5 0 0  2049 3 0 2048", "1  15 1 8 2  0 2 0 0  2049 1 0 0"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    subprocess.run([MPICC, Path(__file__).with_name("awkward_calls.c"), "-o", folder / "awkward"], check=True)
    subprocess.run([MPICC, "-x", "c", "-", "-o", folder / "calls"], input=ONE_OF_EACH, text=True, check=True)
    return folder


def start(ranks, rules, *command, **settings):
    """Over shared memory and loopback only."""
    settings |= {"btl": "self,vader", "pml": "^ucx,cm", "oob_tcp_if_include": "lo", "coll": "^han,hcoll,ucc"}
    settings |= {"coll_tuned_use_dynamic_rules": 1, "coll_tuned_dynamic_rules_filename": rules}
    words = [MPIEXEC, "--allow-run-as-root", "--oversubscribe", "--timeout", 120, "-np", ranks]
    words += [word for pair in (settings | {"mpi_yield_when_idle": 1}).items() for word in ("--mca", *pair)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    return subprocess.Popen(list(map(str, [*words, *command])), text=True, **pipes)


def first_complaint(programs, ranks, rules, counts=COUNTS):
    """None if all values are right. After a wrong one the program may hang, so it is stopped."""
    with start(ranks, rules, programs / "awkward", *counts) as process:
        line = process.stdout.readline()
        if line != "done\n":
            process.terminate()
        rest = process.stdout.read()
    return None if (line, rest, process.returncode) == ("done\n", "", 0) else line + rest or "it failed"


def write_rules(path, chosen):
    """One rule for each function, on any ranks and at every size."""
    sections = (
        f"{FUNCTIONS[name].number} 1 1 1 0 {o.algorithm.number} 0 {o.segment}" for name, o in chosen.items()
    )
    path.write_text(f"{len(chosen)}\n" + "\n".join(sections) + "\n")
    return path


def offered(name, ranks, size):
    return list(offers(name, Call(FUNCTIONS[name].collective, ranks, size // 4, 4)))


def test_the_rules_of_a_real_search_give_right_values(tmp_path, programs):
    cluster = {"nodes": 2, "ranks_per_node": 3, "bandwidth": "1 Gbit/s"}
    tables = {name: {} if name == "barrier" else {"size": [64, 488, "64 KiB"]} for name in COLLECTIVES}
    emu.tune({"cluster": cluster, **tables}, openmpi=tmp_path / "rules")
    assert (tmp_path / "rules").read_text().count("# communicator sizes") >= 4
    assert first_complaint(programs, 6, tmp_path / "rules") is None


@pytest.mark.parametrize("turn", range(6))
def test_every_rule_that_assumes_nothing_gives_right_values(tmp_path, programs, turn):
    safe = {name: [each for each in offered(name, 4, 4096) if not each.assumes] for name in FUNCTIONS}
    assert max(map(len, safe.values())) <= 6
    rules = write_rules(tmp_path / "rules", {name: own[turn % len(own)] for name, own in safe.items()})
    for ranks in (4, 5 + turn // 4):
        assert first_complaint(programs, ranks, rules) is None


@pytest.mark.parametrize("name", ["allreduce", "reduce_scatter"])
def test_a_rule_for_operations_that_commute_spoils_the_others(tmp_path, programs, name):
    offer = next(each for each in offered(name, 5, 4096) if each.assumes == COMMUTATIVE)
    assert first_complaint(programs, 5, write_rules(tmp_path / "rules", {name: offer})).startswith(
        f"wrong {name}"
    )


@pytest.mark.parametrize(
    ("rules", "complaint"), [(OLD_REDUCE, "wrong reduce"), (OLD_SCATTER, "wrong scatter")]
)
def test_the_rules_of_an_earlier_version_are_caught(tmp_path, programs, rules, complaint):
    (tmp_path / "rules").write_text(rules)
    assert first_complaint(programs, 8, tmp_path / "rules", [8192]).startswith(complaint)


# Open MPI does not count the persistent requests of its linear all-to-all. The others have stand-ins here.
NOT_ALIKE = {("alltoall", "linear"), ("reduce", "rabenseifner"), ("bcast", "scatter_allgather")}
NOT_ALIKE |= {
    ("allreduce", "nonoverlapping"),
    ("reduce_scatter", "non_overlapping"),
}  # they follow other rules
NOT_ALIKE |= {("gather", "linear_sync")}  # its requests are empty, and ours have an element


@pytest.mark.parametrize(("ranks", "turn"), [(4 + turn % 2 * 2, turn) for turn in range(11)])
def test_open_mpi_sends_the_messages_of_the_schedules_that_were_timed(tmp_path, programs, ranks, turn):
    size, chosen, sent = 4800, {}, Counter()
    for name in MONITORED:
        alike = [each for each in offered(name, ranks, size) if (name, each.algorithm.name) not in NOT_ALIKE]
        chosen[name] = offer = alike[(turn + turn // len(alike)) % len(alike)]
        sent += scheduled(
            name, ranks, size, algorithm=offer.algorithm.name, segment_size=offer.segment or None
        )
    calls = [(name, size) for name in chosen]
    assert monitored(programs, ranks, write_rules(tmp_path / "rules", chosen), calls) == sent, chosen


@pytest.mark.parametrize("ranks", [3, 8])
def test_without_rules_open_mpi_chooses_as_openmpi_does(tmp_path, programs, ranks):
    calls = [(name, 96 * 8**power) for name in MONITORED for power in range(5)]
    calls = [(name, size) for name, size in calls if (name, picked(name, ranks, size)) not in NOT_ALIKE]
    assert len(calls) > 30
    sent = sum((scheduled(name, ranks, size) for name, size in calls), Counter())
    assert monitored(programs, ranks, write_rules(tmp_path / "rules", {}), calls) == sent


def picked(name, ranks, size):
    return own_choice(name, Call(FUNCTIONS[name].collective, ranks, size // 4, 4))


def scheduled(name, ranks, size, **forced):
    """The bytes and the messages between each two ranks."""
    table, sent = {"name": "openmpi", **forced}, Counter()
    schedule = plan(table, [1] * ranks, size // 4, False, collective=FUNCTIONS[name].collective).schedule
    for op in (schedule.kind == SEND).nonzero()[0]:
        pair = int(schedule.rank[op]), int(schedule.peer[op])
        sent.update({(*pair, "bytes"): 4 * schedule.count[op], (*pair, "messages"): 1})
    return sent


def monitored(programs, ranks, rules, calls):
    """The same, as Open MPI's own monitor counts them."""
    monitoring = {"enable": 2, "enable_output": 3, "filename": rules.with_name("seen")}
    settings = {f"pml_monitoring_{key}": value for key, value in monitoring.items()}
    with start(
        ranks, rules, programs / "calls", *(word for call in calls for word in call), **settings
    ) as process:
        assert process.communicate()[0] == ""
    seen = Counter()
    for line in (line for path in rules.parent.glob("seen.*") for line in path.read_text().splitlines()):
        kind, *fields = line.split() or [""]
        if kind == "I" and fields[0] != fields[1]:
            pair = int(fields[0]), int(fields[1])
            seen.update({(*pair, "bytes"): int(fields[2]), (*pair, "messages"): int(fields[4])})
    return seen
