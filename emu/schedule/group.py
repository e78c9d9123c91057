"""The vocabulary of algorithms: a group of ranks, seen from one of them, on one of its lanes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from math import isfinite
from operator import index
from struct import Struct

import numpy as np

from emu.schedule import schedule as ops
from emu.schedule.protocol import Protocol
from emu.schedule.recorder import WIDTH, Recorder
from emu.schedule.schedule import NEGLIGIBLE, Loop
from emu.schedule.steps import Steps
from emu.schedule.subgroups import Subgroups
from emu.schedule.views import Blocks, View

Peers = int | Sequence[int] | np.ndarray
_MANY_STEPS = 64
_ENDED = "this lane has ended: it was joined, or it belongs to another rank"
_row = Struct(f"{WIDTH}q").pack


class Group(Subgroups):
    """Each method records one operation for this rank. Peers are numbered within the group, from 0.

    Messages and signals match first in, first out per source, target and tag, in the order in which
    the algorithm writes them. An operation on an empty view is not recorded.
    """

    __slots__ = ()

    # Memory

    def scratch(self, count: int) -> View:
        """New, unwritten memory of this rank."""
        recorder = self._recorder
        recorder.scratches += 1
        key, node = recorder.scratches, recorder.node_of[self._me]
        return View(recorder.buffer(self._me, key, node, f"scratch{key}", _length(count)), 0, count)

    def shared(self, name: Hashable, count: int) -> View:
        """Memory of this node: each of its ranks that gives the same name gets the same buffer."""
        node = self._recorder.node_of[self._me]
        return View(
            self._recorder.buffer(-1 - node, name, node, f"shared {name!r}", _length(count)), 0, count
        )

    def peer_view(self, rank: int, view: View) -> View:
        """The same part of the data (or of the n-th scratch) of another rank of this node."""
        recorder, peer = self._recorder, self._local_peer(rank)
        owner, key = recorder.buffer_keys[view.buffer]
        if owner < 0:
            return view
        like = recorder.buffers[view.buffer]
        buffer = recorder.buffer(peer, key, like.node, like.name, view.start + view.count)
        return View(buffer, view.start, view.count)

    # Messages

    def send(self, view: View, to: int, tag: Hashable = 0) -> None:
        """Send the view's present value. The lane goes on when the last byte has left."""
        self._message(ops.SEND, view, to, tag)

    def receive(self, view: View, source: int, tag: Hashable = 0) -> None:
        """Overwrite the view with a message."""
        self._message(ops.RECEIVE, view, source, tag)

    def receive_reduce(self, view: View, source: int, tag: Hashable = 0) -> None:
        """Combine a message into the view."""
        self._message(ops.RECEIVE_REDUCE, view, source, tag)

    def exchange(
        self,
        sent: View | Sequence[View],
        to: Peers,
        received: View | Sequence[View],
        source: Peers,
        *,
        reduce: bool = False,
        tag: Hashable = 0,
        in_turn_with: Group | None = None,
    ) -> None:
        """A send and then a receive. Given blocks or lists, one such step for each, recorded in bulk.

        Blocks may be sent `in_turn_with` another lane. Each is then received by the lane that sends next.
        """
        if isinstance(sent, View) or isinstance(received, View):
            sent, received = [_view(sent)], [_view(received)]
        if len(sent) != len(received):
            raise ValueError(f"exchange has {len(sent)} views to send, and {len(received)} to receive")
        recorder, kind = self._open_recorder(), ops.RECEIVE_REDUCE if reduce else ops.RECEIVE
        me, lane, number, site, nic = self._me, self._lane, recorder.tag(tag), recorder.site(), self._nic
        if isinstance(sent, Blocks) and isinstance(received, Blocks):
            if _is_ring(sent, to, received, source):
                sent, received = _steps_to_write(recorder, sent, received)
            used = np.count_nonzero(sent.counts) + np.count_nonzero(received.counts)
            recorder.make_room(me, int(used))
            rows = np.empty((len(sent), 2, WIDTH), np.int64)
            sides = ((ops.SEND, sent, to), (kind, received, source))
            rows[:] = [
                (action, me, lane, 0, number, 0, blocks.whole.buffer, 0, -1, 0, site, nic)
                for action, blocks, _ in sides
            ]
            for side, (_, blocks, peers) in enumerate(sides):
                rows[:, side, 3], rows[:, side, 5] = self._peers(peers, 1), blocks.counts
                rows[:, side, 7] = blocks.starts + blocks.whole.start
            if in_turn_with:
                rows[1::2, 0, 2] = rows[::2, 1, 2] = in_turn_with._lane
            rows = rows if used == 2 * len(sent) else rows[rows[:, :, 5] != 0]
            recorder.rows.frombytes(rows.data.cast("B") if used else b"")
            return
        if in_turn_with:
            raise TypeError("in_turn_with needs blocks, such as `split` gives")
        recorder.make_room(me, 0)
        add, steps, rest = recorder.rows.fromlist, len(sent), (-1, 0, site, nic)
        for out, right, into, left in zip(
            sent, self._peers(to, steps), received, self._peers(source, steps), strict=True
        ):
            if out.count:
                add([ops.SEND, me, lane, right, number, out.count, out.buffer, out.start, *rest])
            if into.count:
                add([kind, me, lane, left, number, into.count, into.buffer, into.start, *rest])

    def chunks(self, view: View, count: int) -> Iterator[View]:
        """As `view.chunks(count)`, for a loop that does the same with each chunk. It is recorded in bulk.

        The loop runs for the first chunk, and for a shorter last one. For the others, what it recorded is
        repeated, with every view in it moved on by a chunk.
        """
        if index(count) < 1:
            raise ValueError(f"cannot cut a view into chunks of {count} elements")
        recorder, (full, rest) = self._recorder, divmod(len(view), count)
        if full:
            firsts = len(recorder.rows), recorder.lanes, len(recorder.buffers)
            yield view[:count]
            recorder.repeat(self._me, *firsts, recorder.rounds_of(Loop(full, travels=False)) - 1, count)
        if rest:
            yield view[full * count :]

    def segments(self, view: View, parts: int) -> Iterator[View]:
        """As `view.split(parts)`, for such a loop."""
        length, longer = divmod(len(view), parts)
        yield from self.chunks(view[: longer * (length + 1)], length + 1)
        if length:
            yield from self.chunks(view[longer * (length + 1) :], length)

    def _steps(self, count: int) -> Steps:
        """For a built-in algorithm's long loop. The peers and views of its steps are not checked here."""
        return Steps(self._open_recorder(), self._members, self._me, self._lane, self._nic, count)

    # Inside a node

    def copy(self, into: View | Blocks, source: View | Blocks) -> None:
        """Overwrite one view of this node with another. Given blocks of two buffers, each with its like."""
        self._copy(into, source, 0)

    def _copy(self, into: View | Blocks, source: View | Blocks, tag: int) -> None:
        if not (isinstance(into, Blocks) and isinstance(source, Blocks)):
            self._local(ops.COPY, _view(into), _view(source), tag)
            return
        if into.whole.buffer == source.whole.buffer or len(into) != len(source):
            raise ValueError("blocks are copied between two buffers, and into blocks of the same lengths")
        with self._steps(len(into)) as each:
            each.copy(into, source, tag=tag)

    def stage(self, into: View, source: View) -> None:
        """A copy that takes no time: it stands for a buffer that real libraries are given beside `data`."""
        if any(self._recorder.buffers[_view(view).buffer].owner != self._me for view in (into, source)):
            raise ValueError("stage works within one rank's own memory: between ranks, use copy")
        self._local(ops.COPY, into, source, ops.STAGED)

    def _put_back(self, into: View | Blocks, source: View | Blocks) -> None:
        """A copy that a library is spared if it is given a second buffer for the result."""
        self._copy(into, source, ops.PUT_BACK)

    def reduce(self, into: View, source: View) -> None:
        """Combine one view of this node into another."""
        self._local(ops.REDUCE, into, source)

    def signal(self, to: int, tag: Hashable = 0) -> None:
        """Tell a rank of this node, or another lane of this rank, that this lane has come this far."""
        self._record(ops.SIGNAL, self._local_peer(to), self._recorder.tag(tag))

    def wait(self, source: int, tag: Hashable = 0) -> None:
        """Hold this lane until the matching signal."""
        self._record(ops.WAIT, self._local_peer(source), self._recorder.tag(tag))

    def compute(self, seconds: float) -> None:
        """Keep this rank's core busy."""
        if not (isfinite(seconds) and 0 <= seconds < 1e6):
            raise ValueError(f"compute takes seconds from 0 to a million, not {seconds}")
        self._record(ops.COMPUTE, self._me, 0, round(seconds * ops.PICOSECONDS))

    def use(self, protocol: Protocol) -> None:
        """Price the whole call as a GPU library's kernel that speaks this protocol."""
        self._recorder.protocol = protocol

    # Lanes

    def lane(self) -> Group:
        """This group on a new lane, which starts from this point and then advances by itself."""
        return self._new_lane(self._nic)

    def at_switch(self, tier: int) -> Group:
        """A new lane that runs in the switch of that tier above this NIC. Tier 0 is inside the node."""
        return self._new_lane(self.nic % self.nics + self.nics * (1 + tier))

    def _new_lane(self, nic: int) -> Group:
        recorder = self._recorder
        other = Group(recorder, self._members, self._me, recorder.new_lane(), nic)
        recorder.open_lanes.add(other._lane)
        self._hand_over(other)
        return other

    def join(self, *lanes: Group) -> None:
        """Hold this lane until the others have ended. The call's return joins any that are left."""
        for other in lanes:
            if other._lane == self._lane or other._lane not in self._recorder.open_lanes:
                raise ValueError("join takes lanes that lane() started and that have not been joined")
            other._hand_over(self)
            self._recorder.open_lanes.remove(other._lane)

    def run(self, algorithm: Callable[[Group, View], None], data: View) -> None:
        """Run a whole algorithm as one step of this lane: any lanes that it leaves open are joined."""
        recorder = self._recorder
        before = recorder.lanes
        algorithm(self, data)
        left = sorted(lane for lane in recorder.open_lanes if lane >= before)
        self.join(*(Group(recorder, self._members, self._me, lane) for lane in left))

    def _hand_over(self, other: Group) -> None:
        tag = self._recorder.tag(
            None
        )  # each wait is written right after its signal, so one tag serves them all
        self._record(ops.SIGNAL, self._me, tag)
        other._record(ops.WAIT, self._me, tag)

    # Recording

    def cite(self, file: str, place: str) -> None:
        """Have errors and traces give this place as the source of this rank's operations from here on."""
        self._recorder.cite(file, place)

    def _message(self, kind: int, view: View, rank: int, tag: Hashable) -> None:
        peer = self._peer(rank)
        if _view(view).count:
            self._record(kind, peer, self._recorder.tag(tag), view.count, view.buffer, view.start)

    def _local(self, kind: int, into: View, source: View, tag: int = 0) -> None:
        if _view(into).count != _view(source).count:
            raise ValueError(f"cannot {ops.KIND_NAMES[kind]} {source.count} elements into {into.count}")
        if into.buffer == source.buffer and 0 < abs(into.start - source.start) < into.count:
            raise ValueError(f"cannot {ops.KIND_NAMES[kind]} between views that overlap: {source} and {into}")
        if into.count:
            self._record(
                kind, self._me, tag, into.count, into.buffer, into.start, source.buffer, source.start
            )

    def _record(
        self,
        kind: int,
        peer: int,
        tag: int,
        count: int = 0,
        buffer: int = -1,
        start: int = 0,
        source: int = -1,
        source_start: int = 0,
    ) -> None:
        recorder, me, lane = self._recorder, self._me, self._lane
        if lane != recorder.main_lane and lane not in recorder.open_lanes:
            raise ValueError(_ENDED)
        rows, site = recorder.rows, recorder.site() if recorder.has_sites else 0
        rows.frombytes(
            _row(kind, me, lane, peer, tag, count, buffer, start, source, source_start, site, self._nic)
        )
        if len(rows) > recorder.full_at:
            recorder.make_room(me, 0)

    def _open_recorder(self) -> Recorder:
        recorder = self._recorder
        if self._lane != recorder.main_lane and self._lane not in recorder.open_lanes:
            raise ValueError(_ENDED)
        return recorder

    def _peers(self, ranks: Peers, steps: int) -> list[int] | np.ndarray:
        """One peer for all steps, or one for each."""
        if not isinstance(ranks, Iterable):
            return [self._peer(ranks)] * steps
        if isinstance(ranks, np.ndarray) and len(ranks):
            self._peer(ranks.min())
            self._peer(ranks.max())
            return self._members.array[ranks]
        return [self._peer(rank) for rank in ranks]

    def _local_peer(self, rank: int) -> int:
        peer, node_of = self._peer(rank), self._recorder.node_of
        if node_of[peer] != node_of[self._me]:
            raise ValueError(f"rank {peer} is on another node than rank {self._me}: send it a message")
        return peer


