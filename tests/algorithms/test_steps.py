"""A loop that is recorded in bulk gives the schedule that its steps would write one by one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emu.errors import ScenarioError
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
