"""Lets a collective's algorithms compete for one call, each with the best parameters that can be found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from emu.common.progress import doing
from emu.errors import CapacityError
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges
from emu.search.registry import Algorithm, names
from emu.search.search import Search

BUDGET = 4_000_000  # operations
_USUAL_EFFORT = 50  # for each entrant and rank
_HOPELESS = 3  # an algorithm that is this many times slower than the best gets a single round of changes


class Standing(NamedTuple):
    seconds: float
    algorithm: Algorithm
    choice: Choice


@dataclass
class Standings:
    ranking: list[Standing]  # fastest first: each entrant as it was given, and with its best parameters
    too_large: list[str]  # entrants that the budget left untimed
    untuned: list[str]  # entrants of which it left some parameters untried
    refusals: list[str]  # why entrants did not fit the call

    def warnings(self, cure: str) -> list[str]:
        """`cure` says how the caller's user raises the budget."""
        left_out = [f"did not time {', '.join(self.too_large)}"] if self.too_large else []
        left_out += [f"did not try every parameter of {', '.join(self.untuned)}"] if self.untuned else []
        return self.refusals + (
            [f"the search {' and '.join(left_out)}: too large. {cure}"] if left_out else []
        )


def compete(context: Context, given: Sequence[Algorithm], budget: int = BUDGET, places: int = 1) -> Standings:
    """`auto` among the given stands for every built-in algorithm that suits the machine.

    A large entrant is left out as soon as it is clear that it cannot take one of the first `places`.
    """
    collective, named = context.goal.collective.name, [each for each in given if each.spelling != "auto"]
    every = (Algorithm.of(name, collective) for name in names(collective) if len(named) < len(given))
    entrants = list(dict.fromkeys([*named, *(each for each in every if each.suits(context))]))

    def settle(algorithm: Algorithm) -> Choice:
        doing(f"the search, at {algorithm.label}")
        return algorithm.choose(context)

    search = Search(context, settle, budget)
    context.effort.expected = len(entrants) * context.layout.ranks * _USUAL_EFFORT
    for entrant in entrants:  # the small ones first, so that a huge one cannot spend the whole budget
        search.time(entrant, search.small)
    for entrant in list(search.too_large):
        search.time(entrant, beat=search.place(places))

    finalists, untuned = dict.fromkeys(entrants), []
    # Those that are cheap to time are tuned first: what they reach saves trials of the dear ones.
    timed = [entrant for entrant in entrants if entrant in search.timed]
    for entrant in sorted(timed, key=lambda a: (search.timed[a].effort > search.small // 8, search.time(a))):
        waiting, ranges = len(search.too_large), entrant.ranges(context)
        finalists[_tuned(entrant, ranges, search)] = None
        if ranges and (search.left <= 0 or len(search.too_large) > waiting):
            untuned.append(entrant.label)

    ranking = [Standing(search.time(a), a, search.timed[a].choice) for a in finalists if a in search.timed]
    if not ranking and search.too_large:
        raise CapacityError("every algorithm's schedule is too long for the search. Name one yourself.")
    if not ranking:
        raise next(iter(search.refused.values()))
    return Standings(
        sorted(ranking, key=lambda standing: standing.seconds),
        [entrant.label for entrant in entrants if entrant in search.too_large],
        untuned,
        [f"{each.label} did not compete: {search.refused[each]}" for each in named if each in search.refused],
    )


def _tuned(entrant: Algorithm, ranges: Ranges, search: Search[Algorithm]) -> Algorithm:
    moves = [partial(_changes, key, values, search) for key, values in ranges.items()]
    best, hopeless = entrant, _HOPELESS * search.fastest
    if search.time(entrant) > hopeless:
        rivals = [entrant, *(rival for move in moves for rival in move(entrant))]
        best = min(rivals, key=partial(search.long_shot, entrant, beat=hopeless))
    moves += [partial(_nearby, key, search) for key in ranges]
    return search.improve(best, moves) if search.time(best) <= hopeless else best


def _changes(
    key: str, values: Sequence[Any], search: Search[Algorithm], algorithm: Algorithm
) -> Iterator[Algorithm]:
    """The first of a parameter's values is its default, which needs no saying."""
    settled = search.timed[algorithm].choice.parameters.get(key)
    for value in values if key in algorithm.given else values[1:]:
        if value != settled:
            yield algorithm.without(key) if value is values[0] else algorithm.with_parameter(key, value)


def _nearby(key: str, search: Search[Algorithm], algorithm: Algorithm) -> Iterator[Algorithm]:
    """A declared range is coarse, so a number is also tried a little above and below where it stands."""
    value = search.timed[algorithm].choice.parameters.get(key)
    if type(value) is int:
        for other in sorted({round(value * factor) for factor in (1 / 2, 3 / 4, 3 / 2, 2)} - {0, value}):
            yield algorithm.with_parameter(key, other)
