"""Phases that treat a group as a grid, and work through its dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from emu.schedule.group import Group
from emu.schedule.phases import all_gather, reduce_scatter
from emu.schedule.views import View


def lines(rank: int, shape: Sequence[int]) -> list[range]:
    """The ranks in line with this one along each dimension of a grid, whose first dimension runs fastest."""
    found, stride = [], 1
    for size in shape:
        first = rank - rank // stride % size * stride
        found.append(range(first, first + size * stride, stride))
        stride *= size
    return found


def ports(group: Group, data: View, shape: Sequence[int]) -> list[tuple[Group, View, list[range]]]:
    """For each direction of each dimension of a torus: a lane, a part of the data, and its rings in order."""
    rings = [ring for ring in lines(group.rank, shape) if len(ring) > 1]
    orders = [[*rings[first:], *rings[:first]] for first in range(len(rings))]
    orders += [[ring[::-1] for ring in order] for order in orders]
    parts = data.split(len(orders) or 1)
    return [(group.lane(), parts[number], order) for number, order in enumerate(orders)]


def in_rings(
    group: Group, data: View, rings: Sequence[range], middle: Callable[[View], None] | None = None
) -> None:
    """Reduce-scatter round each ring of ranks in turn, give what is left to `middle`, and all-gather back."""
    scattered = []
    for ring in (group.subgroup(ranks) for ranks in rings if len(ranks) > 1):
        blocks = data.split(ring.size)
        reduce_scatter(ring, blocks)
        scattered.append((ring, blocks))
        data = blocks[ring.rank]
    if middle:
        middle(data)
    for ring, blocks in reversed(scattered):
        all_gather(ring, blocks)


def halve_and_double(
    group: Group, data: View, steps: Sequence[tuple[int, bool]], middle: Callable[[View], None] | None = None
) -> None:
    """As `in_rings`, for pairs. Each step has a partner, and says whether this rank keeps the upper half."""
    partners, kept, given = [partner for partner, _ in steps], [], []
    for _, upper in steps:
        low, high = data.halves()
        data, other = (high, low) if upper else (low, high)
        kept.append(data)
        given.append(other)
    group.exchange(given, partners, kept, partners, reduce=True)
    if middle:
        middle(data)
    group.exchange(kept[::-1], partners[::-1], given[::-1], partners[::-1])


def swing_step(ranks: range, rank: int, step: int) -> tuple[int, bool]:
    """One of `halve_and_double`'s steps on a ring of ranks, whose size must be a multiple of 2^(step + 1).

    Even ranks go 1, -1, 3, -5, 11... further, and odd ones as far back: a third less far than 2^step.
    """
    mirrored, size = ranks.step < 0, len(ranks)
    at = (ranks.index(rank) + mirrored) % size  # in a mirror, even ranks must stay even
    distance, following = ((1 - (-2) ** power) // 3 for power in (step + 1, step + 2))
    partner = ranks[(at - mirrored + (-distance if at % 2 else distance)) % size]
    if size % (4 << step):  # the last step
        return partner, bool(at % 2)
    # Ranks that meet later must keep the same half. The even ones among them agree in this bit.
    return partner, bool((at - following if at % 2 else at) & 2 << step)
