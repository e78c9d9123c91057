"""FMCC-RT: three tasks overlap on every rank. They reduce in shared memory, cross the network, and copy out.

Peng, Liu, Fang et al., Science China Information Sciences 68, 2025, doi:10.1007/s11432-022-4201-7.
This follows the behaviour of the group's public library, not the paper's text. With N = A·B·C nodes and
n bytes, the nodes send 2(N-1)n bytes in all, in 2N(A-1) + 2N(B-1) + 2AB(C-1) messages for each chunk.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import Any

from emu.common.names import plain
from emu.errors import CapacityError, ScenarioError
from emu.schedule.grid_phases import in_rings, lines
from emu.schedule.group import Group
from emu.schedule.leaders import Leaders
from emu.schedule.phases import broadcast, reduce
from emu.schedule.symmetry import grid
from emu.schedule.views import Blocks, View
from emu.search.context import Choice, Context
from emu.search.fmcc_model import Settings
from emu.search.fmcc_tuner import tune
from emu.search.parameters import elements, flag, leader_count, whole

MAX_SLICES = 1_000_000


def fmcc_rt(world: Group, data: View, *, settings: Settings, leaders: Leaders) -> None:
    node, number = leaders.node(world), leaders.number(world)
    alone = node.size == 1  # then it has nothing to share, and works in place
    result = data if alone else node.shared("fmcc_rt", len(data))
    slices, own = result.chunks(settings.slice_count), data.chunks(settings.slice_count)
    chunks = result.chunks(min(settings.slice_count * settings.slices_per_chunk, len(data) or 1))
    led = range(0) if number is None else range(number, len(chunks), leaders.count)
    window = [world.lane() for _ in led[: settings.window]]
    if not alone:
        _copy_out(node.lane(), slices, own, settings, leaders)
        _reduce(node, slices, own, settings, leaders)
    for turn, chunk in enumerate(led):
        lane = window[turn % len(window)]
        local, rail = leaders.node(lane), leaders.own_rails(led.start)[turn % leaders.rails_each]
        for last in () if alone else _last_slices(chunk, len(slices), node.size, settings):
            local.wait((last + 1) % node.size if settings.rotate else node.size - 1, tag="reduced")
        _ring_ring_tree(leaders.rail(lane, rail), chunks[chunk], chunk, settings)
        for rank in () if alone else range(node.size):
            local.signal(rank, tag="finished")


def _reduce(node: Group, slices: Blocks, own: Blocks, settings: Settings, leaders: Leaders) -> None:
    """In rounds of p slices. At step j, rank r takes slice (r + j) mod p, which rank r + 1 has just left.

    Without rotation, every slice passes from the node's first rank to its last.
    """
    size, me = node.size, node.rank
    before, after = ((me + 1) % size, (me - 1) % size) if settings.rotate else (me - 1, me + 1)
    for first in range(0, len(slices), size):
        for step in range(size):
            at, turn = (first + (me + step) % size, step) if settings.rotate else (first + step, me)
            if at >= len(slices):
                continue
            if turn == 0:
                node.copy(slices[at], own[at])
            else:
                node.wait(before, tag="turn")
                node.reduce(slices[at], own[at])
            if turn < size - 1:
                node.signal(after, tag="turn")
            elif at in _last_slices(chunk := at // settings.slices_per_chunk, len(slices), size, settings):
                node.signal(leaders.position(chunk % leaders.count, size), tag="reduced")


def _last_slices(chunk: int, slices: int, ranks: int, settings: Settings) -> range:
    """Each rank finishes its slices in order, so a leader need hear only of the last from each."""
    first = chunk * settings.slices_per_chunk
    return range(first, min(first + settings.slices_per_chunk, slices))[-ranks if settings.rotate else -1 :]


def _ring_ring_tree(nodes: Group, chunk: View, number: int, settings: Settings) -> None:
    *rings, ranks = lines(nodes.rank, settings.shape)

    def through_the_tree(piece: View) -> None:
        tree, root = nodes.subgroup(ranks), number % len(ranks) if settings.move_root else 0
        reduce(tree, piece, root, settings.radix)
        broadcast(tree, piece, root, settings.radix)

    in_rings(nodes, chunk, rings, through_the_tree if len(ranks) > 1 else None)


def _copy_out(node: Group, slices: Blocks, own: Blocks, settings: Settings, leaders: Leaders) -> None:
    """Slice by slice, so that the core is never long away from the other lanes."""
    per_chunk = settings.slices_per_chunk
    chunks, finished = -(-len(slices) // per_chunk), 0
    for at, (into, source) in enumerate(zip(own, slices, strict=True)):
        while finished < (at // per_chunk + 1 if settings.overlap else chunks):
            node.wait(leaders.position(finished % leaders.count, node.size), tag="finished")
            finished += 1
        node.copy(into, source)


def choose(
    context: Context,
    *,
    shape: Any = None,
    radix: int | None = None,
    slice_size: Any = None,
    slices_per_chunk: int | None = None,
    leaders: int | None = None,
    window: int | None = None,
    rotate: bool = True,
    move_root: bool = True,
    overlap: bool = True,
) -> Choice:
    """What is given stays as it is, and the rest is tuned."""
    given: dict[str, Any] = {
        name: flag(name, value)
        for name, value in (("rotate", rotate), ("move_root", move_root), ("overlap", overlap))
    }
    for name, value, least in (
        ("radix", radix, 2),
        ("slices_per_chunk", slices_per_chunk, 1),
        ("window", window, 1),
    ):
        if value is not None:
            given[name] = whole(name, value, least)
    if shape is not None:
        given["shape"] = _shape(shape, context.layout.nodes)
    if leaders is not None:
        given["leaders"] = leader_count(leaders, context)
    if slice_size is not None:
        given["slice_count"] = min(elements("slice_size", slice_size, context), max(context.count, 1))
        if context.count > MAX_SLICES * given["slice_count"]:
            raise CapacityError(f"slice_size = {slice_size} makes more than {MAX_SLICES:,} slices. Raise it.")
    if "slices_per_chunk" in given:
        given["slices_per_chunk"] = min(given["slices_per_chunk"], MAX_SLICES)
    is_open = len(given) < len(Settings._fields)
    choice_of = cache(partial(_choice, context))  # the same again, so that it is not timed again
    settings = tune(context, given, choice_of) if is_open else Settings(**given)
    shown = settings._asdict() | {"shape": list(settings.shape)}
    shown = {"slice_size": shown.pop("slice_count") * context.item_bytes, **shown}
    return replace(choice_of(settings), parameters=shown)


def _choice(context: Context, settings: Settings) -> Choice:
    """The nodes of the two rings are alike, if every chunk falls into equal blocks for them."""
    chunk = settings.slice_count * settings.slices_per_chunk
    even = chunk % settings.copies == 0 or chunk >= context.count
    symmetry = grid(context.layout, settings.shape[:2], settings.copies) if even else None
    return Choice(
        partial(fmcc_rt, settings=settings, leaders=Leaders(context.layout, settings.leaders)),
        symmetry=symmetry,
    )


def _shape(shape: Any, nodes: int) -> tuple[int, ...]:
    if isinstance(shape, str):  # these words hold for any number of nodes, so they can stand in a sweep
        shape = {"ring": [nodes, 1, 1], "tree": [1, 1, nodes]}.get(plain(shape), shape)
    if not isinstance(shape, list | tuple) or len(shape) != 3:
        raise ScenarioError(
            f'shape must be "ring", "tree", or the sizes of two rings and a tree, as [{nodes}, 1, 1]; '
            f"not {shape!r}"
        )
    sizes = tuple(whole("each size in shape", size) for size in shape)
    if prod(sizes) != nodes:
        raise ScenarioError(
            f"the product of shape {list(sizes)} is {prod(sizes)}, but the call has {nodes} "
            f"node{'s' if nodes > 1 else ''}. Make them equal, or leave shape out to have it tuned."
        )
    return sizes
