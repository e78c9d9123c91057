"""One rank's part of one call: its lanes, each a generator that yields what it waits for."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from emu.runtime import steps
from emu.runtime.protocol import UNPACED, Done, Flow, Grant, Pacing, Stamp
from emu.runtime.rank.actions import Actions
from emu.runtime.rank.pacing import after, catch_up
from emu.runtime.rank.progress import Lane, Progress
from emu.runtime.steps import Step
from emu.timing.events import GIVE, TAKE, TRANSMIT

_SENDING = (GIVE, TRANSMIT)


class Lanes:
    def __init__(self, loop: Progress, grant: Grant, use: int, seed: int, pacing: Pacing | None) -> None:
        index = use - grant.uses.start
        self._loop, self._grant, self._pacing, self._call = loop, grant, pacing, grant.call + index
        self.part = loop.parts[grant.program]
        self.region = loop.segments[grant.segment][grant.offset + index * grant.stride :]
        self._actions = Actions(self.part, self.region, seed, grant)
        self._counted = [0, 0, 0, 0]  # at the sockets, in the order of Done's fields

    def start(self, entry: Stamp, finished: Callable[[Stamp], None]) -> None:
        self._loop.running[self._call] = self.part
        if self._pacing:
            self._loop.deliver((self._call, 0), (None, 0, entry))
        self._loop.spawn(self._main_lane(finished))
        for first in self.part.lanes[1:]:
            self._loop.spawn(self._lane(first))

    def _main_lane(self, finished: Callable[[Stamp], None]) -> Lane:
        finished((yield from self._lane(0)))
        del self._loop.running[self._call]
        self._loop.reports.append(Done(self._call, *self._counted))

    def _lane(self, first: int) -> Lane:
        """Run the lane that begins at this step, and return the stamp of its end."""
        pacing, call, counted, stamp = self._pacing, self._call, self._counted, UNPACED
        own = self.part.lane_steps[first]
        for at, step in own if first or pacing else own[1:]:  # step 0 only waits for the moment of entry
            role, message, flags = step.role, None, 0
            if role == TAKE:
                message, flags, arrival = yield (call, at)
                if message is not None and step.action:  # a signal may come by a socket too
                    counted[2] += 1
                    counted[3] += len(message)
                if pacing:
                    stamp = yield from self._sleep(pacing, stamp.later(Stamp(*arrival)))
            if pacing and (step.seconds or (step.memory and not pacing.copies_overlap)):
                stamp = yield from self._take_core(at, stamp)
                payload, message = self._actions.do(at, step, message, flags) if step.action else None, None
                stamp = yield from self._work(pacing, at, step, stamp)
            else:
                payload = self._actions.do(at, step, message, flags) if step.action else None
                if pacing and step.memory:
                    stamp = yield from self._flow(
                        pacing, Flow(call, at, False, step.memory, stamp.due), stamp
                    )
            if role in _SENDING:
                if pacing and role == TRANSMIT:
                    request = Flow(call, at, True, step.link_bytes, stamp.due)
                    stamp = yield from self._flow(pacing, request, stamp)
                self._send(at, step, payload, self._arrival(pacing, at, stamp) if pacing else stamp)
        return stamp

    def _send(self, at: int, step: Step, payload: np.ndarray | None, arrival: Stamp) -> None:
        word = (self._call, step.partner, steps.FLIPPED if at in self._grant.flipped else 0, arrival)
        if payload is None:
            self._loop.send(step.peer, word)
        else:
            self._loop.send(step.peer, word, payload, step.action != steps.SNAPSHOT)
            self._counted[0] += 1
            self._counted[1] += len(payload)

    def _arrival(self, pacing: Pacing, at: int, stamp: Stamp) -> Stamp:
        latency = self.part.steps[at].latency + (self._grant.jitter or {}).get(at, 0.0)
        return Stamp(stamp.due + latency * pacing.dilation, stamp.lost)

    def _sleep(self, pacing: Pacing, stamp: Stamp) -> Lane:
        yield stamp.due
        return catch_up(pacing, stamp, self._loop.clock.now())

    def _take_core(self, at: int, stamp: Stamp) -> Lane:
        core = self._loop.core
        if core.busy:
            core.queue.append((self._call, at))
            yield (self._call, at)
        core.busy = True
        return stamp.later(core.free_since)

    def _work(self, pacing: Pacing, at: int, step: Step, stamp: Stamp) -> Lane:
        """The real work is done: hold the core until its modelled cost has passed too."""
        loop, core = self._loop, self._loop.core
        stamp = yield from self._sleep(pacing, after(pacing, stamp, step.seconds))
        if step.memory:
            stamp = yield from self._flow(pacing, Flow(self._call, at, False, step.memory, stamp.due), stamp)
        core.free_since, core.busy = stamp, bool(core.queue)
        if core.queue:
            loop.deliver(core.queue.popleft(), None)
        return stamp

    def _flow(self, pacing: Pacing, request: Flow, stamp: Stamp) -> Lane:
        self._loop.reports.append(request)
        self._loop.flush()
        moment, put_off = yield (request.call, request.step)
        return (yield from self._sleep(pacing, Stamp(moment, stamp.lost + put_off)))
