"""Names, parameters and users' files: what is accepted, and what each refusal says."""

import functools
import pickle
import re

import cloudpickle
import pytest

import emu
from emu.search.registry import Algorithm
from tests.algorithms.plans import plan, tables

MINE = """\
import emu
from dataclasses import dataclass

@dataclass
class Unused:
    radix: "int"

def mine(world, data, *, radix=2):
    print("rank", world.rank)
    emu.reduce(world, data, radix=radix)
    emu.broadcast(world, data, radix=radix)

def wrong(world, data):
    emu.broadcast(world, data)

def raises(world, data):
    world.send(data, world.rank + world.size)
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path / "mine.py"


@pytest.mark.parametrize(
    ("algorithm", "cause"),
    [
        ("rign", "Did you mean ring?"),
        (3, "a name, a table or a function"),
        ({"name": "fmcc_rt", "leader": 2}, "Did you mean leaders?"),
        ({"name": "direct", "leaders": 2}, 'direct has no parameter "leaders"'),
        (
            {"name": "fmcc_rt", "shape": [2, 2, 2]},
            "the product of shape [2, 2, 2] is 8, but the call has 2 nodes",
        ),
        ({"name": "fmcc_rt", "shape": [2, 1]}, "two rings and a tree"),
        ({"name": "fmcc_rt", "shape": [-2, -1, 1]}, "each size in shape must be a whole number of 1 or more"),
        (
            {"name": "fmcc_rt", "leaders": 3},
            "fmcc_rt: leaders must be at most 2, the ranks of the smallest node",
        ),
        ({"name": "fmcc_rt", "window": 0}, "window must be a whole number of 1 or more"),
        ({"name": "fmcc_rt", "window": 1, "Window": 2}, "given twice"),
        ({"name": "fmcc_rt", "radix": 1}, "radix must be a whole number of 2 or more"),
        ({"name": "fmcc_rt", "slice_size": "8 parsecs"}, "slice_size: "),
        ({"name": "fmcc_rt", "slice_size": 3}, "one element of 4 bytes"),
        ({"name": "fmcc_rt", "slice_size": 4}, "more than 1,000,000 slices"),
        ({"name": "fmcc_rt", "rotate": "no"}, "rotate must be true or false"),
        ({"name": "dpml", "leaders": True}, "dpml: leaders must be a whole number"),
        ({"name": "dpml", "between": "rign"}, "Did you mean ring?"),
        ({"name": "hierarchical", "between": {"name": "parameter_server", "servers": 3}}, "at most 2"),
        ({"name": "binomial_tree", "root": 5}, "root must be at most 4"),
        ({"name": "double_binary_tree", "segments": 2.5}, "segments must be a whole number"),
        ({"name": "auto", "leaders": 2}, 'auto has no parameter "leaders"'),
        (lambda world: None, "cannot be called as"),
        (lambda world, data: (yield), "without yield"),
        ("mine.py", 'as "mine.py:my_ring"'),
        ("absent.py:mine", "cannot read the algorithm's file"),
    ],
)
def test_bad_input_names_its_cause(algorithm, cause):
    with pytest.raises(emu.ScenarioError, match=re.escape(cause)):
        emu.check(tables([2, 3], algorithm, 2**21))


def test_names_ignore_case_and_hyphens():
    algorithm = Algorithm.of({"Name": "FMCC-RT", "Move-Root": False})
    assert (algorithm.name, algorithm.given) == ("fmcc_rt", {"move_root": False})


def test_a_users_file_takes_parameters_and_prints_to_standard_error(mine, capsys):
    (result,) = emu.check(tables([1] * 4, {"name": f"{mine}:mine", "radix": 4}))
    assert (result.correct, result.label, result.parameters) == (True, "mine(radix=4)", {"radix": 4})
    assert capsys.readouterr() == ("", "rank 0\nrank 1\nrank 2\nrank 3\n")


def test_a_users_algorithm_can_be_sent_to_another_process(mine):
    function = pickle.loads(cloudpickle.dumps(Algorithm.of(f"{mine}:mine"))).function
    assert plan(function, [2], 4).proof.same_order_everywhere


def test_a_function_may_have_any_name_and_be_partial():
    def choose(context, data, root=0):
        emu.reduce(context, data, root)
        emu.broadcast(context, data, root)

    for algorithm in ({"name": choose, "root": 1}, functools.partial(choose, root=1)):
        (result,) = emu.check(tables([3], algorithm))
        assert (result.correct, result.algorithm, result.parameters) == (True, "choose", {"root": 1})


def test_a_users_algorithm_between_nodes_is_proved_even_for_a_prediction(mine):
    right, wrong = emu.predict(
        tables([2, 2], [{"name": "multi_lane", "between": f"{mine}:{name}"} for name in ("mine", "wrong")])
    )
    assert right.parameters == {"between": {"name": f"{mine}:mine", "radix": 2}}
    assert (right.label, right.status) == ("multi_lane(between=mine)", "ok")
    assert wrong.error["kind"] == "wrong_algorithm"


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        (MINE.encode(), "raises", r"mine.py:17: IndexError: there is no rank 2 in a group of 2"),
        (MINE.encode(), "other", "has no function other. It defines: Unused, mine, wrong, raises"),
        (b"def mine(:\n", "mine", "mine.py:1: SyntaxError"),
        (b"\nimport no_such_module\n", "mine", "mine.py:2: ModuleNotFoundError"),
        (b"raise SystemExit(0)\n", "mine", "mine.py:1: SystemExit"),
        (b"\0\1\2", "mine", "null bytes .while loading mine.py"),
        (MINE.encode("utf-16"), "mine", "Save it as UTF-8"),
        (b"#" * (4 * 2**20 + 1), "mine", "larger than 4 MiB"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_trouble_in_a_users_file_is_bad_input(mine, text, name, cause):
    mine.write_bytes(text)
    with pytest.raises(emu.ScenarioError, match=cause):
        emu.check(tables([2], f"{mine}:{name}"))


def test_a_file_saved_on_windows_is_read(mine):
    mine.write_bytes(MINE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert emu.check(tables([2], f"{mine}:mine"))[0].correct


def test_lanes_left_open_end_before_the_algorithm_around_them_goes_on():
    def on_a_lane(world, data):
        emu.reduce(lane := world.lane(), data)
        emu.broadcast(lane, data)

    around = [{"name": name, "between": on_a_lane} for name in ("hierarchical", "dpml", "multi_lane")]
    results = emu.check(tables([2, 3], [*around, lambda world, data: emu.fold(world, data, on_a_lane)]))
    assert [result.correct for result in results] == [True] * 4


def test_an_endless_loop_of_operations_is_stopped(monkeypatch):
    def endless(world, data):
        while True:
            world.send(data, 0)

    monkeypatch.setattr("emu.schedule.recorder.MAX_OPERATIONS_PER_RANK", 1000)
    with pytest.raises(emu.CapacityError, match="a loop that does not end"):
        emu.check(tables([2], endless))
