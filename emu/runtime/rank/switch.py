"""A switch that reduces is a process too. It runs the lanes that its host, a rank, wrote for it.

It has memory of its own, and hears of each call from the host, which also reports what its sockets counted.
"""

from __future__ import annotations

import pickle
from itertools import count

import numpy as np

from emu.runtime.protocol import Load, Pacing, Relayed, Stamp
from emu.runtime.rank.actions import Actions
from emu.runtime.rank.lanes import Lanes
from emu.runtime.rank.pending import Pending
from emu.runtime.rank.progress import Lane, Progress
from emu.runtime.steps import Part


class HostLanes(Lanes):
    """The lanes of a rank that hosts switches."""

    def start(self, pending: Pending, use: int, pacing: Pacing | None) -> None:
        told = pickle.dumps(Relayed(self._grant, use, self._seed, pacing, self._loop.rank))
        for switch in self.part.switches:
            self._loop.send(switch, -self._grant.program, self.part.relayed, 0, None, told)
        self.part.relayed += 1
        super().start(pending, use, pacing)

    def _end(self, call: int, base: int, pending: Pending, stamp: Stamp) -> None:
        self._loop.spawn(self._end_with_switches(call, base, pending, stamp))

    def _end_with_switches(self, call: int, base: int, pending: Pending, stamp: Stamp) -> Lane:
        for firsts in self.part.switches.values():
            _, counted, _ = yield (call, firsts[0])
            self._counted[:] = map(sum, zip(self._counted, counted, strict=True))
        super()._end(call, base, pending, stamp)


class SwitchLanes(Lanes):
    """Those of one call."""

    def __init__(self, loop: Progress, told: Relayed) -> None:
        loop.segments[""] = np.empty(told.grant.stride, np.uint8)  # only the pages that it uses take memory
        super().__init__(loop, told.grant._replace(segment=""), told.seed)
        self._host, self._firsts = told.host, self.part.switches[loop.rank]
        self._unfinished = len(self._firsts)
        call = told.grant.call + told.use - told.grant.uses.start
        actions = Actions(self.part, self._segment, told.seed, told.grant)
        for first in self._firsts:
            loop.spawn(self._counted_lane(call, self._lane(first, call, 0, actions, told.pacing, None)))

    def _counted_lane(self, call: int, lane: Lane) -> Lane:
        yield from lane
        self._unfinished -= 1
        if not self._unfinished:
            self._loop.send(self._host, call, self._firsts[0], self._counted, None)


def act_as_switch(loop: Progress) -> None:
    def serve_calls(program: int) -> Lane:
        for number in count():
            told, *_ = yield (-program, number)
            SwitchLanes(loop, pickle.loads(told))  # from our own rank

    def load(program: int, part: Part | None) -> None:
        usual(program, part)
        if part:
            loop.spawn(serve_calls(program))

    usual, loop.handlers[Load] = loop.handlers[Load], load
