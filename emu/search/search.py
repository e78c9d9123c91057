"""The one search: behind `auto`, `emu tune`, and every algorithm that tunes its own parameters.

Its effort is counted in operations, never in host time, so that it always makes the same choice.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from math import inf
from typing import Generic, NamedTuple, TypeVar

from emu.errors import CapacityError, ScenarioError
from emu.search.context import Choice, Context

Candidate = TypeVar("Candidate", bound=Hashable)

_GAIN = 0.003  # a change must save this share of the time, or the simpler candidate stays
_PROMISING = 1.25  # only a candidate this close to the fastest is worth trials that are not small
_SMALL = 16  # a small trial takes at most one part in so many of the budget


class Timed(NamedTuple):
    seconds: float
    choice: Choice
    effort: int  # in operations


class Search(Generic[Candidate]):
    """Times candidates for one call until its budget is spent. `settle` turns one into a Choice."""

    def __init__(self, context: Context, settle: Callable[[Candidate], Choice], budget: int) -> None:
        self._context, self._settle = context, settle
        self._ends_at = context.effort.operations + budget
        self.small = budget // _SMALL
        self._long_shots = 0  # their effort so far
        self._choices: dict[Candidate, Choice] = {}
        self._settling: dict[
            Candidate, int
        ] = {}  # the effort of each one's own search, where it tunes itself
        self._beaten: set[Candidate] = set()
        self.timed: dict[Candidate, Timed] = {}
        self.too_large: dict[Candidate, int] = {}  # the limit that each went over
        self.refused: dict[Candidate, ScenarioError] = {}  # they do not fit this call

    @property
    def left(self) -> int:
        return self._ends_at - self._context.effort.operations

    @property
    def fastest(self) -> float:
        return self.place(1)

    def place(self, number: int) -> float:
        """The time that a candidate must beat to be among so many fastest."""
        times = sorted(timed.seconds for timed in self.timed.values())
        return times[number - 1] if len(times) >= number else inf

    def time(self, candidate: Candidate, limit: int | None = None, beat: float = inf) -> float:
        """Infinite if it was not timed: it has over `limit` operations, or a bound shows it cannot `beat`."""
        before = self.left
        most = before if limit is None else limit
        decided = candidate in self.timed or candidate in self.refused or candidate in self._beaten
        if not decided and most > self.too_large.get(candidate, -inf):
            self.too_large.pop(candidate, None)
            try:
                if limit is None and most <= 0:
                    raise CapacityError("the budget is spent")
                if candidate not in self._choices:
                    self._choices[candidate] = self._settle(candidate)
                    self._settling[candidate] = before - self.left
                choice = self._choices[candidate]
                seconds = self._context.time(choice, most, beat)
                if seconds == inf and beat < inf:
                    self._beaten.add(candidate)
                else:
                    self.timed[candidate] = Timed(seconds, choice, before - self.left)
            except CapacityError:
                self.too_large[candidate] = most
            except ScenarioError as error:
                self.refused[candidate] = error
        return self.timed[candidate].seconds if candidate in self.timed else inf

    def long_shot(self, behind: Candidate, candidate: Candidate, beat: float) -> float:
        """Time a change to one that is far behind. After their share of effort, such trials must be tiny."""
        before, limit = self.left, self.small if self._long_shots < 2 * self.small else self.small // _SMALL
        if candidate not in self.timed and behind in self.timed:
            too_long = self.timed[behind].effort > _SMALL * limit or self._settling[behind] > limit
            if too_long:  # even to settle it would take longer
                self.too_large.setdefault(candidate, limit)
        seconds = self.time(candidate, limit, beat)
        self._long_shots += limit if candidate in self.too_large else before - self.left
        return seconds

    def improve(
        self, best: Candidate, moves: Sequence[Callable[[Candidate], Iterable[Candidate]]]
    ) -> Candidate:
        """Take each move's fastest proposal in turn, until a whole round of moves gains nothing."""
        seconds, turn, idle = self.time(best), 0, 0
        while idle < len(moves) and self.left > 0:
            idle += 1
            for rival in moves[turn % len(moves)](best):
                trial = self.time if seconds <= _PROMISING * self.fastest else partial(self.long_shot, best)
                beat = seconds * (1 - _GAIN)
                if self.left > 0 and trial(rival, beat=beat) < beat:
                    best, seconds, idle = rival, self.time(rival), 0
            turn += 1
        return best
