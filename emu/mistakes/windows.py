"""Finds one-sided accesses that conflict. Origins tell of them, and they are compared in emulated time.

An access is open until its origin has completed it, or until its target's next fence or post. Unless by an
exclusive lock, a program can order a second access only behind that moment, so two open ones are in a race.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from enum import Enum
from typing import NamedTuple

from emu.mistakes.regions import Region, Regions
from emu.mistakes.rule import Mistake

UNDER_LOCK, POSTED = 0, -1  # any other epoch has the number of the fence that began it


class Effect(Enum):
    PUT = "put"
    GET = "get"
    UPDATE = "accumulate"
    FETCH = "atomic fetch"


_CONFLICTS = {
    Effect.PUT: tuple(Effect),
    Effect.GET: (Effect.PUT, Effect.UPDATE),
    Effect.UPDATE: (Effect.PUT, Effect.GET),
    Effect.FETCH: (Effect.PUT,),
}


class Accessed(NamedTuple):
    window: Hashable
    target: int  # as the cluster numbers ranks
    epoch: int
    is_exclusive: bool
    effect: Effect
    region: Region
    checksum: int  # of the bytes that it puts
    stays_open: bool  # not if it may be known to be complete without a word to us, as a get may
    site: str


class Completed(NamedTuple):
    """The origin's accesses to these targets, under locks."""

    window: Hashable
    targets: tuple[int, ...]


class Cleared(NamedTuple):
    """All accesses to the rank that says so, which posts or frees the window."""

    window: Hashable


class _Target:
    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        self.open: dict[Effect, Regions[tuple[int, Accessed]]] = defaultdict(Regions)
        self.by_origin: dict[int, list[tuple[Effect, tuple[int, int]]]] = defaultdict(list)


class Accesses:
    def __init__(self) -> None:
        self._targets: dict[tuple[Hashable, int], _Target] = {}

    def add(self, origin: int, access: Accessed) -> Mistake | None:
        target = self._targets.get(key := (access.window, access.target))
        if not target or target.epoch != access.epoch:
            target = self._targets[key] = _Target(access.epoch)
        earlier = (target.open[effect].overlapping(access.region) for effect in _CONFLICTS[access.effect])
        mistakes = [_conflict(origin, access, *other) for each in earlier for other, _ in each]
        if access.stays_open:
            place = target.open[access.effect].add(access.region, (origin, access))
            target.by_origin[origin].append((access.effect, place))
        return max(filter(None, mistakes), key=lambda mistake: mistake.is_harmful, default=None)

    def complete(self, origin: int, completed: Completed) -> None:
        for rank in completed.targets:
            target = self._targets.get((completed.window, rank))
            if target and target.epoch == UNDER_LOCK:
                for effect, place in target.by_origin.pop(origin, ()):
                    target.open[effect].remove(place)

    def clear(self, rank: int, cleared: Cleared) -> None:
        self._targets.pop((cleared.window, rank), None)


def _conflict(origin: int, access: Accessed, other_origin: int, other: Accessed) -> Mistake | None:
    if origin != other_origin and (access.is_exclusive or other.is_exclusive):
        return None
    effects = {access.effect, other.effect}
    if effects == {Effect.PUT} and access.checksum == other.checksum and access.region.is_same(other.region):
        return None
    # Libraries keep one origin's accesses in order, and under locks programs poll for a flag with gets.
    both_write = effects <= {Effect.PUT, Effect.UPDATE}
    is_harmful = origin != other_origin and (both_write or access.epoch != UNDER_LOCK)
    whose = "its own" if origin == other_origin else "another rank's"
    if is_harmful:
        whose = f"rank {other_origin}'s"
    outcome = f" in rank {access.target}'s window, so the values depend on a race" if is_harmful else ""
    return Mistake(
        f"has a conflict: its {access.effect.value} at {access.site} and {whose} {other.effect.value} at "
        f"{other.site} reach the same bytes in one epoch{outcome}.",
        "Put a fence, a flush or an exclusive lock between them, or make both atomic.",
        is_harmful,
    )
