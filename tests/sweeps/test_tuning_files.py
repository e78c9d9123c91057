"""`emu tune --openmpi` and `--nccl`: which rules are written, and where they apply."""

import csv

import pytest

import emu
from emu import ScenarioError
from emu.algorithms.libraries.openmpi_numbers import FUNCTIONS
from tests.support import command, write

SIZES = [64, 2**14, 2**22]
DECIDES = (0, 0, 0)


def read_rules(path):
    """As Open MPI reads it: numbers, with comments skipped. By collective, then ranks, then first size."""
    numbers = (int(word) for line in path.read_text().splitlines() for word in line.split("#")[0].split())

    def table(value):
        return {next(numbers): value() for _ in range(next(numbers))}

    rules = table(lambda: table(lambda: table(lambda: (next(numbers), next(numbers), next(numbers)))))
    assert next(numbers, None) is None
    return rules


def rule_for(rules, function, ranks, size):
    """As Open MPI looks it up: the last entry that is not too large, or else the first."""

    def last_up_to(table, most):
        return table[max((key for key in table if key <= most), default=next(iter(table)))]

    number = FUNCTIONS[function].number
    return last_up_to(last_up_to(rules[number], ranks), size) if number in rules else DECIDES


def tuned(tmp_path, scenario, **options):
    return emu.tune(scenario, openmpi=tmp_path / "rules", **options), read_rules(tmp_path / "rules")


def test_a_rule_is_written_only_where_it_saves_a_tenth(tmp_path):
    scenario = {
        "sweep": {"cluster.nodes": [4, 6]},
        "allreduce": {"size": SIZES},
        "all_to_all": {"size": SIZES},
    }
    rows, rules = tuned(tmp_path, scenario, commutative=True)
    written = []
    for row in rows:
        function, call = row.collective.replace("_", ""), {"algorithm": "openmpi", "size": row.size_bytes}
        (own,) = emu.predict({"cluster": {"nodes": row.nodes}, row.collective: call})
        numbers = {each.name: each.number for each in FUNCTIONS[function].algorithms}
        written.append(row.time_s <= 0.9 * own.time_s)
        wanted = (numbers[row.label], 0, 0) if written[-1] else DECIDES
        assert rule_for(rules, function, row.ranks, row.size_bytes) == wanted
    assert set(written) == {True, False}


def test_open_mpi_keeps_its_choice_for_sizes_and_ranks_that_were_not_tuned(tmp_path):
    _, rules = tuned(tmp_path, {"cluster": {"nodes": 6}, "allreduce": {"size": 2**24}}, commutative=True)
    assert {rule_for(rules, "allreduce", 6, size) for size in (2**23 + 1, 2**25)} == {(4, 0, 0)}
    elsewhere = [(6, 2**23), (6, 2**25 + 1), (5, 2**24), (7, 2**24)]
    assert {rule_for(rules, "allreduce", *call) for call in elsewhere} == {DECIDES}


@pytest.mark.parametrize(
    ("collective", "promise", "label"),
    [("allreduce", "commutative", "ring"), ("broadcast", "same_types", "pipeline(segment_size=")],
)
def test_what_mpi_does_not_promise_competes_only_if_the_user_does(tmp_path, collective, promise, label):
    scenario = {"cluster": {"nodes": 6}, collective: {"size": 2**24}}
    ((wary,), _), ((trusting,), _) = tuned(tmp_path, scenario), tuned(tmp_path, scenario, **{promise: True})
    assert not any(rival["label"].startswith(label) for rival in wary.rivals)
    assert trusting.label.startswith(label)
    assert f"--{promise.replace('_', '-')}" in (tmp_path / "rules").read_text()


@pytest.mark.parametrize(("sizes", "rule"), [([2**22, 2**24], (4, 0, 0)), ([64, 2**24], DECIDES)])
def test_an_all_gather_has_one_rule_which_is_slower_at_no_size(tmp_path, sizes, rule):
    _, rules = tuned(tmp_path, {"cluster": {"nodes": 2, "ranks_per_node": 4}, "all_gather": {"size": sizes}})
    assert {rule_for(rules, "allgather", 8, size) for size in (0, 2**40)} == {rule}


