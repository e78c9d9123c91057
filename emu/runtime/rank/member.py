"""The part of `comm` that moves no data: a rank's place in a group, its time, and its settings."""

from __future__ import annotations

import pickle
import sys
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache, lru_cache
from itertools import accumulate
from operator import index
from os import _exit
from typing import Any, NoReturn, Self

import numpy as np

from emu.ledger.records import Communicator, Remark
from emu.mistakes.libraries import judges
from emu.mistakes.rule import Mistake
from emu.runtime.protocol import Abort, Free, Nap, Warn
from emu.runtime.rank.agent import Agent
from emu.runtime.rank.handle import Handle, seconds_of
from emu.runtime.rank.meter import Meter
from emu.runtime.rank.pending import Pending, Series
from emu.runtime.rank.sites import call_site

_packed = lru_cache(maxsize=1024)(pickle.dumps)  # once, and not with each report


class Member:
    def __init__(
        self, agent: Agent, ranks: Sequence[int] | None = None, name: str = "", library: str | None = None
    ) -> None:
        self._agent, sizes, own = agent, agent.order.sizes, agent.loop.rank
        firsts = [0, *accumulate(sizes)]
        self.ranks = range(firsts[-1]) if ranks is None else ranks  # the members, as the cluster numbers them
        self.rank, self.size = self.ranks.index(own), len(self.ranks)
        self.node, self.nodes = bisect_right(firsts, own) - 1, len(sizes)
        self.local_rank, self.local_size = own - firsts[self.node], sizes[self.node]
        self.strict, self.transport = agent.order.strict, agent.order.transport
        ascending = sorted(self.ranks)
        self._group = Communicator(None if self.size == firsts[-1] else tuple(ascending), name, library)
        # Schedules number the members in the cluster's order: this has the group's rank of each.
        self._order = None if ascending == list(self.ranks) else np.argsort(self.ranks).tolist()
        self.allowed = judges(agent.order.library, agent.order.eager_limit).get(library)
        self._eager_limit, self._terms = agent.order.eager_limit, None
        if self.allowed and self.allowed.eager_between_nodes >= 0:
            self._eager_limit = self.allowed.eager_between_nodes
        self._known: dict[Hashable, Any] = {}  # what calls with the same arguments have in common

    def subgroup(
        self, ranks: Iterable[int], *, name: str = "", keep_order: bool = False, library: str | None = None
    ) -> Self | None:
        """These ranks of this group, ascending unless `keep_order`; None on a rank that is not among them.

        Groups with the same members are one, with one order of calls and one set of tags, unless their
        names or libraries differ. `library` is the one that the program asks for; by default, this group's.
        """
        with self._agent:
            members = [self.ranks[self._peer(rank)] for rank in (ranks if keep_order else sorted(ranks))]
            if len(set(members)) != len(members):
                raise ValueError(f"a subgroup names a rank twice: {members}")
            if self._agent.loop.rank not in members:
                return None
            return type(self)(self._agent, tuple(members), name, library or self._group.library)

    def free(self) -> None:
        """Be done with the group: abandon its calls under way, and excuse its messages that nobody took."""
        with self._agent:
            for pending in [each for each in self._agent.unwaited.values() if each.form.group == self._group]:
                self._agent.abandon(pending)
            self._agent.loop.reports.append(Free(self._group))

    def now(self) -> float:
        """Emulated seconds since all ranks joined."""
        with self._agent.untimed:
            return self._agent.now()

    def await_turn(self) -> float:
        """As `now`, once all that any rank does before this moment is known to have been done."""
        with self._agent:
            turn = self._agent.ask((), None, 0.0, "").now
            self._agent.has_turn = True
            return self._agent.now() if self._agent.loop.paced else turn

    def compute(self, duration: float | str) -> None:
        """Pass emulated time as work: seconds, or text such as "5 ms". Calls under way go on meanwhile."""
        with self._agent.untimed:
            seconds = seconds_of(duration, "compute")
            if self._agent.serve_during:
                seconds = self._agent.serve_during(seconds)
            with self._agent:
                self._agent.compute(seconds)

    def serve_during_work(self, serve: Callable[[float], float] | None) -> None:
        """For a library that answers other ranks while this one computes.

        `serve` passes the seconds that it is given, with `Handle.compute_until_done`, and returns any that it
        has left. The library must begin each of its calls with `pass_work`.
        """
        self._agent.serve_during = serve

    def pass_work(self) -> None:
        """The CPU time that has been measured since the last call passes as `compute`."""
        if seconds := self._agent.take_work():
            self.compute(seconds)

    def will_sleep(self, seconds: float) -> None:
        """On the host, for a time that has been passed as compute already."""
        with self._agent:
            self._agent.loop.reports.append(Nap(seconds))
            self._agent.loop.flush()

    def part(self) -> None:
        """After this rank's last call: wait until every other has come here too, or has ended."""
        with self._agent:
            self._agent.part(call_site())

    def untimed(self) -> Meter:
        """A `with` block whose CPU time does not count as compute."""
        return self._agent.untimed

    def left_by(self, door: Callable[[], float], main_door: Callable[[], float]) -> None:
        """`door` gives the thread's CPU clock as it last returned from a library that uses `Meter.depart`.

        `main_door` gives the main thread's, or infinity while that is inside.
        """
        self._agent.untimed.left_door, self._agent.untimed.main_left_door = door, main_door

    def timed(self) -> AbstractContextManager[None]:
        """A `with` block whose CPU time counts, even inside `untimed`."""
        return self._agent.untimed.lifted()

    def has_wire(self, collective: str) -> bool:
        """Whether that collective's table gives a format for values between nodes."""
        return collective in self._agent.order.wires

    def abort(self, text: str, status: int = 1) -> NoReturn:
        """End this process at once, and fail the job. `text` follows the rank's name in the error."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        with self._agent.loop:
            self._agent.loop.reports.append(Abort(f"{text} at {call_site()}."))
            self._agent.loop.flush()
            _exit(status & 0xFF)

    def warn(self, text: str) -> None:
        """Add a warning to the job's, with the line of users' code that led to it."""
        warn(self._agent, text)

    def stating(self, terms: Any) -> Self:
        """The same group, whose calls state these `emu.mistakes.terms` about their bytes."""
        group = object.__new__(type(self))
        vars(group).update(vars(self), _terms=terms and _packed(terms))
        return group

    def remark(self, said: Any) -> None:
        """Tell `emu.mistakes.job` something. A mistake that is an error ends the job, and is raised here."""
        with self._agent:
            self._agent.remark(Remark(said, isinstance(said, Mistake) and said.is_error(self.strict)))

    def _peer(self, rank: int) -> int:
        if not 0 <= index(rank) < self.size:
            raise ValueError(f"there is no rank {rank} in a group of {self.size}")
        return index(rank)

    def _call(
        self,
        series: Series,
        given: np.ndarray | None,
        finish: Callable[[Pending], Any],
        wait: bool,
        tag: int = 0,
    ) -> Any:
        agent = self._agent
        pending = agent.post(
            series, call_site(2), None if given is None else bytes_of(given), tag, wait, self._terms
        )
        if not wait:
            return Handle(agent, pending, finish)
        agent.complete(pending)
        return finish(pending)


def bytes_of(array: np.ndarray) -> Any:
    """A flat buffer. A few bytes are quicker to copy than to view."""
    return (
        array.tobytes()
        if array.nbytes < 4096
        else np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    )


def warn(agent: Agent, text: str) -> None:
    with agent:
        agent.loop.reports.append(Warn(f"{text} at {call_site()}"))


@cache
def movable(dtype: np.dtype, call: str) -> str:
    """The name of a type whose arrays are their bytes."""
    if dtype.hasobject or dtype.names or not dtype.isnative or dtype.kind in "SU":
        raise TypeError(f"{call} moves arrays of plain numbers, not of {dtype}")
    return dtype.name
