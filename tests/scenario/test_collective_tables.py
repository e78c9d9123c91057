"""Each collective's table: which points it makes, what short names reach, and what is refused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.scenario.document import parse_setting
from emu.scenario.model import Scenario
from emu.schedule.collectives import COLLECTIVES, EVERYONE, Goal

CLUSTER = {"cluster": {"nodes": 3}}


def rows(tables, overrides=None):
    return [
        (run.collective, run.algorithm, run.size_bytes) for run in emu.predict(CLUSTER | tables, overrides)
    ]


def test_each_table_that_is_present_has_its_own_points():
    tables = {"AllGather": {"size": [12, 24]}, "alltoall": {"algorithm": ["bruck", "direct"], "size": 36}}
    assert rows(tables) == [
        ("all_gather", "ring", 12),
        ("all_gather", "ring", 24),
        ("all_to_all", "bruck", 36),
        ("all_to_all", "direct", 36),
    ]
    assert rows({}) == [("allreduce", "ring", 2**20)]


def test_a_short_name_goes_to_the_tables_that_are_present():
    tables = {"broadcast": {"count": 1}, "reduce": {}, "barrier": {}}
    assert [size for *_, size in rows(tables, {"size": 64})] == [64, 64, 0]
    assert [size for *_, size in rows(tables | {"sweep": {"size": [8, 16]}})] == [8, 16, 8, 16, 0]
    assert rows({}, {"size": 8, "scatter.root": 1}) == [("scatter", "direct", 8)]


def test_a_stored_scenario_gives_the_same_rows_again():
    first = emu.predict(
        CLUSTER | {"gather": {"counts": [1, 0, 7], "root": 2}, "all_to_all": {"skew": [0, 1]}}
    )
    assert [run.time_s for run in emu.predict(first.scenario)] == [run.time_s for run in first]


def test_a_program_takes_all_tables_at_once_and_reductions_follow_the_allreduce():
    tables = {"allreduce": {"wire": "bfloat16"}, "all_gather": {"algorithm": ["ring", "bruck"]}, "reduce": {}}
    _, point = Scenario.load(CLUSTER | tables, command="exec").points
    assert point.tables["all_gather"].algorithm.name == "bruck"
    wires = [point.tables[name].wire for name in ("reduce_scatter", "reduce", "all_gather", "broadcast")]
    assert wires == ["bfloat16", None, None, None]


def test_a_skew_is_seeded_and_makes_one_expert_hot():
    def counts(seed):
        point = Scenario.load(CLUSTER | {"all_to_all": {"count": 1100, "skew": 1}}).points[0]
        return point.call.spec(range(3), seed).goal.counts

    assert sorted(counts(0)[0]) == [200, 300, 600] and len(set(counts(0))) == 1
    assert counts(0) == counts(0) and len({counts(seed) for seed in range(6)}) > 1
    even, hot = emu.predict(CLUSTER | {"all_to_all": {"skew": [0, 2]}})
    assert hot.time_s > 1.5 * even.time_s and hot.lower_bound_s > 1.5 * even.lower_bound_s


def without_blocks(world, data):
    emu.all_gather(world, data.split(world.size))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"broadcast": {"root": 3}}, "root is 3, but the 3 ranks are 0 to 2"),
        ({"all_gather": {"counts": [1, 2]}}, "has 2 entries, but 3 ranks need 3"),
        ({"all_to_all": {"counts": [[1, 2], [3, 4]]}}, "has 2 × 2 entries, but 3 ranks need 3 × 3"),
        ({"all_to_all": {"counts": [[1, 2], [3]]}}, "rows of one length"),
        ({"gather": {"counts": [1, -2, 3]}}, "whole numbers"),
        ({"gather": {"counts": [1, 2, 3], "size": 24}}, "keep one"),
        ({"all_gather": {"op": "max"}}, "all_gather.op: unknown key"),
        ({"all_gather": {"algorithm": "rabenseifner"}}, 'no algorithm "rabenseifner" for all_gather'),
        ({"reduce": {"algorithm": {"name": "chain", "root": 1}}}, "root belongs to the call"),
        ({"all_gather": {"algorithm": without_blocks, "skew": 1}}, "needs a parameter `blocks`"),
    ],
)
def test_what_does_not_fit_is_refused(tables, message):
    with pytest.raises(emu.ScenarioError, match=message):
        emu.predict(CLUSTER | tables)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('[direct, {name="ring", chunks=2}]', ["direct", {"name": "ring", "chunks": 2}]),
        (
            "{name=fmcc_rt, shape=[2, 2, 1], rotate=false}",
            {"name": "fmcc_rt", "shape": [2, 2, 1], "rotate": False},
        ),
        ("[1 MiB, 'a, b', mine.py:ring, 0.5]", ["1 MiB", "a, b", "mine.py:ring", 0.5]),
        ("[unclosed", "[unclosed"),
    ],
)
def test_set_puts_back_the_quotes_that_a_shell_ate(text, value):
    assert parse_setting(f"algorithm={text}") == ("algorithm", value)


@given(st.sampled_from(list(COLLECTIVES)), st.lists(st.integers(0, 2), min_size=1, max_size=6), st.data())
def test_what_must_cross_a_cut_follows_from_what_each_rank_wants(name, parts, data):
    collective, ranks = COLLECTIVES[name], len(parts)
    goal = Goal(collective, ranks, data.draw(st.integers(0, 14)), data.draw(st.integers(0, ranks - 1)))
    if collective.has_blocks and data.draw(st.booleans()):
        shape = (ranks,) * (1 + collective.transposes)
        goal = Goal.uneven(collective, np.random.default_rng(ranks).integers(0, 4, shape), goal.root)
    leaving, entering = ([set() for _ in range(max(parts) + 1)] for _ in range(2))
    for rank in range(ranks):
        for start, stop, source, index in goal.wanted(rank):
            elements = {(source, at) for at in range(index, index + stop - start)}
            for other in range(ranks) if source == EVERYONE else [source]:
                if parts[other] != parts[rank]:
                    leaving[parts[other]] |= elements
                    entering[parts[rank]] |= elements
    must = goal.crossing(np.array(parts))
    assert must.leaving.tolist() == list(map(len, leaving))
    assert must.entering.tolist() == list(map(len, entering))
