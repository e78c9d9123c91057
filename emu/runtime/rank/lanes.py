"""One rank's part of the calls of one grant: their lanes, each a generator that yields what it waits for."""

from __future__ import annotations

from typing import Any

from emu.runtime import steps
from emu.runtime.protocol import UNPACED, Done, Flow, Grant, Pacing, Stamp
from emu.runtime.rank.actions import Actions
from emu.runtime.rank.pacing import after, catch_up
from emu.runtime.rank.pending import Pending
from emu.runtime.rank.progress import Lane, Progress
from emu.runtime.steps import Step
from emu.timing.events import TAKE, TRANSMIT, WORK


class Lanes:
    def __init__(self, loop: Progress, grant: Grant, seed: int) -> None:
        self._loop, self._grant, self._seed = loop, grant, seed
        self.part, self._segment = loop.parts[grant.program], loop.segments[grant.segment]
        self._actions: Actions | None = None
        self._started, self._finished, self._report_from = 0, 0, len(grant.uses)
        self._counted = [0, 0, 0, 0]  # at the sockets, in the order of Done's fields

    def start(self, pending: Pending, use: int, pacing: Pacing | None) -> None:
        loop, grant, part, given = self._loop, self._grant, self.part, pending.given
        index = use - grant.uses.start
        call, base = grant.call + index, grant.offset + index * grant.stride
        if self._actions is None or not self._actions.reusable:
            self._actions = Actions(part, self._segment, self._seed, grant)
        actions, pending.part, pending.given = self._actions, part, None
        if given is not None and len(given):
            actions.put(base + part.given.start, given)
            if grant.copy_at:
                actions.put(base + grant.copy_at + part.given.start, given)
        loop.running[call] = self
        self._started += 1
        if pacing:
            entry = Stamp(max(pending.stamp.due, grant.not_before), pending.stamp.lost)
            loop.deliver((call, 0), (None, 0, entry))
        for first in part.lanes:
            loop.spawn(self._lane(first, call, base, actions, pacing, pending))

    def cut_short(self) -> None:
        """The rank makes no more calls. Report those that it has made, and each that ends from now on."""
        self._report_from = 0
        self._report()

    def _report(self) -> None:
        self._loop.reports.append(Done(self._grant.call, self._started, self._finished, *self._counted))

    def _lane(
        self, first: int, call: int, base: int, actions: Actions, pacing: Pacing | None, pending: Any
    ) -> Lane:
        """The lane that begins at this step, in the region that begins at `base`. Lane 0 ends last."""
        counted, flipped, send, stamp = self._counted, self._grant.flipped, self._loop.send, UNPACED
        own = self.part.lane_steps[first]
        for at, step in own if first or pacing else own[1:]:  # step 0 only waits for the moment of entry
            role, action, message, flags = step.role, step.action, None, 0
            if role == TAKE:
                message, flags, arrival = yield (call, at)
                if action and message is not None:  # a signal may come by a socket too
                    counted[2] += 1
                    counted[3] += len(message)
                if pacing:
                    stamp = yield from self._sleep(pacing, stamp.later(Stamp(*arrival)))
            if pacing and (step.seconds or (step.memory and not pacing.copies_overlap)):
                stamp = yield from self._take_core((call, at), stamp)
                payload, message = actions.do(at, step, base, message, flags) if action else None, None
                stamp = yield from self._work(pacing, call, at, step, stamp)
            else:
                payload = actions.do(at, step, base, message, flags) if action else None
                if pacing and step.memory:
                    stamp = yield from self._flow(
                        pacing, Flow(call, at, False, step.memory, stamp.due), stamp
                    )
            if role == TAKE or role == WORK:  # noqa: SIM109
                continue
            if pacing and role == TRANSMIT:
                stamp = yield from self._flow(pacing, Flow(call, at, True, step.link_bytes, stamp.due), stamp)
            if payload is not None:
                counted[0] += 1
                counted[1] += len(payload)
            flags = steps.FLIPPED if at in flipped else 0
            arrival = self._arrival(pacing, at, stamp) if pacing else None
            send(step.peer, call, step.partner, flags, arrival, payload, action != steps.SNAPSHOT)
        if not first:
            self._end(call, base, pending, stamp)

    def _end(self, call: int, base: int, pending: Pending, stamp: Stamp) -> None:
        if pending.wanted:
            pending.output = self._segment[base + self.part.kept.start : base + self.part.kept.stop].copy()
        pending.stamp, pending.done = stamp, True
        del self._loop.running[call]
        self._finished += 1
        if self._finished >= self._report_from:
            self._report()

    # The wall clock

    def _arrival(self, pacing: Pacing, at: int, stamp: Stamp) -> Stamp:
        latency = self.part.steps[at].latency + (self._grant.jitter or {}).get(at, 0.0)
        return Stamp(stamp.due + latency * pacing.dilation, stamp.lost)

    def _sleep(self, pacing: Pacing, stamp: Stamp) -> Lane:
        yield stamp.due
        return catch_up(pacing, stamp, self._loop.clock.now())

    def _take_core(self, key: tuple[int, int], stamp: Stamp) -> Lane:
        core = self._loop.core
        if core.busy:
            core.queue.append(key)
            yield key
        core.busy = True
        return stamp.later(core.free_since)

    def _work(self, pacing: Pacing, call: int, at: int, step: Step, stamp: Stamp) -> Lane:
        """The real work is done: hold the core until its modelled cost has passed too."""
        loop, core = self._loop, self._loop.core
        stamp = yield from self._sleep(pacing, after(pacing, stamp, step.seconds))
        if step.memory:
            stamp = yield from self._flow(pacing, Flow(call, at, False, step.memory, stamp.due), stamp)
        core.free_since, core.busy = stamp, bool(core.queue)
        if core.queue:
            loop.deliver(core.queue.popleft(), None)
        return stamp

    def _flow(self, pacing: Pacing, request: Flow, stamp: Stamp) -> Lane:
        self._loop.reports.append(request)
        self._loop.flush()
        moment, put_off = yield (request.call, request.step)
        return (yield from self._sleep(pacing, Stamp(moment, stamp.lost + put_off)))
