"""Phases that algorithms are built from. Each works on any group."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from emu.schedule.group import Group
from emu.schedule.views import Blocks, View

_FEW = 4  # up to this many ranks, a loop records a ring faster than arrays do


def reduce_scatter(group: Group, blocks: Blocks) -> None:
    """Round a ring, after which rank r holds the whole sum of `blocks[r]`."""
    _round_the_ring(group, blocks, group.rank - 1, reduce=True)


def all_gather(group: Group, blocks: Blocks) -> None:
    """Round a ring, after which every rank holds rank r's `blocks[r]`."""
    _round_the_ring(group, blocks, group.rank, reduce=False)


def _round_the_ring(group: Group, blocks: Blocks, first: int, reduce: bool) -> None:
    size = group.size
    if len(blocks) != size:
        raise ValueError(f"a group of {size} needs {size} blocks, not {len(blocks)}")
    right, left = (group.rank + 1) % size, (group.rank - 1) % size
    if size <= _FEW:
        views, receive = list(blocks), group.receive_reduce if reduce else group.receive
        for step in range(first, first - size + 1, -1):
            group.send(views[step % size], right)
            receive(views[(step - 1) % size], left)
        return
    sent = (first - np.arange(size - 1)) % size  # each step passes on what the last one received
    group.exchange(blocks[sent], right, blocks[(sent - 1) % size], left, reduce=reduce)


def reduce(group: Group, data: View, root: int = 0, radix: int = 2) -> None:
    """Up a k-nomial tree, after which `root` holds the sum. The others' data is spent."""
    parent, children = _tree(group, root, radix)
    for child in children:
        group.receive_reduce(data, child)
    if parent is not None:
        group.send(data, parent)


def broadcast(group: Group, data: View, root: int = 0, radix: int = 2) -> None:
    """Down a k-nomial tree, the largest subtree first."""
    parent, children = _tree(group, root, radix)
    if parent is not None:
        group.receive(data, parent)
    for child in reversed(children):
        group.send(data, child)


def reduce_and_broadcast_each(up: Group, down: Group, blocks: Blocks) -> None:
    """As `reduce` on one lane and `broadcast` on another for each block, in bulk, at any rank but rank 0."""
    parent, children = _tree(up, 0, 2)
    assert parent is not None
    with up._steps(len(blocks)) as each:
        for child in children:
            each.receive(blocks, child, reduce=True)
        each.send(blocks, parent)
    with down._steps(len(blocks)) as each:
        each.receive(blocks, parent)
        for child in reversed(children):
            each.send(blocks, child)


def _tree(group: Group, root: int, radix: int) -> tuple[int | None, list[int]]:
    """This rank's parent and its children, nearest first."""
    size = group.size
    if radix < 2 or not 0 <= root < size:
        raise ValueError(f"a tree needs a radix of 2 or more and a root below {size}, not {radix} and {root}")
    me, step, children = (group.rank - root) % size, 1, []
    while step < size and me % (step * radix) == 0:
        children += [(c + root) % size for c in range(me + step, min(me + step * radix, size), step)]
        step *= radix
    return (None if me == 0 else (me - me % (step * radix) + root) % size), children


def gather(group: Group, blocks: Blocks, root: int = 0) -> None:
    """Up a binomial tree, after which `root` holds rank r's `blocks[r]`."""
    parent, children = _tree(group, root, 2)
    for child in children:
        for view in _subtree(blocks, child, root):
            group.receive(view, child)
    if parent is not None:
        for view in _subtree(blocks, group.rank, root):
            group.send(view, parent)


def scatter(group: Group, blocks: Blocks, root: int = 0) -> None:
    """Down a binomial tree, after which rank r holds the root's `blocks[r]`."""
    parent, children = _tree(group, root, 2)
    if parent is not None:
        for view in _subtree(blocks, group.rank, root):
            group.receive(view, parent)
    for child in reversed(children):
        for view in _subtree(blocks, child, root):
            group.send(view, child)


def _subtree(blocks: Blocks, rank: int, root: int) -> list[View]:
    """The blocks of a rank and of all below it: one view, or two if they wrap past the last rank."""
    size = len(blocks)
    distance = (rank - root) % size
    stop = rank + min(distance & -distance, size - distance)
    return [blocks.span(rank, min(stop, size))] + ([blocks.span(0, stop - size)] if stop > size else [])


def relay(group: Group, chunks: Blocks, source: int | None, to: int | None, reduce: bool = False) -> None:
    """One rank of a chain. It has two lanes, so that it takes in one chunk while the last one leaves."""
    lanes = group.lane(), group.lane()
    for lane, own in zip(lanes, (chunks[::2], chunks[1::2]), strict=True):
        with lane._steps(len(own)) as each:
            if source is not None:
                each.receive(own, source, reduce=reduce)
            if to is not None:
                each.send(own, to)
    group.join(*lanes)


def others(group: Group) -> np.ndarray:
    """The other ranks, from the next one on, so that not all ranks begin with the same peer."""
    return (group.rank + np.arange(1, group.size)) % group.size


def meet(group: Group) -> None:
    """Hold each rank of a group in one node until all have come."""
    for act in (group.signal, group.wait):
        for peer in others(group).tolist():
            act(peer, "meet")


