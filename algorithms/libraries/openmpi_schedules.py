"""Those of Open MPI's algorithms that no other library has. Its ompi/mca/coll/base/ describes them."""

from __future__ import annotations

from functools import partial

import numpy as np

from emu.algorithms.libraries import trees
from emu.algorithms.libraries.library import Calls, round_a_ring
from emu.algorithms.scatter.direct import direct as scatter_directly
from emu.schedule import phases
from emu.schedule.group import Group
from emu.schedule.layout import Layout
from emu.schedule.symmetry import Symmetry
from emu.schedule.views import Blocks, View


def through_rank_0(group: Group, data: View, *, shape: trees.Shape) -> None:
    trees.up(group, data, 0, shape=shape)
    trees.down(group, data, 0, shape=shape)


def reduce_and_broadcast(group: Group, data: View, *, calls: Calls) -> None:
    calls.run("reduce", group, data, root=0)
    calls.run("broadcast", group, data, root=0)


def gather_and_broadcast(group: Group, data: View, blocks: Blocks, *, calls: Calls) -> None:
    calls.run("gather", group, data, root=0, blocks=blocks)
    calls.run("broadcast", group, data, root=0)


def reduce_and_scatter(group: Group, data: View, blocks: Blocks, *, calls: Calls) -> None:
    calls.run("reduce", group, data, root=0)
    calls.run("scatter", group, data, root=0, blocks=blocks)


def reduce_and_send(group: Group, data: View, blocks: Blocks, *, calls: Calls) -> None:
    """For blocks that may differ, Open MPI has only the linear scatter."""
    calls.run("reduce", group, data, root=0)
    scatter_directly(group, data, 0, blocks)


def segmented_ring(group: Group, data: View, *, segment: int | None = None) -> None:
    """One reduce-scatter after another sums a segment of each block. One all-gather follows."""
    blocks = data.split(group.size)
    laps = max(1, round(len(data) / (group.size * segment))) if segment else 1
    for lap in range(laps):
        phases.reduce_scatter(group, blocks.chunk(lap, laps))
    phases.all_gather(group, blocks)


def double_and_keep(group: Group, data: View, blocks: Blocks) -> None:
    """A reduce-scatter for a few bytes. The real one leaves out the blocks that a partner cannot need."""
    phases.fold(group, data, phases.double)


def neighbor_exchange(group: Group, data: View, blocks: Blocks) -> None:
    """Pairs swap their blocks. Then each rank passes pairs of blocks to its left and its right in turn."""
    me, size = group.rank, group.size
    group.exchange(blocks[me], me ^ 1, blocks[me ^ 1], me ^ 1)
    pairs, steps = blocks.merged(np.arange(0, size, 2)), np.arange(size // 2)
    side = np.where((steps + me) % 2, -1, 1)
    held, peers = (me // 2 + side * ((steps + 1) // 2)) % (size // 2), (me + side[1:]) % size
    group.exchange(pairs[held[:-1]], peers, pairs[held[1:]], peers)


def neighbor_symmetry(layout: Layout) -> Symmetry:
    """Even ranks and odd ones begin on different sides."""
    return round_a_ring(layout).keeping(np.array(layout.first[:-1]) % 2)


def butterfly(group: Group, data: View, blocks: Blocks) -> None:
    """Recursive halving, the nearest partner first. That leaves each sum with the owner's mirror image."""
    me, power = group.rank, 1 << (group.size.bit_length() - 1)
    extra, steps = group.size - power, power.bit_length() - 1

    def first_rank(position: int) -> int:
        """The first `extra` positions stand for two ranks each."""
        return position + min(position, extra)

    def acting(position: int) -> int:
        return first_rank(position + 1) - 1

    def mirrored(position: int) -> int:
        return int(f"{position:0{steps}b}"[::-1], 2)

    at = me // 2 if me < 2 * extra else me - extra
    if me != acting(at):
        group.send(data, me + 1)
    else:
        if at < extra:
            group.receive_reduce(data, me - 1)
        low, width = 0, power
        for bit in (1 << step for step in range(steps)):
            width //= 2
            halves = [blocks.span(first_rank(h), first_rank(h + width)) for h in (low, low + width)]
            upper, partner = bool(at & bit), acting(at ^ bit)
            group.exchange(halves[not upper], partner, halves[upper], partner, reduce=True)
            low += width * upper
        for owner in range(first_rank(low), first_rank(low + 1)):
            if owner != me:
                group.send(blocks[owner], owner)
    if (holder := acting(mirrored(at))) != me:
        group.receive(blocks[me], holder)


def split_binary_tree(group: Group, data: View, root: int, *, segment: int | None = None) -> None:
    """Each side of a binary tree gets half of the vector, and then swaps it with the other side."""
    size, at, halves = group.size, (group.rank - root) % group.size, data.halves()
    if at == 0:
        for child, half in zip(trees.place_in(group, trees.binary, root).children, halves, strict=False):
            for piece in group.chunks(half, segment) if segment else [half]:
                group.send(piece, child)
        if size % 2 == 0:  # the last rank has no partner
            group.send(halves[1], (root - 1) % size)
        return
    own, other = halves if at % 2 else halves[::-1]
    trees.down(group, own, root, shape=trees.binary, segment=segment)
    partner = (group.rank + (1 if at % 2 else -1)) % size
    if partner != root:
        group.send(own, partner)
    group.receive(other, partner)


def reduce_in_order(group: Group, data: View, root: int, *, segment: int | None = None) -> None:
    """The tree's top is always the last rank, which passes the sum on to the root."""
    backwards = group.subgroup(range(group.size - 1, -1, -1))
    backwards.run(partial(trees.up, root=0, shape=trees.in_order_binary, segment=segment), data)
    phases.hand_over(group, data, group.size - 1, root)


def gather_in_turn(group: Group, data: View, root: int, blocks: Blocks) -> None:
    """The root asks each rank for its block, and waits for it before it asks the next."""
    word = blocks[root][:1]
    if group.rank != root:
        group.receive(group.scratch(len(word)), root)
        group.send(blocks[group.rank], root)
        return
    peers = np.delete(np.arange(group.size), root)
    words = word.split(1).repeated(0, len(peers))
    group.exchange(words, peers, blocks[peers], peers)
