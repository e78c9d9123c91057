"""Double binary tree: two trees over the nodes carry half the vector each, pipelined in segments.

A node that forwards in one tree is a leaf in the other, and its ranks hang from its first in a chain.
The shape is NCCL's. With N nodes, S segments and n bytes, a node sends at most 2n bytes, and all
together 4S(N-1) messages and 2n(N-1) bytes.
"""

from functools import partial
from math import sqrt

from emu.schedule.group import Group
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, whole

_MESSAGE_COST = 16 * 1024  # in bytes: about a microsecond at 100 Gbit/s
_MOST_SEGMENTS, _MOST_OPERATIONS = 512, 4_000_000


def double_binary_tree(world: Group, data: View, *, segments: int = 1) -> None:
    for tree, half in enumerate(data.split(2)):
        parent, children = neighbours(world, tree)
        up, down = world.lane(), world.lane()
        for segment in world.segments(half, segments):
            for child in children:
                up.receive_reduce(segment, child, tag=tree)
            if parent is None:
                up.signal(world.rank, tag=tree)
                down.wait(world.rank, tag=tree)
            else:
                up.send(segment, parent, tag=tree)
                down.receive(segment, parent, tag=tree)
            for child in children:
                down.send(segment, child, tag=tree)


def neighbours(world: Group, tree: int) -> tuple[int | None, list[int]]:
    """This rank's parent and children: along its node's chain, and from the chain's head across nodes."""
    node, nodes = world.node, len(world.node_sizes)
    chain = [world.rank_at(world.node_index, node.rank + 1)] if node.rank + 1 < node.size else []
    if node.rank:
        return world.rank_at(world.node_index, node.rank - 1), chain
    parent, children = neighbouring_nodes(world.node_index, nodes, tree)
    return None if parent is None else world.rank_at(parent), chain + list(map(world.rank_at, children))


def neighbouring_nodes(node: int, nodes: int, tree: int) -> tuple[int | None, list[int]]:
    """The second tree is the first one mirrored, or shifted by one if the number of nodes is odd."""
    sign, shift = (1, 0) if tree == 0 else (1, 1) if nodes % 2 else (-1, -1)
    parent, children = _in_order_tree(sign * (node - shift) % nodes, nodes)
    above, *below = ((sign * at + shift) % nodes for at in (parent or 0, *children))
    return None if parent is None else above, below


def _in_order_tree(at: int, size: int) -> tuple[int | None, list[int]]:
    """A position's lowest set bit is its height, so the odd ones are leaves. Position 0 sits on top."""
    bit = at & -at or 1 << (size - 1).bit_length()
    below = [bit >> level for level in range(1, bit.bit_length())]
    right = [at + step for step in below if at + step < size][:1]
    if at == 0:
        return None, right
    above = (at ^ bit) | bit << 1
    return above if above < size else at ^ bit, [at - step for step in below[:1]] + right


def choose(context: Context, *, segments: int | None = None) -> Choice:
    """More segments fill the pipeline sooner and cost more messages: the square root balances the two."""
    warnings = []
    if segments is None:
        layout = context.layout
        depth = (layout.nodes - 1).bit_length() + max(layout.sizes) - 1
        balanced = round(sqrt(depth * context.count * context.item_bytes / 2 / _MESSAGE_COST))
        balanced = max(1, min(balanced, _MOST_SEGMENTS))
        segments = max(1, min(balanced, _MOST_OPERATIONS // (8 * layout.ranks)))
        if segments < balanced:
            warnings.append(
                f"double_binary_tree uses {segments} segments to keep the schedule small. "
                f"segments = {balanced} would fill its pipeline better."
            )
    segments = whole("segments", segments, most=1_000_000)
    filled = min(segments, max(1, (context.count + 1) // 2))  # the rest would be empty
    return Choice(partial(double_binary_tree, segments=filled), {"segments": segments}, warnings=warnings)


def ranges(context: Context) -> Ranges:
    usual = choose(context).parameters["segments"]
    most = max(
        usual, min(4 * _MOST_SEGMENTS, context.count // 2, _MOST_OPERATIONS // (8 * context.layout.ranks))
    )
    nearby = (min(max(1, round(usual * factor)), most) for factor in (1, 1 / 4, 1 / 2, 2, 4, 8))
    return {"segments": list(dict.fromkeys(nearby))}
