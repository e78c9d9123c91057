"""Loops that are recorded in bulk, and schedules that are refused before they are recorded."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emu.errors import CapacityError, ScenarioError
from emu.schedule.collectives import COLLECTIVES, Goal
from emu.schedule.layout import Layout
from emu.schedule.recorder import COLUMNS
from emu.schedule.recording import record


def recorded(write, count):
    return record(write, Layout.of((3, 3)), Goal(COLLECTIVES["allreduce"], 6, count), sites=False)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.booleans()), max_size=8))
def test_steps_write_what_a_loop_does(steps):
    counts, peers, marked = (np.array([step[at] for step in steps], int) for at in range(3))

    def one_by_one(world, data):
        node, blocks, spare = world.node, data[1:].split(counts), world.scratch(len(data)).split(counts)
        for block, other, peer, is_marked in zip(blocks, spare, peers.tolist(), marked, strict=True):
            node.receive_reduce(block, peer)
            node.copy(other, block)
            if is_marked:
                node.wait(peer, "turn")
                node.reduce(block, other)
            node.signal(0, "done")
            node.send(data, peer)

    def in_bulk(world, data):
        node, blocks, spare = world.node, data[1:].split(counts), world.scratch(len(data)).split(counts)
        with node._steps(len(steps)) as each:
            each.receive(blocks, peers, reduce=True)
            each.copy(spare, blocks)
            each.wait(peers, "turn", where=marked == 1)
            each.reduce(blocks, spare, where=marked == 1)
            each.signal(0, "done")
            each.send(data, peers)

    one, other = (recorded(write, 1 + int(counts.sum())) for write in (one_by_one, in_bulk))
    assert [one.tags[tag] for tag in one.tag] == [other.tags[tag] for tag in other.tag]
    for name in COLUMNS.keys() - {"tag"}:
        assert getattr(one, name).tolist() == getattr(other, name).tolist(), name


def test_blocks_of_other_lengths_are_not_copied():
    def write(world, data):
        world.copy(world.scratch(4).split([1, 3]), data.split([2, 2]))

    with pytest.raises(ScenarioError, match="as long as"):
        recorded(write, 4)


@pytest.mark.parametrize(("busy", "refused"), [(range(0, 8192, 4), True), ([0, 5062], False)])
def test_many_busy_ranks_are_refused_from_a_sample_but_a_few_are_not(monkeypatch, busy, refused):
    monkeypatch.setattr("emu.schedule.recording._WORTH_SAMPLING", 0)
    layout, goal, asked = Layout.of([8] * 1024), Goal(COLLECTIVES["allreduce"], 8192, 1000), []

    def write(world, data):
        asked.append(world.rank)
        if world.rank in busy:
            world.copy(world.scratch(1000).split(1000), data.split(1000))

    if refused:
        with pytest.raises(CapacityError, match="needs over"):
            record(write, layout, goal, limit=60_000)
        assert len(asked) < 200
    else:
        assert len(record(write, layout, goal, limit=30_000)) == 3 * 8192 + 2000
