"""Finds the link that a fault names by its two ends."""

from __future__ import annotations

from typing import NamedTuple

from emu.common.names import nearest, plain
from emu.errors import ScenarioError
from emu.machine.fabric import Fabric

_MOST_LISTED = 12


class Cable(NamedTuple):
    """Some links. Adaptive routing makes one link of many cables, and then this may be just one of those."""

    links: tuple[int, ...]
    number: int = 0
    among: int = 1


def cable_between(fabric: Fabric, one: str, other: str) -> Cable:
    """In both directions."""
    wanted, near = (
        {plain(one), plain(other)},
        {plain(one): dict[str, None](), plain(other): dict[str, None]()},
    )
    names, found = dict[str, None](), []
    for link in range(sum(len(kind.capacity) for kind in fabric.resources)):
        cables = fabric.cable_ends(link)
        named = [(fabric.link_ends(link), 0, 1), *((ends, at, len(cables)) for at, ends in enumerate(cables))]
        for ends, number, among in named:
            names.update(dict.fromkeys(ends))
            for end, beyond in (ends, ends[::-1]):
                if plain(end) in wanted:
                    near[plain(end)][beyond] = None
            if set(map(plain, ends)) == wanted:
                found.append(Cable((link,), number, among))
    if found:
        return found[0]._replace(links=tuple(cable.links[0] for cable in found))
    for name in (name for name in (one, other) if not near[plain(name)]):
        guess = nearest(name, names).partition("Choose")[0]
        raise ScenarioError(f'nothing is called "{name}". {guess}There are {_listed(names)}.')
    raise ScenarioError(f"no link joins {one} and {other}. {one} has links to {_listed(near[plain(one)])}.")


def _listed(names: dict[str, None]) -> str:
    """The last ones, since switches come after nodes."""
    shown = ", ".join([*names][-_MOST_LISTED:])
    return shown if len(names) <= _MOST_LISTED else f"{shown} and {len(names) - _MOST_LISTED:,} more"
