"""An origin's end: it sends each request at once, and waits only when the program asks for completion."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import cycle

import numpy as np

from emu.integrations.mpi.buffers import TypedBuffer
from emu.integrations.mpi.checks import accesses as checks
from emu.integrations.mpi.request import MpiRequest, Steps, finish
from emu.integrations.mpi.windows import target
from emu.integrations.mpi.windows.requests import NO_BYTES, NO_REPLY, Access, Action, encoded
from emu.integrations.mpi.windows.window import Opened, Window

POSTED, COMPLETED, FENCED = 1, 2, 3  # tags on a window's own communicator
_reply_tags = cycle(range(4, 2**16))  # a target replies in order, except to a lock that it cannot grant yet


def send(
    window: Window, to: int, access: Access, data: np.ndarray = NO_BYTES, into: TypedBuffer | None = None
) -> MpiRequest:
    """The request finishes when its bytes have left; or with `into`, when the reply is there."""
    if window.locks_on_use and to not in window.locked and access.action < Action.FLUSH:
        lock(window, [to], alone=False)
    if window.epoch is Opened.FENCE:
        group, peer, label = window.comm.group, to, FENCED
        window.fenced[to] += 1
    else:
        group, peer, label = target.everyone().group, window.comm.members[to], target.REQUESTS
        window.sent[to] += 1
        (window.unconfirmed.discard if into else window.unconfirmed.add)(to)  # a reply confirms all before it

    def steps() -> Steps:
        tag = next(_reply_tags) if into else NO_REPLY
        sending = group.send(
            encoded(window.key, tag, access, data), peer, label, wait=False, synchronous=False
        )
        if into:
            sending.abandon()
            into.write((yield window.comm.group.receive(to, tag, wait=False)))
        else:
            yield sending

    request = MpiRequest(window.comm, steps, receives=bool(into)).start()
    window.under_way[to].append(request)
    return request


def _ask(window: Window, targets: Iterable[int], action: Action) -> None:
    for to in targets:
        access = Access(action)
        send(window, to, access, into=access.place)


def finish_locally(window: Window, targets: Iterable[int]) -> None:
    """The program may use its buffers again."""
    for to in list(targets):
        for request in list(window.under_way.get(to, ())):
            if request.receives:
                finish(request)
            elif handle := request.waiting:  # it needs no other rank, so none needs serving meanwhile
                request.advance(handle)
        window.under_way[to] = [request for request in window.under_way[to] if request.waiting]


def flush(window: Window, targets: Iterable[int]) -> None:
    """The targets have served all that they were sent."""
    targets = list(targets)
    _ask(window, [to for to in targets if to in window.unconfirmed], Action.FLUSH)
    finish_locally(window, targets)
    checks.completed(window.comm, targets)


def lock(window: Window, targets: Iterable[int], alone: bool) -> None:
    targets = list(targets)
    window.locked.update(targets)
    _ask(window, targets, Action.LOCK_ALONE if alone else Action.LOCK_SHARED)
    finish_locally(window, targets)


def unlock(window: Window, targets: Iterable[int]) -> None:
    targets = list(targets)
    for to in (to for to in targets if to in window.locked):
        if to in window.unconfirmed:
            _ask(window, [to], Action.UNLOCK)
        else:  # nothing is left that a reply would have to confirm
            send(window, to, Access(Action.UNLOCK))
            window.unconfirmed.discard(to)
    window.locked.difference_update(targets)
    flush(window, targets)
