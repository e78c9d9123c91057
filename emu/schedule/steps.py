"""Records a loop in bulk whose steps all do the same, each with other blocks and other peers."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Self

import numpy as np

from emu.schedule import schedule as ops
from emu.schedule.members import Members
from emu.schedule.recorder import COLUMNS, WIDTH, Recorder
from emu.schedule.views import Blocks, View

Views = View | Blocks
Numbers = int | np.ndarray
Mask = bool | np.ndarray
_AT = {name: at for at, name in enumerate(COLUMNS)}


class Steps:
    """The body of such a loop, written once inside `with group._steps(count)`.

    Each method is the group's of that name. A view or a rank is one for all steps, or else blocks or an
    array have one for each step. With `where`, only the steps that this mask marks do the operation.
    """

    def __init__(
        self, recorder: Recorder, members: Members, me: int, lane: int, nic: int, count: int
    ) -> None:
        self._recorder, self._members, self._count = recorder, members, count
        self._me, self._lane, self._nic = me, lane, nic
        self._body: list[tuple[Mask, tuple[int, ...], dict[str, Numbers]]] = []

    def send(self, view: Views, to: Numbers) -> None:
        self._write(ops.SEND, True, peer=self._peers(to), **_place(view))

    def receive(self, view: Views, source: Numbers, *, reduce: bool = False) -> None:
        kind = ops.RECEIVE_REDUCE if reduce else ops.RECEIVE
        self._write(kind, True, peer=self._peers(source), **_place(view))

    def copy(self, into: Views, source: Views, *, where: Mask = True, tag: int = 0) -> None:
        self._write(ops.COPY, where, tag=tag, **_places(into, source))

    def reduce(self, into: Views, source: Views, *, where: Mask = True) -> None:
        self._write(ops.REDUCE, where, **_places(into, source))

    def signal(self, to: Numbers, tag: Hashable, *, where: Mask = True) -> None:
        self._write(ops.SIGNAL, where, peer=self._peers(to), tag=self._recorder.tag(tag))

    def wait(self, source: Numbers, tag: Hashable, *, where: Mask = True) -> None:
        self._write(ops.WAIT, where, peer=self._peers(source), tag=self._recorder.tag(tag))

    def _peers(self, ranks: Numbers) -> Numbers:
        return self._members.array[ranks]

    def _write(self, kind: int, where: Mask, **columns: Numbers) -> None:
        usual = (kind, self._me, self._lane, self._me, 0, 0, -1, 0, -1, 0, self._recorder.site(), self._nic)
        if "count" in columns:  # an operation on an empty view is not recorded
            where = where & (columns["count"] != 0)
        self._body.append((where, usual, columns))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if failure or not self._body:
            return
        done = np.empty((self._count, len(self._body)), bool)
        for line, (where, _, _) in enumerate(self._body):
            done[:, line] = where
        operations = np.count_nonzero(done)
        self._recorder.make_room(self._me, int(operations))
        rows = np.empty((*done.shape, WIDTH), np.int64)
        rows[:] = [usual for _, usual, _ in self._body]
        for line, (_, _, columns) in enumerate(self._body):
            for name, values in columns.items():
                rows[:, line, _AT[name]] = values
        self._recorder.rows.frombytes((rows if operations == done.size else rows[done]).tobytes())


def _place(view: Views) -> dict[str, Numbers]:
    if isinstance(view, View):
        return {"count": view.count, "buffer": view.buffer, "start": view.start}
    return {"count": view.counts, "buffer": view.whole.buffer, "start": view.whole.start + view.starts}


def _places(into: Views, source: Views) -> dict[str, Numbers]:
    written, read = _place(into), _place(source)
    if not np.logical_and.reduce(written["count"] == read["count"], axis=None):
        raise ValueError("each block must be as long as the one that it is copied or reduced into")
    return written | {"source": read["buffer"], "source_start": read["start"]}