def test_reduce_scatter_block_has_numbers_and_a_choice_of_its_own(tmp_path):
    _, rules = tuned(tmp_path, {"cluster": {"nodes": 4}, "reduce_scatter": {"size": 2**24}}, commutative=True)
    assert rule_for(rules, "reduce_scatter", 4, 2**24) == DECIDES
    assert rule_for(rules, "reduce_scatter_block", 4, 2**24) == (3, 0, 0)


def test_open_mpi_is_never_given_segments_under_two_kibibytes(tmp_path):
    """With messages that cost nothing, smaller ones would always win."""
    cluster = {"nodes": 8, "bandwidth": "100 Mbit/s", "latency": "1 ns", "message_overhead": "1 ns"}
    table = {"algorithm": "chain", "size": "16 KiB"}
    _, rules = tuned(tmp_path, {"cluster": cluster, "broadcast": table}, same_types=True)
    assert rule_for(rules, "bcast", 8, 2**14) == (3, 0, 2048)


def test_nccls_table_serves_every_size_and_leaves_the_channels_to_nccl(tmp_path):
    cluster = {"preset": "dgx_a100", "ranks_per_node": 2}
    scenario = {"cluster": cluster, "sweep": {"cluster.nodes": [1, 2]}, "allreduce": {"size": SIZES[:2]}}
    rows = emu.tune(scenario | {"all_to_all": {}}, nccl=tmp_path / "table")
    table = list(csv.reader(line for line in (tmp_path / "table").read_text().splitlines() if line[0] != "#"))
    assert {line[5] for line in table} == {"0"}
    for row in (row for row in rows if row.collective == "allreduce"):
        own = [line for line in table if line[6:8] == [str(row.nodes), str(row.ranks)]]
        assert [int(line[1]) for line in own] == [0, *(int(line[2]) + 1 for line in own[:-1])]
        for size in (row.size_bytes, 2**30):
            call = {"algorithm": "nccl", "size": size}
            (usual,) = emu.predict({"cluster": cluster | {"nodes": row.nodes}, "allreduce": call})
            wanted = row if size == row.size_bytes and row.time_s <= 0.9 * usual.time_s else usual
            (applies,) = (line for line in own if int(line[1]) <= size <= int(line[2]))
            assert applies[3:5] == [wanted.parameters["algorithm"], wanted.parameters["protocol"]]


def test_listed_algorithms_that_the_library_lacks_are_named(tmp_path):
    scenario = {"cluster": {"nodes": 4}, "allreduce": {"algorithm": ["direct", "recursive_doubling"]}}
    ((row,), _) = tuned(tmp_path, scenario)
    assert {rival["label"] for rival in row.rivals} == {"rabenseifner", "recursive_doubling"}
    assert "Open MPI does not have direct" in row.warnings[0]


@pytest.mark.parametrize(
    ("library", "tables", "message"),
    [
        ("openmpi", {"sweep": {"cluster.latency": ["1 us", "10 ms"]}}, "two winners.*each cluster.latency"),
        ("openmpi", {"allreduce": {"algorithm": "direct"}}, "does not have direct"),
        ("openmpi", {"allreduce": {"algorithm": "ring"}}, "does not commute.*--commutative"),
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
    text = '[cluster]\npreset = "dgx_h100"\nnodes = 1\nranks_per_node = 6\n'
    text += '[broadcast]\nsize = ["8 B", "8 MiB"]\n'
    scenario = write(tmp_path, text)
    done = command("tune", scenario, "--openmpi", "rules", "--nccl", "table", "--same-types", cwd=tmp_path)
    assert done.returncode == 0
    assert f"coll_tuned_dynamic_rules_filename {tmp_path / 'rules'}" in done.stderr
    assert f"NCCL_TUNER_CONFIG_FILE={tmp_path / 'table'}" in done.stderr
    assert read_rules(tmp_path / "rules").keys() == {7}
    assert "\nbroadcast,0," in (tmp_path / "table").read_text()
    assert "already uses that file" in command("tune", scenario, "--openmpi", scenario).stderr
    assert scenario.read_text() == text
