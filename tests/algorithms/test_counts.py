"""The messages, bytes and steps that each algorithm's docstring promises."""

import re
from importlib import import_module
from math import ceil, floor, log2

import numpy as np
import pytest

import emu
from docs.generate.algorithm_tables import with_algorithm_tables
from tests.algorithms.grid import OWN, TUNED
from tests.algorithms.plans import plan, traffic
from tests.support import ROOT

COUNT = 6720  # divisible by every number up to 8
N = 4 * COUNT
CLAIM = re.compile(
    r"(\w+ \w+(?: together)?) (send|receive)s? (.+) messages and (.+) bytes, in (.+?) steps?\."
)
SETTINGS = {"chain": {"chunks": 3}, "parameter_server": {"servers": 2}}
CLAIMING = [row for row in OWN if row[1] not in (*TUNED, "double_binary_tree")]


def value(formula, **letters):
    """Of a formula as a textbook writes it, such as 2n(P-1)/P or 2⌈lg P⌉."""
    words = re.findall(r"lg \w|\d+|\S", formula)
    code = {"⌈": "ceil(", "⌊": "floor(", "⌉": ")", "⌋": ")"}
    text = ""
    for before, word in zip("+" + "".join(word[-1] for word in words), words, strict=False):
        implied = before not in "+-/(⌈⌊" and word not in "+-/)⌉⌋"
        text += "*" * implied + (f"log2({word[-1]})" if word.startswith("lg") else code.get(word, word))
    return eval(text, {"ceil": ceil, "floor": floor, "log2": log2}, letters)


@pytest.mark.parametrize(("collective", "name"), CLAIMING)
def test_the_docstrings_messages_bytes_and_steps(collective, name):
    claim = CLAIM.search(import_module(f"emu.algorithms.{collective}.{name}").__doc__)
    (who, verb, *formulas), algorithm = claim.groups(), {"name": name, **SETTINGS.get(name, {})}
    algorithm |= {"leaders": 2} if "L" in formulas[0] else {}
    by_node, table = "node" in who, {} if collective == "barrier" else {"count": COUNT}
    for nodes in (8,) if re.search("(?<![⌈⌊])lg", claim[0]) else (5, 7, 8):
        sizes = [2 if by_node else 1] * nodes
        planned = plan(algorithm, sizes, table.get("count"), False, collective=collective)
        schedule = planned.schedule
        party = (schedule.rank if verb == "send" else schedule.peer)[schedule.network_sends] // sizes[0]
        found = np.bincount(party, minlength=nodes), np.bincount(party, planned.costs.payload, nodes)
        found = [{f.sum()} if "together" in who else {f[0]} if "root" in who else set(f) for f in found]
        # A step is a message that must wait for another, so with latency alone the time counts them.
        cluster = {"nodes": nodes, "ranks_per_node": sizes[0], "latency": "1 s"}
        (run,) = emu.predict({"cluster": cluster, collective: {"algorithm": algorithm, **table}})
        letters = {"n": N, "P": sum(sizes), "N": nodes, "p": sizes[0], "S": 3, "L": 2, "k": 2}
        assert [*found, {round(run.time_s)}] == [{value(formula, **letters)} for formula in formulas]


def test_open_mpi_folds_by_halves():
    messages, sent = traffic(plan({"name": "rabenseifner", "fold": "openmpi"}, [1] * 5, COUNT))
    assert (messages, sent) == ([6, 2, 4, 4, 4], [3 * N, N, *[3 * N // 2] * 3])


def test_six_ranks_fold_into_four():
    assert traffic(plan("recursive_doubling", [1] * 6, COUNT))[0] == [1, 3, 1, 3, 2, 2]


@pytest.mark.parametrize("radix", [2, 3])
def test_binomial_tree(radix):
    messages, sent = traffic(plan({"name": "binomial_tree", "radix": radix, "root": 2}, [1] * 9, COUNT))
    assert (sum(messages), sum(sent), messages[2]) == (2 * 8, 2 * 8 * N, 4)


@pytest.mark.parametrize("nodes", [*range(2, 18), 33, 48])
def test_double_binary_tree(nodes):
    planned = plan({"name": "double_binary_tree", "segments": 2}, [2] * nodes, COUNT)
    messages, sent = traffic(planned, by_node=True)
    assert (sum(messages), sum(sent)) == (4 * 2 * (nodes - 1), 2 * N * (nodes - 1))
    assert max(sent) <= 2 * N


def test_parameter_server():
    messages, sent = traffic(plan({"name": "parameter_server", "servers": 2}, [1] * 6, COUNT))
    assert (sum(messages), sum(sent)) == (2 * 2 * 5, 2 * N * 5)
    assert sent == [6 * N // 2, N, N] * 2


@pytest.mark.parametrize(
    ("algorithm", "senders"), [("hierarchical", 1), ({"name": "dpml", "leaders": 2}, 2), ("multi_lane", 3)]
)
def test_hierarchical_algorithms(algorithm, senders):
    sizes = [3, 4, 3, 5, 3]
    messages, sent = traffic(plan(algorithm, sizes, COUNT))
    sends = [position < senders for size in sizes for position in range(size)]
    assert messages == [2 * 4 * rank for rank in sends]
    assert sent == [2 * N * 4 // 5 // senders * rank for rank in sends]


def test_the_algorithm_between_nodes_is_the_one_asked_for():
    planned = plan({"name": "multi_lane", "between": "recursive_doubling"}, [2] * 8, COUNT)
    assert traffic(planned) == ([3] * 16, [3 * N // 2] * 16)


def test_direct_sends_no_partial_sum():
    planned = plan("direct", [1] * 5, COUNT, wire="bfloat16")
    crossing = list(planned.proof.values(planned.precision).crossings)
    assert set(planned.proof.trace.graph.terms[crossing]) == {1, 5}


def test_the_trees_segments_grow_with_the_vector():
    counts = (64, 2**18, 2**27)
    segments = [plan("double_binary_tree", [1] * 4, n, False).choice.parameters["segments"] for n in counts]
    assert segments == [1, 8, 181]


def test_the_tree_says_when_it_cuts_its_segments_short(monkeypatch):
    monkeypatch.setattr("emu.algorithms.allreduce.double_binary_tree._MOST_OPERATIONS", 2000)
    planned = plan("double_binary_tree", [4] * 4, 2**27, False)
    assert len(planned.schedule) < 2500
    assert "uses 15 segments" in planned.choice.warnings[0]


def test_the_manuals_tables_are_those_of_the_registry():
    page = (ROOT / "docs" / "reference" / "algorithms.md").read_text(encoding="utf-8")
    assert "| `bruck` |" in page and with_algorithm_tables(page) == page, "run docs/generate/"