def _is_ring(sent: Blocks, to: Peers, received: Blocks, source: Peers) -> bool:
    """Whether many steps have the same peers, and blocks that are as good as equal."""
    if len(sent) < _MANY_STEPS or isinstance(to, Iterable) or isinstance(source, Iterable):
        return False
    return all(
        0 < blocks.counts.max() <= (1 + NEGLIGIBLE) * blocks.counts.min() for blocks in (sent, received)
    )


def _steps_to_write(recorder: Recorder, sent: Blocks, received: Blocks) -> tuple[Blocks, Blocks]:
    """Of a ring. Its lanes take turns, so a lap has two steps. That lap gets the shortest of the lengths."""
    rounds = recorder.rounds_of(Loop(len(sent), travels=True))
    counts = np.stack((sent.counts[:rounds], received.counts[:rounds]), axis=1)
    in_laps = counts[: (rounds - 1) // 2 * 2].reshape(-1, 4)
    shortest = counts.min()
    kept = recorder.roll(len(recorder.rows), 4, rounds, 2, in_laps - shortest)
    if kept < rounds:
        counts[rounds - kept : rounds - kept + 2] = shortest
    steps = slice(rounds - kept, rounds)
    return (
        Blocks(sent.whole, sent.starts[steps], counts[steps, 0]),
        Blocks(received.whole, received.starts[steps], counts[steps, 1]),
    )


def _view(view: object) -> View:
    if not isinstance(view, View):
        raise TypeError(f"expected a view such as `data` or `blocks[0]`, not {type(view).__name__}")
    return view


def _length(count: int) -> int:
    if index(count) < 0:
        raise ValueError(f"a buffer cannot have {count} elements")
    return count
