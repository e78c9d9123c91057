import os
import select
import tempfile
import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emu.timing.sharing import max_min
from emu.transports.clock import Clock
from emu.transports.memory import Arena, Segment, open_segment, unlink
from emu.transports.outbox import LARGEST, Outbox, new_outboxes
from emu.transports.shaping import Arbiter
from emu.transports.signals import Signals
from emu.transports.sockets import Endpoint


def test_a_segment_outlives_its_name():
    name = f"emu-test-{uuid.uuid4().hex[:12]}"
    ours = open_segment(name, 4096, create=True)
    theirs = open_segment(name, 4096)
    unlink(name)
    ours[7] = 42
    assert theirs[7] == 42
    with pytest.raises(FileNotFoundError):
        open_segment(name, 4096)


@given(st.lists(st.integers(-5, 400_000), max_size=40))
def test_regions_of_an_arena_never_overlap(requests):
    arena, live = Arena(lambda size: Segment("", np.zeros(size, np.uint8)), lambda segment: None), []
    for mark, size in enumerate(requests, 1):
        if size < 0 and live:
            live.pop(size % len(live))[1].free()
        else:
            live.append((mark, region := arena.take(abs(size))))
            assert len(region.data) >= size
            region.data[:] = mark
    assert all((region.data == mark).all() for mark, region in live)


def test_signals_wait_out_a_full_pipe_in_order():
    inbox, outbox = os.pipe()
    signals, received = Signals(inbox, {0: outbox}), []
    for number in range(10_000):
        signals.send(0, (1, number, 0, 0.0, 0.0))
    assert list(signals.unsent) == [outbox]
    while len(received) < 10_000:
        received += [record[1] for record in signals.receive()]
        signals.flush()
    assert received == list(range(10_000))
    os.close(inbox), os.close(outbox)


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([None, 0, 9, 20_000, LARGEST])), max_size=40))
def test_an_outbox_never_overwrites_what_is_unread(actions):
    outbox, pipes = Outbox(new_outboxes(2), 1), [[], [], []]
    outbox.recall = lambda reader: pipes[reader].append(None)
    for number, (reader, size) in enumerate([*actions, (0, None), (1, None), (2, None)], 1):
        if size is None:
            for start, data in filter(None, pipes[reader]):
                assert outbox.memory[start : start + len(data)].tobytes() == data
            for _ in range(pipes[reader].count(None)):
                outbox.returned()
            pipes[reader].clear()
        elif (start := outbox.put(reader, data := bytes([number]) * size)) is not None:
            pipes[reader].append((start, data))
    assert outbox.put(0, bytes(LARGEST)) >= len(outbox.memory) // 2


def test_sockets_drop_nothing_and_snapshot_what_is_not_lent():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        sender, receiver = Endpoint(folder, 0, 2), Endpoint(folder, 1, 2)
        large, received = np.ones(2**20, np.uint8), []
        for number in range(3000):  # past ZeroMQ's default high-water marks
            sender.send(1, number, large[:8].data, lend=False)
        sender.send(1, 3000, large.data, lend=False)
        large[:] = 0
        while len(received) <= 3000:
            assert select.select([receiver], [], [], 30)[0]
            received += receiver.receive()
        assert [header for header, _ in received] == list(range(3001))
        assert sum(received[-1][1]) == 2**20
        for endpoint in (sender, receiver):
            endpoint._context.destroy()


def test_the_arbiter_by_hand():
    arbiter = Arbiter([10.0], max_min)
    arbiter.request("a", {0: 1.0}, "first", 40, 0.0)
    arbiter.request("a", {0: 1.0}, "queued", 10, 0.0)
    arbiter.request("b", {0: 1.0}, "rival", 10, 1.0)  # from 1 to 3 both get half
    assert list(arbiter.finished(4.0)) == [("rival", 3.0, 0.0)]
    arbiter.set_capacity(0, 5.0, 4.0)
    assert list(arbiter.finished(100.0)) == [("first", 6.0, 0.0), ("queued", 8.0, 0.0)]


def test_a_paused_clock_stands_for_all_who_read_it(tmp_path):
    owner, reader = Clock(tmp_path), Clock(tmp_path)
    with owner.paused():
        standing = reader.now()
        sum(range(100_000))
        assert reader.now() == standing
    assert reader.now() > standing