def send_each(group: Group, blocks: Blocks, peers: np.ndarray) -> None:
    """One block to each peer, in turn."""
    group.exchange(blocks, peers, blocks.emptied(), peers)


def receive_each(group: Group, blocks: Blocks, peers: np.ndarray, reduce: bool = False) -> None:
    """One block from each peer, in turn."""
    group.exchange(blocks.emptied(), peers, blocks, peers, reduce=reduce)


def reduce_by_level(team: Group, data: View) -> None:
    """As `reduce`, in one node: within each innermost part, then between those parts, and so on outwards."""
    for tier in _tiers(team):
        reduce(tier, data)


def broadcast_by_level(team: Group, data: View) -> None:
    """As `broadcast`, in one node: the data enters each part once."""
    for tier in reversed(_tiers(team)):
        broadcast(tier, data)


def _tiers(group: Group) -> list[Group]:
    """The groups in which this rank takes part, innermost first. A part's first rank speaks for it."""
    tiers = []
    for name in reversed(group.levels):
        tiers.append(group.level(name))
        if tiers[-1].rank:
            return tiers
        group = group.across(name)
    return [*tiers, group]


def hand_over(group: Group, data: View, source: int, to: int) -> None:
    """One message, written by both of its ends. Other ranks do nothing."""
    if group.rank == source != to:
        group.send(data, to)
    elif group.rank == to != source:
        group.receive(data, source)


def move(group: Group, into: View, source: View, *, two_passes: bool = False) -> None:
    """A copy within one buffer, between views that may overlap or be the same."""
    if into.start != source.start:
        spare = group.scratch(len(source))
        (group.copy if two_passes else group.stage)(spare, source)
        group.copy(into, spare)


def double(group: Group, data: View) -> None:
    """Step s swaps the whole vector with rank XOR 2^s, and adds. It needs a power of two ranks."""
    for step in range(group.size.bit_length() - 1):
        partner = group.rank ^ (1 << step)
        group.send(data, partner)
        group.receive_reduce(data, partner)


def reduce_scatter_by_halving(group: Group, blocks: Blocks) -> None:
    """As `reduce_scatter`. Each step gives half of what is left to a partner, the farthest first."""

    def halve(active: Group, _: View) -> None:
        partners, own, theirs = _hypercube(active, blocks)
        active.exchange(theirs[::-1], partners[::-1], own[::-1], partners[::-1], reduce=True)

    _in_pairs(group, halve, blocks.span(0, group.size), blocks[group.rank & ~1], reduce=True)


def all_gather_by_doubling(group: Group, blocks: Blocks) -> None:
    """As `all_gather`. Each step swaps all that a rank has with a partner, the nearest first."""

    def swap(active: Group, _: View) -> None:
        partners, own, theirs = _hypercube(active, blocks)
        active.exchange(own, partners, theirs, partners)

    _in_pairs(group, swap, blocks[group.rank & ~1], blocks.span(0, group.size), reduce=False)


def _hypercube(active: Group, blocks: Blocks) -> tuple[list[int], list[View], list[View]]:
    """For each distance: the partner, the blocks of the ranks on this side, and of those on its side."""
    extra = len(blocks) - active.size  # so many of the first ranks stand for two

    def side(rank: int, distance: int) -> View:
        first, stop = rank & -distance, (rank & -distance) + distance
        return blocks.span(first + min(first, extra), stop + min(stop, extra))

    me, distances = active.rank, [1 << step for step in range(active.size.bit_length() - 1)]
    return [me ^ d for d in distances], [side(me, d) for d in distances], [side(me ^ d, d) for d in distances]


def fold(group: Group, data: View, algorithm: Callable[[Group, View], None]) -> None:
    """Run an algorithm that needs a power of two ranks on any number, as MPICH does.

    With e ranks too many, each even rank below 2e hands its data to the next rank and sits out.
    """
    _in_pairs(group, algorithm, data, data, reduce=True)


def _in_pairs(
    group: Group, algorithm: Callable[[Group, View], None], handed: View, returned: View, reduce: bool
) -> None:
    extra = _too_many(group)
    paired = group.rank < 2 * extra
    if paired and group.rank % 2 == 0:
        group.send(handed, group.rank + 1)
        group.receive(returned, group.rank + 1)
        return
    if paired:
        (group.receive_reduce if reduce else group.receive)(handed, group.rank - 1)
    group.without(range(0, 2 * extra, 2)).run(algorithm, handed)
    if paired:
        group.send(returned, group.rank - 1)


def fold_by_halves(group: Group, data: View, algorithm: Callable[[Group, View], None]) -> None:
    """As `fold`, in Open MPI's way: the two ranks of a pair sum half each, and the odd one sits out."""
    extra, partner = _too_many(group), group.rank ^ 1
    paired, (low, high) = group.rank < 2 * extra, data.halves()
    if paired and group.rank % 2:
        group.exchange(low, partner, high, partner, reduce=True)
        group.exchange(high, partner, data, partner)
        return
    if paired:
        group.exchange(high, partner, low, partner, reduce=True)
        group.receive(high, partner)
    group.without(range(1, 2 * extra, 2)).run(algorithm, data)
    if paired:
        group.send(data, partner)


def _too_many(group: Group) -> int:
    return group.size - (1 << (group.size.bit_length() - 1))
